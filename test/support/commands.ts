// Runs a command in the test's own process, which saves the start of a new one and keeps the test on virtual time.
import { Readable, Writable } from 'node:stream'
import type { Command } from 'commander'
import { run } from '../../src/cli/terminal.js'
import { advance } from './time.js'

export interface Surroundings {
  cwd?: string
  input?: string | Uint8Array
}

/** A command leaves its listeners for these behind, because it expects the process to end. */
const EVENTS = ['SIGINT', 'SIGTERM'] as const

/** A process has one standard output and one exit code, so commands take turns. */
let turn: Promise<unknown> = Promise.resolve()

export function runInProcess(program: Command, failureCode: number, args: string[], around: Surroundings = {}) {
  const result = turn.then(() => capture(() => run(program, failureCode), args, around))
  turn = result.catch(() => undefined)
  return result
}

async function capture(command: () => Promise<void>, args: string[], { cwd, input }: Surroundings) {
  advance(1)
  const [stdout, stderr]: Buffer[][] = [[], []]
  const restore = replaceInProcess({
    argv: [process.execPath, 'command', ...args],
    stdin: Readable.from(input ? [Buffer.from(input)] : []),
    stdout: writingTo(stdout),
    stderr: writingTo(stderr),
  })
  const home = process.cwd()
  const listeners = new Set(EVENTS.flatMap((event) => process.listeners(event)))
  try {
    process.chdir(cwd ?? home)
    await command()
    const [code, text] = [process.exitCode ?? 0, (chunks: Buffer[]) => Buffer.concat(chunks).toString()]
    return { code, stdout: text(stdout), stderr: text(stderr) }
  } finally {
    process.exitCode = undefined
    process.chdir(home)
    restore()
    advance(1)
    for (const event of EVENTS)
      for (const listener of process.listeners(event)) if (!listeners.has(listener)) process.off(event, listener)
  }
}

const writingTo = (chunks: Buffer[]) =>
  new Writable({
    write(chunk, _, done) {
      chunks.push(Buffer.from(chunk))
      done()
    },
  })

/** Returns how to put the originals back. */
function replaceInProcess(members: object): () => void {
  const originals = Object.keys(members).map((name) => [name, Object.getOwnPropertyDescriptor(process, name)])
  for (const [name, value] of Object.entries(members))
    Object.defineProperty(process, name, { value, configurable: true })
  return () => void Object.defineProperties(process, Object.fromEntries(originals))
}
