// Verifies the chains of stamps in an admission or a refusal.

import type { JsonObject } from '../../base/json.js'
import { attempt, Refusal } from '../../base/refusal.js'
import { verifyChain } from '../../chain/verify.js'
import { readTrail } from '../../envelope/decode.js'
import { FORMATS } from '../../envelope/formats.js'
import { FORMAT_NAMES, type Trail } from '../../envelope/message.js'
import type { EntryOf } from '../../evidence/entry.js'
import type { Reason } from '../finding.js'
import type { Evidence } from './evidence.js'
import { type Stamp, stampsOf } from './facts.js'

/** The chain of an admission's first release, read early so that its signatures can be checked on another core. */
export interface ReadAhead {
  trail?: Trail
  /** How many of the chain's stamps are already known to have valid signatures. */
  signed?: number
}

export type Admission = EntryOf<'admitted' | 'restamped'>

export interface CheckedChain {
  trail: Trail
  stamps: Stamp[]
  authentic: boolean
  fault?: Reason
}

/** The chain of the first release, if `value` looks like an admission. `value` has not been validated yet. */
export function firstChainIn(value: JsonObject): Trail | undefined {
  const { type, signed_by, releases } = value
  const stamp: unknown = Array.isArray(releases) ? releases[0]?.stamp : undefined
  const isCheckable = FORMAT_NAMES.some((name) => name === value.format && !FORMATS[name].signsContent)
  if (type !== 'admitted' || !isCheckable || !Array.isArray(signed_by) || !stamp) return undefined
  const trail = attempt(() => readTrail(value as EntryOf<'admitted'>, [...signed_by, stamp]))
  return trail instanceof Refusal ? undefined : trail
}

/** Checks one chain for each release. If there is no release, checks the chain that the envelope arrived with. */
export function checkChains(entry: Admission, evidence: Evidence, ahead: ReadAhead): CheckedChain[] {
  const { signed_by, releases } = entry
  const chainOf = (release?: Admission['releases'][number]): Trail =>
    readTrail(entry, release ? [...signed_by, release.stamp] : signed_by)
  const first = checkChain(ahead.trail ?? chainOf(releases[0]), evidence, ahead.signed ?? 0)
  const shared = first.authentic ? signed_by.length : 0
  return [first, ...releases.slice(1).map((release) => checkChain(chainOf(release), evidence, shared))]
}

/** A stamp by a revoked key needs a witness, which may be in any file. So reconciliation checks that later. */
export function checkChain(trail: Trail, evidence: Evidence, alreadySigned: number): CheckedChain {
  const unwitnessed: [stamp: number, keyId: string][] = []
  const { authentic, fault, keys } = verifyChain(trail, evidence.trust, {
    alreadySigned,
    isWitnessedElsewhere(key, stamp) {
      unwitnessed.push([stamp, key.id])
      return true
    },
  })
  evidence.noteKeys(keys)
  const stamps = stampsOf(trail, keys)
  for (const [index, keyId] of unwitnessed) (stamps[index] as Stamp).revokedKey = keyId
  return { trail, stamps, authentic, fault }
}
