// Sends one partner's files, beside its feed. delivery/transfers.ts says how a file keeps its place in its topic.

import { redrive } from '../delivery/backlog.js'
import type { Outgoing } from '../delivery/feed.js'
import type { OutboxContext } from '../delivery/outbox.js'
import type { Attempt, Outcome, Sender } from '../delivery/scheduler.js'
import { FEATURE_UNSUPPORTED } from '../delivery/transfers.js'
import type { Report } from '../delivery/transport.js'

/** The key of the attempts that find out whether a partner has been upgraded. */
const UPGRADE = 'upgrade'

export interface FileTransport {
  /** While this is false, nothing is sent. */
  readonly isReady?: boolean
  /** Resolves once the partner's location is confirmed, with whether it has the feature `files`. */
  takesFiles(signal: AbortSignal): Promise<boolean>
  /** Offers the envelope, and sees that the partner gets the parts that it lacks. With `cutOff`, the envelope is offered again at once. */
  sendFile(file: Outgoing, signal: AbortSignal): Promise<Report>
}

export class FileSender implements Sender<number | typeof UPGRADE> {
  readonly type = 'envelope'
  readonly width = 4
  /** The positions whose parts have just been sent. A partner that asks for parts again must wait for a backoff. */
  readonly #uploaded = new Set<number>()
  readonly #losses: number

  constructor(
    private readonly context: OutboxContext,
    private readonly peer: string,
    private readonly transport: FileTransport,
  ) {
    this.#losses = context.writer.losses
  }

  *keys(): Iterable<number | typeof UPGRADE> {
    const { transfers = [], parked } = this.context.writer.peer(this.peer)
    if ((transfers.length === 0 && !parked[FEATURE_UNSUPPORTED]) || this.transport.isReady === false) return
    for (const { position } of transfers) yield position
    if (parked[FEATURE_UNSUPPORTED]) yield UPGRADE
  }

  async send(key: number | typeof UPGRADE, attempt: Attempt): Promise<Outcome> {
    const { peer, context } = this
    try {
      return await (key === UPGRADE ? this.#redriveIfUpgraded(attempt) : this.#transfer(key, attempt))
    } catch (failure) {
      if (key !== UPGRADE && !attempt.isStopping) context.health.of(peer).down('files', failure, context.index)
      throw failure
    }
  }

  async #transfer(position: number, { signal }: Attempt): Promise<Outcome> {
    const { peer, transport } = this
    const { outbox, health, index } = this.context
    if (!(await outbox.isNext(peer, position))) return 'idle'
    if (!(await transport.takesFiles(signal))) {
      await outbox.settle(peer, () => [{ delivered: [], refused: [[position, FEATURE_UNSUPPORTED]] }], this.#losses)
      return 'done'
    }
    // The greeting may have shown that the partner has lost earlier envelopes.
    if (!(await outbox.isNext(peer, position))) return 'idle'
    const [file] = (await outbox.forFetch(peer, position)).page.items
    if (!file) return 'retry'
    const isRepeat = this.#uploaded.delete(position)
    const { settlements, failure, cutOff } = await transport.sendFile(file, signal)
    if (settlements.length > 0) await outbox.settle(peer, () => settlements, this.#losses)
    if (failure) throw failure
    if (!cutOff) health.of(peer).up('files', index)
    if (!cutOff || isRepeat) return 'retry'
    this.#uploaded.add(position)
    return 'done'
  }

  async #redriveIfUpgraded({ signal }: Attempt): Promise<Outcome> {
    const { peer } = this
    const cause = { peer, code: FEATURE_UNSUPPORTED, retries: false }
    if (await this.transport.takesFiles(signal)) await redrive(this.context.writer, peer, { cause })
    return 'retry'
  }
}
