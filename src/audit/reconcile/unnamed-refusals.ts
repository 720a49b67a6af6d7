// A gateway records no header for what it could not verify. It has had that content all the same.
import { ensure } from '../../base/collections.js'
import type { Place } from '../../sovereignty/places.js'
import type { UnnamedRefusal } from '../read/facts.js'

export class UnnamedRefusals {
  /** For each gateway and sender: in which places, and at which times, in order. One time stands for its second. */
  readonly #times = new Map<string, Map<Place, number[]>>()

  add({ gateway, from, place, at }: UnnamedRefusal): void {
    if (!place) return
    const times = ensure(
      ensure(this.#times, `${gateway} ${from}`, () => new Map()),
      place,
      (): number[] => [],
    )
    if (Math.abs(at - (times.at(-1) ?? Number.NEGATIVE_INFINITY)) >= 1000) times.push(at)
  }

  /** Where `gateway` was when it refused anything from `sender`, from `first` through `last`. */
  places(gateway: string, sender: string, first: number, last: number): Place[] {
    return [...(this.#times.get(`${gateway} ${sender}`) ?? [])]
      .filter(([, times]) => times.some((at) => first - 1000 < at && at <= last))
      .map(([place]) => place)
  }
}
