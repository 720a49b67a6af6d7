// The network under one link: a TCP relay on loopback that can be cut, and that notes every payload it carries.
import { once } from 'node:events'
import { type AddressInfo, connect, createServer, type Socket } from 'node:net'
import type { Book } from '../simulator/model/book.js'
import { payloadFinder } from '../simulator/model/payload.js'

export class Wire {
  readonly name: string
  readonly #server = createServer({ noDelay: true }, (socket) => this.#relay(socket))
  readonly #sockets = new Set<Socket>()
  #port = 0
  #isStalled = false

  /** `caller` dials the wire, which leads to `callee` at `port`. */
  constructor(
    private readonly book: Book,
    readonly caller: string,
    readonly callee: string,
    private readonly port: number,
  ) {
    this.name = `${caller} to ${callee}`
  }

  get url(): string {
    return `http://127.0.0.1:${this.#port}`
  }

  async open(): Promise<this> {
    await once(this.#server.listen(this.#port, '127.0.0.1'), 'listening')
    this.#port = (this.#server.address() as AddressInfo).port
    return this
  }

  /** Breaks every connection, and refuses new ones until it is opened again. */
  cut(): void {
    this.#server.close()
    this.#isStalled = false
    for (const socket of this.#sockets) socket.destroy()
  }

  /** While it is stalled, bytes wait. They arrive late, or never if it is cut. */
  stall(isStalled: boolean): void {
    this.#isStalled = isStalled
    for (const socket of this.#sockets) isStalled ? socket.pause() : socket.resume()
  }

  #relay(near: Socket): void {
    const far = connect({ port: this.port, host: '127.0.0.1', noDelay: true })
    this.#carry(near, far, this.callee)
    this.#carry(far, near, this.caller)
  }

  #carry(from: Socket, to: Socket, party: string): void {
    // A hub records its own arrivals, so only the bytes that go to a gateway are searched here.
    const search = party.endsWith('.gateway') ? payloadFinder((number) => this.book.arrive(party, number)) : undefined
    this.#sockets.add(from)
    from.on('data', (chunk) => {
      search?.(chunk)
      to.write(chunk)
    })
    from.on('error', () => to.destroy())
    from.on('close', () => {
      this.#sockets.delete(from)
      to.end()
    })
    if (this.#isStalled) from.pause()
  }
}
