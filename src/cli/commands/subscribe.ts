import { type Command, InvalidArgumentError } from 'commander'
import { QUEUE_NAME } from '../../client/queue-protocol.js'
import { WORK_LIMITS } from '../../client/work-options.js'
import { checkOwnAgeKeys, connect, withAgeKeyFlag, withConnectFlags } from '../connect.js'
import { folderOf } from '../folder.js'
import { asCount, asTopicPatterns, asTtl } from '../options.js'
import { followFeed } from '../subscribe/feed.js'
import type { SubscribeFlags } from '../subscribe/output.js'
import { workQueue } from '../subscribe/queue.js'
import { withExample } from '../terminal.js'

export function addSubscribe(program: Command): void {
  const command = program
    .command('subscribe')
    .description('print verified envelopes as JSON Lines, which verify-chain reads')
    .option('--topics <patterns>', 'default: all', asTopicPatterns)
    .option('--after <cursor>', 'where to begin: a cursor, start (the default) or now')
    .option('--name <name>', 'resume where the last subscriber of this name stopped')
    .option('--peek', 'only look: acknowledge nothing, and do not move the position of --name')
    .option('--count <count>', 'exit after this many envelopes', asCount)
    .option('--until-live', 'exit once the backlog is printed')
    .option('--payload', 'print only each payload, and a newline; a file is downloaded and streamed')
    .option('--opened', "add a sealed envelope's plaintext to its line, which is then no longer safe to pass on")
    .option(
      '--exec <command>',
      'run this shell command with each envelope as its input, and acknowledge the envelope only if the command succeeds',
      asCommand,
    )
    .option(
      '--on-erased <command>',
      'run this shell command with each erasure notice as JSON input, and acknowledge the notice only if the command succeeds',
      asCommand,
    )
    .option('--skip-refused', 'skip an envelope that fails verification or cannot be opened, instead of stopping')
    .option(
      '--queue <name>',
      'share this work queue with other workers; a failed envelope is retried, and then parked',
      asQueue,
    )
    .option('--concurrency <count>', 'with --queue: how many commands may run at once; default: 1', upTo('concurrency'))
    .option(
      '--max-attempts <count>',
      'for a new --queue: how many times to try an envelope; default: 5',
      upTo('maxAttempts'),
    )
    .option(
      '--lease <duration>',
      "with --queue: how soon other workers get this worker's envelopes if it crashes; default: 30s",
      upTo('lease', asTtl, ' seconds'),
    )
    .action(async (flags: SubscribeFlags) => {
      const conflict = conflictIn(flags)
      if (conflict) command.error(`error: ${conflict}`)
      await checkOwnAgeKeys(folderOf(command), flags)
      const { client, url } = connect(folderOf(command), flags)
      await (flags.queue ? workQueue(client, flags.queue, flags) : followFeed(client, url, flags))
    })
  withExample(
    withAgeKeyFlag(withConnectFlags(command)),
    "stampgate subscribe --topics 'trades.>' --name archive >> trades.jsonl",
    'stampgate subscribe --name billing --peek --until-live',
    'stampgate subscribe --queue billing --concurrency 4 --payload --exec ./book-trade.sh',
  )
}

function conflictIn(flags: SubscribeFlags): string | undefined {
  const { queue, name, after, peek, skipRefused, exec, concurrency, maxAttempts, lease } = flags
  if (!queue) {
    const stray = concurrency ? '--concurrency' : maxAttempts ? '--max-attempts' : lease && '--lease'
    return stray ? `${stray} is for a work queue. Add --queue NAME.` : undefined
  }
  if (name !== undefined) return '--queue and --name cannot be combined. A queue keeps its own place, so drop --name.'
  if (after !== undefined) return '--queue and --after cannot be combined. A queue starts at the oldest envelope.'
  if (peek)
    return '--queue and --peek cannot be combined, because every pull counts as an attempt. Drop --queue to look.'
  if (skipRefused) return '--queue always parks what fails verification and goes on. Drop --skip-refused.'
  return concurrency && !exec ? '--concurrency is the number of commands that run at once. Add --exec.' : undefined
}

/** An empty command, as from a variable that is not set, would acknowledge everything and handle nothing. */
function asCommand(text: string): string {
  if (!text.trim()) throw new InvalidArgumentError('It must be a command.')
  return text
}

function asQueue(text: string): string {
  if (QUEUE_NAME.test(text)) return text
  throw new InvalidArgumentError(
    'It must be 1 to 128 letters, digits, dots, underscores or hyphens, and not only dots.',
  )
}

function upTo(option: keyof typeof WORK_LIMITS, read = asCount, unit = ''): (text: string) => number {
  const { least, most } = WORK_LIMITS[option]
  return (text) => {
    const value = read(text)
    if (value < least || value > most) throw new InvalidArgumentError(`It must be from ${least} to ${most}${unit}.`)
    return value
  }
}
