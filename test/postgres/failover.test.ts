// Real standbys, behind an address that moves.
import { expect, test } from 'vitest'
import { eventually, range, sleep } from '../support/environment.js'
import { sql } from '../support/postgres.js'
import { readiness } from '../support/replicas.js'
import { auditClean, eventsOf, numbered, numbersIn } from '../support/scenario.js'
import { caughtUp, withStandby, withWebhook } from '../support/standby.js'

const expectReady = (gateway) => eventually(async () => expect(await readiness(gateway)).toBe('ready'))
const seenBy = (socket) => numbersIn(socket.of('envelope').map(({ envelope }) => envelope))

/** Makes the gateway open as many connections as it can. */
const keepBusy = (gateway) => Promise.all(range(8).map(() => gateway.admin('trace?message_id=x').catch(() => {})))

async function afterOneDelivery() {
  const servers = await withStandby()
  const made = await withWebhook('node', servers.store)
  const gateway = await made.gateway.start()
  await gateway.send('acme.hub', numbered(1))
  await gateway.expectPeer('acme.erp', { delivered: 1 })
  return { ...servers, made, gateway }
}

async function expectAllWell({ gateway, taken }, from, count) {
  await expectReady(gateway)
  const socket = await gateway.socket('acme.reader', 'name=n', { acks: true })
  for (const envelope of numbered(count - from, from)) {
    await gateway.send('acme.hub', [envelope])
    expect((await gateway.post('acme.hub', [envelope])).result.status).toBe('duplicate')
  }
  for (const peer of ['acme.erp', 'acme.reader'])
    await gateway.expectPeer(peer, { delivered: count, backlog: 0, parked: 0 }, 10_000)
  expect([taken(), seenBy(socket)]).toEqual([range(count), range(count)])
  await auditClean(gateway)
}

test('after a switchover, nothing is read from the old primary, which lags as a standby', async () => {
  const { primary, standby, address, store } = await withStandby()
  const made = await withWebhook('node', store)
  const gateway = await made.gateway.start()
  await gateway.send('acme.hub', numbered(3))
  await primary.stop()
  await standby.promote()
  await primary.follow(standby)
  await primary.query('SELECT pg_wal_replay_pause()')
  await keepBusy(gateway)
  expect(await readiness(gateway)).toMatch(/^503/)
  await sleep(1200)
  address.port = standby.port
  await expectAllWell(made, 3, 12)
  expect(eventsOf(gateway, 'store-went-back')).toEqual([])
})

test('an address that leads to a standby for a moment leaves no connection there', async () => {
  const { primary, standby, address, made, gateway } = await afterOneDelivery()
  await caughtUp(standby, primary)
  address.port = standby.port
  // All but the connection that meets, so that the replica does not know itself cut off.
  await primary.query(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE application_name LIKE 'stampgate%' AND query NOT LIKE '%json_strip_nulls%'`)
  for (const envelope of numbered(3, 1)) expect((await gateway.post('acme.hub', [envelope])).status).toBe(503)
  expect(await readiness(gateway)).toBe('503 store-unavailable')
  address.port = primary.port
  await expectAllWell(made, 1, 5)
})

test('once the new primary has answered, the connections to an old one that still runs are closed', async () => {
  const { primary, standby, address, made, gateway } = await afterOneDelivery()
  await keepBusy(gateway)
  await caughtUp(standby, primary)
  await standby.promote()
  address.port = standby.port
  const ours = "FROM pg_stat_activity WHERE application_name LIKE 'stampgate%'"
  await primary.query(`SELECT pg_terminate_backend(pid) ${ours} AND query LIKE '%json_strip_nulls%'`)
  await eventually(async () => expect(await primary.query(`SELECT count(*) ${ours}`)).toBe('0'), 10_000)
  await expectAllWell(made, 1, 5)
})

test('settings that a failover has lost are put in force again', async () => {
  const { primary, standby, address, store, at } = await withStandby()
  const { gateway } = await withWebhook('node', store)
  await gateway.start()
  await caughtUp(standby, primary)
  await standby.promote()
  await gateway.change((config) => Object.assign(config, { retention: '1d' }))
  await primary.stop('SIGQUIT')
  address.port = standby.port
  const retention = () => sql(at(standby), "SELECT in_force ->> 'retentionMs' FROM gateway")
  await eventually(() => expect(retention()).toEqual([['86400000']]), 10_000)
  await expectReady(gateway)
})
