// The soak run's checks find what they are there to find.
import { expect, test } from 'vitest'
import { Book } from '../../simulator/model/book.js'
import { copied, leaked, lost, reordered } from '../../simulator/model/checks.js'
import { destinations } from '../../simulator/model/flow.js'
import { numberOf, payloadFinder, payloadFor } from '../../simulator/model/payload.js'
import { Random } from '../../simulator/model/random.js'
import { planEnvelopes } from '../../soak/envelopes.js'
import { FLOWS, readerOf } from '../../soak/federation.js'

const policy = { classification: 'internal', residency: 'EU', model_class: 'none' }

/** Envelopes 0, 1 and 3 are on one topic. 2 is on another, and 4 is on the first from another publisher. */
function bookWith(arrivals) {
  const streams = ['a t', 'a t', 'a u', 'a t', 'b t'].map((stream) => stream.split(' '))
  const book = new Book(
    streams.map(([publisher, topic]) => ({ publisher, topic, policy, due: ['eu'], barred: ['us'] })),
  )
  for (const number of streams.keys()) book.accept(number)
  for (const [party, numbers] of Object.entries(arrivals)) for (const number of numbers) book.arrive(party, number)
  return book
}

const failuresIn = (book) =>
  [lost(book), reordered(book, ['eu']), leaked(book), copied(book, 0)].flatMap((check) => check.failures)

test.each([
  ['nothing in a clean run', { eu: [0, 1, 2, 3, 4] }, []],
  ['nothing in repeats, or in streams that overtake each other', { eu: [4, 2, 0, 1, 0, 3, 1] }, []],
  ['a loss', { eu: [0, 2, 3, 4] }, ['eu never got envelope 1']],
  ['a swap', { eu: [0, 3, 2, 1, 4] }, ['eu got envelope 1 after 3, on t from a']],
  ['a swap that a repeat seems to mend', { eu: [1, 0, 1, 2, 3, 4] }, ['eu got envelope 0 after 1, on t from a']],
  ['a leak', { eu: [0, 1, 2, 3, 4], us: [2] }, ['us got envelope 2, which is internal, EU, none and not for it']],
  [
    'a changed payload',
    { eu: [0, 1, 2, 3, numberOf(Buffer.from(`${payloadFor(4)}!`))] },
    ['eu never got envelope 4', 'eu got a payload that nobody published'],
  ],
])('the checks find %s', (_, arrivals, failures) => {
  expect(failuresIn(bookWith(arrivals))).toEqual(failures)
})

test('the checks find a recipient that got nothing, and a payload in a log', () => {
  const book = bookWith({})
  book.findCopy('acme.log', 3)
  expect(lost(book).failures).toHaveLength(5)
  expect(copied(book, 0).failures).toEqual(['acme.log holds the payload of envelope 3'])
})

test.each(['latin1', 'base64', 'hex'])(
  'a payload is found in %s, wherever it begins and however it is cut',
  (encoding) => {
    for (const before of ['', '{', '{"']) {
      const bytes = Buffer.from(Buffer.from(before + payloadFor(160)).toString(encoding))
      for (const size of [1, 7, 1000]) {
        const found = new Set()
        const search = payloadFinder((number) => found.add(number))
        for (let at = 0; at < bytes.length; at += size) search(bytes.subarray(at, at + size))
        expect([...found]).toEqual([160])
      }
    }
  },
)

test('an envelope is due as far along its way as its policy allows', () => {
  const of = (classification, residency) =>
    destinations(FLOWS[0], { classification, residency, model_class: 'frontier-ok' }, readerOf)
  expect(of('public', 'any')).toMatchObject({ due: expect.arrayContaining(['initech.reader']), barred: [] })
  expect(of('internal', 'EU')).toEqual({
    due: ['acme.reader', 'globex.gateway', 'globex.reader'],
    barred: ['acme.intern', 'globex.branch', 'initech.gateway'],
  })
  expect(of('restricted', 'any')).toEqual({ due: ['acme.reader'], barred: ['acme.intern', 'globex.gateway'] })
})

test('a seed decides the envelopes', () => {
  const plan = (seed) => planEnvelopes(new Random(seed, 'envelopes'), 50)
  expect(plan(1)).toEqual(plan(1))
  expect(plan(1)).not.toEqual(plan(2))
})
