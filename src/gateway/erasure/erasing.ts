// One shard's API for erasure on request. `Gateway` calls it.

import { attempt, Refusal } from '../../base/refusal.js'
import { SKEW_MS } from '../../base/time.js'
import type { ErasureAnswer, ErasureRequest, PassedSubjectRequest } from '../../evidence/erasure.js'
import type { Operator } from '../../evidence/operator.js'
import { checkUnrevoked } from '../../evidence/statement.js'
import { checkDisclosure } from '../../evidence/subject-request.js'
import { Allowances } from '../allowance.js'
import type { Transaction } from '../commit/transaction.js'
import type { ShardContext } from '../context.js'
import { keepOut, type LostEnvelope, withdraw } from './again.js'
import { type EraseQuery, eraseByDigest, type RequestContext, takeRequests } from './asked.js'
import type { Erased } from './erase.js'
import { mayBeInShard, mayHaveForgotten, possibleRecipients, UNKNOWN_TOPIC } from './forgotten.js'
import type { JournaledErasures } from './journal.js'
import { eraseSubject, recordOfRequest } from './subject-erasure.js'
import { type Progress, progressOf, type SubjectPart, traceSubject } from './subject-trace.js'

export class Erasing {
  readonly #allowances: Allowances

  constructor(
    private readonly options: ShardContext & { journaled: JournaledErasures; recovery: { ready(): Promise<void> } },
  ) {
    this.#allowances = new Allowances(options.clock)
  }

  erase(query: EraseQuery): Promise<Erased[]> {
    return this.options.journaled.erase([query.digest], (tx) => eraseByDigest(tx, query))
  }

  /** Erases an envelope that no shard has a record of. Does nothing unless the store has been restored. */
  withdraw(query: EraseQuery, known?: LostEnvelope): Promise<Erased[]> {
    const { digest, publisher } = query
    return this.options.journaled.erase([digest], async (tx) => {
      if (!mayHaveForgotten(tx)) return []
      if (publisher && !known && !this.#mayBar(tx, publisher)) throw tooMany()
      return [await withdraw(tx, query, known)]
    })
  }

  /** Whether the store may have lost an envelope that went from this publisher to a hub. No partner can report those. */
  mayHaveLostForHub(publisher: string): Promise<boolean> {
    return this.options.writer.submit(async (tx) => {
      const routing = { from: [publisher], origin: publisher, topic: UNKNOWN_TOPIC }
      const recipients = mayHaveForgotten(tx) ? await possibleRecipients(tx, routing) : []
      return recipients.some((peer) => !tx.setup.peers.get(peer)?.gateway)
    })
  }

  /** Refuses from now on an envelope whose topic is unknown, and that may therefore arrive at any shard. */
  keepOut(query: EraseQuery): Promise<void> {
    return this.options.journaled.erase([query.digest], (tx) => keepOut(tx, query))
  }

  /**
   * Returns one answer for each request, which is undefined if the partner must repeat that request later. With
   * `isRecalled`, the partner is repeating its earlier requests for a restored store, and no rate limit applies.
   */
  takeRequests(from: string, requests: ErasureRequest[], isRecalled = false): Promise<(ErasureAnswer | undefined)[]> {
    const digests = requests.map(({ digest }) => digest)
    return this.options.journaled.erase(digests, async (tx) => {
      const { setup, edits } = tx
      const again = (isRecalled && tx.peer(from).isAwaited) || undefined
      let overLimit = 0
      const context: RequestContext = {
        again,
        isShardOf: (topic) => mayBeInShard(topic, this.options.index, setup.config.shards),
        mayBar: () => {
          if (!again && !this.#mayBar(tx, from)) overLimit++
          return overLimit === 0
        },
      }
      const answers = await takeRequests(tx, from, requests, context)
      if (overLimit === 0 || overLimit < requests.length || tx.edits > edits) return answers
      throw tooMany()
    })
  }

  /** Resolves once the data subject is erased in this shard, or with the reason why the gateway cannot confirm that. */
  async takeSubjectRequest(
    from: string,
    passed: PassedSubjectRequest,
    { isRecalled, operator }: { isRecalled?: boolean; operator?: Operator },
  ): Promise<string | undefined> {
    const { journaled, recovery } = this.options
    const { subject_request: request, data_subject, salt, since } = passed
    const disclosure = { data_subject, salt }
    await recovery.ready()
    const code = await journaled.erase([request.digest], async (tx) => {
      const { id: self, trust } = tx.setup
      const fault = attempt(
        () => checkUnrevoked('erasure', request, trust) && checkDisclosure(request, disclosure, trust),
      )
      if (fault instanceof Refusal) return fault.code
      // Such a request would bar data that has yet to be published.
      if (Date.parse(request.until) > tx.now + 2 * SKEW_MS) return 'clock-skew'
      const again = (isRecalled && tx.peer(from).isAwaited) || undefined
      const isLimited = from !== self && !again && !recordOfRequest(tx, request.digest)
      if (isLimited && !this.#mayBar(tx, from)) throw tooMany()
      // A partner that shows a lost request may have had it from here, so its confirmation is needed again.
      await eraseSubject(tx, { request, disclosure, by: again ? self : from, operator, again })
      return since !== undefined && Date.parse(since) <= (tx.shard.subjectsSince ?? 0)
        ? 'erasure-incomplete'
        : undefined
    })
    await journaled.finishSweeps()
    return code
  }

  async traceSubject(subject: string): Promise<SubjectPart> {
    await this.options.recovery.ready()
    return traceSubject(this.options.writer, subject)
  }

  progressOf(requestId: string): Promise<Progress | undefined> {
    const read = (tx: Transaction): Promise<Progress> | undefined => {
      const record = recordOfRequest(tx, requestId)
      return record && progressOf(tx, record)
    }
    return this.options.writer.submit(read, { digests: [requestId] })
  }

  /** The record that bars an unknown envelope is kept for ever, so each counts against the peer's limit on refusals. */
  #mayBar({ setup }: Transaction, peer: string): boolean {
    const allowance = this.#allowances.of(peer, setup.limits(setup.peer(peer)).refusals_per_second)
    if (allowance.left < 1) return false
    allowance.left--
    return true
  }
}

function tooMany(): Refusal {
  const advice = 'Too many of your requests are for envelopes that this gateway does not have. Slow down.'
  return new Refusal('too-many-refusals', advice, { retryAfter: 1 })
}
