// Tells a store from its copies, which nothing inside the store can do. An id that changes needlessly fails the calls
// that are open and delays the deletion of some parts. But two copies with one id could run a call twice, or delete each
// other's files. So the id errs towards changing.

import { existsSync, readFileSync, statSync } from 'node:fs'
import { hostname, uptime } from 'node:os'
import { sha256 } from '#primitives'

const BOOT_ID = '/proc/sys/kernel/random/boot_id'

/** A clone of the whole disk has the same inode, but not the same boot. A rename keeps the id. */
export function copyIdOfFile(file: string): string {
  const { dev, ino } = statSync(file, { bigint: true })
  return copyIdOf(`${bootId()} ${dev} ${ino}`)
}

/** Only Linux names each boot. Elsewhere, the minute in which the machine booted stands in for that name. */
function bootId(): string {
  if (existsSync(BOOT_ID)) return readFileSync(BOOT_ID, 'utf8')
  return `${hostname()} ${Math.round((Date.now() / 1000 - uptime()) / 60)}`
}

export function copyIdOf(place: string): string {
  return sha256(place).slice(0, 8)
}

/** When the file was last changed in any way. No program that copies or restores files can set this time. */
export function changeTimeOf(file: string): number {
  return statSync(file).ctimeMs
}
