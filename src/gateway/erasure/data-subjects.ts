// Traces and erases a data subject in every shard, for the operator and for partners.

import { sum } from '../../base/collections.js'
import { invalidField, Refusal } from '../../base/refusal.js'
import { isoTime } from '../../base/time.js'
import type { Setup } from '../../config/setup.js'
import { readDataSubjects, subjectsIn, tooManySubjects } from '../../envelope/data-subjects.js'
import {
  type ErasureAnswer,
  MAX_ERASURES,
  type PassedSubjectRequest,
  type SubjectProof,
} from '../../evidence/erasure.js'
import type { Operator } from '../../evidence/operator.js'
import { requestIdOf, requireRight, signSubjectRequest } from '../../evidence/subject-request.js'
import type { Exchange } from '../../store/records.js'
import type { Erasing } from './erasing.js'
import { currentSubjectRequest } from './requests.js'
import type { ErasureStatus } from './status.js'
import { combined } from './subject-index.js'
import { decryptDisclosure } from './subject-key.js'
import { confirmationsOf, mergeProgress, type Progress } from './subject-trace.js'

export interface SubjectTrace {
  data_subject: string
  /** How many envelopes about the person have their content stored here. */
  stored: number
  exchanges: (Omit<Exchange, 'first' | 'last' | 'publishedAt'> & { first: string; last: string })[]
  /** The peers that may have had data about the person in history that the store has lost. */
  forgotten: string[]
  requests: RequestTrace[]
}

export interface RequestTrace {
  request_id: string
  by: string
  /** Present at the gateway that made the request. */
  operator?: Operator
  published_until: string
  /** These two are absent until everything that the request covers has been erased here. */
  erased_at?: string
  proof?: SubjectProof
  holders: ErasureStatus[]
}

export class DataSubjects {
  constructor(
    private readonly setup: () => Setup,
    private readonly shards: { erasing: Erasing }[],
  ) {}

  /**
   * The proofs in this trace name the data subject. That reveals nothing, because the operator has just typed the name.
   */
  async trace(typed: string): Promise<SubjectTrace> {
    return (await this.#survey(this.#read(typed))).trace
  }

  async request(requestId: string): Promise<RequestTrace | undefined> {
    const progress = await this.#progress(requestId)
    return progress && this.#traceOf(progress)
  }

  /** Returns what the request covers. Unless it is `forced`, it throws if that is nothing, as after a typing error. */
  async erase(
    typed: string,
    operator: Operator,
    { isDryRun, isForced }: { isDryRun?: boolean; isForced?: boolean },
  ): Promise<SubjectTrace & { request?: RequestTrace }> {
    const [setup, data_subject] = [this.setup(), this.#read(typed)]
    requireRight(setup.id, data_subject, setup.trust)
    const { trace, now, latest } = await this.#survey(data_subject)
    if (!isForced && trace.exchanges.length + trace.forgotten.length + trace.requests.length === 0)
      throw new Refusal(
        'not-found',
        'No envelope here is about this data subject, so nothing was erased. Check the id. To refuse envelopes that may still be on their way, add --force.',
      )
    if (isDryRun) return trace
    // A publisher's clock may be ahead, and every gateway must erase what this one has seen.
    const until = isoTime(Math.max(now, latest))
    const disclosure = { data_subject, salt: Buffer.from(crypto.getRandomValues(new Uint8Array(16))).toString('hex') }
    const digest = requestIdOf({ by: setup.id, until }, disclosure)
    const request = signSubjectRequest({ digest, until }, setup.signer(now), now)
    await this.#each((shard) =>
      shard.takeSubjectRequest(setup.id, { subject_request: request, ...disclosure }, { operator }),
    )
    return { ...trace, request: await this.request(digest) }
  }

  /** Returns no answer if the partner must repeat the request later. */
  async take(from: string, passed: PassedSubjectRequest, isRecalled?: boolean): Promise<ErasureAnswer | undefined> {
    const { digest } = passed.subject_request
    const code = (await this.#each((shard) => shard.takeSubjectRequest(from, passed, { isRecalled }))).find(Boolean)
    if (code) return { digest, code, confirmations: [] }
    const progress = await this.#progress(digest)
    if (!progress?.isSwept) return undefined
    return { digest, confirmations: confirmationsOf(progress, this.setup()).slice(0, MAX_ERASURES.confirmations) }
  }

  #read(typed: string): string {
    const [subject, other] = subjectsIn(readDataSubjects(typed, 'data_subject').join(), this.setup().id)
    if (!subject || other) throw invalidField('data_subject', 'must be one id, such as P1001 or acme:P1001.')
    const tooLong = tooManySubjects([subject])
    if (tooLong) throw tooLong
    return subject
  }

  async #survey(data_subject: string): Promise<{ trace: SubjectTrace; now: number; latest: number }> {
    const parts = await this.#each((shard) => shard.traceSubject(data_subject))
    const requests: RequestTrace[] = []
    for (const id of new Set(parts.flatMap(({ requestIds }) => requestIds))) {
      const progress = await this.#progress(id)
      if (progress) requests.push(this.#traceOf(progress, true))
    }
    const exchanges = combined(parts.flatMap((part) => part.exchanges))
      .sort((a, b) => (a.peer === b.peer ? a.first - b.first : a.peer < b.peer ? -1 : 1))
      .map(({ first, last, publishedAt: _, ...rest }) => ({ ...rest, first: isoTime(first), last: isoTime(last) }))
    const forgotten = [...new Set(parts.flatMap((part) => part.forgotten))]
    return {
      trace: { data_subject, stored: sum(parts.map(({ stored }) => stored)), exchanges, forgotten, requests },
      now: Math.max(...parts.map(({ now }) => now)),
      latest: Math.max(...parts.map(({ latest }) => latest)),
    }
  }

  async #progress(requestId: string): Promise<Progress | undefined> {
    return mergeProgress(await this.#each((shard) => shard.progressOf(requestId)))
  }

  #traceOf(progress: Progress, discloses = false): RequestTrace {
    const [setup, { request, operator, holders, isSwept, at, encrypted }] = [this.setup(), progress]
    const trace = { request_id: request.digest, by: request.by, operator, published_until: request.until, holders }
    if (!isSwept) return trace
    const proof: SubjectProof = {
      type: 'subject-proof',
      request: currentSubjectRequest(request, setup, progress.now),
      confirmations: confirmationsOf(progress, setup),
      disclosure: discloses ? decryptDisclosure(setup, request.digest, encrypted) : undefined,
    }
    return { ...trace, erased_at: isoTime(at), proof }
  }

  #each<T>(call: (shard: Erasing) => Promise<T>): Promise<T[]> {
    return Promise.all(this.shards.map(({ erasing }) => call(erasing)))
  }
}
