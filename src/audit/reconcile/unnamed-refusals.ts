// A gateway records no header for an envelope that it could not verify, but it did receive the content.
import { ensure } from '../../base/collections.js'
import type { Place } from '../../sovereignty/places.js'
import type { UnnamedRefusal } from '../read/facts.js'

export class UnnamedRefusals {
  /** The times of refusals, by gateway and sender and then by place. At most one time is kept for each second. */
  readonly #times = new Map<string, Map<Place, number[]>>()

  add({ gateway, from, place, at }: UnnamedRefusal): void {
    if (!place) return
    const byPlace = ensure(this.#times, `${gateway} ${from}`, () => new Map())
    const times = ensure(byPlace, place, (): number[] => [])
    if (Math.abs(at - (times.at(-1) ?? Number.NEGATIVE_INFINITY)) >= 1000) times.push(at)
  }

  /** Where `gateway` was when it refused anything from `sender`, from `first` through `last`. */
  places(gateway: string, sender: string, first: number, last: number): Place[] {
    return [...(this.#times.get(`${gateway} ${sender}`) ?? [])]
      .filter(([, times]) => times.some((at) => first - 1000 < at && at <= last))
      .map(([place]) => place)
  }
}
