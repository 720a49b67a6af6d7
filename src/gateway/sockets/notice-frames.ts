// Sends notices of erasures to a hub's sockets, and reads the frames that answer notices.

import { parseWith } from '../../chain/schema.js'
import type { SubscriberFrame } from '../../client/protocol.js'
import { hasDeliveryLink, type Peer } from '../../config/setup.js'
import { erasureAnswers, referenceOf } from '../../evidence/erasure.js'
import { UNNAMED, untoldAt } from '../consumers/consumers.js'
import type { Session, Socket } from '../consumers/session.js'
import type { Answer } from '../erasure/answers.js'
import { mayBeOn } from '../erasure/forgotten.js'
import { noticeOf, type PendingErasure, UNSUPPORTED } from '../erasure/requests.js'

/** The notices that each socket has been sent, so that it hears of each once. */
const sentNotices = new WeakMap<Socket, Set<string>>()

/** The answers in a frame. Only a hub may send `told`, and only a gateway may send `erasure-answers`. */
export function erasureAnswersIn(
  frame: Extract<SubscriberFrame, { type: 'told' | 'erasure-answers' }>,
  { gateway }: Peer,
  { name: subscription = UNNAMED }: Session,
): Answer[] {
  if (frame.type === 'erasure-answers') return gateway ? parseWith(erasureAnswers, frame).answers : []
  const [digest, origin] = frame.cursor.split(' ')
  const { answers } = parseWith(erasureAnswers, { answers: gateway ? [] : [{ digest, origin }] })
  return answers.map((answer) => ({ ...answer, subscription }))
}

/**
 * Sends the notice to the sockets concerned. Returns an `erasure-unsupported` answer for each subscription that will
 * not reply.
 */
export function tellSubscribers(sockets: [Socket, Session][], hub: Peer, pending: PendingErasure): Answer[] {
  const notice = noticeOf(pending)
  const { digest, origin } = referenceOf(notice)
  const { erasure, topic } = pending.record
  const cursor = origin ? `${digest} ${origin}` : digest
  const names = new Set(untoldAt(erasure, hub.id).map(({ name }) => name))
  const isForAny = names.has(undefined) && !hasDeliveryLink(hub)
  // A named subscriber is matched by name, whatever its topics are now. An unnamed subscriber is matched by its topics.
  const concerned = sockets.filter(
    ([, { name = UNNAMED, topics = ['>'] }]) =>
      (name !== UNNAMED && names.has(name)) || ((isForAny || names.has(name)) && mayBeOn(topics, topic)),
  )
  for (const [socket] of concerned) {
    const cursors = sentNotices.get(socket) ?? new Set()
    if (!cursors.has(cursor)) socket.send([JSON.stringify({ type: 'erased', cursor, ...notice })])
    sentNotices.set(socket, cursors.add(cursor))
  }
  const silent = new Set(concerned.map(([, { name = UNNAMED }]) => name))
  for (const [, { name = UNNAMED, hearsErasures, hearsSubjects }] of concerned)
    if (pending.disclosure ? hearsSubjects : hearsErasures) silent.delete(name)
  return [...silent].map((subscription) => ({ digest, origin, code: UNSUPPORTED, confirmations: [], subscription }))
}
