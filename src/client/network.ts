// How requests leave this process. Node has its own implementation, with proxies and certificates, in node/network.ts.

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

export type AnswerHead = Pick<Response, 'status' | 'headers'>

export interface Asked {
  method: string
  headers: Record<string, string>
  /** A stream needs a Content-Length in `headers`, and `duplex`. */
  body?: string | Uint8Array | ReadableStream<Uint8Array>
  duplex?: 'half'
  signal: AbortSignal
  /**
   * Receives the response as it arrives, still compressed. A relayed request belongs to another party, and must never
   * be sent twice. So it gets a new connection where the runtime allows that, because a server may close an idle
   * connection just as the request is sent.
   */
  relay?(head: AnswerHead, body: AsyncIterable<Uint8Array>): Promise<void>
}

export interface Answered extends AnswerHead {
  /**
   * The body, in the Content-Encoding that the headers name. It is absent if it exceeds the limit or was relayed. With
   * a limit of 0, the request does not wait for the body.
   */
  body?: Uint8Array
}

export interface Network {
  fetch: typeof fetch
  dial: Dial
  /** Makes one request without following redirects. A runtime provides this if it has a better way than `fetch`. */
  request?(url: URL, asked: Asked, limit: number): Promise<Answered>
  /** For a runtime whose `fetch` takes a stream's length from the stream, and not from a header. */
  withLength?(body: ReadableStream<Uint8Array>, length: number): ReadableStream<Uint8Array>
}

/** For Workers and browsers, whose `fetch` refuses to be called as another object's method. */
export const standardNetwork: Network = {
  fetch: (input, init) => fetch(input, init),
  dial: (url) => new WebSocket(url) as SocketLike,
}
