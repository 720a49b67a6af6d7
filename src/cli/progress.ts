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
    this.#done += amount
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
