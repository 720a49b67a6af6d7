// WebSocket upgrades, and `ws` in the shape that a shard expects.
import { type IncomingMessage, STATUS_CODES } from 'node:http'
import type { Socket as NetSocket } from 'node:net'
import { type WebSocket, WebSocketServer } from 'ws'
import type { Bearer } from '../chain/jwt.js'
import { authenticate, bearerToken } from '../gateway/auth.js'
import { asRefusal, problem } from '../gateway/http/problem.js'
import type { Shard } from '../gateway/shard.js'
import { shardIn } from '../gateway/sockets/query.js'
import type { Socket } from '../gateway/sockets/session.js'
import { MAX_FRAME_BYTES, type Subscribers } from '../gateway/sockets/subscribers.js'

const MAX_BYTES_BEFORE_AUTH = 16_384
const CLOSE_WITHIN_MS = 5000

const server = new WebSocketServer({ noServer: true, clientTracking: false, maxPayload: MAX_FRAME_BYTES })
const encoded = new WeakMap<readonly string[], Buffer[]>()

export function upgrade(shards: Shard[], request: IncomingMessage, raw: NetSocket, head: Buffer): void {
  const search = request.url?.replace(/^[^?]*\??/, '') ?? ''
  // Shard 0 explains a missing or wrong `shard`.
  const { core, subscribers } = shards[shardIn(search, shards.length) ?? 0] as Shard
  raw.on('error', () => raw.destroy())
  try {
    const { authorization } = request.headers
    const bearer = authorization === undefined ? undefined : authenticate(core.setup, bearerToken(authorization))
    if (bearer) subscribers.checkLimits(bearer, search)
    server.handleUpgrade(request, raw, head, (ws) => attach(subscribers, ws, raw, search, bearer))
  } catch (error) {
    void refuse(raw, problem(asRefusal(error, core.runtime.log)))
  }
}

function attach(subscribers: Subscribers, ws: WebSocket, raw: NetSocket, search: string, bearer?: Bearer): void {
  let heardAt = Date.now()
  let greeted = false
  const socket: Socket = {
    send(frames) {
      greeted = true
      const buffers = encoded.get(frames) ?? frames.map((frame) => Buffer.from(frame))
      encoded.set(frames, buffers)
      raw.cork()
      for (const buffer of buffers) ws.send(buffer, { binary: false })
      raw.uncork()
    },
    close(code, reason) {
      ws.close(code, reason)
      setTimeout(() => ws.terminate(), CLOSE_WITHIN_MS).unref()
    },
    abort: () => ws.terminate(),
    buffered: () => ws.bufferedAmount,
    probe: () => ws.ping(),
    heardAt: () => heardAt,
  }
  const before = raw.bytesRead
  raw.on('data', () => {
    heardAt = Date.now()
    if (!greeted && raw.bytesRead - before > MAX_BYTES_BEFORE_AUTH) ws.terminate()
  })
  raw.on('drain', () => subscribers.drained(socket))
  ws.on('message', (data, isBinary) => subscribers.receive(socket, isBinary ? data : String(data)))
  ws.on('close', () => subscribers.closed(socket))
  ws.on('error', () => subscribers.closed(socket))
  subscribers.open(socket, search, bearer)
}

async function refuse(raw: NetSocket, response: Response): Promise<void> {
  const body = await response.text()
  const headers = [...response.headers, ['content-length', Buffer.byteLength(body)], ['connection', 'close']]
  const lines = [
    `HTTP/1.1 ${response.status} ${STATUS_CODES[response.status]}`,
    ...headers.map((header) => header.join(': ')),
  ]
  raw.end(`${lines.join('\r\n')}\r\n\r\n${body}`, () => raw.destroy())
}
