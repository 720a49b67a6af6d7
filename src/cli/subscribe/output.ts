// What `subscribe` does with each envelope and each notice, for a feed and for a queue alike.

import type { Refusal } from '../../base/refusal.js'
import type { ErasureNotice, SubjectNotice } from '../../evidence/erasure.js'
import type { ConnectFlags } from '../connect.js'
import { printable, printError } from '../terminal.js'
import { execute, type Handed } from './exec.js'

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
    if (exec) return execute(exec, handed, payload ? handed.payload : this.#line(handed), kill)
    await write(payload ? payloadLine(handed.payload) : this.#line(handed))
    return undefined
  }

  erased({ digest, message_id, topic, origin }: ErasureNotice): Promise<void> {
    const what = `Envelope ${digest} (${message_id}, on ${topic}${origin ? `, from ${origin}` : ''})`
    return write(`${printable(`${what} has been erased. Erase your copies too.`)}\n`, process.stderr)
  }

  erasedSubject({ data_subject, published_until }: SubjectNotice): Promise<void> {
    const text = `The data subject ${data_subject} has been erased. Erase what was published about it until ${published_until}.`
    return write(`${printable(text)}\n`, process.stderr)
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

  #line({ cursor, attempt, envelope, attributes, payload, payloadType, sealedFor }: Handed): string {
    const opened = this.flags.opened &&
      sealedFor && { payload_type: payloadType, payload: Buffer.from(payload).toString('base64') }
    const readable = Object.keys(attributes).length > 0 ? attributes : undefined
    return `${printable(JSON.stringify({ type: 'envelope', cursor, attempt, envelope, attributes: readable, opened }))}\n`
  }
}

function payloadLine(payload: Uint8Array): string | Buffer {
  return process.stdout.isTTY
    ? `${printable(Buffer.from(payload).toString())}\n`
    : Buffer.concat([payload, Buffer.from('\n')])
}

function write(data: string | Buffer, stream: NodeJS.WriteStream = process.stdout): Promise<void> {
  return new Promise((resolve, reject) => stream.write(data, (error) => (error ? reject(error) : resolve())))
}
