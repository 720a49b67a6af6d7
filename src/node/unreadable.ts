// Answers requests that Node's HTTP parser rejects, and that therefore never reach the app.

import type { Duplex } from 'node:stream'
import { problemDocument } from '../api/problem.js'
import { Refusal } from '../base/refusal.js'
import { CALL_HEADERS } from '../envelope/call.js'

/** Closing a socket while its request is still arriving resets it, and the sender would never see the answer. */
const LINGER_MS = 1000

export function answerUnreadable({ code = '' }: NodeJS.ErrnoException, socket: Duplex): void {
  // The parser fails again on each further piece of the request.
  if (socket.writableEnded) return
  const refusal = refusalFor(code)
  if (!refusal || !socket.writable) return void socket.destroy()
  const document = problemDocument(refusal)
  const body = JSON.stringify(document)
  const head = [
    `HTTP/1.1 ${document.status} ${document.title}`,
    'connection: close',
    'content-type: application/problem+json',
    `content-length: ${Buffer.byteLength(body)}`,
    `${CALL_HEADERS.error}: ${refusal.code}`,
  ]
  socket.end(`${head.join('\r\n')}\r\n\r\n${body}`)
  setTimeout(() => socket.destroy(), refusal.code === 'envelope-too-large' ? LINGER_MS : 0).unref()
}

function refusalFor(code: string): Refusal | undefined {
  if (code === 'HPE_HEADER_OVERFLOW')
    return new Refusal('envelope-too-large', 'The URL and the headers are over 64 KiB. Move some into the body.')
  if (code === 'ERR_HTTP_REQUEST_TIMEOUT') return new Refusal('timeout', 'The request came too slowly. Send it again.')
  return code.startsWith('HPE_')
    ? new Refusal('malformed', 'The request is not valid HTTP/1.1. Check the client.')
    : undefined
}
