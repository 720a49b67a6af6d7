// Servers as operators run them: behind a pooler, with a publication, or with few connections.
import dns from 'node:dns'
import { chmodSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import pg from 'pg'
import { expect, onTestFinished, test, vi } from 'vitest'
import { NOBODY } from '../../bench/postgres-server.js'
import { recordRevocations } from '../../src/node/postgres-stores.js'
import { readAddress } from '../../src/store/postgres/address.js'
import { PostgresClusterStore } from '../../src/store/postgres/cluster.js'
import { Database } from '../../src/store/postgres/database.js'
import { eventually, freePort, launch, program, range, scratch, sleep } from '../support/environment.js'
import { newDatabase, ownPostgres, sql } from '../support/postgres.js'
import { leaderFirst, replicaOf } from '../support/replicas.js'
import { auditClean, eventsOf, numbered } from '../support/scenario.js'
import { withWebhook } from '../support/standby.js'

const PGBOUNCER = program('pgbouncer')

/** The URL of the shared database, by way of PgBouncer. */
async function pooled(mode) {
  const [dir, port, url] = [scratch(), await freePort(), new URL(newDatabase())]
  const settings = `[databases]\npostgres = host=127.0.0.1 port=${url.port} user=postgres\n[pgbouncer]
listen_addr = 127.0.0.1\nlisten_port = ${port}\nunix_socket_dir =\nauth_type = any\npool_mode = ${mode}\n`
  chmodSync(dir, 0o755)
  writeFileSync(join(dir, 'pgbouncer.ini'), settings)
  launch(PGBOUNCER, [join(dir, 'pgbouncer.ini')], NOBODY)
  url.port = String(port)
  await eventually(() => connected(url.href))
  return url.href
}

async function connected(url) {
  const client = new pg.Client(url).on('error', () => undefined)
  await client.connect()
  onTestFinished(() => client.end())
  return client
}

test.skipIf(!PGBOUNCER).each([
  ['session', 0],
  ['transaction', 1],
])('behind PgBouncer in %s mode, replicas work, and hear of a commit without a meeting', async (mode, warnings) => {
  const { gateway, taken } = await withWebhook('node', await pooled(mode))
  const replicas = await Promise.all([gateway.start(), (await replicaOf(gateway)).start()])
  const [leader, other] = await leaderFirst(...replicas)
  const login = { address: readAddress(gateway.store), password: () => undefined, readFile: String }
  const database = new Database(login, () => undefined)
  const cluster = new PostgresClusterStore(database)
  onTestFinished(() => database.close(cluster.close()))
  const heard = []
  cluster.onSignal = ({ version }) => heard.push(version)
  const { versions } = await cluster.meet()

  await Promise.all(range(20).map((number) => replicas[number % 2].send('acme.hub', numbered(1, number))))
  await other.expectPeer('acme.erp', { delivered: 20 })
  await eventually(() => expect(Math.max(...heard)).toBeGreaterThan(versions[0]), 5000)
  expect(taken()).toHaveLength(20)
  expect(replicas.map((each) => eventsOf(each, 'listen-unavailable').length)).toEqual([warnings, warnings])
  expect(replicas.flatMap((each) => eventsOf(each, 'database-failed'))).toEqual([])
  await auditClean(leader)
})

test('a gateway starts and runs under a publication of all tables', async () => {
  const postgres = await ownPostgres({ wal_level: 'logical' })
  await postgres.query('CREATE PUBLICATION p FOR ALL TABLES')
  const { gateway } = await withWebhook('node', newDatabase(postgres.url))
  await (await gateway.start()).send('acme.hub', numbered(2))
  await gateway.change((config) => Object.assign(config, { retention: '0s' }))
  await gateway.receive('acme.reader', 2)
  await gateway.expectPeer('acme.hub', { stored_bytes: 0 })
  const keyless = `SELECT tablename FROM pg_publication_tables WHERE NOT EXISTS
    (SELECT FROM pg_index WHERE indisprimary AND indrelid = format('%I.%I', schemaname, tablename)::regclass)`
  expect([sql(gateway.store, keyless), eventsOf(gateway, 'database-failed')]).toEqual([[], []])
})

test("commits and revocations wait for a synchronous standby, and hold no lock that stops others' NOTIFY", async () => {
  const postgres = await ownPostgres({ synchronous_commit: 'local' })
  const { gateway } = await withWebhook('node', newDatabase(postgres.url))
  await (await gateway.start()).send('acme.hub', numbered(1))
  await gateway.expectPeer('acme.erp', { delivered: 1 })
  const waitFor = async (names) => {
    await postgres.query(`ALTER SYSTEM SET synchronous_standby_names = '${names}'`)
    await postgres.query('SELECT pg_reload_conf()')
  }
  const waiting = () => postgres.query("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
  await waitFor('absent')
  await sleep(200)
  const writes = [gateway.send('acme.hub', numbered(1, 1))]
  await eventually(async () => expect(await waiting()).toBe('1'), 5000)
  await postgres.query("SET lock_timeout = '2s'; NOTIFY another_application")
  writes.push(recordRevocations(gateway.folder, gateway.folder.config(), {}))
  await eventually(async () => expect(await waiting()).toBe('2'), 5000)
  await waitFor('')
  await Promise.all(writes)
})

test('a start waits until the server has a connection to spare', async () => {
  const postgres = await ownPostgres({ max_connections: '10', superuser_reserved_connections: '0' })
  const { gateway } = await withWebhook('node', newDatabase(postgres.url))
  const others = await Promise.all(range(10).map(() => connected(postgres.url)))
  const starting = gateway.start()
  await eventually(() => expect(eventsOf(gateway, 'database-failed')[0].error).toMatch(/too many clients/))
  // At first enough for the tables to be made, and not for a meeting.
  await others.pop().end()
  await sleep(600)
  for (const other of others) await other.end()
  await (await starting).send('acme.hub', numbered(1))
})

test.each(['ENOTFOUND', 'EAI_AGAIN'])('a start waits out %s from DNS', async (code) => {
  const { gateway } = await withWebhook('node', newDatabase().replace('127.0.0.1', 'localhost'))
  const fail = (_, __, done) => process.nextTick(done, Object.assign(new Error(`getaddrinfo ${code}`), { code }))
  const lookup = vi.spyOn(dns, 'lookup').mockImplementationOnce(fail).mockImplementationOnce(fail)
  onTestFinished(() => lookup.mockRestore())
  await (await gateway.start()).send('acme.hub', numbered(1))
  expect(eventsOf(gateway, 'database-failed').map(({ error }) => error)).toEqual([expect.stringContaining(code)])
})
