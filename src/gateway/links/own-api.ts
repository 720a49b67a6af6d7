// This gateway's `PartnerApi` towards one partner or witness, across all its shards.

import { groupBy, inRuns } from '../../base/collections.js'
import { Refusal } from '../../base/refusal.js'
import { MAX_ERASURES } from '../../evidence/erasure.js'
import type { OpenCallsApi } from '../calls/open-calls.js'
import { mayBeInShard } from '../erasure/forgotten.js'
import type { Gateway } from '../gateway.js'
import type { OwnApi } from '../partner/api.js'
import type { WitnessingCalls } from '../witnessing/witnessing.js'

export function ownApi(gateway: Gateway, other: string): OwnApi {
  const at = (shard: number): WitnessingCalls => gateway.shard(shard).witnessing
  async function byShard<Notice extends { topic: string }>(
    notices: Notice[],
    take: (calls: OpenCallsApi, part: Notice[]) => Promise<void>,
  ): Promise<undefined> {
    const parts = groupBy(notices, ({ topic }) => gateway.shardFor(topic))
    await Promise.all([...parts].map(([shard, part]) => take(shard.calls, part)))
  }
  return {
    admit: (envelopes, forStore) => gateway.admit({ id: other }, envelopes, forStore),
    async erase({ requests }) {
      // The partner repeats the requests whose answers do not fit.
      const all = await gateway.takeErasures(other, requests)
      const [answers = []] = inRuns(all, MAX_ERASURES.answerBytes, (answer) => JSON.stringify(answer).length)
      return { answers }
    },
    notices: ({ shard, ...query }) => at(shard).notices(other, query),
    fail: ({ failures }) => byShard(failures, (calls, part) => calls.takeFailures(other, part)),
    read: ({ reads }) => byShard(reads, (calls, part) => calls.takeReads(other, part)),
    held: async ({ shard }) => ({ checkpoint: await at(0).held(other, shard) }),
    offer: ({ shard, ...query }) => at(shard).offer(other, query),
    cosignature: async ({ shard, request, ...answer }) => {
      await at(shard).takeCosignature(other, request, answer)
      return {}
    },
    question: ({ shard, probe }) => at(shard).question(other, probe),
    answer: async ({ shard, ...lacking }) => ({ urgent: await at(shard).takeLacking(other, lacking) }),
    search: async ({ shard }) => ({ urgent: await at(shard).search(other) }),

    async addCheckpoint(request) {
      const { status, body, hasDiverged } = await at(0).cosign(other, request)
      if (hasDiverged) await gateway.each(async (shard, index) => index > 0 && shard.witnessing.heal(other))
      return { status, body }
    },
    async history({ shard, ...query }) {
      const parts = await gateway.each((each) => each.recovery.completenessFor(other, query.since))
      const least = parts.reduce((least, part) => (part.depth < least.depth ? part : least))
      const completeness = { ...least, no_subjects: parts.every((part) => part.no_subjects) }
      const { history, next } = await gateway.shard(shard).recovery.history(other, query)
      if (next !== undefined) return { history, completeness, next: { shard, after: next } }
      return {
        history,
        completeness,
        next: shard + 1 < gateway.setup.config.shards ? { shard: shard + 1, after: 0 } : undefined,
      }
    },
    async recall({ history: { made, received, envelopes }, answered }) {
      const answers = made.length > 0 ? await gateway.takeErasures(other, made, true) : []
      // A request to erase a data subject may be signed by a third party, whose missing card must not stop the recovery.
      const own = answers.filter((answer) => made.some((each) => 'digest' in each && each.digest === answer.digest))
      const { code } = own.find(({ code }) => code && code !== 'not-a-holder') ?? {}
      if (code)
        throw new Refusal('erasure-invalid', `One of the requests does not verify (${code}). Exchange cards again.`)
      await gateway.each((shard, index) => {
        const isHere = ({ topic }: { topic: string }): boolean =>
          mayBeInShard(topic, index, gateway.setup.config.shards)
        const part = {
          received: received.filter(({ request }) => isHere(request)),
          envelopes: envelopes.filter(isHere),
        }
        return shard.recovery.takeHistory(other, part)
      })
      for (const { shard, restore, completeness } of answered)
        await gateway.shard(shard).recovery.answered(other, restore, completeness)
      return {}
    },
    async lacking({ envelopes }) {
      const positions: number[] = []
      for (const [shard, asked] of groupBy(envelopes, ({ topic }) => gateway.shardFor(topic))) {
        const digests = asked.map(({ digest }) => digest)
        const known = new Set(await shard.witnessing.holds(other, digests))
        positions.push(...asked.flatMap(({ digest, position }) => (known.has(digest) ? [] : position)))
      }
      return { positions }
    },
  }
}
