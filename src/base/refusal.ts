import type { Code } from './codes.js'

/** What a refusal is about, and when a retry may succeed. */
interface RefusalDetail {
  /** The field at fault, such as `meta.topic`. */
  path?: string
  /** The index of the stamp at fault. */
  stamp?: number
  /** The party whose card or key is missing. */
  signer?: string
  /** Seconds to wait before a retry. */
  retryAfter?: number
}

/** A refusal as it is sent in a response. */
export interface RefusalJson {
  code: Code
  message: string
  path?: string
  stamp?: number
  retry_after?: number
}

/** A deliberate "no". Programs branch on `code`; people read `message`, which says what to do next. */
export class Refusal extends Error {
  override readonly name = 'Refusal'
  declare readonly path?: string
  declare readonly stamp?: number
  declare readonly signer?: string
  declare readonly retryAfter?: number

  constructor(
    readonly code: Code,
    message: string,
    detail: RefusalDetail = {},
  ) {
    super(message)
    if (detail.path !== undefined) this.path = detail.path
    if (detail.stamp !== undefined) this.stamp = detail.stamp
    if (detail.signer !== undefined) this.signer = detail.signer
    if (detail.retryAfter !== undefined) this.retryAfter = detail.retryAfter
  }

  static from({ code, message, path, stamp, retry_after }: RefusalJson): Refusal {
    return new Refusal(code, message, { path, stamp, retryAfter: retry_after })
  }

  toJSON(): RefusalJson {
    return { code: this.code, path: this.path, stamp: this.stamp, message: this.message, retry_after: this.retryAfter }
  }
}

export function invalidField(path: string, problem: string): Refusal {
  return new Refusal('invalid-field', `${path || 'The value'} ${problem}`, { path })
}

/** Refuses unknown members of an options object. Ignoring a misspelt name could loosen a policy or widen a filter. */
export function refuseUnknown(value: unknown, names: readonly string[], what: string): void {
  if (typeof value !== 'object' || value === null)
    throw invalidField(what, `must be an object, with some of: ${names.join(', ')}.`)
  const unknown = Object.keys(value).find((name) => !names.includes(name))
  if (unknown !== undefined)
    throw invalidField(clip(unknown), `is not a member of ${what}, which takes ${names.join(', ')}.`)
}

/** Runs `step`, and returns any refusal that it throws. Any other error is a bug, and is rethrown. */
export function attempt<T>(step: () => T): T | Refusal {
  try {
    return step()
  } catch (error) {
    if (error instanceof Refusal) return error
    throw error
  }
}

/** An error in one line, with the network's own reason where `fetch` has wrapped it. */
export function reasonOf(error: unknown): string {
  if (!(error instanceof Error)) return String(error)
  const { code } = error as { code?: string }
  if (code === 'ERR_SSL_WRONG_VERSION_NUMBER') return 'That port does not speak TLS. Check the URL.'
  const message = error.message.trim() || (code ?? error.name)
  return error.cause instanceof Error && !(error instanceof Refusal) ? reasonOf(error.cause) : message
}

/** An unchecked value as text. `String` would throw on an object that has its own `toString`. */
export function textOf(value: unknown): string {
  return typeof value === 'string' ? value : (JSON.stringify(value ?? undefined) ?? '')
}

/** Someone else's text, cut short enough to repeat in a message. */
export function clip(text: string, most = 80): string {
  return text.length > most ? `${text.slice(0, most).toWellFormed()}…` : text
}

export function quote(text: string): string {
  return JSON.stringify(clip(text))
}
