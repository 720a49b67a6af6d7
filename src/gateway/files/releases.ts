// Lets a peer read an envelope that was released to it, by its digest. It also records what a hub has fetched.

import type { ByteRange } from '../../base/bytes.js'
import { foreignCode } from '../../base/codes.js'
import { Refusal } from '../../base/refusal.js'
import type { Bearer } from '../../chain/jwt.js'
import type { Format } from '../../envelope/message.js'
import { reasonFor } from '../../evidence/reasons.js'
import type { StoredFile } from '../../store/parts.js'
import type { DecisionRecord, FeedItem } from '../../store/records.js'
import { holdsContent, isAccepted } from '../../store/records.js'
import type { FilesState } from '../../store/state.js'
import { stillEntitled } from '../auth.js'
import { filesOf, reviseFiles } from '../commit/files.js'
import { changeItem } from '../commit/items.js'
import type { Transaction } from '../commit/transaction.js'
import type { OutboxContext } from '../delivery/outbox.js'
import { park } from '../delivery/settle.js'
import { ifRecent } from '../time.js'
import type { Marker } from './marker.js'

/** A download in more pieces than this is tracked only by its first pieces. */
const MAX_RANGES = 64

const DAMAGED_KEPT = 5

export interface Released {
  /** The envelope as JSON, with our stamp for this peer. */
  text: string
  format: Format
  file?: StoredFile
}

export class Releases {
  constructor(
    private readonly context: OutboxContext,
    private readonly marker: Marker,
  ) {}

  /** Repeats the release decision. Returns undefined if this shard has released no such envelope to the peer. */
  async read(bearer: Bearer, digest: string): Promise<Released | undefined> {
    const { store, writer, outbox, setup, clock, health } = this.context
    await writer.catchUp()
    const [item] = await itemsFor(store, await store.find({ digests: [digest] }), bearer.id)
    if (!item) return undefined
    const isInQueue = item.state === 'discarded' && (await this.#isInQueue(item))
    const decide = async (): Promise<Released> => {
      const { page, barred } = await outbox.forFetch(bearer.id, item.position, isInQueue)
      if (stillEntitled(setup(), bearer, clock.now()).gateway) health.of(bearer.id).checkCard()
      const [outgoing] = page.items
      if (outgoing) return { text: outgoing.text, format: outgoing.format, file: outgoing.file }
      throw unreadable(item, barred.get(item.position))
    }
    const released = await decide()
    if (item.fetched || setup().peer(bearer.id).gateway) return released
    // An erasure must know of the hub before a byte is sent. One may come during that commit, so the decision is made again.
    await this.fetched(bearer.id, digest)
    return decide()
  }

  /** Records that a hub has asked for a payload of `size` bytes, and that it has been sent the bytes in `range`. */
  fetched(hub: string, digest: string, sent?: { range: ByteRange; size: number }): Promise<void> {
    const record = async (tx: Transaction): Promise<void> => {
      const [item] = await itemsFor(tx, tx.withDigest(digest), hub)
      if (!item?.stamp || item.fetched === 'all') return
      const ranges = withRange(item.fetched ?? [], sent?.range)
      const isAll = sent !== undefined && String(ranges) === String([0, sent.size])
      if (!item.fetched || isAll) tx.append('fetched', { to: hub, digest, whole: isAll })
      changeItem(tx, undefined, item, { fetched: isAll ? 'all' : ranges })
    }
    return this.context.writer.submit(record, { digests: [digest] })
  }

  /**
   * Call this when a part cannot be read. Unless the bucket is the wrong one, it parks the file for every peer that awaits
   * it. It also notes the damage for the status, because a hub that has acknowledged the envelope has nothing to park.
   */
  async damaged(digest: string, id: string): Promise<void> {
    const { writer, log } = this.context
    await this.marker.confirm(0)
    const withhold = async (tx: Transaction): Promise<void> => {
      const ids = tx.withDigest(digest).flatMap((each) => (holdsContent(each) && each.file?.id === id ? each.id : []))
      if (ids.length === 0) return
      log('error', 'file-damaged', { digest })
      const known = recentDamage(filesOf(tx), tx.now)
      if (!known.some((each) => each.digest === digest))
        reviseFiles(tx, { damaged: [...known, { digest, at: tx.now }].slice(-DAMAGED_KEPT) })
      for (const { peer, position } of await tx.itemsOf(ids))
        await park(tx, peer, 'withheld', [[position, 'content-damaged']])
    }
    await writer.submit(withhold, { digests: [digest] })
  }

  /** A work queue has items of its own, which say whether the envelope has been discarded there. */
  async #isInQueue({ peer, envelope }: FeedItem): Promise<boolean> {
    const work = await this.context.store.itemsOf([envelope], 'work')
    return work.some((each) => each.peer === peer && each.state !== 'discarded' && each.state !== 'moved')
  }
}

/** The problems to report for the files that were found damaged in the last three days, and that nobody has dealt with. */
export function damageIn(files: FilesState, now: number): Refusal[] {
  const digests = recentDamage(files, now).map(({ digest }) => digest)
  if (digests.length === 0) return []
  const message = `The file of each of these envelopes is damaged, and cannot be downloaded: ${digests.join(', ')}. Check the disk or bucket, and have the file published again under a new id. This is shown until the envelope is erased or its waiting deliveries are discarded, and for three days at most.`
  return [new Refusal('content-damaged', message)]
}

function recentDamage({ damaged = [] }: FilesState, now: number): NonNullable<FilesState['damaged']> {
  return damaged.flatMap((each) => ifRecent(each, now))
}

/** The peer's items for these records. The newest of those that can still be sent comes first. */
async function itemsFor(
  source: { itemsOf(envelopes: number[]): Promise<FeedItem[]> },
  records: DecisionRecord[],
  peer: string,
): Promise<FeedItem[]> {
  const items = await source.itemsOf(records.filter(isAccepted).map(({ id }) => id))
  return items
    .filter((item) => item.peer === peer && item.state !== 'moved')
    .sort((a, b) => Number(!a.stamp) - Number(!b.stamp) || b.position - a.position)
}

function withRange(ranges: ByteRange[], added?: ByteRange): ByteRange[] {
  const all: ByteRange[] = []
  for (const [from, to] of [...ranges, ...(added ? [added] : [])].sort((a, b) => a[0] - b[0])) {
    const last = all.at(-1)
    if (last && from <= last[1]) last[1] = Math.max(last[1], to)
    else all.push([from, to])
  }
  return all.slice(0, MAX_RANGES)
}

function unreadable({ call }: FeedItem, code?: string): Refusal {
  if (code === 'expired' || (call && !code))
    return new Refusal('gone', 'The envelope has expired, or has been erased or discarded. Erase your copies too.')
  if (code)
    return new Refusal(foreignCode(code), `The envelope is withheld. ${reasonFor(code)}. Ask the gateway's operator.`)
  return new Refusal('busy', 'The envelope must wait, as after a restore of the gateway. Try again later.', {
    retryAfter: 5,
  })
}
