// Erasures on request are also written to a journal outside the store, so that a restore cannot undo them.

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
import { lastRestoreOf } from '../../store/state.js'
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

interface JournaledErasuresOptions
  extends Pick<ShardContext, 'index' | 'writer' | 'clock' | 'journal' | 'cluster' | 'setup'> {
  /** Called when content is erased, because a copy may remain in the store's write-ahead log. */
  erased(): void
}

/** One shard's erasures on request. */
export class JournaledErasures {
  constructor(private readonly options: JournaledErasuresOptions) {}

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
  write({ unjournaled, changes }: Transaction): void {
    const { journal, cluster, index: shard } = this.options
    if (unjournaled.size === 0) return
    const lines = [...unjournaled].flatMap((id) => lineOf(changes.records.get(id) as ErasableRecord))
    if (lines.length > 0) journal?.add(lines)
    for (const line of lines) cluster.send({ type: 'erased', shard, line })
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

/** The journal's lines for all that a store has erased on request. */
export async function* linesFor(store: Pick<StoreReader, 'records'>): AsyncGenerator<JournalLine> {
  for (let after: number | undefined = 0; after !== undefined; ) {
    const records: DecisionRecord[] = await store.records({ after, most: ITEMS_PER_STEP })
    for (const record of records.filter(isErasable)) if (record.erasure) yield* lineOf(record)
    after = records.at(-1)?.id
  }
}

function lineOf(record: ErasableRecord): JournalLine[] {
  const { digest, messageId: message_id, topic } = record
  const {
    by,
    operator,
    gateways,
    hubs,
    subjectRequest: subject_request,
    requests: [request] = [],
  } = record.erasure as Erasure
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
