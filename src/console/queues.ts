// The table of work queues.
import { html } from 'hono/html'
import { ago, backlog, type Context, type Html, name, section, table } from './html.js'

export function queues({ status, now }: Context): Html | false {
  const rows = status.peers.flatMap(({ id, queues = [] }) =>
    queues.map((queue) => ({
      key: `${id} ${queue.name}`,
      cells: [
        html`${name(queue.name)} <span class="dim">of ${name(id)}</span>`,
        ago(queue.last_pull, now),
        backlog(queue.depth, queue.oldest_age_seconds),
        queue.leases,
        queue.parked,
      ],
    })),
  )
  return rows.length > 0 && section('Queues', table(['Queue', 'Last pull', '#Depth', '#Leases', '#Parked'], rows))
}
