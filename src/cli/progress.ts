import { ensure } from '../base/collections.js'
import type { PublishOptions } from '../client/prepare.js'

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
  ) {}

  advance(amount: number): void {
    this.show(this.#done + amount)
  }

  show(done: number): void {
    this.#done = done
    if (!process.stderr.isTTY || performance.now() - this.#drawnAt < REDRAW_MS) return
    const share = this.total ? Math.min(this.#done / this.total, 1) : undefined
    const bar =
      share === undefined
        ? `${(this.#done / 1e6).toFixed(1)} MB`
        : `[${'#'.repeat(share * WIDTH).padEnd(WIDTH, '.')}] ${Math.floor(share * 100)}%`
    process.stderr.write(`\r${this.label} ${bar}\x1b[K`)
    this.#drawnAt = performance.now()
    this.#visible = true
  }

  clear(): void {
    if (this.#visible) process.stderr.write('\r\x1b[K')
    this.#visible = false
  }
}

/** Runs `work` with a bar for each stage of an upload. */
export async function withUploadProgress<T>(
  work: (onProgress: PublishOptions['onProgress']) => Promise<T>,
): Promise<T> {
  const bars = new Map<string, Progress>()
  try {
    return await work(({ stage, bytes, size }) =>
      ensure(bars, stage, () => new Progress(stage === 'reading' ? 'Reading' : 'Sending', size)).show(bytes),
    )
  } finally {
    for (const bar of bars.values()) bar.clear()
  }
}
