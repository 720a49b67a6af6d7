// A reader whose store answers from an earlier state, as a standby would.
import { expect, onTestFinished, test, vi } from 'vitest'
import { readFeed } from '../../src/gateway/delivery/feed.js'
import * as stores from '../../src/node/stores.js'
import { eventually, range } from '../support/environment.js'
import { single } from '../support/gateway.js'
import { queueAt, textsIn } from '../support/queue.js'
import { eventsOf, numbered, numbersIn } from '../support/scenario.js'

/** A subscriber that has had three envelopes, and the store that it reads from. */
async function reading() {
  const opening = vi.spyOn(stores, 'openStores')
  onTestFinished(() => opening.mockRestore())
  const gateway = await single({}, [], 'node')
  const store = (await opening.mock.results[0].value).byShard.get(0)
  await gateway.send('acme.hub', numbered(3))
  const socket = await gateway.socket('acme.reader', 'name=n', { acks: true })
  await gateway.expectPeer('acme.reader', { delivered: 3 })
  return { gateway, store, socket }
}

const seenBy = (socket) => numbersIn(socket.of('envelope').map(({ envelope }) => envelope))

test.each([
  ['items', []],
  ['records', []],
  ['contents', new Map()],
])('nothing is skipped or withheld when one read of %s lacks the last commit', async (method, nothing) => {
  const { gateway, store, socket } = await reading()
  const read = store[method].bind(store)
  const lagging = vi.spyOn(store, method).mockImplementation(async (...args) => {
    const answer = await read(...args)
    if (method === 'items' && Array.isArray(args[1])) return answer
    if ([...answer].length > 0) lagging.mockRestore()
    return nothing
  })
  await gateway.send('acme.hub', numbered(1, 3))
  await gateway.expectPeer('acme.reader', { delivered: 4, parked: 0 }, 5000)
  expect([seenBy(socket), socket.of('gap'), eventsOf(gateway, 'withheld')]).toEqual([range(4), [], []])
})

test.each([[['runs', 'positions', 'snapshot']], [['runs']]])(
  'while reads of %j stay behind, a subscriber is told to come back, and then gets everything',
  async (methods) => {
    const { gateway, store, socket } = await reading()
    const [items, snapshot] = [store.items.bind(store), await store.snapshot()]
    const lags = (which) => methods.includes(Array.isArray(which) ? 'positions' : 'runs')
    const spies = [
      vi.spyOn(store, 'items').mockImplementation(async (peer, which) => (lags(which) ? [] : items(peer, which))),
    ]
    if (methods.includes('snapshot')) spies.push(vi.spyOn(store, 'snapshot').mockResolvedValue(snapshot))
    await gateway.send('acme.hub', numbered(1, 3))
    await eventually(() => expect(socket.of('error')).toMatchObject([{ code: 'store-unavailable' }]), 5000)
    for (const spy of spies) spy.mockRestore()
    expect(numbersIn(await gateway.receive('acme.reader', 1, { name: 'n' }))).toEqual([3])
  },
)

test('a new work queue skips nothing when its first read of the feed is behind', async () => {
  const { gateway, store } = await reading()
  const [queue, items] = [queueAt(gateway), store.items.bind(store)]
  const lagging = vi
    .spyOn(store, 'items')
    .mockImplementation(async (peer, which, ...rest) => (Array.isArray(which) ? items(peer, which, ...rest) : []))
  await queue.request('/pull?wait=0')
  lagging.mockRestore()
  expect(textsIn(await queue.take())).toEqual(['0', '1', '2'])
})

test('a read that is made again asks a link about each item only once', async () => {
  const { gateway, store } = await reading()
  const setup = gateway.folder.setup()
  const gate = vi.fn(() => 'send')
  const context = { setup, peer: setup.peer('acme.reader'), tail: 3, now: Date.now(), gate }
  vi.spyOn(store, 'items').mockResolvedValueOnce(await store.items('acme.reader', { after: 0, most: 1 }))
  const { page } = await readFeed(store, context, { after: 0, count: 10, bytes: 100_000 })
  expect([page.items.length, gate.mock.calls.length]).toEqual([3, 3])
})
