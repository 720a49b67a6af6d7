// The table of work queues.
import { html } from 'hono/html'
import { number } from '../base/text.js'
import { ago, type Context, type Html, name, section, span, table } from './html.js'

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
