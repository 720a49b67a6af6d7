// What the product finds around it during a run. The globals and the stand-ins all lead here.
import fs from 'node:fs'
import { syncBuiltinESMExports } from 'node:module'
import { Readable } from 'node:stream'
// Loading this draws random bytes. That must not happen in the middle of whichever run first seals something.
import 'age-encryption'
import sodium from 'sodium-native'
import type { Random } from '../model/random.js'
import type { Disk } from './disk.js'
import type { Network } from './network.js'
import { EPOCH, type Scheduler } from './scheduler.js'

export interface Environment {
  scheduler: Scheduler
  network: Network
  /** The product's own randomness. */
  random: Random
  /** By the path of a gateway's folder. */
  disks: Map<string, Disk>
  /** The path of a journal that cannot be appended to. */
  unwritable?: string
  /** For sabotage. */
  bucketFault?: 'truncates' | 'hoards'
}

export let environment: Environment

/** Replaces the clock, the timers and all randomness of this Node process, for good. */
export function enter(next: Environment): void {
  environment = next
  const { scheduler, random } = next
  Date.now = () => EPOCH + scheduler.now + scheduler.current.clock.offset
  performance.now = () => scheduler.now
  Math.random = () => random.fraction()
  Object.assign(globalThis, { setTimeout, setInterval, clearTimeout: clear, clearInterval: clear })
  Object.assign(crypto, { getRandomValues, randomUUID })
  Object.assign(crypto.subtle, subtleOnThisThread)
  Object.assign(fs, { createReadStream, appendFileSync })
  Object.assign(fs.promises, filesOnThisThread)
  syncBuiltinESMExports()
}

class Timer {
  cancel?: () => void

  unref(): this {
    return this
  }
}

function setTimeout(step: () => void, ms = 0): Timer {
  // As in Node, a timer takes at least a millisecond.
  return Object.assign(new Timer(), { cancel: environment.scheduler.after(Math.max(ms, 1), step) })
}

function setInterval(step: () => void, ms: number): Timer {
  const timer = new Timer()
  const arm = (): void => {
    timer.cancel = environment.scheduler.after(ms, () => {
      arm()
      step()
    })
  }
  arm()
  return timer
}

function clear(timer?: Timer): void {
  timer?.cancel?.()
}

function getRandomValues<View extends ArrayBufferView>(view: View): View {
  const bytes = new Uint8Array(view.buffer, view.byteOffset, view.byteLength)
  for (const index of bytes.keys()) bytes[index] = environment.random.between(0, 256)
  return view
}

function randomUUID(): string {
  const hex = Buffer.from(getRandomValues(new Uint8Array(15))).toString('hex')
  return hex.replace(/(.{8})(.{4})(.{3})(.{3})/, '$1-$2-4$3-8$4-')
}

/** WebCrypto answers from a thread pool, in real time. This is the part of it that sealing uses. */
const subtleOnThisThread = {
  importKey: async (format: string, key: Uint8Array) => Buffer.from(format === 'pkcs8' ? key.subarray(-32) : key),
  async deriveBits(algorithm: { public: Buffer }, secret: Buffer): Promise<Buffer> {
    const shared = Buffer.alloc(32)
    sodium.crypto_scalarmult(shared, secret, algorithm.public)
    return shared
  },
}

/** The part of `fs/promises` that compacts the journal. */
const filesOnThisThread = {
  async writeFile(path: string, chunks: AsyncIterable<string>): Promise<void> {
    fs.writeFileSync(path, '')
    for await (const chunk of chunks) fs.appendFileSync(path, chunk)
  },
  appendFile: async (path: string, bytes: Buffer) => fs.appendFileSync(path, bytes),
  rm: async (path: string, options: fs.RmOptions) => fs.rmSync(path, options),
}

const append = fs.appendFileSync

function appendFileSync(...args: Parameters<typeof append>): void {
  if (args[0] === environment.unwritable) throw new Error('The file system is read-only.')
  append(...args)
}

/** Node's own reads on a thread pool, in real time. */
function createReadStream(path: string, { start = 0, end = Number.POSITIVE_INFINITY } = {}): Readable {
  function* whole(): Generator<Buffer> {
    yield fs.readFileSync(path).subarray(start, end + 1)
  }
  return Readable.from(whole(), { objectMode: false })
}
