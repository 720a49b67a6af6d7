import type { SocketEnd } from '../runtime/socket.js'

export class WebSocketServer {
  handleUpgrade(_request: unknown, socket: SocketEnd, _head: unknown, accepted: (socket: SocketEnd) => void): void {
    socket.accept()
    accepted(socket)
  }
}
