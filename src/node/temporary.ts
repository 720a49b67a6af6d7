import { createWriteStream, renameSync, rmSync } from 'node:fs'
import { constants } from 'node:os'
import { pipeline } from 'node:stream/promises'

const SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const

/** For commands: runs `work`, and then removes the file or folder at `path`, even if the process is interrupted. */
export async function withTemporary<T>(path: string, work: () => Promise<T>): Promise<T> {
  const remove = (): void => rmSync(path, { recursive: true, force: true })
  const exit = (signal: NodeJS.Signals): void => process.exit(128 + constants.signals[signal])
  // Ctrl-C at a prompt raises no signal. The process just exits because it has nothing left to do.
  process.on('exit', remove)
  for (const signal of SIGNALS) process.on(signal, exit)
  try {
    return await work()
  } finally {
    remove()
    process.off('exit', remove)
    for (const signal of SIGNALS) process.off(signal, exit)
  }
}

/** The file appears under its name only when it is whole, and `check` has not thrown. */
export function writeChecked(
  file: string,
  chunks: AsyncIterable<Uint8Array> | Uint8Array[],
  check: (temporary: string) => unknown,
  mode?: number,
): Promise<void> {
  const temporary = `${file}.${process.pid}.tmp`
  return withTemporary(temporary, async () => {
    await pipeline(chunks, createWriteStream(temporary, { flush: true, mode }))
    await check(temporary)
    renameSync(temporary, file)
  })
}
