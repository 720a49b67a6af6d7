// The half of admission that runs inside the commit: drop repeats, route, decide, stamp and store.

import { Refusal } from '../../base/refusal.js'
import { holds } from '../../chain/chain.js'
import type { Signer } from '../../chain/signer.js'
import type { Message } from '../../envelope/message.js'
import { trailTexts, type Withheld } from '../../evidence/entry.js'
import { loosensLabel, loosensParent, type Policy } from '../../sovereignty/policy.js'
import { arrivalsOf, type EnvelopeRow } from '../../store/envelopes.js'
import type { Release } from '../../store/feeds.js'
import { passageOf } from '../../terms/passage.js'
import { destinations, labelFor, noRoute, releaseBarrier } from '../../terms/terms.js'
import type { Peer } from '../setup.js'
import { policyOnRecord } from '../trace.js'
import type { Call, Inspected } from './inspect.js'

export type Outcome =
  | { status: 'accepted' | 'duplicate'; digest: string; released: string[]; withheld: Withheld[] }
  | { status: 'refused'; refusal: Refusal; withheld?: Withheld[] }

interface Plan {
  releaseTo: Peer[]
  withheld: Withheld[]
  /** Why it goes nowhere, if that is a refusal. */
  refusal?: Refusal
}

/** Writes an admission. A refusal writes nothing here. */
export function route(call: Call, inspected: Inspected, parent?: Policy): Outcome {
  const { message, verdict } = inspected
  const earlier = !verdict.fault || verdict.onlyLate ? call.core.store.envelopes.repeated(message, call.now) : undefined
  if (earlier) return repeat(call, inspected, earlier)
  const refusal = verdict.fault ?? loosened(call, message, parent)
  if (refusal) return { status: 'refused', refusal }

  const plan = planFor(call, message, [])
  if (plan.refusal) return { status: 'refused', refusal: plan.refusal, withheld: plan.withheld }
  record(call, inspected, plan)
  return {
    status: 'accepted',
    digest: message.digest,
    released: plan.releaseTo.map(({ id }) => id),
    withheld: plan.withheld,
  }
}

/** Our stamp on `message` for one destination. */
export function releaseOf(message: Message, to: Peer, signer: Signer, now: number): Release & { stamp: string } {
  const { text: stamp, signature } = message.nextStamp(signer, { at: now, to: to.id, toLocation: to.location })
  const stamps = [...message.stampTexts, stamp].join(',')
  return { to: to.id, toLocation: to.location, keyId: signer.keyId, signature, stamp, stamps }
}

function repeat(call: Call, inspected: Inspected, earlier: EnvelopeRow): Outcome {
  const { message, verdict, fingerprint } = inspected
  if (message.digest !== earlier.digest && fingerprint !== earlier.fingerprint) {
    const advice = 'This message id has been used for other content. Give each message its own id.'
    return {
      status: 'refused',
      refusal: new Refusal('id-conflict', advice, { path: message.format === 'myelin' ? 'id' : 'meta.message_id' }),
    }
  }
  const served = [...new Set(call.core.store.feeds.fatesOf([earlier.id]).map(({ peer }) => peer))]
  if (isReaddressed(call, message, served)) {
    const advice = 'This offer has gone to another addressee. Give the offer to each its own id.'
    return { status: 'refused', refusal: new Refusal('id-conflict', advice, { path: 'id' }) }
  }
  const path = pathOf(message)
  const before = arrivalsOf(earlier).find((arrival) => arrival.from === call.peer.id && arrival.path === path)
  if (before) return { status: 'duplicate', digest: earlier.digest, released: served, withheld: before.withheld }

  // By another path it may reach destinations that the first could not, and its own chain is evidence too.
  const plan = planFor(call, message, served)
  const barred = verdict.fault ?? loosened(call, message)
  if (!barred) record(call, inspected, plan, earlier)
  // Its sender must not take it for delivered while someone is still waiting for it.
  else if (plan.releaseTo.length > 0) return { status: 'refused', refusal: barred }
  return {
    status: 'duplicate',
    digest: earlier.digest,
    released: plan.releaseTo.map(({ id }) => id),
    withheld: plan.withheld,
  }
}

/** An offer's addressee is unsigned, so the same digest can come again for someone else. */
function isReaddressed({ setup, peer }: Call, message: Message, served: string[]): boolean {
  const passage = passageOf(message, peer.id, setup)
  if (!passage.addressee || served.length === 0) return false
  const { peers, relays } = passage.addressee
  return destinations(setup.terms, passage).length > 0 && ![...peers, ...relays].some((id) => served.includes(id))
}

function loosened({ core, peer }: Call, message: Message, knownParent?: Policy): Refusal | undefined {
  const label = labelFor(peer, message.topic)
  const parent = message.derivedFrom ? (knownParent ?? policyOnRecord(core.store, message.derivedFrom)) : undefined
  return (
    (label && loosensLabel(message.policy, message.ttlSeconds, label)) ??
    (parent && loosensParent(message.policy, parent))
  )
}

function planFor({ setup, peer, now }: Call, message: Message, served: string[]): Plan {
  const passage = passageOf(message, peer.id, setup)
  const routed = destinations(setup.terms, passage)
  const plan: Plan = { releaseTo: [], withheld: [], refusal: routed.length === 0 ? noRoute(passage) : undefined }
  for (const to of routed) {
    if (holds(message, to) || served.includes(to)) continue
    const barrier = releaseBarrier(setup.terms, passage, to, now)
    if (barrier) {
      plan.withheld.push({ peer: to, code: barrier.code })
      plan.refusal ??= withheldFrom(peer, to, barrier)
    } else plan.releaseTo.push(setup.peers.get(to) as Peer)
  }
  return plan.releaseTo.length > 0 ? { ...plan, refusal: undefined } : plan
}

/** An outside peer learns the code, and nothing about our other peers. */
function withheldFrom(sender: Peer, to: string, { code, message }: Refusal): Refusal {
  const outside =
    "The envelope's policy bars every destination that it is routed to. Ask the gateway's operator what they accept."
  return new Refusal(code, sender.vouched ? `Withheld from ${to}. ${message}` : outside)
}

function record(
  { core: { store }, peer, signer, now }: Call,
  { message, fingerprint }: Inspected,
  plan: Plan,
  earlier?: EnvelopeRow,
): void {
  const { withheld } = plan
  const releases = plan.releaseTo.map((to) => releaseOf(message, to, signer, now))
  const fields = {
    terms: store.ledger.termsHash,
    from: peer.id,
    withheld,
    repeat: earlier ? (true as const) : undefined,
  }
  const entry = store.ledger.append(now, 'admitted', fields, trailTexts(message, releases))

  const arrival = { from: peer.id, path: pathOf(message), entry: entry.seq, withheld }
  const body = releases.length > 0 ? message.contentText() : undefined
  if (earlier) store.envelopes.addArrival(earlier, arrival, body)
  else store.envelopes.add(message, fingerprint, arrival, body)
  for (const release of releases) store.feeds.append(earlier?.id ?? entry.seq, peer.id, entry, release)
  for (const { code } of withheld) store.counters.add('decision', `withheld ${code}`)
}

function pathOf({ hops }: Message): string {
  return hops.map(({ identity }) => identity).join(' ')
}
