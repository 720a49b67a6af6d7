// WebSockets between simulated processes. As on TCP, frames keep their order, and a lost one ends the connection.
import { EventEmitter } from 'node:events'
import type { Network } from './network.js'
import type { Process } from './scheduler.js'

/** One end, with the part of the `ws` package's interface that the product uses. */
export class SocketEnd extends EventEmitter {
  readonly bufferedAmount = 0
  #other?: SocketEnd
  #lastArrival = 0
  #isClosed = false
  /** Nothing that it sends arrives any more, and the other end is not told. */
  #isMute = false
  readonly #onExit = (): void => this.terminate()

  static dial(network: Network, address: string): SocketEnd {
    const url = new URL(address)
    const client = new SocketEnd(network, network.scheduler.current, url)
    const to = network.resolve(url)
    if (!to) {
      network.scheduler.after(2, () => client.#closed())
      return client
    }
    const server = new SocketEnd(network, to, url)
    client.#other = server
    server.#other = client
    client.#transmit(() => to.served?.upgrade?.(url, server))
    return client
  }

  private constructor(
    private readonly network: Network,
    readonly process: Process,
    private readonly url: URL,
  ) {
    super()
    network.sockets.add(this)
    process.onExit.add(this.#onExit)
  }

  addEventListener(type: string, listener: (event: { data?: unknown }) => void): void {
    this.on(type, (data: unknown) => listener({ data }))
  }

  /** At the server: completes the handshake. */
  accept(): void {
    this.#transmit((other) => other.emit('open'))
  }

  send(frame: string | Buffer): void {
    if (this.#isClosed || !this.#other || !this.process.step()) return
    const body = Buffer.from(frame)
    const arrived = this.network.watch({ from: this.process, to: this.#other.process, url: this.url, body })
    this.#transmit((other) => {
      arrived?.()
      other.emit('data')
      if (other.process.step()) other.emit('message', body.toString(), false)
    })
  }

  ping(): void {
    this.#transmit((other) => other.#transmit(() => this.emit('data')))
  }

  /** Frames that are on their way still arrive, in both directions. */
  close(): void {
    this.#transmit((other) => other.terminate())
  }

  terminate(): void {
    this.#transmit((other) => other.#closed())
    this.#closed()
  }

  #closed(): void {
    if (this.#isClosed) return
    this.#isClosed = true
    this.network.sockets.delete(this)
    this.process.onExit.delete(this.#onExit)
    this.network.scheduler.after(0, () => this.emit('close'), this.process)
  }

  #transmit(arrive: (other: SocketEnd) => void): void {
    const [other, { scheduler }] = [this.#other, this.network]
    if (!other || this.#isClosed || this.#isMute) return
    const { delayMs, loss } = this.network.fateOf({ from: this.process, to: other.process })
    // A suspension delays the frames that are on their way, so it must not count here.
    const now = scheduler.now - scheduler.suspendedMs
    this.#lastArrival = Math.max(this.#lastArrival, now + delayMs)
    const wait = this.#lastArrival - now
    if (loss) this.#isMute = true
    if (loss === 'reset') for (const end of [this, other]) scheduler.after(wait, () => end.#closed(), end.process)
    else if (!loss) scheduler.after(wait, () => other.#isClosed || arrive(other), other.process)
  }
}
