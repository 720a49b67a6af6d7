import { describe, expect, test } from 'vitest'
import { audit, ledgerOf } from '../support/audit.js'
import { eventually, mockServer, range } from '../support/environment.js'
import { pair, partner, route, single, TestGateway, unstartedPair } from '../support/gateway.js'
import { gatewayParty, hub, textOf, unsigned } from '../support/parties.js'
import { passOn } from '../support/proxy.js'

const holders = ({ signed_by }) => signed_by.map(({ identity }) => identity)

describe.each(['push', 'pull'])('over %s', (link) => {
  test('envelopes cross two gateways in order, gain a stamp at each hop, and are confirmed', async () => {
    const { acme, globex } = await pair({ link })
    await acme.send(
      'acme.hub',
      range(2500).map((index) => unsigned(String(index))),
    )
    const received = await globex.receive('globex.hub', 2500)
    expect(received.map(textOf)).toEqual(range(2500).map(String))
    expect(holders(received[0])).toEqual(['acme.hub', acme.id, globex.id])
    await acme.expectPeer(globex.id, { backlog: 0, delivered: 2500 })
    await globex.expectPeer('globex.hub', { backlog: 0 })
    const { faults, outcomes } = await audit([acme.self, globex.self], await ledgerOf(acme), await ledgerOf(globex))
    expect([faults, outcomes]).toEqual([[], { confirmed: 2500, delivered: 2500 }])
  })

  test('a refused envelope is parked and blocks nothing; what the peer mends comes unasked, the rest on a redrive', async () => {
    const { acme, globex } = await unstartedPair({ link })
    globex.config.routes = [route(acme.id, 'globex.hub', ['trades.>'])]
    globex.config.peers['globex.hub'].clearance = 'internal'
    await Promise.all([acme.start(), globex.start()])
    await acme.send('acme.hub', [
      unsigned('secret', { classification: 'restricted' }),
      unsigned('unrouted', { topic: 'news' }),
      unsigned('plain'),
    ])
    const next = async () => textOf((await globex.receive('globex.hub', 1, { name: 'n' }))[0])
    expect(await next()).toBe('plain')
    await acme.expectPeer(globex.id, { parked: 2, delivered: 1 })

    await globex.change((config) => {
      config.routes[0].topics = ['>']
      config.peers['globex.hub'].clearance = 'restricted'
    })
    expect(await next()).toBe('unrouted')
    await acme.expectPeer(globex.id, { parked: 1, delivered: 2 })
    await acme.admin('redrive', { method: 'POST' })
    expect(await next()).toBe('secret')

    await acme.expectPeer(globex.id, { parked: 0, delivered: 3 })
    expect(await acme.admin('redrive?since=2020-01-01T00:00:00Z', { method: 'POST' })).toEqual({ redriven: 3 })
    await eventually(async () =>
      expect((await globex.admin('status')).decisions).toMatchObject({ accepted: 3, duplicate: 3 }),
    )
  })

  test('a redrive of one envelope that the link retries leaves it in its order', async () => {
    const { acme, globex } = await pair({ link, globex: { routes: [] } })
    const { result } = await acme.post('acme.hub', unsigned('first'))
    await acme.send('acme.hub', [unsigned('second')])
    await acme.expectPeer(globex.id, { retrying_by_code: { 'no-route': 2 } })
    expect(await acme.admin(`redrive?digest=${result.digest}`, { method: 'POST' })).toEqual({ redriven: 1 })
    await globex.change((config) => config.routes.push(route(acme.id, 'globex.hub')))
    expect((await globex.receive('globex.hub', 2)).map(textOf)).toEqual(['first', 'second'])
  })

  test('a backlog drains once the peer is back, after a restart and with no new traffic', async () => {
    const { acme, globex } = await unstartedPair({ link })
    await acme.start()
    await acme.send('acme.hub', [unsigned('waiting')])
    await acme.stop()
    await acme.start()
    await globex.start()
    expect((await globex.receive('globex.hub', 1)).map(textOf)).toEqual(['waiting'])
  })
})

/** Gateways that push along `edges`, and route everything from any peer to any other. */
async function mesh(edges) {
  const names = [...new Set(edges.flat())]
  const parties = names.map((name) => gatewayParty(name, 'EU'))
  const gateways = {}
  for (const [index, name] of names.entries()) gateways[name] = await TestGateway.make(parties[index], {}, parties)
  for (const name of names) {
    const [ins, outs] = [
      edges.filter(([, to]) => to === name).map(([from]) => gateways[from]),
      edges.filter(([from]) => from === name).map(([, to]) => gateways[to]),
    ]
    const peers = Object.assign(
      hub(`${name}.hub`, 'DE'),
      ...ins.map(({ self }) => partner(self)),
      ...outs.map(({ self, url }) => partner(self, { push_to: url })),
    )
    const ends = (list) => [`${name}.hub`, ...list.map(({ id }) => id)]
    const routes = ends(ins).flatMap((from) =>
      ends(outs).flatMap((to) => (from === to ? [] : [route(from, to, ['>'], ['*'])])),
    )
    gateways[name].config = { peers, routes }
  }
  return gateways
}

async function settled(gateways) {
  await eventually(async () => {
    for (const gateway of Object.values(gateways))
      for (const { id, backlog, parked } of (await gateway.admin('status')).peers)
        expect([id.endsWith('hub') ? 0 : backlog, parked]).toEqual([0, 0])
  })
}

test('a puller that returns when a retry is due gets what was held behind it, and what came later', async () => {
  const { acme, globex } = await unstartedPair({ link: 'pull' })
  const routes = globex.config.routes.splice(0)
  await Promise.all([acme.start(), globex.start()])
  const texts = range(4).map(String)
  for (const [index, text] of texts.slice(0, 3).entries()) {
    await acme.send('acme.hub', [unsigned(text)])
    await acme.expectPeer(globex.id, { parked: index + 1 })
  }
  await globex.stop()
  await acme.send('acme.hub', [unsigned(texts[3])])
  // A start makes the retry due at once.
  await acme.stop()
  globex.config.routes = routes
  await acme.resume()
  await globex.start()
  await acme.expectPeer(globex.id, { delivered: 4, parked: 0, backlog: 0 }, 15_000)
  expect((await globex.receive('globex.hub', 4)).map(textOf)).toEqual(texts)
})

test('a triangle does not loop', async () => {
  const gateways = await mesh([
    ['a', 'b'],
    ['b', 'c'],
    ['c', 'a'],
  ])
  await Promise.all(Object.values(gateways).map((gateway) => gateway.start()))
  await gateways.a.send('a.hub', [unsigned()])
  expect(holders((await gateways.c.receive('c.hub', 1))[0])).toEqual(['a.hub', 'a.gateway', 'b.gateway', 'c.gateway'])
  await settled(gateways)
  for (const gateway of Object.values(gateways))
    expect((await gateway.admin('status')).decisions).toEqual({ accepted: 1 })
})

test('a diamond delivers once, and the second path still reaches what only it is routed to', async () => {
  const gateways = await mesh([
    ['a', 'b'],
    ['a', 'c'],
    ['b', 'd'],
    ['c', 'd'],
  ])
  const { a, b, c, d } = gateways
  Object.assign(d.config.peers, hub('d.extra', 'DE'))
  d.config.routes.push(route(c.id, 'd.extra', ['>'], ['a.*']))
  await Promise.all([a, b, d].map((gateway) => gateway.start()))
  await a.send('a.hub', [unsigned()])
  expect(holders((await d.receive('d.hub', 1))[0])).toContain(b.id)
  await c.start()
  expect(holders((await d.receive('d.extra', 1))[0])).toContain(c.id)
  await settled(gateways)
  await d.expectPeer('d.hub', { delivered: 1, backlog: 0 })
  expect(
    (await audit(a.parties, ...(await Promise.all([a, b, c, d].map((gateway) => ledgerOf(gateway)))))).faults,
  ).toEqual([])
})

test('a push counts only on a verified receipt, follows no redirect, and fits itself to a proxy', async () => {
  const { acme, globex } = await unstartedPair()
  const elsewhere = []
  const trap = await mockServer((request, _body, response) => response.end(String(elsewhere.push(request.url))))
  let batches = 0
  acme.config.peers[globex.id].push_to = await mockServer((request, body, response) => {
    const batch = request.url === '/v1/envelopes' && body.length > 0 && ++batches
    if (batch === 1) return response.writeHead(307, { location: trap }).end()
    if (batch === 2) return response.end(JSON.stringify({ results: [{ status: 'accepted' }], receipts: [] }))
    if (body.length > 20_000) return response.writeHead(413).end()
    return passOn(globex.url + request.url, request, body, response)
  })
  await Promise.all([acme.start(), globex.start()])
  await acme.send('acme.hub', [unsigned(Buffer.alloc(30_000)), ...range(40).map((index) => unsigned(String(index)))])
  expect((await globex.receive('globex.hub', 40)).map(textOf)).toEqual(range(40).map(String))
  await acme.expectPeer(globex.id, { parked: 1, delivered: 40 })
  expect(elsewhere).toEqual([])
})

test('a webhook gets each envelope in order; 2xx delivers, 422 parks, and Retry-After is honoured', async () => {
  const calls = []
  const webhook = await mockServer(({ headers }, body, response) => {
    const text = textOf(JSON.parse(body))
    calls.push({ text, at: Date.now(), key: headers['idempotency-key'] })
    response
      .writeHead(
        calls.length === 1 ? 429 : calls.length === 2 ? 500 : text === 'bad' ? 422 : 204,
        calls.length === 1 ? { 'retry-after': '2' } : {},
      )
      .end()
  })
  const gateway = await single({ peers: hub('acme.reader', 'DE', { webhook }) })
  await gateway.send('acme.hub', [unsigned('one')])
  await gateway.expectPeer('acme.reader', { links: [{ state: 'down' }] })
  await gateway.send('acme.hub', [unsigned('bad'), unsigned('two')])
  await gateway.expectPeer('acme.reader', { delivered: 2, parked: 1, links: [{ via: 'webhook', state: 'up' }] })
  expect(calls.map(({ text }) => text)).toEqual(['one', 'one', 'one', 'bad', 'two'])
  expect(calls[1].at - calls[0].at).toBeGreaterThanOrEqual(1990)
  expect(await ledgerOf(gateway)).toContainEqual(
    expect.objectContaining({ type: 'delivered', via: 'webhook', digests: [calls[0].key] }),
  )
})

test('queued stamps under a revoked key are made again, the one for the hub too', async () => {
  const { acme, globex } = await unstartedPair()
  await acme.start()
  await acme.send(
    'acme.hub',
    range(3).map((index) => unsigned(String(index))),
  )
  const fresh = gatewayParty('acme', 'EU')
  fresh.card.keys.unshift({ ...acme.self.card.keys[0], revoked_at: new Date().toISOString() })
  acme.self = fresh
  globex.parties = [fresh]
  await acme.change(() => undefined)
  await globex.start()
  const received = await globex.receive('globex.hub', 3)
  expect(received.flatMap(({ signed_by }) => signed_by.slice(0, 2).map(({ key_id }) => key_id))).toEqual(
    Array(6).fill(fresh.keyId),
  )
  await acme.expectPeer(globex.id, { delivered: 3 })
  const { faults, outcomes } = await audit([fresh, globex.self], await ledgerOf(acme), await ledgerOf(globex))
  expect([faults, outcomes]).toMatchObject([[], { replaced: 3, confirmed: 3 }])
})
