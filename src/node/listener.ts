// The HTTP and TLS servers in front of the app.
import { once } from 'node:events'
import { createServer, IncomingMessage, type Server } from 'node:http'
import { createServer as createTlsServer, Server as TlsServer } from 'node:https'
import type { AddressInfo, Socket } from 'node:net'
import { getRequestListener } from '@hono/node-server'
import type { Hono } from 'hono'
import { Refusal } from '../base/refusal.js'
import type { Config } from '../gateway/config.js'
import { BODY_TIMEOUT_MS } from '../gateway/http/intake.js'
import { Connections } from './connections.js'

/** Java and curl offer an upgrade to HTTP/2 on ordinary calls. Node would send those to the upgrade handler too. */
class Incoming extends IncomingMessage {
  declare offersUpgrade: boolean

  get upgrade(): boolean {
    return (
      this.offersUpgrade &&
      this.headers.upgrade?.toLowerCase() === 'websocket' &&
      this.url?.split('?')[0] === '/v1/subscribe'
    )
  }

  set upgrade(offered: boolean) {
    this.offersUpgrade = offered
  }
}

const OPTIONS = {
  IncomingMessage: Incoming,
  headersTimeout: 10_000,
  requestTimeout: BODY_TIMEOUT_MS,
  keepAliveTimeout: 65_000,
  connectionsCheckingInterval: 1000,
}

export interface Certificate {
  cert: string
  key: string
}

export class Listener {
  readonly connections = new Connections()
  readonly #servers: Server[] = []

  constructor(private readonly upgrade: (request: IncomingMessage, socket: Socket, head: Buffer) => void) {}

  /**
   * Returns where peers connect, and where commands on this machine do. With TLS the second is a plain port on
   * loopback, since the certificate is for a public name.
   */
  async start(
    app: Hono,
    { host, port }: Config['listen'],
    certificate?: Certificate,
  ): Promise<{ url: string; localUrl: string }> {
    const handler = getRequestListener(app.fetch)
    const main = certificate
      ? createTlsServer({ ...OPTIONS, ...certificate, handshakeTimeout: 10_000 }, handler)
      : createServer(OPTIONS, handler)
    const url = await this.#listen(main, host, port)
    const wide = host === '0.0.0.0' || host === '::'
    const direct = !certificate && (wide || /^(127\.|localhost|::1)/.test(host))
    const localUrl = direct
      ? url.replace(/0\.0\.0\.0|\[::\]/, '127.0.0.1')
      : await this.#listen(createServer(OPTIONS, handler), '127.0.0.1', 0)
    return { url, localUrl }
  }

  renew(certificate: Certificate): void {
    for (const server of this.#servers) if (server instanceof TlsServer) server.setSecureContext(certificate)
  }

  /** Takes no more connections, and gives calls in hand `graceMs` to be answered. */
  async stop(graceMs: number): Promise<void> {
    const sweep = setInterval(() => {
      for (const server of this.#servers) server.closeIdleConnections()
    }, 20)
    const deadline = setTimeout(() => this.connections.destroyAll(), graceMs)
    await Promise.all(this.#servers.map((server) => new Promise((resolve) => server.close(resolve))))
    clearInterval(sweep)
    clearTimeout(deadline)
  }

  async #listen(server: Server, host: string, port: number): Promise<string> {
    server.on('connection', (socket: Socket) => this.connections.opened(socket))
    server.on('upgrade', (request: IncomingMessage, socket: Socket, head: Buffer) => {
      this.connections.upgraded(socket)
      if (server.listening) this.upgrade(request, socket, head)
      else socket.destroy()
    })
    try {
      await once(server.listen({ host, port, backlog: 2048 }), 'listening')
    } catch (error) {
      const { code, message } = error as NodeJS.ErrnoException
      const cause = code === 'EADDRINUSE' ? 'another program is listening there' : message
      throw new Refusal(
        'cannot-listen',
        `Cannot listen on ${host}:${port}: ${cause}. Change \`listen\` in stampgate.toml.`,
      )
    }
    this.#servers.push(server)
    const name = host.includes(':') ? `[${host}]` : host
    return `${server instanceof TlsServer ? 'https' : 'http'}://${name}:${(server.address() as AddressInfo).port}`
  }
}
