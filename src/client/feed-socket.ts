// A connection to one shard's feed that notices silence and reconnects.

import { type Clock, systemClock } from '../base/clock.js'
import { foreignCode } from '../base/codes.js'
import { memberText } from '../base/json.js'
import { clip, Refusal, reasonOf } from '../base/refusal.js'
import { backoff, endpoint, type Query } from './http.js'
import type { Network, SocketLike } from './network.js'
import { inOwnWords } from './own-words.js'
import { type GatewayFrame, gatewayFrame, PING, type SubscriberFrame } from './protocol.js'

const HEARTBEAT_MS = 15_000
const SILENCE_MS = 40_000

/** If a handler throws, the socket disconnects and reconnects. */
export interface FeedHandlers {
  /** Allows the gateway's own error text in `onDrop`. A link leaves this unset, because it logs those errors. */
  quotesGateway?: boolean
  /** Which notices will be answered: `erased` frames, and `erased-subject` frames. */
  answers?: { erasures?: boolean; subjects?: boolean }
  /** The query for the next connection. */
  query(): Query
  token(): string | Promise<string>
  /** `envelope` is the untouched text of the frame's envelope. */
  onFrame(frame: Exclude<GatewayFrame, { type: 'error' }>, envelope: string): void
  /** The connection was lost. A refusal without `retryAfter` is permanent. Return false to stay disconnected. */
  onDrop(reason: Refusal): boolean
}

export class FeedSocket {
  #socket?: SocketLike
  #ready = false
  #failures = 0
  /** Cancels the next connection, or the next heartbeat. */
  #cancel?: () => void

  constructor(
    private readonly url: string,
    private readonly shard: number,
    private readonly network: Network,
    private readonly handlers: FeedHandlers,
    private readonly clock: Clock = systemClock,
  ) {
    this.#cancel = this.clock.after(0, () => this.#guarded(() => this.#connect()))
  }

  /** Returns false if there is no connection to send it on. */
  send(frame: SubscriberFrame): boolean {
    if (this.#ready) this.#send(JSON.stringify(frame))
    return this.#ready
  }

  /** Ends the present connection, and makes another if the handler wants one. */
  drop(reason: Refusal): void {
    const socket = this.#detach()
    if (socket?.terminate) socket.terminate()
    else quietly(() => socket?.close(1000))
    const wait = backoff(++this.#failures, reason.retryAfter)
    // Set first, so that a handler which closes this socket also cancels the next connection.
    this.#cancel = this.clock.after(wait, () => this.#guarded(() => this.#connect()))
    if (quietly(() => this.handlers.onDrop(reason)) === false) this.#cancel?.()
  }

  /** Resolves once the gateway has read all that was sent, or after two seconds. */
  close(): Promise<void> {
    const socket = this.#detach()
    if (!socket) return Promise.resolve()
    return new Promise((resolve) => {
      const finish = (): void => {
        clearTimeout(timer)
        socket.terminate?.()
        resolve()
      }
      const timer = setTimeout(finish, 2000)
      socket.addEventListener('close', finish)
      quietly(() => socket.close(1000))
    })
  }

  /** Timers and socket events have no caller, so an error in one would end the process. */
  #guarded(step: () => void): void {
    try {
      step()
    } catch (error) {
      this.drop(asDrop(error))
    }
  }

  #connect(): void {
    const url = endpoint(this.url, '/v1/subscribe', { ...this.handlers.query(), shard: this.shard })
    url.protocol = url.protocol.replace('http', 'ws')
    const socket = this.network.dial(url.href)
    const on: SocketLike['addEventListener'] = (type, listener) =>
      socket.addEventListener(type, (event) => this.#socket === socket && this.#guarded(() => listener(event)))
    this.#socket = socket

    let silentBeats = 0
    const beat = (): void => {
      this.#cancel = this.clock.after(HEARTBEAT_MS, beat)
      if (++silentBeats * HEARTBEAT_MS > SILENCE_MS) this.drop(lost('The gateway went silent.'))
      else if (this.#ready) this.#send(PING)
    }
    this.#cancel = this.clock.after(HEARTBEAT_MS, beat)

    on('open', () => void this.#authenticate(socket))
    on('error', ({ message }) => this.drop(lost(message || 'The connection failed.')))
    on('close', () => this.drop(lost('The connection closed.')))
    on('message', ({ data }) => {
      silentBeats = 0
      this.#receive(String(data))
    })
  }

  async #authenticate(socket: SocketLike): Promise<void> {
    try {
      const token = await this.handlers.token()
      if (this.#socket === socket) this.#send(JSON.stringify({ type: 'auth', token, ...this.handlers.answers }))
    } catch (error) {
      if (this.#socket === socket) this.drop(asDrop(error))
    }
  }

  #receive(text: string): void {
    const frame = gatewayFrame.safeParse(quietly(() => JSON.parse(text))).data
    if (frame?.type === 'error')
      this.drop(
        this.handlers.quotesGateway
          ? Refusal.from({ ...frame, code: foreignCode(clip(frame.code)), message: clip(frame.message, 500) })
          : inOwnWords(frame.code, frame.retry_after),
      )
    else if (frame) {
      if (frame.type === 'hello') this.#ready = true
      if (frame.type === 'live') this.#failures = 0
      const hasEnvelope = frame.type === 'envelope' || frame.type === 'call' || frame.type === 'file'
      this.handlers.onFrame(frame, hasEnvelope ? (memberText(text, 'envelope') ?? '') : '')
    } else if (!text.startsWith('{') || text.includes('"envelope"'))
      // Frames of other types are ignored, but a later ack must never cover an envelope that was not read.
      this.drop(lost('The gateway sent a frame that cannot be read.'))
  }

  #send(text: string): void {
    quietly(() => this.#socket?.send(text))
  }

  #detach(): SocketLike | undefined {
    const socket = this.#socket
    this.#cancel?.()
    this.#socket = undefined
    this.#ready = false
    return socket
  }
}

export function lost(message: string): Refusal {
  return new Refusal('connection-lost', message, { retryAfter: 0 })
}

function asDrop(error: unknown): Refusal {
  return error instanceof Refusal ? error : lost(reasonOf(error))
}

/** Ignores errors that show in another way. For example, a broken socket also fires its `close` event. */
function quietly<T>(step: () => T): T | undefined {
  try {
    return step()
  } catch {
    return undefined
  }
}
