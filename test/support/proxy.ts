import { once } from 'node:events'
import { connect, createServer } from 'node:net'
import { onTestFinished } from 'vitest'

/**
 * A TCP proxy to a port on loopback. `passes(direction, chunk, cut)` decides on each chunk, `up` or `down`.
 * New connections go to `port`, which a test may change.
 */
export async function proxyTo(port) {
  const sockets = new Set()
  const proxy = { passes: () => true, connections: 0, port }
  const server = createServer({ noDelay: true }, (near) => {
    const far = connect(proxy.port, '127.0.0.1').setNoDelay()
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
  const cut = () => [...sockets].map((socket) => socket.destroy())
  return Object.assign(proxy, { url: `http://127.0.0.1:${server.address().port}`, silence, cut })
}

/**
 * Passes a call that a mock server took on to `url`, and the answer back, as `rewrite` leaves its text. If `url` is away, as
 * it is when a test ends with a call in flight, the caller's connection is cut.
 */
export async function passOn(url, { method, headers }, body, response, rewrite = (text) => text) {
  const kept = (pairs) => [...pairs].filter(([name]) => /^(authorization|content-type|location|stampgate-)/.test(name))
  const init = { method, headers: kept(Object.entries(headers)), redirect: 'manual', ...(method !== 'GET' && { body }) }
  const [answer, text] = await fetch(url, init)
    .then(async (answer) => [answer, await answer.text()])
    .catch(() => [])
  if (answer) response.writeHead(answer.status, Object.fromEntries(kept(answer.headers))).end(rewrite(text, answer))
  else response.destroy()
}
