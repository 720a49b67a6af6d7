// The one verifier, for gateways, clients and auditors alike. Each list of checks yields its faults in the order
// that docs/wire-format.md gives.

import type { Code } from '../base/codes.js'
import { Refusal } from '../base/refusal.js'
import { isoTime, SKEW_MS } from '../base/time.js'
import { expiry, outsideResidency } from '../sovereignty/decide.js'
import { isInside } from '../sovereignty/places.js'
import { type Chain, type Hop, holds, MAX_STAMPS, type Receiver, signerOf } from './chain.js'
import { isValidAt, type Key, type Trust } from './trust.js'
import { vouchingProblem } from './vouching.js'
import { newestBegun } from './whereabouts.js'
import { isWitness } from './witness.js'

export interface VerifyOptions {
  /** Adds the checks on live traffic. Without it no clock is read. */
  receiver?: Receiver
  /** How many stamps at the start have signatures that the caller has just made or checked. */
  alreadySigned?: number
  /** Decides on a stamp by a revoked key that no later stamp witnesses. Supply it if you have other evidence. */
  isWitnessedElsewhere?(key: Key, stamp: number): boolean
}

export interface Verdict {
  authentic: boolean
  /** The first check that failed. */
  fault?: Refusal
  /** True if there are faults and all are about timing. A gateway can then still recognise a repeated envelope. */
  onlyLate: boolean
  /** The key of each stamp, if the cards have it. */
  keys: (Key | undefined)[]
}

const TIMING = new Set(['expired', 'clock-skew', 'at-outside-freshness'])

export function verifyChain(chain: Chain, trust: Trust, options: VerifyOptions = {}): Verdict {
  const keys = chain.hops.length > MAX_STAMPS ? [] : chain.hops.map((_, index) => keyOf(chain, index, trust))
  const forged = addFaults([], forgeries(chain, keys, trust, options))
  const breached = addFaults(forged, breaches(chain, keys as Key[]))
  const faults = addFaults(
    breached,
    options.receiver ? arrivalFaults(chain, keys as Key[], trust, options.receiver) : [],
  )
  return {
    authentic: forged.length === 0,
    fault: faults[0],
    onlyLate: faults.length > 0 && faults.every(isTiming),
    keys,
  }
}

/** Checking stops at the first fault that is not about timing, so each step may rely on the steps before it. */
function addFaults(earlier: Refusal[], step: Iterable<Refusal>): Refusal[] {
  if (!earlier.every(isTiming)) return earlier
  const faults = [...earlier]
  for (const fault of step) {
    faults.push(fault)
    if (!isTiming(fault)) break
  }
  return faults
}

function isTiming({ code }: Refusal): boolean {
  return TIMING.has(code)
}

/** One stamp's signature, as a job for another thread. */
export type SignatureCheck = [publicKey: string, message: Uint8Array, signature: string]

export type CheckSignatures = (checks: SignatureCheck[]) => Promise<boolean[]>

/**
 * Computes each chain's `alreadySigned` with `check`. The verifier checks again any signature that was not confirmed.
 */
export async function countSigned(
  chains: (Chain | undefined)[],
  trust: Trust,
  check: CheckSignatures,
): Promise<number[]> {
  const checks = chains.map((chain) => (chain && chain.hops.length <= MAX_STAMPS ? signatureChecks(chain, trust) : []))
  const passed = await check(checks.flat())
  let end = 0
  return checks.map(({ length }) => {
    let signed = 0
    while (signed < length && passed[end + signed]) signed++
    end += length
    return signed
  })
}

function signatureChecks(chain: Chain, trust: Trust): SignatureCheck[] {
  const checks: SignatureCheck[] = []
  for (const [index, hop] of chain.hops.entries()) {
    const key = keyOf(chain, index, trust)
    if (!key || !chain.signedBytes) break
    checks.push([key.publicKey, chain.signedBytes(index), hop.signature])
  }
  return checks
}

function keyOf(chain: Chain, index: number, trust: Trust): Key | undefined {
  const hop = chain.hops[index] as Hop
  if (hop.keyId !== undefined) return trust.key(signerOf(hop), hop.keyId)
  const all = trust.keys(signerOf(hop))
  const valid = all.filter((key) => isValidAt(key, hop.at))
  const bytes = valid.length > 1 ? chain.signedBytes?.(index) : undefined
  const signed = bytes && valid.find((key) => key.verify(bytes, hop.signature))
  const unrevoked = valid.filter((key) => key.revokedAt === undefined)
  return signed ?? newestBegun(unrevoked, hop.at) ?? valid[0] ?? all[0]
}

function* forgeries(chain: Chain, keys: Verdict['keys'], trust: Trust, options: VerifyOptions): Generator<Refusal> {
  const { hops } = chain
  if (hops.length === 0)
    yield new Refusal('chain-empty', 'The envelope has no stamp. Sign it with a key that has a card here.')
  if (hops.length > MAX_STAMPS) yield tooLong()

  for (const [index, hop] of hops.entries()) {
    const signer = signerOf(hop)
    const key = keys[index]
    if (!key) return yield missingKey(`Stamp ${index}`, signer, hop.keyId, trust, index)
    const unvouched = hop.stampedBy && vouchingProblem(hop, signer, trust)
    if (unvouched) yield at(index, 'untrusted-hub', unvouched)
    if (!isValidAt(key, hop.at))
      yield at(
        index,
        'key-not-valid',
        `is dated ${isoTime(hop.at)}, outside the life of key ${key.id}. Sign with a current key.`,
      )
    if (key.revokedAt !== undefined && !isWitnessed(hops, keys, index) && !options.isWitnessedElsewhere?.(key, index))
      yield at(
        index,
        'key-revoked',
        `uses revoked key ${key.id}, and nobody else witnessed it in time. Sign with a current key.`,
      )
    const stated = hop.stampedBy ? hop.toLocation : hop.location
    if (stated !== undefined && stated !== key.location)
      yield at(
        index,
        'location-mismatch',
        `places ${signer} in ${stated}, but its key is bound to ${key.location}. A move needs a new key.`,
      )
    if (
      index >= (options.alreadySigned ?? 0) &&
      chain.signedBytes &&
      !key.verify(chain.signedBytes(index), hop.signature)
    )
      yield at(
        index,
        'stamp-signature-invalid',
        'does not match the envelope: something changed after it was signed. Get the original.',
      )
    if (chain.publishedAt !== undefined) yield* brokenLinks(hops, index, chain.publishedAt)
  }

  const own = chain.rules?.authentic?.()
  if (own) yield own
}

function isWitnessed(hops: Hop[], keys: Verdict['keys'], stamp: number): boolean {
  return keys.some(
    (key, later) => later > stamp && key && isWitness({ key, at: (hops[later] as Hop).at }, keys[stamp] as Key),
  )
}

function* brokenLinks(hops: Hop[], index: number, publishedAt: number): Generator<Refusal> {
  const hop = hops[index] as Hop
  const previous = hops[index - 1]
  if (previous && previous.to !== hop.identity)
    yield at(
      index,
      'chain-broken',
      `is by ${hop.identity}, but the envelope was handed to ${previous.to}. Only that holder may stamp next.`,
    )
  if (hop.stampedBy && hop.to !== hop.stampedBy)
    yield at(index, 'chain-broken', `is vouched for by ${hop.stampedBy}, so it must be addressed to that gateway.`)
  if (hops.findIndex(({ identity }) => identity === hop.identity) < index)
    yield at(index, 'chain-loop', `is the second by ${hop.identity}. Publish a derivative to send content back.`)
  const earliest = Math.max(previous?.at ?? publishedAt, publishedAt)
  if (hop.at < earliest - SKEW_MS) {
    const event = earliest === publishedAt ? 'publication' : 'the stamp before it'
    yield at(
      index,
      'clock-skew',
      `is dated ${isoTime(hop.at)}, over 300 s before ${event} at ${isoTime(earliest)}. Set the clocks right.`,
    )
  }
}

function* breaches(chain: Chain, keys: Key[]): Generator<Refusal> {
  const own = chain.rules?.compliant?.()
  if (own) yield own
  const { residency, expires_at } = chain.policy
  for (const [index, hop] of chain.hops.entries()) {
    const location = hop.location ?? (keys[index] as Key).location
    const advice = `outside the residency ${residency}. Only holders inside it may have this envelope.`
    if (!isInside(location, residency)) yield at(index, 'residency-violation', `was made in ${location}, ${advice}`)
    if (hop.toLocation && !isInside(hop.toLocation, residency))
      yield at(index, 'residency-violation', `hands it to ${hop.to} in ${hop.toLocation}, ${advice}`)
    if (hop.at >= expires_at)
      yield at(index, 'expired', `is dated after the envelope expired, at ${isoTime(expires_at)}. Publish a new one.`)
  }
}

function* arrivalFaults(chain: Chain, keys: Key[], trust: Trust, receiver: Receiver): Generator<Refusal> {
  const { hops, policy, publishedAt } = chain
  const lastIndex = hops.length - 1
  const last = hops[lastIndex] as Hop
  if ((last.to !== undefined || receiver.senderIsGateway) && last.identity !== receiver.sender)
    yield at(
      lastIndex,
      'wrong-sender',
      `is by ${last.identity}, but ${receiver.sender} sent it. Add your own stamp first.`,
    )
  if (last.to !== undefined && last.to !== receiver.id)
    yield at(lastIndex, 'wrong-recipient', `is addressed to ${last.to}. Address it to ${receiver.id}.`)
  if (holds(chain, receiver.id)) {
    const index = hops.findIndex(({ identity }) => identity === receiver.id)
    yield at(
      index,
      'chain-loop',
      `shows that ${receiver.id} has held it already. Publish a derivative to send content back.`,
    )
  }
  if (receiver.forwards && hops.length === MAX_STAMPS) yield tooLong()

  // Only a forwarder refuses every revoked key. A subscriber reads what its gateway admitted earlier, and that
  // gateway's stamp has already been checked as the witness.
  const revoked = receiver.forwards ? keys.findIndex((key) => key.revokedAt !== undefined) : -1
  if (revoked >= 0) yield at(revoked, 'key-revoked', 'uses a revoked key. Sign with a current key.')
  yield* chain.rules?.arrival?.(receiver, trust) ?? []

  const horizon = receiver.now + SKEW_MS
  const ahead = hops.findIndex((hop) => hop.at > horizon)
  if (ahead >= 0) yield at(ahead, 'clock-skew', `is dated ${aheadOf(receiver, (hops[ahead] as Hop).at)}`)
  // Each gap between stamps may be within the skew, and yet the forwarder's own stamp be too far before publication.
  if (receiver.forwards && publishedAt !== undefined && publishedAt > horizon)
    yield new Refusal('clock-skew', `The envelope is published at ${aheadOf(receiver, publishedAt)}`, {
      path: 'meta.published_at_ns',
    })
  const late = expiry(policy, receiver.now)
  if (late) yield late
  const abroad = receiver.location && outsideResidency(policy, receiver.location)
  if (abroad) yield abroad
}

function aheadOf({ now }: Receiver, time: number): string {
  return `${isoTime(time)}, over 300 s ahead of the receiver's clock, which reads ${isoTime(now)}. Set the clocks right.`
}

function at(stamp: number, code: Code, problem: string): Refusal {
  return new Refusal(code, `Stamp ${stamp} ${problem}`, { stamp })
}

/** For a signature whose key is not in `trust`. `what` names the signed thing, to begin a sentence. */
export function missingKey(
  what: string,
  signer: string,
  keyId: string | undefined,
  trust: Trust,
  stamp?: number,
): Refusal {
  const [code, problem]: [Code, string] = trust.card(signer)
    ? ['unknown-key', `uses key ${keyId}, which is not on the card of ${signer}. Get its newest card.`]
    : ['unknown-principal', `is signed by ${signer}, which has no card in the keys folder. Add its card there.`]
  return new Refusal(code, `${what} ${problem}`, { stamp, signer })
}

export function tooLong(): Refusal {
  return new Refusal(
    'chain-too-long',
    `A chain holds at most ${MAX_STAMPS} stamps. Send the envelope by a shorter path.`,
  )
}
