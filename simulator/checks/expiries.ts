// An envelope that expired while a work queue waited for it is on record, even if another consumer of the hub took it.
import { expiredBy, hasTwin, reasonsToMiss } from '../model/excuses.js'
import { FOREVER, type History, type Message } from '../model/history.js'
import type { Queue } from '../model/queue.js'
import type { World } from '../world.js'
import { ERASE_WITHIN_MS } from './content.js'

/** The parts of a ledger entry and of the status that are judged. */
interface Entry {
  type: string
  envelopes: { digest: string; undelivered: string[]; in_queues?: string[] }[]
}
interface Status {
  peers: { id: string; expired_undelivered: number; acknowledged_late: number }[]
}

/** The model knows only which envelopes must be counted. Others may be, so a count that is too high passes. */
export async function checkExpiries(world: World): Promise<void> {
  const { history } = world
  const missed = history.events.filter((message) => history.queues.some((queue) => hasMissed(history, queue, message)))
  const [queue] = history.queues
  if (!queue || missed.length === 0) return
  const [{ hub }, gateway] = [queue.terms, world.gateway(queue.gateway)]
  await world.sleep(ERASE_WITHIN_MS)

  const peer = (await gateway.json<Status>('GET', '/admin/status'))?.peers.find(({ id }) => id === hub)
  if (peer && peer.expired_undelivered + peer.acknowledged_late < missed.length)
    history.violate(
      7,
      `${gateway.id} counts too few expired envelopes for ${hub}, whose queues missed ${missed.length}`,
    )

  const last = await gateway.admin('GET', '/admin/ledger')
  if (last.status !== 200) return
  const erased = [...gateway.archives, last.body]
    .flatMap((bytes) => bytes.toString().trimEnd().split('\n'))
    .map((line): Entry => JSON.parse(line))
    .flatMap(({ type, envelopes }) => (type === 'erased' ? envelopes : []))
  for (const { number, digest } of missed)
    if (
      !erased.some((each) => each.digest === digest && [...each.undelivered, ...(each.in_queues ?? [])].includes(hub))
    )
      history.violate(7, `the ledger of ${gateway.id} does not say that envelope ${number} expired for ${hub}`)
}

/** A lease proves that the queue had the envelope. Without an ack, only its expiry can then have ended the wait. */
function hasMissed(history: History, queue: Queue, message: Message): boolean {
  const leases = queue.leasesOf(message)
  return (
    leases.length > 0 &&
    leases.every((lease) => lease.digest === message.digest && queue.answersTo(lease, 'ack').length === 0) &&
    expiredBy(history, message) < history.now() &&
    String(reasonsToMiss(history, message, queue.terms.hub)) === 'expired' &&
    !hasTwin(history, message) &&
    !queue.mayHaveRequeued(message, 0, FOREVER)
  )
}
