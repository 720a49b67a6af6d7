// A member that has been removed from the directory has no link and no socket, so nothing else reads its feed.
import { ITEMS_PER_STEP } from '../runtime.js'
import type { OutboxContext } from './outbox.js'
import type { Sender } from './scheduler.js'

/** Reads what waits for such a member. The outbox then finds that the terms bar it, and parks it. */
export function removedMembersSender({ setup, writer, outbox }: OutboxContext): Sender<string> {
  return {
    type: 'upkeep',
    keys: () =>
      setup().removed.filter(
        (id) => setup().peers.has(id) && (writer.peer(id).queued > 0 || writer.peer(id).calls?.length),
      ),
    async send(peer, attempt) {
      await outbox.forCalls(peer, writer.peer(peer).calls ?? [])
      for (let after = 0, isDone = false; !isDone && !attempt.isStopping; ) {
        const page = await outbox.forSubscriber(peer, { after, count: ITEMS_PER_STEP, bytes: 1, only: 'queued' })
        isDone = page.exhausted || page.position === after || page.items.length > 0
        after = page.position
      }
      return 'retry'
    },
  }
}
