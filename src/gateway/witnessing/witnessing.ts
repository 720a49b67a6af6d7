// One shard's part in witnessing. Arguments and results are plain data, because the shard may be in another Durable
// Object.

import type { WitnessAnswer } from '../../evidence/witness-protocol.js'
import type { ShardContext } from '../context.js'
import type { FetchedNotices } from '../delivery/fetched-notices.js'
import type { Gives, Takes } from '../partner/api.js'
import { expectLost } from '../recovery/lost-envelopes.js'
import type { Recovery } from '../recovery/recovery.js'
import { cosign, lastCosigned } from './cosign.js'
import { type OfferQuery, OwnLog, type ShownCheckpoint } from './own-log.js'
import { beginSearch, heal, type Lacking, notNeeded, questionFor, takeLacking } from './resend.js'

export interface WitnessingOptions extends ShardContext {
  recovery: Recovery
  fetchedNotices: FetchedNotices
  /** Closes the socket by which a partner pulls. */
  closeSocketOf(peer: string): void
  /** Gives witnesses a moment to cosign what is new, in any shard. */
  seekCosignatures(): Promise<void>
}

export type WitnessingCalls = Omit<Witnessing, 'log'>

export class Witnessing {
  readonly log: OwnLog

  constructor(private readonly options: WitnessingOptions) {
    this.log = new OwnLog(options)
  }

  seekCosignatures(): Promise<void> {
    return this.options.seekCosignatures()
  }

  checkpoint(): Promise<ShownCheckpoint | undefined> {
    return this.log.checkpoint()
  }

  async offer(witness: string, query: OfferQuery): Promise<Gives<'offer'>> {
    const { writer, setup, recovery } = this.options
    // Waits for any commit in progress, including another replica's.
    await writer.submit(() => undefined)
    const cosigned = (await this.log.status()).cosigned.find(({ by }) => by === witness)
    const question = recovery.questionFor(witness)
    // A partner without the feature `recovery` repeats its erasure requests when it cosigns a restored ledger. It
    // cosigned in an earlier round, so its answer is complete.
    if (question && cosigned && !query.recovers) await recovery.answered(witness, question.restore)
    if (query.held !== undefined) await recovery.check(witness, query.held, cosigned?.size ?? 0)
    const offer = await this.log.offer(witness, query)
    const searching = writer.peer(witness).search !== undefined
    const notices = await this.options.fetchedNotices.due(witness, query)
    return { ...offer, shards: setup().config.shards, searching, recovery: recovery.questionFor(witness), notices }
  }

  notices(peer: string, query: Omit<Takes<'notices'>, 'shard'>): Promise<Gives<'notices'>> {
    return this.options.fetchedNotices.fetch(peer, query)
  }

  /** The last checkpoint of a partner's shard that we have cosigned. */
  held(peer: string, shard: number): Promise<string | undefined> {
    return this.options.writer.submit((tx) => lastCosigned(tx, peer, shard))
  }

  takeCosignature(witness: string, request: string, answer: WitnessAnswer): Promise<void> {
    return this.log.take(witness, request, answer)
  }

  /**
   * This shard starts to resend in the commit that records a divergence. With `hasDiverged`, call `heal` on the other
   * shards.
   */
  async cosign(peer: string, request: string): Promise<WitnessAnswer & { hasDiverged: boolean }> {
    const { diverged, ...answer } = await this.options.writer.submit(async (tx) => {
      const cosigning = await cosign(tx, peer, request)
      if (cosigning.diverged) await heal(tx, peer)
      return cosigning
    })
    if (diverged) this.options.log('error', 'ledger-diverged', { peer, ...diverged })
    return { ...answer, hasDiverged: diverged !== undefined }
  }

  async holds(peer: string, digests: string[]): Promise<string[]> {
    const { store, writer, setup, clock, recovery } = this.options
    await recovery.ready()
    const held = new Set(await notNeeded(store, setup(), peer, digests, clock.now()))
    const lost = digests.filter((digest) => !held.has(digest))
    if (lost.length > 0) await writer.submit((tx) => expectLost(tx, lost))
    return [...held]
  }

  heal(peer: string): Promise<void> {
    return this.options.writer.submit((tx) => heal(tx, peer))
  }

  /** Returns whether an urgent search was under way already. */
  search(peer: string): Promise<boolean> {
    return this.options.writer.submit((tx) => {
      beginSearch(tx, peer, false)
      return tx.peer(peer).search?.urgent ?? false
    })
  }

  async question(peer: string, isProbe: boolean): Promise<Gives<'question'>> {
    const { store, writer, clock } = this.options
    // Reads the state through the writer, so that it includes receipts that are waiting for their commit.
    const state = await writer.submit((tx) => {
      // An urgent search takes the place of the probe, so it must also cover what was signed for since it began.
      if (isProbe && tx.peer(peer).search?.urgent) beginSearch(tx, peer, true)
      return tx.peer(peer)
    })
    return questionFor(store, peer, state, isProbe, clock.now())
  }

  /** Returns whether the next question is urgent. */
  async takeLacking(peer: string, lacking: Lacking): Promise<boolean> {
    const { writer, log, closeSocketOf, index: shard } = this.options
    // Close the puller's socket before the commit, so that no ack moves its offset past the requeued envelopes. Close
    // it again afterwards, so that the puller reads from the new offset.
    if (lacking.page && lacking.positions.length > 0) closeSocketOf(peer)
    const { resent, lost } = await writer.submit((tx) => takeLacking(tx, peer, lacking))
    if (resent + lost > 0) {
      closeSocketOf(peer)
      log(lost > 0 ? 'error' : 'warn', 'envelopes-lost', { peer, shard, resent, lost })
    }
    return writer.peer(peer).search?.urgent ?? false
  }
}
