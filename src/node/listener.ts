// The HTTP and TLS servers in front of the app.

import { once } from 'node:events'
import { createServer, IncomingMessage, type Server, type ServerResponse } from 'node:http'
import { createServer as createTlsServer, Server as TlsServer } from 'node:https'
import type { AddressInfo, Socket } from 'node:net'
import type { Duplex } from 'node:stream'
import type { HttpBindings } from '@hono/node-server'
import { getRequestListener } from '@hono/node-server'
import type { Hono } from 'hono'
import { BODY_TIMEOUT_MS } from '../api/intake.js'
import type { Side } from '../api/options.js'
import type { Connection } from '../api/reply-reader.js'
import { Refusal } from '../base/refusal.js'
import type { Config } from '../config/schema.js'
import { Connections } from './connections.js'
import { MAX_HEADER_BYTES } from './request.js'
import { answerUnreadable } from './unreadable.js'

/** Java and curl offer an upgrade to HTTP/2 on ordinary requests. Node would send those to the upgrade handler too. */
class Incoming extends IncomingMessage {
  declare offersUpgrade: boolean
  /** The response, while the sender waits for `100 Continue` before it sends the body. */
  declare awaitsContinue?: ServerResponse

  /** Sends `100 Continue` only when the body is first read, so that the sender never uploads a file that is refused. */
  override _read(size: number): void {
    if (this.awaitsContinue?.headersSent === false) this.awaitsContinue.writeContinue()
    this.awaitsContinue = undefined
    super._read(size)
  }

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
  maxHeaderSize: MAX_HEADER_BYTES,
  headersTimeout: 10_000,
  // `limitTime` takes its place, because an upload may take any time.
  requestTimeout: 0,
  keepAliveTimeout: 65_000,
  connectionsCheckingInterval: 1000,
}

const UPLOAD_PATH = /^\/v1\/(publish|parts|call)\//

/** Ends a request whose body takes too long. An upload that is still being handled goes on while its bytes keep coming. */
function limitTime(request: IncomingMessage, response: ServerResponse): void {
  const { socket } = request
  let bytesRead = socket.bytesRead
  const timer = setInterval(() => {
    const isMoving = socket.bytesRead > bytesRead || request.readableLength > 0
    bytesRead = socket.bytesRead
    if (!request.complete && isMoving && !response.headersSent && UPLOAD_PATH.test(request.url ?? '')) return
    clearInterval(timer)
    if (!request.complete) answerUnreadable({ code: 'ERR_HTTP_REQUEST_TIMEOUT' } as NodeJS.ErrnoException, socket)
  }, BODY_TIMEOUT_MS).unref()
  request.once('close', () => clearInterval(timer))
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
   * Returns the URLs for peers, for operators and for commands on this machine. Commands get their own plain port on
   * loopback if the main port does not suit them: its certificate is for a public name, and commands send both peer and
   * admin requests.
   */
  async start(
    app: Hono,
    { listen, admin_listen }: Config,
    certificate?: Certificate,
  ): Promise<{ url: string; adminUrl?: string; localUrl: string }> {
    const serverFor = (side: Side | undefined, secured?: Certificate): Server => {
      const handler = getRequestListener((request, env) =>
        app.fetch(request, Object.assign(env, { side }, connectionOf(env as HttpBindings))),
      )
      const server = secured
        ? createTlsServer({ ...OPTIONS, ...secured, handshakeTimeout: 10_000 }, handler)
        : createServer(OPTIONS, handler)
      // Node would otherwise drop the headers after the first thousand, and one of those may be a policy.
      server.maxHeadersCount = 0
      server.on('clientError', answerUnreadable).on('request', limitTime)
      server.on('checkContinue', (request: Incoming, response) => {
        request.awaitsContinue = response
        server.emit('request', request, response)
      })
      // A server without an upgrade handler answers an upgrade as an ordinary request.
      return side === 'operators' ? server : server.on('upgrade', (...upgrade) => this.#upgraded(server, ...upgrade))
    }
    const url = await this.#listen(serverFor(admin_listen && 'peers', certificate), listen)
    const adminUrl =
      admin_listen && (await this.#listen(serverFor('operators', certificate), admin_listen, 'admin_listen'))
    const isDirect = !certificate && !admin_listen && /^(0\.0\.0\.0$|::1?$|127\.|localhost)/.test(listen.host)
    const localUrl = isDirect
      ? url.replace(/0\.0\.0\.0|\[::\]/, '127.0.0.1')
      : await this.#listen(serverFor(undefined), { host: '127.0.0.1', port: 0 })
    return { url, adminUrl, localUrl }
  }

  renew(certificate: Certificate): void {
    for (const server of this.#servers) if (server instanceof TlsServer) server.setSecureContext(certificate)
  }

  /** Stops accepting connections, and gives requests in progress `graceMs` to finish. */
  async stop(graceMs: number): Promise<void> {
    const sweep = setInterval(() => {
      for (const server of this.#servers) server.closeIdleConnections()
    }, 20)
    const deadline = setTimeout(() => this.connections.destroyAll(), graceMs)
    await Promise.all(this.#servers.map((server) => new Promise((resolve) => server.close(resolve))))
    clearInterval(sweep)
    clearTimeout(deadline)
  }

  #upgraded(server: Server, request: IncomingMessage, socket: Duplex, head: Buffer): void {
    this.connections.upgraded(socket as Socket)
    if (server.listening) this.upgrade(request, socket as Socket, head)
    else socket.destroy()
  }

  async #listen(server: Server, { host, port }: Config['listen'], setting = 'listen'): Promise<string> {
    server.on('connection', (socket: Socket) => this.connections.opened(socket))
    try {
      await once(server.listen({ host, port, backlog: 2048 }), 'listening')
    } catch (error) {
      const { code, message } = error as NodeJS.ErrnoException
      const cause = code === 'EADDRINUSE' ? 'another program is listening there' : message
      throw new Refusal(
        'cannot-listen',
        `Cannot listen on ${host}:${port}: ${cause}. Change \`${setting}\` in stampgate.toml.`,
      )
    }
    this.#servers.push(server)
    const name = host.includes(':') ? `[${host}]` : host
    return `${server instanceof TlsServer ? 'https' : 'http'}://${name}:${(server.address() as AddressInfo).port}`
  }
}

/** HTTP/1.0 has no chunked encoding, so its client cannot tell a broken response from a complete one. */
function connectionOf({ incoming }: HttpBindings): Connection {
  return { breakOff: () => incoming.socket.destroySoon(), hidesBreaks: incoming.httpVersion === '1.0' }
}
