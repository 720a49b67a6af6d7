// Sockets open, read, close and are lost in a crash. What is written down is held against what they were really sent.

import { expect, test } from 'vitest'
import { matchesTopic } from '../../src/envelope/topic.js'
import { ALONE } from '../../src/gateway/cluster.js'
import { Transaction } from '../../src/gateway/commit/transaction.js'
import { isExact, mayHaveBeenSent } from '../../src/gateway/consumers/ranges.js'
import { ConsumerSessions, keepRangeOpen } from '../../src/gateway/sockets/consumer-sessions.js'
import { DELETED } from '../../src/store/records.js'
import { NEW_PEER, NEW_SHARD } from '../../src/store/state.js'
import { dice, range } from '../support/environment.js'

const TAIL = 60
const FILTERS = [undefined, ['a.>'], ['a.x', 'b.x'], ['*.y']]
const TOPICS = ['a.x', 'a.y', 'b.x', 'b.y', 'c']
const CELLS = range(TAIL + 2).flatMap((position) => TOPICS.map((topic) => ({ position, topic })))

/** A hub's sockets, with a writer that runs each job in turn against one transaction. */
function newHub(queued = 1) {
  const peers = new Map([['hub', { ...NEW_PEER, tail: TAIL, queued }]])
  const tx = new Transaction(
    { consumers: async () => [], records: async () => [] },
    { shard: NEW_SHARD, peers },
    undefined,
    0,
    0,
  )
  let last = Promise.resolve()
  const submit = (job) => {
    last = last.then(() => job(tx, tx.shard.version++))
    return last
  }
  const writer = { peer: (id) => tx.peer(id), submit }
  const host = (id = '') => {
    const [open, options] = [[], { writer, cluster: { ...ALONE, id }, setup: () => ({ peers }) }]
    const sessions = new ConsumerSessions(options, () => open)
    return {
      open,
      start: (session) => submit(() => sessions.start(tx, 'hub', session, false)).then(() => open.push(session)),
      keepOpen: (session) => keepRangeOpen(options, 'hub', session),
      delete: (name) => sessions.delete('hub', name),
      close(session) {
        sessions.end('hub', ...open.splice(open.indexOf(session), 1))
        return sessions.write()
      },
      endLost() {
        sessions.endLost()
        return last
      },
    }
  }
  return { tx, host, sentTo: async (name = '') => (await tx.consumer('hub', name))?.sent }
}

const got = ({ start, position: end, topics = ['>'] }, { position, topic }) =>
  start < position && position <= end && matchesTopic(topics, topic)
const cellsIn = (ranges) => CELLS.filter((cell) => mayHaveBeenSent(ranges, cell, cell.topic))
const sentTo = (sockets) => CELLS.filter((cell) => sockets.some((socket) => got(socket, cell)))
const outside = (cells, others) => cells.filter((cell) => !others.includes(cell))

/** Returns the sockets that have ended, and the cells that count as sent for a late ack. */
async function history(seed, { sockets, longest, crashes = false }) {
  const { below, pick } = dice(seed)
  const hub = newHub()
  const { open, start: begin, close, endLost } = hub.host()
  const ended = []
  for (let left = sockets; left > 0 || open.length > 0; ) {
    const action = below(crashes ? 5 : 4)
    if (action < 2 && left-- > 0) {
      const start = below(TAIL)
      await begin({ topics: pick(FILTERS), start, position: Math.min(start + below(longest), TAIL) })
    } else if (action === 4) {
      ended.push(...open.splice(0))
      await endLost()
    } else if (open.length > 0) {
      ended.push(pick(open))
      await close(ended.at(-1))
    }
  }
  const sent = await hub.sentTo()
  const stillOpen = sent.filter(({ to }) => to === undefined)
  expect([stillOpen, hub.tx.peer('hub').openRanges, sent.length <= 17], `seed ${seed}`).toEqual([[], {}, true])
  expect(outside(sentTo(ended), cellsIn(sent)), `seed ${seed}: missed by an erasure`).toEqual([])
  return { ended, counted: cellsIn(sent.filter(isExact)) }
}

test('exactly what closed sockets were sent counts as sent', async () => {
  for (const seed of range(100)) {
    const { ended, counted } = await history(seed, { sockets: 12, longest: 12 })
    expect(counted, `seed ${seed}`).toEqual(sentTo(ended))
  }
})

test('of very many sockets the oldest are merged, and still no ack counts for what was not sent', async () => {
  for (const seed of range(30)) {
    const { ended, counted } = await history(seed, { sockets: 80, longest: 3 })
    expect(outside(counted, sentTo(ended)), `seed ${seed}`).toEqual([])
    expect(outside(sentTo(ended.slice(-16)), counted), `seed ${seed}`).toEqual([])
    expect(counted.length).toBeLessThan(sentTo(ended).length)
  }
})

test('after a crash all that was sent counts, and nothing before where a socket began or outside its topics', async () => {
  for (const seed of range(100)) {
    const { ended, counted } = await history(seed, { sockets: 6, longest: 12, crashes: true })
    expect(outside(sentTo(ended), counted), `seed ${seed}`).toEqual([])
    expect(outside(counted, sentTo(ended.map((each) => ({ ...each, position: TAIL })))), `seed ${seed}`).toEqual([])
  }
})

test('a socket that closes leaves just what it was sent, and with nothing queued no exact range is kept', async () => {
  for (const [queued, range] of [
    [1, { from: 5, to: 9 }],
    [0, { from: 5, to: 9, isWidened: true }],
  ]) {
    const [hub, session] = [newHub(queued), { start: 5, position: 9 }]
    const { start, close } = hub.host()
    await start(session)
    await close(session)
    expect(await hub.sentTo()).toEqual([range])
  }
})

test('a socket that took calls may have had a request from anywhere in the feed, and never a reply', async () => {
  const [hub, session] = [newHub(), { start: 5, position: 9, takesCalls: true }]
  const { start, close } = hub.host()
  await start(session)
  await close(session)
  const sent = await hub.sentTo()
  const had = (call) => [1, 7, TAIL, TAIL + 1].map((position) => mayHaveBeenSent(sent, { position, call }, 'c'))
  expect([had('request'), had('reply')]).toEqual([[true, true, true, false], Array(4).fill(false)])
})

test('any number of open sockets with their own topics keep the record short, and each is covered', async () => {
  const hub = newHub()
  const { open, start, close } = hub.host()
  for (const index of range(40)) await start({ topics: [`t.${index}`], start: 0, position: 1 })
  for (const session of open.slice(0, 20)) await close(session)
  const sent = await hub.sentTo()
  expect(sent.length).toBeLessThanOrEqual(34)
  for (const index of range(40))
    expect(mayHaveBeenSent(sent, { position: index < 20 ? 1 : 2 }, `t.${index}`)).toBe(true)
  for (const session of [...open]) await close(session)
  expect(hub.tx.peer('hub').openRanges).toEqual({})
})

test('every socket of a replica that was taken for dead opens its range again', async () => {
  const hub = newHub()
  const [one, leader] = ['one', 'leader'].map((id) => hub.host(id))
  for (const name of ['a', 'b']) await one.start({ name, start: 5, position: 9 })
  await leader.endLost()
  expect(await hub.sentTo('b')).toEqual([{ from: 5, to: TAIL }])
  for (const session of one.open) await one.keepOpen(session)
  for (const name of ['a', 'b']) expect(await hub.sentTo(name)).toContainEqual({ from: 5, openAt: 'one' })
})

test('what a deleted subscription was sent stays on record, as does what its socket on another replica is sent', async () => {
  const hub = newHub()
  const [one, other] = ['one', 'other'].map((id) => hub.host(id))
  for (const name of ['gone', 'kept']) await one.start({ name, start: 5, position: 9 })
  await other.delete('gone')
  expect([await hub.sentTo('gone'), await hub.sentTo(DELETED)]).toEqual([undefined, [{ from: 5, to: TAIL }]])
  await one.keepOpen(one.open[0])
  expect(await hub.sentTo('gone')).toEqual([{ from: 5, openAt: 'one' }])
})
