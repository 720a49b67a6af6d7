// Sends erasure notices, and repeats each until the peer has answered for itself and for every gateway downstream.

import { MAX_ERASURES } from '../../evidence/erasure.js'
import { isErasable } from '../../store/records.js'
import type { ShardContext } from '../context.js'
import { type Answer, recordAnswers } from '../erasure/answers.js'
import { type PendingErasure, pendingErasures, unable } from '../erasure/requests.js'
import { RETRY_MS } from './retry.js'
import type { Attempt, Outcome, Sender } from './scheduler.js'

export interface NoticeTransport {
  /** While this is false, nothing is sent. */
  readonly isReady?: boolean
  /** Resolves with the answers that the peer has given so far, and throws if the peer is unreachable. */
  sendNotices(erasures: PendingErasure[], signal: AbortSignal): Promise<Answer[]>
}

export class NoticeSender implements Sender<string> {
  readonly type = 'notice'
  readonly width = 1
  /** The position of the last notice that has been sent at least once. */
  #sentThrough = 0
  /** By `Clock.elapsed`, when the queued and the parked notices that were sent before may be repeated. */
  #repeatAt = { queued: 0, parked: 0 }

  constructor(
    private readonly options: ShardContext,
    private readonly peer: string,
    private readonly transport: NoticeTransport,
  ) {}

  /** All notices share one key. A new notice changes it, and so does the first to be queued again. That starts a new backoff. */
  keys(): string[] {
    const { tail, queued = 0, parked = 0 } = this.options.writer.peer(this.peer).notices ?? {}
    return queued + parked > 0 && this.transport.isReady !== false ? [`${tail} ${queued > 0}`] : []
  }

  hurry(): void {
    this.#repeatAt = { queued: 0, parked: 0 }
  }

  /** A parked notice is one that the peer cannot confirm. It is repeated rarely, in case the peer has been upgraded. */
  async send(_: string, attempt: Attempt): Promise<Outcome> {
    const { options, peer, transport } = this
    const [now, repeatAt] = [options.clock.elapsed(), this.#repeatAt]
    const { tail = 0 } = options.writer.peer(peer).notices ?? {}
    for (const [state, kind] of [['parked', 'awaitingPeer'] as const, ['queued', 'notice'] as const]) {
      const isRepeated = repeatAt[state] <= now
      await sendNotices(options, peer, transport, { state, after: isRepeated ? 0 : this.#sentThrough }, attempt)
      if (isRepeated) repeatAt[state] = now + RETRY_MS[kind].least
    }
    this.#sentThrough = tail
    return options.writer.peer(peer).notices?.queued ? 'retry' : 'sent'
  }
}

/** Parks the notices of peers that have been removed from the settings or the directory, so that no erasure waits for them. */
export function removedPeersSender(options: ShardContext): Sender<string> {
  const codeFor = (id: string): string | undefined => {
    const peer = options.setup().peers.get(id)
    return peer ? peer.removed && 'member-removed' : 'peer-removed'
  }
  const nobody = (id: string): NoticeTransport => ({
    sendNotices: async (erasures) => (codeFor(id) ? unable(erasures, codeFor(id)) : []),
  })
  return {
    type: 'notice',
    *keys() {
      for (const [id, { notices }] of options.writer.peers) if (notices?.queued && codeFor(id)) yield id
    },
    send: (peer, attempt) =>
      sendNotices(options, peer, nobody(peer), { state: 'queued', after: 0 }, attempt).then(() => 'retry'),
  }
}

/** Sends the peer's notices that are in this state and follow this position, and records the answers. */
async function sendNotices(
  options: ShardContext,
  peer: string,
  transport: NoticeTransport,
  { state, after: from }: { state: 'queued' | 'parked'; after: number },
  attempt: Attempt,
): Promise<void> {
  const { writer, nextTurn } = options
  for (let after = from; writer.peer(peer).notices?.[state] && !attempt.isStopping; await nextTurn()) {
    const { erasures, last } = await noticesAfter(options, peer, state, after)
    if (last === undefined) return
    await recordAnswers(writer, peer, await transport.sendNotices(erasures, attempt.signal))
    after = last
  }
}

/** As many of the peer's notices as fit into one exchange. `last` is the position of the last, if there is any. */
export async function noticesAfter(
  { store, setup }: ShardContext,
  peer: string,
  state: 'queued' | 'parked',
  after: number,
): Promise<{ erasures: PendingErasure[]; last?: number }> {
  const notices = await store.items(peer, { after, most: MAX_ERASURES.requests, state }, 'notice')
  const records = (await store.records(notices.map(({ envelope }) => envelope))).filter(isErasable)
  return { erasures: await pendingErasures(store, records, setup()), last: notices.at(-1)?.position }
}
