// The baseline for single posts: a server that reads the body and answers, and does nothing else.
import { createServer } from 'node:http'

createServer({ keepAliveTimeout: 65_000 }, (request, response) => {
  request.resume().on('end', () => response.end('{}'))
}).listen(Number(process.argv[2]), '127.0.0.1')
