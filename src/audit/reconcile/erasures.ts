// How far an erasure on request has got: who has confirmed it, who is awaited, and who cannot confirm.
import { groupBy } from '../../base/collections.js'
import { type Doubt, doubt, isDoubt, type Notice, type Remark } from '../finding.js'
import { type Ask, type HeldConfirmation, type NoticeResult, subjectOf } from '../read/facts.js'
import { isGateway } from './agreement.js'
import { asksAt, bindingAsksAt } from './asks.js'
import { isFromOrigin } from './cancellations.js'
import type { Context } from './context.js'
import type { Copy } from './copies.js'
import { checkErasure, OUTLIVED } from './erasure-rules.js'
import { type History, hasArrived } from './history.js'

/** The states of an erasure across all gateways. The first that applies is used. */
export const ERASURE_WORDS = {
  broken: 'not honoured as required',
  unable: 'that cannot be confirmed',
  pending: 'not confirmed yet',
  doubtful: 'in doubt',
  partial: 'carried out only by the requester and the gateways after it',
  done: 'carried out by every gateway',
}

export type ErasureState = keyof typeof ERASURE_WORDS

export interface ErasureOnRequest {
  /** Absent if the evidence has no binding request, or only the request says that the envelope existed. */
  state?: ErasureState
  /** The dates of the erasure's first and last records. `last` is infinite until the erasure is complete. */
  first: number
  last: number
  /** The gateways that were not asked, and may still hold the content. */
  holders: string[]
  /** From the first request until the last gateway confirmed it. */
  delayMs: number
  outstanding: Outstanding[]
  remarks: Remark[]
  doubts: Doubt[]
}

/** A peer that has not confirmed or been told of an erasure. `code` is the reason, if it is known. */
export interface Outstanding {
  ask: Ask
  peer: string
  state: 'pending' | 'unable' | 'untold'
  code?: string
}

export function erasureOnRequest(history: History, copies: Copy[], context: Context): ErasureOnRequest | undefined {
  const { requests, erasedOnRequest, arrivals } = history
  const { ledgers } = context
  if (requests.length + erasedOnRequest.length === 0) return undefined

  const found = [...checkErasure(history, copies, context)]
  const asked = [...new Set(requests.map(({ gateway }) => gateway))]
    .map((gateway) => bindingAsksAt(history, gateway, ledgers))
    .filter(({ length }) => length > 0)
  // After a restore a gateway is asked again, and may then pass the request to other peers.
  const asks = asked.map((own) => ({ ...(own[0] as Ask), passedTo: own.flatMap(({ passedTo }) => passedTo) }))
  const outstanding = asks.flatMap((ask) => outstandingAfter(ask, history, copies, context))
  const [earliest] = asks.toSorted((a, b) => a.at - b.at)
  const unasked = unaskedHolders(asks, outstanding, history, context)
  // A request to erase a data subject goes upstream too, so the holders that have not been asked are still pending.
  const ofSubject = asks.find(({ forSubject }) => forSubject)
  if (ofSubject) outstanding.push(...unasked.map((peer) => ({ ask: ofSubject, peer, state: 'pending' as const })))
  const holders = ofSubject ? [] : unasked
  const remarks = found.filter((each) => 'position' in each)
  const doubts = found.filter(isDoubt)
  const state = stateOf(remarks, doubts, outstanding, copies) ?? (holders.length > 0 ? 'partial' : 'done')
  const about = arrivals[0] && subjectOf(arrivals[0])
  if (earliest && holders.length > 0) {
    const message = `${earliest.by} asked for its erasure. ${stillHold(holders)}`
    remarks.push({ position: earliest, about, notice: { code: 'erasure-partial', message } })
  }
  for (const each of outstanding) {
    remarks.push({ position: each.ask, about, notice: noticeOf(each) })
    if (each.state === 'unable') doubts.push(cannotConfirm(each))
  }

  const [first, last] = ledgers.spanOf([...requests, ...erasedOnRequest], state !== 'done' && state !== 'partial')
  const delayMs = earliest ? lastConfirmedAt(history) - earliest.at : 0
  // A gateway that has no record of a digest takes the requester's word that there was such an envelope.
  const isOnlyClaimed = state === 'done' && earliest?.forgotten && arrivals.length + history.ledgers.size === 0
  const isCounted = state === 'broken' || (earliest && !isOnlyClaimed)
  return { state: isCounted ? state : undefined, first, last, holders, delayMs, outstanding, remarks, doubts }
}

export function stillHold(holders: string[]): string {
  return `But ${holders.join(', ')} ${holders.length === 1 ? 'was' : 'were'} not asked to erase, and may still hold the content.`
}

/**
 * A request travels only downstream. It reaches neither the gateways before the requester nor those on other branches.
 */
function unaskedHolders(asks: Ask[], outstanding: Outstanding[], history: History, context: Context): string[] {
  const reached = new Set([
    ...asks.flatMap(({ gateway, by }) => [gateway, by]),
    ...outstanding.map(({ peer }) => peer),
    ...history.requests.flatMap((fact) => (fact.type === 'erasure-confirmed' ? fact.by : [])),
  ])
  const chains = history.arrivals.filter(({ authentic, type }) => authentic && type !== 'refused')
  const holders = new Set([
    ...chains.flatMap(({ stamps }) => stamps.map(({ identity }) => identity)),
    ...history.legs.flatMap((leg) => (hasArrived(leg) ? [leg.gateway, leg.to] : leg.gateway)),
  ])
  const hasErased = (gateway: string): boolean =>
    history.ledgers.get(gateway)?.some(({ type }) => type === 'erased') ?? false
  const known = [...holders].filter((id) => isGateway(id, context) && !reached.has(id) && !hasErased(id))
  // The confirmations of a request to erase a data subject speak for the gateways without an export.
  if (asks.some(({ forSubject }) => forSubject)) return known.filter((id) => context.ledgers.isGiven(id))
  // Without the admission there is no chain, and only the request says where the envelope came from.
  const unplaced = chains.length === 0 && asks.find((ask) => isFromOrigin(ask, history, context) === false)
  return known.length === 0 && unplaced ? [`the gateway of ${unplaced.origin}`] : known
}

/** A gateway signs a new confirmation each time that it is asked, so only its earliest confirmation counts. */
function lastConfirmedAt({ requests }: History): number {
  const confirmations = requests.filter((fact) => fact.type === 'erasure-confirmed')
  const bySigner = [...groupBy(confirmations, ({ by }) => by).values()]
  return Math.max(0, ...bySigner.map((own) => Math.min(...own.map(({ signing }) => signing.at))))
}

function stateOf(
  remarks: Remark[],
  doubts: Doubt[],
  outstanding: Outstanding[],
  copies: Copy[],
): ErasureState | undefined {
  const asked = copies.filter(({ isAsked }) => isAsked).map(({ state }) => state)
  if (asked.includes('late') || remarks.some(({ fault }) => fault && OUTLIVED.includes(fault.code))) return 'broken'
  for (const wanted of ['unable', 'pending'] as const)
    if (outstanding.some(({ state }) => state === wanted)) return wanted
  return remarks.length + doubts.length > 0 || asked.includes('doubtful') ? 'doubtful' : undefined
}

/**
 * The peers that this gateway still awaits. They come from its releases as well as from `passedTo`, so a gateway cannot
 * hide a partner by not forwarding the request.
 */
function outstandingAfter(ask: Ask, history: History, copies: Copy[], context: Context): Outstanding[] {
  const { gateway, passedTo } = ask
  const all = history.requests
    .filter((fact) => fact.type === 'erasure-confirmed')
    .filter(({ of_subject }) => Boolean(of_subject) === (ask.forSubject === 'request'))
  const held = new Map(all.filter((each) => each.gateway === gateway).map((each) => [each.by, each]))
  const recipients = history.legs.filter(
    (leg) => leg.gateway === gateway && (hasArrived(leg) || isGateway(leg.to, context)),
  )
  const peers = new Set([...passedTo, ...recipients.map(({ to }) => to)])

  const direct = [...peers].flatMap((peer): Outstanding[] => {
    if (held.has(peer)) return []
    const lastResult = history.requests.findLast(
      (fact): fact is NoticeResult => 'to' in fact && fact.gateway === gateway && fact.to === peer,
    )
    const code = lastResult?.code
    if (isGateway(peer, context)) return [{ ask, peer, state: code ? 'unable' : 'pending', code }]
    return lastResult?.type === 'erasure-told' ? [] : [{ ask, peer, state: 'untold', code }]
  })
  // If a partner's own ledger records the request, that ledger accounts for the gateways after it.
  const onward = [...held.values()]
    .filter(({ by, from }) => by === from && asksAt(history, by).length === 0)
    .flatMap((confirmation) => unsignedOnward(ask, confirmation, all))
  const isKept = copies.some(({ arrival, state }) => arrival.gateway === gateway && state === 'not-due')
  return [...(isKept ? [{ ask, peer: gateway, state: 'pending' as const }] : []), ...direct, ...onward]
}

/** A partner's claim that a later gateway has confirmed counts only with that gateway's signed confirmation. */
function unsignedOnward(ask: Ask, { onward }: HeldConfirmation, all: HeldConfirmation[]): Outstanding[] {
  return [...onward.confirmed, ...onward.pending, ...onward.unable]
    .filter((peer) => peer !== ask.gateway && !all.some(({ by }) => by === peer))
    .map((peer) => ({ ask, peer, state: onward.unable.includes(peer) ? 'unable' : 'pending' }))
}

function noticeOf({ ask, peer, state, code }: Outstanding): Notice {
  const words = { pending: 'has not confirmed that yet', unable: 'cannot confirm that', untold: 'has not been told' }
  const what = ask.forSubject === 'request' ? `the data about one person (request ${ask.digest})` : 'it'
  const message = `${ask.gateway} was asked to erase ${what}, and ${peer} ${words[state]}${code ? ` (${code})` : ''}.`
  return { code: `erasure-${state}`, message }
}

function cannotConfirm({ peer }: Outstanding): Doubt {
  return doubt(
    'erasure-unable',
    `${peer} cannot confirm erasures that were requested. Ask its operator to erase its copies, and to confirm that in writing.`,
    ['erased'],
  )
}
