import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { createServer } from 'node:net'
import { join } from 'node:path'
import { nkeys } from '@nats-io/transport-node'
import fc from 'fast-check'
import { describe, expect, onTestFinished, test } from 'vitest'
import { withNumbers } from '../../src/connectors/nats/bookmark.js'
import { probeBroker } from '../../src/connectors/nats/probe.js'
import { planLinks } from '../../src/gateway/links/links.js'
import { eventually, freePort, range, scratch, sleep } from '../support/environment.js'
import { partner, route, single, TestGateway } from '../support/gateway.js'
import { broker, clientOf, NATS_SERVER } from '../support/nats.js'
import { hub, myelin, party } from '../support/parties.js'

const HUB = 'did:mf:hub.acme'
const SUBJECT = 'federated.acme.trades.filled'
const signer = (name) => party(`did:mf:stack.acme.${name}`, 'DE', { myelin_principal: 'acme' })
const stack = signer('trading')

/** A gateway that reads a Myelin hub's broker for acme.reader, and may publish there. It is not started. */
function gatewayOn(servers, nats = {}) {
  const settings = { kind: 'myelin', servers: [servers].flat().map(({ url }) => url), stream: 'HUB', ...nats }
  const config = {
    peers: { ...partner({ id: HUB, location: 'DE' }, { nats: settings }), ...hub('acme.reader', 'DE') },
    routes: [
      route(HUB, 'acme.reader', ['federated.acme.>'], ['did:mf:stack.acme.*']),
      route('acme.reader', HUB, ['federated.globex.>']),
    ],
  }
  return TestGateway.make(party('did:mf:hub.acme-gateway', 'EU'), config, [stack])
}

async function streamed(stream = {}) {
  const server = await broker()
  const client = await clientOf(server)
  await client.addStream({ subjects: ['federated.>'], ...stream })
  const gateway = await gatewayOn(server)
  const publish = async (numbers, by = stack) => {
    for (const n of numbers) await client.persist(SUBJECT, JSON.stringify(myelin(by, { payload: { n } })))
  }
  const read = async (count) =>
    (await gateway.receive('acme.reader', count, { name: 'n' })).map(({ payload }) => payload.n)
  const settled = () =>
    eventually(async () =>
      expect(await client.manager.consumers.list('HUB').next()).toMatchObject([{ num_ack_pending: 0, num_pending: 0 }]),
    )
  return { client, gateway, publish, read, settled }
}

const isUp = (gateway) => gateway.expectPeer(HUB, { links: [{ state: 'up' }] })
const isDown = (gateway, cause) =>
  gateway.expectPeer(HUB, { links: [{ state: 'down', error: expect.stringContaining(cause) }] })
const logged = (gateway, name) => gateway.logs.filter(({ event }) => event === name)

function probe(gateway) {
  const setup = gateway.write().folder.setup()
  const [{ plan }] = planLinks(setup, gateway.folder.reach)
  return probeBroker(plan, setup).catch(({ message }) => `FAIL ${message}`)
}

function saved(text) {
  const file = join(scratch(), 'secret')
  writeFileSync(file, `\ufeff${text}\r\n`)
  return file
}

describe.skipIf(!NATS_SERVER)('the connection to a broker', () => {
  test('never moves to a server that the cluster announces', async () => {
    const ports = [await freePort(), await freePort()]
    const member = (port) =>
      broker(`cluster { name: c, listen: 127.0.0.1:${port}, routes: ["nats://127.0.0.1:${ports[0]}"] }`, {
        jetstream: false,
      })
    const [listed, other] = [await member(ports[0]), await member(ports[1])]
    await eventually(() => expect(other.run.stderr).toContain('Route connection created'))
    const gateway = await (await gatewayOn(listed, { stream: undefined })).start()
    await isUp(gateway)
    await listed.kill()
    await isDown(gateway, 'went away')
    for (const _ of range(10))
      expect(await sleep(100).then(() => gateway.peer(HUB))).not.toMatchObject({ links: [{ state: 'up' }] })
    await listed.start()
    await isUp(gateway)
  })

  test('a tls:// server is never spoken to in plaintext, also with allow_plaintext', async () => {
    const url = `TLS://${(await broker()).url}`
    await isDown(await (await gatewayOn({ url }, { allow_plaintext: true })).start(), 'does not offer TLS')
  })

  test("a broker's error text stays out of the log and the status", async () => {
    const server = createServer((socket) => {
      socket
        .on('error', () => undefined)
        .write('INFO {"version":"2.9.0","proto":1,"headers":true,"max_payload":1000}\r\n')
      socket.once('data', () => socket.end("-ERR 'Authorization Violation: salary of alex'\r\n"))
    }).listen(0, '127.0.0.1')
    await once(server, 'listening')
    onTestFinished(() => server.close())
    const gateway = await (await gatewayOn({ url: `127.0.0.1:${server.address().port}` })).start()
    await isDown(gateway, 'Authorization failed')
    expect(JSON.stringify([gateway.logs, await probe(gateway)])).not.toContain('salary')
  })

  test('a token and an nkey log in, from files', async () => {
    const user = nkeys.createUser()
    for (const [settings, login, wrong] of [
      ['token: "open sesame"', { token_file: saved('open sesame') }, { token_file: saved('other') }],
      [
        `users: [{ nkey: ${user.getPublicKey()} }]`,
        { nkey_file: saved(Buffer.from(user.getSeed())) },
        { nkey_file: saved(Buffer.from(nkeys.createUser().getSeed())) },
      ],
    ]) {
      const server = await broker(`authorization { ${settings} }`)
      expect(await probe(await gatewayOn(server, { stream: undefined, ...wrong }))).toContain('Authorization failed')
      await isUp(await (await gatewayOn(server, { stream: undefined, ...login })).start())
    }
    const start = async (nats) => (await gatewayOn({ url: '127.0.0.1:1' }, nats)).start()
    await expect(start({ nkey_file: saved(user.getPublicKey()) })).rejects.toThrow('begins with SU')
    await expect(start({ token_file: saved('') })).rejects.toThrow('must hold the token')
    await expect(start({ token_file: saved('a'), user: 'b' })).rejects.toThrow('two logins')
  })

  test('a stream in another JetStream domain is read and written through a leaf node', async () => {
    const port = await freePort()
    const centre = await broker(`leafnodes { listen: 127.0.0.1:${port} }`, { domain: 'centre' })
    const leaf = await broker(`leafnodes { remotes: [{ url: "nats://127.0.0.1:${port}" }] }`, { domain: 'edge' })
    const client = await clientOf(centre)
    await client.addStream({ subjects: ['federated.>'] })
    expect(await probe(await gatewayOn(leaf))).toContain('The stream does not exist')

    const outsider = party('did:mf:stack.globex.main', 'DE', { myelin_principal: 'globex' })
    const gateway = await gatewayOn(leaf, { domain: 'centre' })
    gateway.parties.push(outsider)
    gateway.config.routes[1].origins = [outsider.id]
    await eventually(async () => expect(await probe(gateway)).toContain('stream HUB exists'))
    await gateway.start()
    await client.persist(SUBJECT, JSON.stringify(myelin(stack)))
    await gateway.receive('acme.reader', 1)
    await gateway.send('acme.reader', [myelin(outsider, { source: 'globex.main.desk' })])
    expect((await client.stored(2))[1].subject).toBe('federated.globex.trades.filled')
  })
})

describe.skipIf(!NATS_SERVER)('a link that cannot work', () => {
  test('the probe names each denied right, and delivers, takes and leaves nothing', async () => {
    const denied = [
      '$JS.API.STREAM.INFO',
      '$JS.API.CONSUMER.CREATE',
      '$JS.API.CONSUMER.DELETE',
      '$JS.API.CONSUMER.MSG.NEXT',
      '$JS.API.STREAM.MSG.GET',
      '$JS.ACK',
      'federated.globex',
    ]
    const user = (name, permissions) => `{ user: "${name}", password: p, permissions: { ${permissions} } }`
    const users = [
      ...denied.map((subject) => user(`no ${subject}`, `publish: { deny: "${subject}.>" }`)),
      user('deaf', 'subscribe: { deny: "federated.>" }'),
      user('no inbox', 'subscribe: { allow: "federated.>" }'),
      user('all', ''),
    ]
    const server = await broker(`authorization { users: [${users}] }`, { domain: 'here' })
    const client = await clientOf(server, { user: 'all', pass: 'p' })
    await client.addStream({ subjects: ['federated.>'] })
    await client.persist(SUBJECT, JSON.stringify(myelin(stack)))
    const heard = await client.hear('federated.>')
    const as = (name, nats) => gatewayOn(server, { user: name, password: 'p', ...nats })

    for (const subject of denied) expect(await probe(await as(`no ${subject}`))).toContain(` ${subject}.`)
    expect(await probe(await as('no $JS.API.CONSUMER.MSG.NEXT', { domain: 'here' }))).toContain('API.CONSUMER.MSG.NEXT')
    expect(await probe(await as('no federated.globex', { stream: undefined }))).toMatch(/^FAIL.*federated\.globex/)
    expect(await probe(await as('deaf', { stream: undefined }))).toContain('subscribe to federated.>')
    expect(await probe(await as('no inbox'))).toContain('inbox_prefix')
    expect(await probe(await as('no inbox', { stream: undefined }))).toContain('subscribe to _INBOX.')
    expect(await probe(await as('all', { stream: undefined }))).toMatch(/^connected/)
    expect(await probe(await as('all'))).toMatch(/^connected/)
    expect([heard, (await client.manager.streams.info('HUB')).state]).toMatchObject([
      [],
      { messages: 1, consumer_count: 0 },
    ])

    const failing = [
      await as('deaf', { stream: undefined }),
      await as('no $JS.ACK'),
      await as('no $JS.API.CONSUMER.MSG.NEXT'),
    ]
    for (const gateway of failing) {
      await isDown(await gateway.start(), 'does not let this user')
      expect(logged(gateway, 'link-up')).toEqual([])
    }

    const running = await (await as('all')).start()
    await running.receive('acme.reader', 1)
    const consumers = async () => (await client.manager.consumers.list('HUB').next()).map(({ created }) => created)
    const before = await consumers()
    expect([await probe(running), await consumers()]).toEqual([expect.stringMatching(/^connected/), before])
  })

  test.each([
    [{ retention: 'workqueue' }, 'work queue'],
    [{ retention: 'interest' }, 'interest retention'],
    [{ name: 'OTHER' }, 'does not exist'],
    [{ subjects: ['local.>'] }, 'takes none of federated.>'],
  ])('a stream with %j is named by the probe, and never read', async (stream, cause) => {
    const { client, gateway } = await streamed(stream)
    expect(await probe(gateway)).toContain(cause)
    await isDown(await gateway.start(), cause)
    expect((await client.manager.streams.list().next())[0].state.consumer_count).toBe(0)
    expect(logged(gateway, 'link-up')).toEqual([])
  })

  test('the probe names a routed subject that no stream takes, on either kind of hub', async () => {
    const { client, gateway } = await streamed({ subjects: ['federated.acme.>'] })
    expect(await probe(gateway)).toContain('No stream takes federated.globex.>')
    const nats = { kind: 'meridian', servers: [client.nats.getServer()], stream: 'HUB' }
    const { folder } = await single({
      peers: partner({ id: 'acme.bus', location: 'DE' }, { nats }),
      routes: [route('acme.hub', 'acme.bus', ['trades.*'])],
    })
    const [{ plan }] = planLinks(folder.setup(), folder.reach)
    await expect(probeBroker(plan, folder.setup())).rejects.toThrow('federated.acme_hub.trades.*')
  })
})

describe.skipIf(!NATS_SERVER)('what a stream removes unread', () => {
  test('is counted once, after limits, a purge and a new stream, and not from before the first visit', async () => {
    const { client, gateway, publish, read, settled } = await streamed({ max_msgs: 5 })
    const outage = async (meanwhile, dropped) => {
      await settled()
      await gateway.stop()
      await meanwhile()
      await gateway.resume()
      await settled()
      await gateway.expectPeer(HUB, { dropped })
    }
    await publish(range(7))
    await gateway.start()
    expect(await read(5)).toEqual(range(5, 2))
    await outage(() => client.manager.streams.purge('HUB'), 0)
    await outage(() => publish(range(20)), 15)
    expect(await read(5)).toEqual(range(5, 15))
    await outage(() => publish(range(3)).then(() => client.manager.streams.purge('HUB')), 18)
    await outage(async () => {
      await client.manager.streams.delete('HUB')
      await client.addStream({ subjects: ['federated.>'], max_msgs: 2 })
      await publish(range(3))
    }, 19)
    expect(await read(2)).toEqual([1, 2])
    expect(logged(gateway, 'dropped').map(({ count }) => count)).toEqual([15, 3, 0, 1])
  })

  test('is counted in the middle of a stream that keeps the last of each subject', async () => {
    const { client, gateway, publish, settled } = await streamed({ max_msgs_per_subject: 1 })
    await client.persist('federated.acme.other.thing', JSON.stringify(myelin(stack)))
    await gateway.start()
    await settled()
    await gateway.stop()
    await publish(range(4))
    await gateway.resume()
    await gateway.expectPeer(HUB, { dropped: 3 })
  })

  test('is counted in the middle and at the end of a shared stream, which says that it cannot tell whose', async () => {
    const subjects = ['federated.>', 'local.>']
    const { client, gateway, publish, read, settled } = await streamed({ subjects, max_msgs_per_subject: 1 })
    await client.persist('local.acme.first', '{}')
    await publish(range(3))
    await gateway.start()
    expect(await read(1)).toEqual([2])
    await settled()
    await gateway.expectPeer(HUB, { dropped: 0 })
    expect(logged(gateway, 'dropped-inexact')).toMatchObject([{ reason: expect.stringContaining('cannot tell') }])
    expect(await probe(gateway)).toContain('cannot tell')

    await gateway.stop()
    await client.persist('local.acme.kept', '{}')
    await publish(range(4))
    await client.persist('federated.acme.purged', '{}')
    await client.manager.streams.purge('HUB', { filter: 'federated.acme.purged' })
    await client.manager.streams.deleteMessage('HUB', (await client.persist('federated.acme.deleted', '{}')).seq)
    await gateway.resume()
    await gateway.expectPeer(HUB, { dropped: 5 })
  })

  test("leaves out other subjects' messages that passed while the gateway ran, and says what is not known", async () => {
    const { client, gateway, publish, read, settled } = await streamed({
      subjects: ['federated.>', 'local.>'],
      max_msgs: 2,
    })
    await isUp(await gateway.start())
    for (const _ of range(10)) await client.persist('local.acme.x', '{}')
    await publish([0])
    await read(1)
    await settled()
    const looks = await client.hear('$JS.API.CONSUMER.INFO.>')
    for (const _ of range(10)) await client.persist('local.acme.x', '{}')
    await eventually(() => expect(looks).not.toEqual([]))
    await gateway.admin('status')
    await gateway.stop()
    await publish(range(5))
    await gateway.resume()
    await gateway.expectPeer(HUB, { dropped: 3 })
    expect(logged(gateway, 'dropped')).toMatchObject([{ reason: expect.stringContaining('is not known') }])
  })
})

describe.skipIf(!NATS_SERVER)('messages from a signer without a card', () => {
  test('hold nobody up, and arrive in order once it has one, also after a restart', async () => {
    const { gateway, publish, read, settled } = await streamed()
    const [late, stranger, rekeyed] = [signer('late'), signer('stranger'), signer('trading')]
    await gateway.start()
    for (const [n, by] of [stranger, late, stack, late, rekeyed, late, stack].entries()) await publish([n], by)
    expect(await read(2)).toEqual([2, 6])
    expect(logged(gateway, 'set-aside')[0].reason).toContain(stranger.id)
    await settled()
    await gateway.stop()

    await publish([7], late)
    gateway.parties.push(late)
    await gateway.start()
    expect(await read(4)).toEqual([1, 3, 5, 7])
    gateway.parties[0] = { card: { ...stack.card, keys: [...stack.card.keys, ...rekeyed.card.keys] } }
    await gateway.change(() => undefined)
    expect(await read(1)).toEqual([4])
    expect((await gateway.admin('status')).decisions).toEqual({
      accepted: 7,
      'refused unknown-principal': 4,
      'refused stamp-signature-invalid': 1,
    })
  })

  test('wait on for a route that names it, and are counted if the stream removes them first', async () => {
    const { client, gateway, publish, read, settled } = await streamed()
    const late = party('did:mf:late', 'DE', { myelin_principal: 'acme' })
    await gateway.start()
    await publish(range(3), late)
    await settled()
    await client.manager.streams.purge('HUB', { seq: 2 })
    gateway.parties.push(late)
    await gateway.change(() => undefined)
    await gateway.expectPeer(HUB, { dropped: 1 })
    await gateway.change(({ routes }) => routes[0].origins.push(late.id))
    expect(await read(2)).toEqual([1, 2])
  })
})

test('runs of set-aside messages stay few, and cover and count every one', () => {
  const steps = fc.array(fc.integer({ min: 1, max: 5 }), { maxLength: 600, size: 'max' })
  const property = fc.property(steps, (gaps) => {
    let last = 0
    const numbers = gaps.map((gap) => (last += gap))
    const runs = withNumbers(withNumbers([], numbers.slice(0, 100)), numbers.slice(100))
    const inside = runs.map(([from, to]) => numbers.filter((n) => from <= n && n <= to))
    expect(runs.length).toBeLessThanOrEqual(256)
    expect([inside.flat(), inside.map(({ length }) => length)]).toEqual([numbers, runs.map(([, , count]) => count)])
  })
  fc.assert(property, { seed: 11, numRuns: 20 })
})
