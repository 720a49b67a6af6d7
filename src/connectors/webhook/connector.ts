// `webhook`: one POST for each envelope, to a hub that only speaks HTTP.
import { failureOf, isProxyFault, withTimeout } from '../../client/http.js'
import { url } from '../../gateway/config.js'
import type { Connector } from '../../gateway/connector.js'
import { WebhookOutlet } from './outlet.js'

const PROBE_MS = 8000

export const webhook: Connector<{ webhook: string }, string> = {
  via: 'webhook',
  setting: 'webhook',
  settings: { webhook: url.optional() },
  delivers: true,
  reachesGateway: false,
  describe: () => 'webhook',
  plan: (peer) => peer.webhook,
  open: (to, context) => ({ outlet: () => new WebhookOutlet(context, to) }),

  /** A POST would be a delivery. A hub need not take HEAD, but a redirect or a proxy's fault would meet a POST too. */
  async probe(to, { network, clock }) {
    const head = (signal: AbortSignal): Promise<Response> =>
      network.fetch(to, { method: 'HEAD', redirect: 'manual', signal })
    const response = await withTimeout(head, undefined, clock, PROBE_MS)
    if (isProxyFault(response.status) || (response.status >= 300 && response.status < 400)) throw failureOf(response)
    return `answers HEAD with ${response.status}; only a delivery would show that it takes envelopes`
  },
}
