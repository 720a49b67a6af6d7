// Reads a feed, and repeats the release decision for each item with the current terms and time. It never writes.
// Anything that must be written before an item can be sent is returned as `PendingWrites`.

import { Refusal } from '../../base/refusal.js'
import { vouchingProblem } from '../../chain/vouching.js'
import type { Peer, Setup } from '../../config/setup.js'
import type { CallRole } from '../../envelope/call.js'
import { FORMATS } from '../../envelope/formats.js'
import { type Format, wireText } from '../../envelope/message.js'
import { matchesTopic } from '../../envelope/topic.js'
import { expiry, outsideResidency } from '../../sovereignty/decide.js'
import type { StoredFile } from '../../store/parts.js'
import type { EnvelopeRecord, FeedItem, RequestRecord } from '../../store/records.js'
import { isRequest } from '../../store/records.js'
import { envelopesOf, type StoreReader } from '../../store/store.js'
import { storedRouting } from '../../terms/routing.js'
import { releaseBarrier } from '../../terms/terms.js'
import { cursorOf } from './cursor.js'

/** Estimates of an envelope's size beyond its content: the most that one stamp takes, and the frame around it. */
const STAMP_BYTES = 320
const WRAPPING_BYTES = 128

export interface FeedQuery {
  after: number
  count: number
  /** The page's size limit. A first envelope that is larger is still included, if it is within `maxBytes`. */
  bytes: number
  maxBytes?: number
  topics?: string[]
  only?: 'queued' | 'parked'
  /** Reads the envelopes or calls at these positions, instead of the envelopes that follow `after`. */
  positions?: number[]
  /** For a work queue, whose own items say what has been discarded there. */
  withDiscarded?: boolean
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
  call?: CallRole
  /** For a call's request. */
  request?: RequestRecord
  /** Where a file's parts are. It never leaves the gateway. */
  file?: StoredFile
}

export interface Page {
  items: Outgoing[]
  /** The last position read. `gap` counts the envelopes just before it that can no longer be sent. */
  position: number
  gap: number
  /** Whether there is nothing more to send for now. */
  exhausted: boolean
}

export interface Chosen {
  item: FeedItem
  record: EnvelopeRecord
}

export interface Read {
  page: Page
  /** One for each of the page's items, in the same order. */
  chosen: Chosen[]
  /** By position, the code for each item that may not be sent. An erased or discarded item counts as `expired`. */
  barred: Map<number, string>
  writes: PendingWrites
}

export interface PendingWrites {
  /** Items that our own terms bar, or whose content is damaged. */
  withhold: [position: number, code: string][]
  /** Items that must wait behind one that the peer has refused. */
  hold: [position: number, code: string][]
  restamp: number[]
}

/** Lets the reader decide on each item: send it, skip it, end the page before it, or park it under the code `hold`. */
export type Gate = (item: FeedItem, record: EnvelopeRecord) => 'send' | 'pass' | 'stop' | { hold: string }

export interface ReadContext {
  setup: Setup
  peer: Peer
  /** The feed's last position. */
  tail: number
  now: number
  gate?: Gate
}

/**
 * The page may be sent only if there are no pending writes. A missing item, record or content counts as pruned, settled
 * or damaged only if the store had the whole feed before the read. Otherwise a store that lags would make its reader
 * skip envelopes.
 */
export async function readFeed(store: StoreReader, context: ReadContext, query: FeedQuery): Promise<Read> {
  const { peer, tail } = context
  const { positions, after, count, only } = query
  const readChecked = async <T>(read: () => Promise<T>, isComplete: (found: T) => boolean): Promise<T> => {
    const found = await read()
    if (isComplete(found)) return found
    await requireFeed(store, peer.id, tail)
    return read()
  }
  const hasAll = (found: FeedItem[]): boolean =>
    found.length === (positions?.length ?? count) || (!positions && (found.at(-1)?.position ?? after) >= tail)
  const read = await readChecked(
    () => (positions ? store.items(peer.id, positions) : store.items(peer.id, { after, most: count, state: only })),
    hasAll,
  )
  // Two reads need not reach the same server, so the second one may have been behind too.
  if (!positions && only !== 'parked' && !hasAll(read)) {
    const [last] = await store.items(peer.id, [tail])
    if (last && (only ?? last.state) === last.state) throw storeBehind()
  }
  const items = read.filter(({ position }) => position <= tail)
  const records = await readChecked(
    () => envelopesOf(store, items),
    (found) => items.every(({ envelope }) => found.has(envelope)),
  )
  const { page, chosen, barred, writes } = choose(items, records, context, query)

  const ids = chosen.map(({ record }) => record.id)
  const contents = await readChecked(
    () => store.contents(ids),
    (found) => ids.every((id) => found.has(id)),
  )
  let skipped = 0
  for (const { item, record, gap: before } of chosen) {
    const content = contents.get(record.id)
    const barrier = content && taskBarrier(item, record, content.body, context)
    if (!content || barrier) {
      bar({ barred, writes }, item, barrier?.code ?? 'content-damaged')
      skipped += before + 1
      continue
    }
    const gap = before + skipped
    skipped = 0
    if (needsNewStamp(item, context)) writes.restamp.push(item.position)
    const { position, signature, call } = item
    const { digest, format, topic } = record
    const text = wireText(content.body, `${item.chain ?? content.chain},${stampOf(item, format, context.setup.id)}`)
    const size = record.size + text.length - content.body.length + WRAPPING_BYTES
    page.items.push({
      position,
      cursor: cursorOf(store.id, item),
      digest,
      signature,
      format,
      topic,
      text,
      size,
      gap,
      call,
      request: isRequest(record) ? record : undefined,
      file: record.file && { id: record.file.id, key: content.fileKey as string },
    })
  }
  page.gap += skipped

  // An erasure may have committed since the items were read. It removes an item's stamp along with the content.
  const lacking = [...barred].flatMap(([position, code]) => (code === 'content-damaged' ? position : []))
  if (lacking.length > 0) {
    const current = await readChecked(
      () => store.items(peer.id, lacking),
      (found) => found.length === lacking.length,
    )
    const damaged = new Set(current.flatMap(({ position, stamp }) => (stamp ? position : [])))
    for (const position of lacking) if (!damaged.has(position)) barred.set(position, 'expired')
    writes.withhold = writes.withhold.filter(([position]) => barred.get(position) !== 'expired')
  }
  return { page, chosen: chosen.filter(({ item }) => !barred.has(item.position)), barred, writes }
}

/** Turns the envelopes that have expired since the read into gaps. Returns whether there were any. */
export function dropExpired(read: Read, now: number): boolean {
  const { page, chosen } = read
  const expired = chosen.filter(({ record }) => expiry(record.policy, now))
  for (const each of expired) {
    const index = chosen.indexOf(each)
    chosen.splice(index, 1)
    const [{ gap }] = page.items.splice(index, 1) as [Outgoing]
    const next = page.items[index] ?? page
    next.gap += gap + 1
    bar(read, each.item, 'expired')
  }
  return expired.length > 0
}

/** Throws unless the store has the peer's feed up to this position. The store may lag, or may have lost commits. */
export async function requireFeed(store: StoreReader, peer: string, position: number): Promise<void> {
  if (position === 0 || (await store.items(peer, [position])).length > 0) return
  if (((await store.snapshot()).peers.get(peer)?.tail ?? 0) >= position) return
  throw storeBehind()
}

export function storeBehind(): Refusal {
  return new Refusal('store-unavailable', "The gateway's store lacks recent commits just now. Try again.", {
    retryAfter: 1,
  })
}

function stampOf({ peer, keyId, toLocation, signature, stamp }: FeedItem, format: Format, identity: string): string {
  const { at, location } = stamp as NonNullable<typeof stamp>
  return FORMATS[format].ownStampText({ identity, keyId, location, at, to: peer, toLocation, signature })
}

function choose(
  items: FeedItem[],
  records: Map<number, EnvelopeRecord>,
  context: ReadContext,
  { after, count, bytes, maxBytes = Number.POSITIVE_INFINITY, topics, positions, withDiscarded }: FeedQuery,
): Omit<Read, 'chosen'> & { chosen: (Chosen & { gap: number })[] } {
  const page: Page = { items: [], position: after, gap: 0, exhausted: items.length < count }
  const chosen: (Chosen & { gap: number })[] = []
  const writes: PendingWrites = { withhold: [], hold: [], restamp: [] }
  const barred = new Map<number, string>()
  let total = 0
  for (const item of items) {
    const record = records.get(item.envelope)
    const isMeant = item.call
      ? positions !== undefined && (item.state === 'queued' || item.state === 'delivered')
      : item.state !== 'moved'
    const isWanted = isMeant && (!topics || !record || matchesTopic(topics, record.topic))
    const verdict = isWanted ? judge(item, record, context, { barred, writes }, withDiscarded) : 'pass'
    const size = record && verdict === 'send' ? sizeOf(item, record) : 0
    if (verdict === 'stop' || (size > 0 && total + size > (total > 0 ? bytes : maxBytes))) {
      page.exhausted = false
      break
    }
    // Positions that have no item were pruned.
    page.gap += item.position - page.position - 1 + Number(verdict === 'gap')
    page.position = item.position
    if (!record || size === 0) continue
    total += size
    chosen.push({ item, record, gap: page.gap })
    page.gap = 0
  }
  if (page.exhausted) {
    page.gap += context.tail - page.position
    page.position = context.tail
  }
  return { page, chosen, barred, writes }
}

function judge(
  item: FeedItem,
  record: EnvelopeRecord | undefined,
  context: ReadContext,
  read: Pick<Read, 'barred' | 'writes'>,
  withDiscarded?: boolean,
): 'send' | 'pass' | 'stop' | 'gap' {
  if (item.stamp === undefined || (item.state === 'discarded' && !withDiscarded)) return bar(read, item, 'expired')
  if (!record) return bar(read, item, 'content-damaged')
  const barrier = barrierFor(item, record, context)
  if (barrier) return bar(read, item, barrier.code)
  const verdict = context.gate?.(item, record) ?? 'send'
  if (typeof verdict === 'string') return verdict
  read.writes.hold.push([item.position, verdict.hold])
  return 'pass'
}

/** An item that still waits is withheld. An expired item is left for erasure, which records it. */
function bar({ barred, writes }: Pick<Read, 'barred' | 'writes'>, item: FeedItem, code: string): 'gap' {
  barred.set(item.position, code)
  if (code !== 'expired' && (item.state === 'queued' || item.retry)) writes.withhold.push([item.position, code])
  return 'gap'
}

/** Repeats the release decision that was made at admission. */
function barrierFor(item: FeedItem, record: EnvelopeRecord, context: ReadContext): Refusal | undefined {
  const { setup, peer, now } = context
  const { origin, signer, policy } = record
  const barrier = releaseBarrier(setup.terms, storedRouting(record, item.sender, setup), peer.id, now)
  if (barrier || !needsNewStamp(item, context)) return barrier
  const { keyId, location } = setup.signer(now)
  const mustVouch = signer === setup.id && origin !== signer && setup.trust.isWithdrawn(setup.id, item.keyId)
  if (mustVouch && vouchingProblem({ identity: origin, keyId, at: now }, setup.id, setup.trust))
    return new Refusal('key-revoked', `Our stamp for ${origin} is under a revoked key, and we no longer sign for it.`)
  return outsideResidency(policy, location)
}

/** The part of the release decision that needs the content: whether a task's addressee allows it to go to this peer. */
function taskBarrier(
  item: FeedItem,
  record: EnvelopeRecord,
  body: string,
  { setup, now }: ReadContext,
): Refusal | undefined {
  if (!FORMATS[record.format].addresseeIn) return undefined
  const routing = storedRouting(record, item.sender, setup, body)
  return routing.addressee && releaseBarrier(setup.terms, routing, item.peer, now)
}

/** A queued stamp must be replaced if its key has been revoked, or if its recipient's location has changed. */
export function needsNewStamp(
  { toLocation, keyId }: FeedItem,
  { setup, peer }: Pick<ReadContext, 'setup' | 'peer'>,
): boolean {
  return toLocation !== peer.location || setup.trust.isWithdrawn(setup.id, keyId)
}

function sizeOf({ chain }: FeedItem, { size, arrivals }: EnvelopeRecord): number {
  const stamps = chain?.length ?? arrivals[0].path.split(' ').length * STAMP_BYTES
  return size + stamps + STAMP_BYTES + WRAPPING_BYTES
}
