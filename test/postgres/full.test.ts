// The tables are on a small tmpfs, mounted in a namespace that only the test's own server sees.
import { spawnSync } from 'node:child_process'
import { appendFileSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { expect, test } from 'vitest'
import { NOBODY } from '../../bench/postgres-server.js'
import { ledgerOf } from '../support/audit.js'
import { eventually, launch, printed, range, scratch, sleep } from '../support/environment.js'
import { erase } from '../support/erasure.js'
import { route } from '../support/gateway.js'
import { unsigned } from '../support/parties.js'
import { newDatabase, ownPostgres, sql } from '../support/postgres.js'
import { readiness, replicaOf } from '../support/replicas.js'
import { eventsOf, numbered } from '../support/scenario.js'
import { withWebhook } from '../support/standby.js'

/** It takes root, and many containers forbid it even then, so this may skip in CI too. */
const CAN_MOUNT = NOBODY && spawnSync('unshare', ['--mount', 'mount', '-t', 'tmpfs', 'tmpfs', tmpdir()]).status === 0

/** Returns the URL of a store, and a file on its disk. */
async function onSmallDisk() {
  const [postgres, dir] = [await ownPostgres({ autovacuum: 'off' }), scratch()]
  const mount = `mount -t tmpfs -o size=32m,uid=${NOBODY.uid},mode=700 tmpfs "$0" && echo mounted && exec sleep 600`
  const holder = launch('unshare', ['--mount', 'sh', '-c', mount, dir])
  await printed(holder, (text) => text.includes('mounted'))
  await postgres.stop()
  postgres.under = ['nsenter', `--target=${holder.child.pid}`, '--mount', `-S${NOBODY.uid}`, `-G${NOBODY.gid}`]
  await postgres.resume()
  await postgres.query(`CREATE TABLESPACE small LOCATION '${dir}'`)
  await postgres.query('CREATE DATABASE small TABLESPACE small')
  const store = newDatabase(postgres.url.replace(/postgres$/, 'small'))
  return { store, filler: `/proc/${holder.child.pid}/root${dir}/filler` }
}

test.skipIf(!CAN_MOUNT)('a full database makes every replica not ready, and content is still erased', async () => {
  const { store, filler } = await onSmallDisk()
  const { gateway } = await withWebhook('node', store)
  gateway.config.routes = [route('acme.hub', 'acme.reader')]
  await gateway.start()
  const other = await (await replicaOf(gateway)).start()
  const [withdrawn, kept] = numbered(2)
  await gateway.send('acme.hub', [withdrawn, kept, ...numbered(300, 2, { ttl_seconds: 100 })])
  const contents = () => Number(sql(store, 'SELECT count(*) FROM contents'))

  expect(() => appendFileSync(filler, Buffer.alloc(32 * 2 ** 20))).toThrow(/ENOSPC/)
  expect((await gateway.post('acme.hub', [unsigned('x'.repeat(200_000))])).status).toBe(503)
  await eventually(async () => expect(await readiness(other)).toBe('503 store-full'), 5000)
  for (const _ of range(10)) expect(await sleep(100).then(() => readiness(gateway))).toBe('503 store-full')
  expect((await other.post('acme.hub', numbered(1, 400))).body.code).toBe('store-full')

  for (const { clock } of [gateway, other]) clock.pass(101_000)
  await eventually(() => expect(contents()).toBe(2), 20_000)
  await eventually(() => expect(eventsOf(gateway, 'upkeep-failed')).not.toEqual([]))
  await erase(gateway, withdrawn).catch(() => undefined)
  expect(contents()).toBe(1)

  rmSync(filler)
  for (const replica of [gateway, other]) await eventually(async () => expect(await readiness(replica)).toBe('ready'))
  await erase(gateway, withdrawn)
  await gateway.expectPeer('acme.reader', { backlog: 1, expired_undelivered: 300 })
  const erased = (await ledgerOf(gateway)).flatMap(({ type, envelopes }) => (type === 'erased' ? envelopes : []))
  expect(erased).toHaveLength(301)
})
