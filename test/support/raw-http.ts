// A server and a client that write HTTP's bytes themselves, for what node:http and fetch would refuse or tidy up.
import { once } from 'node:events'
import { connect, createServer } from 'node:net'
import { onTestFinished } from 'vitest'

/** `handle` gets each request's path and the socket. Bodies are not read, so send none. */
export async function rawServer(handle) {
  const sockets = new Set()
  const server = createServer((socket) => {
    sockets.add(socket)
    let pending = ''
    socket.on('error', () => undefined)
    socket.on('data', (data) => {
      const heads = (pending + data.toString('latin1')).split('\r\n\r\n')
      pending = heads.pop()
      for (const head of heads) handle(head.split(' ')[1], socket)
    })
  }).listen(0, '127.0.0.1')
  await once(server, 'listening')
  onTestFinished(() => {
    server.close()
    for (const socket of sockets) socket.destroy()
  })
  return `http://127.0.0.1:${server.address().port}`
}

/** A response's bytes. It has a Content-Length unless `headers` has one. */
export function rawResponse(status, headers = {}, body = '') {
  const lines = Object.entries({ 'content-length': body.length, ...headers }).map((pair) => `${pair.join(': ')}\r\n`)
  return Buffer.concat([Buffer.from(`HTTP/1.1 ${status} Status\r\n${lines.join('')}\r\n`), Buffer.from(body)])
}

/** Sends `text`, and resolves with all that comes back until the server closes the connection. */
export async function rawRequest(url, text) {
  const socket = connect(Number(new URL(url).port), '127.0.0.1')
  socket.write(text)
  return Buffer.concat(await socket.toArray()).toString()
}
