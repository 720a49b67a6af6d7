import type { Socket } from 'node:net'
import { MAX_CALLS } from '../api/intake.js'

const MAX_ANONYMOUS = 1024

interface Held {
  socket: Socket
  group?: Set<Held>
  anonymous: boolean
}

/**
 * Keeps any one party from holding every connection. A connection belongs to its remote address until a request on it
 * authenticates, and then to that identity. The party with the most connections loses its oldest, so a flood displaces
 * only its own connections.
 */
export class Connections {
  /** Keyed by the socket's addresses, which a TLS socket shares with the socket under it. */
  readonly #all = new Map<string, Held>()
  readonly #byAddress = new Map<string, Set<Held>>()
  readonly #byCaller = new Map<string, Set<Held>>()
  #anonymous = 0

  opened(socket: Socket): void {
    const key = keyOf(socket)
    const address = socket.remoteAddress ?? ''
    const held: Held = { socket, anonymous: true }
    this.#all.set(key, held)
    join(this.#byAddress, address, held)
    socket.once('close', () => {
      this.#release(held)
      if (this.#all.get(key) === held) this.#all.delete(key)
      if (this.#byAddress.get(address)?.size === 0) this.#byAddress.delete(address)
    })
    if (++this.#anonymous > MAX_ANONYMOUS)
      this.#dropOldest([...this.#byAddress.values()].reduce((a, b) => (b.size > a.size ? b : a)))
  }

  authenticated(socket: Socket, caller: string): void {
    const held = this.#all.get(keyOf(socket))
    if (!held?.anonymous) return
    this.#release(held)
    const group = join(this.#byCaller, caller, held)
    if (group.size > 2 * MAX_CALLS) this.#dropOldest(group)
  }

  /** A WebSocket has limits of its own. */
  upgraded(socket: Socket): void {
    this.#release(this.#all.get(keyOf(socket)))
  }

  destroyAll(): void {
    for (const { socket } of this.#all.values()) socket.destroy()
  }

  #dropOldest([oldest]: Set<Held>): void {
    this.#release(oldest)
    oldest?.socket.destroy()
  }

  #release(held: Held | undefined): void {
    if (!held) return
    if (held.anonymous) this.#anonymous--
    held.anonymous = false
    held.group?.delete(held)
  }
}

function join(groups: Map<string, Set<Held>>, name: string, held: Held): Set<Held> {
  held.group = groups.get(name) ?? new Set()
  groups.set(name, held.group.add(held))
  return held.group
}

function keyOf({ remoteAddress, remotePort, localPort }: Socket): string {
  return `${remoteAddress} ${remotePort} ${localPort}`
}
