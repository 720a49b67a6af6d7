import type { Message } from '../model/history.js'
import type { Gateway } from '../parties/gateway.js'
import type { World } from '../world.js'

/** Something that a user, an operator or bad luck does. Whatever it breaks, it mends before it resolves. */
export interface Action {
  /** How often it is picked, beside the other actions that a seed has switched on. */
  weight: number
  run(scene: Scene): Promise<unknown>
}

export interface Scene {
  world: World
  /** The gateway at which, or around which, it happens. */
  gateway: Gateway
  /** Starts some work that passes this gateway, and resolves while that is in flight. */
  stir(): Promise<void>
  /** Starts up to this many other actions around this gateway, with pauses between them. */
  interlude(most: number): Promise<void>
}

/** An accepted envelope whose way leads through the gateway. Newer ones are likelier, since they may be in flight. */
export function recentEvent({ world, gateway }: Scene): Message | undefined {
  const events = world.history.events.filter(({ due }) => due.includes(gateway.id))
  return events.at(-1 - Math.floor(events.length * world.random.fraction() ** 3))
}

/** Mostly a moment, and now and then longer than the product's timeouts. */
export function someTime({ random }: World): number {
  return Math.ceil(random.pick([300, 3000, 3000, 12_000, 12_000, 45_000, 100_000]) * random.fraction())
}

export function seconds(ms: number): string {
  return `${(ms / 1000).toFixed(1)} s`
}
