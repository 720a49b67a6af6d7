import WebSocket from 'ws'
import type { Dial, SocketLike } from '../client/feed-socket.js'
import { MAX_ENCODED_BYTES } from '../envelope/decode.js'

export const dial: Dial = (url) =>
  new WebSocket(url, {
    maxPayload: MAX_ENCODED_BYTES.json,
    perMessageDeflate: false,
    handshakeTimeout: 10_000,
  }) as SocketLike
