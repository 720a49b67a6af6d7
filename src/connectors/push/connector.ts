// `push_to`: posts batches to another gateway. An envelope counts as delivered only with a verified receipt.

import { Refusal } from '../../base/refusal.js'
import { failureOf, linkFailureOf, redacted } from '../../client/http.js'
import { url } from '../../config/schema.js'
import { type ErasureAnswer, erasureAnswers } from '../../evidence/erasure.js'
import { type PendingErasure, requestsFor, unable } from '../../gateway/erasure/requests.js'
import type { CallContext, Connector } from '../../gateway/links/connector.js'
import { askFeatures, greet, postBatch, probeGreeting } from '../partner.js'
import { partnerLedgerApi } from '../partner-ledger-api.js'
import { PushSink } from './sink.js'
import { PushTransport } from './transport.js'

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
    const partner = partnerLedgerApi(context, to)
    return {
      ledgerApi: partner,
      sink: (shard) => new PushSink(context, to, { shard, partner }),
      transport: () => new PushTransport(context, to),
      askToErase: (erasures, signal) => askToErase(context, to, erasures, signal),
      greet: (signal) => greet(context, to, signal),
    }
  },
  async probe(to, context) {
    const found = await probeGreeting(context, to)
    await tryLargestBody(context, to)
    return found
  },
}

async function askToErase(
  context: CallContext,
  to: string,
  erasures: PendingErasure[],
  signal: AbortSignal,
): Promise<ErasureAnswer[]> {
  const partner = { id: context.peer, features: await askFeatures(context, to, signal) }
  const { requests, unsent } = requestsFor(erasures, partner, context.setup(), context.clock.now())
  const body = JSON.stringify({ requests })
  const headers = { 'content-type': 'application/json' }
  const { response, answer } = await postBatch(context, to, { path: '/v1/erasures', headers, body, signal })
  // The gateway itself, and not a proxy, says that it has no such route.
  if (answer.code === 'not-found') return unable(erasures)
  if (response.status !== 200) throw linkFailureOf(response, answer)
  const answers = erasureAnswers.safeParse(answer).data?.answers
  return answers ? [...answers, ...unsent] : unable(erasures, 'confirmation-invalid')
}

/** Blank lines make an empty batch of any size. */
async function tryLargestBody(context: CallContext, to: string): Promise<void> {
  const { response, answer } = await postBatch(context, to, { body: '\n'.repeat(LARGEST_ENVELOPE_BYTES) })
  if (!Array.isArray(answer.results))
    throw new Refusal('proxy-limit', `The largest envelopes cannot pass. ${failureOf(response, answer).message}`)
}
