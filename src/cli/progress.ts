import { ensure } from '../base/collections.js'
import type { Refusal } from '../base/refusal.js'
import { megabytes } from '../base/text.js'
import type { PublishOptions } from '../client/prepare.js'
import { printError } from './terminal.js'

const WIDTH = 30
const REDRAW_MS = 100

/** A bar on standard error. It appears only on a terminal, and only for a job that takes a moment. */
export class Progress {
  #done = 0
  #drawnAt = performance.now()
  #visible = false

  /** Without a total it shows the count alone. */
  constructor(
    private readonly label: string,
    private readonly total?: number,
    private readonly unit: 'bytes' | 'entries' = 'bytes',
  ) {}

  advance(amount: number): void {
    this.show(this.#done + amount)
  }

  show(done: number): void {
    this.#done = done
    if (!process.stderr.isTTY || performance.now() - this.#drawnAt < REDRAW_MS) return
    const share = this.total ? Math.min(this.#done / this.total, 1) : undefined
    const size = this.total && this.unit === 'bytes' ? ` of ${megabytes(this.total)}` : ''
    const bar =
      share === undefined
        ? megabytes(this.#done)
        : `[${'#'.repeat(share * WIDTH).padEnd(WIDTH, '.')}] ${Math.floor(share * 100)}%${size}`
    process.stderr.write(`\r${this.label} ${bar}\x1b[K`)
    this.#drawnAt = performance.now()
    this.#visible = true
  }

  clear(): void {
    if (this.#visible) process.stderr.write('\r\x1b[K')
    this.#visible = false
  }
}

/** Says why a transfer waits, which it may do for minutes. A reason that repeats is printed once. */
export function dropReporter(clearBar?: () => void): (reason: Refusal) => void {
  let last = ''
  return ({ message }) => {
    if (message === last) return
    last = message
    clearBar?.()
    printError(`${message} Trying again.`)
  }
}

/** Runs `work` with a bar for each stage of an upload. */
export async function withUploadProgress<T>(
  work: (watchers: Pick<PublishOptions, 'onProgress' | 'onDrop'>) => Promise<T>,
): Promise<T> {
  const bars = new Map<string, Progress>()
  function clear(): void {
    for (const bar of bars.values()) bar.clear()
  }
  return work({
    onProgress: ({ stage, bytes, size }) =>
      ensure(bars, stage, () => new Progress(stage === 'reading' ? 'Reading' : 'Sending', size)).show(bytes),
    onDrop: dropReporter(clear),
  }).finally(clear)
}
