// One HTTP exchange. It uses node:http, because undici fails on two answers that ordinary servers give: a 100 Continue
// that was not asked for, and a 304 with a Content-Length.

import { type ClientRequest, request as httpRequest, type IncomingMessage } from 'node:http'
import { request as httpsRequest, type RequestOptions } from 'node:https'
import type { Socket } from 'node:net'
import { pipeline } from 'node:stream/promises'
import { chunksIn } from '../base/bytes.js'
import type { Refusal } from '../base/refusal.js'
import { collectAtMost } from '../client/http.js'
import { headersTooLarge, notHttp } from '../client/interim.js'
import type { Answered, Asked } from '../client/network.js'

/**
 * Well above a call's limit for headers, so that headers that are never forwarded, such as cookies, do not fail the
 * call.
 */
export const MAX_HEADER_BYTES = 65_536

const CONNECT_TIMEOUT_MS = 10_000

/** Returns the body as it was sent. Once there is a connection, only `asked.signal` limits the time. */
export async function request(url: URL, asked: Asked, limit: number, connection: RequestOptions): Promise<Answered> {
  try {
    const response = await send(url, asked, connection)
    const [status, headers] = [response.statusCode as number, headersOf(response)]
    // Node 20 would wait for the body that a 204 announces and cannot have.
    const announcesImpossibleBody = status === 204 && Number(headers.get('content-length')) > 0
    if (announcesImpossibleBody) response.destroy()
    if (asked.relay || limit > 0) {
      const chunks = announcesImpossibleBody ? chunksIn(undefined) : chunksOf(response)
      if (!asked.relay) return { status, headers, body: await collectAtMost(chunks, limit) }
      await asked.relay({ status, headers }, chunks).finally(() => response.destroy())
      return { status, headers }
    }
    // The connection can be reused only if the whole response arrived together with its headers.
    setImmediate(() => response.resume().complete || response.destroy())
    return { status, headers }
  } catch (error) {
    asked.signal.throwIfAborted()
    throw refusalFor(error as NodeJS.ErrnoException) ?? error
  }
}

function send(
  url: URL,
  { method, headers: given, body, signal, relay }: Asked,
  connection: RequestOptions,
): Promise<IncomingMessage> {
  // Without a length, Node would send the body of a DELETE with nothing to mark its end.
  const length = !(body instanceof ReadableStream) && body?.length && { 'content-length': Buffer.byteLength(body) }
  // A firewall may reject a request that has no User-Agent.
  const headers = { 'user-agent': 'stampgate', ...given, ...length }
  // Node copies a request's options four times. Given the URL itself, it would add a dozen members to them.
  const { protocol, hostname, port, pathname, search } = url
  const target = { protocol, host: hostname.replace(/^\[|\]$/g, ''), port, path: pathname + search }
  const options = Object.assign(target, connection, { method, headers, maxHeaderSize: MAX_HEADER_BYTES })
  return new Promise((resolve, reject) => {
    signal.throwIfAborted()
    const outgoing = (protocol === 'https:' ? httpsRequest : httpRequest)(options, resolve)
    // Node would otherwise drop the headers after the first thousand, and one of those may be a policy.
    outgoing.maxHeadersCount = 0
    outgoing.on('error', reject)
    // If a body has no length and no chunks, Node would take a reset of the connection for its end.
    if (relay)
      outgoing.on('response', (response) =>
        outgoing.on('error', (error) => response.complete || response.destroy(error)),
      )
    // Node's own `signal` option does the same with a dozen listeners.
    const abort = (): void => void outgoing.destroy(new Error('The request was aborted.'))
    signal.addEventListener('abort', abort)
    outgoing.on('close', () => signal.removeEventListener('abort', abort))
    outgoing.on('upgrade', (_, socket) => {
      socket.destroy()
      reject(notHttp())
    })
    if (!outgoing.reusedSocket)
      watchConnecting(outgoing, url, (error) => {
        reject(error)
        outgoing.destroy()
      })
    // A failure destroys the request, which reports it.
    if (body instanceof ReadableStream) pipeline(body, outgoing).catch(() => undefined)
    // With a string as the body, Node would write the headers as UTF-8 too.
    else outgoing.end(typeof body === 'string' ? Buffer.from(body) : body)
  })
}

/** A small body has usually arrived with the headers, and then needs none of a stream's machinery. */
function chunksOf(response: IncomingMessage): AsyncIterable<Uint8Array> {
  return response.complete ? chunksIn(response.read() ?? undefined) : response
}

/** Fails a request that gets no connection in time, or whose proxy refuses the tunnel. */
function watchConnecting(outgoing: ClientRequest, url: URL, fail: (error: Error) => void): void {
  const timer = setTimeout(() => fail(new Error(`Connect Timeout: ${url.host} took over 10 s.`)), CONNECT_TIMEOUT_MS)
  const connected = (): void => clearTimeout(timer)
  outgoing.once('close', connected).once('error', connected)
  outgoing.once('socket', (socket: Socket) =>
    socket.once(url.protocol === 'https:' ? 'secureConnect' : 'connect', connected),
  )
  outgoing.once('proxyConnect', ({ statusCode }: { statusCode: number }) => {
    if (statusCode !== 200) fail(new Error(`Proxy response (${statusCode}) to the request for a tunnel.`))
  })
}

function headersOf(response: IncomingMessage): Headers {
  const headers = new Headers()
  for (const [name, values = []] of Object.entries(response.headersDistinct)) headers.set(name, values.join(', '))
  // The request offered no other transfer coding, and encoded bytes would be mistaken for the content.
  if (/^(chunked|identity)$/i.test(headers.get('transfer-encoding') ?? 'identity')) return headers
  response.destroy()
  throw notHttp()
}

function refusalFor({ code }: NodeJS.ErrnoException): Refusal | undefined {
  if (code === 'HPE_HEADER_OVERFLOW') return headersTooLarge()
  return String(code).startsWith('HPE_') ? notHttp() : undefined
}
