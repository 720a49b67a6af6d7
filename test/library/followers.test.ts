// A link's place among the envelopes that wait behind files. A read passes over the topics whose file is still in transfer.
import { expect, test } from 'vitest'
import { Followers } from '../../src/gateway/delivery/followers.js'
import { IN_TRANSFER } from '../../src/store/records.js'
import { NEW_PEER } from '../../src/store/state.js'

/** `behind` counts the envelopes that are set aside in each topic. `files` has the position of each topic's file in transfer. */
function stateOf(behind, files = {}) {
  const transfers = Object.entries(files).map(([topic, position]) => ({
    topic,
    position,
    code: IN_TRANSFER,
    queuedAt: 0,
  }))
  return { ...NEW_PEER, behindFiles: Object.entries(behind), transfers }
}

function deliver(followers, positions, position, state) {
  followers.sent({ items: positions.map((each) => ({ position: each })), position, gap: 0, exhausted: true }, state)
  followers.answered(positions)
}

test('a link goes on from its place while the same files are in transfer', () => {
  const followers = new Followers()
  expect(followers.from(stateOf({ a: 1, b: 3 }, { a: 5 }))).toBe(0)
  deliver(followers, [3, 4], 6, stateOf({ a: 1, b: 3 }, { a: 5 }))
  expect(followers.from(stateOf({ a: 1, b: 1 }, { a: 5 }))).toBe(6)
})

test('a link returns to an envelope that it passed over, once its file has arrived', () => {
  const followers = new Followers()
  expect(followers.from(stateOf({ a: 2, b: 2 }, { b: 2 }))).toBe(0)
  // During the read, the file of b arrives, and the next file of a leaves. The envelope at 6 waits behind that one.
  deliver(followers, [3, 4], 6, stateOf({ a: 1, b: 2 }, { a: 5 }))
  expect(followers.from(stateOf({ a: 1 }, { a: 5 }))).toBeUndefined()
  expect(followers.from(stateOf({ a: 1 }))).toBe(0)
})

test('an envelope that could not be sent is not mistaken for a later one of its topic', () => {
  const followers = new Followers()
  deliver(followers, [], 2, stateOf({ a: 1 }))
  expect(followers.from(stateOf({ a: 1 }))).toBeUndefined()
  expect(followers.from(stateOf({ a: 1 }, { a: 3 }))).toBeUndefined()
  expect(followers.from(stateOf({ a: 1 }))).toBe(0)
})
