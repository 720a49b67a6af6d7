// SQLite keeps a small commit in one row, and writes many of them to its other tables together.
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { Reserve } from '../../src/node/reserve.js'
import { StoreFile } from '../../src/node/store-file.js'
import { claim, layoutOf } from '../../src/store/sqlite/owner.js'
import { SqliteStore } from '../../src/store/sqlite/store.js'
import { range, scratch } from '../support/environment.js'
import { write } from './commits.js'

const quiet = () => undefined

function opened() {
  const dir = scratch()
  const file = new StoreFile(join(dir, 'store.db'), 8_000_000, new Reserve(dir), quiet)
  onTestFinished(() => file.close())
  claim(file, { gateway: 'acme.gateway', shard: 0, shards: 1 })
  const restarted = () => new SqliteStore(file, quiet)
  const recentText = () => file.all('SELECT changes FROM recent_commits').map(({ changes }) => Buffer.from(changes))
  return { file, store: restarted(), restarted, recentText: () => recentText().join() }
}

const admitOne = (store, members = {}) => write(store, (commit) => commit.admit({ to: ['a'], ...members }))

test('a small commit writes one row beside its content', async () => {
  const { file, store } = opened()
  const written = () => file.first('SELECT total_changes() AS rows').rows
  const before = written()
  for (const _ of range(10)) await admitOne(store)
  expect(written() - before).toBe(20)
})

test('a restart finds every commit, also after the rows have been reused', async () => {
  const { store, restarted } = opened()
  const records = []
  for (const _ of range(140)) {
    records.push(await admitOne(store))
    expect(await restarted().snapshot()).toEqual(await store.snapshot())
  }
  const next = restarted()
  expect(await next.find({ digests: records.map(({ digest }) => digest) })).toEqual(records)
  expect(await next.items('a', { after: 0, most: 200, state: 'queued' })).toHaveLength(140)
  expect(await next.lines(1, 140, 1e6)).toHaveLength(140)
  expect(await next.hashes(range(280))).toEqual(await store.hashes(range(280)))
  expect((await next.hashes(range(280))).size).toBe(277)
})

test('a store counts as used from its first decision', async () => {
  const { file, store } = opened()
  await write(store, (commit) => Object.assign(commit.shard, { decisions: { accepted: 1 } }))
  expect(layoutOf(file).used).toBe(true)
})

test.each([
  ['changed', "UPDATE recent_commits SET changes = CAST(changes || 'x' AS BLOB) WHERE slot = 2"],
  ['missing', 'DELETE FROM recent_commits WHERE slot = 1'],
])('a store with a %s commit refuses to go on without it', async (_, damage) => {
  const { file, store, restarted } = opened()
  for (const _ of range(3)) await admitOne(store)
  file.run(damage)
  await expect(restarted().snapshot()).rejects.toMatchObject({ code: 'store-damaged' })
})

test('old rows keep no reader, no addressee and nothing that was pruned', async () => {
  const { store, recentText } = opened()
  await admitOne(store, { readers: ['SECRET'] })
  await admitOne(store, { addressee: 'SECRET' })
  const { id } = await write(store, (commit) => commit.refuse({ messageId: 'PRUNED' }))
  expect([recentText().includes('SECRET'), recentText().includes('PRUNED')]).toEqual([false, true])
  await write(store, (commit) => commit.records.set(id, undefined))
  expect(recentText()).toBe('')
})

test('compacting leaves every commit in the other tables', async () => {
  const { store, restarted, recentText } = opened()
  const record = await admitOne(store)
  store.compact()
  expect([recentText(), await restarted().records([record.id])]).toEqual(['', [record]])
})
