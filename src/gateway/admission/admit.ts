// Decides which peers an envelope is released to, and records that decision with a stamp for each peer.

import type { Refusal } from '../../base/refusal.js'
import { type Hop, holds, signerOf } from '../../chain/chain.js'
import type { Peer } from '../../config/setup.js'
import { isFile } from '../../envelope/file.js'
import type { Message } from '../../envelope/message.js'
import { isSealed } from '../../envelope/sealed.js'
import type { Envelope } from '../../envelope/stamped/types.js'
import { partitionKeyOf } from '../../envelope/stored-attributes.js'
import { trailTexts, type Withheld } from '../../evidence/entry.js'
import type { StoredFile } from '../../store/parts.js'
import { type Arrival, copyRecord, type EnvelopeRecord, type InheritedPolicy } from '../../store/records.js'
import { withheldRefusal } from '../../terms/advice.js'
import type { RefusedBy } from '../../terms/route-rules.js'
import { routingOf } from '../../terms/routing.js'
import { answersIn, destinations, noRoute, type RoutingContext, releaseBarrier } from '../../terms/terms.js'
import { chargeFile } from '../commit/files.js'
import { appendItem } from '../commit/items.js'
import type { Transaction } from '../commit/transaction.js'
import { keepInOrder } from '../delivery/recovering.js'
import { predatesRestore } from '../erasure/forgotten.js'
import { claimUpload } from '../files/uploads.js'
import type { Context, Inspected } from './inspect.js'

/** A `pending` file lacks parts or room. That is no decision, so the ledger does not record it. */
export type Outcome =
  | { status: 'accepted' | 'duplicate'; digest: string; released: string[]; withheld: Withheld[] }
  | {
      status: 'refused'
      refusal: Refusal
      withheld?: Withheld[]
      endsCall?: boolean
      refusedBy?: RefusedBy
      pending?: { upload?: StoredFile }
    }

interface Plan {
  releaseTo: Peer[]
  withheld: Withheld[]
  addressee?: string
  readers?: string[]
  call?: EnvelopeRecord['call']
  /** Set if the envelope is released to nobody and must be refused. */
  refusal?: Refusal
}

export function planFor(
  { setup, peer, now }: Context,
  message: Message,
  served: string[],
  routing: RoutingContext = routingOf(message, peer.id, setup),
): Plan {
  const routed = destinations(setup.terms, routing)
  const plan: Plan = {
    releaseTo: [],
    withheld: [],
    addressee: routing.addressee?.name,
    readers: routing.readers,
    refusal: routed.length === 0 ? noRoute(routing) : undefined,
  }
  for (const to of routed) {
    if (holds(message, to) || served.includes(to)) continue
    const barrier = releaseBarrier(setup.terms, routing, to, now)
    if (barrier) {
      plan.withheld.push({ peer: to, code: barrier.code })
      plan.refusal ??= withheldRefusal(routing, setup.peer(to), barrier, peer.vouched)
    } else plan.releaseTo.push(setup.peers.get(to) as Peer)
  }
  if (plan.releaseTo.length > 0) plan.refusal = undefined
  return plan
}

export function admit(
  tx: Transaction,
  { peer, signer, now }: Context,
  inspected: Inspected,
  plan: Plan,
  earlier?: EnvelopeRecord,
): EnvelopeRecord {
  const { message, fingerprint } = inspected
  const { withheld, call } = plan
  const storesFile = isFile(message.envelope) && plan.releaseTo.length > 0 && !earlier?.size
  const file = storesFile ? claimUpload(tx, inspected.file) : undefined
  const releases = plan.releaseTo.map(({ id: to, location: toLocation }) => {
    const { text: stamp, signature } = message.nextStamp(signer, { at: now, to, toLocation })
    return { to, toLocation, stamp, signature }
  })
  const fields = {
    terms: tx.termsEntry,
    from: peer.id,
    withheld,
    repeat: earlier ? (true as const) : undefined,
    sealed: plan.readers && (true as const),
    answers: answersIn(call),
    allowed_by: call?.allowedBy,
  }
  const entry = tx.append('admitted', fields, trailTexts(message, releases))

  const arrival = { from: peer.id, path: pathOf(message), entry: entry.seq, withheld }
  const record = earlier ? tx.edit(earlier) : recordOf(message, arrival)
  record.call = call
  if (!earlier) record.about = inspected.about
  // An envelope that this gateway has just signed for a hub cannot have been here before the restore.
  if (!fingerprint && predatesRestore(tx.shard, message.hops[0] as Hop)) record.mayBeResent = true
  if (earlier) record.arrivals = [...earlier.arrivals, arrival]
  else tx.addRecord(record)
  tx.editPeer(peer.id).received++
  if (record.about) for (const { id } of plan.releaseTo) tx.editPeer(id).hasSubjects = true

  const chain = message.stampTexts.join(',')
  if (releases.length > 0 && record.size === 0) {
    const { text: body, bytes: size } = message.content()
    Object.assign(record, { size, erasedAt: undefined, addressee: plan.addressee, readers: plan.readers })
    if (!call && partitionKeyOf((message.envelope as Envelope).unknown_fields) !== undefined) record.isKeyed = true
    tx.change().contents.set(record.id, { body, chain, fingerprint, fileKey: file?.key })
    record.file = file && { id: file.id, size: file.size }
    if (file) chargeFile(tx, record.arrivals[0].from, file.size)
    tx.editPeer(record.arrivals[0].from).storedBytes += record.size
  }
  const stamp = { at: now, location: signer.location }
  for (const { to, toLocation, signature } of releases) {
    const item = appendItem(tx, record, {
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
      call: call?.role,
    })
    keepInOrder(tx, record, item)
  }
  for (const { code } of withheld) tx.countDecision(`withheld ${code}`)
  return record
}

/** Without a spread, for the reason that `copyItem` gives. */
export function inheritedPolicyOf({ policy, envelope }: Message): InheritedPolicy {
  return isSealed(envelope) ? Object.assign({ sealed: true as const }, policy) : policy
}

function recordOf(message: Message, arrival: Arrival): EnvelopeRecord {
  const { messageId, digest, format, topic, hops, derivedFrom } = message
  const first = hops[0] as Hop
  return copyRecord({
    status: 'accepted',
    id: arrival.entry,
    messageId,
    digest,
    policy: inheritedPolicyOf(message),
    parent: derivedFrom,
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

export function outcomeOf(status: 'accepted' | 'duplicate', digest: string, { releaseTo, withheld }: Plan): Outcome {
  return { status, digest, released: releaseTo.map(({ id }) => id), withheld }
}

export function pathOf({ hops }: Message): string {
  return hops.map(({ identity }) => identity).join(' ')
}
