import { once } from 'node:events'
import { expect, test } from 'vitest'
import WebSocket from 'ws'
import { callRoute, label } from '../support/calls.js'
import { eventually, sleep } from '../support/environment.js'
import { route, single } from '../support/gateway.js'
import { hub, tokenOf, unsigned } from '../support/parties.js'
import { auditClean, numbered } from '../support/scenario.js'

const POLICY = 'classification=public&residency=EU&model_class=frontier-ok&ttl_seconds=60'

test("what expires in the client's buffer is not recorded as delivered", async () => {
  const gateway = await single()
  await gateway.send('acme.hub', [...numbered(5, 0, { ttl_seconds: 2 }), unsigned('last')])
  const seen = []
  for await (const delivery of gateway.client('acme.reader').subscribe()) {
    delivery.ack()
    if (seen.push(Buffer.from(delivery.payload).toString()) === 2) break
    await sleep(2000)
  }
  expect(seen).toEqual(['0', 'last'])
  await gateway.expectPeer('acme.reader', { delivered: 2, expired_undelivered: 4, backlog: 0 })
  expect((await auditClean(gateway)).outcomes).toEqual({ delivered: 2, expired: 4 })
})

test('what was handed over in time, and acknowledged after its expiry, counts as delivered and not as expired', async () => {
  const gateway = await single()
  const socket = await gateway.socket('acme.reader')
  await gateway.send('acme.hub', [unsigned('', { ttl_seconds: 2 })])
  const frame = await socket.next('envelope')
  gateway.clock.pass(2000)
  await gateway.expectPeer('acme.reader', { expired_undelivered: 1 })
  socket.ack(frame)
  await gateway.expectPeer('acme.reader', { delivered: 1, expired_undelivered: 0, acknowledged_late: 1 })
  const { traffic } = await gateway.admin('status')
  expect(traffic.reduce((total, { expired }) => total + expired, 0)).toBe(0)
})

test('an ack with since settles what an earlier socket was sent, and nothing else', async () => {
  const gateway = await single()
  const first = await gateway.socket('acme.reader')
  const { cursor: since } = await first.next('hello')
  await gateway.send('acme.hub', numbered(2))
  await first.next('envelope', 2)
  first.ws.close()
  await gateway.expectPeer('acme.reader', { sockets: 0 })
  await gateway.send('acme.hub', numbered(3, 2))
  const second = await gateway.socket('acme.reader', 'after=now')
  await second.next('live')
  await gateway.send('acme.hub', numbered(1, 5))
  second.ack(await second.next('envelope'), { since })
  await gateway.expectPeer('acme.reader', { delivered: 3 })
  expect((await auditClean(gateway)).outcomes).toEqual({ delivered: 3, pending: 3 })
})

test('an ack with since does not settle what only another subscription was sent', async () => {
  const gateway = await single()
  const other = await gateway.socket('acme.reader', 'name=other')
  const { cursor: since } = await other.next('hello')
  await gateway.send('acme.hub', numbered(2))
  await other.next('envelope', 2)
  const own = await gateway.socket('acme.reader', 'name=own&after=now')
  await own.next('live')
  await gateway.send('acme.hub', numbered(1, 2))
  own.ack(await own.next('envelope'), { since })
  await gateway.expectPeer('acme.reader', { delivered: 1, backlog: 2 })
  expect((await auditClean(gateway)).outcomes).toEqual({ delivered: 1, pending: 2 })
})

test('an ack with since does not settle a call that waits for a socket that takes calls', async () => {
  const gateway = await single({
    peers: { ...hub('acme.hub', 'DE', { labels: [label(['>'])] }), ...hub('acme.reader', 'DE', { model: 'none' }) },
    routes: [route('acme.hub', 'acme.reader'), callRoute('acme.hub', 'acme.reader')],
  })
  const first = await gateway.socket('acme.reader')
  const { cursor: since } = await first.next('hello')
  const answer = gateway.call('acme.hub', '/v1/call/a', { method: 'POST', headers: { 'stampgate-timeout': '60' } })
  await eventually(async () => expect((await gateway.admin('status')).decisions.accepted).toBe(1))
  await gateway.send('acme.hub', numbered(1))
  const last = await first.next('envelope')
  const second = await gateway.socket('acme.reader', `after=${last.cursor}`)
  second.ack(last, { since })
  await gateway.expectPeer('acme.reader', { delivered: 1, backlog: 0 })
  second.send({ type: 'calls' })
  second.send({ type: 'taken', cursor: (await second.next('call')).cursor, code: 'service-unreachable' })
  expect((await answer).status).toBeGreaterThanOrEqual(500)
})

test('a retry of what expired undelivered, or was discarded, is not told that it was released', async () => {
  const gateway = await single()
  const [brief, lasting] = [unsigned('brief', { ttl_seconds: 1 }), unsigned('lasting')]
  await gateway.send('acme.hub', [brief, lasting])
  expect((await gateway.post('acme.hub', lasting)).result).toMatchObject({ released: ['acme.reader'] })
  gateway.clock.pass(1000)
  await gateway.expectPeer('acme.reader', { expired_undelivered: 1 })
  await gateway.admin('discard?peer=acme.reader', { method: 'POST' })
  expect((await gateway.post('acme.hub', [brief, lasting])).body.results).toMatchObject(
    ['expired', 'discarded'].map((code) => ({
      status: 'duplicate',
      released: [],
      withheld: [{ peer: 'acme.reader', code }],
    })),
  )
  await auditClean(gateway)
})

test('a quoted Idempotency-Key is the same key as the bare one', async () => {
  const gateway = await single()
  const publish = async (key) => {
    const init = { method: 'POST', body: 'hello', headers: { 'idempotency-key': key } }
    return (await gateway.call('acme.hub', `/v1/publish/news?${POLICY}`, init)).result.status
  }
  expect([await publish('"order-7"'), await publish('order-7')]).toEqual(['accepted', 'duplicate'])
  expect((await gateway.receive('acme.reader', 1))[0].meta.message_id).toBe('order-7')
})

test('pretty-printed JSON sent as NDJSON is told the rule, once, and a batch with one bad line is not', async () => {
  const gateway = await single()
  const texts = [
    JSON.stringify(unsigned(), null, 2),
    `\uFEFF${JSON.stringify(unsigned(), null, '\t').replaceAll('\n', '\r\n')}`,
    JSON.stringify([unsigned()], null, 2),
  ]
  for (const text of texts)
    expect(await gateway.post('acme.hub', [text])).toMatchObject({
      status: 400,
      body: { code: 'malformed', detail: expect.stringContaining('one whole envelope on each line') },
    })
  expect((await gateway.admin('status')).decisions).toEqual({})
  const { body } = await gateway.post('acme.hub', ['{"meta":{', unsigned()])
  expect(body.results.map(({ status }) => status)).toEqual(['refused', 'accepted'])
})

test('a WebSocket subprotocol, which may hold a credential, is not echoed', async () => {
  const gateway = await single()
  const ws = new WebSocket(`${gateway.url.replace('http', 'ws')}/v1/subscribe`, [tokenOf('acme.reader')])
  ws.on('error', () => undefined)
  const [{ headers }] = await once(ws, 'upgrade')
  ws.terminate()
  expect(headers['sec-websocket-protocol']).toBeUndefined()
})
