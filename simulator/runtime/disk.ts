// The stores that a gateway's process opens: the product's own SQLite code on real files, with faults around it.
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { dirname, join, relative } from 'node:path'
import type { Changes, Store } from '../../src/store/store.js'
import type { Stores } from '../../src/store/stores.js'
import type { Random } from '../model/random.js'
import type { Database } from './database.js'
import { never, type Process } from './scheduler.js'

/** The files under a folder, by their relative paths. */
export type Files = Map<string, Buffer>

export class Disk {
  /** The chance that a commit fails, and the chance that one lands and still reports a failure. */
  commitFaults = { fails: 0, landsAndFails: 0 }
  isFull = false
  /** For sabotage: commits from which this returns true are reported as durable, and are not written. */
  swallows?: (changes: Changes) => boolean
  /** For sabotage: erased content stays in SQLite's write-ahead log. */
  skipsScrub = false
  /** Where replicas share one. */
  database?: Database
  readonly #nextErasures = new WeakMap<Store, { query: string; answer: Promise<unknown> }>()

  constructor(private readonly random: Random) {}

  /** The stores as one process sees them. If it is killed, its files stay exactly as they were at that moment. */
  attach(stores: Stores, process: Process, dataDir: string): Stores {
    const onKill = (): void => {
      const files = readFiles(dataDir)
      void stores.close()
      writeFiles(dataDir, files)
    }
    process.onExit.add(onKill)
    const byShard = [...stores.byShard].map(([shard, store]): [number, Store] => {
      const call = (method: string, args: unknown[]): Promise<unknown> => this.call(process, store, method, args)
      return [shard, intercept(store, call)]
    })
    const close = (): void | Promise<void> => (process.onExit.delete(onKill) ? stores.close() : undefined)
    return { ...stores, byShard: new Map(byShard), close }
  }

  /** One call of a store's method. A process can be killed before it, and between a commit and its answer. */
  async call(process: Process, store: Store, method: string, args: unknown[]): Promise<unknown> {
    const run = (): Promise<unknown> => Reflect.apply(Reflect.get(store, method), store, args)
    // An idle gateway keeps asking what is due. Those calls must not use up a trap that is meant for real work.
    if (!(/Erasure$|^snapshot$/.test(method) ? process.isAlive : process.step())) return never()
    if (method === 'scrub' && this.skipsScrub) return undefined
    if (method === 'space' && this.isFull) return { ...((await run()) as object), hasRoom: false }
    if (method === 'nextErasure') return this.#nextErasure(store, String(args), run)
    if (method !== 'commit') return run()

    this.#nextErasures.delete(store)
    if (this.random.chance(this.commitFaults.fails)) throw new Error('The disk failed before the commit.')
    if (!this.swallows?.(args[0] as Changes)) await run()
    if (!process.step()) return never()
    if (this.random.chance(this.commitFaults.landsAndFails)) throw new Error('The disk failed after the commit.')
    return undefined
  }

  /** A gateway asks this every second, and only a commit changes the answer. Remembering it makes a run quicker. */
  #nextErasure(store: Store, query: string, run: () => Promise<unknown>): Promise<unknown> {
    const known = this.#nextErasures.get(store)
    const answer = known?.query === query ? known.answer : run()
    this.#nextErasures.set(store, { query, answer })
    return answer
  }
}

/** Sends every method of a store through `call`, so a method that the interface gains needs no change here. */
export function intercept(store: Store, call: (method: string, args: unknown[]) => Promise<unknown>): Store {
  const names = Object.getOwnPropertyNames(Object.getPrototypeOf(store)).filter((name) => name !== 'constructor')
  const methods = names.map((name) => [name, (...args: unknown[]) => call(name, args)])
  return { ...Object.fromEntries(methods), id: store.id }
}

export function readFiles(folder: string): Files {
  const entries = existsSync(folder) ? readdirSync(folder, { recursive: true, withFileTypes: true }) : []
  const paths = entries.filter((entry) => entry.isFile()).map((entry) => join(entry.parentPath, entry.name))
  return new Map(paths.sort().map((path) => [relative(folder, path), readFileSync(path)]))
}

/** Replaces all that the folder holds. */
export function writeFiles(folder: string, files: Files): void {
  rmSync(folder, { recursive: true, force: true })
  for (const [name, bytes] of files) {
    mkdirSync(dirname(join(folder, name)), { recursive: true })
    writeFileSync(join(folder, name), bytes)
  }
}
