// `webhook`: one POST for each envelope, to a hub that only speaks HTTP.

import { failureOf } from '../../client/http.js'
import type { Connector } from '../../gateway/links/connector.js'
import { probeHead } from '../probe-head.js'
import { notifyWebhook } from './notify.js'
import { type WebhookPlan, type WebhookSettings, webhookSettings } from './settings.js'
import { readSecrets } from './signature.js'
import { WebhookSink } from './sink.js'

export const webhook: Connector<WebhookSettings, WebhookPlan> = {
  via: 'webhook',
  setting: 'webhook',
  settings: webhookSettings,
  delivers: true,
  carries: 'envelopes',
  reachesGateway: false,
  describe({ webhook_format, webhook_secret_file, webhook_concurrency = 1, webhook_max_attempts }) {
    const traits = [
      webhook_format === 'cloudevents' && webhook_format,
      webhook_secret_file && 'signed',
      webhook_concurrency > 1 && `${webhook_concurrency} requests at once`,
      webhook_max_attempts && `parks at failure ${webhook_max_attempts}`,
    ].filter(Boolean)
    return traits.length > 0 ? `webhook (${traits.join(', ')})` : 'webhook'
  },
  plan: (peer, _setup, readFile) => ({
    url: peer.webhook,
    format: peer.webhook_format ?? 'envelope',
    secrets: peer.webhook_secret_file ? readSecrets(peer.webhook_secret_file, readFile) : [],
    concurrency: peer.webhook_concurrency ?? 1,
    maxAttempts: peer.webhook_max_attempts,
  }),
  open: (plan, context) => ({
    sink: () => new WebhookSink(context, plan),
    notify: (notices, signal) => notifyWebhook(context, plan, notices, signal),
  }),

  async probe({ url }, context) {
    const response = await probeHead(url, context)
    if (response.status >= 300 && response.status < 400) throw failureOf(response)
    return `answers HEAD with ${response.status}; only a delivery would show that it takes envelopes`
  },
}
