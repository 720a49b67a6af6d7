// What hubs and operators do in seeds that have queues or partition keys.
import { Worker } from '../parties/workers.js'
import type { Action, Scene } from './action.js'

export const QUEUE_WORKLOAD: Record<string, Action> = {
  burst: { weight: 1, run: publishBurst },
  'delete-queue': { weight: 1, run: deleteQueue },
}

/** Enough envelopes at once that some wait behind their key. */
async function publishBurst({ world: { publishers, random } }: Scene): Promise<void> {
  await Promise.all(Array.from({ length: random.between(3, 6) }, () => publishers[0]?.publish()))
}

/** The next pull creates the queue again. */
async function deleteQueue({ world, stir }: Scene): Promise<void> {
  const worker = world.random.pick(world.recipients.filter((each) => each instanceof Worker))
  if (!worker) return
  const isByHub = world.random.chance(0.5)
  await stir()
  world.history.tell(`${isByHub ? 'a worker' : 'the operator'} deletes the queue ${worker.consumer}`)
  await (isByHub
    ? worker.deleteQueue()
    : world.gateway(worker.gateway).admin('DELETE', `/admin/queues/${worker.consumer}`))
}
