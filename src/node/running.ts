// How commands find the process that serves a folder.

import { existsSync, readFileSync, realpathSync } from 'node:fs'
import { makePrivateFolder, readText, writeWhole } from './files.js'
import type { Folder } from './folder.js'

interface Announcement {
  url: string
  pid: number
  started?: string
  dir: string
}

/** Tells commands where the running gateway answers. */
export function announce({ dir, dataDir, addressFile }: Folder, url: string): void {
  const { pid } = process
  makePrivateFolder(dataDir)
  writeWhole(addressFile, JSON.stringify({ url, pid, started: startOf(pid), dir: realpathSync(dir) }))
}

/** The URL of the process that serves this folder now, if one does. */
export function runningAt(folder: Folder): string | undefined {
  try {
    const { url, pid, started, dir } = JSON.parse(readText(folder.addressFile)) as Announcement
    const isSame = dir === realpathSync(folder.dir) && (!started || started === startOf(pid))
    return isSame && process.kill(pid, 0) ? url : undefined
  } catch {
    return undefined
  }
}

/**
 * A value that distinguishes a process from a later one with the same pid. On Linux, it is the boot and the start tick.
 */
function startOf(pid: number): string | undefined {
  if (!existsSync('/proc/self/stat')) return undefined
  const fields = readFileSync(`/proc/${pid}/stat`, 'utf8')
    .replace(/^.*\) /s, '')
    .split(' ')
  const boot = '/proc/sys/kernel/random/boot_id'
  return `${existsSync(boot) ? readFileSync(boot, 'utf8').trim() : ''} ${fields[19]}`
}
