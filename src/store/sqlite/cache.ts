/** A least-recently-used cache with a limit on its total size. */
export class Cache {
  readonly #entries = new Map<string, { value: unknown; size: number }>()
  #size = 0

  constructor(private readonly capacity: () => number) {}

  get<T>(key: string): T | undefined {
    const entry = this.#entries.get(key)
    if (entry && this.#entries.delete(key)) this.#entries.set(key, entry)
    return entry?.value as T | undefined
  }

  set<T>(key: string, value: T, size: number): T {
    this.delete(key)
    this.#entries.set(key, { value, size })
    this.#size += size
    for (const oldest of this.#entries.keys()) {
      if (this.#size <= this.capacity()) break
      this.delete(oldest)
    }
    return value
  }

  delete(key: string): void {
    this.#size -= this.#entries.get(key)?.size ?? 0
    this.#entries.delete(key)
  }

  clear(): void {
    this.#entries.clear()
    this.#size = 0
  }
}
