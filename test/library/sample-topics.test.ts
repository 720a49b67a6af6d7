import fc from 'fast-check'
import { expect, test } from 'vitest'
import { matchesTopic, sampleTopics } from '../../src/envelope/topic.js'

const pattern = fc
  .tuple(fc.array(fc.constantFrom('a', 'b', '*'), { maxLength: 2 }), fc.constantFrom('a', 'b', '*', '>'))
  .map((tokens) => tokens.flat().join('.'))

const topicsOf = (length) =>
  length === 1
    ? ['a', 'b', 'c']
    : topicsOf(length - 1).flatMap((topic) => topicsOf(1).map((last) => `${topic}.${last}`))
const EVERY_TOPIC = [1, 2, 3, 4, 5].flatMap(topicsOf)

test("a pattern's samples meet the same combinations of other patterns as all of its topics do", () => {
  const holds = (wanted, others) => {
    const combinations = (topics) =>
      new Set(topics.map((topic) => [wanted, ...others].map((each) => matchesTopic([each], topic)).join()))
    const all = EVERY_TOPIC.filter((topic) => matchesTopic([wanted], topic))
    expect(combinations(sampleTopics(wanted, others))).toEqual(combinations(all))
  }
  fc.assert(fc.property(pattern, fc.array(pattern, { maxLength: 4 }), holds), { seed: 1, numRuns: 300 })
})
