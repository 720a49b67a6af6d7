import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { decodeProtobuf, encodeProtobuf } from '../../src/index.js'
import { audit, ledgerOf } from '../support/audit.js'
import { certificate } from '../support/certificate.js'
import { eventually, execute, launch, ROOT, range, scratch, sleep, stampgate } from '../support/environment.js'
import { partner, route, single, unstartedPair } from '../support/gateway.js'
import { broker, clientOf, cluster, NATS_SERVER, operatorMode } from '../support/nats.js'
import { POLICY, textOf, unsigned } from '../support/parties.js'

const EVENT = 'platform.book.event.order-updated'
const labels = [
  { topics: ['platform.secret.>'], ...POLICY, residency: 'DE' },
  { topics: ['>'], ...POLICY },
]
const AUTHORITY = {
  acting_for_subject: 'SA-robot',
  acting_for_kind: 1,
  owner_subject: 'alex',
  algorithm_id: 'twap',
  account_scope: ['ACC-1'],
  connectivity_allowed: true,
  unknown_fields: 'kAEB',
}

const bus = (id, location, servers, nats, more) => ({
  [id]: {
    location,
    clearance: 'restricted',
    labels,
    nats: { kind: 'meridian', servers: [servers].flat().map(({ url }) => url), ...nats },
    ...more,
  },
})
const onBus = (payload, topic = EVENT, meta = {}) =>
  encodeProtobuf({ ...unsigned(payload, { topic, meta }), sovereignty: undefined })
const connected = (gateway, peer) => gateway.expectPeer(peer, { links: [{ via: 'nats', state: 'up' }] })
const payloads = (messages) => messages.map(({ data }) => textOf(decodeProtobuf(data)))

/** Two buses and two gateways, with events routed both ways. */
async function federation(near, far, nats = {}, runtimes = []) {
  const { acme, globex } = await unstartedPair({ runtimes })
  for (const [own, other, name, servers] of [
    [acme, globex, 'acme.hub', near],
    [globex, acme, 'globex.hub', far],
  ]) {
    own.config.peers = { ...bus(name, 'DE', servers, nats), ...partner(other.self, { push_to: other.url }) }
    own.config.routes = [route(name, other.id, ['>', EVENT]), route(other.id, name)]
  }
  await Promise.all([acme.start(), globex.start()])
  await Promise.all([connected(acme, 'acme.hub'), connected(globex, 'globex.hub')])
  return { acme, globex }
}

describe.skipIf(!NATS_SERVER)('a Meridian hub', () => {
  test('on core NATS: events cross rebuilt, replies map back, and nothing else crosses', async () => {
    const servers = [await broker(), await broker()]
    const [near, far] = [await clientOf(servers[0]), await clientOf(servers[1])]
    const { acme, globex } = await federation(...servers)
    const [back, arrived] = [await near.hear('federated.>'), await far.hear('federated.>')]
    for (const topic of [
      'platform.book.command.release',
      'platform.book.query.list',
      'platform.book.bor-1.internal.tick',
      'platform.secret.event.x',
      'federated.x.y',
    ])
      near.nats.publish(topic, onBus('stays', topic))
    near.nats.publish(EVENT, Uint8Array.of(0xff, 0xff))
    near.nats.publish(EVENT, onBus('mislabelled', 'platform.book.event.other'))
    const payload = Uint8Array.of(0, 0xff, 0x80)
    const original = onBus(payload, EVENT, { ...AUTHORITY, message_id: 'm-1', correlation_id: 'c-1' })
    near.nats.publish(EVENT, original)

    await eventually(() => expect(arrived).toHaveLength(1))
    const subject = `federated.acme_hub.${EVENT}`
    const foreign = decodeProtobuf(arrived[0].data)
    const uuid = expect.stringMatching(/^[0-9a-f-]{36}$/)
    expect([arrived[0].subject, foreign]).toEqual([
      subject,
      {
        meta: {
          message_id: uuid,
          correlation_id: uuid,
          publisher_instance_id: globex.id,
          topic: subject,
          published_at_ns: decodeProtobuf(original).meta.published_at_ns,
          account_scope_applies: true,
        },
        payload_type: 'application/octet-stream',
        payload: Buffer.from(payload).toString('base64'),
        sovereignty: POLICY,
        derived_from: (await acme.admin('trace?message_id=m-1')).traces[0].digest,
      },
    ])

    far.nats.publish(
      EVENT,
      onBus('reply', EVENT, { correlation_id: foreign.meta.correlation_id, causation_id: foreign.meta.message_id }),
    )
    await eventually(() => expect(payloads(back)).toEqual(['stays', 'reply']))
    expect(decodeProtobuf(back[1].data).meta).toMatchObject({ correlation_id: 'c-1', causation_id: 'm-1' })
    expect((await acme.admin('status')).decisions).toEqual({
      accepted: 2,
      'refused malformed': 1,
      'refused invalid-field': 1,
      'refused residency-violation': 1,
    })
    expect(acme.logs.flatMap(({ fields }) => fields ?? [])).toEqual(['meta.topic'])
    expect([arrived.length, acme.logs.some(({ event }) => event === 'at-most-once')]).toEqual([1, true])
  })

  test('on core NATS: what nobody is subscribed to is kept, and goes out in order once somebody is', async () => {
    const server = await broker()
    const client = await clientOf(server)
    const gateway = await single({ peers: bus('acme.bus', 'DE', server), routes: [route('acme.hub', 'acme.bus')] })
    const heard = await client.hear('federated.*.heard')
    await gateway.send(
      'acme.hub',
      ['late', 'heard', 'late', 'heard'].map((topic, index) => unsigned(String(index), { topic })),
    )
    await gateway.expectPeer('acme.bus', { delivered: 2, parked_by_code: { 'no-route': 2 } })
    const late = await client.hear('federated.*.late')
    await gateway.expectPeer('acme.bus', { delivered: 4, parked: 0 }, 30_000)
    await eventually(() => expect([...payloads(heard), ...payloads(late)]).toEqual(['1', '3', '0', '2']))
  })

  test('on core NATS: nothing is published while the user may not subscribe to its inbox', async () => {
    const users =
      '{ user: deaf, password: p, permissions: { subscribe: { allow: "own.>" } } }, { user: all, password: p }'
    const server = await broker(`authorization { users: [${users}] }`)
    const heard = await (await clientOf(server, { user: 'all', pass: 'p' })).hear('federated.*.heard')
    const peers = bus('acme.bus', 'DE', server, { user: 'deaf', password: 'p' })
    const gateway = await single({ peers, routes: [route('acme.hub', 'acme.bus')] })
    await gateway.send(
      'acme.hub',
      ['heard', 'unheard'].map((topic) => unsigned(topic, { topic })),
    )
    const links = [{ state: 'down', error: expect.stringContaining('Allow _INBOX.>, or set nats.inbox_prefix') }]
    await gateway.expectPeer('acme.bus', { delivered: 0, backlog: 2, links })
    expect(heard).toEqual([])

    await gateway.change((config) => Object.assign(config.peers['acme.bus'].nats, { inbox_prefix: 'own' }))
    await gateway.expectPeer('acme.bus', { delivered: 1, parked_by_code: { 'no-route': 1 } })
    await eventually(() => expect(payloads(heard)).toEqual(['heard']))
  })

  test("on core NATS: the gateway's own subscription to every subject is no subscriber", async () => {
    const server = await broker()
    const routes = [route('acme.hub', 'acme.bus'), route('acme.bus', 'acme.reader', ['>'])]
    const gateway = await single({ peers: bus('acme.bus', 'DE', server), routes })
    await connected(gateway, 'acme.bus')
    await gateway.send('acme.hub', [unsigned('kept')])
    await gateway.expectPeer('acme.bus', { delivered: 0, parked_by_code: { 'no-route': 1 } })
    const heard = await (await clientOf(server)).hear('federated.>')
    await eventually(() => expect(payloads(heard)).toEqual(['kept']), 30_000)
  })

  test("the manual's stand-in for a bus makes a stream, and its event crosses to its listener", async () => {
    const servers = [await broker(), await broker()]
    const script = join(ROOT, 'examples/meridian.js')
    const at = ({ url }, ...args) => [process.execPath, [script, ...args], { env: { NATS_URL: url } }]
    expect(await execute(...at(servers[1], 'stream', 'OTHER', 'other.>'))).toMatchObject({ code: 0, stderr: '' })
    await federation(...servers)
    const listener = launch(...at(servers[1], 'listen', 'federated.>'))
    await execute(...at(servers[0], 'publish', EVENT, '{"order":17}'))
    await eventually(() => expect(listener.stdout).toBe(`federated.acme_hub.${EVENT} {"order":17}\n`))
  })

  test('the actor leaves the bus only if disclosed, and a foreign claim of authority never comes onto it', async () => {
    const server = await broker()
    const client = await clientOf(server)
    const gateway = await single({
      peers: bus('acme.bus', 'DE', server),
      routes: [route('acme.hub', 'acme.bus'), route('acme.bus', 'acme.reader')],
    })
    await connected(gateway, 'acme.bus')
    const next = async () => {
      client.nats.publish(EVENT, onBus('out', EVENT, AUTHORITY))
      return (await gateway.receive('acme.reader', 1, { name: 'n' }))[0].meta
    }
    expect(Object.keys(await next()).sort()).toEqual([
      'message_id',
      'published_at_ns',
      'publisher_instance_id',
      'topic',
    ])
    await gateway.change((config) => Object.assign(config.peers['acme.bus'], { disclose_actor: true }))
    expect(await next()).toMatchObject({ owner_subject: 'alex', unknown_fields: 'kAEB' })

    const heard = await client.hear('federated.>')
    const { body } = await gateway.post('acme.hub', [
      unsigned('', { topic: 'platform.book.command.release' }),
      { ...unsigned('in', { topic: EVENT, meta: AUTHORITY }), unknown_fields: 'IgA=' },
    ])
    expect(body.results[0].withheld).toEqual([{ peer: 'acme.bus', code: 'not-an-event' }])
    await eventually(() => expect(heard).toHaveLength(1))
    const { meta, unknown_fields } = decodeProtobuf(heard[0].data)
    expect([Object.keys(meta).filter((name) => name in AUTHORITY), meta.account_scope_applies, unknown_fields]).toEqual(
      [[], true, undefined],
    )
  })

  test('a password, TLS and an inbox prefix are used, and what the broker refuses is parked', async () => {
    const { cert, key } = certificate()
    const password_file = join(scratch(), 'password')
    writeFileSync(password_file, 'open sesame\r\n')
    const limited = 'publish: { deny: "federated.*.denied" }, subscribe: { allow: ["_INBOX.gate.>", "platform.>"] }'
    const server = await broker(`max_payload: 20000
      tls { cert_file: "${cert}", key_file: "${key}" }
      authorization { users: [{ user: gate, password: "open sesame", permissions: { ${limited} } }, { user: hub, password: hub }] }`)
    const client = await clientOf(server, { user: 'hub', pass: 'hub', tls: { caFile: cert } })
    await client.addStream({ subjects: ['federated.*.*'], max_msg_size: 10_000 })
    await client.hear('federated.*.no.stream')
    const access = { user: 'gate', password_file, inbox_prefix: '_INBOX.gate', tls: { ca: cert } }
    const peers = {
      ...bus('acme.stream', 'DE', server, { ...access, stream: 'HUB' }),
      ...bus('acme.core', 'DE', server, access),
    }
    const gateway = await single({
      peers,
      routes: Object.keys(peers).map((id) => route('acme.hub', id, [id.slice(5), 'denied', 'no.stream'])),
    })
    const sized = (topic, size) => unsigned(Buffer.alloc(size), { topic })
    await gateway.send('acme.hub', [
      sized('stream', 30_000),
      sized('stream', 15_000),
      sized('core', 30_000),
      sized('denied', 1),
      sized('no.stream', 1),
      sized('stream', 1),
    ])
    await gateway.expectPeer('acme.stream', { parked: 4, delivered: 1 })
    await gateway.expectPeer('acme.core', { parked: 2, delivered: 1 })
    expect((await stampgate(gateway.folder.dir, 'check')).stdout).toContain(
      'No stream takes federated.acme_hub.no.stream',
    )
  })

  test('with JetStream, a replay behind a backlog is not taken for proof that the backlog was stored', async () => {
    const server = await broker()
    const client = await clientOf(server)
    await client.addStream({ subjects: ['federated.>'] })
    const gateway = await single({
      peers: bus('acme.bus', 'DE', server, { stream: 'HUB' }),
      routes: [route('acme.hub', 'acme.bus')],
    })
    await gateway.send('acme.hub', [unsigned('first')])
    await gateway.expectPeer('acme.bus', { delivered: 1 })
    await server.kill('SIGTERM')
    await gateway.send('acme.hub', [unsigned('second')])
    await gateway.admin('redrive?since=2020-01-01T00:00:00Z', { method: 'POST' })
    await server.start()
    expect(payloads(await client.stored(3))).toEqual(['first', 'second', 'first'])
  })

  test('a credentials file logs in, also when it was saved on Windows', async () => {
    const { settings, credentials } = operatorMode()
    const gateway = await single({ peers: bus('acme.bus', 'DE', await broker(settings, { jetstream: false })) })
    await gateway.expectPeer('acme.bus', {
      links: [{ state: 'down', error: expect.stringContaining('Authorization') }],
    })
    const credentials_file = join(scratch(), 'user.creds')
    writeFileSync(credentials_file, `\ufeff${credentials.replaceAll('\n', '\r\n')}`)
    await gateway.change((config) => Object.assign(config.peers['acme.bus'].nats, { credentials_file }))
    await connected(gateway, 'acme.bus')
  })

  test('on core NATS what cannot be kept is counted', async () => {
    const server = await broker()
    const client = await clientOf(server)
    const gateway = await single({
      limits: { store_bytes: 1 },
      peers: bus('acme.bus', 'DE', server),
      routes: [route('acme.bus', 'acme.reader')],
    })
    await connected(gateway, 'acme.bus')
    const message = onBus(Buffer.alloc(1_000_000))
    for (const _ of range(72)) await client.nats.flush(client.nats.publish(EVENT, message))
    await gateway.expectPeer('acme.bus', { dropped: 4 })
  })

  test('with JetStream, killing either gateway or a broker in mid-stream loses, repeats and reorders nothing', async () => {
    const servers = [await broker(), await broker()]
    const [near, far] = [await clientOf(servers[0]), await clientOf(servers[1])]
    await near.addStream({ subjects: ['platform.>', 'federated.>'] })
    // So short a window that an outage always outlasts it.
    await far.addStream({ subjects: ['platform.>', 'federated.>'], duplicate_window: 100_000_000 })
    const { acme, globex } = await federation(...servers, { stream: 'HUB' }, ['process', 'process'])
    const crash = (gateway) => gateway.stop('SIGKILL').then(() => gateway.resume())
    const faults = {
      300: () => crash(acme),
      700: () => crash(globex),
      1100: () => crash(acme),
      1400: () => servers[1].kill('SIGTERM').then(servers[1].start),
      1700: () => crash(globex),
    }
    let fault = Promise.resolve()
    await near.persist(EVENT, 'garbage')
    for (const index of range(2000)) {
      await near.persist(EVENT, onBus(String(index)), String(index))
      if (faults[index]) fault = fault.then(faults[index])
      if (index % 400 === 299) await sleep(20)
    }
    await fault
    expect(payloads(await far.stored(2000))).toEqual(range(2000).map(String))
    await globex.expectPeer('globex.hub', { backlog: 0 })
    expect((await globex.admin('status')).decisions.accepted).toBe(2000)
    await eventually(async () =>
      expect(await near.manager.consumers.list('HUB').next()).toMatchObject([{ num_ack_pending: 0, num_pending: 0 }]),
    )
    expect((await audit([acme.self, globex.self], await ledgerOf(acme), await ledgerOf(globex))).faults).toEqual([])
  })

  test.each(['reads from', 'writes to'])(
    'killing the leader of a three-node cluster that it %s loses nothing',
    { timeout: 200_000 },
    async (side) => {
      const [many, one] = [await cluster(), await broker()]
      const [clustered, lone] = [await clientOf(many), await clientOf(one)]
      await clustered.addStream({ subjects: ['platform.>', 'federated.>'], num_replicas: 3 })
      await lone.addStream({ subjects: ['platform.>', 'federated.>'] })
      const [near, far] = side === 'reads from' ? [clustered, lone] : [lone, clustered]
      await federation(...(side === 'reads from' ? [many, one] : [one, many]), { stream: 'HUB' })
      for (const index of range(600)) {
        await near.persist(EVENT, onBus(String(index)), String(index))
        if (index !== 300) continue
        const { leader } = (await clustered.manager.streams.info('HUB')).cluster
        await many.find(({ name }) => name === leader).kill()
      }
      expect(payloads(await far.stored(600))).toEqual(range(600).map(String))
    },
  )
})
