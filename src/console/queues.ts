// The table of work queues, and the envelopes that a queue has parked.
import { html } from 'hono/html'
import { number, plural } from '../base/text.js'
import { causesOf } from '../gateway/operations/parked.js'
import type { PeerStatus } from '../gateway/operations/status.js'
import type { QueueStatus } from '../gateway/queues/status.js'
import { actionsOnCause } from './actions.js'
import { ago, type Context, type Html, name, reason, section, span, table } from './html.js'

export function queues({ status, now }: Context): Html | false {
  const rows = status.peers.flatMap(({ id, queues = [] }) =>
    queues.map((queue) => ({
      key: `${id} ${queue.name}`,
      cells: [
        html`${name(queue.name)} <span class="dim">of ${name(id)}</span>`,
        ago(queue.last_pull, now),
        queue.depth &&
          html`${number(queue.depth)} <span class="dim">for ${span(queue.oldest_age_seconds * 1000)}</span>`,
        queue.leases,
        queue.parked,
      ],
    })),
  )
  return rows.length > 0 && section('Queues', table(['Queue', 'Last pull', '#Depth', '#Leases', '#Parked'], rows))
}

/** The body of the card of a queue that has parked envelopes. */
export function parkedIn(context: Context, hub: PeerStatus, { parked_by_code: parked }: QueueStatus): Html {
  const causes = causesOf(hub.id, { parked, retrying: {} }).map(
    (cause) =>
      html`<div class="cause" data-key="${cause.code}"><p><b>${plural(cause.count, 'envelope')}:</b> ${reason(cause.code)}</p>${actionsOnCause(context, hub, cause)}</div>`,
  )
  return html`${causes}`
}
