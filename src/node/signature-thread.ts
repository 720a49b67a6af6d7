// Checks signatures on a second core. This file is both the thread and the handle to it.
import { availableParallelism, getPriority, setPriority } from 'node:os'
import { isMainThread, parentPort, Worker, workerData } from 'node:worker_threads'
import { fromBase64 } from '#primitives'
import { strictVerifier, type Verify } from '../chain/ed25519.js'
import type { SignatureCheck } from '../chain/verify.js'

const ROLE = 'stampgate-signatures'

/** The messages are sent in one buffer, because sending each separately would copy its whole memory pool. */
interface Job {
  checks: [publicKey: string, length: number, signature: string][]
  messages: Uint8Array
  /** A flag in shared memory. The thread that sets it first does the job. */
  taken: Int32Array
}

export class SignatureThread {
  #worker?: Worker
  #usable = availableParallelism() > 1
  #idle?: NodeJS.Immediate
  readonly #waiting: { taken: Int32Array; resolve(passed: boolean[]): void }[] = []

  /** Resolves with an empty list if the thread cannot run. The caller then does every check itself. */
  check(checks: SignatureCheck[]): Promise<boolean[]> {
    if (!this.#usable || checks.length === 0) return Promise.resolve([])
    this.#worker ??= this.#start()
    const messages = new Uint8Array(checks.reduce((sum, [, message]) => sum + message.length, 0))
    let offset = 0
    for (const [, message] of checks) {
      messages.set(message, offset)
      offset += message.length
    }
    const taken = new Int32Array(new SharedArrayBuffer(4))
    const job: Job = {
      taken,
      checks: checks.map(([key, message, signature]) => [key, message.length, signature]),
      messages,
    }
    this.#worker.postMessage(job, [messages.buffer])
    this.#helpWhenIdle()
    return new Promise((resolve) => this.#waiting.push({ taken, resolve }))
  }

  async stop(): Promise<void> {
    this.#usable = false
    await this.#worker?.terminate()
  }

  /**
   * After a whole event loop turn without a new job, the main thread would only wait. It takes the newest job back
   * instead.
   */
  #helpWhenIdle(): void {
    clearImmediate(this.#idle)
    this.#idle = setImmediate(() => {
      this.#idle = setImmediate(() => {
        const newest = this.#waiting.at(-1)
        if (!newest || !take(newest.taken)) return
        this.#waiting.pop()?.resolve([])
        this.#helpWhenIdle()
      })
    })
  }

  #start(): Worker {
    // A thread can load only the built file, also when the caller runs from source.
    const file = new URL('../../dist/node/signature-thread.js', import.meta.url)
    const giveUp = (): void => {
      this.#usable = false
      for (const { resolve } of this.#waiting.splice(0)) resolve([])
    }
    return new Worker(file, { workerData: ROLE, execArgv: [], resourceLimits: { maxYoungGenerationSizeMb: 4 } })
      .on('message', (passed: boolean[]) => this.#waiting.shift()?.resolve(passed))
      .on('error', giveUp)
      .on('exit', giveUp)
  }
}

function take(taken: Int32Array): boolean {
  return Atomics.exchange(taken, 0, 1) === 0
}

if (!isMainThread && workerData === ROLE) {
  // The main thread is the bottleneck, so the garbage collector's threads should take CPU time from this thread
  // instead. Only Linux can lower the priority of a single thread.
  if (process.platform === 'linux') setPriority(Math.min(getPriority() + 5, 19))
  const verifiers = new Map<string, Verify>()
  parentPort?.on('message', ({ checks, messages, taken }: Job) => {
    if (!take(taken)) return
    let offset = 0
    const passed = checks.map(([publicKey, length, signature]) => {
      const verify = verifiers.get(publicKey) ?? strictVerifier(fromBase64(publicKey))
      verifiers.set(publicKey, verify)
      offset += length
      return verify(messages.subarray(offset - length, offset), signature)
    })
    parentPort?.postMessage(passed)
  })
}
