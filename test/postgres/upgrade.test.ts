// Stores that release 0.2.0 wrote, in version 1 of the schema.
import { readFileSync, rmSync } from 'node:fs'
import { brotliDecompressSync } from 'node:zlib'
import { expect, test } from 'vitest'
import { eventually, range } from '../support/environment.js'
import { single } from '../support/gateway.js'
import { hasHistory, oldRelease } from '../support/old-release.js'
import { newDatabase, ownPostgres, postgresTool, sql } from '../support/postgres.js'
import { releasedGateway } from '../support/postgres-release.js'
import { readiness, replicaOf } from '../support/replicas.js'
import { auditClean, numbered, numbersIn } from '../support/scenario.js'

const STORES = JSON.parse(
  brotliDecompressSync(readFileSync(new URL('../fixtures/postgres-0.2.0/stores.json.br', import.meta.url))),
)

/** Not started. Its clock reads the time at which the store was made. */
async function gatewayOn(name, store = newDatabase()) {
  const dump = STORES[name].replaceAll('THE_SCHEMA', new URL(store).searchParams.get('schema'))
  postgresTool('psql', store, ['-1q', '-v', 'ON_ERROR_STOP=1'], dump)
  const gateway = await releasedGateway(store)
  gateway.clock.step(STORES.madeAt - Date.now())
  return gateway
}

const repairsBy = ({ logs }) => logs.map(({ event }) => event).filter((event) => /repaired|requeued/.test(event))

/** Reads what waits under the name `n`, and then sees all content erased. */
async function drain(gateway) {
  const socket = await gateway.socket('acme.reader', 'name=n', { acks: true })
  await gateway.change((config) => Object.assign(config, { retention: '0s' }))
  await gateway.expectPeer('acme.reader', { backlog: 0, parked: 0, expired_undelivered: 0 })
  await gateway.expectPeer('acme.hub', { stored_bytes: 0 })
  expect(sql(gateway.store, 'SELECT count(*) FROM contents')).toEqual([['0']])
  return numbersIn(socket.of('envelope').map(({ envelope }) => envelope))
}

test('a sound store is migrated whole, even under a publication, and nothing in it is repaired', async () => {
  const postgres = await ownPostgres({ wal_level: 'logical' })
  const gateway = await gatewayOn('sound', newDatabase(postgres.url))
  await postgres.query('CREATE PUBLICATION p FOR ALL TABLES')
  await gateway.resume()
  expect(sql(gateway.store, 'SELECT version FROM stampgate_schema')).toEqual([['4']])
  await gateway.expectPeer('acme.reader', { delivered: 8, backlog: 2 })
  expect([await drain(gateway), repairsBy(gateway)]).toEqual([[8, 9], []])
  await auditClean(gateway)
})

test('a store that was read from a lagging standby gets its counts right, and delivers what was skipped', async () => {
  const gateway = await gatewayOn('damaged')
  await gateway.resume()
  await gateway.expectPeer('acme.reader', { backlog: 6 })
  expect((await drain(gateway)).sort()).toEqual([3, 4, 5, 6, 8, 9])
  await gateway.stop()
  await gateway.resume()
  expect(repairsBy(gateway)).toEqual(['counts-repaired', 'skipped-requeued'])
  await auditClean(gateway)
})

test.skipIf(!hasHistory())(
  'a running replica of 0.2.0 is cut off, and an ack counts for what its socket was sent',
  async () => {
    const old = await single()
    await old.stop()
    Object.assign(old, { release: await oldRelease(), store: newDatabase() })
    rmSync(old.folder.dataDir, { recursive: true })
    await old.start()
    await old.send('acme.hub', numbered(3))
    const earlier = await old.socket('acme.reader', 'name=n')
    const last = await earlier.next('envelope', 3)

    const upgraded = await (await replicaOf(old)).start()
    await eventually(async () => expect(await readiness(old)).toBe('503 store-unavailable'))
    const later = await upgraded.socket('acme.reader', `name=n&after=${last.cursor}`)
    await later.next('live')
    later.ack(last, { since: (await earlier.next('hello')).cursor })
    await upgraded.expectPeer('acme.reader', { delivered: 3, backlog: 0 })
  },
)

test('each start corrects a wrong count, and sends what was withheld as damaged and is not', async () => {
  const gateway = await single()
  await gateway.send('acme.hub', numbered(3))
  sql(gateway.store, 'UPDATE contents SET id = -id WHERE id = (SELECT min(id) FROM contents)')
  await gateway.socket('acme.reader')
  await gateway.expectPeer('acme.reader', { parked: 1 })
  await gateway.stop()
  sql(gateway.store, 'UPDATE contents SET id = abs(id)')
  sql(gateway.store, `UPDATE peers SET state = replace(state, '"queued":2', '"queued":-1')`)
  await gateway.resume()
  await gateway.expectPeer('acme.reader', { backlog: 3, parked: 0 })
  expect((await drain(gateway)).sort()).toEqual(range(3))
})

test('envelopes that wait for a slower subscription stay in their places at a start', async () => {
  const gateway = await single()
  await gateway.send('acme.hub', [...numbered(2, 0, { topic: 'slow' }), ...numbered(1, 2, { topic: 'fast' })])
  await (await gateway.socket('acme.reader', 'name=slow')).next('envelope', 3)
  await gateway.receive('acme.reader', 1, { name: 'fast', topics: ['fast'] })
  await gateway.expectPeer('acme.reader', { backlog: 2 })
  await gateway.stop()
  await gateway.resume()
  expect(numbersIn(await gateway.receive('acme.reader', 3, { name: 'slow' }))).toEqual(range(3))
  expect(repairsBy(gateway)).toEqual([])
})
