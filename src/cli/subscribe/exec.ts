// Runs the command of `--exec` on one envelope, or that of `--on-erased` on one notice. Nothing of either goes into the
// command's text, where a shell would read it.

import { type ChildProcess, spawn } from 'node:child_process'
import { once } from 'node:events'
import type { Writable } from 'node:stream'
import type { Chunks } from '../../base/bytes.js'
import { isoTime } from '../../base/time.js'
import type { Received } from '../../client/delivery.js'
import type { Attributes } from '../../envelope/attributes.js'
import { NEVER } from '../../sovereignty/policy.js'
import { plural, printError } from '../terminal.js'

export type Handed = Received & { cursor?: string; attempt?: number; fileName?: string }

type Variables = Record<string, string | undefined>

/** Linux cannot start a program with a variable over 128 KiB, nor Windows with one over 32,767 characters. */
const MAX_VALUE_BYTES = process.platform === 'win32' ? 32_000 : 128_000
const ATTRIBUTE_PREFIX = 'STAMPGATE_ATTRIBUTE_'

/**
 * Returns how the command failed, if it did. With `kill`, the command gets a process group of its own. A terminal's
 * Ctrl-C then does not reach it, and only that signal ends it early. If a streamed input breaks off, the command is killed
 * before its input closes, so that it cannot take a part of a file for the whole.
 */
export async function execute(
  command: string,
  env: Variables,
  input: string | Uint8Array | Chunks,
  kill?: AbortSignal,
): Promise<string | undefined> {
  const isStream = typeof input !== 'string' && Symbol.asyncIterator in input
  const detached = (kill !== undefined || isStream) && process.platform !== 'win32'
  const child = spawn(command, { shell: true, env, detached, stdio: ['pipe', 'inherit', 'inherit'] })
  const end = (): void => terminate(child, detached)
  kill?.addEventListener('abort', end)
  // A command need not read its input.
  const stdin = child.stdin.on('error', () => undefined)
  const exited = once(child, 'exit') as Promise<[code: number | null, signal: string | null]>
  try {
    if (!isStream) stdin.end(input)
    else
      await Promise.race([feed(stdin, input), exited]).catch(async (error: unknown) => {
        terminate(child, detached, 'SIGKILL')
        await exited
        throw error
      })
    const [code, signal] = await exited
    return code === 0 ? undefined : signal ? `was ended by ${signal}` : `exited with ${code}`
  } finally {
    kill?.removeEventListener('abort', end)
    stdin.destroy()
  }
}

async function feed(stdin: Writable, chunks: Chunks): Promise<void> {
  for await (const chunk of chunks) {
    const isClosed = await new Promise((resolve) => stdin.write(chunk, resolve))
    if (isClosed) return
  }
  stdin.end()
}

function terminate(child: ChildProcess, isGroup: boolean, signal?: NodeJS.Signals): void {
  // A command may ignore any other signal, and must then not keep us from exiting.
  if (signal !== 'SIGKILL') child.unref()
  try {
    if (isGroup && child.pid) process.kill(-child.pid, signal)
    else child.kill(signal)
  } catch {
    // The command has just ended by itself.
  }
}

/** A value that no environment can hold is left unset, and is never cut short. Nor is it inherited from our own. */
export function environmentFor(handed: Handed): Variables {
  const { policy } = handed
  const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith(ATTRIBUTE_PREFIX))
  const own = Object.entries({
    STAMPGATE_TOPIC: handed.topic,
    STAMPGATE_DIGEST: handed.digest,
    STAMPGATE_MESSAGE_ID: handed.messageId,
    STAMPGATE_ORIGIN: handed.origin,
    STAMPGATE_PAYLOAD_TYPE: handed.payloadType,
    STAMPGATE_FILE_NAME: handed.fileName ?? handed.file?.name,
    STAMPGATE_CLASSIFICATION: policy.classification,
    STAMPGATE_RESIDENCY: policy.residency,
    STAMPGATE_MODEL_CLASS: policy.model_class,
    STAMPGATE_EXPIRES_AT: policy.expires_at === NEVER ? undefined : isoTime(policy.expires_at),
    STAMPGATE_CURSOR: handed.cursor,
    STAMPGATE_ATTEMPT: handed.attempt?.toString(),
    STAMPGATE_ATTRIBUTES: JSON.stringify(handed.attributes),
    ...attributeVariables(handed.attributes),
  })
  const omitted = own.flatMap(([name, value]) => (value === null || !fits(name + (value ?? '')) ? name : []))
  if (omitted.length > 0)
    printError(
      `Envelope ${handed.digest} leaves ${plural(omitted.length, 'variable')} unset: a value has a NUL character or is too long, or two attributes give the same name. Without --payload, the command's input has every value.`,
    )
  return Object.fromEntries([...inherited, ...own, ...omitted.map((name) => [name, undefined])])
}

/** A variable that two attributes would share is null, so that one cannot pass for another. */
function attributeVariables(attributes: Attributes): Record<string, string | null> {
  const variables: Record<string, string | null> = {}
  for (const [name, value] of Object.entries(attributes)) {
    const variable = ATTRIBUTE_PREFIX + name.replace(/\W/g, '_').toUpperCase()
    variables[variable] = variable in variables ? null : value
  }
  return variables
}

function fits(text: string): boolean {
  return !text.includes('\0') && Buffer.byteLength(text) <= MAX_VALUE_BYTES
}
