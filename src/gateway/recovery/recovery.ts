// Recovers one shard from lost history, whatever the cause: a restore, an old copy, a failover or a new store.
//
// 1. The shard records the loss as soon as it detects it.
// 2. It repeats the erasures in the journal, and parks the envelopes that a partner may have had erased. It admits and
// sends nothing until that is done.
// 3. Each partner reports the erasures that the two have exchanged. The shard then releases the envelopes that waited
// for that partner.

import { merged, sum } from '../../base/collections.js'
import { reasonOf } from '../../base/refusal.js'
import type { Setup } from '../../config/setup.js'
import { shardOf } from '../../envelope/shard.js'
import { readCheckpoint, signerOfCheckpoint } from '../../evidence/checkpoint.js'
import type { LedgerPosition } from '../../evidence/entry.js'
import { lastRestoreOf } from '../../store/state.js'
import type { Store } from '../../store/store.js'
import type { Terms } from '../../terms/terms.js'
import type { Transaction } from '../commit/transaction.js'
import type { Writer } from '../commit/writer.js'
import { awaitedPartners, parkRestored, release } from '../delivery/recovering.js'
import { completeWithdrawal } from '../erasure/again.js'
import type { JournaledErasures } from '../erasure/journal.js'
import { COMPLETE, type Completeness, type History, type Question } from '../partner/history.js'
import type { KnownHead, Runtime } from '../runtime.js'
import { dropSpentPages, type ForgottenEnvelope, findForgotten, listForgotten } from './forgotten-envelopes.js'
import { historyWith, relearn } from './history.js'
import { isAccountedFor, type Loss, lossShownByHead, lossShownInTree, recordRestore } from './loss.js'

/** The note that lists our own lost trees which partners have shown, so that each is recorded only once. */
const LOST_TREES_NOTE = 'lost trees'

/** While a partner has not answered, scans of the parked items pause for `leastMs`, or `timesAsLong` the last scan. */
const SCAN_PAUSE = { leastMs: 1000, timesAsLong: 20 }

export interface RecoveryOptions extends Pick<Runtime, 'clock' | 'log' | 'nextTurn' | 'wakeIn' | 'journal'> {
  index: number
  store: Store
  writer: Pick<Writer, 'submit' | 'shard' | 'peer' | 'peers'>
  journaled: Pick<JournaledErasures, 'erase' | 'replay'>
  setup(): Setup
}

/** The methods that `Gateway` calls on a shard. Arguments and results are plain data. */
export type RecoveryCalls = Pick<
  Recovery,
  'history' | 'completenessFor' | 'takeHistory' | 'answered' | 'forgotten' | 'awaitedPartners'
>

export class Recovery {
  /** A head that the ledger once had. Cleared once the store is found to have that head, or has recorded its loss. */
  #uncheckedHead?: KnownHead
  /** A loss to record in the next commit, unless a restore later than `after` is on record by then. */
  #reportedLoss?: { loss: Loss; after?: string }
  /** The tree that the last restore began, as of the last commit. */
  #restore?: string
  #lastNotedHead?: KnownHead
  /** Noting this version would make a copy look like an original before any commit has recorded the copy. */
  readonly #versionAtOpen: number
  #ready?: Promise<void>
  readonly #releases = { isRunning: false, seen: '', awaited: '', pausedUntil: 0 }

  constructor(private readonly options: RecoveryOptions) {
    this.#uncheckedHead = options.journal?.lastHead(options.index)
    this.#restore = this.#lastRestore
    this.#versionAtOpen = options.writer.shard.version
  }

  /** Runs first in every commit. Returns whether it recorded a restore. */
  async begin(tx: Transaction): Promise<boolean> {
    const [known, reported] = [this.#uncheckedHead, this.#reportedLoss]
    const isUnrecorded = reported && reported.after === lastRestoreOf(tx.shard)?.seed
    const loss = isUnrecorded ? reported.loss : known && (await this.#lossShownBy(tx, known))
    if (!isUnrecorded) this.#reportedLoss = undefined
    if (loss) await recordRestore(tx, loss)
    else if (known === this.#uncheckedHead) this.#uncheckedHead = undefined
    return loss !== undefined
  }

  /**
   * Runs after every commit. If the store has rolled back, `lost` is the head that the writer knew before. Returns
   * whether a new restore has been recorded.
   */
  written(lost?: LedgerPosition): boolean {
    const { writer, journal, index, log } = this.options
    const { head, trees, version } = writer.shard
    if (lost) this.#uncheckedHead ??= { version: 0, ...this.#lastNotedHead, ...lost }
    const isRestored = this.#restore !== this.#lastRestore
    this.#restore = this.#lastRestore
    if (lost || isRestored) this.#ready = undefined
    if (isRestored && this.#restore) log('warn', 'restored', { shard: index, waiting_for: this.#awaited })
    if (!lost && this.#uncheckedHead && (isRestored || isAccountedFor(writer.shard, this.#uncheckedHead)))
      this.#uncheckedHead = undefined
    if (!this.#uncheckedHead && version !== (this.#lastNotedHead?.version ?? this.#versionAtOpen)) {
      this.#lastNotedHead = merged(head, { version, tree: trees.at(-1)?.seed })
      journal?.noteHead(index, this.#lastNotedHead)
    }
    return isRestored
  }

  #lossShownBy(tx: Transaction, known: KnownHead): Promise<Loss | undefined> {
    // The transaction has set `aliveAt` to now, which says nothing about how far the store is complete.
    return lossShownByHead(this.options.store, { ...tx.shard, aliveAt: undefined }, known)
  }

  /** Records a loss that is known from outside the store. */
  async report(loss: Loss): Promise<void> {
    this.#reportedLoss = { loss, after: this.#lastRestore }
    await this.options.writer.submit(() => undefined)
  }

  /** Resolves once the store may be used. Nothing may be admitted or sent before that. */
  async ready(): Promise<void> {
    for (let awaited: Promise<void> | undefined; awaited === undefined || awaited !== this.#ready; await awaited) {
      this.#ready ??= this.#prepare().catch((error: unknown) => {
        this.#ready = undefined
        throw error
      })
      awaited = this.#ready
    }
  }

  /** The partners that have yet to answer. */
  async awaitedPartners(): Promise<string[]> {
    await this.options.writer.submit(() => undefined)
    return this.#awaited
  }

  /** What to ask this partner, if it has yet to answer. */
  questionFor(partner: string): Question | undefined {
    const { writer } = this.options
    const [restore, since] = [this.#lastRestore, writer.shard.recovery?.since ?? 0]
    return restore && writer.peer(partner).isAwaited ? { restore, since } : undefined
  }

  /**
   * Checks the latest of this gateway's checkpoints that a witness has cosigned. If the ledger lacks it, this records a
   * loss of history.
   */
  async check(witness: string, note: string, cosignedSize: number): Promise<void> {
    const { store, writer, setup, index } = this.options
    const shown = readCheckpoint(note)
    const signer = shown?.gateway === setup().id && shown.shard === index && signerOfCheckpoint(shown, setup().trust)
    // Whoever has stolen a key could otherwise have restores recorded at will.
    if (!shown || !signer || signer.key.revokedAt !== undefined) return
    const state = writer.shard
    const place = state.trees.findIndex(({ first, seed }) => first === shown.first && seed === shown.seed)
    if (place >= 0) {
      const loss = place === state.trees.length - 1 && (await lossShownInTree(store, state, shown, cosignedSize))
      if (loss && state.trees.length === writer.shard.trees.length) await this.report({ ...loss, checkpoint: note })
      return
    }
    if ((await store.note<string[]>(LOST_TREES_NOTE))?.includes(shown.origin)) return
    if (!writer.peer(witness).isAwaited) await this.report({ since: 0, checkpoint: note })
    await writer.submit(async (tx) => {
      const before = (await tx.note<string[]>(LOST_TREES_NOTE)) ?? []
      tx.change().notes.set(LOST_TREES_NOTE, [...before, shown.origin].slice(-64))
    })
  }

  /** Returns one page of the history that this gateway shares with a restored partner. */
  async history(partner: string, query: { after: number; since: number }): ReturnType<typeof historyWith> {
    const { store, writer, setup, clock, nextTurn } = this.options
    await this.ready()
    await writer.submit(() => undefined)
    return historyWith({ store, state: writer.shard, setup: setup(), now: clock.now(), nextTurn }, partner, query)
  }

  /** Applies the part of a partner's history page that may concern this shard's envelopes. */
  async takeHistory(partner: string, { received, envelopes }: Omit<History, 'made'>): Promise<void> {
    const { journaled, writer, index, setup } = this.options
    await this.ready()
    const digests = [...received.map(({ request }) => request), ...envelopes].map(({ digest }) => digest)
    if (!writer.peer(partner).isAwaited || digests.length === 0) return
    await journaled.erase(digests, async (tx) => {
      for (const shown of received) await relearn(tx, partner, shown)
      const own = envelopes.filter(({ topic }) => shardOf(topic, setup().config.shards) === index)
      for (const envelope of own) await completeWithdrawal(tx, envelope)
      await listForgotten(tx, own)
    })
  }

  /**
   * How complete this gateway's history is for a partner that may have lost all after `since`. This gateway may itself be
   * waiting for other partners.
   */
  async completenessFor(partner: string, since: number): Promise<Completeness> {
    const { writer, setup } = this.options
    const no_subjects = await writer.submit((tx) => {
      // The partner may have answered us before it knew of its own loss.
      if (tx.peer(partner).hadNoSubjects && since < (tx.shard.restoredAt ?? 0))
        tx.editPeer(partner).hadNoSubjects = undefined
      return rulesOutSubjects(tx, partner)
    })
    const others = (await this.awaitedPartners()).filter((id) => sharesEnvelopes(setup().terms, id, partner))
    const { restoredThrough } = writer.peer(partner)
    // Without `restoredThrough`, the operator has ended the wait for this destination.
    if (others.length === 0 || restoredThrough === undefined) return { depth: COMPLETE, no_subjects }
    const depth = Math.min(...others.map((id) => (writer.peer(id).answer?.depth ?? 0) + 1))
    const doubts = others.map((id) => writer.peer(id).answer?.doubts_before ?? 0)
    return { depth, no_subjects, doubts_before: Math.max(writer.shard.restoredAt ?? 0, ...doubts) }
  }

  /** Records that the partner has sent all the history that it has for now. `restore` names the restore in question. */
  async answered(partner: string, restore: string, answer: Completeness = { depth: COMPLETE }): Promise<void> {
    const { writer, log, index } = this.options
    const isComplete = await writer.submit((tx) => {
      if (!tx.peer(partner).isAwaited || lastRestoreOf(tx.shard)?.seed !== restore) return false
      const isAwaited = answer.depth < COMPLETE || undefined
      const hadNoSubjects = answer.no_subjects || undefined
      Object.assign(tx.editPeer(partner), { isAwaited, answer: isAwaited && answer, hadNoSubjects })
      return !isAwaited
    })
    if (isComplete) log('info', 'recovered', { shard: index, peer: partner })
  }

  /** The envelopes with this digest or message id that partners have had from us, and that the store has lost. */
  forgotten(name: string): Promise<ForgottenEnvelope[]> {
    return this.#lastRestore ? findForgotten(this.options.store, name) : Promise.resolve([])
  }

  /** Runs after every change, and releases the parked items that no longer need to wait. */
  kick(): void {
    const { writer, clock, wakeIn } = this.options
    const releases = this.#releases
    if (!this.#restore || releases.isRunning) return
    const counts = [...writer.peers].map(([id, peer]) => [id, sum(Object.values(peer.recovering ?? {}))] as const)
    const parked = counts.filter(([, count]) => count > 0)
    const awaited = JSON.stringify(this.#awaited.map((id) => [id, writer.peer(id).answer])).slice(1, -1)
    const seen = String([this.#restore, ...parked])
    const isSameWait = awaited === releases.awaited && awaited !== ''
    const pauseMs = isSameWait ? releases.pausedUntil - clock.elapsed() : 0
    if (parked.length === 0 || (isSameWait && seen === releases.seen)) return
    const peers = parked.map(([id]) => id)
    if (pauseMs > 0) wakeIn(pauseMs)
    else void this.#release(peers, { awaited, seen })
  }

  get #awaited(): string[] {
    const { writer, setup } = this.options
    return awaitedPartners({ setup: setup(), peer: (id) => writer.peer(id) })
  }

  get #lastRestore(): string | undefined {
    return lastRestoreOf(this.options.writer.shard)?.seed
  }

  async #prepare(): Promise<void> {
    const { writer, journaled } = this.options
    if (this.#uncheckedHead) await writer.submit(() => undefined)
    const restore = this.#lastRestore
    await journaled.replay()
    if (!restore) return
    if (writer.shard.recovery && !writer.shard.recovery.isParked) {
      for (const [peer, { restoredThrough }] of [...writer.peers]) if (restoredThrough) await parkRestored(writer, peer)
      await writer.submit((tx) => {
        const { recovery } = tx.shard
        if (recovery && lastRestoreOf(tx.shard)?.seed === restore)
          tx.change().shard.recovery = { ...recovery, isParked: true }
      })
    }
    await writer.submit(dropSpentPages).catch(() => undefined)
  }

  async #release(peers: string[], state: { awaited: string; seen: string }): Promise<void> {
    const { writer, clock, log, wakeIn } = this.options
    const [releases, startedAt] = [this.#releases, clock.elapsed()]
    Object.assign(releases, state, { isRunning: true })
    try {
      await this.ready()
      for (const peer of peers) await release(writer, peer)
    } catch (error) {
      releases.seen = ''
      log('error', 'upkeep-failed', { error: reasonOf(error) })
    }
    releases.isRunning = false
    releases.pausedUntil =
      clock.elapsed() + Math.max(SCAN_PAUSE.leastMs, SCAN_PAUSE.timesAsLong * (clock.elapsed() - startedAt))
    wakeIn(SCAN_PAUSE.leastMs)
  }
}

/** A store that began under release 0.2.0 did not note data subjects at first, so it rules nothing out. */
function rulesOutSubjects(tx: Transaction, partner: string): boolean {
  const { hasSubjects, hadNoSubjects = false } = tx.peer(partner)
  return !hasSubjects && !tx.shard.subjectsSince && (!tx.shard.mayLackSubjects || hadNoSubjects)
}

/** Whether an envelope that went to `partner` may have come from `other`, or gone to it too. */
function sharesEnvelopes({ routes }: Terms, other: string, partner: string): boolean {
  const senders = routes.flatMap(({ from, to }) => (to === partner ? from : []))
  const isShared = senders.includes(other) || routes.some(({ from, to }) => to === other && senders.includes(from))
  return isShared && other !== partner
}
