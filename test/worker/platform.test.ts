import { expect, test } from 'vitest'
import { audit, ledgerOf } from '../support/audit.js'
import { eventually, range, sleep } from '../support/environment.js'
import { partner, route, single, TestGateway } from '../support/gateway.js'
import { gatewayParty, hub, textOf, unsigned } from '../support/parties.js'

const texts = (socket) => socket.of('envelope').map(({ envelope }) => textOf(envelope))

test('an idle object is evicted with its sockets open, and each then gets exactly what it is entitled to', async () => {
  const gateway = await single({
    peers: hub('acme.lobby', 'DE', { clearance: 'public' }),
    routes: [route('acme.hub', 'acme.lobby')],
  })
  const constructions = () => gateway.logs.filter(({ event }) => event === 'constructed').length
  const [all, some, lobby] = [
    await gateway.socket('acme.reader', 'name=all'),
    await gateway.socket('acme.reader', 'topics=news'),
    await gateway.socket('acme.lobby'),
  ]
  await gateway.send('acme.hub', [unsigned('before')])
  const unacked = await all.next('envelope')

  // workerd evicts after ten idle seconds. A heartbeat's alarm may fall into the first wait.
  for (let waits = 0; constructions() === 1 && waits < 4; waits++) {
    all.send({ type: 'ping' })
    await sleep(13_000)
    await gateway.admin('status')
    await sleep(100)
  }
  expect(constructions()).toBeGreaterThan(1)

  all.ack(unacked)
  await gateway.send('acme.hub', [
    unsigned('internal'),
    unsigned('public', { topic: 'news', classification: 'public' }),
  ])
  await eventually(() =>
    expect([all, some, lobby].map(texts)).toEqual([['before', 'internal', 'public'], ['public'], ['public']]),
  )
  await gateway.expectPeer('acme.reader', { delivered: 1, backlog: 2, sockets: 2 })
  expect(all.of('live')).toHaveLength(1)
})

test.each([
  [1, 'push'],
  [4, 'push'],
  [1, 'pull'],
  [4, 'pull'],
])('Node and a Worker of %i shard(s) federate both ways by %s, and their ledgers reconcile', async (shards, link) => {
  const parties = [gatewayParty('node', 'DE'), gatewayParty('edge', 'EU')]
  const ends = [
    await TestGateway.make(parties[0], {}, parties, 'node'),
    await TestGateway.make(parties[1], { shards }, parties, 'workerd'),
  ]
  const hubOf = ({ id }) => id.replace('gateway', 'hub')
  for (const [own, other] of [ends, ends.toReversed()]) {
    own.config.peers = {
      ...hub(hubOf(own), 'DE'),
      ...partner(other.self, { [link === 'push' ? 'push_to' : 'pull_from']: other.url }),
    }
    own.config.routes = [route(hubOf(own), other.id), route(other.id, hubOf(own))]
  }
  await Promise.all(ends.map((end) => end.start()))
  const onTopic = (envelopes, topic) => envelopes.filter(({ meta }) => meta.topic === `t.${topic}`).map(textOf)
  for (const [own, other] of [ends, ends.toReversed()]) {
    const sent = range(200).map((index) => unsigned(String(index), { topic: `t.${index % 8}` }))
    await own.send(hubOf(own), sent, 50)
    const received = await other.receive(hubOf(other), 200)
    for (const topic of range(8)) expect(onTopic(received, topic)).toEqual(onTopic(sent, topic))
    await own.expectPeer(other.id, { delivered: 200 })
  }
  expect(await audit(parties, await ledgerOf(ends[0]), await ledgerOf(ends[1]))).toMatchObject({
    faults: [],
    outcomes: { confirmed: 400 },
  })
})

test('without jurisdictions it does not run, unless told that it is local', async () => {
  const gateway = Object.assign(await TestGateway.make(gatewayParty('acme', 'EU')), { env: { STAMPGATE_LOCAL: '' } })
  await gateway.start()
  expect(await gateway.call(undefined, '/healthz')).toMatchObject({
    status: 503,
    body: { detail: expect.stringContaining('jurisdiction eu') },
  })
  const anywhere = Object.assign(await TestGateway.make(gatewayParty('acme', 'any'), { edge_residency: undefined }), {
    env: gateway.env,
  })
  expect((await (await anywhere.start()).call(undefined, '/healthz')).status).toBe(200)
})

test('a location that Cloudflare cannot hold, or a missing edge_residency, stops it with the reason', async () => {
  await expect(TestGateway.start(gatewayParty('acme', 'DE'))).rejects.toThrow('only in the EU as a whole')
  await expect(TestGateway.start(gatewayParty('acme', 'US'), { edge_residency: undefined })).rejects.toThrow(
    'edge_residency is missing',
  )
  expect((await ledgerOf(await single()))[1].terms.edge_residency).toBe('storage-only')
})

test('the largest batches, many at once, are all taken', async () => {
  const gateway = await single()
  const batch = () => range(6).map(() => unsigned(Buffer.alloc(1_000_000)))
  await Promise.all(range(8).map(() => gateway.send('acme.hub', batch())))
  await gateway.expectPeer('acme.reader', { backlog: 48 })
})
