import type { Socket } from 'node:net'
import { MAX_CALLS } from '../gateway/http/intake.js'

const MAX_ANONYMOUS = 1024

/**
 * Keeps any one party from holding every connection. A connection belongs to its address until a call on it
 * authenticates, and then to that caller. Whoever holds the most loses its oldest, so a flood displaces only itself.
 */
export class Connections {
  /** By the remote address and port, which a TLS socket shares with the socket under it. */
  readonly #all = new Map<string, { socket: Socket; group?: Set<Socket>; anonymous: boolean }>()
  readonly #byAddress = new Map<string, Set<Socket>>()
  readonly #byCaller = new Map<string, Set<Socket>>()
  #anonymous = 0

  opened(socket: Socket): void {
    const key = keyOf(socket)
    const address = socket.remoteAddress ?? ''
    this.#all.set(key, { socket, group: join(this.#byAddress, address, socket), anonymous: true })
    socket.once('close', () => {
      this.#leave(key)
      this.#all.delete(key)
      if (this.#byAddress.get(address)?.size === 0) this.#byAddress.delete(address)
    })
    if (++this.#anonymous > MAX_ANONYMOUS)
      this.#dropOldest([...this.#byAddress.values()].reduce((a, b) => (b.size > a.size ? b : a)))
  }

  authenticated(socket: Socket, caller: string): void {
    const held = this.#all.get(keyOf(socket))
    if (!held?.anonymous) return
    this.#leave(keyOf(socket))
    held.group = join(this.#byCaller, caller, held.socket)
    if (held.group.size > 2 * MAX_CALLS) this.#dropOldest(held.group)
  }

  /** A WebSocket has limits of its own. */
  upgraded(socket: Socket): void {
    this.#leave(keyOf(socket))
  }

  destroyAll(): void {
    for (const { socket } of this.#all.values()) socket.destroy()
  }

  #dropOldest([oldest]: Set<Socket>): void {
    if (oldest) this.#leave(keyOf(oldest))
    oldest?.destroy()
  }

  #leave(key: string): void {
    const held = this.#all.get(key)
    if (!held) return
    if (held.anonymous) this.#anonymous--
    held.group?.delete(held.socket)
    Object.assign(held, { group: undefined, anonymous: false })
  }
}

function join(groups: Map<string, Set<Socket>>, name: string, socket: Socket): Set<Socket> {
  const group = groups.get(name) ?? new Set()
  groups.set(name, group.add(socket))
  return group
}

function keyOf({ remoteAddress, remotePort }: Socket): string {
  return `${remoteAddress} ${remotePort}`
}
