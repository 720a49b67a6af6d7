import { describe, expect, test } from 'vitest'
import { Trust } from '../../src/chain/trust.js'
import { signGreeting } from '../../src/evidence/greeting.js'
import { eventually, mockServer, sleep } from '../support/environment.js'
import { partner, route, single, unstartedPair } from '../support/gateway.js'
import { gatewayParty, party, unsigned } from '../support/parties.js'
import { passOn } from '../support/proxy.js'
import { auditClean, eventsOf, numbered, numbersIn, reload, rotated } from '../support/scenario.js'
import { isVirtual } from '../support/time.js'

/** The sender is on the runtime under test. Its partner, which moves, is on Node. */
const senderAndPartner = (link) => unstartedPair({ link, runtimes: [undefined, 'node'] })
const decisionsOf = async (gateway) => (await gateway.admin('status')).decisions

describe.each(['push', 'pull'])('over %s', (link) => {
  test('a partner that moves to the US is sent nothing until its card is here, and then no EU content', async () => {
    const { acme, globex } = await senderAndPartner(link)
    await Promise.all([acme.start(), globex.start()])
    await acme.send('acme.hub', numbered(1))
    await acme.expectPeer(globex.id, { delivered: 1 })
    globex.self = rotated(globex.self, 'US')
    await reload(globex)
    await sleep(600)
    await acme.send('acme.hub', [unsigned('1'), unsigned('2', { residency: 'any' })])
    const [caller, called] = link === 'push' ? [acme, globex] : [globex, acme]
    const error = expect.stringMatching(link === 'push' ? /^unknown-key.*peer update/ : /newest card/)
    await caller.expectPeer(called.id, { state: 'down', links: [{ error }] })
    await acme.expectPeer(globex.id, { state: 'down', backlog: 2 })
    expect(await decisionsOf(globex)).toEqual({ accepted: 1 })

    acme.parties = [globex.self]
    await acme.change(({ peers }) => Object.assign(peers[globex.id], { location: 'any' }))
    await acme.expectPeer(globex.id, { delivered: 2, parked_by_code: { 'residency-violation': 1 } })
    expect(await decisionsOf(globex)).toEqual({ accepted: 2 })
    await auditClean(acme, globex)
  })

  test('both ends switch keys in mid-stream, and nothing is lost, repeated or reordered', async () => {
    const { acme, globex } = await senderAndPartner(link)
    const at = Date.now() + (acme.runtime === 'workerd' ? 3000 : 1000)
    for (const gateway of [acme, globex]) gateway.write().self = rotated(gateway.self, 'EU', at)
    ;[acme.parties, globex.parties] = [[globex.self], [acme.self]]
    await Promise.all([acme.start(), globex.start()])
    let count = 0
    for (; Date.now() < at + 300; count += 2) await Promise.all([acme.send('acme.hub', numbered(2, count)), sleep(25)])
    const received = await globex.receive('globex.hub', count)
    expect(numbersIn(received)).toEqual([...received.keys()])
    expect(received.at(-1).signed_by.map(({ key_id }) => key_id)).toContain(globex.self.keyId)
    await acme.expectPeer(globex.id, { delivered: count, state: 'up' })
    await auditClean(acme, globex)
  })
})

test('a partner that gives no signed greeting is sent nothing until it has been upgraded', async () => {
  const { acme, globex } = await senderAndPartner('push')
  let isOld = true
  acme.config.peers[globex.id].push_to = await mockServer((request, body, response) =>
    passOn(globex.url + request.url, request, body, response, (text, { ok }) =>
      isOld && ok && request.url === '/v1/envelopes'
        ? JSON.stringify({ ...JSON.parse(text), statement: undefined })
        : text,
    ),
  )
  await globex.start()
  await (await acme.start()).send('acme.hub', numbered(1))
  const error = expect.stringMatching(/^greeting-invalid.*upgrade/)
  await acme.expectPeer(globex.id, { backlog: 1, links: [{ state: 'down', error }] })
  expect(await decisionsOf(globex)).toEqual({})

  isOld = false
  await acme.expectPeer(globex.id, { delivered: 1, state: 'up' })
  await auditClean(acme, globex)
})

test('a receipt by a key that is not on the card stops content, also after a restart', async () => {
  const { acme, globex } = await senderAndPartner('push')
  let batches = 0
  acme.config.peers[globex.id].push_to = await mockServer(async (request, body, response) => {
    // The key changes between the greeting and the first batch.
    if (request.url === '/v1/envelopes' && body.length > 0 && ++batches === 1) {
      globex.self = rotated(globex.self, 'EU')
      await reload(globex)
    }
    return passOn(globex.url + request.url, request, body, response)
  })
  await globex.start()
  await (await acme.start()).send('acme.hub', numbered(1))
  const stopped = { backlog: 1, links: [{ error: expect.stringMatching(/^unknown-key/) }] }
  await acme.expectPeer(globex.id, stopped)
  await acme.stop()
  await (await acme.resume()).expectPeer(globex.id, stopped)
  expect(batches).toBe(1)

  acme.parties = [globex.self]
  await reload(acme)
  await acme.expectPeer(globex.id, { delivered: 1 })
  await auditClean(acme, globex)
})

test("an idle socket is closed at its key's not_after", async () => {
  const end = Date.now() + 3000
  const reader = party('acme.leaver', 'DE', { not_after: new Date(end).toISOString() })
  const gateway = await single({ peers: partner(reader), routes: [route('acme.hub', reader.id)] }, [reader])
  const socket = await gateway.socket(reader)
  await socket.next('live')
  if (gateway.runtime === 'node') gateway.clock.pass(end - Date.now())
  expect(await socket.next('error')).toMatchObject({ code: 'key-retired' })
  await socket.closed
  if (isVirtual()) expect(Date.now()).toBeLessThan(end + 3000)
})

test.each([
  ['a problem document', 500, { code: 'Call SECRET now', detail: 'SECRET', title: 'SECRET' }],
  ['a page', 502, 'SECRET'],
  ['a statement', 200, { results: [], statement: { by: 'SECRET', SECRET: 1 } }],
  ['a receipt', 200, { results: [], receipts: [{ by: 'globex.gateway', key_id: 'SECRET', SECRET: 1 }] }],
])("a partner's words in %s reach neither the log nor the status", async (_, status, answer) => {
  const globex = gatewayParty('globex', 'EU')
  const statement = signGreeting(globex, 'acme.gateway', new Trust([globex.card]), Date.now())
  const body = JSON.stringify(answer.receipts ? { ...answer, statement } : answer)
  const url = await mockServer((_request, _body, response) => response.writeHead(status, 'SECRET').end(body))
  const peers = partner(globex, { push_to: url, pull_from: url })
  const gateway = await single({ peers, routes: [route('acme.hub', globex.id)] }, [globex])
  await gateway.send('acme.hub', numbered(1))
  await gateway.expectPeer(globex.id, { backlog: 1, links: [{ state: 'down' }, { state: 'down' }] })
  await eventually(() => expect(eventsOf(gateway, 'link-down').length).toBeGreaterThan(1))
  expect(JSON.stringify([gateway.logs, await gateway.admin('status')])).not.toMatch(/secret/i)
})

test('a socket ends with the subscribe-only JWT that opened it, and one opened by the holder of the key does not', async () => {
  const globex = gatewayParty('globex', 'EU')
  const gateway = await single({ peers: partner(globex), routes: [route('acme.hub', globex.id)] }, [globex])
  // A JWT is accepted for its five minutes, and for five more in case the clocks differ.
  const nearlyOver = (scope) => ({ token: globex.jwt(gateway.id, scope, Date.now() - 595_000) })
  const own = await gateway.socket(nearlyOver())
  const lent = await gateway.socket(nearlyOver('subscribe'))
  await lent.next('live')
  await eventually(() => expect(lent.of('error')).toMatchObject([{ code: 'unauthenticated', retry_after: 0 }]), 20_000)
  await gateway.send('acme.hub', [unsigned()])
  await own.next('envelope')
  expect(lent.of('envelope')).toEqual([])
})
