// A request to erase a data subject also travels against the flow of envelopes, where a gateway may have neither a link
// nor a socket to its partner. Such notices are handed over in the rounds that the two have in any case.

import { hasDeliveryLink, type Setup } from '../../config/setup.js'
import { FEATURES } from '../../evidence/greeting.js'
import type { ShardContext } from '../context.js'
import { recordAnswers } from '../erasure/answers.js'
import { requestsFor, unable } from '../erasure/requests.js'
import type { Gives, Takes } from '../partner/api.js'
import { noticesAfter } from './notice-sender.js'
import { RETRY_MS } from './retry.js'

type State = Takes<'notices'>['state']

export class FetchedNotices {
  /** By partner: when its parked notices were last offered, by `Clock.elapsed`, and under which setup. */
  readonly #offered = new Map<string, { at: number; setup: Setup }>()

  constructor(private readonly options: ShardContext & { hasSocket(peer: string): boolean }) {}

  /** The states of the notices that the partner should fetch now. `again` says that it has restarted. */
  async due(peer: string, { again, recovers }: Omit<Takes<'offer'>, 'shard'>): Promise<State[] | undefined> {
    const { writer, clock, hasSocket } = this.options
    const [setup, { queued = 0, parked = 0 } = {}] = [this.options.setup(), writer.peer(peer).notices]
    if (queued + parked === 0 || hasDeliveryLink(setup.peers.get(peer)) || hasSocket(peer)) return undefined
    if (!recovers) return this.#giveUpSubjects(peer)
    const last = this.#offered.get(peer)
    const isRepeated = again || last?.setup !== setup || clock.elapsed() - last.at >= RETRY_MS.awaitingPeer.least
    return [...(parked > 0 && isRepeated ? ['parked' as const] : []), ...(queued > 0 ? ['queued' as const] : [])]
  }

  /** Records the answers to the last page, and returns the next one. */
  async fetch(peer: string, { state, after, answers }: Omit<Takes<'notices'>, 'shard'>): Promise<Gives<'notices'>> {
    const { writer, setup, clock } = this.options
    await recordAnswers(writer, peer, answers)
    const { erasures, last } = await noticesAfter(this.options, peer, state, after)
    if (state === 'parked' && last === undefined) this.#offered.set(peer, { at: clock.elapsed(), setup: setup() })
    return { requests: requestsFor(erasures, { id: peer, features: FEATURES }, setup(), clock.now()).requests, last }
  }

  /** A partner on release 0.2.0 never fetches notices. */
  async #giveUpSubjects(peer: string): Promise<undefined> {
    for (let after: number | undefined = 0; after !== undefined; ) {
      const { erasures, last } = await noticesAfter(this.options, peer, 'queued', after)
      await recordAnswers(this.options.writer, peer, unable(erasures.filter(({ disclosure }) => disclosure)))
      after = last
    }
    return undefined
  }
}
