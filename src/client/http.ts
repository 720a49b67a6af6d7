// The rules for HTTP requests to another party, shared by the client, links and webhooks.

import { chunksIn, chunksOf, joined, readerOf } from '../base/bytes.js'
import { type Clock, systemClock } from '../base/clock.js'
import { foreignCode } from '../base/codes.js'
import { decodeText, isObject, type JsonObject } from '../base/json.js'
import { clip, invalidField, Refusal, reasonOf } from '../base/refusal.js'
import { fetchedHeaders } from '../envelope/fetched.js'
import { afterInterim } from './interim.js'
import type { Answered, AnswerHead, Asked, Network } from './network.js'
import { inOwnWords } from './own-words.js'

const MAX_ANSWER_BYTES = 4 * 1_048_576

export const CALL_TIMEOUT_MS = 30_000
export const MAX_BACKOFF_MS = 30_000
const MAX_SHORT_BACKOFF_MS = 5000

export function isLoopback(host: string): boolean {
  return /^(localhost|127(\.\d{1,3}){3}|\[?::1\]?)$/i.test(host)
}

/** If credentials and content must not be sent to this URL, returns why, as the end of a sentence. */
export function unsafeUrl(text: string): string | undefined {
  if (!URL.canParse(text) || !/^https?:/i.test(text)) return 'must be a URL such as https://gateway.example.com.'
  const url = new URL(text)
  if (url.username || url.password) return 'must not hold credentials. Remove them.'
  return url.protocol === 'https:' || isLoopback(url.hostname) ? undefined : 'must use https, except on loopback.'
}

/** Throws unless credentials and content may be sent to this URL. `field` names it in the message. */
export function requireSafeUrl(field: string, url: string): void {
  const unsafe = unsafeUrl(url)
  if (unsafe) throw invalidField(field, unsafe)
}

export type Query = Record<string, string | number | undefined>

/** Appends a path to a gateway's URL, which may have a path prefix. Any fragment is dropped. */
export function endpoint(base: string, path: string, query: Query = {}): URL {
  const url = new URL(base.replace(/#.*/s, ''))
  url.pathname = url.pathname.replace(/\/*$/, path)
  for (const [name, value] of Object.entries(query)) if (value !== undefined) url.searchParams.set(name, String(value))
  return url
}

/** Runs `call` with a signal that aborts after `timeoutMs`, or when `outer` aborts. */
export async function withTimeout<T>(
  call: (signal: AbortSignal) => Promise<T>,
  outer?: AbortSignal,
  clock: Clock = systemClock,
  timeoutMs: number = CALL_TIMEOUT_MS,
): Promise<T> {
  const controller = new AbortController()
  const abort = (): void => controller.abort(outer?.reason)
  const cancel = clock.after(timeoutMs, () =>
    controller.abort(new Refusal('timeout', `No answer came in ${timeoutMs / 1000} s.`, { retryAfter: 0 })),
  )
  outer?.addEventListener('abort', abort)
  try {
    outer?.throwIfAborted()
    return await call(controller.signal)
  } catch (error) {
    // On Workers `fetch` throws a copy of the reason, which is no longer a refusal.
    throw controller.signal.aborted ? controller.signal.reason : error
  } finally {
    cancel()
    outer?.removeEventListener('abort', abort)
  }
}

/** Reads a stream, or stops and returns undefined as soon as it passes `limit`. */
export function readAtMost(stream: ReadableStream<Uint8Array> | null, limit: number): Promise<Uint8Array | undefined> {
  return collectAtMost(chunksOf(stream), limit)
}

export async function collectAtMost(source: AsyncIterable<Uint8Array>, limit: number): Promise<Uint8Array | undefined> {
  const chunks: Uint8Array[] = []
  let size = 0
  for await (const chunk of source) {
    size += chunk.length
    if (size > limit) return undefined
    chunks.push(chunk)
  }
  return joined(chunks)
}

/** The JSON object in an answer, or an empty one if it holds none. */
export async function readAnswer(response: Response): Promise<JsonObject> {
  return objectIn(await readAtMost(response.body, MAX_ANSWER_BYTES))
}

/** Makes one request and reads its response. It follows no redirect, because content must go only to the agreed URL. */
export async function exchange(network: Network, url: URL, asked: Asked, limit = MAX_ANSWER_BYTES): Promise<Answered> {
  if (network.request) return network.request(url, asked, limit)
  const { relay, ...init } = asked
  // A Worker's `fetch` leaves the body compressed if it is told to.
  const encodeResponseBody = relay ? 'manual' : 'automatic'
  const response = await network.fetch(url, { ...init, redirect: 'manual', encodeResponseBody } as RequestInit)
  const reader = response.body && readerOf(response.body)
  const source = reader ? { [Symbol.asyncIterator]: () => reader } : chunksIn(undefined)
  try {
    const { status, headers, chunks } =
      response.status < 200
        ? await afterInterim(source[Symbol.asyncIterator](), asked.method)
        : { status: response.status, headers: response.headers, chunks: source }
    await relay?.({ status, headers }, chunks)
    const body = limit > 0 && !relay ? await collectAtMost(chunks, limit) : undefined
    return { status, headers: fetchedHeaders(headers, body), body }
  } finally {
    // Whatever is unread would keep the connection open.
    void reader?.return()
  }
}

/** The JSON object in a body, or an empty one if it holds none. */
export function objectIn(bytes: Uint8Array = new Uint8Array()): JsonObject {
  try {
    const value: unknown = JSON.parse(decodeText(bytes))
    return isObject(value) ? value : {}
  } catch {
    return {}
  }
}

/**
 * The failure of a request, from its status, its problem document and `Retry-After`. The message quotes the other side.
 */
export function failureOf({ status, headers }: AnswerHead, problem: JsonObject = {}): Refusal {
  const code = typeof problem.code === 'string' ? foreignCode(clip(problem.code, 64)) : (`http-${status}` as const)
  const message =
    typeof problem.detail === 'string' ? clip(problem.detail, 500) : `The answer was HTTP ${status}.${adviceOn(status)}`
  const wait = headers.get('retry-after')
  const seconds =
    wait === null ? Number.NaN : /^\d+$/.test(wait) ? Number(wait) : (Date.parse(wait) - Date.now()) / 1000
  return new Refusal(code, message, { retryAfter: Number.isNaN(seconds) ? undefined : Math.max(seconds, 0) })
}

/** Like `failureOf`, but never quotes the other side, because a link's failures are logged. */
export function linkFailureOf(response: AnswerHead, { code }: JsonObject = {}): Refusal {
  const failure = failureOf(response)
  return typeof code === 'string' ? inOwnWords(code, failure.retryAfter) : failure
}

/** Whether a proxy gives this status when the gateway behind it is down. */
export function isProxyFault(status: number): boolean {
  return status === 502 || status === 503 || status === 504
}

/** Makes the failure retryable if a proxy answered because the gateway is down. */
export function retryableIfProxy({ status }: AnswerHead, failure: Refusal): Refusal {
  return isProxyFault(status)
    ? new Refusal(failure.code, failure.message, { retryAfter: failure.retryAfter ?? 1 })
    : failure
}

/** Like `failureOf`, for a request that is safe to repeat. */
export function retryableFailureOf(response: AnswerHead, problem: JsonObject): Refusal {
  return retryableIfProxy(response, failureOf(response, problem))
}

/** Advice for a response without a problem document. Such a response does not come from a gateway. */
function adviceOn(status: number): string {
  if (status === 413)
    return " A proxy on the way limits the size of a request's body. Raise that to 8 MiB: in nginx, client_max_body_size 8m."
  if (isProxyFault(status)) return ' The server is down or busy, or a proxy cannot reach it.'
  if (status >= 500) return ''
  if (status === 400) return ' Check the URL, and whether a proxy on the way wants a client certificate.'
  return status < 400 && status !== 200 ? ' Redirects are not followed: give the final URL.' : ' Check the URL.'
}

/** Adds the next step to the message of a well-known network error. */
export function withNetworkAdvice(reason: string): string {
  const advice = /ECONNREFUSED|ENOTFOUND|EAI_AGAIN/.test(reason)
    ? 'Check the URL, and that the other side is running.'
    : /self.signed cert|unable to (verify|get)/.test(reason) &&
      'If a private CA made that certificate, name it with `stampgate peer update --tls-ca`.'
  return advice ? `${reason.replace(/\.?$/, '.')} ${advice}` : reason
}

/** A URL that is fit for a log or a terminal: a query may hold a secret. */
export function redacted(url: string): string {
  return url.replace(/([?#]).*/s, '$1…')
}

export function unreachable(url: string, error: unknown): Refusal {
  return new Refusal(
    'unreachable',
    `Nothing answers at ${redacted(url)} (${reasonOf(error)}). Check the URL, and that the gateway is running.`,
  )
}

/**
 * The wait after `failures` in a row, or the `retryAfter` seconds that the other side has asked for if that is longer.
 * Jitter keeps clients from all retrying at the same moment.
 */
export function backoff(failures: number, retryAfter = 0): number {
  const jittered = Math.min(MAX_BACKOFF_MS, 100 * 1.6 ** failures) * (0.5 + Math.random() / 2)
  return Math.max(jittered, Math.min(retryAfter * 1000, MAX_BACKOFF_MS))
}

/** Like `backoff`, for work that should resume within seconds of the other side's return. */
export function shortBackoff(failures: number): number {
  return Math.min(backoff(failures), MAX_SHORT_BACKOFF_MS)
}
