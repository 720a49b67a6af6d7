// Looks in the ledgers for witnesses of signatures by revoked keys. The rule itself is in chain/witness.ts.

import { SKEW_MS } from '../../base/time.js'
import { signerOf } from '../../chain/chain.js'
import type { Key } from '../../chain/trust.js'
import { isBeforeRevocation, isWitness, type Witness } from '../../chain/witness.js'
import { type Doubt, type Notice, type Remark, shortfall } from '../finding.js'
import { type Arrival, type Recorded, type Release, type Stamp, subjectOf } from '../read/facts.js'
import { type Context, failArrival } from './context.js'
import { arrivalsAt, type History, hasArrived, isAdmission } from './history.js'
import type { Ledgers } from './ledgers.js'

/** Checks the stamps by revoked keys that no later stamp in their chain witnesses. */
export function* revokedStampsWitnessed(history: History, context: Context): Generator<Remark | Doubt> {
  for (const arrival of history.arrivals) {
    if (arrival.type === 'refused') continue
    const found = stampsIn(arrival).flatMap(
      (stamp) => (stamp.revokedKey && judge(stamp, arrival, history, context)) || [],
    )
    const mostSevere = found.find((each) => 'fault' in each) ?? found.find((each) => 'isShortfall' in each) ?? found[0]
    if (mostSevere) yield mostSevere
  }
}

function judge(stamp: Stamp, arrival: Arrival, history: History, context: Context): Remark | Doubt | undefined {
  const { evidence, ledgers } = context
  const key = evidence.trust.key(signerOf(stamp), stamp.revokedKey ?? '') as Key
  const holders = history.arrivals.filter((each) =>
    stampsIn(each).some(({ signature }) => signature === stamp.signature),
  )
  const witnesses = holders.flatMap((each) =>
    [witnessOf(each, ledgers) ?? [], receiptsFor(stamp, each, history, context)].flat(),
  )
  if (witnesses.some((witness) => isWitness(witness, key))) return undefined
  if (holders.some((holder) => wasCosignedBefore(holder, key, ledgers))) return undefined
  const lacksOnlyValidHead = (holder: Arrival): boolean =>
    awaitsVouching(holder, key, ledgers) &&
    (holder.gateway !== key.owner || !hasWitnessWithoutExport(stamp, holder, context))
  if (holders.some(lacksOnlyValidHead)) return undefined

  const index = arrival.stamps.includes(stamp) ? arrival.stamps.indexOf(stamp) : arrival.stamps.length
  const release = arrival.releases.find((each) => each.stamp === stamp)
  const about = subjectOf(arrival, release)
  const problem = `Stamp ${index} uses revoked key ${key.id}, and no other party's receipt or ledger has it before the revocation.`
  const wasTaken =
    arrival.gateway !== key.owner || history.legs.some((leg) => leg.arrival === arrival && hasArrived(leg))
  // A thief cannot add a stamp to a ledger that its owner later signs with a valid key.
  const isSelfAttested = holders.some(
    (each) => each.gateway === key.owner && isVouched(each, ledgers) && (isBeforeRevocation(each.at, key) || !wasTaken),
  )
  const cut = isSelfAttested ? undefined : cutOffWitness(stamp, key, arrival, history, context)
  if (cut) return witnessMissing(key, cut)
  if (!isSelfAttested)
    return failArrival(
      arrival,
      { code: 'key-revoked', message: `${problem} Add their export, or a new one from ${key.owner}.`, stamp: index },
      about,
    )
  const notice: Notice = {
    code: 'own-word',
    message: `${problem} Only the ledger of ${key.owner} shows that it is older.`,
  }
  return wasTaken ? { position: arrival, about, notice } : undefined
}

/** Whether an entry shows that a statement in it was signed before its key's revocation, or would with a valid head. */
export function wasHeldInTime(entry: Recorded, revoked: Key, ledgers: Ledgers): boolean {
  if (awaitsVouching(entry, revoked, ledgers) || wasCosignedBefore(entry, revoked, ledgers)) return true
  const holder = witnessOf(entry, ledgers)
  return holder !== undefined && isWitness(holder, revoked)
}

/** Whether anything other than a revoked key vouches for the entry. */
export function isVouched(entry: Recorded, ledgers: Ledgers): boolean {
  return entry.seq <= (ledgers.runOf(entry)?.vouchedThrough ?? -1)
}

/**
 * Whether an entry is dated before a key's revocation, but lacks an export head under a valid key. An honest export
 * gets into that state when its key is revoked later. So it is reported as `head-unvouched`, and not as a forgery.
 */
function awaitsVouching(entry: Recorded, revoked: Key, ledgers: Ledgers): boolean {
  return ledgers.runOf(entry) !== undefined && !isVouched(entry, ledgers) && isBeforeRevocation(entry.at, revoked)
}

/** Whether another party had cosigned a checkpoint over an entry before a key was revoked. */
function wasCosignedBefore(entry: Recorded, revoked: Key, ledgers: Ledgers): boolean {
  return entry.seq <= (ledgers.runOf(entry)?.witnessing.before(revoked)?.seq ?? -1)
}

/** Treats an entry as its gateway's testimony that it had seen something by the entry's date. */
function witnessOf(entry: Recorded, ledgers: Ledgers): Witness | undefined {
  return isVouched(entry, ledgers) ? { key: { owner: entry.gateway }, at: entry.at } : undefined
}

export function witnessMissing({ id, owner }: Key, gateway: string): Doubt {
  return shortfall(
    'witness-missing',
    `${owner} has withdrawn its key ${id}. Nothing here shows that its signatures are older than that, and the export of ${gateway} leaves out the time that may show it. Ask for an export of all its records.`,
  )
}

/** A gateway on the stamp's path whose export leaves out some of the time in which it could have witnessed it. */
function cutOffWitness(
  stamp: Stamp,
  key: Key,
  arrival: Arrival,
  history: History,
  context: Context,
): string | undefined {
  if (arrival.stamps.includes(stamp) && wasAdmittedEarlier(arrival, history, context)) return arrival.gateway
  if (!isBeforeRevocation(stamp.at, key)) return undefined
  const path = [arrival.gateway, ...stampsIn(arrival).flatMap((each) => [signerOf(each), each.to ?? []].flat())]
  return path.find((gateway) => context.ledgers.isCutWithin(gateway, stamp.at - SKEW_MS, key.revokedAt as number))
}

/** Whether the stamp was released to a gateway that could witness it, but whose ledger was not given. */
function hasWitnessWithoutExport(stamp: Stamp, arrival: Arrival, { evidence, ledgers }: Context): boolean {
  return releasesWith(stamp, arrival).some(({ to }) => evidence.gateways.has(to) && !ledgers.isGiven(to))
}

function releasesWith({ signature }: Stamp, { stamps, releases }: Arrival): Release[] {
  const isInEvery = stamps.some((stamp) => stamp.signature === signature)
  return releases.filter(({ stamp }) => isInEvery || stamp.signature === signature)
}

/**
 * Whether a restamped envelope was admitted before the exports begin. Only the entry of that admission witnesses its
 * stamps.
 */
function wasAdmittedEarlier(arrival: Arrival, history: History, { ledgers }: Context): boolean {
  const { type, gateway, stamps, at } = arrival
  return (
    type === 'restamped' &&
    !arrivalsAt(history, gateway).some(isAdmission) &&
    !ledgers.covers(gateway, (stamps.at(-1)?.at ?? at) - SKEW_MS, at)
  )
}

/** A receipt names a chain's last stamp, which signs all those before it. */
function receiptsFor(stamp: Stamp, arrival: Arrival, { answers }: History, { evidence }: Context): Witness[] {
  const lastSignatures = releasesWith(stamp, arrival).map((release) => release.stamp.signature)
  return answers
    .filter(({ signature = '' }) => lastSignatures.includes(signature))
    .map(({ issuer, keyId, issuedAt }) => ({ key: evidence.trust.key(issuer, keyId) as Key, at: issuedAt }))
}

function stampsIn({ stamps, releases }: Arrival): Stamp[] {
  return [...stamps, ...releases.map(({ stamp }) => stamp)]
}
