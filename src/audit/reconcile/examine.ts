// Builds each envelope's history from all the evidence, and runs every check on it.

import { groupBy } from '../../base/collections.js'
import type { NoticeCode } from '../codes.js'
import { type Doubt, doubt, isDoubt, type Notice, type Remark } from '../finding.js'
import { timeInWords } from '../period.js'
import type { CallNote } from '../read/call-facts.js'
import { type Fact, subjectOf } from '../read/facts.js'
import { deliveriesAcrossRestores } from '../restores/envelopes.js'
import { reasonInWords } from '../words.js'
import {
  admissionsPassedOn,
  deliveriesCorroborated,
  deliveriesReleased,
  derivativesNoLooser,
  digestUnambiguous,
  discardsTraced,
  fetchesReleased,
  ledgersGiven,
  oneHeader,
  receiptsAdmitted,
  stampsRecorded,
} from './agreement.js'
import { concludeCall, endCarriedCalls, noteFor } from './call-endings.js'
import { cancellationsExcused } from './cancellations.js'
import { type Check, type Context, legAsSubject } from './context.js'
import { type Copy, copiesOf } from './copies.js'
import { type ErasureOnRequest, erasureOnRequest } from './erasures.js'
import { type History, historyOf, isGivenUp, isWaiting, type Leg, type Outcome } from './history.js'
import { openWorkCarried } from './open-work.js'
import { splitByOrigin } from './origins.js'
import { copiesInside, edgeConfined, holdersInside, receiptsInside, recipientsInside } from './residency.js'
import { revokedStampsWitnessed } from './revocation.js'
import { sealsAgreed } from './seals.js'

const CHECKS: Check[] = [
  oneHeader,
  sealsAgreed,
  stampsRecorded,
  receiptsAdmitted,
  deliveriesReleased,
  fetchesReleased,
  revokedStampsWitnessed,
  derivativesNoLooser,
  receiptsInside,
  recipientsInside,
  holdersInside,
  edgeConfined,
  deliveriesCorroborated,
  discardsTraced,
  openWorkCarried,
  cancellationsExcused,
  deliveriesAcrossRestores,
  digestUnambiguous,
  admissionsPassedOn,
  ledgersGiven,
]

export interface Examined {
  history: History
  copies: Copy[]
  remarks: Remark[]
  doubts: Doubt[]
  /** Present if the envelope is a call's request or reply. */
  note?: CallNote
  erasure?: ErasureOnRequest
  /** The facts are from broken exports. They appear in the CSV, but count towards no answer. */
  isUntrusted: boolean
}

export function* examineEnvelopes(context: Context): Generator<Examined> {
  const { evidence, ledgers } = context
  for (const bucket of evidence.facts.buckets) {
    const facts = evidence.facts.read(bucket).filter((fact) => !ledgers.isRepeat(fact))
    const byTrust = groupBy(facts, (fact) => ledgers.isBroken(fact))
    const notes = groupBy(evidence.callNotes.read(bucket), ({ digest }) => digest)
    for (const [digest, own] of byDigest(byTrust.get(false)))
      for (const [index, envelope] of splitByOrigin(own).entries()) {
        const callNotes = notes.get(digest)?.map((note) => (index === 0 ? note : { ...note, isCounted: false }))
        yield examine(historyOf(digest, envelope, ledgers.order), context, callNotes)
      }
    for (const [digest, own] of byDigest(byTrust.get(true)))
      yield {
        history: historyOf(digest, { facts: own }, ledgers.order),
        copies: [],
        remarks: [],
        doubts: [],
        isUntrusted: true,
      }
  }
}

function byDigest(facts: Fact[] = []): Map<string, Fact[]> {
  return groupBy(facts, ({ digest }) => digest)
}

function examine(history: History, context: Context, notes?: CallNote[]): Examined {
  const remarks: Remark[] = []
  const doubts: Doubt[] = []
  const note = notes && noteFor(history, notes)
  const checks: Check[] = note ? [...CHECKS, () => concludeCall(history, note, context)] : CHECKS
  for (const check of checks)
    for (const found of check(history, context)) {
      if (isDoubt(found)) doubts.push(found)
      else remarks.push(found)
    }
  endCarriedCalls(history)
  for (const leg of history.legs) if (isWaiting(leg) || isGivenUp(leg)) remarks.push(undelivered(leg, history.digest))

  const copies = copiesOf(history, context.ledgers)
  doubts.push(...copiesInside(copies, context))
  for (const copy of copies) {
    if (copy.state === 'late') remarks.push(erasedLate(copy))
    if (copy.state === 'doubtful') doubts.push(erasureUnproven(copy))
  }
  return {
    history,
    copies,
    remarks,
    doubts,
    note,
    erasure: erasureOnRequest(history, copies, context),
    isUntrusted: false,
  }
}

function undelivered(leg: Leg, digest: string): Remark {
  const { to, outcome, code, release } = leg
  const released = release ? `It was released to ${to}` : `${digest} was released to ${to} before this export begins`
  const notice: Notice = {
    code: outcome === 'expired' && !release ? 'expired-earlier' : (outcome as Outcome & NoticeCode),
    message: `${released}: ${stateInWords(leg)}${code ? ` (${code})` : ''}.`,
  }
  return { ...legAsSubject(leg), notice }
}

/** What became of a release that has not arrived, and who caused that. A privacy officer reads this. */
export function stateInWords({ gateway, to, outcome, code, parkedBy, refusedAt, latest, cancelledBy }: Leg): string {
  if (outcome === 'cancelled') return `cancelled by an erasure that ${cancelledBy} asked for, and not the sender`
  if (outcome === 'lost')
    return latest.type === 'lost'
      ? `signed for, then lost by ${to}, and not delivered again`
      : `still waiting when ${gateway} was restored from a backup`
  if (outcome === 'pending') return 'on its way, and not yet confirmed'
  const isRefusal = parkedBy ? parkedBy === 'recipient' : refusedAt !== undefined
  const stop = code && `${isRefusal ? `refused by ${to}` : `held back by ${gateway}`} because ${reasonInWords(code)}`
  if (outcome === 'parked') return stop ?? 'held back'
  if (outcome === 'discarded') return `${stop ? `${stop}, and then ` : ''}discarded by the operator of ${gateway}`
  return stop ? `${stop}, and then expired` : 'expired while waiting for the recipient'
}

function erasedLate({ arrival, dueAt, erasure }: Copy): Remark {
  const done = erasure ? `did so on ${timeInWords(erasure.at)}` : 'its ledger records no erasure'
  const message = `${arrival.gateway} was due to erase it on ${timeInWords(dueAt)}, and ${done}.`
  return { position: arrival, about: subjectOf(arrival), notice: { code: 'erased-late', message } }
}

function erasureUnproven({ arrival }: Copy): Doubt {
  return doubt(
    'erasure-unproven',
    `It is in doubt whether ${arrival.gateway} erased in time: it set its clock back, it lost the records of that time, or a partner got the content afterwards. Ask it for an earlier export, or other evidence of the true time.`,
    ['erased'],
  )
}
