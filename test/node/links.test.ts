import { readdirSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { ledgerOf } from '../support/audit.js'
import { eventually, mockServer, range, sleep } from '../support/environment.js'
import { ADMIN_TOKEN, pair, partner, route, TestGateway, unstartedPair } from '../support/gateway.js'
import { hub, myelin, party, unsigned } from '../support/parties.js'
import { proxyTo } from '../support/proxy.js'
import { auditClean, DAY, MINUTE, numbered, rotated } from '../support/scenario.js'

/** Lets time go by at each gateway in step, until `check` passes. */
const inTime = (gateways, check) =>
  eventually(() => {
    for (const { clock } of gateways) clock.pass(2000)
    return check()
  }, 10_000)

const lastWrites = ({ folder: { dataDir } }) =>
  readdirSync(dataDir).map((name) => statSync(join(dataDir, name)).mtimeMs)

describe.each(['push', 'pull'])('over %s', (link) => {
  test.each([
    ['one topic', () => 'news', 2],
    ['a topic each', (index) => `orders.${index}`, 20],
  ])('with many refused on %s, a retry writes nothing on either side', async (_, topicOf, retried) => {
    const { acme, globex } = await unstartedPair({ link })
    const [caller, called] = link === 'push' ? [acme, globex] : [globex, acme]
    const proxy = await proxyTo(called.port)
    caller.config.peers[called.id][link === 'push' ? 'push_to' : 'pull_from'] = proxy.url
    const routes = globex.config.routes.splice(0)
    await Promise.all([acme.start(), globex.start()])
    await acme.send(
      'acme.hub',
      range(100).map((index) => unsigned(String(index), { topic: topicOf(index) })),
    )
    await acme.expectPeer(globex.id, { parked: 100 })
    // A start has writes of its own: a round of witnessing, and half a second later a scrub of the write-ahead log.
    // Once those are over the clocks stand still, so that no timer can write and only a retry is measured.
    await sleep(1000)
    for (const { clock } of [acme, globex]) clock.speed(0)

    let sent = 0
    proxy.passes = (_direction, chunk) => {
      sent += String(chunk).split('"signed_by"').length - 1
      return true
    }
    const retry = async () => {
      const before = sent
      // A reload starts a retry too. A redrive would write its operator's name.
      await acme.admin('reload', { method: 'POST' })
      await eventually(() => expect(sent).toBeGreaterThan(before))
      await sleep(40)
    }
    await retry()
    const written = [acme, globex].map(lastWrites)
    for (const _ of range(3)) await retry()
    expect([acme, globex].map(lastWrites)).toEqual(written)
    expect(sent).toBeLessThanOrEqual(4 * retried)

    for (const { clock } of [acme, globex]) clock.speed(1)
    await globex.change((config) => Object.assign(config, { routes }))
    await inTime([acme, globex], async () => expect(await acme.peer(globex.id)).toMatchObject({ delivered: 100 }))
    await auditClean(acme, globex)
  })

  test('each end sees the other go down and come back, with no traffic', async () => {
    const { acme, globex } = await pair({ link })
    await acme.send('acme.hub', numbered(2))
    await globex.expectPeer(acme.id, { state: 'up', received: 2, last_contact: expect.any(String) })
    for (const [own, other] of [
      [acme, globex],
      [globex, acme],
    ]) {
      const gauges = async () => {
        const { body } = await own.call({ token: ADMIN_TOKEN }, '/metrics')
        return body.match(new RegExp(`(?<=_(peer|link)_up\\{peer="${other.id}".*\\} )\\d`, 'g'))
      }
      await other.stop()
      await inTime([own, other], async () => expect(await gauges()).toEqual(['0', '0']))
      const { last_contact } = await own.peer(other.id)
      await other.resume()
      await inTime([own, other], async () => expect(await gauges()).toEqual(['1', '1']))
      expect((await own.peer(other.id)).last_contact > last_contact).toBe(true)
    }
  })
})

test('a partner that pulled once and now only pushes to us is up', async () => {
  const { acme, globex } = await pair()
  const socket = await globex.socket(acme.self)
  await socket.next('live')
  socket.ws.close()
  await globex.expectPeer(acme.id, { sockets: 0, state: 'up', links: [{ via: 'inbound' }] }, 3000)
})

test('where each pulls from the other, the loss of their socket shows beside our own link', async () => {
  const { acme, globex } = await unstartedPair({ link: 'pull' })
  acme.config.peers[globex.id].pull_from = globex.url
  await Promise.all([acme.start(), globex.start()])
  await acme.expectPeer(globex.id, { state: 'up', sockets: 1 })
  await globex.change(({ peers }) => delete peers[acme.id].pull_from)
  const links = [
    { via: 'pull', state: 'up' },
    { via: 'socket', state: 'down' },
  ]
  await acme.expectPeer(globex.id, { state: 'down', links }, 3000)
})

test('a fragment in pull_from does no harm, and nor does SIGTERM in the middle of a pull', async () => {
  const { acme, globex } = await unstartedPair({ link: 'pull', runtimes: ['node', 'process'] })
  globex.config.peers[acme.id].pull_from += '/#x'
  await (await acme.start()).send('acme.hub', numbered(800))
  await globex.start()
  await eventually(async () => expect((await acme.peer(globex.id)).delivered).toBeGreaterThan(0))
  expect(await globex.stop()).toBe(0)
  expect(globex.logs.filter(({ level }) => level === 'error')).toEqual([])
  await Object.assign(globex, { runtime: 'node' }).resume()
  await acme.expectPeer(globex.id, { delivered: 800 })
  await globex.expectPeer('globex.hub', { backlog: 800 })
  await auditClean(acme, globex)
})

test('a parked Myelin envelope, which has no ttl, is erased after 30 days', async () => {
  const stack = party('did:mf:stack.acme.trading', 'DE', { myelin_profile: 'v0.8', myelin_principal: 'acme' })
  const webhook = await mockServer((_request, _body, response) => response.writeHead(422).end())
  const config = {
    peers: { ...partner(stack), ...hub('acme.reader', 'DE', { webhook }) },
    routes: [route(stack.id, 'acme.reader')],
  }
  const gateway = await TestGateway.start(party('did:mf:hub.acme-gateway', 'EU'), config, [stack])
  await gateway.send(stack, [myelin(stack)])
  await gateway.expectPeer('acme.reader', { parked: 1 })
  gateway.clock.pass(30 * DAY + MINUTE)
  await gateway.expectPeer('acme.reader', { parked: 0, expired_undelivered: 1 })
  expect((await ledgerOf(gateway)).at(-3)).toMatchObject({ type: 'erased', envelopes: [{ reason: 'parked' }] })
  await auditClean(gateway)
})

test('a socket gets no more content once its gateway has answered our greeting with a strange key', async () => {
  const { acme, globex } = await unstartedPair({ link: 'neither' })
  acme.config.peers[globex.id].pull_from = globex.url
  await acme.start()
  const socket = await acme.socket(globex.self)
  await socket.next('live')
  globex.write().self = rotated(globex.self, 'US')
  await globex.start()
  await inTime([acme], () => expect(socket.of('error')).toMatchObject([{ code: 'unknown-key' }]))
  await acme.send('acme.hub', numbered(1))
  expect(socket.of('envelope')).toEqual([])
  expect((await acme.peer(globex.id)).links.at(-1)).toMatchObject({
    via: 'socket',
    error: expect.stringContaining('peer update'),
  })
})
