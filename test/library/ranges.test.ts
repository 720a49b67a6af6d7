// Sockets open, read, close and are lost in a crash. What is written down is held against what they were really sent.
import { expect, test } from 'vitest'
import { matchesTopic } from '../../src/envelope/topic.js'
import { Transaction } from '../../src/gateway/commit/transaction.js'
import { atMost, beginRange, endRange, rangeOf, wasSent } from '../../src/gateway/consumers/ranges.js'
import { NEW_PEER, NEW_SHARD } from '../../src/store/state.js'
import { dice, range } from '../support/environment.js'

const TAIL = 60
const FILTERS = [undefined, ['a.>'], ['a.x', 'b.x'], ['*.y']]
const TOPICS = ['a.x', 'a.y', 'b.x', 'b.y', 'c']
const CELLS = range(TAIL + 2).flatMap((position) => TOPICS.map((topic) => ({ position, topic })))

function newTransaction(queued = 1) {
  const peers = new Map([['hub', { ...NEW_PEER, tail: TAIL, queued }]])
  return new Transaction(undefined, { shard: NEW_SHARD, peers }, undefined, 0, 0)
}

const got = ({ start, position: end, topics = ['>'] }, { position, topic }) =>
  start < position && position <= end && matchesTopic(topics, topic)

/** Returns the sockets that have ended, and the cells that count as sent. */
function history(seed, { sockets, longest, crashes = false }) {
  const { below, pick } = dice(seed)
  const tx = newTransaction()
  const ended = []
  const open = []
  for (let left = sockets; left > 0 || open.length > 0; ) {
    const action = below(crashes ? 5 : 4)
    if (action < 2 && left-- > 0) {
      const start = below(TAIL)
      open.push({ topics: pick(FILTERS), start, position: Math.min(start + below(longest), TAIL) })
      beginRange(tx, 'hub', { topics: open.at(-1).topics, from: start })
    } else if (action === 4) {
      ended.push(...open.splice(0))
      for (const lost of atMost(tx.peer('hub'), () => true)) endRange(tx, 'hub', lost, [])
    } else if (open.length > 0) {
      ended.push(...open.splice(below(open.length), 1))
      endRange(tx, 'hub', rangeOf(ended.at(-1)), open)
    }
  }
  const { sent, reading } = tx.peer('hub')
  expect([reading, sent.length <= 16], `seed ${seed}`).toEqual([[], true])
  return { ended, counted: CELLS.filter(({ position, topic }) => wasSent(sent, position, topic)) }
}

const sentTo = (sockets) => CELLS.filter((cell) => sockets.some((socket) => got(socket, cell)))
const outside = (cells, others) => cells.filter((cell) => !others.includes(cell))

test('exactly what closed sockets were sent counts as sent', () => {
  for (const seed of range(100)) {
    const { ended, counted } = history(seed, { sockets: 12, longest: 12 })
    expect(counted, `seed ${seed}`).toEqual(sentTo(ended))
  }
})

test('of very many sockets the oldest are forgotten, and still nothing counts that was not sent', () => {
  for (const seed of range(30)) {
    const { ended, counted } = history(seed, { sockets: 80, longest: 3 })
    expect(outside(counted, sentTo(ended)), `seed ${seed}`).toEqual([])
    expect(outside(sentTo(ended.slice(-16)), counted), `seed ${seed}`).toEqual([])
    expect(counted.length).toBeLessThan(sentTo(ended).length)
  }
})

test('after a crash all that was sent counts, and nothing before where a socket began or outside its topics', () => {
  for (const seed of range(100)) {
    const { ended, counted } = history(seed, { sockets: 6, longest: 12, crashes: true })
    expect(outside(sentTo(ended), counted), `seed ${seed}`).toEqual([])
    expect(outside(counted, sentTo(ended.map((each) => ({ ...each, position: TAIL })))), `seed ${seed}`).toEqual([])
  }
})

test('a socket that closes leaves just what it was sent, and with nothing queued nothing is kept', () => {
  const session = { start: 5, position: 9 }
  for (const [queued, sent] of [
    [1, [{ from: 5, to: 9 }]],
    [0, []],
  ]) {
    const tx = newTransaction(queued)
    beginRange(tx, 'hub', { from: session.start })
    endRange(tx, 'hub', rangeOf(session), [])
    expect(tx.peer('hub')).toMatchObject({ sent, reading: [] })
  }
})
