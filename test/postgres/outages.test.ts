// A replica is killed or frozen, and the database goes away.
import { existsSync } from 'node:fs'
import { expect, test } from 'vitest'
import { instanceIn } from '../../src/store/postgres/schema.js'
import { eventually, range, sleep } from '../support/environment.js'
import { erase, putBackWhileAsking } from '../support/erasure.js'
import { ADMIN_TOKEN, single } from '../support/gateway.js'
import { unsigned } from '../support/parties.js'
import { dumpOf, newDatabase, ownPostgres, postgresTool, sql } from '../support/postgres.js'
import { proxyTo } from '../support/proxy.js'
import { freeze, leaderFirst, readiness, replicaOf } from '../support/replicas.js'
import { auditClean, eventsOf, numbered, numbersIn } from '../support/scenario.js'
import { withWebhook } from '../support/standby.js'

/** The gateway reaches its database through a proxy from now on. */
async function behindProxy(gateway) {
  const url = new URL(gateway.store)
  const proxy = await proxyTo(Number(url.port))
  url.port = new URL(proxy.url).port
  gateway.store = url.href
  return proxy
}

test.each(['killed', 'frozen'])('when the leader is %s, another goes on, and all stays in order', async (fault) => {
  const { gateway, taken } = await withWebhook('process')
  const replicas = await Promise.all([gateway.start(), (await replicaOf(gateway)).start()])
  const [leader, other] = await leaderFirst(...replicas)
  await leader.send('acme.hub', numbered(30))
  const thaw = fault === 'frozen' ? freeze(leader) : await leader.stop('SIGKILL')
  await other.send('acme.hub', numbered(10, 30))
  await other.expectPeer('acme.erp', { delivered: 40 })
  expect((await other.admin('status')).replicas.map(({ state }) => state).sort()).toEqual(['lost', 'ready'])

  if (fault === 'frozen') thaw()
  else await leader.resume()
  await eventually(async () => expect(await readiness(leader)).toBe('ready'))
  await leader.send('acme.hub', numbered(10, 40))
  await leader.expectPeer('acme.erp', { delivered: 50 })
  expect([taken(), (await leaderFirst(leader, other))[0] === other]).toEqual([range(50), true])
  await auditClean(leader)
})

test.each([
  ['before its commit', (chunk) => chunk.includes('step_0')],
  ['in the middle of its commit', (chunk, seen) => seen.has('step_0') && chunk.length > 30_000 && seen.size > 1],
])("a replica that falls silent %s does not keep the shard's lock", async (_, isTheMoment) => {
  const { gateway, taken } = await withWebhook('node')
  const other = await (await replicaOf(gateway)).start()
  const proxy = await behindProxy(gateway)
  await gateway.start()
  await gateway.send('acme.hub', numbered(1))
  await gateway.expectPeer('acme.erp', { delivered: 1 })
  const seen = new Set()
  proxy.passes = (direction, chunk) => {
    if (direction === 'up' && isTheMoment(chunk, seen)) return !proxy.silence()
    if (chunk.includes('step_0')) seen.add('step_0')
    if (seen.has('step_0')) seen.add(chunk)
    return true
  }
  const lost = gateway.post('acme.hub', [unsigned('99'.padStart(500_000, '0'))])
  await eventually(() => expect(proxy.silencedThrough).toBeDefined())
  proxy.passes = () => true
  await other.send('acme.hub', numbered(1, 1))
  expect((await lost).status).toBe(503)
  await eventually(() => gateway.send('acme.hub', numbered(1, 2)), 60_000)
  await other.expectPeer('acme.erp', { delivered: 3 })
  expect(taken()).toEqual([0, 1, 2])
})

test('while the database is away calls get 503, sockets stay open, and a reload waits for it', async () => {
  const postgres = await ownPostgres({ synchronous_commit: 'off', wal_writer_delay: '10s' })
  const { gateway, taken } = await withWebhook('node', newDatabase(postgres.url))
  await gateway.start()
  const socket = await gateway.socket('acme.reader')
  await gateway.send('acme.hub', numbered(5))
  await socket.next('envelope', 5)
  await postgres.stop('SIGQUIT')

  const { status, headers, body } = await gateway.post('acme.hub', numbered(1, 5))
  expect([status, headers.has('retry-after'), body.code]).toEqual([503, true, 'store-unavailable'])
  expect(JSON.stringify(body)).not.toContain(String(postgres.port))
  await eventually(async () => expect(await readiness(gateway)).toBe('503 store-unavailable'))
  expect((await gateway.call(undefined, '/healthz')).status).toBe(200)
  expect((await gateway.call({ token: ADMIN_TOKEN }, '/metrics')).body).toContain('problem{code="store-unavailable"} 1')
  await gateway.change((config) => Object.assign(config, { retention: '1d' }))
  await sleep(1500)
  expect((await gateway.admin('status')).replicas).toBeUndefined()
  expect((await gateway.peer('acme.reader')).oldest_age_seconds).toBeGreaterThan(1)

  await postgres.resume()
  await eventually(async () => expect(await readiness(gateway)).toBe('ready'))
  await gateway.send('acme.hub', numbered(1, 5))
  await socket.next('envelope', 6)
  await gateway.expectPeer('acme.erp', { delivered: 6 })
  expect([taken(), socket.of('error')]).toEqual([range(6), []])
  expect(sql(gateway.store, "SELECT in_force ->> 'retentionMs' FROM gateway")).toEqual([['86400000']])
  expect(eventsOf(gateway, 'database-back')).toHaveLength(1)
  await auditClean(gateway)
})

test('a database that goes back under a running gateway is logged, and delivery goes on from there', async () => {
  const { gateway, taken } = await withWebhook('node')
  await gateway.start()
  await gateway.send('acme.hub', numbered(1))
  await gateway.expectPeer('acme.erp', { delivered: 1 })
  const dump = dumpOf(gateway.store, '--clean')
  const socket = await gateway.socket('acme.reader')
  await gateway.send('acme.hub', numbered(5, 1), 1)
  await gateway.expectPeer('acme.erp', { delivered: 6 })
  postgresTool('psql', gateway.store, ['-1q'], dump)
  await eventually(() => expect(eventsOf(gateway, 'store-went-back')).toHaveLength(1))
  await socket.closed
  await eventually(() => gateway.send('acme.hub', numbered(1, 6)))
  await eventually(() => expect(taken()).toEqual(range(7)))
})

test('a replica notices that the database went back, though another has since written past the head it knew', async () => {
  const { gateway } = await withWebhook('node')
  const other = await replicaOf(gateway)
  const proxy = await behindProxy(gateway)
  await gateway.start()
  await gateway.send('acme.hub', numbered(1))
  await gateway.expectPeer('acme.erp', { delivered: 1 })
  const instance = () => sql(other.store, `SELECT ${instanceIn(new URL(other.store).searchParams.get('schema'))}`)
  const [dump, before] = [dumpOf(other.store, '--clean'), instance()]
  await gateway.send('acme.hub', numbered(1, 1))
  expect(instance()).toEqual(before)
  proxy.passes = (_, __, cut) => !cut()
  postgresTool('psql', other.store, ['-1q'], dump)
  expect(instance()).not.toEqual(before)
  await (await other.start()).send('acme.hub', numbered(20, 2), 2)
  proxy.passes = () => true
  await eventually(() => expect(eventsOf(gateway, 'store-went-back')).toHaveLength(1))
})

test('an erasure that another replica made stays done when the database goes back under both', async () => {
  const gateway = await single()
  const other = await (await replicaOf(gateway)).start()
  const [withdrawn, kept] = numbered(2)
  await gateway.send('acme.hub', [withdrawn, kept])
  const dump = dumpOf(gateway.store, '--clean')
  await erase(other, withdrawn)
  await eventually(() => expect(existsSync(gateway.folder.journalFile)).toBe(true))
  await other.stop()
  postgresTool('psql', gateway.store, ['-1q'], dump)
  await eventually(() => expect(eventsOf(gateway, 'store-went-back')).toHaveLength(1))
  expect(numbersIn(await gateway.receive('acme.reader', 1))).toEqual([1])
})

test('an erasure that was waiting for a partner reaches it after a restore from before its envelope', async () => {
  const { acme, globex } = await putBackWhileAsking()
  await (await acme.resume()).expectPeer(globex.id, { erasures_pending: 1 })
  await globex.resume()
  await acme.expectPeer(globex.id, { erasures_pending: 0, erasures_unconfirmed: 0 })
})
