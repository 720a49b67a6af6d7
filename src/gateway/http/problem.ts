import { Refusal, reasonOf } from '../../base/refusal.js'
import type { Result } from '../../client/protocol.js'
import type { Log } from '../runtime.js'

const STATUSES: [number, string, string[]][] = [
  [400, 'Bad Request', ['malformed', 'duplicate-key', 'invalid-field', 'non-finite-number', 'unsafe-number']],
  [401, 'Unauthorized', ['unauthenticated', 'peer-removed']],
  [404, 'Not Found', ['not-found']],
  [408, 'Request Timeout', ['timeout']],
  [409, 'Conflict', ['id-conflict', 'export-mismatch', 'out-of-order', 'reload-refused']],
  [413, 'Content Too Large', ['envelope-too-large', 'batch-too-large']],
  [415, 'Unsupported Media Type', ['unsupported-media-type']],
  [426, 'Upgrade Required', ['upgrade-required']],
  [
    429,
    'Too Many Requests',
    ['peer-store-full', 'too-many-refusals', 'too-many-sockets', 'too-many-names', 'too-many-calls'],
  ],
  [
    503,
    'Service Unavailable',
    [
      'store-full',
      'store-unavailable',
      'clock-behind',
      'no-signing-key',
      'busy',
      'stopping',
      'internal',
      'misconfigured',
    ],
  ],
]

/** Any other code is about a chain, a route, a policy or a scope. */
function statusOf(code: string): [status: number, title: string] {
  const [status = 403, title = 'Forbidden'] = STATUSES.find(([, , codes]) => codes.includes(code)) ?? []
  return [status, title]
}

/** The status for a call that held one envelope. */
export function statusFor(result: Result | undefined): number {
  return result?.code === undefined ? 200 : statusOf(result.code)[0]
}

/** The failure of a whole call, as RFC 9457 has it. */
export function problem({ code, message, path, retryAfter }: Refusal): Response {
  const [status, title] = statusOf(code)
  const headers: Record<string, string> = { 'content-type': 'application/problem+json' }
  if (status === 429 || status === 503) headers['retry-after'] = String(Math.max(retryAfter ?? 30, 1))
  if (status === 401) headers['www-authenticate'] = 'Bearer'
  return new Response(JSON.stringify({ type: 'about:blank', title, status, code, detail: message, path }), {
    status,
    headers,
  })
}

/** A fault of ours is logged, and answered as one that may pass, so that the sender keeps its envelopes. */
export function asRefusal(error: unknown, log: Log): Refusal {
  if (error instanceof Refusal) return error
  log('error', 'fault', { error: reasonOf(error) })
  return new Refusal('internal', 'The gateway failed, and its log says why. Try again.', { retryAfter: 5 })
}
