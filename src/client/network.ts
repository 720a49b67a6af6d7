// How calls leave this process. Node has its own, with proxies and certificates, in node/network.ts.

/** The part of the standard WebSocket that is used, which `ws` has too. */
export interface SocketLike {
  send(text: string): void
  close(code?: number): void
  terminate?(): void
  addEventListener(
    type: 'open' | 'close' | 'error' | 'message',
    listener: (event: { data?: unknown; message?: string }) => void,
  ): void
}

export type Dial = (url: string) => SocketLike

export interface Network {
  fetch: typeof fetch
  dial: Dial
}

/** For Workers and browsers, whose `fetch` refuses to be called as another object's method. */
export const standardNetwork: Network = {
  fetch: (input, init) => fetch(input, init),
  dial: (url) => new WebSocket(url) as SocketLike,
}
