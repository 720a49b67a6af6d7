// A reader whose envelopes expire, or are erased, while it reads them.
import { expect, onTestFinished, test, vi } from 'vitest'
import { readFeed } from '../../src/gateway/delivery/feed.js'
import * as stores from '../../src/node/stores.js'
import { sleep } from '../support/environment.js'
import { erase } from '../support/erasure.js'
import { single } from '../support/gateway.js'
import { unsigned } from '../support/parties.js'
import { numbered, numbersIn } from '../support/scenario.js'

async function withStore() {
  const opening = vi.spyOn(stores, 'openStores')
  onTestFinished(() => opening.mockRestore())
  const gateway = await single({}, [], 'node')
  return { gateway, store: (await opening.mock.results[0].value).byShard.get(0) }
}

test.each(['records', 'contents'])('an erasure just before the read of %s is a gap, and no damage', async (method) => {
  const { gateway, store } = await withStore()
  const envelopes = numbered(3)
  await gateway.send('acme.hub', envelopes)
  const read = store[method].bind(store)
  vi.spyOn(store, method).mockImplementationOnce(async (...args) => {
    await erase(gateway, envelopes[1])
    return read(...args)
  })
  const setup = gateway.folder.setup()
  const context = { setup, peer: setup.peer('acme.reader'), tail: 3, now: Date.now() }
  const { page, chosen, barred, writes } = await readFeed(store, context, { after: 0, count: 10, bytes: 100_000 })
  expect([[...barred], writes.withhold]).toEqual([[[2, 'expired']], []])
  expect(chosen.map(({ item }) => item.position)).toEqual([1, 3])
  expect(page.items).toMatchObject([
    { position: 1, gap: 0 },
    { position: 3, gap: 1 },
  ])
})

test('a slow store delivers what has not expired by the end of the read, and reads it once', async () => {
  const { gateway, store } = await withStore()
  await gateway.send(
    'acme.hub',
    [3600, 4, 3600, 4].map((ttl_seconds, index) => unsigned(String(index), { ttl_seconds })),
  )
  const contents = store.contents.bind(store)
  const slow = vi.spyOn(store, 'contents').mockImplementation(async (ids) => {
    const found = await contents(ids)
    if (ids.length > 0) await sleep(4500)
    return found
  })
  const socket = await gateway.socket('acme.reader', 'after=start')
  await socket.next('live')
  expect(numbersIn(socket.of('envelope').map(({ envelope }) => envelope))).toEqual([0, 2])
  expect(socket.of('gap')).toMatchObject([{ count: 1 }, { count: 1 }])
  expect(slow.mock.calls.filter(([ids]) => ids.length > 0)).toHaveLength(1)
})
