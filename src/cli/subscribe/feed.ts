// `subscribe` without `--queue`: one envelope at a time, in order, up to the first failure.
import { Refusal } from '../../base/refusal.js'
import type { Client } from '../../client/client.js'
import type { Delivery } from '../../client/delivery.js'
import { unreachable } from '../../client/http.js'
import { interrupted, plural, printError, shellWord } from '../terminal.js'
import { Output, type SubscribeFlags } from './output.js'

export async function followFeed(client: Client, url: string, flags: SubscribeFlags): Promise<void> {
  const output = new Output(flags)
  const stop = new AbortController()
  let isExecuting = false
  let isInterrupted = false
  void interrupted().then(() => {
    isInterrupted = true
    // Let a running command finish and acknowledge its envelope first, or its work would be done again.
    if (!isExecuting) stop.abort()
  })
  const deliveries = client.subscribe({
    topics: flags.topics,
    after: flags.after,
    name: flags.name,
    peek: flags.peek,
    calls: false,
    signal: stop.signal,
    onLive: () => flags.untilLive && stop.abort(),
    onGap: (count) =>
      printError(
        `${plural(count, 'envelope')} could no longer be read: expired, erased, no longer allowed or damaged.`,
      ),
    onRefused: flags.skipRefused
      ? ({ code, message }) => printError(`Skipped an envelope. ${code}: ${message}`)
      : undefined,
    onErased: (notice) => output.erased(notice),
    onErasedSubject: (notice) => output.erased(notice),
    onUnknownKey: (refusal) => output.unknownKey(refusal),
    onDrop({ message }) {
      if (!output.dropped(`No connection to ${url} (${message}).`)) stop.abort(unreachable(url, message))
    },
  })
  let handled = 0
  for await (const delivery of withSkipHint(deliveries)) {
    isExecuting = flags.exec !== undefined
    // Acknowledge an envelope only once it is handled or written, so that a failure or a broken pipe loses nothing.
    const failure = await output.handle(delivery)
    if (failure) throw commandFailed(failure, delivery, flags)
    delivery.ack()
    isExecuting = false
    if (++handled === flags.count || isInterrupted) break
  }
  if (stop.signal.reason instanceof Refusal) throw stop.signal.reason
}

function commandFailed(how: string, { digest, cursor }: Delivery, { name, peek }: SubscribeFlags): Refusal {
  const next = name
    ? 'The next run with this --name starts at this envelope.'
    : 'Use --name to have the next run start at this envelope.'
  const sentences = [
    `The command ${how} on envelope ${digest}, which is not acknowledged.`,
    ...(peek ? [] : [next]),
    `To get past it, add --after ${shellWord(cursor)} to the next run.`,
    'To have such envelopes retried and then parked while the rest flow on, use --queue NAME.',
  ]
  return new Refusal('command-failed', sentences.join(' '))
}

async function* withSkipHint(deliveries: AsyncIterable<Delivery>): AsyncGenerator<Delivery> {
  try {
    yield* deliveries
  } catch (error) {
    // Only an error about a single envelope names a stamp or a field.
    if (!(error instanceof Refusal) || (error.stamp ?? error.path) === undefined) throw error
    throw new Refusal(error.code, `${error.message} To skip this envelope, use --skip-refused.`)
  }
}
