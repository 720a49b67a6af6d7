import fc from 'fast-check'
import { expect, test } from 'vitest'
import { AgreedClock } from '../../src/gateway/clock/agreed-clock.js'

const TIME = 1_800_000_000_000

/** How far ahead of the database each replica then is. */
function agreed(aheads, tookMs = 0) {
  return aheads.map((ahead, index) => {
    const clock = new AgreedClock({ now: () => TIME + ahead }, { elapsed: () => 5000 })
    clock.sawDatabase(TIME, 0)
    clock.sawDatabase(TIME - tookMs, tookMs)
    clock.sawOthers(aheads.toSpliced(index, 1))
    return clock.now() - TIME
  })
}

test.each([
  ['one that is fast follows the other', [45_000, 10], [10, 10]],
  ['one that is slow follows the other', [10, -45_000], [10, 10]],
  ['one that is alone keeps its time', [45_000], [45_000]],
  ['those that agree outvote the database', [45_000, 45_500], [45_000, 45_500]],
  ['one that is far off is left to the timekeeper', [400_000, 0], [400_000, 0]],
])('%s', (_, aheads, expected) => {
  expect(agreed(aheads)).toEqual(expected)
  expect(agreed(aheads, 30_000)).toEqual(expected)
})

test('replicas within 300 s of each other all come within 2 s of the best clock', () => {
  const aheads = fc.uniqueArray(fc.integer({ min: -150_000, max: 150_000 }), { minLength: 1, selector: Math.abs })
  const converges = (all) => {
    const [best] = all.toSorted((a, b) => Math.abs(a) - Math.abs(b))
    return agreed(all).every((ahead) => Math.abs(ahead - best) <= 2000)
  }
  fc.assert(fc.property(aheads, converges), { seed: 1 })
})
