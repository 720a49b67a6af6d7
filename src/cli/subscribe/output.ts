// What `subscribe` does with each envelope and each notice, for a feed and for a queue alike.

import { ChunkReader, chunksOf } from '../../base/bytes.js'
import { Refusal } from '../../base/refusal.js'
import type { HubNotice } from '../../evidence/erasure.js'
import type { ConnectFlags } from '../connect.js'
import { dropReporter } from '../progress.js'
import { printable, printError } from '../terminal.js'
import { environmentFor, execute, type Handed } from './exec.js'

export interface SubscribeFlags extends ConnectFlags {
  topics?: string[]
  after?: string
  name?: string
  peek?: boolean
  queue?: string
  concurrency?: number
  maxAttempts?: number
  lease?: number
  count?: number
  untilLive?: boolean
  payload?: boolean
  opened?: boolean
  exec?: string
  onErased?: string
  skipRefused?: boolean
}

export class Output {
  #owesHint: boolean
  #hasHandled = false
  #drops = 0
  #lastDrop = ''

  constructor(private readonly flags: SubscribeFlags) {
    this.#owesHint = !flags.payload && !flags.opened
  }

  /** Prints the envelope, or runs the command on it. Returns how the command failed, if it did. */
  async handle(handed: Handed, kill?: AbortSignal): Promise<string | undefined> {
    const { exec, payload } = this.flags
    if (this.#owesHint && handed.sealedFor) {
      printError('Sealed envelopes stay sealed in these lines. For the plaintext, add --payload or --opened.')
      this.#owesHint = false
    }
    this.#hasHandled = true
    if (payload && handed.file) return this.#handleFile(handed, kill)
    if (exec) return execute(exec, environmentFor(handed), payload ? handed.payload : this.#line(handed), kill)
    await write(payload ? payloadLine(handed.payload) : this.#line(handed))
    return undefined
  }

  /** A file that is withdrawn before any of it has been printed is passed over, as an expired envelope is. */
  async #handleFile(handed: Handed, kill?: AbortSignal): Promise<string | undefined> {
    const { exec, skipRefused, queue } = this.flags
    const stop = new AbortController()
    const signal = kill ? AbortSignal.any([kill, stop.signal]) : stop.signal
    let hasPrinted = false
    try {
      const stream = await handed.open({ signal, onDrop: dropReporter() })
      const chunks = new ChunkReader(chunksOf(stream))
      // A command starts only once the first part has been verified.
      await chunks.hasMore()
      if (exec)
        return await execute(
          exec,
          environmentFor({ ...handed, payloadType: stream.payloadType, fileName: stream.name }),
          chunks,
          kill,
        )
      hasPrinted = true
      for await (const chunk of chunks)
        await write(process.stdout.isTTY ? printable(Buffer.from(chunk).toString()) : chunk)
      await write('\n')
    } catch (error) {
      if (!(error instanceof Refusal)) throw error
      const failure = `The file of envelope ${handed.digest} cannot be read${hasPrinted ? ' to its end' : ''}. ${error.message}`
      if (queue && exec) return `did not get its input. ${failure}`
      if (hasPrinted || !(error.code === 'gone' || skipRefused))
        throw new Refusal(error.code, hasPrinted || queue ? failure : `${failure} To skip it, use --skip-refused.`)
      printError(failure)
    } finally {
      stop.abort()
    }
    return undefined
  }

  /** Resolves once the notice may be acknowledged: it has been printed, and any `--on-erased` command has succeeded. */
  async erased(notice: HubNotice, kill?: AbortSignal): Promise<void> {
    const { onErased } = this.flags
    await write(`${printable(describeNotice(notice))}\n`, process.stderr)
    if (!onErased) return
    const failure = await execute(onErased, process.env, `${JSON.stringify({ type: 'erased', ...notice })}\n`, kill)
    if (failure)
      throw new Refusal('command-failed', `The command of --on-erased ${failure}. The notice will come again.`)
  }

  unknownKey(refusal: Refusal): void {
    if (this.flags.untilLive) throw refusal
    printError(`${refusal.message} Waiting for that card in the keys folder.`)
  }

  /** Prints the warning unless it repeats the last one. Returns false if it is time to give up. */
  dropped(warning: string): boolean {
    // A script that asked only for the backlog should not wait for ever on a wrong URL.
    if (this.flags.untilLive && !this.#hasHandled && ++this.#drops > 3) return false
    if (warning !== this.#lastDrop) printError(`${warning} Trying again.`)
    this.#lastDrop = warning
    return true
  }

  #line({ cursor, attempt, envelope, attributes, payload, payloadType, sealedFor, file, digest }: Handed): string {
    const opened = this.flags.opened &&
      sealedFor &&
      !file && { payload_type: payloadType, payload: Buffer.from(payload).toString('base64') }
    const facts = file && { digest, size: file.size, payload_type: file.payload_type, name: file.name }
    const readable = Object.keys(attributes).length > 0 ? attributes : undefined
    return `${printable(JSON.stringify({ type: 'envelope', cursor, attempt, envelope, attributes: readable, opened, file: facts }))}\n`
  }
}

function payloadLine(payload: Uint8Array): string | Buffer {
  return process.stdout.isTTY
    ? `${printable(Buffer.from(payload).toString())}\n`
    : Buffer.concat([payload, Buffer.from('\n')])
}

function describeNotice(notice: HubNotice): string {
  if ('type' in notice)
    return `The data subject ${notice.data_subject} has been erased. Erase what was published about it until ${notice.published_until}.`
  const { digest, message_id, topic, origin } = notice
  return `Envelope ${digest} (${message_id}, on ${topic}${origin ? `, from ${origin}` : ''}) has been erased. Erase your copies too.`
}

function write(data: string | Uint8Array, stream: NodeJS.WriteStream = process.stdout): Promise<void> {
  return new Promise((resolve, reject) => stream.write(data, (error) => (error ? reject(error) : resolve())))
}
