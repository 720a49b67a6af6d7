// A service that answers with the body that it was sent. A query asks for random bytes, or for a stream of timed events.
import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { createServer, type ServerResponse } from 'node:http'
import { setTimeout as sleep } from 'node:timers/promises'

const BLOCK = randomBytes(1_048_576)

async function stream(response: ServerResponse, query: URLSearchParams): Promise<void> {
  const [mebibytes = 0, events = 0, everyMs = 0] = ['mebibytes', 'events', 'every'].map((name) =>
    Number(query.get(name)),
  )
  response.writeHead(200, { 'content-type': events ? 'text/event-stream' : 'application/octet-stream' }).flushHeaders()
  for (let count = 0; count < mebibytes; count++) if (!response.write(BLOCK)) await once(response, 'drain')
  // The first event is not to wait with the headers.
  const start = performance.now() + 100
  for (let number = 0; number < events; number++) {
    await sleep(start + number * everyMs - performance.now())
    response.write(`data: ${number} ${process.hrtime.bigint()} ${'x'.repeat(100)}\n\n`)
  }
  response.end()
}

createServer({ keepAliveTimeout: 65_000 }, async (request, response) => {
  const query = new URLSearchParams(request.url?.split('?')[1])
  if (query.has('bytes')) response.end(randomBytes(Number(query.get('bytes'))))
  else if (query.size > 0) await stream(response, query)
  else response.end(Buffer.concat(await request.toArray()))
}).listen(Number(process.argv[2]), '127.0.0.1')
