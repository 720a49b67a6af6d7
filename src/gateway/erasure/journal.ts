// Erasures on request are also written to a journal outside the store, so that a restore cannot undo them.
// An unwritable journal must not block an erasure. The store then remembers the gap, and the lines are derived from its
// records later.

import { Refusal, reasonOf } from '../../base/refusal.js'
import type { JournalLine } from '../../store/cluster.js'
import type { Erasure } from '../../store/records.js'
import {
  type DecisionRecord,
  type ErasableRecord,
  isErasable,
  isSubjectRecord,
  originOf,
  REPEAT_WINDOW_MS,
  UNKNOWN_LIFE_MS,
} from '../../store/records.js'
import { type JournalGap, lastRestoreOf } from '../../store/state.js'
import type { StoreReader } from '../../store/store.js'
import type { Transaction } from '../commit/transaction.js'
import type { Decide } from '../commit/writer.js'
import type { ShardContext } from '../context.js'
import { ITEMS_PER_STEP } from '../runtime.js'
import { eraseAgain } from './again.js'
import { eraseFor } from './asked.js'
import { mayBeInShard } from './forgotten.js'
import { eraseSubject, sweep } from './subject-erasure.js'
import { decryptDisclosure } from './subject-key.js'

/** The note that holds the journal offsets that the store has applied. A restore rolls it back with the store. */
const APPLIED = 'journal applied'

/** Each replica has a journal of its own, and so an offset of its own. */
const OFFSETS_KEPT = 16

/** The note that holds the time of the journal's last compaction, and its size afterwards. */
const COMPACTED = 'journal compacted'
export const COMPACT_EVERY_MS = 86_400_000

/** Each replica has its own journal, so their store keeps a gap for this long, for those that have yet to start again. */
const SHARED_GAP_MS = 7 * 86_400_000

interface JournaledErasuresOptions
  extends Pick<
    ShardContext,
    'index' | 'store' | 'writer' | 'clock' | 'log' | 'nextTurn' | 'journal' | 'cluster' | 'setup'
  > {
  /** Called when content is erased, because a copy may remain in the store's write-ahead log. */
  erased(): void
}

/** One shard's erasures on request. */
export class JournaledErasures {
  /** What this process's journal may lack. Every failed write makes a new object. */
  #gap?: JournalGap
  /** Why the journal could not be written, until it has caught up. */
  #failure?: string

  constructor(private readonly options: JournaledErasuresOptions) {
    this.#gap = options.journal && options.writer.shard.journalGap
  }

  get isBehind(): boolean {
    return this.#gap !== undefined
  }

  get problem(): Refusal | undefined {
    if (!this.#gap) return undefined
    const cause = this.#failure ?? 'The journal of erasures could not be written earlier.'
    return new Refusal('erasure-not-journaled', `${cause} The gateway adds the missing erasures by itself.`)
  }

  /** Runs `decide` in a commit that has looked up these digests. */
  erase<T>(digests: string[], decide: Decide<T>): Promise<T> {
    const erasing: Decide<T> = (tx) => {
      if (tx.outdated) throw tx.outdated
      this.options.erased()
      return decide(tx)
    }
    return this.options.writer.submit(erasing, { digests })
  }

  /** Resolves once every request to erase a data subject has been carried out. */
  async finishSweeps(): Promise<void> {
    while (this.options.writer.shard.sweeps && (await this.erase([], sweep)));
  }

  /** Call this just before a commit, so that a crash cannot leave an erasure out of the journal. */
  write(tx: Transaction): void {
    const { cluster, index: shard } = this.options
    if (tx.unjournaled.size === 0) return
    const lines = [...tx.unjournaled].flatMap((record) =>
      lineOf(tx.changes.records.get(record) as ErasableRecord).map((line) => ({ record, line })),
    )
    if (!this.#add(lines)) this.#saveGap(tx)
    for (const each of lines) cluster.send({ type: 'erased', shard, ...each })
  }

  /** Journals an erasure that another process is committing. */
  heard(record: number, line: JournalLine): void {
    if (!this.#add([{ record, line }])) void this.#commitGap()
  }

  /** Appends the lines that the journal lacks, and returns whether that worked. It never rejects. */
  async catchUp(): Promise<boolean> {
    const { journal, store, writer, cluster, nextTurn } = this.options
    const gap = this.#gap
    if (!gap) return true
    try {
      // A write fails just before its commit, so the store may not have the erasure yet.
      await writer.submit(() => undefined)
      await journal?.addMissing(linesFor(store, gap, nextTurn))
      await writer.submit((tx) => {
        const saved = tx.shard.journalGap
        const isNeeded = cluster.isShared && tx.clockTime - (saved?.at ?? 0) < SHARED_GAP_MS
        if (saved && !isNeeded && this.#gap === gap) tx.change().shard.journalGap = undefined
      })
      if (this.#gap === gap) this.#gap = this.#failure = undefined
      return true
    } catch (error) {
      this.#noteFailure(error)
      await this.#commitGap()
      return false
    }
  }

  /** Applies the journal lines that are new to the store. Once it resolves, everything in the journal is erased. */
  async replay(): Promise<void> {
    const { journal, writer, clock } = this.options
    if (!journal) return
    const [applied, tree] = await writer.submit(
      async (tx) => [await tx.note<string[]>(APPLIED), lastRestoreOf(tx.shard)?.seed] as const,
    )
    const { lines, offset } = await journal.read(applied ?? [])
    const step: JournalLine[] = []
    // The topic in a partner's request is unverified, so every shard applies such a request, and any without a topic.
    const isOurs = (line: JournalLine): boolean =>
      'encrypted' in line || !('passed_to' in line) || this.#isShardOf(line.topic)
    for await (const line of lines) {
      if (isOurs(line) && !isSpent(line, clock.now())) step.push(line)
      if (step.length === ITEMS_PER_STEP) await this.#replayStep(step.splice(0))
    }
    if (step.length > 0) await this.#replayStep(step)
    await this.finishSweeps()
    if (offset === undefined || applied?.includes(offset)) return
    // If this cannot be written, as on a full disk, the next start only reads more than it needs to.
    await writer.submit((tx) => noteApplied(tx, offset, tree)).catch(() => undefined)
  }

  /** Compacts the journal, unless that was done in the last day and it has hardly grown since. */
  async compact(): Promise<void> {
    const { journal, writer, clock } = this.options
    const last = await writer.submit((tx) => tx.note<{ at: number; size: number }>(COMPACTED))
    const isRecent = last && Math.abs(clock.now() - last.at) < COMPACT_EVERY_MS
    if (!journal || journal.size <= (isRecent ? 1.25 * last.size : 0)) return
    await journal.compact(clock.now())
    await writer.submit((tx) => tx.change().notes.set(COMPACTED, { at: tx.clockTime, size: journal.size }))
  }

  /** Returns whether the lines were written. If not, the gap now covers their records. */
  #add(lines: { record: number; line: JournalLine }[]): boolean {
    try {
      this.options.journal?.add(lines.map(({ line }) => line))
      return true
    } catch (error) {
      for (const { record } of lines) this.#gap = spanning({ first: record, last: record }, this.#gap)
      this.#noteFailure(error)
      return false
    }
  }

  #noteFailure(error: unknown): void {
    if (!this.#failure) this.options.log('warn', 'erasure-not-journaled', { error: reasonOf(error) })
    this.#failure = reasonOf(error)
  }

  #saveGap(tx: Transaction): void {
    if (this.#gap) tx.change().shard.journalGap = { ...spanning(this.#gap, tx.shard.journalGap), at: tx.clockTime }
  }

  /** If the commit fails, the next attempt to catch up repeats it. */
  #commitGap(): Promise<void> {
    return this.options.writer.submit((tx) => this.#saveGap(tx)).catch(() => undefined)
  }

  readonly #isShardOf = (topic: string): boolean =>
    mayBeInShard(topic, this.options.index, this.options.setup().config.shards)

  #replayStep(lines: JournalLine[]): Promise<void> {
    const context = { isShardOf: this.#isShardOf, mayBar: (): boolean => true, again: true as const }
    const apply = (tx: Transaction, line: JournalLine): Promise<unknown> => {
      if (!('encrypted' in line)) return 'passed_to' in line ? eraseAgain(tx, line) : eraseFor(tx, line, context)
      const { digest, encrypted, subject_request: request, by, operator, passed_to: passedTo } = line
      const disclosure = decryptDisclosure(tx.setup, digest, encrypted)
      return eraseSubject(tx, { request, disclosure, by, operator, passedTo, again: true })
    }
    return this.erase(
      lines.map(({ digest }) => digest),
      async (tx) => {
        const others = new Set(tx.unjournaled)
        for (const line of lines) await apply(tx, line)
        for (const id of tx.unjournaled) if (!others.has(id)) tx.unjournaled.delete(id)
      },
    )
  }
}

function spanning(one: JournalGap, other: JournalGap = one): JournalGap {
  return { first: Math.min(one.first, other.first), last: Math.max(one.last, other.last) }
}

/** Saves the offset, unless the store was restored after `tree` was read. That restore may have undone the erasures. */
async function noteApplied(tx: Transaction, offset: string, tree?: string): Promise<void> {
  if (lastRestoreOf(tx.shard)?.seed !== tree) return
  const before = (await tx.note<string[]>(APPLIED)) ?? []
  tx.change().notes.set(APPLIED, [...before, offset].slice(-OFFSETS_KEPT))
}

/**
 * Whether the journal can drop this line. A week after an envelope has expired, no store holds it and no gateway admits
 * it. A partner's request does not give the expiry, so a guess is used. Dropping a request too early is safe, because
 * the partner repeats it to a restored store.
 */
export function isSpent(line: JournalLine, now: number): boolean {
  // A backup of any age remembers who has had data about the person.
  if ('encrypted' in line) return false
  const expiry = 'passed_to' in line ? line.expires_at : Date.parse(line.at) + UNKNOWN_LIFE_MS
  return expiry <= now - REPEAT_WINDOW_MS
}

/**
 * The journal's lines for all that a store has erased on request, or for the records of one gap. Pruning loses no line,
 * because it drops a record only once its line is spent.
 */
export async function* linesFor(
  store: Pick<StoreReader, 'records'>,
  { first, last }: JournalGap = { first: 1, last: Number.POSITIVE_INFINITY },
  nextTurn?: () => Promise<void>,
): AsyncGenerator<JournalLine> {
  for (let after: number | undefined = first - 1; after !== undefined && after < last; await nextTurn?.()) {
    const records: DecisionRecord[] = await store.records({ after, most: ITEMS_PER_STEP })
    for (const record of records.filter(isErasable)) if (record.erasure && record.id <= last) yield* lineOf(record)
    after = records.at(-1)?.id
  }
}

function lineOf(record: ErasableRecord): JournalLine[] {
  const { digest, messageId: message_id, topic } = record
  const { by, operator, gateways, hubs, subjectRequest: subject_request, requests } = record.erasure as Erasure
  // The record also keeps the requests of partners that asked later.
  const request = requests?.find((each) => each.by === by)
  const passed_to = [...gateways, ...hubs]
  if (isSubjectRecord(record) && subject_request)
    return [{ digest, subject_request, encrypted: record.subject.encrypted, by, operator, passed_to }]
  if (record.status === 'barred' && !record.lost) return record.request ? [record.request] : []
  const expires_at = record.status === 'barred' ? (record.lost?.expiresAt ?? 0) : record.policy.expires_at
  return [
    {
      digest,
      message_id,
      topic,
      origin: originOf(record),
      expires_at,
      passed_to,
      by,
      operator,
      request,
      subject_request,
    },
  ]
}
