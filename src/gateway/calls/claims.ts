// Before a call's request is sent, a claim is committed that records its destination. The claim decides whether the
// request may be sent again: never to a hub, and to a partner only if the partner still has the same store.

import { groupBy } from '../../base/collections.js'
import type { FeedItem } from '../../store/records.js'
import { changeItem } from '../commit/items.js'
import type { Transaction } from '../commit/transaction.js'
import type { ShardContext } from '../context.js'
import { cursorOf } from '../delivery/cursor.js'
import type { Outgoing } from '../delivery/feed.js'

type Claim = NonNullable<FeedItem['claimed']>

/** A partner's store. With `isChecked`, the partner itself refuses a request that was meant for another store. */
export interface PartnerStore {
  token: string
  isChecked: boolean
}

/** Where requests go: to a hub, which acts on them, or to a partner's store. */
export type Destination = 'hub' | PartnerStore

export interface Claimed {
  /** Those that are being sent for the first time. */
  fresh: Outgoing[]
  /** Those that may be sent again, by the token of the store that they were first sent to. */
  repeats: Map<string, Outgoing[]>
  /** Those that may have been acted on, and must not be sent again. */
  inDoubt: Outgoing[]
}

interface Claimant {
  destination(): Destination | undefined
  /** By cursor, the requests that this process has claimed and not yet sent. */
  unsent: Map<string, Claim>
}

export class Claims {
  readonly #senders = new Map<string, Claimant>()

  constructor(private readonly options: ShardContext) {}

  /** Claims each new request for the peer in the commit that admits it, until the returned function is called. */
  claimOnArrival(peer: string, destination: Claimant['destination']): () => void {
    const sender = { destination, unsent: new Map<string, Claim>() }
    this.#senders.set(peer, sender)
    return () => this.#senders.get(peer) === sender && this.#senders.delete(peer)
  }

  /** Runs in every commit, just before the write. */
  claimNew(tx: Transaction): void {
    for (const [peer, { destination, unsent }] of this.#senders) {
      const to = tx.peer(peer).calls?.length ? destination() : unsent.clear()
      for (const item of to ? (tx.changes.items.get(peer)?.values() ?? []) : []) {
        if (!to || item.call !== 'request' || item.state !== 'queued' || item.claimed) continue
        changeItem(tx, undefined, item, { claimed: claimFor(to) })
        unsent.set(cursorOf(this.options.store.id, item), claimFor(to))
      }
    }
  }

  /** Claims the requests among these calls. Replies need no claim, and count as fresh. */
  async take(peer: string, calls: Outgoing[], to: Destination): Promise<Claimed> {
    const unsent = this.#senders.get(peer)?.unsent
    const ours = new Map(calls.map((each) => [each.position, unsent?.get(each.cursor)]))
    for (const { cursor } of calls) unsent?.delete(cursor)
    const open = calls.filter(({ call, position }) => call === 'request' && ours.get(position) !== claimFor(to))
    const earlier = open.length > 0 ? await this.#claim(peer, open, claimFor(to), ours) : new Map<number, Claim>()

    const sent = calls.filter(({ position }) => earlier.has(position))
    const mayRepeat = ({ position }: Outgoing): boolean => {
      const claim = earlier.get(position)
      return to !== 'hub' && claim !== true && (to.isChecked || claim === to.token)
    }
    return {
      fresh: calls.filter(({ position }) => !earlier.has(position)),
      repeats: groupBy(sent.filter(mayRepeat), ({ position }) => earlier.get(position) as string),
      inDoubt: sent.filter((each) => !mayRepeat(each)),
    }
  }

  /**
   * Claims the requests, and returns the earlier claims of those that were sent before, by position. A claim in `ours`
   * belongs to a request that was never sent, so it is replaced.
   */
  #claim(
    peer: string,
    requests: Outgoing[],
    claimed: Claim,
    ours: Map<number, Claim | undefined>,
  ): Promise<Map<number, Claim>> {
    const positions = requests.map(({ position }) => position)
    return this.options.writer.submit(async (tx) => {
      const earlier = new Map(positions.map((position): [number, Claim] => [position, true]))
      for (const item of await tx.itemsAt(peer, positions)) {
        const isFree = item.state === 'queued' && (!item.claimed || ours.get(item.position) === item.claimed)
        if (isFree) {
          changeItem(tx, undefined, item, { claimed })
          earlier.delete(item.position)
        } else earlier.set(item.position, item.claimed ?? true)
      }
      return earlier
    })
  }
}

function claimFor(to: Destination): Claim {
  return to === 'hub' || to.token
}
