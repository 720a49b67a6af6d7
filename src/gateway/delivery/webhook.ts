// `webhook`: one POST for each envelope, to a hub that only speaks HTTP.
import { signJwt } from '../../chain/jwt.js'
import { failureOf, post, withTimeout } from '../../client/http.js'
import type { Core } from '../runtime.js'
import type { Outlet, Report } from './courier.js'
import type { Outgoing } from './feed.js'

/** Statuses that refuse this envelope. Any other failure is the whole call's, and is tried again. */
const REFUSES = new Set([400, 403, 409, 413, 422])

export class WebhookOutlet implements Outlet {
  readonly via = 'webhook'
  readonly patienceMs = 3_600_000
  readonly capacity = { count: 1, bytes: 0, depth: 1 }

  constructor(
    private readonly core: Core,
    private readonly peer: string,
    private readonly url: string,
  ) {}

  async send(items: Outgoing[], _follows: boolean, outer: AbortSignal): Promise<Report> {
    const { text, digest, position } = items[0] as Outgoing
    const headers = {
      authorization: `Bearer ${signJwt(this.core.setup.signer(Date.now()), this.peer)}`,
      'content-type': 'application/json',
      'idempotency-key': digest,
    }
    const response = await withTimeout((signal) => post(this.url, headers, text, signal), outer)
    // The answer may echo the content, so it is neither read nor logged.
    await response.body?.cancel()
    if (response.ok) return { settlements: [{ proof: 'webhook', delivered: [position], refused: [] }] }
    if (!REFUSES.has(response.status)) throw failureOf(response)
    const code = response.status === 413 ? 'envelope-too-large' : 'webhook-refused'
    return { settlements: [{ proof: 'webhook', delivered: [], refused: [[position, code]] }] }
  }
}
