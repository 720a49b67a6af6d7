// `service`: an HTTP server that answers calls. It does not have to know about envelopes.
import { redacted } from '../../client/http.js'
import { url } from '../../config/schema.js'
import type { Connector, LinkContext } from '../../gateway/links/connector.js'
import { probeHead } from '../probe-head.js'
import { ReplyMemory } from './reply-memory.js'
import { ServiceTransport } from './transport.js'

/** The services of one process, or of one Durable Object, share its memory budget. */
const memories = new WeakMap<LinkContext['memoryBudget'], ReplyMemory>()

function memoryOf({ memoryBudget, clock }: LinkContext): ReplyMemory {
  const memory = memories.get(memoryBudget) ?? new ReplyMemory(memoryBudget, clock)
  memories.set(memoryBudget, memory)
  return memory
}

export const service: Connector<{ service: string }, string> = {
  via: 'service',
  setting: 'service',
  settings: {
    service: url
      .refine((value) => !/[?#]/.test(value), 'must have no ? or #. Each call brings its own query.')
      .optional(),
  },
  delivers: true,
  carries: 'calls',
  reachesGateway: false,
  describe: ({ service }) => `service at ${redacted(service)}`,
  problem: (_, { self, hasCard, vouched }) =>
    hasCard || !vouched
      ? `is for a hub without a key, whose replies ${self} signs. Name one that its card vouches for.`
      : undefined,
  plan: (peer) => peer.service,
  open: (to, context) => ({ transport: (shard) => new ServiceTransport(context, to, shard, memoryOf(context)) }),
  probe: async (to, context) => `answers HEAD with ${(await probeHead(to, context)).status}`,
}
