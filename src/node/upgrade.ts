// WebSocket upgrades, and `ws` in the shape that a shard expects.
import { type IncomingMessage, STATUS_CODES } from 'node:http'
import type { Socket as NetSocket } from 'node:net'
import { type WebSocket, WebSocketServer } from 'ws'
import { asRefusal, problem } from '../api/problem.js'
import type { Clock } from '../base/clock.js'
import { sum } from '../base/collections.js'
import type { Bearer } from '../chain/jwt.js'
import { optionalBearer } from '../gateway/auth.js'
import type { Socket } from '../gateway/consumers/session.js'
import type { Host } from '../gateway/host.js'
import type { Runtime } from '../gateway/runtime.js'
import type { Shard } from '../gateway/shard.js'
import { shardIn } from '../gateway/sockets/query.js'
import { MAX_FRAME_BYTES, type Subscribers } from '../gateway/sockets/subscribers.js'

const MAX_BYTES_BEFORE_AUTH = 16_384
const CLOSE_WITHIN_MS = 5000

// By default `ws` echoes the first subprotocol that is offered, and some clients put a credential there.
const server = new WebSocketServer({
  noServer: true,
  clientTracking: false,
  maxPayload: MAX_FRAME_BYTES,
  handleProtocols: () => false,
})
const encoded = new WeakMap<readonly string[], Buffer[]>()

export async function upgrade(
  host: Host,
  { clock, log }: Pick<Runtime, 'clock' | 'log'>,
  request: IncomingMessage,
  raw: NetSocket,
  head: Buffer,
): Promise<void> {
  const search = request.url?.replace(/^[^?]*\??/, '') ?? ''
  const { shards } = host
  // Shard 0 explains a missing or wrong `shard`.
  const { subscribers } = shards[shardIn(search, shards.length) ?? 0] as Shard
  raw.on('error', () => raw.destroy())
  try {
    await host.replica?.confirm()
    const bearer = optionalBearer(host.setup, request.headers.authorization, clock.now())
    if (bearer) await subscribers.checkLimits(bearer, search)
    server.handleUpgrade(request, raw, head, (ws) => void attach(subscribers, ws, raw, clock, { search, bearer }))
  } catch (error) {
    await refuse(raw, problem(asRefusal(error, log)))
  }
}

/** Frames may wait long for a slow reader, so they do not use Node's buffer pool, which they would keep alive. */
function bytesOf(frames: readonly string[]): Buffer[] {
  const all = Buffer.allocUnsafeSlow(sum(frames.map((frame) => Buffer.byteLength(frame))))
  let end = 0
  return frames.map((frame) => {
    const start = end
    end += all.write(frame, start)
    return all.subarray(start, end)
  })
}

function attach(
  subscribers: Subscribers,
  ws: WebSocket,
  raw: NetSocket,
  clock: Clock,
  { search, bearer }: { search: string; bearer?: Bearer },
): Promise<void> {
  let heardAt = clock.elapsed()
  let greeted = false
  const socket: Socket = {
    send(frames) {
      greeted = true
      const buffers = encoded.get(frames) ?? bytesOf(frames)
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
    silentFor: () => clock.elapsed() - heardAt,
  }
  const before = raw.bytesRead
  raw.on('data', () => {
    heardAt = clock.elapsed()
    if (!greeted && raw.bytesRead - before > MAX_BYTES_BEFORE_AUTH) ws.terminate()
  })
  raw.on('drain', () => subscribers.drained(socket))
  ws.on('message', (data, isBinary) => void subscribers.receive(socket, isBinary ? data : String(data)))
  ws.on('close', () => subscribers.closed(socket))
  ws.on('error', () => subscribers.closed(socket))
  return subscribers.open(socket, search, bearer)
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
