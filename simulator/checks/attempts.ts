// Attempts end: a queue, or a webhook with a limit, parks an envelope that keeps failing.
import { gatewayOf } from '../model/flow.js'
import type { Message } from '../model/history.js'
import { mayHaveRedriven, type Queue } from '../model/queue.js'
import { roleOf } from '../plan.js'
import type { World } from '../world.js'

/** The part of an answer from /admin/status that is judged. */
interface Status {
  peers: { id: string; backlog: number; queues?: { name: string; depth: number; leases: number }[] }[]
}

export function checkAttempts(world: World): void {
  for (const queue of world.history.queues) checkLeases(world, queue)
  for (const message of world.history.envelopes) checkFailures(world, message)
}

/** The queues and webhooks that say that they are still trying an envelope. */
export async function stillTrying(world: World): Promise<string[]> {
  const hubs = world.recipients.filter(
    ({ id }) => roleOf(id) === 'pool' || (roleOf(id) === 'hook' && world.plan.webhooks.maxAttempts),
  )
  const trying: string[] = []
  for (const gateway of new Set(hubs.map((hub) => hub.gateway))) {
    const status = await world.gateway(gateway).json<Status>('GET', '/admin/status')
    for (const { id, backlog, queues = [] } of status?.peers ?? []) {
      if (roleOf(id) === 'hook' && world.plan.webhooks.maxAttempts && backlog > 0) trying.push(id)
      for (const { name, depth, leases } of queues) if (depth + leases > 0) trying.push(`${id}/${name}`)
    }
  }
  return trying
}

function checkLeases({ history }: World, queue: Queue): void {
  const { maxAttempts } = queue.terms
  for (const [index, { message, digest, grantedFrom }] of queue.leases.entries()) {
    const excess = queue.leases.slice(index).filter((lease) => lease.digest === digest)[maxAttempts]
    if (excess && !queue.mayHaveRequeued(message, grantedFrom, excess.sentAt))
      history.violate(2, `${queue.consumer} was leased envelope ${message.number} more than ${maxAttempts} time(s)`)
  }
}

/** A failure counts only once the gateway has heard of it and has recorded it. */
function checkFailures({ history, plan }: World, message: Message): void {
  const { maxAttempts = 0 } = plan.webhooks
  for (const [index, { hub, askedAt: from }] of message.failures.entries()) {
    const until = message.failures.slice(index).filter((failure) => failure.hub === hub)[maxAttempts]?.at
    if (until === undefined || mayHaveRedriven(history, message, hub, from, until)) continue
    const isUpset =
      history.episodesOf(['down', 'frozen', 'store', 'network'], [gatewayOf(hub), hub], from - 1000, until).length > 0
    if (!isUpset && !history.losses.some((loss) => message.flow.way.includes(loss.gateway) && loss.at <= until))
      history.violate(2, `${hub} was sent envelope ${message.number} again after ${maxAttempts} failed attempt(s)`)
  }
}
