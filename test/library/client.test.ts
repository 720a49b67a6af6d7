import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test, vi } from 'vitest'
import { WebSocketServer } from 'ws'
import { Acks } from '../../src/client/acks.js'
import { CardSource } from '../../src/client/card-source.js'
import { FeedSocket } from '../../src/client/feed-socket.js'
import { failureOf, linkFailureOf, unreachable } from '../../src/client/http.js'
import { Client, derive, loadCards } from '../../src/node/index.js'
import { networkFor } from '../../src/node/network.js'
import { eventually, mockServer, range, scratch } from '../support/environment.js'
import { single } from '../support/gateway.js'
import { gatewayParty, myelin, POLICY, party, stamped, textOf, unsigned } from '../support/parties.js'
import { firstOf } from '../support/sealing.js'

const gateway = gatewayParty('acme', 'EU')
const successor = gatewayParty('acme', 'EU')
const rotated = { ...gateway.card, keys: [...gateway.card.keys, ...successor.card.keys] }
const READER = { id: 'acme.reader', location: 'DE' }

const frame = (cursor, { by = gateway, ...policy } = {}) => ({
  type: 'envelope',
  cursor,
  envelope: stamped(unsigned(cursor, policy), by, READER),
})

/** A socket server that greets each connection and sends it the next of these lists of frames. */
async function feed(...connections) {
  const server = new WebSocketServer({ host: '127.0.0.1', port: 0 })
  await once(server, 'listening')
  const cut = () => [...server.clients].map((ws) => ws.terminate())
  onTestFinished(() => server.close(cut()[0]))
  const acks = []
  server.on('connection', (ws) =>
    ws.on('message', (data) => {
      const { type, ...members } = JSON.parse(data)
      if (type === 'ack') acks.push(members)
      if (type !== 'auth') return
      const hello = { type: 'hello', gateway: gateway.id, peer: READER.id, cursor: 'c0' }
      for (const each of [hello, ...(connections.shift() ?? [])]) ws.send(JSON.stringify(each))
    }),
  )
  const url = `http://127.0.0.1:${server.address().port}`
  const client = (options) => new Client({ url, gateway: gateway.id, cards: [gateway.card], token: 't', ...options })
  return { url, acks, cut, client }
}

function iterate(subscription) {
  onTestFinished(() => subscription.close())
  const deliveries = subscription[Symbol.asyncIterator]()
  return async () => textOf((await deliveries.next()).value?.envelope ?? {})
}

test('an ack names what expired in the buffer or failed, and names it again after a reconnection', async () => {
  const forged = frame('c3')
  forged.envelope.payload = 'AAAA'
  const { acks, cut, client } = await feed(
    [frame('c1'), frame('c2', { ttl_seconds: 60 }), forged, frame('c4')],
    [frame('c5')],
  )
  const next = iterate(client().subscribe({ onRefused: () => undefined }))
  expect(await next()).toBe('c1')
  vi.useFakeTimers({ toFake: ['Date'], now: Date.now() + 61_000 })
  onTestFinished(() => vi.useRealTimers())
  expect(await next()).toBe('c4')
  const refused = [
    { cursor: 'c2', code: 'expired' },
    { cursor: 'c3', code: 'stamp-signature-invalid' },
  ]
  await eventually(() => expect(acks.at(-1)).toEqual({ cursor: 'c3', refused }))
  const fifth = next()
  await eventually(() => expect(acks.at(-1)).toEqual({ cursor: 'c4' }))
  cut()
  expect(await fifth).toBe('c5')
  await eventually(() => expect(acks.at(-1)).toEqual({ cursor: 'c4', since: 'c0', refused }))
})

test('since never reaches back over a refusal that is no longer repeated', () => {
  const acks = new Acks()
  acks.begin('0')
  for (const cursor of range(5000, 1)) acks.finish(String(cursor), 'expired')
  acks.reconnect()
  const send = vi.fn()
  acks.flush('5000', send)
  const [{ since, refused }] = send.mock.lastCall
  expect(refused.map(({ cursor }) => Number(cursor))).toEqual(range(5000 - since, Number(since) + 1))
  expect(refused.length).toBe(2048)
})

test.each(['a folder', 'reloadCards'])('a subscriber waits for a rotated card, from %s', async (source) => {
  const { acks, client } = await feed([frame('c1', { by: successor })])
  const dir = scratch()
  const put = (text) => writeFileSync(join(dir, 'card.json'), text)
  put(JSON.stringify(gateway.card))
  const options = source === 'a folder' ? { cards: loadCards(dir) } : { reloadCards: async () => loadCards(dir).cards }
  put('{"half":')
  const onUnknownKey = vi.fn(() => put(JSON.stringify(rotated)))
  expect(await iterate(client(options).subscribe({ onUnknownKey }))()).toBe('c1')
  expect(onUnknownKey.mock.calls).toMatchObject([
    [{ code: 'unknown-key', message: expect.stringContaining('cannot be read') }],
  ])
  expect(acks).toEqual([])
})

test('with cards that cannot change an unknown key is thrown, and a source that hangs can be closed on', async () => {
  const { client } = await feed([frame('c1', { by: successor })], [frame('c1', { by: successor })])
  await expect(iterate(client().subscribe())()).rejects.toMatchObject({ code: 'unknown-key' })
  const stop = new AbortController()
  const reloadCards = () => new Promise(() => stop.abort())
  expect(await iterate(client({ reloadCards }).subscribe({ signal: stop.signal }))()).toBe('')
})

test('a revocation is noticed with no fault to prompt it, and an older card does not undo it', async () => {
  const revoked = { ...gateway.card, keys: [{ ...gateway.card.keys[0], revoked_at: '2021-01-01T00:00:00Z' }] }
  const { client } = await feed([frame('c1')])
  const subscriber = client({ reloadCards: () => [revoked] })
  vi.useFakeTimers({ toFake: ['Date'], now: Date.now() + 11_000 })
  onTestFinished(() => vi.useRealTimers())
  await expect(iterate(subscriber.subscribe())()).rejects.toMatchObject({ code: 'key-revoked' })
  const source = new CardSource([revoked], () => [rotated])
  await source.reload()
  expect(source.trust.liveKeys(gateway.id, Date.now()).map(({ id }) => id)).toEqual([successor.keyId])
})

test('a publisher takes up the card that a receipt needs, at a URL with a fragment', async () => {
  const { url, self } = await single()
  const options = {
    gateway: self.id,
    cards: [gateway.card],
    reloadCards: () => [self.card],
    token: 'token-of-acme.hub',
  }
  const client = new Client({ url: `${url}/#x`, ...options })
  expect((await client.publish({ topic: 'a', sovereignty: POLICY })).receipt.key_id).toBe(self.keyId)
})

test('a fragment is ignored, and whatever dialling or a handler throws comes out of the loop', async () => {
  const { url, client } = await feed([frame('c1')], [{ type: 'live' }], [{ type: 'gap', count: 1 }])
  expect(await iterate(client({ url: `${url}/?a=b#x` }).subscribe())()).toBe('c1')
  const rejects = () => Promise.reject(new Error('ours'))
  const throws = () => {
    throw new Error('ours')
  }
  await expect(iterate(client().subscribe({ onLive: rejects }))()).rejects.toThrow('ours')
  await expect(iterate(client().subscribe({ onGap: throws }))()).rejects.toThrow('ours')
  const undialled = Object.assign(client(), { network: { dial: throws } })
  const onDrop = (reason) => {
    throw reason
  }
  await expect(iterate(undialled.subscribe({ onDrop }))()).rejects.toMatchObject({
    code: 'connection-lost',
    message: 'ours',
  })
})

test("a link hears nothing of a partner's words, and outlives its own handlers' faults", async () => {
  const error = (code) => [{ type: 'error', code, message: 'SECRET', retry_after: 0 }]
  const { url } = await feed(error('store-full'), error('SECRET 1'), [{ type: 'live' }])
  const drops = []
  const socket = new FeedSocket(url, 0, networkFor(), {
    query: () => ({}),
    token: () => 't',
    onFrame({ type }) {
      if (type === 'live') throw new Error('ours')
    },
    onDrop(reason) {
      drops.push(`${reason.code}: ${reason.message}`)
      throw new Error('ours too')
    },
  })
  onTestFinished(() => socket.close())
  await eventually(() => expect(drops).toHaveLength(3))
  expect(drops).toEqual([
    expect.stringMatching(/^store-full: .*store is full/),
    expect.stringMatching(/^refused: (?!.*SECRET)/),
    'connection-lost: ours',
  ])

  const response = new Response(null, { status: 503, headers: { 'retry-after': '7' } })
  for (const code of ['busy', 'SECRET', 'a'.repeat(49), 'busy\nSECRET', undefined]) {
    const failure = linkFailureOf(response, { code, detail: 'SECRET' }).toJSON()
    expect([JSON.stringify(failure), failure.retry_after]).toEqual([expect.not.stringMatching(/SECRET|aaa/), 7])
  }
  expect(failureOf(response, { detail: 'SECRET' }).message).toBe('SECRET')
  expect(unreachable('https://a.example/in?key=SECRET', 'down').message).not.toContain('SECRET')
})

test.each([503, 504])("a proxy's %i is tried again, and a 500 is not", async (status) => {
  const statuses = [status, 500]
  const url = await mockServer((_, __, response) => response.writeHead(statuses.shift() ?? 404).end('<html>'))
  const client = new Client({ url, gateway: gateway.id, cards: [gateway.card], token: 't' })
  await expect(client.publish({ topic: 'a' })).rejects.toMatchObject({ code: 'http-500' })
})

test('a Myelin delivery is refused as a parent, by name', () => {
  expect(() => derive(myelin(party('did:mf:agent.a', 'DE')), { topic: 'a' })).toThrow(
    'Myelin envelope cannot be a parent',
  )
})

test("a delivery has the attributes that were signed, and never the frame's readable ones", async () => {
  const { client } = await feed([{ ...frame('c1'), attributes: { role: 'admin' } }])
  expect((await firstOf(client())).attributes).toEqual({})
})
