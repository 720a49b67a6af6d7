import type { Chunks } from '../base/bytes.js'
import { streamOf } from '../base/bytes.js'
import { type Status, statusOf } from '../base/codes.js'
import { Refusal, reasonOf } from '../base/refusal.js'
import type { Result } from '../client/protocol.js'
import type { Log } from '../gateway/log.js'
import type { Connection } from './reply-reader.js'

const TITLES: Record<Status, string> = {
  400: 'Bad Request',
  401: 'Unauthorized',
  403: 'Forbidden',
  404: 'Not Found',
  405: 'Method Not Allowed',
  408: 'Request Timeout',
  409: 'Conflict',
  410: 'Gone',
  413: 'Content Too Large',
  415: 'Unsupported Media Type',
  416: 'Range Not Satisfiable',
  426: 'Upgrade Required',
  429: 'Too Many Requests',
  502: 'Bad Gateway',
  503: 'Service Unavailable',
  504: 'Gateway Timeout',
}

/** The HTTP status for a request with a single envelope. */
export function statusFor(result: Result | undefined): number {
  return result?.code === undefined ? 200 : statusOf(result.code)
}

interface ProblemDocument {
  type: string
  title: string
  status: Status
  code: string
  detail: string
  path?: string
}

/** The RFC 9457 problem document for a request that failed as a whole. */
export function problemDocument({ code, message, path }: Refusal): ProblemDocument {
  const status = statusOf(code)
  return { type: 'about:blank', title: TITLES[status], status, code, detail: message, path }
}

export function problem(refusal: Refusal): Response {
  const document = problemDocument(refusal)
  const { status } = document
  const headers: Record<string, string> = { 'content-type': 'application/problem+json' }
  if (status === 429 || status === 503) headers['retry-after'] = String(Math.max(refusal.retryAfter ?? 30, 1))
  // The rest of the body may never come.
  if (status === 408) headers.connection = 'close'
  if (status === 401) headers['www-authenticate'] = 'Bearer'
  return new Response(JSON.stringify(document), { status, headers })
}

/** Logs an unexpected error and reports it as temporary, so that the sender keeps its envelopes and retries. */
export function asRefusal(error: unknown, log: Log): Refusal {
  if (error instanceof Refusal) return error
  log('error', 'fault', { error: reasonOf(error) })
  return new Refusal('internal', 'The gateway failed, and its log says why. Try again.', { retryAfter: 5 })
}

/**
 * The server prints an error that interrupts a response. For a refusal, the message is enough without a stack. A response that
 * declares its length may give its `connection`, which is then closed in silence.
 */
export function responseBody(chunks: Chunks, connection?: Connection): ReadableStream<Uint8Array> {
  return streamOf(chunks, (error) => {
    if (!(error instanceof Refusal)) throw error
    if (!connection?.breakOff) throw Object.assign(error, { stack: error.message })
    connection.breakOff()
  })
}

export function withHeaders(response: Response, headers: Record<string, string>): Response {
  for (const [name, value] of Object.entries(headers)) response.headers.set(name, value)
  return response
}
