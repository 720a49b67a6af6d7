// Stamps of revoked keys that their own chain does not witness. The rule itself is in chain/witness.ts.
import { signerOf } from '../../chain/chain.js'
import type { Key } from '../../chain/trust.js'
import { isBeforeRevocation, isWitness, type Witness } from '../../chain/witness.js'
import { type Arrival, type Stamp, subjectOf } from '../read/facts.js'
import { type History, hasArrived } from './history.js'
import { type Context, failArrival, type Remark } from './remark.js'

export function* revokedStampsWitnessed(history: History, context: Context): Generator<Remark> {
  for (const arrival of history.arrivals) {
    if (arrival.type === 'refused') continue
    const remarks = stampsIn(arrival).flatMap(
      (stamp) => (stamp.revokedKey && judge(stamp, arrival, history, context)) || [],
    )
    const remark = remarks.find(({ fault }) => fault) ?? remarks[0]
    if (remark) yield remark
  }
}

function judge(stamp: Stamp, arrival: Arrival, history: History, context: Context): Remark | undefined {
  const { evidence, ledgers } = context
  const key = evidence.trust.key(signerOf(stamp), stamp.revokedKey ?? '') as Key
  const holders = history.arrivals.filter((each) =>
    stampsIn(each).some(({ signature }) => signature === stamp.signature),
  )
  const witnesses = holders.flatMap((each) =>
    [ledgers.witnessOf(each) ?? [], receiptsFor(stamp, each, history, context)].flat(),
  )
  if (witnesses.some((witness) => isWitness(witness, key))) return undefined

  const index = arrival.stamps.includes(stamp) ? arrival.stamps.indexOf(stamp) : arrival.stamps.length
  const about = subjectOf(
    arrival,
    arrival.releases.find((release) => release.stamp === stamp),
  )
  const problem = `Stamp ${index} uses revoked key ${key.id}, and no other party's receipt or ledger has it before the revocation.`
  const wasTaken =
    arrival.gateway !== key.owner || history.legs.some((leg) => leg.arrival === arrival && hasArrived(leg))
  // A thief cannot put a stamp in a ledger that its owner goes on to sign with a good key.
  const isOwnWord = holders.some(
    (each) => each.gateway === key.owner && ledgers.isVouched(each) && (isBeforeRevocation(each.at, key) || !wasTaken),
  )
  if (!isOwnWord)
    return failArrival(
      arrival,
      { code: 'key-revoked', message: `${problem} Add their export, or a new one from ${key.owner}.`, stamp: index },
      about,
    )
  const notice = { code: 'own-word', message: `${problem} It stands on the word of ${key.owner}.` }
  return wasTaken ? { position: arrival, about, notice } : undefined
}

/** A receipt names a chain's last stamp, which signs all those before it. */
function receiptsFor(stamp: Stamp, arrival: Arrival, { answers }: History, { evidence }: Context): Witness[] {
  const isInEvery = arrival.stamps.some(({ signature }) => signature === stamp.signature)
  const lastSignatures = isInEvery ? arrival.releases.map((release) => release.stamp.signature) : [stamp.signature]
  return answers
    .filter(({ signature = '' }) => lastSignatures.includes(signature))
    .map(({ issuer, keyId, issuedAt }) => ({ key: evidence.trust.key(issuer, keyId) as Key, at: issuedAt }))
}

function stampsIn({ stamps, releases }: Arrival): Stamp[] {
  return [...stamps, ...releases.map(({ stamp }) => stamp)]
}
