// The half of admission that runs inside the commit: drop repeats, route, decide, stamp and store.
import { Refusal } from '../../base/refusal.js'
import { type Hop, holds, signerOf } from '../../chain/chain.js'
import type { Message } from '../../envelope/message.js'
import { trailTexts, type Withheld } from '../../evidence/entry.js'
import { loosensLabel, loosensParent, type Policy } from '../../sovereignty/policy.js'
import { type Arrival, copyRecord, type EnvelopeRecord, type FeedItem, REPEAT_WINDOW_MS } from '../../store/records.js'
import { passageOf } from '../../terms/passage.js'
import { destinations, labelFor, noRoute, releaseBarrier } from '../../terms/terms.js'
import type { Draft } from '../commit/draft.js'
import { appendItem } from '../commit/items.js'
import type { Peer } from '../setup.js'
import type { Call, Inspected } from './inspect.js'

export type Outcome =
  | { status: 'accepted' | 'duplicate'; digest: string; released: string[]; withheld: Withheld[] }
  | { status: 'refused'; refusal: Refusal; withheld?: Withheld[] }

interface Plan {
  releaseTo: Peer[]
  withheld: Withheld[]
  addressee?: string
  /** Why it goes nowhere, if that is a refusal. */
  refusal?: Refusal
}

/** Writes an admission. A refusal writes nothing here. The draft must have looked up its id and its parent. */
export function route(draft: Draft, call: Call, inspected: Inspected, parent?: Policy): Outcome | Promise<Outcome> {
  const { message, verdict } = inspected
  const earlier = !verdict.fault || verdict.onlyLate ? repeated(draft, message) : undefined
  if (earlier) return repeat(draft, call, inspected, earlier)
  const refusal = verdict.fault ?? loosened(draft, call, message, parent)
  if (refusal) return { status: 'refused', refusal }

  const plan = planFor(call, message, [])
  if (plan.refusal) return { status: 'refused', refusal: plan.refusal, withheld: plan.withheld }
  admit(draft, call, inspected, plan)
  return outcomeOf('accepted', message.digest, plan)
}

/** The envelope that this one repeats, by its origin, that stamp's signer and its id. */
function repeated(draft: Draft, { messageId, hops }: Message): EnvelopeRecord | undefined {
  const first = hops[0] as Hop
  return draft
    .withMessageId(messageId)
    .find(
      (record): record is EnvelopeRecord =>
        record.status === 'accepted' &&
        record.origin === first.identity &&
        record.signer === signerOf(first) &&
        record.policy.expires_at > draft.now - REPEAT_WINDOW_MS,
    )
}

async function repeat(draft: Draft, call: Call, inspected: Inspected, earlier: EnvelopeRecord): Promise<Outcome> {
  const { message, verdict } = inspected
  const items = await draft.itemsOf([earlier.id])
  const served = [...new Set(items.map(({ peer }) => peer))]
  const conflict =
    (await conflictOfContent(draft, inspected, earlier)) ??
    (isReaddressed(call, message, served) &&
      'This offer has gone to another addressee. Give the offer to each its own id.')
  const path = message.format === 'myelin' ? 'id' : 'meta.message_id'
  if (conflict) return { status: 'refused', refusal: new Refusal('id-conflict', conflict, { path }) }

  const before = earlier.arrivals.find((arrival) => arrival.from === call.peer.id && arrival.path === pathOf(message))
  if (before || message.digest !== earlier.digest) {
    const missed = served.flatMap((peer) => missedBy(peer, items, draft.now >= earlier.policy.expires_at))
    const released = served.filter((id) => !missed.some(({ peer }) => peer === id))
    return { status: 'duplicate', digest: earlier.digest, released, withheld: [...(before?.withheld ?? []), ...missed] }
  }

  // By another path it may reach destinations that the first could not, and its own chain is evidence too.
  const plan = planFor(call, message, served)
  const barred = verdict.fault ?? loosened(draft, call, message)
  if (!barred) admit(draft, call, inspected, plan, earlier)
  // Its sender must not take it for delivered while someone is still waiting for it.
  else if (plan.releaseTo.length > 0) return { status: 'refused', refusal: barred }
  return outcomeOf('duplicate', earlier.digest, plan)
}

/** Why an envelope that was released to a peer will never reach it, if it will not. */
function missedBy(peer: string, items: FeedItem[], isExpired: boolean): Withheld[] {
  const states = items.filter((item) => item.peer === peer).map(({ state }) => state)
  if (states.includes('delivered')) return []
  if (states.includes('discarded')) return [{ peer, code: 'discarded' }]
  return isExpired || states.includes('expired') ? [{ peer, code: 'expired' }] : []
}

/** An unsigned envelope gets a new digest each time. Once its content has gone, its id alone marks a repeat. */
async function conflictOfContent(
  draft: Draft,
  { message, fingerprint }: Inspected,
  earlier: EnvelopeRecord,
): Promise<string | undefined> {
  const isSame = message.digest === earlier.digest
  if (isSame && earlier.parked === 0) return undefined
  const content = (await draft.contents([earlier.id])).get(earlier.id)
  if (!content && earlier.queued + earlier.parked > 0)
    return 'The copy that is stored under this message id is damaged, and cannot be delivered. Publish it under a new id.'
  const isRepeat = isSame || (fingerprint !== undefined && (!content || content.fingerprint === fingerprint))
  return isRepeat ? undefined : 'This message id has been used for other content. Give each message its own id.'
}

/** An offer's addressee is unsigned, so the same digest can come again for someone else. */
function isReaddressed({ setup, peer }: Call, message: Message, served: string[]): boolean {
  const passage = passageOf(message, peer.id, setup)
  if (!passage.addressee || served.length === 0) return false
  const { peers, relays } = passage.addressee
  return destinations(setup.terms, passage).length > 0 && ![...peers, ...relays].some((id) => served.includes(id))
}

/** A parent that was refused binds its derivatives too. */
function loosened(draft: Draft, { peer }: Call, message: Message, knownParent?: Policy): Refusal | undefined {
  const label = labelFor(peer, message.topic)
  const parent = message.derivedFrom ? (knownParent ?? draft.withDigest(message.derivedFrom)[0]?.policy) : undefined
  return (
    (label && loosensLabel(message.policy, message.ttlSeconds, label)) ??
    (parent && loosensParent(message.policy, parent))
  )
}

function planFor({ setup, peer, now }: Call, message: Message, served: string[]): Plan {
  const passage = passageOf(message, peer.id, setup)
  const routed = destinations(setup.terms, passage)
  const plan: Plan = {
    releaseTo: [],
    withheld: [],
    addressee: passage.addressee?.name,
    refusal: routed.length === 0 ? noRoute(passage) : undefined,
  }
  for (const to of routed) {
    if (holds(message, to) || served.includes(to)) continue
    const barrier = releaseBarrier(setup.terms, passage, to, now)
    if (barrier) {
      plan.withheld.push({ peer: to, code: barrier.code })
      plan.refusal ??= withheldFrom(peer, to, barrier)
    } else plan.releaseTo.push(setup.peers.get(to) as Peer)
  }
  if (plan.releaseTo.length > 0) plan.refusal = undefined
  return plan
}

/** An outside peer learns the code, and nothing about our other peers. */
function withheldFrom(sender: Peer, to: string, { code, message }: Refusal): Refusal {
  const outside =
    "The envelope's policy bars every destination that it is routed to. Ask the gateway's operator what they accept."
  return new Refusal(code, sender.vouched ? `Withheld from ${to}. ${message}` : outside)
}

function admit(
  draft: Draft,
  { peer, signer, now }: Call,
  inspected: Inspected,
  plan: Plan,
  earlier?: EnvelopeRecord,
): void {
  const { message, fingerprint } = inspected
  const { withheld } = plan
  const releases = plan.releaseTo.map(({ id: to, location: toLocation }) => {
    const { text: stamp, signature } = message.nextStamp(signer, { at: now, to, toLocation })
    return { to, toLocation, stamp, signature }
  })
  const fields = { terms: draft.termsEntry, from: peer.id, withheld, repeat: earlier ? (true as const) : undefined }
  const entry = draft.append('admitted', fields, trailTexts(message, releases))

  const arrival = { from: peer.id, path: pathOf(message), entry: entry.seq, withheld }
  const record = earlier ? draft.edit(earlier) : recordOf(message, arrival)
  if (earlier) record.arrivals = [...earlier.arrivals, arrival]
  else draft.addRecord(record)
  draft.editPeer(peer.id).received++

  const chain = message.stampTexts.join(',')
  if (releases.length > 0 && record.size === 0) {
    const { text: body, bytes: size } = message.content()
    Object.assign(record, { size, erasedAt: undefined, addressee: plan.addressee })
    draft.change().contents.set(record.id, { body, chain, fingerprint })
    draft.editPeer(record.arrivals[0].from).storedBytes += record.size
  }
  const stamp = { at: now, location: signer.location }
  for (const { to, toLocation, signature } of releases)
    appendItem(draft, record, {
      peer: to,
      tag: entry.hash.slice(0, 10),
      envelope: record.id,
      sender: peer.id,
      entry: entry.seq,
      queuedAt: now,
      keyId: signer.keyId,
      toLocation,
      signature,
      stamp,
      chain: earlier && chain,
    })
  for (const { code } of withheld) draft.countDecision(`withheld ${code}`)
}

function recordOf({ messageId, digest, policy, format, topic, hops }: Message, arrival: Arrival): EnvelopeRecord {
  const first = hops[0] as Hop
  return copyRecord({
    status: 'accepted',
    id: arrival.entry,
    messageId,
    digest,
    policy,
    origin: first.identity,
    signer: signerOf(first),
    format,
    topic,
    arrivals: [arrival],
    size: 0,
    queued: 0,
    parked: 0,
  })
}

function outcomeOf(status: 'accepted' | 'duplicate', digest: string, { releaseTo, withheld }: Plan): Outcome {
  return { status, digest, released: releaseTo.map(({ id }) => id), withheld }
}

function pathOf({ hops }: Message): string {
  return hops.map(({ identity }) => identity).join(' ')
}
