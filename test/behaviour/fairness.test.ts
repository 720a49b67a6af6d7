// What one peer or one destination does wrong is not paid for by the others.
import { once } from 'node:events'
import { connect } from 'node:net'
import { expect, onTestFinished, test } from 'vitest'
import { mockServer, range, sleep } from '../support/environment.js'
import { route, single } from '../support/gateway.js'
import { hub, textOf, tokenOf, unsigned } from '../support/parties.js'

const BATCH_BYTES = 8 * 1_048_576

/** Announces the largest batch, sends `body` of it, and then nothing more. */
async function stall({ port }, peer, body) {
  const socket = connect(port, '127.0.0.1').on('error', () => undefined)
  onTestFinished(() => socket.destroy())
  await once(socket, 'connect')
  const head = [
    'POST /v1/envelopes HTTP/1.1',
    'Host: 127.0.0.1',
    `Authorization: Bearer ${tokenOf(peer)}`,
    'Content-Type: application/x-ndjson',
    `Content-Length: ${BATCH_BYTES}`,
  ]
  socket.write(`${head.join('\r\n')}\r\n\r\n`)
  // A gateway may leave the body unread, and then the write never ends.
  await Promise.race([new Promise((resolve) => socket.write(body, resolve)), sleep(1000)])
}

test.each([
  ['at their start', 1],
  ['just before their end', BATCH_BYTES - 1],
])('two peers whose uploads stall %s do not starve a third', async (_, sent) => {
  const stalling = ['acme.first', 'acme.second']
  const gateway = await single({ peers: Object.assign({}, ...stalling.map((id) => hub(id, 'DE'))) })
  const body = Buffer.alloc(sent, ' ')
  await Promise.all(stalling.flatMap((peer) => range(9).map(() => stall(gateway, peer, body))))
  // Nothing outside shows that the gateway has begun to read the uploads.
  await sleep(300)

  const batch = range(4).map(() => unsigned(Buffer.alloc(500_000)))
  expect((await gateway.post('acme.hub', batch)).body).toMatchObject({
    results: batch.map(() => ({ status: 'accepted' })),
  })
})

test("a dead destination does not use up its sender's room for a healthy one", async () => {
  const webhook = await mockServer((_request, _body, response) => response.writeHead(503).end())
  const gateway = await single({
    limits: { peer_bytes: '2MB' },
    peers: { 'acme.dead': { location: 'DE', clearance: 'restricted', webhook }, ...hub('acme.sender', 'DE') },
    routes: [route('acme.sender', 'acme.dead', ['dead.>']), route('acme.sender', 'acme.reader', ['healthy.>'])],
  })
  const toDead = () => gateway.post('acme.sender', unsigned(Buffer.alloc(100_000), { topic: 'dead.letters' }))
  let queued = 0
  while (queued < 40 && (await toDead()).status === 200) queued++
  expect(await toDead()).toMatchObject({ status: 429, body: { code: 'peer-store-full' } })

  const texts = range(3).map((index) => String(index).repeat(100_000))
  for (const text of texts)
    expect((await gateway.post('acme.sender', unsigned(text, { topic: 'healthy.news' }))).status).toBe(200)
  expect((await gateway.receive('acme.reader', texts.length)).map(textOf)).toEqual(texts)
  expect(await gateway.peer('acme.dead')).toMatchObject({ backlog: queued, dropped: 0 })
})
