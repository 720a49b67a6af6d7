// What two gateways ask of each other, apart from admitting envelopes. The same interface is implemented by this gateway
// for its partners, by an HTTP transport, and in part by a WebSocket transport.

import * as z from 'zod'
import { count, hash } from '../../chain/schema.js'
import { type BatchAnswer, MAX_SHARDS } from '../../client/protocol.js'
import { failureNotices, readNotices } from '../../evidence/call-failure.js'
import { noteText } from '../../evidence/checkpoint.js'
import { anyErasureRequest, erasureAnswers, erasureRequests, MAX_ERASURES } from '../../evidence/erasure.js'
import { MAX_NOTE_LENGTH } from '../../evidence/note.js'
import type { WitnessAnswer } from '../../evidence/witness-protocol.js'
import { completeness, history, question, restore } from './history.js'

/** Room for a signed note and a consistency proof of 63 hashes. */
export const MAX_REQUEST_LENGTH = MAX_NOTE_LENGTH + 4096
export const QUESTION_LENGTH = 1000

const shard = count.max(MAX_SHARDS - 1)
const request = z.string().max(MAX_REQUEST_LENGTH)
const positions = z.array(count).max(QUESTION_LENGTH)
const envelopes = z.array(z.object({ position: count, digest: hash, topic: z.string() })).max(QUESTION_LENGTH)
/** For a search: the part of the feed that a question covers, and whether there was nothing in it to ask about. */
const page = z.object({ after: count, before: count, urgent: z.boolean(), empty: z.boolean() }).optional()

const noticeState = z.enum(['queued', 'parked'])

export const OPERATIONS = {
  /** Carries out the erasure requests that the requester is entitled to make, and returns an answer to each. */
  erase: { path: '/v1/erasures', takes: erasureRequests, gives: erasureAnswers },
  /**
   * Records the requester's answers to the last page of erasure requests, and returns the next page. It is for the
   * requests that this gateway has no link or socket to send.
   */
  notices: {
    path: '/v1/erasures/fetch',
    takes: z.object({ shard, state: noticeState, after: count, answers: erasureAnswers.shape.answers }),
    gives: z.object({ requests: z.array(anyErasureRequest).max(MAX_ERASURES.requests), last: count.optional() }),
  },
  /** Reports that these calls, whose requests passed between the two gateways, have ended without their whole reply. */
  fail: { path: '/v1/call-failures', takes: failureNotices, gives: z.undefined() },

  /** Reports how much the callers have read of replies that this gateway is streaming to the requester. */
  read: { path: '/v1/call-reads', takes: readNotices, gives: z.undefined() },
  /** Returns the last checkpoint of the requester's shard that this gateway has cosigned. */
  held: { takes: z.object({ shard }), gives: z.object({ checkpoint: noteText.optional() }) },
  /**
   * Returns the `add-checkpoint` request that this gateway would send to the requester.
   *
   * `old` is the size that the requester last cosigned. `again` asks for a checkpoint even if it is already cosigned.
   * `routine` marks a scheduled round, in which this gateway may offer nothing to a requester that it has had no
   * traffic with. `recovers` says that the requester has the feature `recovery`, and `held` is its result of `held`.
   *
   * `news` says that this gateway wants the cosignature back. `recovery` says that it has been restored and is waiting
   * for the requester's history. `notices` says which erasure requests the requester should fetch.
   */
  offer: {
    takes: z.object({
      shard,
      old: count.optional(),
      again: z.boolean().optional(),
      routine: z.boolean().optional(),
      recovers: z.boolean().optional(),
      held: noteText.optional(),
    }),
    gives: z.object({
      shards: z.int().min(1).max(MAX_SHARDS),
      searching: z.boolean(),
      request: request.optional(),
      news: z.boolean().optional(),
      recovery: question.optional(),
      notices: z.array(noticeState).max(2).optional(),
    }),
  },
  /** Delivers the requester's answer to an offered `add-checkpoint` request. */
  cosignature: {
    takes: z.object({ shard, request, status: z.int().min(200).max(599), body: z.string().max(MAX_NOTE_LENGTH) }),
    gives: z.object({}),
  },
  /**
   * Returns some envelopes that the requester has signed for. With no `page` and no envelopes, there is nothing to ask.
   */
  question: { takes: z.object({ shard, probe: z.boolean() }), gives: z.object({ envelopes, page }) },
  /**
   * Reports which of those envelopes the requester lacks. If the next question is `urgent`, new envelopes should wait.
   */
  answer: { takes: z.object({ shard, page, positions }), gives: z.object({ urgent: z.boolean() }) },
  /** Starts a search of the whole feed, because questions went unanswered and new envelopes have been sent since. */
  search: { takes: z.object({ shard }), gives: z.object({ urgent: z.boolean() }) },
  /** Returns the positions of those envelopes that this gateway lacks. */
  lacking: { takes: z.object({ envelopes }), gives: z.object({ positions }) },
  /**
   * For a restored requester: returns a page of what has passed between the two gateways, and how complete that history
   * is.
   */
  history: {
    takes: z.object({ shard, after: count, since: z.number() }),
    gives: z.object({ history, completeness, next: z.object({ shard, after: count }).optional() }),
  },
  /**
   * Delivers such a page to this gateway, after its own restore. The last page names the restores that are now
   * answered.
   */
  recall: {
    takes: z.object({ history, answered: z.array(z.object({ shard, restore, completeness })).max(MAX_SHARDS) }),
    gives: z.object({}),
  },
}

export type OperationName = keyof typeof OPERATIONS
export type Takes<Name extends OperationName> = z.output<(typeof OPERATIONS)[Name]['takes']>
export type Gives<Name extends OperationName> = z.output<(typeof OPERATIONS)[Name]['gives']>

export const OPERATION_NAMES = Object.keys(OPERATIONS) as OperationName[]

/** The operations without a path of their own are those of witnessing and recovery. */
export function pathOf(name: OperationName): string {
  const operation = OPERATIONS[name]
  return 'path' in operation ? operation.path : `/v1/witness/${name}`
}

export interface Witness {
  addCheckpoint(request: string): Promise<WitnessAnswer>
}

export type PartnerApi = Witness & { [Name in OperationName]: (message: Takes<Name>) => Promise<Gives<Name>> }

/** This gateway, as one partner may use it. */
export interface OwnApi extends PartnerApi {
  /** Resolves once the envelopes are committed or refused. `forStore` is the store that the sender meant them for. */
  admit(
    envelopes: { index: number; body: string; encoding: 'json'; streams?: boolean }[],
    forStore?: string,
  ): Promise<BatchAnswer>
}
