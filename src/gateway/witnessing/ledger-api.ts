// The API for witnessing and recovery that a gateway offers its partners. It is the same in this process and over HTTP,
// under /v1/witness.

import * as z from 'zod'
import { count, hash } from '../../chain/schema.js'
import { MAX_SHARDS } from '../../client/protocol.js'
import { noteText } from '../../evidence/checkpoint.js'
import { MAX_NOTE_LENGTH } from '../../evidence/note.js'
import type { WitnessAnswer } from '../../evidence/witness-protocol.js'
import { completeness, history, question, restore } from '../recovery/protocol.js'

/** Room for a signed note and a consistency proof of 63 hashes. */
export const MAX_REQUEST_LENGTH = MAX_NOTE_LENGTH + 4096
export const QUESTION_LENGTH = 1000

const shard = count.max(MAX_SHARDS - 1)
const request = z.string().max(MAX_REQUEST_LENGTH)
const positions = z.array(count).max(QUESTION_LENGTH)
const envelopes = z.array(z.object({ position: count, digest: hash, topic: z.string() })).max(QUESTION_LENGTH)
/** For a search: the part of the feed that a question covers, and whether there was nothing in it to ask about. */
const page = z.object({ after: count, before: count, urgent: z.boolean(), empty: z.boolean() }).optional()

export const OPERATIONS = {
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
   * for the requester's history.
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

export interface Witness {
  addCheckpoint(request: string): Promise<WitnessAnswer>
}

export type PartnerLedgerApi = Witness & { [Name in OperationName]: (message: Takes<Name>) => Promise<Gives<Name>> }
