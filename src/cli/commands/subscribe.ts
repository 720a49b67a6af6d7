import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { type Command, InvalidArgumentError } from 'commander'
import { Refusal } from '../../base/refusal.js'
import type { Delivery } from '../../client/delivery.js'
import { unreachable } from '../../client/http.js'
import { type ConnectFlags, checkOwnAgeKeys, connect, withAgeKeyFlag, withConnectFlags } from '../connect.js'
import { folderOf } from '../folder.js'
import { asCount, asTopicPatterns } from '../options.js'
import { interrupted, plural, printable, printError, withExample } from '../terminal.js'

interface SubscribeFlags extends ConnectFlags {
  topics?: string[]
  after?: string
  name?: string
  count?: number
  untilLive?: boolean
  payload?: boolean
  opened?: boolean
  exec?: string
  skipRefused?: boolean
}

export function addSubscribe(program: Command): void {
  const command = program
    .command('subscribe')
    .description('print verified envelopes as JSON Lines, which verify-chain reads')
    .option('--topics <patterns>', 'default: all', asTopicPatterns)
    .option('--after <cursor>', 'a cursor, start (the default) or now')
    .option('--name <name>', 'resume where the last subscriber of this name stopped')
    .option('--count <count>', 'exit after this many', asCount)
    .option('--until-live', 'exit once the backlog is printed')
    .option('--payload', 'print only each payload, and a newline')
    .option('--opened', "add a sealed envelope's plaintext to its line, which is then no longer safe to pass on")
    .option(
      '--exec <command>',
      'give each to this shell command as its input, and acknowledge it only if that succeeds',
      asCommand,
    )
    .option(
      '--skip-refused',
      'acknowledge an envelope that fails verification or cannot be opened, and go on, instead of stopping at it',
    )
    .action(async (flags: SubscribeFlags) => {
      await checkOwnAgeKeys(folderOf(command), flags)
      const { client, url } = connect(folderOf(command), flags)
      const stop = new AbortController()
      let isExecuting = false
      let isInterrupted = false
      void interrupted().then(() => {
        isInterrupted = true
        // Let a running command finish and acknowledge its envelope first, or its work would be done again.
        if (!isExecuting) stop.abort()
      })
      let lastDrop = ''
      let drops = 0
      let printed = 0
      let owesHint = !flags.payload && !flags.opened
      const deliveries = client.subscribe({
        topics: flags.topics,
        after: flags.after,
        name: flags.name,
        calls: false,
        signal: stop.signal,
        onLive: () => flags.untilLive && stop.abort(),
        onGap: (count) =>
          printError(`${plural(count, 'envelope')} could no longer be read: expired, erased, barred or damaged.`),
        onRefused: flags.skipRefused
          ? ({ code, message }) => printError(`Skipped an envelope. ${code}: ${message}`)
          : undefined,
        onErased: ({ digest, message_id, topic, origin }) =>
          write(
            `${printable(`Envelope ${digest} (${message_id}, on ${topic}${origin ? `, from ${origin}` : ''}) has been erased. Erase your copies too.`)}\n`,
            process.stderr,
          ),
        onUnknownKey(refusal) {
          if (flags.untilLive) throw refusal
          printError(`${refusal.message} Waiting for that card in the keys folder.`)
        },
        onDrop({ message }) {
          // A script that asked only for the backlog should not wait for ever on a wrong URL.
          if (flags.untilLive && printed === 0 && ++drops > 3) stop.abort(unreachable(url, message))
          else if (message !== lastDrop) printError(`No connection to ${url} (${message}). Trying again.`)
          lastDrop = message
        },
      })
      for await (const delivery of withSkipHint(deliveries)) {
        if (owesHint && delivery.sealedFor) {
          printError('Sealed envelopes stay sealed in these lines. For the plaintext, add --payload or --opened.')
          owesHint = false
        }
        isExecuting = flags.exec !== undefined
        // Acknowledge an envelope only once it is handled or written, so that a failure or a broken pipe loses nothing.
        await (flags.exec ? execute(flags.exec, delivery, flags) : write(output(delivery, flags)))
        delivery.ack()
        isExecuting = false
        if (++printed === flags.count || isInterrupted) break
      }
      if (stop.signal.reason instanceof Refusal) throw stop.signal.reason
    })
  withExample(
    withAgeKeyFlag(withConnectFlags(command)),
    "stampgate subscribe --topics 'trades.>' --name archive >> trades.jsonl",
    'stampgate subscribe --name billing --payload --exec ./book-trade.sh',
  )
}

/** An empty command, as from a variable that is not set, would acknowledge everything and handle nothing. */
function asCommand(text: string): string {
  if (!text.trim()) throw new InvalidArgumentError('It must be a command.')
  return text
}

/** Nothing of the envelope goes into the command's text, where a shell would read it. */
async function execute(command: string, delivery: Delivery, flags: SubscribeFlags): Promise<void> {
  const { topic, digest, cursor, payload } = delivery
  const env = { ...process.env, STAMPGATE_TOPIC: topic, STAMPGATE_DIGEST: digest, STAMPGATE_CURSOR: cursor }
  const child = spawn(command, { shell: true, env, stdio: ['pipe', 'inherit', 'inherit'] })
  // A command need not read its input.
  child.stdin.on('error', () => undefined).end(flags.payload ? payload : output(delivery, flags))
  const [code, signal] = (await once(child, 'exit')) as [number | null, string | null]
  child.stdin.destroy()
  if (code === 0) return
  throw new Refusal(
    'command-failed',
    `The command ${signal ? `was ended by ${signal}` : `exited with ${code}`} on envelope ${digest}, which is not acknowledged. ${flags.name ? 'The next run under this --name begins with it.' : 'With --name, a next run would begin with it.'}`,
  )
}

function write(data: string | Buffer, stream: NodeJS.WriteStream = process.stdout): Promise<void> {
  return new Promise((resolve, reject) => stream.write(data, (error) => (error ? reject(error) : resolve())))
}

async function* withSkipHint(deliveries: AsyncIterable<Delivery>): AsyncGenerator<Delivery> {
  try {
    yield* deliveries
  } catch (error) {
    // Only an error about a single envelope names a stamp or a field.
    if (!(error instanceof Refusal) || (error.stamp ?? error.path) === undefined) throw error
    throw new Refusal(error.code, `${error.message} To pass over this envelope, use --skip-refused.`)
  }
}

function output(delivery: Delivery, flags: SubscribeFlags): string | Buffer {
  const { cursor, envelope, attributes, payload, payloadType, sealedFor } = delivery
  const opened = flags.opened &&
    sealedFor && { payload_type: payloadType, payload: Buffer.from(payload).toString('base64') }
  const line = { type: 'envelope', cursor, envelope, ...(Object.keys(attributes).length > 0 && { attributes }), opened }
  if (!flags.payload) return `${printable(JSON.stringify(line))}\n`
  return process.stdout.isTTY
    ? `${printable(Buffer.from(payload).toString())}\n`
    : Buffer.concat([payload, Buffer.from('\n')])
}
