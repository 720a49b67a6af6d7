// Holds the pulls that wait for a queue to change. A change may come from any process that uses the store.
import { Refusal } from '../../base/refusal.js'
import type { PeerState } from '../../store/state.js'
import type { ShardContext } from '../context.js'
import { queueNamed } from './manage.js'

interface Waiter {
  hub: string
  name: string
  changeToken: string
  end(): void
}

/** A value that changes whenever a pull that found nothing might now find something. */
export function changeTokenOf(peer: Readonly<PeerState>, name: string): string {
  const { id, tail, version, alerts } = queueNamed(peer, name) ?? {}
  return `${id} ${tail} ${version} ${alerts} ${peer.notices?.tail}`
}

export class PullWaiters {
  readonly #waiters = new Map<string, Waiter>()
  #isStopping = false

  constructor(private readonly context: ShardContext) {}

  /**
   * Resolves when the queue no longer has this change token, after `ms`, or when `end` is called with this id. The result is
   * false if the gateway is stopping.
   */
  async wait(id: string, hub: string, name: string, changeToken: string, ms: number): Promise<boolean> {
    const { writer, clock, setup } = this.context
    if (this.#isStopping || changeTokenOf(writer.peer(hub), name) !== changeToken) return !this.#isStopping
    const most = setup().limits(setup().peer(hub)).waiting_pulls
    if (this.#waiters.size >= most && [...this.#waiters.values()].filter((each) => each.hub === hub).length >= most)
      throw tooManyPulls(hub, most)
    await new Promise<void>((resolve) => {
      const cancel = clock.after(ms, () => this.end(id))
      const end = (): void => {
        cancel()
        resolve()
      }
      this.#waiters.set(id, { hub, name, changeToken, end })
    })
    return !this.#isStopping
  }

  end(id: string): void {
    this.#waiters.get(id)?.end()
    this.#waiters.delete(id)
  }

  /** Runs after every commit. */
  look(): void {
    for (const [id, { hub, name, changeToken }] of this.#waiters)
      if (changeTokenOf(this.context.writer.peer(hub), name) !== changeToken) this.end(id)
  }

  stop(): void {
    this.#isStopping = true
    for (const id of this.#waiters.keys()) this.end(id)
  }
}

function tooManyPulls(hub: string, most: number): Refusal {
  const advice = `${hub} has reached its limit of ${most} waiting pulls. Use fewer workers, with a larger max.`
  return new Refusal('too-many-pulls', advice, { retryAfter: 1 })
}
