// The two lines that enclose a shard's entries in an export, and the file that proves one envelope.
import * as z from 'zod'
import { count, exactTime, hash, identity, keyId, place, signature } from '../chain/schema.js'
import { kept, termsEntrySchema } from './entry.js'
import { receiptSchema } from './receipt.js'

export const FORMAT_VERSION = 1

const version = z.literal(FORMAT_VERSION, 'is a version that this release does not know. Upgrade stampgate.')

export const openingSchema = z.strictObject({
  type: z.literal('export'),
  version,
  gateway: identity,
  shard: count,
  shards: z.int().min(1).max(1024),
  /** Every entry dated from `since` and before `until` is here. Without `since`, the ledger is whole from its start. */
  since: exactTime.optional(),
  until: exactTime,
  first_seq: count,
  prev: hash,
  /** The terms in force before the first entry. */
  terms: termsEntrySchema.optional(),
})

export const headSchema = z.strictObject({
  type: z.literal('head'),
  /** The hash of the opening line, which binds its range and terms. */
  opening: hash,
  shard: count,
  since: exactTime.optional(),
  until: exactTime,
  first_seq: count,
  last_seq: count,
  hash,
  by: identity,
  key_id: keyId,
  location: place,
  at: exactTime,
  signature,
})

export const proofSchema = z.strictObject({
  type: z.literal('proof'),
  version,
  ...kept,
  receipt: receiptSchema.optional(),
})

export type Opening = z.output<typeof openingSchema>
export type Head = z.output<typeof headSchema>
export type Proof = z.output<typeof proofSchema>
