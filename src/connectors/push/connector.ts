// `push_to`: posts batches to another gateway. An envelope counts as delivered only with a verified receipt.

import { Refusal } from '../../base/refusal.js'
import { failureOf, redacted } from '../../client/http.js'
import { url } from '../../config/values.js'
import type { CallContext, Connector } from '../../gateway/links/connector.js'
import { askFeatures, greet, postBatch, probeGreeting } from '../partner.js'
import { partnerOverHttp } from '../partner-api.js'
import { PushSink } from './sink.js'

/** The largest payload in base64, with room for the rest of its envelope. */
const LARGEST_ENVELOPE_BYTES = 1_500_000

export const push: Connector<{ push_to: string }, string> = {
  via: 'push',
  setting: 'push_to',
  settings: { push_to: url.optional() },
  delivers: true,
  reachesGateway: true,
  describe: ({ push_to }) => `push to ${redacted(push_to)}`,
  plan: ({ push_to }) => push_to,
  open(to, context) {
    const partner = partnerOverHttp(context, to)
    return {
      partner,
      sink: (shard) => new PushSink(context, to, { shard, partner }),
      files: (shard) => new PushSink(context, to, { shard, partner }),
      transport: () => new PushSink(context, to),
      features: (signal) => askFeatures(context, to, signal),
      greet: (signal) => greet(context, to, signal),
    }
  },
  async probe(to, context) {
    const found = await probeGreeting(context, to)
    await tryLargestBody(context, to)
    return found
  },
}

/** Blank lines make an empty batch of any size. */
async function tryLargestBody(context: CallContext, to: string): Promise<void> {
  const { response, answer } = await postBatch(context, to, { body: '\n'.repeat(LARGEST_ENVELOPE_BYTES) })
  if (!Array.isArray(answer.results))
    throw new Refusal('proxy-limit', `The largest envelopes cannot pass. ${failureOf(response, answer).message}`)
}
