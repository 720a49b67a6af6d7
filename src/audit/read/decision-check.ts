// Turns one admission or refusal into a verdict, and into the facts that reconciliation needs.

import { merged } from '../../base/collections.js'
import type { Hop } from '../../chain/chain.js'
import { placeAt } from '../../chain/whereabouts.js'
import { callRoleOf } from '../../envelope/call.js'
import { FORMATS } from '../../envelope/formats.js'
import type { Trail } from '../../envelope/message.js'
import type { EntryOf } from '../../evidence/entry.js'
import { isInside } from '../../sovereignty/places.js'
import { labelFor, peerIn, type RoutingContext, type Terms } from '../../terms/terms.js'
import type { Notice, Reason, Verdict } from '../finding.js'
import { callEntryOf, hasCallRoutes, isTakenAsCall, requestOf } from './call-facts.js'
import { againstTerms, handedAbroad, heldAbroad, isStranded, misattributed, misdated } from './decision-rules.js'
import { type Admission, type CheckedChain, checkChain, checkChains, type ReadAhead } from './entry-chains.js'
import type { EntryContext } from './evidence.js'
import { type Arrival, headerOf, type Release, type Stamp, subjectOf } from './facts.js'
import { falsePlace, locationIn, stalePlace } from './places.js'

export function checkAdmission(entry: Admission, context: EntryContext, ahead: ReadAhead): Verdict {
  const { evidence, terms } = context
  const chains = checkChains(entry, evidence, ahead)
  const first = chains[0] as CheckedChain
  const type = entry.type === 'admitted' && entry.repeat ? 'repeat' : entry.type
  const arrival = arrivalOf(type, entry, first, context)
  arrival.authentic = chains.every(({ authentic }) => authentic)

  const role = callRoleOf(first.trail)
  const routing = routingOf(entry, first.trail)
  if (role && isTakenAsCall(entry, routing, terms))
    routing.call = merged(role === 'reply' ? { role, asker: '', origin: '', ...entry.answers } : { role }, {
      allowedBy: entry.allowed_by,
    })
  let failed: { fault: Reason; release?: Release } | undefined
  let notice: Notice | undefined
  for (const [index, { trail, stamps, fault: chainFault }] of chains.entries()) {
    const release = releaseOf(entry.releases[index]?.to, stamps[entry.signed_by.length], terms)
    const placing = release?.location && { peer: release.to, stated: release.location, at: release.stamp.at }
    const misplaced = placing ? falsePlace(placing, evidence.trust, trail.policy.residency) : undefined
    const fault =
      chainFault ??
      misattributed(arrival, release) ??
      misdated(arrival, release) ??
      heldAbroad(arrival, evidence.trust) ??
      misplaced ??
      (terms && release && againstTerms(terms, routing, arrival, trail, release))
    if (fault) failed ??= { fault, release }
    if (placing) notice ??= stalePlace(placing, evidence.trust)
    if (!release) continue
    const location = misplaced ? placeAt(evidence.trust.keys(release.to), release.stamp.at) : release.location
    arrival.releases.push({ ...release, location, fault: fault?.code })
  }
  arrival.fault = failed?.fault.code
  if (type !== 'restamped' && terms && isStranded(terms, routing, arrival, first.trail)) arrival.stranded = true

  evidence.addArrival(arrival, first.trail.derivedFrom)
  if (role) {
    const call = {
      role,
      request: requestOf(role, first.trail),
      isCall: Boolean(routing.call),
      answers: entry.answers,
      tool: entry.allowed_by?.tool,
    }
    evidence.addCallFact(callEntryOf(arrival, call))
  }
  const about = subjectOf(arrival, failed?.release ?? arrival.releases[0])
  return { authentic: arrival.authentic, fault: failed?.fault, notice: failed ? undefined : notice, about }
}

/** A refusal is not a breach. But the gateway did receive the content, as did every party in the chain of stamps. */
export function checkRefusal(entry: EntryOf<'refused'>, trail: Trail, context: EntryContext): Verdict {
  const { evidence } = context
  const chain = checkChain(trail, evidence, 0)
  const arrival = arrivalOf('refused', entry, chain, context)
  const fault = chain.authentic ? (heldAbroad(arrival, evidence.trust) ?? handedAbroad(arrival)) : chain.fault
  evidence.addArrival({ ...arrival, code: entry.code, fault: fault?.code })
  const role = callRoleOf(trail)
  if (role && hasCallRoutes(context.terms))
    evidence.addCallFact({
      ...callEntryOf(arrival, { role, request: requestOf(role, trail), isCall: true }),
      code: entry.code,
    })

  const { residency } = trail.policy
  const origin = chain.stamps[0]?.location
  const notice: Notice | undefined =
    !fault && origin && !isInside(origin, residency)
      ? {
          code: 'refused-abroad',
          message: `Refused on arrival, but it was made in ${origin}, outside its residency ${residency}.`,
        }
      : undefined
  return { authentic: chain.authentic, fault, notice, about: subjectOf(arrival) }
}

function arrivalOf(
  type: Arrival['type'],
  entry: Admission | EntryOf<'refused'>,
  { trail, stamps, authentic }: CheckedChain,
  { evidence, recorded, terms }: EntryContext,
): Arrival {
  const { part, line, gateway, seq, at } = recorded
  const cameWith = entry.signed_by?.length ?? 0
  const withheld = entry.type === 'restamped' ? [] : (entry.withheld ?? [])
  const { signsContent, maySeal } = FORMATS[trail.format]
  if (signsContent) evidence.uncheckable++
  return {
    type,
    part,
    line,
    gateway,
    seq,
    at,
    digest: trail.digest,
    header: headerOf(trail),
    from: entry.from,
    place: stamps[cameWith]?.location ?? placeAt(evidence.trust.keys(gateway), at),
    stamps: stamps.slice(0, cameWith),
    releases: [],
    withheld: withheld.map((each) => ({ ...each, location: locationIn(terms, each.peer) })),
    authentic,
    sealed: maySeal ? entry.sealed : undefined,
    purpose: terms && purposeOf(entry, trail.topic, terms),
  }
}

/** A reply whose sender has no label with a purpose has the purpose of its request. */
function purposeOf(entry: Admission | EntryOf<'refused'>, topic: string, terms: Terms): string | undefined {
  const statedFor = (id = ''): string | undefined => {
    const peer = peerIn(terms, id)
    return peer && labelFor(peer, topic)?.purpose
  }
  return statedFor(entry.from) ?? ('answers' in entry ? statedFor(entry.answers?.asker) : undefined)
}

function releaseOf(to?: string, stamp?: Stamp, terms?: Terms): Release | undefined {
  return to && stamp ? { to, stamp, location: stamp.toLocation ?? locationIn(terms, to) } : undefined
}

function routingOf({ from }: Admission, { format, topic, policy, hops }: Trail): RoutingContext {
  return { from, origin: (hops[0] as Hop).identity, format, topic, policy, call: undefined }
}
