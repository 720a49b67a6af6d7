import { once } from 'node:events'
import { connect, createServer } from 'node:net'
import { onTestFinished } from 'vitest'

/** A TCP proxy to a port on loopback. `passes(direction, chunk, cut)` decides on each chunk, `up` or `down`. */
export async function proxyTo(port) {
  const sockets = new Set()
  const proxy = { passes: () => true, connections: 0 }
  const server = createServer((near) => {
    const far = connect(port, '127.0.0.1')
    const number = ++proxy.connections
    const cut = () => [near, far].map((socket) => socket.destroy())
    const isSilenced = () => number <= (proxy.silencedThrough ?? 0)
    for (const [direction, from, to] of [
      ['up', near, far],
      ['down', far, near],
    ]) {
      sockets.add(from)
      from.on('data', (chunk) => !isSilenced() && proxy.passes(direction, chunk, cut) && to.write(chunk))
      from.on('error', () => undefined).on('close', () => isSilenced() || to.end())
    }
  }).listen(0, '127.0.0.1')
  await once(server, 'listening')
  onTestFinished(() => {
    server.close()
    for (const socket of sockets) socket.destroy()
  })
  /** The connections that are open pass nothing from now on, not even their closing. */
  const silence = () => Object.assign(proxy, { silencedThrough: proxy.connections })
  return Object.assign(proxy, { url: `http://127.0.0.1:${server.address().port}`, silence })
}
