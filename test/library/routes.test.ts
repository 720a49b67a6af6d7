import fc from 'fast-check'
import { expect, test } from 'vitest'
import { matchesIdentity } from '../../src/chain/identity.js'
import { matchesTopic } from '../../src/envelope/topic.js'
import { RouteTable } from '../../src/terms/routes.js'

const TOKENS = ['a', 'b', 'ab', 'constructor']
const tokens = (from, minLength) => fc.array(fc.constantFrom(...from), { minLength, maxLength: 3 })
const topic = tokens(TOKENS, 1).map((list) => list.join('.'))
const pattern = fc
  .tuple(tokens([...TOKENS, '*', '*'], 0), fc.constantFrom(...TOKENS, '*', '>', '>'))
  .map((parts) => parts.flat().join('.'))
// An identity has dots too, and must not be taken for the start of a topic.
const peer = fc.constantFrom('a', 'a.b', 'b')
const route = fc.record({
  from: peer,
  to: fc.constantFrom('x', 'y', 'z'),
  topics: fc.array(pattern, { minLength: 1, maxLength: 3 }),
  origins: fc.subarray(['*', 'a*', 'a.*', 'a', 'b'], { minLength: 1, maxLength: 2 }),
})

test('the route table answers as a scan of every route does, also when it is asked again', () => {
  let matches = 0
  const questions = fc.array(fc.tuple(peer, peer, topic), { maxLength: 20, size: 'max' })
  fc.assert(
    fc.property(fc.array(route, { maxLength: 30, size: 'max' }), questions, (routes, asked) => {
      const table = new RouteTable(routes)
      for (const [from, origin, topic] of [...asked, ...asked]) {
        const taken = routes.filter((each) => each.from === from && matchesTopic(each.topics, topic))
        expect(table.routesFor(from, topic)).toEqual(taken)
        expect([...table.destinations(from, origin, topic)]).toEqual([
          ...new Set(taken.filter(({ origins }) => matchesIdentity(origins, origin)).map(({ to }) => to)),
        ])
        matches += taken.length
      }
    }),
    { seed: 1, numRuns: 200 },
  )
  expect(matches).toBeGreaterThan(1000)
})
