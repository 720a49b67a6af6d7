// Outbound requests on Node. They go through the environment's proxy, and use a peer's own certificates.
import { Agent as HttpAgent } from 'node:http'
import { Agent as HttpsAgent } from 'node:https'
import { HttpsProxyAgent } from 'https-proxy-agent'
import type { Dispatcher } from 'undici'
import { ensure, merged } from '../base/collections.js'
import { Refusal, reasonOf } from '../base/refusal.js'
import type { Network } from '../client/network.js'
import { decompressed } from '../connectors/decompress.js'
import { dial, type Tls } from './dial.js'
import { proxyFor } from './proxy.js'
import { request } from './request.js'

export type { Tls }

/** How long an idle connection is kept. Node's own servers close one after 5 s. */
const IDLE_MS = 4000

/**
 * For a command's requests that are never retried. The `fetch` of Node 20 does not settle if a server closes the first
 * connection of the process at once, and the command would then end without a word.
 */
export function commandNetwork(): Network {
  return networkFor({}, false)
}

/** Reuse the result until `tls` changes, because it holds connection pools. Idle connections close by themselves. */
export function networkFor(tls: Tls = {}, mayUseNodeFetch = true): Network {
  const dispatchers = new Map<string | undefined, Dispatcher>()
  const agents = new Map<string, HttpAgent>()

  function agentFor({ protocol }: URL, proxy: URL | undefined, keepAlive: boolean): HttpAgent {
    const options = { keepAlive, timeout: IDLE_MS }
    return ensure(agents, `${protocol} ${proxy} ${keepAlive}`, () => {
      if (proxy) return new HttpsProxyAgent(proxy, options)
      return protocol === 'https:' ? new HttpsAgent(options) : new HttpAgent(options)
    })
  }

  return {
    dial: (url) => dial(url, tls),
    async fetch(input, init) {
      const proxy = proxyFor(new URL(input instanceof Request ? input.url : input))
      if (mayUseNodeFetch && !tls.ca && !tls.cert && !proxy) return fetch(input, init)
      // Loaded only where it is needed, since it would slow the start of every command.
      const undici = await import('undici')
      const dispatcher = ensure(dispatchers, proxy?.href, () =>
        proxy ? new undici.ProxyAgent({ uri: proxy.href, requestTls: tls }) : new undici.Agent({ connect: tls }),
      )
      const call = undici.fetch as unknown as (input: unknown, init: object) => Promise<Response>
      return namingProxy(proxy, init?.signal, call(input, { ...init, dispatcher }))
    },
    async request(url, asked, limit) {
      const proxy = proxyFor(url)
      const connection = merged(tls, { agent: agentFor(url, proxy, !asked.relay) })
      const answer = await namingProxy(proxy, asked.signal, request(url, asked, limit, connection))
      return asked.relay ? answer : decompressed(answer, limit)
    },
  }
}

function namingProxy<T>(proxy: URL | undefined, signal: AbortSignal | null | undefined, call: Promise<T>): Promise<T> {
  return call.catch((error: Error & { code?: string; cause?: { code?: string } }) => {
    if (!proxy || error instanceof Refusal || signal?.aborted) throw error
    const code = error.cause?.code ?? error.code
    const reason = reasonOf(error).replace(
      /^Proxy response \((40[17])\).*/,
      'HTTP $1. Check the user and password in HTTPS_PROXY.',
    )
    throw Object.assign(new Error(`Through the proxy ${proxy.host}: ${reason}`), { code })
  })
}
