// The opening line and the signed head that enclose a shard's entries in an export, and the proof of one envelope.

import * as z from 'zod'
import type { JsonObject } from '../base/json.js'
import { documentSchema } from '../chain/document.js'
import { count, exactTime, hash, identity, listOf } from '../chain/schema.js'
import { hasRules } from '../terms/route-rules.js'
import { noteText } from './checkpoint.js'
import { type Entry, entrySchema, kept, termsEntrySchema } from './entry.js'
import { type Confirmation, confirmationSchema, hasLongList, MAX_ERASURES } from './erasure.js'
import { code, receiptSchema } from './receipt.js'
import { statementFields } from './statement.js'
import { subjectRequestSchema } from './subject-request.js'

/** The version of a proof, and of an export that uses nothing from version 3. Release 0.2.0 can check both. */
export const FORMAT_VERSION = 2

/**
 * The version of an export whose opening line has `open`, `restored_later` or `refused_by`, or that has an entry for
 * which `needsVersion3` is true.
 */
export const CARRYING_VERSION = 3

/** Whether an entry has a type or member that release 0.2.0 does not know. Its audit would report that entry as forged. */
export function needsVersion3(entry: Entry): boolean {
  if (entry.type === 'kept' || entry.type === 'fetched' || 'in_queue' in entry || 'operator' in entry) return true
  if (entry.type === 'streamed' || 'stage' in entry || 'allowed_by' in entry || 'refused_by' in entry) return true
  if ('header' in entry && /^stampgate\.reply\.\w{64}\./.test(String((entry.header as JsonObject).message_id)))
    return true
  if (entry.type === 'document' || entry.type === 'document-forked') return true
  if (entry.type === 'terms')
    return (
      entry.terms.peers.some(({ removed }) => removed) ||
      entry.terms.routes.some(hasRules) ||
      entry.terms.peers.some(({ labels }) => labels.some((label) => label.purpose || label.require_data_subject))
    )
  if (entry.type === 'erased') return entry.envelopes.some(({ origin }) => origin !== undefined)
  if (entry.type === 'restored') return entry.checkpoint !== undefined
  if (entry.type === 'erasure-confirmed' && hasLongList(entry.confirmation)) return true
  const added = ['origin', 'through', 'again', 'relearned_from', 'forgotten', 'subject_request', 'of_subject']
  const parts = [entry, 'request' in entry && entry.request, 'confirmation' in entry && entry.confirmation]
  return entry.type.startsWith('erasure-') && parts.some((part) => part && added.some((member) => member in part))
}

export const MAX_LATER_RESTORES = 4

/** How many earlier exports one export can be tied to by consistency proofs. */
export const MAX_TIES = 64

const version = z.literal(
  [1, FORMAT_VERSION, CARRYING_VERSION],
  'is a version that this release does not know. Upgrade stampgate.',
)
const hashes = z.array(hash).max(64)

const openErasureSchema = z.strictObject({
  digest: hash,
  origin: identity.optional(),
  by: identity,
  at: exactTime,
  subject_request: subjectRequestSchema.optional(),
  /** The peers that had not answered. `code` says why a peer cannot. */
  awaited: listOf(z.strictObject({ to: identity, code: code.optional() })),
  /** Every confirmation that the gateway had when it made the export, including those that came after the period. */
  confirmations: listOf(confirmationSchema),
})

const openWorkSchema = z.strictObject({
  /** The envelopes that were queued or parked before the first entry, with the peers that they waited for. */
  deliveries: listOf(
    z.strictObject({
      digest: hash,
      origin: identity.optional(),
      to: listOf(identity),
      call: z.literal(true).optional(),
    }),
  ),
  /** The erasures that a gateway had yet to confirm at the start of the period, or at its end. */
  erasures: listOf(openErasureSchema),
  /** How many more were open at the start than the lists have room for. */
  unlisted: z.strictObject({ deliveries: count, erasures: count }),
  /** How many envelopes from before the first entry had their content stored past its deadline during the period. */
  overdue: count,
})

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
  /** The tree just before the first entry. Absent if that entry starts a new tree. */
  tree: z.strictObject({ origin: z.string().max(320), size: count, frontier: hashes }).optional(),
  /** A checkpoint of the tree that has the last entry, at its size when the export was made. */
  checkpoint: noteText.optional(),
  /** Consistency proofs to `checkpoint`, from the tree's size at the end of this export and of earlier exports. */
  ties: z
    .array(z.strictObject({ size: count, hashes }))
    .max(1 + MAX_TIES)
    .optional(),
  open: openWorkSchema.optional(),
  /** The newest signed cards that the gateway held when it made the export, and when it took each. */
  documents: listOf(z.strictObject({ document: documentSchema, at: exactTime })).optional(),
  /** The `restored` entries after the last entry that put some of the period in doubt. */
  restored_later: z.array(entrySchema).max(MAX_LATER_RESTORES).optional(),
  /** The witnesses that refuse this ledger, because they have cosigned a history that it lacks. */
  refused_by: listOf(z.string().max(255)).optional(),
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
  ...statementFields,
})

export const proofSchema = z.strictObject({
  type: z.literal('proof'),
  version,
  ...kept,
  receipt: receiptSchema.optional(),
  /** For an erasure on request: the recipient's confirmation, and then those of the gateways that it names. */
  confirmations: z
    .array(confirmationSchema)
    .max(1 + MAX_ERASURES.onward)
    .optional(),
  /** Proves that a checkpoint covers the entry that admitted the envelope or made this chain's last stamp. */
  inclusion: z.strictObject({ entry: entrySchema, index: count, hashes, checkpoint: noteText }).optional(),
})

export type Opening = z.output<typeof openingSchema>
export type OpenWork = z.output<typeof openWorkSchema>
export type OpenErasure = z.output<typeof openErasureSchema>
export type Head = z.output<typeof headSchema>
export type Proof = z.output<typeof proofSchema>

/** Adds to the proof of a release to `peer` that peer's confirmation, and those of the gateways downstream of it. */
export function withConfirmations(proof: Proof, peer: string, all: Confirmation[]): Proof {
  const own = all.find(({ by }) => by === peer)
  if (!own) return proof
  const onward = all.filter((each) => each !== own && own.onward.confirmed.includes(each.by))
  return { ...proof, confirmations: [own, ...onward] }
}
