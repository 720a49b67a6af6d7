// The platform's types by name. Loading them as globals would clash with the DOM's and Node's.
declare module 'cloudflare:workers' {
  export abstract class DurableObject<Env> {
    protected ctx: import('@cloudflare/workers-types').DurableObjectState
    protected env: Env
    constructor(ctx: import('@cloudflare/workers-types').DurableObjectState, env: Env)
  }
}

declare const WebSocketPair: typeof import('@cloudflare/workers-types').WebSocketPair
declare const WebSocketRequestResponsePair: typeof import('@cloudflare/workers-types').WebSocketRequestResponsePair

/** A stream whose response gets this Content-Length. */
declare const FixedLengthStream: new (length: number) => TransformStream<Uint8Array, Uint8Array>
