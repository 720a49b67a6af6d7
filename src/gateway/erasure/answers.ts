// Records peers' answers to erasure notices. An answer that adds nothing new causes no write.

import { attempt, Refusal } from '../../base/refusal.js'
import { hasDeliveryLink } from '../../config/setup.js'
import { type Confirmation, type ErasureAnswer, MAX_ERASURES } from '../../evidence/erasure.js'
import { checkUnrevoked } from '../../evidence/statement.js'
import {
  type ErasableRecord,
  isErasable,
  isSubjectRecord,
  type Notice,
  originOf,
  type Untold,
} from '../../store/records.js'
import type { Transaction } from '../commit/transaction.js'
import type { Writer } from '../commit/writer.js'
import { changeNotice, erasureIn, reviseUntold } from './notices.js'
import { statusesBeyond } from './status.js'

export interface Answer extends ErasureAnswer {
  /** The name of the hub's subscription that answered. Absent if the answer came over a link. */
  subscription?: string
}

/** A hub's answer without a code acknowledges the notice. */
export async function recordAnswers(writer: Pick<Writer, 'submit'>, from: string, answers: Answer[]): Promise<void> {
  if (answers.length === 0) return
  await writer.submit((tx) => takeAnswers(tx, from, answers), { digests: answers.map(({ digest }) => digest) })
}

async function takeAnswers(tx: Transaction, from: string, answers: Answer[]): Promise<void> {
  for (const answer of answers)
    for (const record of tx.withDigest(answer.digest).filter(isErasable)) {
      if ((answer.origin ?? originOf(record)) !== originOf(record)) continue
      const notice = record.erasure && (await tx.itemsOf([record.id], 'notice')).find(({ peer }) => peer === from)
      if (!notice || notice.state === 'delivered') continue
      const take = record.erasure?.hubs.includes(from) ? takeFromHub : takeFromGateway
      take(tx, record, notice, from, answer)
    }
}

function takeFromHub(tx: Transaction, record: ErasableRecord, notice: Notice, hub: string, answer: Answer): void {
  const { code, subscription } = answer
  const peer = tx.setup.peers.get(hub)
  const isMeant = ({ name }: Untold): boolean =>
    !peer || name === subscription || (name === undefined && !hasDeliveryLink(peer))
  reviseUntold(tx, record, notice, (untold) =>
    code ? untold.map((each) => (isMeant(each) ? { ...each, code } : each)) : untold.filter((each) => !isMeant(each)),
  )
}

function takeFromGateway(tx: Transaction, record: ErasableRecord, notice: Notice, to: string, answer: Answer): void {
  const { digest } = record
  const [own, ...relayed] = answer.confirmations
  const code = answer.code ?? (own?.by === to ? faultIn(tx, own, record) : 'confirmation-invalid')
  if (own && !code) {
    const named = relayed.filter((each) => own.onward.confirmed.includes(each.by) && !faultIn(tx, each, record))
    for (const confirmation of [own, ...named]) keep(tx, record, to, confirmation)
    const self = tx.setup.id
    const isWhole = statusesBeyond(erasureIn(tx, record), to, self).every(({ state }) => state === 'confirmed')
    const isPending = own.onward.pending.some((peer) => peer !== self)
    changeNotice(tx, record, notice, isPending ? 'queued' : isWhole ? 'delivered' : 'parked')
  } else if (code && changeNotice(tx, record, notice, 'parked', code)) {
    // A gateway that has already confirmed its own erasure is only being asked about the gateways downstream.
    if (!record.erasure?.confirmations.some(({ by }) => by === to))
      tx.append('erasure-unconfirmed', { digest, origin: originOf(record), to, code })
  }
}

/**
 * Stores a confirmation only if it shows progress downstream. Otherwise a partner could cause a write with every
 * answer.
 */
function keep(tx: Transaction, record: ErasableRecord, from: string, confirmation: Confirmation): void {
  const erasure = erasureIn(tx, record)
  const earlier = erasure.confirmations.find(({ by }) => by === confirmation.by)
  const progressOf = ({ onward: { confirmed, pending, unable } }: Confirmation): number =>
    3 * confirmed.length + 2 * unable.length + pending.length
  const isFull = confirmation.by !== from && erasure.confirmations.length >= 4 * MAX_ERASURES.confirmations
  if (earlier ? progressOf(confirmation) <= progressOf(earlier) : isFull) return
  tx.edit(record).erasure = {
    ...erasure,
    confirmations: [...erasure.confirmations.filter((each) => each !== earlier), confirmation],
  }
  tx.append('erasure-confirmed', { from, confirmation })
}

function faultIn({ setup }: Transaction, confirmation: Confirmation, record: ErasableRecord): string | undefined {
  const key = attempt(() => checkUnrevoked('confirmation', confirmation, setup.trust))
  if (key instanceof Refusal) return key.code
  // A gateway confirms the erasure of any envelope that it does not have, even if the digest is a request id.
  const isSameKind = Boolean(confirmation.of_subject) === isSubjectRecord(record)
  return confirmation.digest === record.digest && isSameKind ? undefined : 'confirmation-invalid'
}
