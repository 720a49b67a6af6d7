// Puts the gateway's HTTP app and its WebSocket upgrades on the simulated network.
import type { Hono } from 'hono'
import { environment } from '../runtime/environment.js'
import type { SocketEnd } from '../runtime/socket.js'

export class Listener {
  readonly #process = environment.scheduler.current

  constructor(private readonly upgrade: (request: object, socket: object) => void) {}

  async start(app: Hono): Promise<{ url: string; localUrl: string }> {
    this.#process.served = {
      fetch: (request) => app.fetch(request),
      upgrade: (url, socket) => this.upgrade({ url: url.pathname + url.search, headers: {} }, asTcpSocket(socket)),
    }
    const url = `https://${this.#process.party}`
    return { url, localUrl: url }
  }

  /** Takes no more requests, and gives those in hand a moment. */
  async stop(): Promise<void> {
    this.#process.served = undefined
    await environment.scheduler.sleep(50)
  }
}

/** One object serves as both the WebSocket and the connection under it. */
function asTcpSocket(socket: SocketEnd): object {
  const close = (): void => socket.terminate()
  return Object.assign(socket, { bytesRead: 0, cork() {}, uncork() {}, end: close, destroy: close })
}
