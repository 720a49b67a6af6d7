// Offers files to a partner that pulls. The partner fetches the parts over HTTP, and answers with a `taken` frame.

import { Refusal } from '../../base/refusal.js'
import { inOwnWords } from '../../client/own-words.js'
import { FILES } from '../../evidence/greeting.js'
import type { Session, Socket } from '../consumers/session.js'
import type { ShardContext } from '../context.js'
import type { Outgoing } from '../delivery/feed.js'
import type { Report } from '../delivery/transport.js'
import type { FileTransport } from '../files/file-sender.js'
import { offerFrame } from '../partner/socket-transport.js'

/** An offer that has had no answer is repeated after this long. The partner ignores it if it is still fetching. */
const REPEAT_AFTER_MS = 60_000

export class FileOffers implements FileTransport {
  /** By position, how to end the wait for each answer. */
  readonly #waiting = new Map<number, (failure?: Refusal) => void>()

  /** `current` gives the partner's socket, once that has said what the partner can do. */
  constructor(
    private readonly options: ShardContext,
    private readonly peer: string,
    private readonly current: () => [Socket, Session] | undefined,
  ) {}

  get isReady(): boolean {
    return this.current() !== undefined
  }

  async takesFiles(): Promise<boolean> {
    this.options.health.of(this.peer).checkCard()
    return this.#connected()[1].features?.includes(FILES) ?? false
  }

  /** `forStore` and `streams` are for a call's request. */
  sendFile(
    { position, cursor, text }: Outgoing,
    signal: AbortSignal,
    forStore?: string,
    streams?: boolean,
  ): Promise<Report> {
    this.#connected()[0].send([offerFrame('file', cursor, text, forStore, streams)])
    return new Promise((resolve) => {
      const end = (failure?: Refusal): void => {
        cancel()
        this.#waiting.delete(position)
        resolve({ settlements: [], failure })
      }
      const cancel = this.options.clock.after(REPEAT_AFTER_MS, () => end())
      signal.addEventListener('abort', () => end())
      this.#waiting.set(position, end)
    })
  }

  /** `code` says why the partner cannot take the file now. */
  answered(position: number, code?: string): void {
    this.#waiting.get(position)?.(code === undefined ? undefined : inOwnWords(code))
  }

  /** Call when a socket has closed, so that the next socket is offered everything at once. */
  abandon(): void {
    for (const end of this.#waiting.values()) end()
  }

  #connected(): [Socket, Session] {
    const connection = this.current()
    if (connection) return connection
    throw new Refusal('connection-lost', 'The partner has no socket open.')
  }
}
