// Work queues: no key has two live leases, a key keeps its order, and an acknowledged envelope is not leased again.
import { mayComeLate } from '../model/excuses.js'
import type { Message } from '../model/history.js'
import type { Lease, Queue } from '../model/queue.js'
import { hasOneShard } from '../plan.js'
import type { World } from '../world.js'
import { streamOfKey } from './delivery.js'

export function checkQueues(world: World): void {
  for (const queue of world.history.queues)
    for (const [index, lease] of queue.leases.entries()) {
      if (!queue.isFor(lease.message))
        world.history.violate(1, `${queue.consumer} was leased envelope ${lease.message.number}, which is not for it`)
      for (const earlier of queue.leases.slice(0, index)) {
        if (queue.mayHaveForgotten(earlier.grantedFrom, lease.sentAt)) continue
        checkOverlap(world, queue, earlier, lease)
        checkOrder(world, queue, earlier, lease)
        checkAcknowledged(world, queue, earlier, lease)
      }
    }
}

function checkOverlap({ history, plan }: World, queue: Queue, earlier: Lease, lease: Lease): void {
  const [first, second] = [earlier.message, lease.message]
  const isOneShard = first.topic === second.topic || hasOneShard(plan, queue.gateway)
  const isExclusive =
    earlier.digest === lease.digest || (first.key !== undefined && first.key === second.key && isOneShard)
  if (isExclusive && lease.sentAt < Math.min(queue.liveUntil(earlier), queue.liveUntil(lease)))
    history.violate(
      2,
      `${queue.consumer} was leased envelope ${second.number} while its lease of envelope ${first.number} was live`,
    )
}

/** Once an envelope has been leased, every earlier one of its key must have ended. */
function checkOrder(world: World, queue: Queue, earlier: Lease, lease: Lease): void {
  const [{ history }, { hub }, { message }] = [world, queue.terms, lease]
  const streamOf = (each: Message): string | undefined => streamOfKey(world, each, hub)
  if (message.number >= earlier.message.number || message.key === undefined) return
  if (streamOf(message) !== streamOf(earlier.message) || lease.grantedFrom <= earlier.grantedFrom) return
  if (mayComeLate(history, message, hub) || queue.mayHaveRequeued(message, message.madeAt, lease.sentAt)) return
  history.violate(
    2,
    `${queue.consumer} was leased envelope ${message.number} after ${earlier.message.number}, on ${streamOf(message)}`,
  )
}

function checkAcknowledged({ history }: World, queue: Queue, earlier: Lease, lease: Lease): void {
  const { message, digest, grantedFrom, sentAt } = lease
  if (digest !== earlier.digest || queue.mayHaveRequeued(message, earlier.grantedFrom, sentAt)) return
  // A restored gateway may use a lease's id again, so an ack from before the lease was sent is for another lease.
  if (queue.answersTo(earlier, 'ack').some(({ doneAt = 0 }) => doneAt > earlier.sentAt && doneAt < grantedFrom))
    history.violate(2, `${queue.consumer} was leased envelope ${message.number} again after its ack had counted`)
}
