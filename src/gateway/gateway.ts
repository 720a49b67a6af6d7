// The gateway as the API sees it: one object that spreads each request over the shards and merges their answers.

import type { Clock } from '../base/clock.js'
import { sum } from '../base/collections.js'
import { attempt, invalidField, quote, Refusal } from '../base/refusal.js'
import { isoTimeIfAny } from '../base/time.js'
import type { SignedDocument } from '../chain/document.js'
import type { Bearer } from '../chain/jwt.js'
import { HASH } from '../chain/schema.js'
import type { BatchAnswer } from '../client/protocol.js'
import type { Setup } from '../config/setup.js'
import { dataSubjectsOf } from '../envelope/data-subjects.js'
import { decode } from '../envelope/decode.js'
import { shardOf } from '../envelope/shard.js'
import type { Envelope } from '../envelope/stamped/types.js'
import type { AnyErasureRequest, ErasureAnswer } from '../evidence/erasure.js'
import type { Head } from '../evidence/export.js'
import type { Greeting } from '../evidence/greeting.js'
import type { Operator } from '../evidence/operator.js'
import type { InheritedPolicy } from '../store/records.js'
import { inheritedPolicyOf } from './admission/admit.js'
import type { Submission } from './admission/inspect.js'
import type { Discard, Redrive } from './delivery/backlog.js'
import { eraseChosen, eraseIn, type OperatorQuery } from './erase-requests.js'
import { takeErasuresIn } from './erasure/across-shards.js'
import { DataSubjects } from './erasure/data-subjects.js'
import type { Erased } from './erasure/erase.js'
import type { Inheritance } from './erasure/subject-index.js'
import type { FileStorage } from './files/incoming.js'
import { IncomingParts } from './files/incoming.js'
import { notReleased, Payload } from './files/payload.js'
import { type ExportQuery, unreadable } from './operations/export.js'
import { mergeStatus, type Status } from './operations/status.js'
import type { Trace, TraceQuery } from './operations/trace.js'
import { traceListed } from './operations/trace.js'
import { QueueRequests } from './queue-requests.js'
import type { ShardCalls } from './shard.js'
import type { ShownCheckpoint } from './witnessing/own-log.js'

export class Gateway {
  constructor(
    private readonly current: () => Setup,
    private readonly shards: ShardCalls[],
    readonly clock: Clock,
    private readonly files: FileStorage,
  ) {}

  get setup(): Setup {
    return this.current()
  }

  greet(bearer: Bearer, callsEvery?: number): Promise<Greeting> {
    return this.shard(0).greet(bearer, callsEvery)
  }

  /** If one shard fails, the whole request fails. A retry is safe, because the other shards answer `duplicate`. */
  async admit(bearer: Bearer, submissions: Submission[], forStore?: string): Promise<BatchAnswer> {
    if (this.shards.length === 1 && submissions.length > 0) return this.shard(0).admit(bearer, submissions, forStore)
    const parts = await this.#split(submissions, bearer.id)
    const answer: BatchAnswer = { results: [], receipts: [] }
    const outcomes = await Promise.allSettled(
      parts.map((part, shard) => part.length > 0 && this.shards[shard]?.admit(bearer, part, forStore)),
    )
    for (const [shard, outcome] of outcomes.entries()) {
      if (outcome.status === 'rejected') throw outcome.reason
      if (!outcome.value) continue
      for (const [place, result] of outcome.value.results.entries())
        answer.results[parts[shard]?.[place]?.index ?? place] = result
      answer.receipts.push(...outcome.value.receipts)
    }
    return answer
  }

  /** The upload that a ticket names. */
  upload(bearer: Bearer, ticket: string): IncomingParts {
    return new IncomingParts(this, this.files, bearer, ticket)
  }

  /** The payload of an envelope that was released to this peer. With its `topic`, only one shard is asked. */
  async payload(bearer: Bearer, digest: string, topic?: string): Promise<Payload> {
    const shards = !HASH.test(digest) ? [] : topic === undefined ? this.shards : [this.shardFor(topic)]
    const found = await Promise.all(shards.map(({ releases }) => releases.read(bearer, digest)))
    const index = found.findIndex(Boolean)
    const [shard, released] = [shards[index]?.releases, found[index]]
    if (!shard || !released) throw notReleased()
    return new Payload({ shard, storage: this.files, clock: this.clock, bearer, digest }, released)
  }

  /** Shard 0 comes last. It tells partners what the gateway holds, so they repeat whatever another shard has missed. */
  async takeDocuments(documents: SignedDocument[], from?: string): Promise<void> {
    if (documents.length === 0) return
    const holders = [...new Set(this.shards.map((shard) => shard.documents))]
    await Promise.all(holders.slice(1).map((holder) => holder.take(documents)))
    await holders[0]?.take(documents, from)
  }

  /** Gives each shard what shard 0 holds. A Durable Object that fails just after it has taken a document loses it. */
  async levelDocuments(): Promise<void> {
    for (const { documents } of this.shards.slice(1)) {
      const lacked = await this.shard(0).documents.offer((await documents.offer({})).have)
      await documents.take(lacked.documents)
    }
  }

  /** One of the hub's work queues. */
  queue(hub: Bearer, name: string): QueueRequests {
    return new QueueRequests(
      this.shards.map(({ queues }) => queues),
      this.clock,
      hub,
      name,
    )
  }

  async status(): Promise<Status> {
    return mergeStatus(this.setup, await this.each((shard) => shard.status()), this.clock.now())
  }

  /** Why admission would answer 503 now, if it would. */
  async obstacle(): Promise<Refusal | undefined> {
    const found = (await this.each((shard) => shard.obstacle())).find(Boolean)
    return found && Refusal.from(found)
  }

  async trace(query: TraceQuery): Promise<Trace[]> {
    if (query.isProven) await this.shard(0).witnessing.seekCosignatures()
    const traces = (await this.each((shard) => shard.trace(query))).flat()
    if (!('messageId' in query)) return traces
    if (traces.length === 0) return this.#traceOtherwise(query)
    const derived = (await this.each((shard) => shard.derivatives(traces.map(({ digest }) => digest)))).flat()
    return traces.map((trace) => {
      const derivatives = derived.filter(({ parent }) => parent === trace.digest).map(({ parent: _, ...rest }) => rest)
      return derivatives.length > 0 && trace.status === 'accepted' ? { ...trace, derivatives } : trace
    })
  }

  /** For a publisher. Throws if the publisher has no such envelope. */
  erase(digest: string, publisher: string): Promise<Erased[]> {
    return eraseIn(this, { digest, publisher })
  }

  /** For the operator. Throws unless the query matches exactly one envelope. */
  eraseChosen(query: OperatorQuery): Promise<Erased[]> {
    return eraseChosen(this, query)
  }

  /** With `isRecalled`, the partner is repeating its earlier requests for a restored store. */
  async takeErasures(from: string, requests: AnyErasureRequest[], isRecalled?: boolean): Promise<ErasureAnswer[]> {
    const forEnvelopes = requests.filter((request) => 'digest' in request)
    const answers = await takeErasuresIn(this.shards, from, forEnvelopes, isRecalled)
    for (const request of requests.filter((each) => 'subject_request' in each)) {
      const answer = await this.dataSubjects.take(from, request, isRecalled)
      if (answer) answers.push(answer)
    }
    return answers
  }

  get dataSubjects(): DataSubjects {
    return new DataSubjects(this.current, this.shards)
  }

  async redrive(which: Redrive): Promise<number> {
    if (which.peer !== undefined) requireAmong([...this.setup.peers.keys()], which.peer)
    return sum(await this.each((shard) => shard.redrive(which)))
  }

  /** Also accepts a removed peer that still has envelopes waiting. `heads` holds each shard's `asOf`. */
  async discard(which: Discard, heads?: number[]): Promise<number> {
    const { peers } = await this.status()
    requireAmong(
      peers.map(({ id }) => id),
      which.peer,
    )
    return sum(await this.each((shard, index) => shard.discard({ ...which, asOf: heads && (heads[index] ?? 0) })))
  }

  /**
   * An export as chunks of JSON Lines: each shard's opening, entries and head in turn. If the ledger cannot record the
   * export, it goes ahead unless `unrecorded` throws.
   */
  async exportLedger(
    query: ExportQuery,
    operator: Operator,
    unrecorded: (error: unknown) => void,
  ): Promise<AsyncGenerator<string>> {
    const [since, until] = [query.since, query.until].map(isoTimeIfAny)
    await this.shard(0).recordExport({ operator, since, until }).catch(unrecorded)
    const plans = await this.each(async (shard) => ({ shard, ...(await shard.planExport(query)) }))
    return (async function* () {
      for (const { shard, opening, head } of plans) {
        yield `${JSON.stringify(opening)}\n`
        for (let seq = head.first_seq; seq <= head.last_seq; ) {
          const lines = await shard.ledgerLines(seq, head.last_seq)
          if (lines.length === 0) throw unreadable(seq)
          seq += lines.length
          yield `${lines.join('\n')}\n`
        }
        yield `${JSON.stringify(head)}\n`
      }
    })()
  }

  prune(head: Head, operator: Operator): Promise<number> {
    const shard = this.shards[head.shard]
    if (!shard)
      throw new Refusal('export-mismatch', 'The export is of a shard that this gateway does not have. Export again.')
    return shard.prune(head, operator)
  }

  /** One checkpoint for each shard, after witnesses have had a moment to cosign. */
  async checkpoints(): Promise<ShownCheckpoint[]> {
    await this.shard(0).witnessing.seekCosignatures()
    return (await this.each((shard) => shard.witnessing.checkpoint())).filter((each) => each !== undefined)
  }

  shard(index: number): ShardCalls {
    const shard = this.shards[index]
    if (shard) return shard
    throw invalidField('shard', `is ${index}, and this gateway has ${this.shards.length}, counted from 0.`)
  }

  shardFor(topic: string): ShardCalls {
    return this.shard(shardOf(topic, this.shards.length))
  }

  each<T>(call: (shard: ShardCalls, index: number) => Promise<T>): Promise<T[]> {
    return Promise.all(this.shards.map(call))
  }

  /** For a message id that matched nothing: tries the text as a digest, and then as an envelope lost in a restore. */
  async #traceOtherwise({ messageId: text, isProven }: { messageId: string; isProven?: boolean }): Promise<Trace[]> {
    const [found] = HASH.test(text) ? await this.trace({ digest: text }) : []
    if (found && found.message_id !== text) return this.trace({ messageId: found.message_id, isProven })
    return (await this.each((shard) => shard.recovery.forgotten(text))).flat().map(traceListed)
  }

  /**
   * Splits a batch into shards by topic. An envelope that cannot be decoded goes to shard 0, which records the refusal.
   */
  async #split(submissions: Submission[], sender: string): Promise<Submission[][]> {
    const policies = new Map<string, InheritedPolicy>()
    const inherited = new Map<string, Inheritance>()
    const placed = submissions.map((submission) => {
      const decoded = attempt(() => decode(submission.body, submission.encoding, this.setup.trust))
      if (decoded instanceof Refusal) return { submission }
      if ('unsigned' in decoded)
        return { submission, topic: decoded.unsigned.meta.topic, parent: decoded.unsigned.derived_from }
      policies.set(decoded.digest, inheritedPolicyOf(decoded))
      const ids = dataSubjectsOf(decoded.envelope as Envelope)
      if (ids.length > 0) inherited.set(decoded.digest, { ids, hashes: [] })
      return { submission, topic: decoded.topic, parent: decoded.derivedFrom }
    })

    // A derivative often has another topic than its parent, and so another shard.
    const wanted = [...new Set(placed.flatMap(({ parent }) => (parent && !policies.has(parent) ? [parent] : [])))]
    for (const found of wanted.length > 0 ? await this.each((shard) => shard.policies(wanted)) : [])
      for (const [digest, policy] of found) policies.set(digest, policy)
    for (const found of wanted.length > 0 ? await this.each((shard) => shard.inheritances(wanted, sender)) : [])
      for (const [digest, inheritance] of found) inherited.set(digest, inheritance)

    const parts: Submission[][] = this.shards.map(() => [])
    for (const { submission, topic, parent } of placed)
      parts[topic ? shardOf(topic, parts.length) : 0]?.push({
        ...submission,
        parent: parent ? policies.get(parent) : undefined,
        inherits: parent ? inherited.get(parent) : undefined,
      })
    return parts
  }
}

function requireAmong(peers: string[], peer: string): void {
  if (!peers.includes(peer))
    throw invalidField('peer', `is ${quote(peer)}, which is none of ${peers.join(', ')}. Name one of those.`)
}
