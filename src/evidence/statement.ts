// Signs and verifies receipts, greetings, export heads, and erasure requests and confirmations. A gateway signs the
// object without its `signature`, under a different domain prefix for each kind.

import { utf8 } from '#primitives'
import { merged } from '../base/collections.js'
import { canonical, type JsonObject } from '../base/json.js'
import { Refusal } from '../base/refusal.js'
import { isoTime } from '../base/time.js'
import { exactTime, identity, keyId, place, signature } from '../chain/schema.js'
import type { Signer } from '../chain/signer.js'
import { isValidAt, type Key, type Trust } from '../chain/trust.js'
import { missingKey } from '../chain/verify.js'

type Kind = 'receipt' | 'head' | 'greeting' | 'erasure' | 'confirmation'

/** The members that every statement has, for its schema. */
export const statementFields = { by: identity, key_id: keyId, location: place, at: exactTime, signature }

export interface Statement {
  by: string
  key_id: string
  location: string
  at: string
  signature: string
}

export function signStatement<Body extends object>(
  kind: Kind,
  body: Body,
  signer: Signer,
  now: number,
): Body & Statement {
  const unsigned = merged(body, { by: signer.id, key_id: signer.keyId, location: signer.location, at: isoTime(now) })
  return Object.assign(unsigned, { signature: signer.sign(bytesToSign(kind, unsigned)) })
}

/** Verifies a statement, and returns the key that signed it. It does not check whether that key is revoked. */
export function checkStatement(kind: Kind, statement: Statement, trust: Trust): Key {
  const { by, key_id, location, at } = statement
  const key = trust.key(by, key_id)
  if (!key) throw missingKey(`The ${kind}`, by, key_id, trust)
  if (!key.verify(bytesToSign(kind, statement), statement.signature))
    throw new Refusal(`${kind}-invalid`, `The ${kind} does not match the signature of ${by}. Get the original.`)
  if (!isValidAt(key, Date.parse(at)))
    throw new Refusal('key-not-valid', `The ${kind} is dated ${at}, outside the life of key ${key_id}. Ask ${by} why.`)
  if (location !== key.location)
    throw new Refusal(
      'location-mismatch',
      `The ${kind} places ${by} in ${location}, but its key is bound to ${key.location}. Ask ${by} why.`,
    )
  return key
}

/** Like `checkStatement`, but refuses a revoked key. Use it where no witness can show when the statement was signed. */
export function checkUnrevoked(kind: Kind, statement: Statement, trust: Trust): Key {
  const key = checkStatement(kind, statement, trust)
  if (key.revokedAt === undefined) return key
  throw new Refusal(
    'key-revoked',
    `The ${kind} uses revoked key ${key.id}. Check the ledger exports instead, which date it.`,
  )
}

function bytesToSign(kind: Kind, statement: object): Uint8Array {
  // If the top-level members are already sorted, `canonical` need not sort a receipt's long list of entries.
  const names = Object.keys(statement).filter((name) => name !== 'signature')
  const ordered = Object.fromEntries(names.sort().map((name) => [name, (statement as JsonObject)[name]]))
  return utf8(`stampgate-${kind}-v1\0${canonical(ordered)}`)
}
