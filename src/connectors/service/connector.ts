// `service`: an HTTP server that answers calls. It does not have to know about envelopes.

import { Refusal } from '../../base/refusal.js'
import { redacted } from '../../client/http.js'
import { text, url } from '../../config/values.js'
import type { Connector, LinkContext, ReadFile } from '../../gateway/links/connector.js'
import { probeHead } from '../probe-head.js'
import { ReplyMemory } from './reply-memory.js'
import type { ServicePlan } from './transport.js'
import { ServiceTransport } from './transport.js'

/** The services of one process, or of one Durable Object, share its memory budget. */
const memories = new WeakMap<LinkContext['memoryBudget'], ReplyMemory>()

function memoryOf({ memoryBudget, clock }: LinkContext): ReplyMemory {
  const memory = memories.get(memoryBudget) ?? new ReplyMemory(memoryBudget, clock)
  memories.set(memoryBudget, memory)
  return memory
}

export const service: Connector<{ service: string; service_token_file?: string }, ServicePlan> = {
  via: 'service',
  setting: 'service',
  settings: {
    service: url
      .refine((value) => !/[?#]/.test(value), 'must have no ? or #. Each call brings its own query.')
      .optional(),
    service_token_file: text.optional(),
  },
  delivers: true,
  carries: 'calls',
  reachesGateway: false,
  describe: ({ service, service_token_file: file }) =>
    `service at ${redacted(service)}${file ? ', with its own token' : ''}`,
  problem: (_, { self, hasCard, vouched }) =>
    hasCard || !vouched
      ? `is for a hub without a key, whose replies ${self} signs. Name one that its card vouches for.`
      : undefined,
  plan: ({ service: url, service_token_file: file }, _setup, readFile) => ({
    url,
    credential: file && credentialIn(file, readFile),
  }),
  open: (to, context) => ({ transport: (shard) => new ServiceTransport(context, to, shard, memoryOf(context)) }),
  probe: async ({ url }, context) => `answers HEAD with ${(await probeHead(url, context)).status}`,
}

/** The file has a bearer token, or a scheme and its credential. */
function credentialIn(file: string, readFile: ReadFile): string {
  const [, scheme = 'Bearer ', token] = /^([A-Za-z][\w-]* )?([!-~]+)$/.exec(readFile(file).trim()) ?? []
  if (token) return scheme + token
  throw new Refusal(
    'invalid-key',
    `${file}: A service's token is one word in ASCII. For another scheme than Bearer, put that before it, as in "Basic dXNlcjpwdw==".`,
  )
}
