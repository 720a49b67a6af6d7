// One shard's erasures on request, as the gateway in front calls for them.
import { Refusal } from '../../base/refusal.js'
import { shardOf } from '../../envelope/shard.js'
import type { ErasureAnswer, ErasureRequest } from '../../evidence/erasure.js'
import { Allowances } from '../admission/allowance.js'
import type { Runtime } from '../runtime.js'
import { type LostEnvelope, withdraw } from './again.js'
import { type EraseQuery, eraseByDigest, type RequestContext, takeRequests } from './asked.js'
import type { Erased } from './erase.js'
import { mayHaveForgotten } from './forgotten.js'
import type { Journaled } from './journal.js'

export class Erasing {
  readonly #allowances: Allowances

  constructor(private readonly options: Pick<Runtime, 'clock'> & { index: number; journaled: Journaled }) {
    this.#allowances = new Allowances(options.clock)
  }

  erase(query: EraseQuery): Promise<Erased[]> {
    return this.options.journaled.erase([query.digest], (draft) => eraseByDigest(draft, query))
  }

  /** For an envelope that no shard has. It does nothing unless the store has been restored. */
  withdraw({ digest, publisher }: EraseQuery, known?: LostEnvelope): Promise<Erased[]> {
    return this.options.journaled.erase([digest], async (draft) =>
      mayHaveForgotten(draft) ? [await withdraw(draft, digest, known, publisher)] : [],
    )
  }

  /** With `isRecalled`, a partner repeats its earlier requests for a restored store, and is not held to a rate. */
  takeRequests(from: string, requests: ErasureRequest[], isRecalled = false): Promise<(ErasureAnswer | undefined)[]> {
    const digests = requests.map(({ digest }) => digest)
    return this.options.journaled.erase(digests, async (draft) => {
      const { setup, edits } = draft
      const allowance = this.#allowances.of(from, setup.limits(setup.peer(from)).refusals_per_second)
      const again = (isRecalled && draft.peer(from).isAwaited) || undefined
      let overLimit = 0
      const context: RequestContext = {
        again,
        isShardOf: (topic) => shardOf(topic, setup.config.shards) === this.options.index,
        mayBar() {
          if (allowance.left >= 1) allowance.left--
          else if (!again) overLimit++
          return overLimit === 0
        },
      }
      const answers = await takeRequests(draft, from, requests, context)
      if (overLimit === 0 || overLimit < requests.length || draft.edits > edits) return answers
      const advice = 'Too many of your requests are for envelopes that this gateway does not have. Slow down.'
      throw new Refusal('too-many-refusals', advice, { retryAfter: 1 })
    })
  }
}
