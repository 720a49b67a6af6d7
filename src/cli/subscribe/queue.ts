// `subscribe --queue`: one worker of a work queue. A failure is reported, and the rest flow on.
import { setMaxListeners } from 'node:events'
import { Refusal, reasonOf } from '../../base/refusal.js'
import type { Client } from '../../client/client.js'
import type { Job } from '../../client/work-options.js'
import type { HubNotice } from '../../evidence/erasure.js'
import { interrupted, plural, printError } from '../terminal.js'
import { Output, type SubscribeFlags } from './output.js'

export async function workQueue(client: Client, queue: string, flags: SubscribeFlags): Promise<void> {
  const { topics, concurrency, maxAttempts, lease, count, exec, onErased } = flags
  const output = new Output(flags)
  const kill = new AbortController()
  setMaxListeners(0, kill.signal)
  let running = 0
  /** With `--until-live`, the envelopes and notices whose latest command has failed. */
  const failed = new Set<string>()

  async function track<Result>(id: string, run: () => Promise<Result>): Promise<Result> {
    running++
    if (flags.untilLive) failed.add(id)
    const result = await run().finally(() => running--)
    failed.delete(id)
    return result
  }

  const handle = (job: Job): Promise<void> =>
    track(job.digest, async () => {
      const failure = await output.handle(job, kill.signal)
      if (failure) throw new Error(`The command ${failure.replace(/\.?$/, '.')}`)
    })
  const erase = (notice: HubNotice): Promise<void> =>
    track(JSON.stringify(notice), () => output.erased(notice, kill.signal))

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
      if (job && !exec) throw error
      const attempt = job ? `Attempt ${job.attempt} at envelope ${job.digest} (${job.messageId}) failed. ` : ''
      printError(attempt + reasonOf(error))
    },
    onRefused: ({ code, message }, digest) => printError(`Parked envelope ${digest}. ${code}: ${message}`),
    onErased: erase,
    onErasedSubject: erase,
    onUnknownKey: (refusal) => output.unknownKey(refusal),
    onDrop(reason) {
      if (!output.dropped(reason.message)) throw reason
    },
  })

  async function stopOnSignals(): Promise<void> {
    await interrupted()
    if ((exec || onErased) && running > 0)
      printError(`Waiting for ${plural(running, 'command')}. To stop now, press Ctrl-C again.`)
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
  if (failed.size > 0)
    throw new Refusal(
      'command-failed',
      `${plural(failed.size, 'command')} failed. Run this again to retry, and see \`stampgate status\` for what is parked.`,
    )
}
