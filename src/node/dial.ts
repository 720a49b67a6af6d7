import { HttpsProxyAgent } from 'https-proxy-agent'
import WebSocket from 'ws'
import type { SocketLike } from '../client/network.js'
import { MAX_ENCODED_BYTES } from '../envelope/decode.js'
import { proxyFor } from './proxy.js'

/** PEM texts. `ca` takes the place of the system's authorities. */
export interface Tls {
  ca?: string
  cert?: string
  key?: string
}

export function dial(url: string, tls: Tls = {}): SocketLike {
  const proxy = proxyFor(new URL(url))
  const socket = new WebSocket(url, {
    ...tls,
    agent: proxy && new HttpsProxyAgent(proxy),
    maxPayload: MAX_ENCODED_BYTES.json,
    perMessageDeflate: false,
    handshakeTimeout: 10_000,
  })
  socket.on('unexpected-response', (_, { statusCode = 0 }) => {
    const route = proxy ? `, through the proxy ${proxy.host},` : ''
    socket.emit(
      'error',
      new Error(
        `The WebSocket upgrade${route} was answered with HTTP ${statusCode}. ${causeOf(statusCode, Boolean(proxy))}`,
      ),
    )
    socket.terminate()
  })
  return socket as SocketLike
}

/**
 * A gateway accepts every upgrade and authenticates afterwards. So a 401 or 426 from it means that it saw a plain GET.
 */
function causeOf(status: number, proxied: boolean): string {
  const dropped =
    'A proxy on the way drops the upgrade. Have it pass the Upgrade and Connection headers, over HTTP/1.1.'
  // Some proxies answer a wrong password with 401.
  if (proxied && status === 401) return `Check the user and password in HTTPS_PROXY. If they are right: ${dropped}`
  if (status === 401 || status === 426 || status === 200) return dropped
  if (status === 400) return 'A proxy on the way wants a client certificate, or drops the upgrade.'
  if (status === 407) return 'Check the user and password in HTTPS_PROXY.'
  if (status === 403) return 'A proxy or a firewall on the way forbids it.'
  if (status >= 500) return 'The gateway is down, or a proxy cannot reach it.'
  return status < 400 ? 'Redirects are not followed: give the final URL.' : 'Check the URL.'
}
