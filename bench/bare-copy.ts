// The baseline for files: a server that hashes and syncs what is put to it, serves that, and puts it to another on request.
import { createReadStream } from 'node:fs'
import { createServer } from 'node:http'
import { pipeline } from 'node:stream/promises'
import { put, save } from './copying.js'

const [port, file = ''] = process.argv.slice(2)

createServer({ requestTimeout: 0 }, async (request, response) => {
  const read = () => createReadStream(file, { highWaterMark: 1_048_576 })
  if (request.url === '/healthz') response.end()
  else if (request.method === 'GET') await pipeline(read(), response)
  else if (request.method === 'PUT') response.end(await save(request, file))
  else response.end(await put(String(Buffer.concat(await request.toArray())), {}, read()))
}).listen(Number(port), '127.0.0.1')
