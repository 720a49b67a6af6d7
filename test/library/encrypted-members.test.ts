import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { Reserve } from '../../src/node/reserve.js'
import { StoreFile } from '../../src/node/store-file.js'
import { unpack } from '../../src/store/packing.js'
import { claim } from '../../src/store/sqlite/owner.js'
import { SqliteStore } from '../../src/store/sqlite/store.js'
import { StoreKey } from '../../src/store/store-key.js'
import { write } from '../store/commits.js'
import { scratch } from '../support/environment.js'

test('SQLite with a key, as on a Worker, encrypts readers and addressees, and still opens plain ones', async () => {
  const [dir, quiet] = [scratch(), () => undefined]
  const file = new StoreFile(join(dir, 'store.db'), 8_000_000, new Reserve(dir), quiet)
  onTestFinished(() => file.close())
  claim(file, { gateway: 'acme.gateway', shard: 0, shards: 1 })
  const opened = () => new SqliteStore(file, quiet)
  const stored = () =>
    String(file.all('SELECT members FROM record_pages').map((row) => unpack(Buffer.from(row.members))))

  const records = await write(opened(), (commit) => [commit.admit({ addressee: 'SECRET' })])
  expect(stored()).toContain('SECRET')
  file.key = new StoreKey(StoreKey.generate())
  records.push(...(await write(opened(), (commit) => [commit.admit({ readers: ['SECRET'] })])))
  expect(stored()).not.toContain('SECRET')
  expect(await opened().records(records.map(({ id }) => id))).toEqual(records)
})
