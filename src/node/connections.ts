import type { Socket } from 'node:net'
import { MAX_REQUESTS } from '../api/intake.js'

const MAX_ANONYMOUS = 1024

interface OpenConnection {
  socket: Socket
  group?: Set<OpenConnection>
  anonymous: boolean
}

/**
 * Keeps any one party from holding every connection. A connection belongs to its remote address until a request on it
 * authenticates, and then to that identity. The party with the most connections loses its oldest, so a flood displaces
 * only its own connections.
 */
export class Connections {
  /** Keyed by the socket's addresses, which a TLS socket shares with the socket under it. */
  readonly #all = new Map<string, OpenConnection>()
  readonly #byAddress = new Map<string, Set<OpenConnection>>()
  readonly #byCaller = new Map<string, Set<OpenConnection>>()
  #anonymous = 0

  opened(socket: Socket): void {
    const key = keyOf(socket)
    const address = socket.remoteAddress ?? ''
    const connection: OpenConnection = { socket, anonymous: true }
    this.#all.set(key, connection)
    join(this.#byAddress, address, connection)
    socket.once('close', () => {
      this.#release(connection)
      if (this.#all.get(key) === connection) this.#all.delete(key)
      if (this.#byAddress.get(address)?.size === 0) this.#byAddress.delete(address)
    })
    if (++this.#anonymous > MAX_ANONYMOUS)
      this.#dropOldest([...this.#byAddress.values()].reduce((a, b) => (b.size > a.size ? b : a)))
  }

  authenticated(socket: Socket, caller: string): void {
    const connection = this.#all.get(keyOf(socket))
    if (!connection?.anonymous) return
    this.#release(connection)
    const group = join(this.#byCaller, caller, connection)
    if (group.size > 2 * MAX_REQUESTS) this.#dropOldest(group)
  }

  /** A WebSocket has limits of its own. */
  upgraded(socket: Socket): void {
    this.#release(this.#all.get(keyOf(socket)))
  }

  destroyAll(): void {
    for (const { socket } of this.#all.values()) socket.destroy()
  }

  #dropOldest([oldest]: Set<OpenConnection>): void {
    this.#release(oldest)
    oldest?.socket.destroy()
  }

  #release(connection: OpenConnection | undefined): void {
    if (!connection) return
    if (connection.anonymous) this.#anonymous--
    connection.anonymous = false
    connection.group?.delete(connection)
  }
}

function join(groups: Map<string, Set<OpenConnection>>, name: string, connection: OpenConnection): Set<OpenConnection> {
  connection.group = groups.get(name) ?? new Set()
  groups.set(name, connection.group.add(connection))
  return connection.group
}

function keyOf({ remoteAddress, remotePort, localPort }: Socket): string {
  return `${remoteAddress} ${remotePort} ${localPort}`
}
