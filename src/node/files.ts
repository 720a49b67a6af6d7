import { existsSync, mkdirSync, readdirSync, readFileSync, realpathSync, renameSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { decodeText } from '../base/json.js'
import { Refusal } from '../base/refusal.js'

const CAUSES: Record<string, string> = {
  ENOENT: 'It does not exist. Check the path.',
  EACCES: 'Permission is denied. Run as the user who owns it.',
  EISDIR: 'It is a folder. Name a file.',
  ENOTDIR: 'It is not a folder. Check the path.',
}

/** Runs `step`, and puts the file's name in front of the message of any refusal or system error. */
export function inFile<T>(file: string, step: () => T): T {
  try {
    return step()
  } catch (error) {
    throw fileError(file, error)
  }
}

export function fileError(file: string, error: unknown): unknown {
  if (error instanceof Refusal) return new Refusal(error.code, `${file}: ${error.message}`, error)
  const { syscall, code = '', message } = error as NodeJS.ErrnoException
  return syscall ? new Refusal('file-error', `${file}: ${CAUSES[code] ?? message}`) : error
}

export function readText(file: string): string {
  return parseFile(file, (text) => text)
}

/** Runs `parse` on a file's text. Any refusal names the file. */
export function parseFile<T>(file: string, parse: (text: string) => T): T {
  return inFile(file, () => parse(decodeText(readFileSync(file))))
}

/**
 * The files in a folder whose names match `ending`, sorted. Hidden files belong to an editor or the system, and are
 * skipped.
 */
export function listFiles(folder: string, ending: RegExp): string[] {
  const names = inFile(folder, () => readdirSync(folder)).filter((name) => ending.test(name) && !name.startsWith('.'))
  return names.sort().map((name) => join(folder, name))
}

/**
 * Replaces a file atomically, so that a running gateway never reads half of it. A symbolic link is followed, and stays.
 */
export function writeWhole(file: string, text: string, mode = 0o644): void {
  inFile(file, () => {
    const target = existsSync(file) ? realpathSync(file) : file
    const temporary = `${target}.${process.pid}.tmp`
    writeFileSync(temporary, text, { mode, flush: true })
    renameSync(temporary, target)
  })
}

/** Makes a folder that only its owner can read, unless the folder exists. */
export function makePrivateFolder(dir: string): void {
  inFile(dir, () => mkdirSync(dir, { recursive: true, mode: 0o700 }))
}

/** Windows allows no colon in a file's name. */
export function fileName(identity: string): string {
  return process.platform === 'win32' ? identity.replaceAll(':', '~') : identity
}
