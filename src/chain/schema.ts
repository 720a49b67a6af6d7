// Building blocks for documents that people write (cards, settings) and that programs write (receipts, ledgers).
import * as z from 'zod'
import type { JsonObject } from '../base/json.js'
import { clip, invalidField, quote } from '../base/refusal.js'
import { didYouMean } from '../base/suggestion.js'
import { isExactTime } from '../base/time.js'
import { isPlace, notAPlace, tidyPlace } from '../sovereignty/places.js'
import { isResidency, notAResidency, tidyResidency } from '../sovereignty/residency.js'
import { SIGNATURE } from './ed25519.js'
import { IDENTITY, IDENTITY_PATTERN, NOT_AN_IDENTITY } from './identity.js'

const KINDS: Record<string, string> = {
  string: 'text, in quotes',
  number: 'a number, without quotes',
  int: 'a whole number',
  boolean: 'true or false, without quotes',
  array: 'a list, in square brackets',
  object: 'an object (in TOML, a table)',
  record: 'an object (in TOML, a table)',
}

/** Parses, or throws the first problem as `invalid-field`. */
export function parseWith<Schema extends z.ZodType>(schema: Schema, value: unknown): z.output<Schema> {
  // Parsing with options is slower, so a value is parsed with them only to describe its problem.
  const result = schema.safeParse(value)
  if (result.success) return result.data
  const { path, message } = firstIssue(schema.safeParse(value, { error: describe }).error ?? result.error)
  throw invalidField(path.map((step) => clip(String(step))).join('.'), message)
}

/** A misspelt name comes first, since it explains the rest. */
function firstIssue({ issues }: z.ZodError): { path: PropertyKey[]; message: string } {
  const issue = issues.find(({ code }) => code === 'unrecognized_keys') ?? (issues[0] as z.core.$ZodIssue)
  if (issue.code === 'unrecognized_keys')
    return { path: [...issue.path, ...issue.keys.slice(0, 1)], message: issue.message }
  return { path: issue.path, message: (issue.code === 'invalid_key' && issue.issues[0]?.message) || issue.message }
}

function describe(issue: z.core.$ZodRawIssue): string | undefined {
  if (issue.input === undefined) return 'is missing. Add it.'
  if (issue.code === 'invalid_type') return `must be ${KINDS[issue.expected] ?? issue.expected}.`
  if (issue.code === 'unrecognized_keys') return 'is not allowed here. Remove it.'
  if (issue.code === 'invalid_value') return `must be one of: ${issue.values.join(', ')}.`
  const unit = issue.origin === 'array' ? ' in length' : issue.origin === 'string' ? ' characters long' : ''
  if (issue.code === 'too_small') return `must be at least ${issue.minimum}${unit}.`
  if (issue.code === 'too_big') return `must be at most ${issue.maximum}${unit}.`
  return 'is not in the form that the docs give for it.'
}

/** Lower-cases the names of an object that a person typed. */
export function foldNames(value: unknown, context: z.RefinementCtx): unknown {
  if (typeof value !== 'object' || value === null || Array.isArray(value)) return value
  const folded = new Map<string, unknown>()
  for (const [name, member] of Object.entries(value)) {
    const lower = name.trim().toLowerCase()
    if (folded.has(lower)) context.addIssue({ code: 'custom', path: [name], message: 'is given twice. Keep one.' })
    folded.set(lower, member)
  }
  return Object.fromEntries(folded)
}

/** An object that a person wrote. Its names may be in any letter case, and an unknown name gets a suggestion. */
export function settings<Shape extends z.ZodRawShape>(
  shape: Shape,
  advise?: (given: JsonObject, name: string) => string | undefined,
): z.ZodType<z.output<z.ZodObject<Shape>>> {
  const error = (issue: z.core.$ZodRawIssue): string | undefined => {
    if (issue.code !== 'unrecognized_keys') return undefined
    const name = clip(String(issue.keys[0]))
    const names = Object.keys(shape)
    const advice = advise?.(issue.input as JsonObject, name) ?? didYouMean(name, names)
    return `is not a setting here. ${advice ?? `Remove it, or use one of: ${names.join(', ')}.`}`
  }
  return z.preprocess(foldNames, z.strictObject(shape, { error }))
}

/**
 * An array that stops at its first bad item. `z.array` would describe every bad item, which a hostile list could abuse.
 */
export function listOf<Item extends z.ZodType>(item: Item): z.ZodType<z.output<Item>[]> {
  return z.array(z.unknown()).transform((values, context) => {
    const items: z.output<Item>[] = []
    for (const [index, value] of values.entries()) {
      const result = item.safeParse(value)
      if (result.success) items.push(result.data)
      else {
        const issue = firstIssue(item.safeParse(value, { error: describe }).error ?? result.error)
        context.addIssue({ code: 'custom', path: [index, ...issue.path], message: issue.message })
        break
      }
    }
    return items
  })
}

const typedText = z.string().trim().toLowerCase()

export function typedWord<const Words extends readonly string[]>(words: Words): z.ZodType<Words[number]> {
  const error = ({ input }: z.core.$ZodRawIssue): string =>
    [`is ${quote(String(input))}.`, didYouMean(String(input), words), `It takes ${words.join(', ')}.`]
      .filter(Boolean)
      .join(' ')
  return typedText.pipe(z.enum(words, { error }))
}

/** A digest, or any other SHA-256 hash. */
export const HASH = /^[0-9a-f]{64}$/

export const identity = z.string().regex(IDENTITY, NOT_AN_IDENTITY)
export const place = z.string().refine(isPlace, { error: ({ input }) => notAPlace(String(input)) })
export const residency = z.string().refine(isResidency, { error: ({ input }) => notAResidency(String(input)) })
export const exactTime = z.string().refine(isExactTime, 'must be a real time, written as 2026-12-31T09:30:00.000Z.')
export const hash = z.string().regex(HASH, 'must be a SHA-256 hash: 64 hex digits.')
export const keyId = z.string().regex(/^[0-9a-f]{16}$/, 'must be 16 lower-case hex digits.')
export const signature = z.string().regex(SIGNATURE, 'must be 64 bytes in canonical padded base64.')
export const count = z.int().min(0)

export const typedIdentity = typedText.pipe(identity)
export const typedIdentityPattern = typedText.regex(IDENTITY_PATTERN, 'must be an identity, or a prefix such as acme.*')
export const typedPlace = z.string().transform(tidyPlace).pipe(place)
export const typedResidency = z.string().transform(tidyResidency).pipe(residency)
export const typedHash = typedText.pipe(hash)
