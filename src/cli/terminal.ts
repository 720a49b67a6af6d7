// Results go to standard output and everything else to standard error. Control characters in either are made printable.
import { type Command, CommanderError } from 'commander'
import { Refusal, reasonOf } from '../base/refusal.js'
import { plural, printable, shellWord } from '../base/text.js'
import { isoTime } from '../base/time.js'
import type { Hop } from '../chain/chain.js'
import { fileError } from '../node/files.js'
import { NEVER, type Policy } from '../sovereignty/policy.js'

export { plural, printable, shellWord }

export function print(...lines: string[]): void {
  process.stdout.write(lines.map((line) => `${printable(line)}\n`).join(''))
}

export function printError(...lines: string[]): void {
  process.stderr.write(lines.map((line) => `${printable(line)}\n`).join(''))
}

export function columns(rows: (string | number)[][], indent = ''): string[] {
  const cells = rows.map((row) => row.map((cell) => printable(String(cell))))
  const widths = (cells[0] ?? []).map((_, column) => Math.max(...cells.map((row) => row[column]?.length ?? 0)))
  return cells.map((row) => (indent + row.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join('  ')).trimEnd())
}

export function policyLine({ classification, residency, model_class, expires_at }: Policy): string {
  return `${classification}, residency ${residency}, models ${model_class}, ${expires_at === NEVER ? 'no ttl' : `expires ${isoTime(expires_at)}`}`
}

/** One line for each hop: who held the envelope, where, when, and to whom they passed it. */
export function trailLines(hops: Omit<Hop, 'signature'>[], faulty?: number): string[] {
  return columns(
    hops.map((hop, index) => [
      index,
      hop.location ? `${hop.identity} (${hop.location})` : hop.identity,
      isoTime(hop.at),
      hop.to ? `-> ${hop.to} (${hop.toLocation})` : '',
      [hop.stampedBy && `signed for it by ${hop.stampedBy}`, index === faulty && '<-- FAILS']
        .filter(Boolean)
        .join('  '),
    ]),
    '    ',
  )
}

export function withExample(command: Command, ...lines: string[]): Command {
  return command.addHelpText('after', `\nExample:\n${lines.map((line) => `  ${line}`).join('\n')}`)
}

/** Runs a program. Misuse exits with 2, and any other error with `failureCode` and one line that explains it. */
export async function run(program: Command, failureCode: number): Promise<void> {
  process.stdout.on('error', () => process.exit(failureCode))
  hideX25519Warning()
  try {
    await program.parseAsync()
  } catch (thrown) {
    if (thrown instanceof CommanderError) process.exitCode = thrown.exitCode === 0 ? 0 : 2
    else {
      const { path, syscall } = thrown as NodeJS.ErrnoException
      const error = path && syscall ? fileError(path, thrown) : thrown
      printError(`${program.name()}: ${reasonOf(error)}${error instanceof Refusal ? ` [${error.code}]` : ''}`)
      process.exitCode = failureCode
    }
  }
}

/** Node 20 calls the X25519 that age uses experimental, which is nothing that a command's user can act on. */
function hideX25519Warning(): void {
  const listeners = process.listeners('warning')
  process.removeAllListeners('warning').on('warning', (warning) => {
    if (!warning.message.includes('X25519 Web Crypto')) for (const show of listeners) show(warning)
  })
}

/** Resolves on SIGINT (Ctrl-C) or SIGTERM. */
export function interrupted(): Promise<void> {
  return new Promise((resolve) => {
    for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => resolve())
  })
}
