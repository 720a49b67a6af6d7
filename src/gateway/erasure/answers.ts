// Writing down what peers have answered to word of an erasure. An answer that says nothing new writes nothing.

import { attempt, Refusal } from '../../base/refusal.js'
import { hasOutlet } from '../../config/setup.js'
import { type Confirmation, type ErasureAnswer, MAX_ERASURES } from '../../evidence/erasure.js'
import { checkUnrevoked } from '../../evidence/statement.js'
import {
  type ErasableRecord,
  type FeedItem,
  isErasable,
  originOf,
  peerOfNotice,
  type Untold,
} from '../../store/records.js'
import type { Draft } from '../commit/transaction.js'
import { changeNotice, erasureIn, reviseUntold } from './notices.js'
import { standingsBeyond } from './status.js'

export interface Answer extends ErasureAnswer {
  /** The name of the hub's subscription that gives it, unless a link does. */
  subscription?: string
}

/** From a hub, an answer without a code says that it has been told. The draft must have looked up the digests. */
export async function takeAnswers(draft: Draft, from: string, answers: Answer[]): Promise<void> {
  for (const answer of answers)
    for (const record of draft.withDigest(answer.digest).filter(isErasable)) {
      if ((answer.origin ?? originOf(record)) !== originOf(record)) continue
      const notice = record.erasure && (await draft.itemsOf([record.id])).find((item) => peerOfNotice(item) === from)
      if (!notice || notice.state === 'delivered') continue
      const take = record.erasure?.hubs.includes(from) ? takeFromHub : takeFromGateway
      take(draft, record, notice, from, answer)
    }
}

function takeFromHub(draft: Draft, record: ErasableRecord, notice: FeedItem, hub: string, answer: Answer): void {
  const { code, subscription } = answer
  const peer = draft.setup.peers.get(hub)
  const isMeant = ({ name }: Untold): boolean =>
    !peer || name === subscription || (name === undefined && !hasOutlet(peer))
  reviseUntold(draft, record, notice, (untold) =>
    code ? untold.map((each) => (isMeant(each) ? { ...each, code } : each)) : untold.filter((each) => !isMeant(each)),
  )
}

function takeFromGateway(draft: Draft, record: ErasableRecord, notice: FeedItem, to: string, answer: Answer): void {
  const { digest } = record
  const [own, ...relayed] = answer.confirmations
  const code = answer.code ?? (own?.by === to ? faultIn(draft, own, digest) : 'confirmation-invalid')
  if (own && !code) {
    const named = relayed.filter((each) => own.onward.confirmed.includes(each.by) && !faultIn(draft, each, digest))
    for (const confirmation of [own, ...named]) keep(draft, record, to, confirmation)
    const isWhole = standingsBeyond(erasureIn(draft, record), to).every(({ state }) => state === 'confirmed')
    changeNotice(draft, record, notice, own.onward.pending.length > 0 ? 'queued' : isWhole ? 'delivered' : 'parked')
  } else if (code && changeNotice(draft, record, notice, 'parked', code)) {
    // One that has confirmed is only being asked about those after it.
    if (!record.erasure?.confirmations.some(({ by }) => by === to))
      draft.append('erasure-unconfirmed', { digest, origin: originOf(record), to, code })
  }
}

/** A partner could say something new each time that it is asked, so only progress down the chain counts. */
function keep(draft: Draft, record: ErasableRecord, from: string, confirmation: Confirmation): void {
  const erasure = erasureIn(draft, record)
  const earlier = erasure.confirmations.find(({ by }) => by === confirmation.by)
  const progressOf = ({ onward: { confirmed, pending, unable } }: Confirmation): number =>
    3 * confirmed.length + 2 * unable.length + pending.length
  const isFull = confirmation.by !== from && erasure.confirmations.length >= 4 * MAX_ERASURES.confirmations
  if (earlier ? progressOf(confirmation) <= progressOf(earlier) : isFull) return
  draft.edit(record).erasure = {
    ...erasure,
    confirmations: [...erasure.confirmations.filter((each) => each !== earlier), confirmation],
  }
  draft.append('erasure-confirmed', { from, confirmation })
}

function faultIn({ setup }: Draft, confirmation: Confirmation, digest: string): string | undefined {
  const key = attempt(() => checkUnrevoked('confirmation', confirmation, setup.trust))
  if (key instanceof Refusal) return key.code
  return confirmation.digest === digest ? undefined : 'confirmation-invalid'
}
