// Calls from Node: through the environment's proxy, and with a peer's own certificates.
import type { Dispatcher } from 'undici'
import { Refusal, reasonOf } from '../base/refusal.js'
import type { Network } from '../client/network.js'
import { dial, type Tls } from './dial.js'
import { proxyFor } from './proxy.js'

export type { Tls }

/** Keep the result for as long as `tls` holds: it has a pool of connections, which close when idle. */
export function networkFor(tls: Tls = {}): Network {
  const hasTls = Boolean(tls.ca || tls.cert)
  const pools = new Map<string | undefined, Dispatcher>()
  return {
    dial: (url) => dial(url, tls),
    async fetch(input, init) {
      const proxy = proxyFor(new URL(input instanceof Request ? input.url : input))
      if (!proxy && !hasTls) return fetch(input, init)
      // Loaded only where it is needed, since it would slow the start of every command.
      const undici = await import('undici')
      const dispatcher =
        pools.get(proxy?.href) ??
        (proxy ? new undici.ProxyAgent({ uri: proxy.href, requestTls: tls }) : new undici.Agent({ connect: tls }))
      pools.set(proxy?.href, dispatcher)
      const call = undici.fetch as unknown as (input: unknown, init: object) => Promise<Response>
      return call(input, { ...init, dispatcher }).catch((error: unknown) => {
        const named = proxy && !(error instanceof Refusal) && !init?.signal?.aborted
        if (!named) throw error
        const { code } = ((error as Error).cause ?? {}) as { code?: string }
        throw Object.assign(new Error(`Through the proxy ${proxy.host}: ${reasonOf(error)}`), { code })
      })
    },
  }
}
