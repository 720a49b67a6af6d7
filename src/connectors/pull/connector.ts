// `pull_from`: a named subscription to each shard of another gateway, acknowledged with our receipts.
import { redacted } from '../../client/http.js'
import { url } from '../../config/values.js'
import type { Connector } from '../../gateway/links/connector.js'
import { probeGreeting } from '../partner.js'
import { probeSocket } from './probe.js'
import { Puller } from './puller.js'

export const pull: Connector<{ pull_from: string }, { from: string; keys: string[] }> = {
  via: 'pull',
  setting: 'pull_from',
  settings: { pull_from: url.optional() },
  delivers: false,
  reachesGateway: true,
  describe: ({ pull_from }) => `pull from ${redacted(pull_from)}`,
  // The socket's key proves our location to the sender, so a change to our keys replaces the link at once.
  plan: ({ pull_from }, { id, trust }) => ({
    from: pull_from,
    keys: trust.keys(id).map((key) => `${key.id} ${key.revokedAt}`),
  }),
  open: ({ from }, context) => (context.ingress ? new Puller(context, from) : {}),
  async probe({ from }, context) {
    const found = await probeGreeting(context, from)
    await probeSocket(context, from)
    return `subscribes, ${found}`
  },
}
