import type { DurableObjectState, WebSocket } from '@cloudflare/workers-types'
import type { Clock } from '../base/clock.js'
import type { Socket } from '../gateway/consumers/session.js'

/** A hibernating WebSocket in the shape that a shard expects. */
export function objectSocket(ws: WebSocket, state: DurableObjectState, clock: Clock): Socket {
  const isOpen = (): boolean => ws.readyState === 1
  const socket: Socket = {
    send(frames) {
      if (isOpen()) for (const frame of frames) ws.send(frame)
    },
    close(code, reason) {
      // Without its session, a socket that is slow to close is not restored when the object wakes.
      ws.serializeAttachment(null)
      // If the subscriber has begun the closing handshake, the socket waits for our close frame.
      if (ws.readyState < 3) ws.close(code, reason)
    },
    abort: () => socket.close(1013, 'aborted'),
    // An object cannot send a protocol ping. A frame at least makes a dead connection fail.
    probe: () => socket.send(['{"type":"heartbeat"}']),
    silentFor() {
      const pingedAt = state.getWebSocketAutoResponseTimestamp(ws)
      return pingedAt ? clock.now() - pingedAt.getTime() : undefined
    },
    save: (session) => ws.serializeAttachment(session),
  }
  return socket
}
