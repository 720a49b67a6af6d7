// The one reader of feeds. Sockets, links, webhooks and NATS all get their envelopes here, and nowhere else.

import type { Refusal } from '../../base/refusal.js'
import { type Hop, signerOf } from '../../chain/chain.js'
import { decode, signed } from '../../envelope/decode.js'
import { type Format, wireText } from '../../envelope/message.js'
import type { Envelope } from '../../envelope/stamped/types.js'
import { matchesTopic } from '../../envelope/topic.js'
import { trailTexts } from '../../evidence/entry.js'
import { outsideResidency } from '../../sovereignty/decide.js'
import type { Policy } from '../../sovereignty/policy.js'
import type { FeedRow } from '../../store/feeds.js'
import { releaseBarrier } from '../../terms/terms.js'
import { vouch } from '../admission/inspect.js'
import { releaseOf } from '../admission/route.js'
import type { Core } from '../runtime.js'
import type { Peer } from '../setup.js'
import { cursorAt } from './cursor.js'
import { park } from './settle.js'

/** More than the text that joins an envelope's stored parts and frames them. */
const WRAPPING_BYTES = 128

export interface FeedQuery {
  after: number
  count: number
  /** The page ends before it passes this, but always holds one envelope if that is within `maxBytes`. */
  bytes: number
  maxBytes?: number
  topics?: string[]
  queuedOnly?: boolean
}

/** An envelope that may be sent now. */
export interface Outgoing {
  position: number
  cursor: string
  digest: string
  signature: string
  format: Format
  topic: string
  text: string
  size: number
  /** How many envelopes just before it can no longer be sent. */
  gap: number
}

export interface Page {
  items: Outgoing[]
  /** The last position read, and the gap that runs up to it. */
  position: number
  gap: number
  /** Whether the feed has no more rows for this query. */
  exhausted: boolean
}

export function readFeed(core: Core, peer: Peer, query: FeedQuery): Page {
  const { store } = core
  const { after, count, bytes, maxBytes = Number.POSITIVE_INFINITY, topics, queuedOnly = false } = query
  const rows = store.feeds.rowsAfter(peer.id, after, count, queuedOnly)
  const now = store.now()
  const chosen: { row: FeedRow; size: number; gap: number }[] = []
  const barred: [number, string][] = []
  let position = after
  let total = 0
  let gap = 0
  let exhausted = rows.length < count

  for (const row of rows) {
    const wanted = row.state !== 'moved' && (!topics || matchesTopic(topics, row.topic))
    const barrier = wanted && row.size !== null ? barrierFor(core, peer, row, now) : undefined
    const size = wanted && row.size !== null && !barrier ? row.size + WRAPPING_BYTES : 0
    if (size > 0 && total + size > (total > 0 ? bytes : maxBytes)) {
      exhausted = false
      break
    }
    // Positions that have no row were pruned.
    gap += row.position - position - 1
    position = row.position
    total += size
    if (size > 0) chosen.push({ row, size, gap })
    gap = size > 0 ? 0 : gap + Number(wanted)
    // An expired row is left for erasure, which records it.
    if (barrier && barrier.code !== 'expired' && row.state === 'queued') barred.push([row.position, barrier.code])
  }
  if (exhausted) {
    gap += store.feeds.tail(peer.id) - position
    position = store.feeds.tail(peer.id)
  }

  const stale = chosen.map(({ row }) => row).filter((row) => needsNewStamp(core, peer, row))
  if (barred.length > 0 || stale.length > 0)
    store.transact((at) => {
      park(core, peer.id, barred, 'withheld', at)
      for (const row of stale) row.signature = restamp(core, peer, row, at)
    })

  const contents =
    chosen.length > 0
      ? store.feeds.contents(
          peer.id,
          chosen.map(({ row }) => row.position),
        )
      : []
  const items = chosen.map(({ row, size, gap: before }, index): Outgoing => {
    const { body, stamps } = contents[index] as { body: string; stamps: string }
    const { digest, signature, format, topic } = row
    const cursor = cursorAt(store, peer.id, row.position, row.tag)
    return {
      position: row.position,
      cursor,
      digest,
      signature,
      format,
      topic,
      text: wireText(body, stamps),
      size,
      gap: before,
    }
  })
  return { items, position, gap, exhausted }
}

/** The decision of admission, made again by today's terms and clock. */
function barrierFor(core: Core, peer: Peer, row: FeedRow, now: number): Refusal | undefined {
  const { setup } = core
  const policy = JSON.parse(row.policy) as Policy
  const passage = { from: row.sender, origin: row.origin, format: row.format, topic: row.topic, policy }
  const barrier = releaseBarrier(setup.terms, passage, peer.id, now)
  return barrier ?? (needsNewStamp(core, peer, row) ? outsideResidency(policy, setup.signer(now).location) : undefined)
}

/** A queued stamp is no good once its key is revoked, and no longer true once its recipient has moved. */
function needsNewStamp({ setup }: Core, peer: Peer, row: FeedRow): boolean {
  return row.to_location !== peer.location || setup.trust.isWithdrawn(setup.id, row.key_id)
}

/** Makes our stamps on a row again, the one for a hub too, and returns the new last signature. */
function restamp(core: Core, peer: Peer, row: FeedRow, now: number): string {
  const { setup, store } = core
  const signer = setup.signer(now)
  const [{ body, stamps }] = store.feeds.contents(peer.id, [row.position]) as [{ body: string; stamps: string }]
  const received = (JSON.parse(`[${stamps}]`) as unknown[]).slice(0, -1)
  let message = signed(decode(wireText(body, JSON.stringify(received).slice(1, -1)), 'json', setup.trust))
  const origin = message.hops[0] as Hop
  if (
    signerOf(origin) === setup.id &&
    origin.keyId &&
    origin.location &&
    setup.trust.isWithdrawn(setup.id, origin.keyId)
  )
    message = vouch(message.envelope as Envelope, { id: origin.identity, location: origin.location }, signer, now)

  const release = releaseOf(message, peer, signer, now)
  const fields = { terms: store.ledger.termsHash, from: row.sender, replaces: row.signature }
  store.feeds.restamp(
    row.position,
    store.ledger.append(now, 'restamped', fields, trailTexts(message, [release])),
    release,
  )
  return release.signature
}
