// What a writer does with work that was prepared for commits which the store has since lost.
import { setImmediate as nextTurn } from 'node:timers/promises'
import { expect, test, vi } from 'vitest'
import { ALONE } from '../../src/gateway/cluster.js'
import { Writer } from '../../src/gateway/commit/writer.js'
import { conflict } from '../../src/store/store.js'
import { Model } from '../store/model.js'
import { TestGateway } from '../support/gateway.js'
import { gatewayParty } from '../support/parties.js'

test('a job from before the loss is refused, because its positions may name other envelopes by now', async () => {
  const { folder, clock } = (await TestGateway.make(gatewayParty('acme', 'EU'))).write()
  const setup = folder.setup()
  let held = new Model()
  const store = new Proxy({}, { get: (_, name) => held[name]?.bind?.(held) })
  const options = { store, clock, nextTurn, cluster: ALONE, time: { now: async () => clock.now() }, setup: () => setup }
  const writer = new Writer(await store.snapshot(), { ...options, log() {}, written() {} })
  const acknowledge = (losses) =>
    writer.submit(
      (tx) => tx.change().putConsumer('acme.reader', 'main', { name: 'main', offset: 1, sent: [] }),
      undefined,
      losses,
    )
  await writer.submit(() => undefined)

  const { losses } = writer
  held = new Model()
  vi.spyOn(held, 'commit').mockRejectedValueOnce(conflict())
  await expect(writer.submit((tx) => tx.change())).rejects.toMatchObject({ code: 'store-conflict' })
  await expect(acknowledge(losses)).rejects.toMatchObject({ code: 'store-unavailable' })
  expect(await store.consumers('acme.reader', 'main')).toEqual([])
  await acknowledge()
  expect(await store.consumers('acme.reader', 'main')).toMatchObject([{ offset: 1 }])
})
