// Admits one batch of envelopes: checks the limits, inspects each envelope, decides in a commit, and answers.

import { sum } from '../../base/collections.js'
import { Refusal } from '../../base/refusal.js'
import { Turns } from '../../base/turns.js'
import type { Bearer } from '../../chain/jwt.js'
import type { BatchAnswer, Result } from '../../client/protocol.js'
import type { Peer, Setup } from '../../config/setup.js'
import { callRoleOf } from '../../envelope/call.js'
import { isFile } from '../../envelope/file.js'
import type { ReceiptEntry } from '../../evidence/receipt.js'
import { signStatement } from '../../evidence/statement.js'
import type { InheritedPolicy } from '../../store/records.js'
import type { ShardState } from '../../store/state.js'
import type { Lookup, Space, StoreReader } from '../../store/store.js'
import { stillEntitled } from '../auth.js'
import type { SameStore } from '../calls/same-store.js'
import { noteSize } from '../commit/growth.js'
import type { Transaction } from '../commit/transaction.js'
import type { Writer } from '../commit/writer.js'
import { tellLateSender } from '../erasure/subject-erasure.js'
import { inheritances, nameOfSubject } from '../erasure/subject-index.js'
import { requireSameKey } from '../erasure/subject-key.js'
import { noBucket } from '../files/marker.js'
import type { FileState, Uploads } from '../files/uploads.js'
import type { Recovery } from '../recovery/recovery.js'
import type { Runtime } from '../runtime.js'
import { checkStampTime, type TrustedTime } from '../time.js'
import { inheritedPolicyOf } from './admit.js'
import { inherit } from './inherit.js'
import { type Context, type Inspected, inspect, inspectAll, type Submission } from './inspect.js'
import { type Decided, RefusalLog } from './refusals.js'
import { checkRoom } from './room.js'
import { route } from './route.js'
import { routeFile, sendsNoParts } from './route-file.js'

/** A batch that makes more releases than this continues in the next commit, so that other batches get a turn. */
const RELEASES_PER_COMMIT = 2048

/** Decoded envelopes take several times their size in memory, so larger batches are admitted one at a time. */
const LARGE_BATCH_BYTES = 2 * 1_048_576

export interface AdmissionOptions
  extends Pick<Runtime, 'clock' | 'log' | 'nextTurn' | 'memoryBudget' | 'checkSignatures' | 'bucket'> {
  store: StoreReader
  writer: Pick<Writer, 'submit' | 'peers' | 'shard'>
  time: TrustedTime
  recovery: Pick<Recovery, 'ready'>
  sameStore: Pick<SameStore, 'isNamedBy'>
  uploads: Uploads
  setup(): Setup
}

/** A batch whose envelopes have been inspected. */
interface Batch {
  bearer: Bearer
  submissions: Submission[]
  /** The token of the store that the batch is meant for, if the partner sent one. */
  forStore?: string
  inspectedFor: Context
  inspections: (Inspected | Refusal)[]
  /**
   * The policies of the batch's own envelopes, by digest. A derivative may be decided before its parent is recorded.
   */
  policies: Map<string | undefined, InheritedPolicy>
  /** What is known of each file, or why this sender can send none. */
  files: Map<Submission, FileState | Refusal>
}

export class Admission {
  readonly #refusals: RefusalLog
  #bytesInProgress = 0
  #turn?: Promise<void>
  /** The store's space is read once for each commit, with the bytes of all batches that were in progress then. */
  readonly #spaces = new WeakMap<Transaction, Space>()
  readonly #largeBatches = new Turns()
  readonly #decoding = new Turns()

  constructor(private readonly options: AdmissionOptions) {
    this.#refusals = new RefusalLog(options.clock, options.log)
  }

  get busy(): Refusal | undefined {
    if (this.#bytesInProgress <= this.options.memoryBudget()) return undefined
    return new Refusal('busy', 'The gateway is busy with other requests. Try again in a moment.', { retryAfter: 1 })
  }

  async admit(bearer: Bearer, submissions: Submission[], forStore?: string): Promise<BatchAnswer> {
    const { busy } = this
    if (busy) throw busy
    const bytes = sum(submissions.map(({ body }) => body.length))
    this.#bytesInProgress += bytes
    const run = async (): Promise<BatchAnswer> => this.#decideAll(await this.#inspect(bearer, submissions, forStore))
    try {
      // Under load, the single envelopes of one turn are inspected together, while that code is in the CPU's caches.
      if (submissions.length === 1 && this.#bytesInProgress > bytes) await this.#endOfTurn()
      return await (bytes > LARGE_BATCH_BYTES ? this.#largeBatches.take(run) : run())
    } finally {
      this.#bytesInProgress -= bytes
    }
  }

  #endOfTurn(): Promise<void> {
    this.#turn ??= this.options.nextTurn().then(() => {
      this.#turn = undefined
    })
    return this.#turn
  }

  async #inspect(bearer: Bearer, submissions: Submission[], forStore?: string): Promise<Batch> {
    const { store, setup, time, writer, recovery, uploads } = this.options
    await recovery.ready()
    const clockTime = await time.now()
    const inspectedFor = contextFor(setup(), bearer, Math.max(clockTime, writer.shard.head.at), clockTime)
    const inspections = await inspectAll(inspectedFor, submissions, this.#decoding, this.options)
    const findParents = (parents: string[]) => inheritances(store, parents, bearer.id)
    await inherit(inspectedFor, submissions, inspections, writer.shard.subjectKey ? findParents : undefined)
    const policies = new Map(readable(inspections).map(({ message }) => [message.digest, inheritedPolicyOf(message)]))
    const files: Batch['files'] = new Map()
    for (const [index, inspected] of inspections.entries()) {
      if (inspected instanceof Refusal || !isFile(inspected.message.envelope) || inspected.verdict.fault) continue
      const submission = submissions[index] as Submission
      const refusal = this.options.bucket ? sendsNoParts(bearer, inspectedFor.peer) : noBucket()
      files.set(submission, refusal ?? (await uploads.look(bearer.id, inspected.message, submission.upload)))
    }
    return { bearer, submissions, forStore, inspectedFor, inspections, policies, files }
  }

  async #decideAll(batch: Batch): Promise<BatchAnswer> {
    const answer: BatchAnswer = { results: [], receipts: [] }
    while (answer.results.length < batch.submissions.length) {
      const from = answer.results.length
      const { hasBars, subjectsErasedUntil } = this.options.writer.shard
      const bars = { hasBars, subjectsErasedUntil }
      const { tx, context, decided } = await this.options.writer.submit(
        (next) => this.#decide(next, batch, from, bars),
        lookupFor(batch.inspections.slice(from), bars),
      )
      // A caller waits for its call to be passed on, and nobody waits for the receipt, so the call goes first.
      if (decided.some(({ inspected }) => inspected && callRoleOf(inspected.message))) await this.options.nextTurn()
      const receipt = { from: context.peer.id, ledger_head: tx.shard.head.hash, entries: decided.map(receiptEntry) }
      for (const each of decided) {
        const [result, { inspected, outcome }] = [resultFor(context.peer, each), each]
        const upload = outcome.status === 'refused' && outcome.pending?.upload
        answer.results.push(
          upload
            ? { ...result, ...(await this.options.uploads.announce(upload, inspected?.file as FileState)) }
            : result,
        )
      }
      answer.receipts.push(signStatement('receipt', receipt, context.signer, context.now))
    }
    return answer
  }

  async #decide(
    tx: Transaction,
    batch: Batch,
    from: number,
    bars: Bars,
  ): Promise<{ tx: Transaction; context: Context; decided: Decided[] }> {
    const { store, writer, sameStore, uploads } = this.options
    if (tx.outdated) throw tx.outdated
    const context = contextFor(tx.setup, batch.bearer, tx.now, tx.clockTime)
    const submissions = batch.submissions.slice(from)
    let inspections = batch.inspections.slice(from)
    const isStale = !isStillGood(batch.inspectedFor, context)
    if (isStale) inspections = submissions.map((submission) => inspect(context, submission))
    const hasNewBars = tx.shard.hasBars !== bars.hasBars || tx.shard.subjectsErasedUntil !== bars.subjectsErasedUntil
    if (isStale || hasNewBars) await tx.lookUp([lookupFor(inspections, tx.shard)])
    const space = this.#spaces.get(tx) ?? (await store.space(this.#bytesInProgress))
    this.#spaces.set(tx, space)
    // The room for a file's parts is checked when its upload begins, and stays reserved. Its envelope needs room too.
    if (batch.files.size < batch.submissions.length || !space.hasRoom)
      checkRoom(context, readable(inspections), space, [...writer.peers.keys()], tx)

    const isOtherStore = batch.forStore !== undefined && !sameStore.isNamedBy(tx, batch.forStore)
    // The sender must first learn what this store lacks and resend that, or envelopes would arrive out of order.
    if (isOtherStore && readable(inspections).some(({ message }) => !callRoleOf(message)))
      throw new Refusal('out-of-order', "This gateway's store is not the one that the batch is for. Greet it again.")
    if (readable(inspections).some(({ about }) => about)) {
      requireSameKey(tx)
      // A refused envelope and an unfinished upload also leave something here that an erasure must reach.
      if (!tx.peer(context.peer.id).hasSubjects) tx.editPeer(context.peer.id).hasSubjects = true
    }
    const decided: Decided[] = []
    let releases = 0
    for (const [index, inspected] of inspections.entries()) {
      if (releases > RELEASES_PER_COMMIT) break
      const submission = submissions[index] as Submission
      if (inspected instanceof Refusal) {
        decided.push({ submission, outcome: { status: 'refused', refusal: inspected } })
        continue
      }
      const parent = submission.parent ?? batch.policies.get(inspected.message.derivedFrom)
      const options = { parent, isOtherStore, streams: submission.streams, isTrial: submission.isTrial }
      const outcome = await (isFile(inspected.message.envelope)
        ? routeFile(tx, context, inspected, options, { uploads, used: space.used, file: batch.files.get(submission) })
        : route(tx, context, inspected, options))
      if (outcome.status === 'accepted') releases += outcome.released.length
      decided.push({ submission, inspected, outcome })
    }
    await this.#refusals.record(tx, context.peer, decided)
    for (const { inspected: { about, message } = {}, outcome } of tx.shard.hasBars ? decided : [])
      if (about && message && outcome.status !== 'accepted')
        await tellLateSender(tx, context.peer.id, message.topic, about)
    noteSize(tx, space)
    return { tx, context, decided }
  }
}

/** Throws if the whole batch must be refused. */
function contextFor(setup: Setup, bearer: Bearer, now: number, clockTime: number): Context {
  const peer = stillEntitled(setup, bearer, clockTime)
  checkStampTime(now, clockTime)
  return { setup, peer, signer: setup.signer(now), now }
}

/** A reload, a new signing key or a clock jump invalidates an earlier inspection. */
function isStillGood(then: Context, now: Context): boolean {
  return then.setup === now.setup && then.signer.keyId === now.signer.keyId && Math.abs(now.now - then.now) < 60_000
}

function readable(inspections: (Inspected | Refusal)[]): Inspected[] {
  return inspections.filter((each): each is Inspected => !(each instanceof Refusal))
}

/** What decides which erasures an envelope must be checked against. */
type Bars = Pick<ShardState, 'hasBars' | 'subjectsErasedUntil'>

function lookupFor(inspections: (Inspected | Refusal)[], { hasBars, subjectsErasedUntil }: Bars): Lookup {
  const messages = readable(inspections).map(({ message }) => message)
  // No request covers what was published later. A reply counts as published with its request, whose time is not known yet.
  const subjects = readable(inspections).flatMap(({ about, message }) =>
    about && subjectsErasedUntil !== undefined && (about.publishedAt <= subjectsErasedUntil || message.derivedFrom)
      ? about.subjects
      : [],
  )
  return {
    messageIds: [...messages.map(({ messageId }) => messageId), ...subjects.map(nameOfSubject)],
    digests: messages.flatMap((message) =>
      hasBars || callRoleOf(message) === 'request'
        ? [message.digest, message.derivedFrom ?? []].flat()
        : (message.derivedFrom ?? []),
    ),
  }
}

function resultFor(sender: Peer, { inspected, outcome }: Decided): Result {
  if (outcome.status !== 'refused') return sender.vouched ? outcome : { status: outcome.status, digest: outcome.digest }
  const withheld = sender.vouched && outcome.withheld?.length ? outcome.withheld : undefined
  return { status: 'refused', ...outcome.refusal.toJSON(), digest: inspected?.message.digest, withheld }
}

/** The members are in canonical order, so signing does not have to sort them. */
function receiptEntry({ submission, inspected, outcome }: Decided): ReceiptEntry {
  const { status } = outcome
  const digest = status === 'refused' ? inspected?.message.digest : outcome.digest
  // An unsigned duplicate got a new stamp that was then discarded, so the receipt must not name that stamp.
  const last = digest === inspected?.message.digest ? inspected?.message.hops.at(-1) : undefined
  const code = status === 'refused' ? outcome.refusal.code : undefined
  return { code, digest, index: submission.index, last_signature: last?.signature, status }
}
