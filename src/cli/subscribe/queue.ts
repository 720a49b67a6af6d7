// `subscribe --queue`: one worker of a work queue. A failure is reported, and the rest flow on.
import { setMaxListeners } from 'node:events'
import { Refusal, reasonOf } from '../../base/refusal.js'
import type { Client } from '../../client/client.js'
import type { Job } from '../../client/work-options.js'
import { interrupted, plural, printError } from '../terminal.js'
import { Output, type SubscribeFlags } from './output.js'

export async function workQueue(client: Client, queue: string, flags: SubscribeFlags): Promise<void> {
  const { topics, concurrency, maxAttempts, lease, count, exec } = flags
  const output = new Output(flags)
  const kill = new AbortController()
  setMaxListeners(0, kill.signal)
  let running = 0

  async function handle(job: Job): Promise<void> {
    running++
    const failure = await output.handle(job, kill.signal).finally(() => running--)
    if (failure) throw new Error(`The command ${failure.replace(/\.?$/, '.')}`)
  }

  const worker = client.work(queue, handle, {
    topics,
    concurrency,
    maxAttempts,
    lease,
    count,
    untilEmpty: flags.untilLive,
    // A drain would have to run a command for each envelope that was fetched ahead.
    prefetch: exec ? 0 : undefined,
    onError(error, job) {
      if (!job || !exec) throw error
      printError(`Attempt ${job.attempt} at envelope ${job.digest} (${job.messageId}) failed. ${reasonOf(error)}`)
    },
    onRefused: ({ code, message }, digest) => printError(`Parked envelope ${digest}. ${code}: ${message}`),
    onErased: (notice) => output.erased(notice),
    onErasedSubject: (notice) => output.erasedSubject(notice),
    onUnknownKey: (refusal) => output.unknownKey(refusal),
    onDrop(reason) {
      if (!output.dropped(reason.message)) throw reason
    },
  })

  async function stopOnSignals(): Promise<void> {
    await interrupted()
    if (exec && running > 0) printError(`Waiting for ${plural(running, 'command')}. To stop now, press Ctrl-C again.`)
    await Promise.race([worker.drain(), interrupted()])
    const closed = worker.close()
    const stopped = running
    kill.abort()
    await closed
    if (stopped > 0)
      throw new Refusal(
        'command-failed',
        `Stopped ${plural(stopped, 'command')}. The queue will offer that work again.`,
      )
  }

  const stopping = stopOnSignals()
  await Promise.race([worker.closed, stopping])
  if (kill.signal.aborted) await stopping
}
