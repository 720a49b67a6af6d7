// The members of a Myelin envelope, under each signing profile.
import * as z from 'zod'
import { exactInteger, isObject, type JsonObject } from '../../base/json.js'
import { clip, invalidField, Refusal } from '../../base/refusal.js'
import { parseTime } from '../../base/time.js'
import type { MyelinProfile } from '../../chain/cards.js'
import { count, listOf, parseWith, signature } from '../../chain/schema.js'
import { isPlace, notAPlace } from '../../sovereignty/places.js'

export const MAX_MYELIN_BYTES = 1_048_576

export interface MyelinSovereignty {
  classification: 'local' | 'federated' | 'public'
  data_residency: string
  max_hop: number
  frontier_ok: boolean
  model_class: 'local-only' | 'frontier' | 'any'
}

export interface MyelinStamp {
  method: 'ed25519' | 'hub-stamp'
  identity: string
  stamped_by?: string
  at: string
  signature: string
  role?: string
}

/** The members that a ledger keeps. */
export interface MyelinHeader {
  id: string
  source: string
  type: string
  timestamp: string
  sovereignty: MyelinSovereignty
}

export interface MyelinEnvelope extends MyelinHeader, JsonObject {
  payload: JsonObject
  signed_by?: MyelinStamp[]
  distribution_mode?: 'offer' | 'direct' | 'delegate'
  target_assistant?: string
  originator?: { identity: string; attribution: string }
  extensions?: JsonObject
}

const SEGMENT = '(?![^.]{64})[a-z](?:-?[a-z0-9])*'
const segments = (least: number, most = least): string => `${SEGMENT}(?:\\.${SEGMENT}){${least - 1},${most - 1}}`
const AGENT = `agent\\.${segments(3)}`
const KEYED = `(?:principal|hub)\\.${segments(1)}|stack\\.${segments(2)}|${AGENT}`
const did = (body: string): RegExp => new RegExp(`^did:mf:(?:${body})$`)
const LOOSE_DID = did('[a-z](?:[a-z0-9._]|-(?!-)){0,247}')

/** Any DID that the RFC allows, including those that have no key. */
export const RFC_DID = did(`${KEYED}|(?:surface|system)\\.${segments(1)}`)

/** The DIDs that may stamp. */
export const STAMPING_DID: Record<MyelinProfile, RegExp> = { 'v0.8': LOOSE_DID, 'rfc-0004': did(KEYED) }

const time = z
  .string()
  .refine((text) => !Number.isNaN(parseTime(text)), 'must be a real RFC 3339 time with upper-case T and Z.')
const object = z.custom<JsonObject>(isObject, { error: 'must be an object.' })

export const sovereigntySchema = z
  .strictObject({
    classification: z.enum(['local', 'federated', 'public']),
    data_residency: z.string().refine((text) => text.length === 2 && isPlace(text), {
      error: ({ input }) =>
        isPlace(String(input)) ? 'must be a country or EU in a Myelin envelope.' : notAPlace(String(input)),
    }),
    max_hop: count,
    frontier_ok: z.boolean(),
    model_class: z.enum(['local-only', 'frontier', 'any']),
  })
  .refine((block) => block.frontier_ok || block.model_class !== 'frontier', {
    path: ['model_class'],
    error: 'is frontier while frontier_ok is false, which no reader can satisfy. Change one.',
  })

export const headerSchema = z.strictObject({
  id: z.string().regex(/^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/i, 'must be a bare UUID.'),
  source: z
    .string()
    .regex(
      new RegExp(`^(?:did:mf:agent\\.)?${segments(3)}$`),
      'must be principal.stack.name, or that after did:mf:agent.',
    ),
  type: z.string().regex(new RegExp(`^${segments(2, 5)}$`), 'must be 2 to 5 lower-case segments joined by dots.'),
  timestamp: time,
  sovereignty: sovereigntySchema,
})

export function stampSchema(profile: MyelinProfile): z.ZodType<MyelinStamp> {
  const stamper = z
    .string()
    .regex(STAMPING_DID[profile], `must be a did:mf: identity that may stamp under profile ${profile}.`)
  return z
    .strictObject({
      method: z.enum(['ed25519', 'hub-stamp']),
      identity: stamper,
      stamped_by: stamper.optional(),
      at: time,
      signature,
      role: z.enum(['origin', 'transit', 'accountability', 'sovereignty', 'notary']).optional(),
    })
    .refine((stamp) => (stamp.method === 'hub-stamp') === (stamp.stamped_by !== undefined), {
      path: ['stamped_by'],
      error: 'belongs on a hub-stamp and on no other. Add or remove it.',
    })
}

function envelopeSchema(profile: MyelinProfile): z.ZodType {
  const rfc = profile === 'rfc-0004'
  return headerSchema
    .extend({
      payload: object,
      signed_by: listOf(stampSchema(profile)).optional(),
      requirements: listOf(
        z
          .string()
          .max(64)
          .regex(/^[a-z](?:-?[a-z0-9])*$/, 'must be a lower-case tag such as code-review.'),
      )
        .refine((tags) => tags.length <= 10, 'holds at most 10 tags.')
        .optional(),
      sovereignty_required: z.enum(['open', 'selective', 'strict', 'bidding']).optional(),
      deadline: time.optional(),
      distribution_mode: z.enum(['offer', 'direct', 'delegate']).optional(),
      target_assistant: z
        .string()
        .regex(rfc ? did(AGENT) : LOOSE_DID, "must be an agent's DID.")
        .optional(),
      originator: z
        .strictObject({
          // Under the RFC a malformed identity violates the originator binding, which `unboundOriginator` reports.
          identity: rfc ? z.string() : z.string().regex(LOOSE_DID, 'must be a did:mf: identity.'),
          attribution: z.enum(['adapter-resolved', 'federated', 'delegated']),
        })
        .optional(),
      spec_version: z.int().min(1).optional(),
      correlation_id: z.string().optional(),
      economics: object.optional(),
      extensions: object.optional(),
    })
    .refine(
      (envelope) => (envelope.distribution_mode ?? 'offer') === 'offer' || envelope.target_assistant !== undefined,
      {
        path: ['target_assistant'],
        error: 'is missing, and direct or delegated distribution needs it.',
      },
    )
}

const SCHEMAS: Record<MyelinProfile, z.ZodType> = {
  'v0.8': envelopeSchema('v0.8'),
  'rfc-0004': envelopeSchema('rfc-0004'),
}

/** Checks an envelope, and returns it with its stamps as an array. Its other values stay exactly as parsed. */
export function readMyelin(value: JsonObject, profile: MyelinProfile): MyelinEnvelope {
  const envelope = profile === 'v0.8' && isObject(value.signed_by) ? { ...value, signed_by: [value.signed_by] } : value
  // zod ignores this name, but JSON.parse makes it an ordinary member.
  if (Object.hasOwn(envelope, '__proto__')) throw invalidField('__proto__', 'is not allowed here. Remove it.')
  parseWith(SCHEMAS[profile], envelope)
  return envelope as MyelinEnvelope
}

/** The payload is signed as parsed. So this refuses a number that parsing would change. */
export function checkNumbers(longNumbers: string[]): void {
  for (const literal of longNumbers) {
    const value = Number(literal)
    if (!Number.isFinite(value))
      throw new Refusal('non-finite-number', `${clip(literal)} is too large for a double. Send it as a string.`)
    if (Math.abs(value) < 2 ** 53) continue
    const written = exactInteger(literal)
    const survives = /^-?\d+$/.test(literal)
      ? String(value) === literal
      : written === undefined || written === exactInteger(String(value))
    if (!survives)
      throw new Refusal('unsafe-number', `${clip(literal)} is past 2^53 and would be rounded. Send it as a string.`)
  }
}
