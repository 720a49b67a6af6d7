// Checks that one gateway's ledger agrees with the other parties' evidence about an envelope.

import { isoTime, SKEW_MS } from '../../base/time.js'
import { signerOf } from '../../chain/chain.js'
import { isLaterPiece } from '../../envelope/pieces.js'
import { loosensParent } from '../../sovereignty/policy.js'
import { type Doubt, doubt, type Reason, type Remark, shortfall } from '../finding.js'
import { ALL_TIME, isWithin } from '../period.js'
import { type Arrival, type ReceiptAnswer, type Stamp, subjectOf } from '../read/facts.js'
import { reachesAdmission } from './asks.js'
import { type Context, failArrival, failLeg } from './context.js'
import { arrivalsAt, type History, hasArrived, headerFor, isAdmission, isLost } from './history.js'

/**
 * All records of one digest must have the same header. This needs a check only if the digest is not the header's hash.
 */
export function* oneHeader({ arrivals, checkable }: History): Generator<Remark | Doubt> {
  const authentic = arrivals.filter((arrival) => arrival.authentic)
  if (!authentic.some(({ header }) => header.claimed)) return
  const reference = checkable ?? authentic.reduce((a, b) => (b.stamps.length < a.stamps.length ? b : a))
  for (const arrival of authentic.filter(({ header }) => header.claimed !== reference.header.claimed)) {
    const problem = `${arrival.gateway} records another header for this digest than`
    const message = checkable
      ? `${problem} the one that was signed. Ask it why.`
      : `${problem} ${reference.gateway} does. The saved envelope would show which is true.`
    yield failArrival(arrival, { code: 'header-conflict', message })
  }
  const hasOneSource = !checkable && authentic.every(({ gateway }) => gateway === reference.gateway)
  if (hasOneSource && authentic.some(({ releases }) => releases.length > 0))
    yield doubt(
      'myelin-unchecked',
      `Only ${reference.gateway} says what policy some messages had, because their format cannot be checked from records alone. Add the messages themselves, or the export of another gateway that had them.`,
      ['stayed'],
    )
}

/** Every stamp that a gateway made must be in that gateway's ledger, in whichever file the stamp was seen. */
export function* stampsRecorded(history: History, { ledgers }: Context): Generator<Remark | Doubt> {
  const blamed = new Set<string>()
  for (const arrival of history.arrivals.filter(({ authentic }) => authentic))
    for (const [index, stamp] of arrival.stamps.entries()) {
      const signer = signerOf(stamp)
      // Not every format's stamp names its recipient, but the release does.
      const isLastHop = arrival.type !== 'saved' && index === arrival.stamps.length - 1 && arrival.from === signer
      const to = isLastHop ? arrival.gateway : undefined
      if (blamed.has(stamp.signature) || arrivalsAt(history, signer).some((own) => hasStamp(own, stamp, to))) continue
      const { topic } = arrival.header
      ledgers.restores.noteMissingEntry(signer, stamp.at, topic)
      if (!ledgers.mustHold(signer, stamp.at, arrival.type === 'saved' ? stamp.at : arrival.at, topic)) continue
      // A stamp for a hub is made before the entry that records it, and an export may end between the two.
      const recordedBy = arrival.stamps[index + 1]?.at ?? stamp.at + SKEW_MS
      if (stamp.stampedBy && !ledgers.covers(signer, stamp.at, recordedBy, topic)) continue
      if (index === 0 && !stamp.stampedBy) {
        if (arrival.gateway !== signer || arrival.type === 'saved') yield publishedOffLedger(signer)
        continue
      }
      blamed.add(stamp.signature)
      const message =
        arrival.header.claimed && arrival.type !== 'saved'
          ? `${arrival.gateway} records a hop by ${signer}, whose ledger does not. The saved envelope would show which is true.`
          : `${signer} signed this hop, and its ledger does not record it. Ask it why.`
      yield { ...failArrival(arrival, { code: 'release-unrecorded', message, stamp: index }), lackedBy: signer }
    }
}

/** A program can publish directly with a gateway's key. That is not a release, but no ledger shows where it went. */
function publishedOffLedger(gateway: string): Doubt {
  return doubt(
    'published-off-ledger',
    `Messages were signed with the key of ${gateway} and not sent through it, so its records do not show who else got them. Ask it who uses that key.`,
  )
}

function hasStamp({ stamps, releases }: Arrival, { stampedBy, signature }: Stamp, to?: string): boolean {
  if (stampedBy) return stamps.some((stamp) => stamp.signature === signature)
  return releases.some((release) => release.stamp.signature === signature && release.to === (to ?? release.to))
}

/** An envelope that a gateway gave a receipt for must be in its ledger, under the date of the receipt. */
export function* receiptsAdmitted(history: History, context: Context): Generator<Remark | Doubt> {
  const { ledgers } = context
  for (const answer of history.answers) {
    const { issuer, issuedAt, status, digest } = answer
    if (status === 'refused' || !ledgers.isGiven(issuer)) continue
    const admissions = arrivalsAt(history, issuer).filter(
      (arrival) =>
        isAdmission(arrival) && (status === 'duplicate' || arrival.stamps.at(-1)?.signature === answer.signature),
    )
    const [admission] = admissions
    if (admission && status === 'accepted' && !admissions.some(({ at }) => at === issuedAt)) {
      const message = `The entry is dated ${isoTime(admission.at)}, but the receipt that ${issuer} gave for it is dated ${isoTime(issuedAt)}. Ask it why.`
      // An envelope that the gateway lost is sent again, and accepted a second time.
      if (ledgers.covers(issuer, issuedAt, issuedAt, admission.header.topic) || !ledgers.restores.areSuspected(issuer))
        yield { ...failArrival(admission, { code: 'entry-misdated', message }), lackedBy: issuer }
    }
    if (admission) continue

    const [sent] = arrivalsAt(history, answer.gateway)
    if (mustBeAdmitted(answer, history, context)) {
      const message = `${issuer} gave a receipt for an envelope that its ledger does not admit. Ask it what became of ${digest}.`
      const fault: Reason = { code: 'receipt-unadmitted', message }
      for (const leg of history.legs) if (leg.gateway === answer.gateway && leg.to === issuer) leg.fault ??= fault.code
      yield { position: answer, about: sent && subjectOf(sent), fault, lackedBy: issuer }
    } else if (!isWithin(issuedAt, ledgers.period) && isWellInside(sent?.at ?? answer.at, answer.at, context))
      yield shortfall(
        'receipt-misdated',
        `${issuer} dated receipts outside the period in which ${answer.gateway} got them, and its export lacks those messages. Ask for an export of all its records.`,
      )
  }
}

/**
 * Whether the issuer's exports must have the admission. A duplicate's first admission may be as old as the envelope.
 */
function mustBeAdmitted(answer: ReceiptAnswer, history: History, { ledgers }: Context): boolean {
  const { issuer, issuedAt, status } = answer
  const topic = headerFor(history)?.topic
  if (status === 'accepted') return ledgers.mustHold(issuer, issuedAt, answer.at, topic)
  const published = headerFor(history)?.publishedAt ?? arrivalsAt(history, answer.gateway)[0]?.stamps[0]?.at
  return ledgers.covers(issuer, Math.min((published ?? ALL_TIME.since) - SKEW_MS, answer.at), issuedAt, topic)
}

/** Whether these times are in the period even with the greatest allowed clock skew. */
function isWellInside(first: number, last: number, { ledgers: { period } }: Context): boolean {
  return isWithin(first - SKEW_MS, period) && isWithin(last + SKEW_MS, period)
}

/** Every delivery needs a release. An export that has the envelope's first admission must also have that release. */
export function* deliveriesReleased(history: History, { ledgers }: Context): Generator<Remark> {
  for (const leg of history.legs.filter((each) => !each.release && hasArrived(each))) {
    const message = `${leg.gateway} delivered ${history.digest} to ${leg.to}, and records no release to it. Ask it why.`
    if (!history.isAmbiguous && reachesAdmission(leg.first, history, ledgers))
      yield failLeg(leg, { code: 'release-unrecorded', message })
  }
}

/**
 * Every fetch needs a release too. A fetch names only a digest, so it is not checked if two envelopes share that
 * digest.
 */
export function* fetchesReleased(history: History, { ledgers }: Context): Generator<Remark> {
  for (const fetch of history.sharesDigest ? [] : history.fetches) {
    const { gateway, to } = fetch
    const own = arrivalsAt(history, gateway)
    const isReleased = own.some(({ releases }) => releases.some((release) => release.to === to))
    if (isReleased || !reachesAdmission(fetch, history, ledgers)) continue
    const message = `${gateway} let ${to} fetch it, and records no release to that hub. Ask the gateway why.`
    yield { position: fetch, about: own[0] && subjectOf(own[0]), fault: { code: 'release-unrecorded', message } }
  }
}

/** A sender's claim of delivery does not count if the recipient's ledger was given and lacks the envelope. */
export function* deliveriesCorroborated({ legs }: History, { ledgers }: Context): Generator<Doubt> {
  for (const leg of legs.filter(({ outcome, to }) => outcome === 'delivered' && ledgers.isGiven(to))) {
    leg.outcome = 'unconfirmed'
    yield doubt(
      'delivery-unconfirmed',
      `${leg.gateway} says that it delivered to ${leg.to}, which gave no receipt and has no record of it. Ask both what became of it.`,
    )
  }
}

/**
 * A discarded replay is recorded like any other discard. So a discard proves a loss only if the export has the
 * admission, or its opening line lists the delivery as unfinished.
 */
export function* discardsTraced(history: History, { ledgers }: Context): Generator<Doubt> {
  for (const leg of history.legs.filter(({ outcome }) => outcome === 'discarded')) {
    const isItsStart = (arrival: Arrival): boolean =>
      isAdmission(arrival) &&
      ledgers.runOf(arrival) === ledgers.runOf(leg.latest) &&
      arrival.releases.some(({ to }) => to === leg.to)
    leg.mayHaveArrived = !leg.first.isCarried && !arrivalsAt(history, leg.gateway).some(isItsStart)
    if (leg.mayHaveArrived)
      yield doubt(
        'discard-untraced',
        `The operator of ${leg.gateway} discarded messages for ${leg.to} that are older than its export. They are lost unless they had already arrived. Ask for the previous export.`,
        ['arrived'],
      )
  }
}

/** Most entries name only a digest. If two envelopes share that digest, those entries prove nothing about either. */
export function* digestUnambiguous({ isAmbiguous, legs }: History): Generator<Doubt> {
  if (!isAmbiguous) return
  for (const leg of legs.filter(isLost)) leg.mayHaveArrived = true
  yield doubt(
    'digest-shared',
    `Different senders sent identical messages, and some records do not say whose message they refer to. Ask the operators to trace each message.`,
    ['arrived', 'erased'],
  )
}

/**
 * A gateway must pass on an envelope that it accepts. A repeat is exempt if the first admission is in the export, or
 * may be older than the export.
 */
export function* admissionsPassedOn(history: History, { ledgers }: Context): Generator<Doubt> {
  for (const arrival of history.arrivals.filter(({ stranded }) => stranded)) {
    const { type, gateway, header, at } = arrival
    if (type === 'repeat')
      arrival.stranded =
        ledgers.covers(gateway, (header.publishedAt ?? ALL_TIME.since) - SKEW_MS, at) &&
        !arrivalsAt(history, gateway).some((each) => each.type === 'admitted')
    if (arrival.stranded)
      yield doubt(
        'admitted-for-nobody',
        `${gateway} accepted messages and passed them to nobody, although its settings say to pass them on or refuse them. Ask it why.`,
      )
  }
}

/** A gateway may have passed an envelope to anyone. Only its ledger shows that it did not. */
export function* ledgersGiven(history: History, context: Context): Generator<Doubt> {
  const holders = new Set(history.legs.map(({ to }) => to))
  for (const { stamps } of history.arrivals)
    for (const stamp of stamps) {
      holders.add(signerOf(stamp))
      if (stamp.to) holders.add(stamp.to)
    }
  for (const id of holders)
    if (!context.ledgers.isGiven(id) && isGateway(id, context))
      yield ledgerNotGiven(id, headerFor(history)?.policy.residency !== 'any')
}

/** Terms may wrongly call a gateway a hub, so this also reads its card. */
export function isGateway(id: string, { evidence: { gateways, trust }, ledgers }: Context): boolean {
  return gateways.has(id) || ledgers.isGiven(id) || trust.isGatewayCard(id)
}

export function ledgerNotGiven(gateway: string, bearsOnResidency: boolean): Doubt {
  const message = `Ask ${gateway} for its export. Without that, what it did is unknown.`
  return { ...doubt('ledger-not-given', message, bearsOnResidency ? undefined : ['arrived', 'erased']), needs: gateway }
}

export function* derivativesNoLooser(history: History, { ledgers }: Context): Generator<Remark> {
  for (const derivative of history.derivatives) {
    const parent = headerFor(history, ledgers.runOf(derivative)?.first.opening.gateway)
    const { policy, messageId = '' } = derivative.child
    // The rules of a call limit how long a later piece of a reply may live.
    const mayOutlive = parent?.callRole === 'request' && isLaterPiece(messageId)
    const loosened = parent && loosensParent(policy, parent.policy, mayOutlive)
    if (loosened) {
      const fault = { code: loosened.code, message: `This derivative's ${loosened.message}` }
      yield { position: derivative, about: derivative.child, fault }
    }
  }
}
