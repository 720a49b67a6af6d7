// A service that answers with the body that it was sent, or with as many random bytes as `?bytes=` asks for.
import { randomBytes } from 'node:crypto'
import { createServer } from 'node:http'

createServer({ keepAliveTimeout: 65_000 }, async (request, response) => {
  const bytes = Number(request.url?.split('?bytes=')[1])
  response.end(bytes ? randomBytes(bytes) : Buffer.concat(await request.toArray()))
}).listen(Number(process.argv[2]), '127.0.0.1')
