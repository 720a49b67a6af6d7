import { invalidField, quote, Refusal, textOf } from '../base/refusal.js'
import { isInside } from './places.js'
import { intersection, isResidency, notAResidency, type Residency, tidyResidency } from './residency.js'

/** Each scale runs from lowest to highest. A reader's model ranks with the model class at the same index. */
export const CLASSIFICATIONS = ['public', 'internal', 'confidential', 'restricted'] as const
export const MODEL_CLASSES = ['none', 'local-only', 'frontier-ok'] as const
export const MODELS = ['none', 'local', 'frontier'] as const

export type Classification = (typeof CLASSIFICATIONS)[number]
export type ModelClass = (typeof MODEL_CLASSES)[number]
export type Model = (typeof MODELS)[number]

export const MAX_TTL_SECONDS = 4_294_967_295

/** The `expires_at` of a format that has no ttl. */
export const NEVER = Number.MAX_SAFE_INTEGER

interface Handling {
  classification: Classification
  residency: Residency
  model_class: ModelClass
}

/** The block that travels in a stamped envelope. */
export interface Sovereignty extends Handling {
  ttl_seconds: number
}

/** The policy in a form common to all formats, with the ttl turned into an expiry time. */
export interface Policy extends Handling {
  /** The first whole millisecond at which the envelope is expired. */
  expires_at: number
  /** The exact expiry, in decimal nanoseconds. */
  expires_ns?: string
}

/**
 * Validates a sovereignty block. `tidy` is for unsigned blocks, and accepts any letter case, spacing and order of
 * places.
 */
export function readSovereignty(block: { [Field in keyof Sovereignty]?: unknown }, tidy: boolean): Sovereignty {
  const classification = onScale(CLASSIFICATIONS, block.classification, 'sovereignty.classification', tidy)
  const written = textOf(block.residency)
  const residency = tidy ? tidyResidency(written) : written
  if (!isResidency(residency)) throw invalidField('sovereignty.residency', notAResidency(written))
  const model_class = onScale(MODEL_CLASSES, block.model_class, 'sovereignty.model_class', tidy)
  const ttl_seconds = block.ttl_seconds
  if (
    typeof ttl_seconds !== 'number' ||
    !Number.isInteger(ttl_seconds) ||
    ttl_seconds < 1 ||
    ttl_seconds > MAX_TTL_SECONDS
  )
    throw invalidField('sovereignty.ttl_seconds', `must be a whole number of seconds from 1 to ${MAX_TTL_SECONDS}.`)
  return { classification, residency, model_class, ttl_seconds }
}

export function onScale<T extends string>(scale: readonly T[], value: unknown, path: string, tidy: boolean): T {
  const written = textOf(value)
  const word = tidy ? written.trim().toLowerCase() : written
  const found = scale.find((step) => step === word)
  if (found) return found
  throw invalidField(path, `is ${written ? quote(written) : 'missing'}. Use one of: ${scale.join(', ')}.`)
}

export function policyOf(sovereignty: Sovereignty, publishedAtNs: string): Policy {
  const { classification, residency, model_class, ttl_seconds } = sovereignty
  const expiry = BigInt(publishedAtNs) + BigInt(ttl_seconds) * 1_000_000_000n
  const expires_at = Number((expiry + 999_999n) / 1_000_000n)
  return { classification, residency, model_class, expires_at, expires_ns: String(expiry) }
}

/** The refusal for a derivative whose policy is looser than its parent's. A later piece of a reply `mayOutlive` it. */
export function loosensParent(policy: Policy, parent: Policy, mayOutlive = false): Refusal | undefined {
  const outlives = parent.expires_ns !== undefined && BigInt(policy.expires_ns ?? 2n ** 64n) > BigInt(parent.expires_ns)
  const limit = (): string => `end by ${new Date(parent.expires_at).toISOString()}`
  return (
    loosens(policy, parent, 'its parent') ??
    (outlives && !mayOutlive ? loosened('ttl_seconds', 'its parent', limit()) : undefined)
  )
}

/**
 * The refusal for a policy that is looser than its label. If the format has no ttl, only the other fields are compared.
 */
export function loosensLabel(policy: Policy, ttlSeconds: number | undefined, label: Sovereignty): Refusal | undefined {
  const source = "the topic's label"
  const outlives = ttlSeconds !== undefined && ttlSeconds > label.ttl_seconds
  return (
    loosens(policy, label, source) ??
    (outlives ? loosened('ttl_seconds', source, `be at most ${label.ttl_seconds}`) : undefined)
  )
}

/** The stricter of each field. Throws if the residencies have no country in common. */
export function tightened(own: Sovereignty, bound: Sovereignty): Sovereignty {
  const residency = intersection(own.residency, bound.residency)
  if (!residency)
    throw new Refusal(
      'residency-violation',
      `No place lies inside both ${own.residency} and ${bound.residency}. Widen one.`,
    )
  return {
    classification: CLASSIFICATIONS.findLast(
      (step) => step === own.classification || step === bound.classification,
    ) as Classification,
    residency,
    model_class: MODEL_CLASSES.find((step) => step === own.model_class || step === bound.model_class) as ModelClass,
    ttl_seconds: Math.min(own.ttl_seconds, bound.ttl_seconds),
  }
}

function loosens(policy: Handling, bound: Handling, source: string): Refusal | undefined {
  if (CLASSIFICATIONS.indexOf(policy.classification) < CLASSIFICATIONS.indexOf(bound.classification))
    return loosened('classification', source, `be ${bound.classification} or higher`)
  if (!isInside(policy.residency, bound.residency))
    return loosened('residency', source, `lie inside ${bound.residency}`)
  if (MODEL_CLASSES.indexOf(policy.model_class) > MODEL_CLASSES.indexOf(bound.model_class))
    return loosened('model_class', source, `be ${bound.model_class} or lower`)
  return undefined
}

function loosened(field: keyof Sovereignty, source: string, demand: string): Refusal {
  const path = `sovereignty.${field}`
  return new Refusal('policy-loosened', `${path} is looser than ${source} allows. It must ${demand}.`, { path })
}
