import { existsSync, statSync } from 'node:fs'
import { listFiles } from './files.js'

const POLL_MS = 250

/** Returns a function that caches the result of `load`, and runs `load` again only after the folders have changed. */
export function loadedFrom<T>(folders: string[], load: () => T): () => T {
  let last: { state: string; value: T } | undefined
  return () => {
    const state = stateOf(folders)
    if (last?.state !== state) last = { state, value: load() }
    return last.value
  }
}

function stateOf(folders: string[], files: () => string[] = () => []): string {
  try {
    const paths = [...files(), ...folders.filter(existsSync).flatMap((folder) => listFiles(folder, /./))]
    return JSON.stringify(paths.map((path) => [path, statSync(path, { throwIfNoEntry: false })?.ctimeMs]))
  } catch {
    return 'unreadable'
  }
}

/**
 * Calls `changed` once files have changed and then stayed still for a moment, so that half an edit is not read.
 * It polls, because change events miss swapped symbolic links and network mounts.
 */
export function watch(folders: string[], files: () => string[], changed: () => void): { stop(): void } {
  const look = (): string => stateOf(folders, files)
  let applied = look()
  let previous = applied
  const timer = setInterval(() => {
    const present = look()
    if (present === previous && present !== applied) {
      applied = present
      changed()
    }
    previous = present
  }, POLL_MS).unref()
  return { stop: () => clearInterval(timer) }
}
