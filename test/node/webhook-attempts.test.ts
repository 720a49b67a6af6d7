import { createServer } from 'node:http'
import { expect, onTestFinished, test } from 'vitest'
import { createEnvelope } from '../../src/index.js'
import { freePort, mockServer, range, sleep, stampgate } from '../support/environment.js'
import { single } from '../support/gateway.js'
import { hub, POLICY, textOf } from '../support/parties.js'
import { numbered } from '../support/scenario.js'

const order = (key) =>
  createEnvelope({ topic: 'orders', payload: key, attributes: { partitionkey: key }, sovereignty: POLICY })
const gatewayFor = (webhook, settings) => single({ peers: hub('acme.reader', 'DE', { webhook, ...settings }) })
const EXHAUSTED = { 'attempts-exhausted': 1 }

/** A server that dies of the order `bad`, with every request that it has open, and is started again after 5 s. */
async function crashingHub() {
  const port = await freePort()
  const state = { url: `http://127.0.0.1:${port}`, crashes: 0, taken: [] }
  let restart: NodeJS.Timeout
  const server = createServer(async (request, response) => {
    const text = textOf(JSON.parse(Buffer.concat(await request.toArray().catch(() => [Buffer.from('{}')]))))
    await sleep(text === 'bad' ? 50 : 200)
    if (request.socket.destroyed) return
    if (text !== 'bad') return response.end(void state.taken.push(text))
    state.crashes++
    server.close().closeAllConnections()
    restart = setTimeout(() => server.listen(port, '127.0.0.1'), 5000)
  }).listen(port, '127.0.0.1')
  onTestFinished(() => {
    clearTimeout(restart)
    server.close().closeAllConnections()
  })
  return state
}

test.each([1, 8])(
  'with a concurrency of %i, an order crashes its hub three times, and alone is parked',
  async (lanes) => {
    const server = await crashingHub()
    const gateway = await gatewayFor(server.url, { webhook_concurrency: lanes, webhook_max_attempts: 3 })
    await gateway.send('acme.hub', ['bad', 'a', 'b', 'c', 'd'].map(order))
    await gateway.expectPeer('acme.reader', { delivered: 4, parked_by_code: EXHAUSTED }, 600_000)
    expect([server.crashes, server.taken.toSorted()]).toEqual([3, ['a', 'b', 'c', 'd']])
  },
)

test('attempts are 1 s apart at first and 30 s at most, and no later envelope is offered meanwhile', async () => {
  const calls = []
  const webhook = await mockServer((_, body, response) => {
    const text = textOf(JSON.parse(body))
    calls.push({ text, at: gateway.clock.elapsed() })
    response.writeHead(text === '0' ? 502 : 204).end()
  })
  const gateway = await gatewayFor(webhook, { webhook_max_attempts: 7 })
  await gateway.send('acme.hub', numbered(2))
  await gateway.expectPeer('acme.reader', { delivered: 1, parked_by_code: EXHAUSTED }, 90_000)
  expect(calls.map(({ text }) => text).join('')).toBe('00000001')
  const seconds = range(6).map((index) => Math.round((calls[index + 1].at - calls[index].at) / 1000))
  expect(seconds).toEqual([1, 2, 4, 8, 16, 30])
})

test.each([
  [503, { 'retry-after': '2' }],
  [429, { 'retry-after': '0' }],
  [521, {}],
])('the answer %i with %j is not a failed attempt', async (status, headers) => {
  let count = 0
  const webhook = await mockServer((_, __, response) => response.writeHead(++count > 3 ? 204 : status, headers).end())
  const gateway = await gatewayFor(webhook, { webhook_max_attempts: 1 })
  await gateway.send('acme.hub', numbered(1))
  await gateway.expectPeer('acme.reader', { delivered: 1, parked: 0 })
})

test.each([1, 4])('with a concurrency of %i, a hub that takes no connection has nothing parked', async (lanes) => {
  const settings = { webhook_concurrency: lanes, webhook_max_attempts: 1 }
  const gateway = await gatewayFor(`http://127.0.0.1:${await freePort()}`, settings)
  await gateway.send('acme.hub', ['a', 'b'].map(order))
  await sleep(10_000)
  expect(await gateway.peer('acme.reader')).toMatchObject({ state: 'down', backlog: 2, parked: 0 })
})

test('the flag sets the limit, removes it with 0, and needs a webhook', async () => {
  const gateway = await gatewayFor(await mockServer((_, __, response) => response.writeHead(500).end()))
  const update = (id, count) => stampgate(gateway.folder.dir, 'peer', 'update', id, '--webhook-max-attempts', count)
  expect(await update('acme.reader', 2)).toMatchObject({ code: 0 })
  await gateway.send('acme.hub', numbered(1))
  await gateway.expectPeer('acme.reader', { parked_by_code: EXHAUSTED })
  expect(await update('acme.reader', 1001)).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('webhook_max_attempts'),
  })
  expect((await update('acme.hub', 2)).stderr).toContain('has no webhook')
  expect(await update('acme.reader', 0)).toMatchObject({ code: 0 })
  await gateway.send('acme.hub', numbered(1))
  await sleep(10_000)
  expect(await gateway.peer('acme.reader')).toMatchObject({ backlog: 1, parked: 1 })
})
