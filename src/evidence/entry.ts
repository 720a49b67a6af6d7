// Ledger entries: their members, and how each is chained to the one before.

import * as z from 'zod'
import { sha256 } from '#primitives'
import { canonical, type JsonObject, joinCanonical } from '../base/json.js'
import { isoTime } from '../base/time.js'
import { documentSchema } from '../chain/document.js'
import { count, exactTime, hash, identity, listOf, signature } from '../chain/schema.js'
import { FORMAT_NAMES, type Trail } from '../envelope/message.js'
import { allowedBy, refusedBy } from '../terms/route-rules.js'
import { termsSchema } from '../terms/terms.js'
import { callFailure } from './call-failure.js'
import { noteText } from './checkpoint.js'
import { confirmationSchema, erasureRequestSchema } from './erasure.js'
import { operatorSchema } from './operator.js'
import { code, receiptSchema } from './receipt.js'
import { subjectRequestSchema } from './subject-request.js'

/** The `prev` of a ledger's first entry. */
export const GENESIS = '0'.repeat(64)

/** What a ledger keeps of an envelope. The reader for its format checks the header and the stamps. */
export const kept = {
  format: z.enum(FORMAT_NAMES),
  digest: hash,
  header: z.unknown(),
  signed_by: z.array(z.unknown()),
}

/** `discard` follows an operator's discard. `parked` is for an envelope that has no ttl and was parked for too long. */
const ERASURE_REASONS = ['expiry', 'retention', 'discard', 'parked', 'request'] as const

/**
 * How a witness classifies a checkpoint that does not extend the last one it saw. `restored` and `replaced` have a new
 * origin. `went-back` and `forked` have the same origin.
 */
const DIVERGENCES = ['restored', 'replaced', 'went-back', 'forked'] as const

const withheld = listOf(z.strictObject({ peer: identity, code }))
const digests = listOf(hash)
/** The entry is about one of a hub's work queues, and does not change what the hub as a whole has had or awaits. */
const in_queue = z.literal(true).optional()
/** Present if an operator caused the entry, and not a peer or the gateway itself. */
const operator = operatorSchema.optional()
/** Two publishers can sign the same header, so a digest names one envelope only together with its origin. */
const erasable = { digest: hash, origin: identity.optional() }
const decision = {
  ...kept,
  terms: hash,
  from: identity,
  sealed: z.literal(true).optional(),
  /** For a reply: the peer that its request came from, and the request's origin. */
  answers: z.strictObject({ asker: identity, origin: identity }).optional(),
  /** For a call on a route with rules. A reply repeats what allowed its request. */
  allowed_by: allowedBy.optional(),
  releases: listOf(z.strictObject({ to: identity, stamp: z.unknown() })),
}

function entryOf<Type extends string, Shape extends z.ZodRawShape>(type: Type, shape: Shape) {
  return z.strictObject({ type: z.literal(type), seq: count, at: exactTime, prev: hash, hash, ...shape })
}

export const termsEntrySchema = entryOf('terms', { terms: termsSchema })

export const entrySchema = z.discriminatedUnion('type', [
  termsEntrySchema,
  entryOf('admitted', { ...decision, withheld, repeat: z.literal(true).optional() }),
  entryOf('restamped', { ...decision, replaces: signature }),
  entryOf('refused', {
    from: identity,
    code,
    size: count,
    sealed: z.literal(true).optional(),
    withheld: withheld.optional(),
    refused_by: refusedBy.optional(),
    ...z.object(kept).partial().shape,
  }),
  entryOf('refused-many', { from: identity, codes: z.record(code, count) }),
  entryOf('receipt', { receipt: receiptSchema }),
  entryOf('delivered', { to: identity, via: code, digests, in_queue }),
  entryOf('parked', { to: identity, code, digests, in_queue }),
  entryOf('withheld', { to: identity, code, digests }),
  entryOf('redriven', { to: identity, digests, in_queue, operator }),
  entryOf('discarded', { to: identity, digests, in_queue, operator }),
  /** Only work queues still need these envelopes. Retention does not run until a later entry says that this has `ended`. */
  entryOf('kept', { digests, ended: z.literal(true).optional() }),
  /** A hub has first asked for an envelope by its digest or, with `whole`, has been sent every byte of its payload. */
  entryOf('fetched', { to: identity, digest: hash, whole: z.boolean() }),
  entryOf('call-failed', callFailure),
  /** A streamed reply is over, whether or not it was complete. `digest` is that of its request. */
  entryOf('streamed', { digest: hash, pieces: count, bytes: count }),
  entryOf('clock-reset', { confirmed_by: identity }),
  entryOf('restored', {
    backup_at: exactTime,
    kept_through: count,
    /** The last entry of the lost history, if it is known. It is entry `kept_through` itself if nothing was lost. */
    lost: z.strictObject({ through_seq: count, through_hash: hash }).optional(),
    /**
     * A checkpoint of the lost history, if the gateway learned of the loss when a partner showed it that checkpoint.
     */
    checkpoint: noteText.optional(),
    operator,
  }),
  entryOf('erased', {
    envelopes: listOf(
      z.strictObject({
        ...erasable,
        reason: z.enum(ERASURE_REASONS),
        undelivered: listOf(identity),
        /** Further hubs, at which only a work queue still waited. */
        in_queues: listOf(identity).optional(),
      }),
    ),
  }),
  entryOf('erasure-asked', {
    ...erasable,
    /** The entry repeats a request from history that the store has lost. */
    again: z.literal(true).optional(),
    /** The partner that showed the gateway its own earlier request. Who first asked for the erasure is unknown. */
    relearned_from: identity.optional(),
    /** The store has no record of the envelope, but may have lost one. */
    forgotten: z.literal(true).optional(),
    by: identity,
    operator,
    request: erasureRequestSchema.optional(),
    /** The entry is about this request if it has the request's digest, and otherwise about an envelope that it covers. */
    subject_request: subjectRequestSchema.optional(),
    passed_to: listOf(identity),
  }),
  entryOf('erasure-confirmed', { from: identity, confirmation: confirmationSchema }),
  entryOf('erasure-told', { ...erasable, to: identity }),
  entryOf('erasure-unconfirmed', { ...erasable, to: identity, code }),
  entryOf('cosigned', { log: identity, checkpoint: noteText }),
  /** `key` is a public witness's verifier key. A partner's key is on its card instead. */
  entryOf('witnessed', { by: z.string().max(255), key: z.string().max(320).optional(), checkpoint: noteText }),
  entryOf('diverged', { peer: identity, finding: z.enum(DIVERGENCES), held: noteText, shown: noteText }),
  entryOf('lost', { to: identity, digests }),
  /** The gateway has taken this version. A directory is recorded without its body. */
  entryOf('document', { document: documentSchema }),
  /** One root has signed two documents that cannot both be in its history. */
  entryOf('document-forked', { held: documentSchema, shown: documentSchema }),
  entryOf('pruned', { through_seq: count, through_hash: hash, operator }),
  /** Written just before an export, with the period that the operator asked for. */
  entryOf('exported', { operator: operatorSchema, since: exactTime.optional(), until: exactTime.optional() }),
  entryOf('clock-confirmed', { operator: operatorSchema }),
  entryOf('queue-deleted', { operator: operatorSchema, hub: identity, queue: z.string().max(255) }),
])

export type Entry = z.output<typeof entrySchema>
export type EntryOf<Type extends Entry['type']> = Extract<Entry, { type: Type }>
export type Withheld = z.output<typeof withheld>[number]

/**
 * Whether an entry triggers a new checkpoint. If cosignatures did, two idle gateways would keep each other writing. If an
 * export's own entry did, no export would be witnessed to its end.
 */
export function needsWitness(type: Entry['type']): boolean {
  return type !== 'cosigned' && type !== 'witnessed' && type !== 'exported'
}

/** An entry's own members, each as canonical text. */
export type EntryTexts = Record<string, string | undefined>

/** The members of an entry that its writer gives as values. */
export type EntryFields<Type extends Entry['type']> = Omit<
  EntryOf<Type>,
  | keyof LedgerPosition
  | 'type'
  | 'prev'
  | 'releases'
  | (Type extends 'admitted' | 'restamped' | 'refused' ? keyof typeof kept : never)
>

/** An entry's place in the chain. */
export interface LedgerPosition {
  seq: number
  at: number
  hash: string
}

/** Builds the entry that follows `previous`, as a line of an export. It modifies `members`. */
export function chainEntry(
  previous: LedgerPosition,
  at: number,
  type: Entry['type'],
  fields: JsonObject,
  members: EntryTexts = {},
): { position: LedgerPosition; line: string } {
  const seq = previous.seq + 1
  members.type = `"${type}"`
  members.seq = String(seq)
  members.at = `"${isoTime(at)}"`
  members.prev = `"${previous.hash}"`
  for (const name in fields)
    members[name] = typeof fields[name] === 'object' ? canonical(fields[name]) : JSON.stringify(fields[name])
  const text = joinCanonical(members)
  const sum = sha256(text)
  return { position: { seq, at, hash: sum }, line: `${text.slice(0, -1)},"hash":"${sum}"}` }
}

export function hashOfEntry(entry: JsonObject): string {
  return sha256(canonical({ ...entry, hash: undefined }))
}

/** The members that describe an envelope, and the stamps that released it. */
export function trailTexts(trail: Trail, releases?: { to: string; stamp: string }[]): EntryTexts {
  return {
    format: `"${trail.format}"`,
    digest: `"${trail.digest}"`,
    header: trail.headerText,
    signed_by: `[${trail.stampTexts.join(',')}]`,
    releases: releases && `[${releases.map(({ to, stamp }) => `{"stamp":${stamp},"to":"${to}"}`).join(',')}]`,
  }
}
