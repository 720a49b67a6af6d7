// A greeting is a gateway's signed statement of its identity and location. It is the response to an empty batch.
import * as z from 'zod'
import { attempt, Refusal } from '../base/refusal.js'
import { isoTime, SKEW_MS } from '../base/time.js'
import { exactTime, identity, keyId, listOf, parseWith } from '../chain/schema.js'
import type { Signer } from '../chain/signer.js'
import { isCurrent, type Key, type Trust } from '../chain/trust.js'
import { checkStatement, type Statement, signStatement, statementFields } from './statement.js'

/** How often a link asks its partner for a greeting. */
export const GREETING_MS = 20_000

/** A link sends this header when it asks for a greeting. It promises to ask again within that many seconds. */
export const GREETS_EVERY = 'stampgate-greets-every'

/** The feature of a gateway that helps a partner to recover from a restore, and reads an erasure request's `origin`. */
export const RECOVERY = 'recovery'

/** The feature of a gateway or a subscriber that can pass on or give a reply in several pieces. */
export const STREAMS = 'streams'

/** The feature of a gateway that takes requests to erase a data subject. */
export const DATA_SUBJECTS = 'data-subjects'

/** The feature of a gateway that takes files. A Worker without a bucket lacks it. */
export const FILES = 'files'

/** What this release can do that an earlier one cannot. */
export const FEATURES = [RECOVERY, STREAMS, DATA_SUBJECTS]

export const features = z.array(z.string().max(64)).max(64)

/** Identifies a gateway's store. It changes whenever the store may have lost history, and may change at other times. */
export const storeToken = z.string().regex(/^[\w.-]{1,128}$/)

const VALID_FOR_MS = 60_000

/** Unknown members are allowed, so that a later release can add some. The signature covers them too. */
const greetingSchema = z.looseObject({
  ...statementFields,
  until: exactTime,
  to: identity,
  known_keys: listOf(keyId),
  /** Changes whenever the gateway starts, and so whenever it may have a different store. */
  run: z.string().max(64).optional(),
  features: features.optional(),
  store: storeToken.optional(),
  /** Changes whenever the gateway holds other signed documents. Its size does not depend on theirs. */
  documents: z.string().max(64).optional(),
})

export type Greeting = Statement & { to: string; until: string; known_keys: string[] } & Instance

interface Instance {
  features?: string[]
  run?: string
  store?: string
  documents?: string
}

export function signGreeting(signer: Signer, to: string, trust: Trust, now: number, instance?: Instance): Greeting {
  const changes = trust.liveKeys(signer.id, now).map((key) => (key.id === signer.keyId ? key.notAfter : key.notBefore))
  const until = isoTime(Math.min(now + VALID_FOR_MS, ...changes.filter((time) => time > now)))
  const known_keys = trust.liveKeys(to, now).map(({ id }) => id)
  return signStatement('greeting', { to, until, known_keys, features: FEATURES, ...instance }, signer, now)
}

export function readGreeting(value: unknown): Greeting {
  const greeting = attempt(() => parseWith(greetingSchema, value))
  if (greeting instanceof Refusal) throw invalid('cannot be read. Check that the URL is that of a gateway.')
  return greeting
}

/** Checks that `by` has just signed this for `to`, with a key that is current on its card. */
export function checkGreeting(greeting: Greeting, by: string, to: string, trust: Trust, now: number): Key {
  if (greeting.by !== by || greeting.to !== to) throw invalid(`is not by ${by} for ${to}. Check the URL.`)
  const key = checkStatement('greeting', greeting, trust)
  const at = Date.parse(greeting.at)
  // Allow more skew ahead. A greeting from the future cannot be a replay, and a sender whose clock has stepped back
  // must still be able to deliver what it had stamped.
  if (at < now - SKEW_MS || at > now + 2 * SKEW_MS)
    throw new Refusal(
      'clock-skew',
      `The clock of ${by} reads ${greeting.at}, and ours ${isoTime(now)}: over 300 s apart. Set the clocks right.`,
    )
  if (!isCurrent(key, Math.max(at, now)))
    throw invalid(`is signed with key ${key.id}, which is revoked or retired. Get a new card.`)
  return key
}

function invalid(problem: string): Refusal {
  return new Refusal('greeting-invalid', `The answer to our greeting ${problem}`)
}
