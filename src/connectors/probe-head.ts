import { exchange, failureOf, isProxyFault, withTimeout } from '../client/http.js'
import type { AnswerHead } from '../client/network.js'
import type { CallContext } from '../gateway/links/connector.js'

const PROBE_MS = 8000

/**
 * Probes with HEAD, because a server could act on any other method. A server may refuse HEAD, so only a proxy's error
 * fails the probe.
 */
export async function probeHead(url: string, { network, clock }: CallContext): Promise<AnswerHead> {
  const head = (signal: AbortSignal): Promise<AnswerHead> =>
    exchange(network, new URL(url), { method: 'HEAD', headers: {}, signal }, 0)
  const response = await withTimeout(head, undefined, clock, PROBE_MS)
  if (isProxyFault(response.status)) throw failureOf(response)
  return response
}
