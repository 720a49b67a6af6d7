// If the clock jumps ahead, readers skip the envelopes that seem to have expired. If the jump proves wrong, those
// envelopes are behind every reader's offset, so they are queued again.
import type { Clock } from '../../base/clock.js'
import type { StoreReader } from '../../store/store.js'
import type { Writer } from '../commit/writer.js'
import { requeue } from '../delivery/backlog.js'

const NOTE = 'passed over'

/** For each peer: how far its feed was read, and the latest clock time that a read used. */
type Marks = Record<string, { position: number; time: number }>

export class PassedOver {
  /** Starts as true, because an earlier run may have left marks. */
  #mayHaveMarks = true

  constructor(private readonly options: { clock: Clock; store: StoreReader; writer: Writer }) {}

  mark(peer: string, position: number, time: number): Promise<void> {
    return this.options.writer.submit(async (tx) => {
      const marks = (await tx.note<Marks>(NOTE)) ?? {}
      const { position: furthest = 0, time: latest = 0 } = marks[peer] ?? {}
      const mark = { position: Math.max(position, furthest), time: Math.max(time, latest) }
      tx.change().notes.set(NOTE, { ...marks, [peer]: mark })
      this.#mayHaveMarks = true
    })
  }

  /** Call once the clock is trusted again. Returns whether the clock is now earlier than any mark. */
  async recover(): Promise<boolean> {
    const { clock, store, writer } = this.options
    if (!this.#mayHaveMarks) return false
    const marks = Object.entries((await store.note<Marks>(NOTE)) ?? {})
    const now = clock.now()
    const mistaken = marks.filter(([, { time }]) => time > now)
    for (const [peer, { position, time }] of mistaken)
      await requeue(writer, peer, position, ({ policy }) => now < policy.expires_at && policy.expires_at <= time)
    if (marks.length > 0) await writer.submit((tx) => tx.change().notes.set(NOTE, {}))
    this.#mayHaveMarks = false
    return mistaken.length > 0
  }
}
