// Checks one gateway's entries against the rules of a call. The gateway releases the request once, and releases each
// piece of one reply at most once, to the caller.

import { groupBy } from '../../base/collections.js'
import { SKEW_MS } from '../../base/time.js'
import { CALL_SECONDS } from '../../envelope/call.js'
import type { Piece } from '../../envelope/pieces.js'
import { isLaterPiece, pieceOf, WHOLE } from '../../envelope/pieces.js'
import type { Reason } from '../finding.js'
import type { CallEntry } from '../read/call-facts.js'
import type { Header } from '../read/facts.js'
import type { Ledgers } from './ledgers.js'

/**
 * The longest time from a request's admission to its reply. The skew counts twice: the request may be dated ahead of
 * its stamp, and the stamp ahead of the gateway's clock.
 */
export const LONGEST_CALL_MS = CALL_SECONDS.most * 1000 + 2 * SKEW_MS

/** The same for the last piece of a streamed reply. */
export const LONGEST_STREAM_MS = CALL_SECONDS.whole * 1000 + 2 * SKEW_MS

/** Failures of entries whose signatures are genuine. */
export const CALL_FAULTS = ['request-repeated', 'reply-unrequested', 'reply-repeated', 'reply-misdirected'] as const

type Ruling = Reason | 'cannot-tell'

/**
 * `requests` and `replies` are what one gateway admitted or restamped under one request's digest, in the order of its
 * ledger. Requests of two origins are two calls.
 */
export function* rulings(
  requests: CallEntry[],
  replies: CallEntry[],
  ledgers: Ledgers,
): Generator<[CallEntry, Ruling]> {
  const calls = groupBy(requests, ({ origin }) => origin)
  const originOf = ({ answers }: CallEntry): string =>
    answers && calls.has(answers.origin) ? answers.origin : (requests[0]?.origin ?? '')
  const repliesTo = groupBy(replies, originOf)
  for (const origin of new Set([...calls.keys(), ...repliesTo.keys()]))
    yield* rulingsOnCall(calls.get(origin) ?? [], repliesTo.get(origin) ?? [], ledgers)
}

function* rulingsOnCall(requests: CallEntry[], replies: CallEntry[], ledgers: Ledgers): Generator<[CallEntry, Ruling]> {
  if (requests.some(({ isCall }) => isCall)) yield* releasedOnce(requests)

  const asked = requests.find(({ type, isCall }) => type === 'admitted' && isCall)
  // A gateway that took the request as a call cannot pass its reply off as an ordinary envelope.
  const judged = replies.filter(({ isCall, seq }) => isCall || (asked && seq > asked.seq))
  const taken = new Map<number, CallEntry>()
  let [furthest, last]: (CallEntry | undefined)[] = []
  for (const reply of judged) {
    const ruling = asked ? againstRequest(reply, asked) : withoutRequest(reply, requests, ledgers)
    const { index, isLast } = pieceIn(reply)
    const conflicting = [
      taken.get(index),
      last && index > pieceIn(last).index && last,
      isLast && furthest && index < pieceIn(furthest).index && furthest,
      furthest?.origin !== reply.origin && furthest,
    ].find(Boolean)
    const found =
      typeof ruling === 'object' ? ruling : ((conflicting ? secondReply(reply, conflicting) : undefined) ?? ruling)
    if (found) yield [reply, found]
    if (typeof found === 'object' || conflicting) continue
    taken.set(index, reply)
    if (isLast) last = reply
    if (!furthest || index > pieceIn(furthest).index) furthest = reply
  }
}

export function pieceIn({ header }: CallEntry): Piece {
  return pieceOf(header.messageId) ?? WHOLE
}

/** A restamp replaces a release, so it counts as a second release only if it names another peer. */
function* releasedOnce(entries: CallEntry[]): Generator<[CallEntry, Reason]> {
  let first: string | undefined
  for (const entry of entries)
    for (const to of entry.to) {
      const isAnother = first !== undefined && (to !== first || entry.type !== 'restamped')
      first ??= to
      if (!isAnother) continue
      const how = to === first ? `to ${to} twice` : `to ${first} and also to ${to}`
      yield [
        entry,
        fault(
          'request-repeated',
          `${entry.gateway} released this request ${how}, but a request may be released only once, to one peer.`,
        ),
      ]
      break
    }
}

/** The reply's policy is not compared with the request's here. `derivativesNoLooser` does that for every derivative. */
function againstRequest(reply: CallEntry, request: CallEntry): Reason | undefined {
  const { from, header, answers } = reply
  if (pieceOf(header.messageId)?.request !== request.digest)
    return unrequested(reply, 'its message id names another request')
  if (header.topic !== request.header.topic) return unrequested(reply, `its request was on ${request.header.topic}`)
  if (reply.seq < request.seq) return unrequested(reply, 'its request was admitted only afterwards')
  if (!request.to.includes(from)) return unrequested(reply, `it came from ${from}, which was not handed the request`)
  if (outlasts(header, request.header)) return unrequested(reply, 'it lives longer, or comes later, than a piece may')
  const otherPeer = reply.to.find((to) => to !== request.from)
  if (otherPeer)
    return fault(
      'reply-misdirected',
      `${reply.gateway} released this reply to ${otherPeer}, and its request came from ${request.from}.`,
    )
  if (answers?.asker === request.from && answers.origin === request.origin) return undefined
  return unrequested(reply, `the entry does not say that it answers ${request.from}, with origin ${request.origin}`)
}

function outlasts(piece: Header, request: Header): boolean {
  const ttlOf = ({ policy, publishedAt = 0 }: Header): number => Math.round((policy.expires_at - publishedAt) / 1000)
  const isLate = (piece.publishedAt ?? 0) > (request.publishedAt ?? 0) + LONGEST_STREAM_MS
  return isLaterPiece(piece.messageId) && (isLate || ttlOf(piece) > ttlOf(request))
}

function withoutRequest(reply: CallEntry, requests: CallEntry[], ledgers: Ledgers): Ruling {
  if (pieceOf(reply.header.messageId)?.request !== reply.request)
    return unrequested(reply, 'its message id does not name its parent as its request')
  // A reply is on its request's topic, and so in the same shard.
  const since = ledgers.runOf(reply)?.period.since ?? Number.POSITIVE_INFINITY
  const longest = isLaterPiece(reply.header.messageId) ? LONGEST_STREAM_MS : LONGEST_CALL_MS
  const isKnown = since <= ledgers.dateOf(reply) - longest || requests.some(({ type }) => type === 'admitted')
  return isKnown ? unrequested(reply, 'its ledger admits no such request as a call') : 'cannot-tell'
}

function secondReply(reply: CallEntry, first: CallEntry): Reason | undefined {
  if (reply.digest === first.digest && reply.origin === first.origin) return undefined
  return fault('reply-repeated', `${reply.gateway} took this reply to a request that entry ${first.seq} had answered.`)
}

function unrequested({ gateway }: CallEntry, why: string): Reason {
  return fault('reply-unrequested', `${gateway} took a reply that no request allowed: ${why}.`)
}

function fault(code: (typeof CALL_FAULTS)[number], problem: string): Reason {
  return { code, message: `${problem} Ask it why.` }
}
