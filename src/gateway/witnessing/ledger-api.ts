// What one gateway offers a linked one about ledgers. It is the same in this process and over HTTP, under /v1/witness.

import * as z from 'zod'
import { count, hash } from '../../chain/schema.js'
import { MAX_SHARDS } from '../../client/protocol.js'
import { noteText } from '../../evidence/checkpoint.js'
import { MAX_NOTE_LENGTH } from '../../evidence/note.js'
import type { WitnessAnswer } from '../../evidence/witness-protocol.js'
import { completeness, history, question, restore } from '../recovery/protocol.js'

/** A note, and 63 hashes before it. */
export const MAX_REQUEST_LENGTH = MAX_NOTE_LENGTH + 4096
export const QUESTION_LENGTH = 1000

const shard = count.max(MAX_SHARDS - 1)
const request = z.string().max(MAX_REQUEST_LENGTH)
const positions = z.array(count).max(QUESTION_LENGTH)
const envelopes = z.array(z.object({ position: count, digest: hash, topic: z.string() })).max(QUESTION_LENGTH)
/** For a search: the part of the feed that a question covers, and whether there was nothing in it to ask about. */
const page = z.object({ after: count, before: count, urgent: z.boolean(), empty: z.boolean() }).optional()

export const OPERATIONS = {
  /** The last checkpoint of this shard of the caller's that the callee has cosigned. */
  held: { takes: z.object({ shard }), gives: z.object({ checkpoint: noteText.optional() }) },
  /**
   * The `add-checkpoint` that the callee would make of the caller. `old` is the size that the caller holds, and `again`
   * asks for one that has been cosigned already. Without `news`, a cosignature would tell the callee nothing.
   * `recovers` says that the caller has the feature `recovery`, and `held` is its answer to that call. With `recovery`,
   * the callee has been restored and is waiting for the caller's history. `routine` marks a scheduled round, in which
   * the callee may offer nothing if it has had no traffic with the caller since the caller last cosigned.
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
  /** The caller's answer to that request. */
  cosignature: {
    takes: z.object({ shard, request, status: z.int().min(200).max(599), body: z.string().max(MAX_NOTE_LENGTH) }),
    gives: z.object({}),
  },
  /** Some envelopes that the caller has signed for. Without `page` or envelopes, there is nothing to ask. */
  question: { takes: z.object({ shard, probe: z.boolean() }), gives: z.object({ envelopes, page }) },
  /** Those of them that the caller lacks. If the next question is `urgent`, new envelopes should wait for it. */
  answer: { takes: z.object({ shard, page, positions }), gives: z.object({ urgent: z.boolean() }) },
  /** Questions went unanswered and new envelopes have gone since, so all are to be asked about. */
  search: { takes: z.object({ shard }), gives: z.object({ urgent: z.boolean() }) },
  /** Which of these the callee lacks. */
  lacking: { takes: z.object({ envelopes }), gives: z.object({ positions }) },
  /** A page of what has passed between the callee and the caller, which has been restored, and how complete that is. */
  history: {
    takes: z.object({ shard, after: count, since: z.number() }),
    gives: z.object({ history, completeness, next: z.object({ shard, after: count }).optional() }),
  },
  /** Such a page for the callee, which has been restored. The last names the restores that are now answered. */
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
