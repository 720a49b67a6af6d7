// Several processes, one gateway.
import { appendFileSync, cpSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test, vi } from 'vitest'
import * as stores from '../../src/node/stores.js'
import { ledgerOf } from '../support/audit.js'
import { eventually, mockServer, range, sleep, stampgate } from '../support/environment.js'
import { partner, route, single, TestGateway, unstartedPair } from '../support/gateway.js'
import { gatewayParty, hub, textOf, unsigned } from '../support/parties.js'
import { sql } from '../support/postgres.js'
import { leaderFirst, readiness, replicaOf } from '../support/replicas.js'
import { auditClean, DAY, eventsOf, numbered, numbersIn, reload, YEAR } from '../support/scenario.js'

async function twoReplicas(...args) {
  const first = await single(...args)
  return [first, await (await replicaOf(first)).start()]
}

const envelopesOn = (socket) => socket.of('envelope').map(({ envelope }) => envelope)

test('replicas that start together on an empty database share one ledger, and lose no call to each other', async () => {
  const config = {
    shards: 2,
    peers: { ...hub('acme.hub', 'DE'), ...hub('acme.reader', 'DE') },
    routes: [route('acme.hub', 'acme.reader')],
  }
  const first = await TestGateway.make(gatewayParty('acme', 'EU'), config)
  const all = [first, await replicaOf(first), await replicaOf(first)]
  await Promise.all(all.map((replica) => replica.start()))
  const sent = range(60).map((index) => unsigned(String(index), { topic: `t.${index % 6}` }))
  const answers = await Promise.all(all.flatMap((replica) => sent.map((each) => replica.post('acme.hub', each))))
  expect(answers.filter(({ result }) => result?.status === 'accepted')).toHaveLength(60)
  expect(answers.filter(({ result }) => result?.status === 'duplicate')).toHaveLength(120)
  for (const replica of all) {
    const { decisions, replicas } = await replica.admin('status')
    expect([decisions, replicas.filter(({ leads }) => leads).length]).toEqual([{ accepted: 60, duplicate: 120 }, 1])
  }
  expect(await all[2].receive('acme.reader', 60)).toHaveLength(60)
  await auditClean(all[1])
})

test('a subscriber on one replica gets what another admits, and resumes on that by its cursor or its name', async () => {
  const [one, other] = await twoReplicas()
  const socket = await one.socket('acme.reader', 'name=n')
  await other.send('acme.hub', numbered(4))
  socket.ack(await socket.next('envelope', 2))
  await other.expectPeer('acme.reader', { delivered: 2, sockets: 1, state: 'up' })

  const byCursor = await other.socket('acme.reader', `after=${(await socket.next('envelope', 3)).cursor}`)
  const byName = await other.socket('acme.reader', 'name=n')
  await Promise.all([byCursor.next('live'), byName.next('live')])
  expect([byCursor, byName].map((each) => numbersIn(envelopesOn(each)))).toEqual([[3], [2, 3]])
  expect(await socket.next('error')).toMatchObject({ code: 'replaced' })

  await one.call('acme.reader', '/v1/subscriptions/n', { method: 'DELETE' })
  expect(await byName.next('error')).toMatchObject({ code: 'replaced' })
})

test("an ack counts for what the subscriber's socket on another replica was sent", async () => {
  const [one, other] = await twoReplicas()
  await one.send('acme.hub', numbered(3))
  const earlier = await one.socket('acme.reader')
  const last = await earlier.next('envelope', 3)
  const later = await other.socket('acme.reader', `after=${last.cursor}`)
  await later.next('live')
  later.ack(last, { since: (await earlier.next('hello')).cursor })
  await one.expectPeer('acme.reader', { delivered: 3, backlog: 0 })
})

test('one replica runs a link, another takes it over, and any of them traces, redrives and counts', async () => {
  const posted = []
  let status = 400
  const webhook = await mockServer((_, body, response) => {
    if (status === 200) posted.push(JSON.parse(body))
    response.writeHead(status).end()
  })
  const replicas = await twoReplicas({
    peers: hub('acme.erp', 'DE', { webhook }),
    routes: [route('acme.hub', 'acme.erp')],
  })
  const [leader, follower] = await leaderFirst(...replicas)
  const [first] = numbered(1)
  await leader.send('acme.hub', [first])
  await follower.expectPeer('acme.erp', { parked: 1 })
  status = 200
  expect(await follower.admin('redrive', { method: 'POST' })).toEqual({ redriven: 1 })
  for (const index of range(10, 1)) await replicas[index % 2].send('acme.hub', numbered(1, index))
  await follower.expectPeer('acme.erp', { delivered: 11, links: [{ via: 'webhook', state: 'up' }] })
  const { traces } = await follower.admin(`trace?message_id=${first.meta.message_id}`)
  expect(traces[0].destinations).toContainEqual(expect.objectContaining({ peer: 'acme.erp', state: 'delivered' }))
  expect(await follower.call({ token: 'the-admin-token' }, '/metrics')).toMatchObject({
    body: expect.stringContaining('stampgate_replicas{state="ready"} 2'),
  })

  await leader.stop()
  await follower.send('acme.hub', numbered(1, 11))
  await follower.expectPeer('acme.erp', { delivered: 12 })
  expect(numbersIn(posted)).toEqual(range(12))
  expect((await follower.admin('status')).replicas).toMatchObject([{ state: 'ready', leads: true }])
})

test('a replica whose folder differs neither admits nor sends, until it has the same', async () => {
  const [stale, fresh] = await leaderFirst(...(await twoReplicas()))
  const socket = await stale.socket('acme.reader')
  await socket.next('live')
  const replaceToken = (config) => Object.assign(config.peers['acme.reader'], { token_sha256: 'a'.repeat(64) })
  await fresh.change(replaceToken)
  await fresh.send('acme.hub', numbered(1))
  expect(await stale.post('acme.hub', numbered(1))).toMatchObject({ status: 503, body: { code: 'settings-differ' } })
  expect([await readiness(stale), await readiness(fresh)]).toEqual(['503 settings-differ', 'ready'])
  expect(await socket.next('error')).toMatchObject({ code: 'settings-differ' })
  expect(socket.of('envelope')).toEqual([])
  await eventually(async () => expect((await leaderFirst(stale, fresh))[0]).toBe(fresh))

  await stale.change(replaceToken)
  expect([await readiness(stale), await readiness(fresh)]).toEqual(['ready', 'ready'])
  expect((await ledgerOf(stale)).filter(({ type }) => type === 'terms')).toHaveLength(1)
})

test('every replica reports a reload that one has refused, and that one stays ready', async () => {
  const [broken, other] = await twoReplicas()
  const { id } = (await broken.admin('status')).replicas.find(({ answering }) => answering)
  const problems = async (replica) => (await replica.admin('status')).problems
  appendFileSync(broken.folder.configFile, '\nretention = 7 days\n')
  const own = await eventually(async () => {
    const found = await problems(broken)
    expect(found).toMatchObject([{ code: 'reload-refused' }])
    return found[0]
  })
  await broken.admin('status')
  expect(await problems(other)).toEqual([{ code: 'reload-refused', message: `Replica ${id}: ${own.message}` }])
  expect((await other.admin('status')).replicas).toMatchObject([{ state: 'ready' }, { state: 'ready' }])

  await reload(broken)
  await eventually(async () => expect(await problems(other)).toEqual([]))
})

test('every replica reports one whose commits fail, which keeps the lease and recovers without traffic', async () => {
  const opening = vi.spyOn(stores, 'openStores')
  onTestFinished(() => opening.mockRestore())
  const [failing, other] = await twoReplicas()
  const store = (await opening.mock.results[0].value).byShard.get(0)
  const expectEverywhere = async (expected) => {
    const { id } = (await failing.admin('status')).replicas.find(({ answering }) => answering)
    for (const replica of [other, failing])
      await eventually(async () => {
        const { replicas } = await replica.admin('status')
        expect(replicas.find((each) => each.id === id)).toMatchObject({ leads: true, ...expected })
        expect(replicas.find((each) => each.id !== id)).toMatchObject({ state: 'ready' })
      })
  }
  await expectEverywhere({ state: 'ready' })
  const locking = vi.spyOn(store, 'lock').mockRejectedValue(new Error('No commits.'))
  expect((await failing.post('acme.hub', numbered(1))).status).toBe(503)
  await sleep(4000)
  await expectEverywhere({ state: 'not-ready', problem: { code: 'store-unavailable' } })
  expect(await readiness(failing)).toBe('503 store-unavailable')

  locking.mockRestore()
  await eventually(async () =>
    expect((await other.admin('status')).replicas).toMatchObject([{ state: 'ready' }, { state: 'ready' }]),
  )
})

test('every replica reports the damage that one has found', async () => {
  const [finder, other] = await twoReplicas()
  await finder.send('acme.hub', numbered(1))
  await finder.send('acme.hub', numbered(1, 1))
  sql(finder.store, "UPDATE ledger SET lines = '\\xffff' WHERE first = 2")
  await finder.exportTo().catch(() => undefined)
  for (const replica of [finder, other])
    expect((await replica.admin('status')).problems).toMatchObject([{ code: 'store-damaged' }])
})

test('a new secret in an old folder does not bring a replaced token back, and new settings or a reload do', async () => {
  const [stale, fresh] = await twoReplicas()
  const states = async () => [await readiness(stale), await readiness(fresh)]
  const reloads = (replica, count) => eventually(() => expect(eventsOf(replica, 'reloaded')).toHaveLength(count))
  expect((await stampgate(fresh.folder.dir, 'token', 'acme.hub')).stderr).toContain('to every other replica')
  await reloads(fresh, 2)
  writeFileSync(join(stale.folder.secretsDir, 'db.password'), 'unrelated')
  await reloads(stale, 1)
  expect((await stale.post('acme.hub', numbered(1))).status).toBe(503)
  expect(await states()).toEqual(['503 settings-differ', 'ready'])

  await stale.admin('reload', { method: 'POST' })
  await eventually(async () => expect(await states()).toEqual(['ready', '503 settings-differ']))
  fresh.config.retention = '1h'
  fresh.write()
  await eventually(async () => expect(await states()).toEqual(['503 settings-differ', 'ready']))
})

test('a replica that restarts with an old folder brings nothing back, unless its files were put back since', async () => {
  const [stale, fresh] = await twoReplicas()
  const states = async () => [await readiness(stale), await readiness(fresh)]
  await stale.stop()
  await fresh.change((config) => Object.assign(config, { routes: [] }))
  await stale.resume()
  expect(await states()).toEqual(['503 settings-differ', 'ready'])

  await stale.stop()
  await stale.start()
  await eventually(async () => expect(await states()).toEqual(['ready', '503 settings-differ']))
})

test('a revocation outlasts a replica that starts, or reloads, with the card from before it', async () => {
  const globex = gatewayParty('globex', 'EU')
  const [one, running] = await twoReplicas({ peers: partner(globex) }, [globex])
  const starting = await replicaOf(one)
  const card = { ...globex.card, keys: [{ ...globex.card.keys[0], revoked_at: new Date().toISOString() }] }
  one.parties = [{ ...globex, card }]
  await reload(one)
  await starting.start()
  await reload(running)
  for (const replica of [one, starting, running]) {
    expect(await readiness(replica)).toBe('ready')
    expect((await replica.post(globex, [])).status).toBe(401)
  }
})

test('`key revoke` in a folder elsewhere stops the replicas using the key before the revocation is dated', async () => {
  const gateway = await single()
  const elsewhere = (await replicaOf(gateway)).write()
  const revoking = stampgate(elsewhere.folder.dir, 'key', 'revoke', gateway.self.keyId)
  const refusal = await eventually(async () => {
    const { status, body } = await gateway.post('acme.hub', numbered(1))
    expect([status, body.code]).toEqual([503, 'no-signing-key'])
    return Date.now()
  })
  expect((await revoking).code).toBe(0)
  expect(refusal).toBeLessThan(elsewhere.folder.trust().key(gateway.id, gateway.self.keyId).revokedAt)
  for (const dir of ['secretsDir', 'keysDir']) cpSync(elsewhere.folder[dir], gateway.folder[dir], { recursive: true })
  await eventually(() => gateway.send('acme.hub', numbered(1)))
})

test('a command on a folder that differs changes no terms, and tells of the replicas that run elsewhere', async () => {
  const gateway = await single()
  await gateway.send('acme.hub', numbered(2))
  const elsewhere = await replicaOf(gateway)
  elsewhere.config.routes = []
  const { dir } = elsewhere.write().folder
  expect((await stampgate(dir, 'status')).stdout).toMatch(/Replica .*: ready, runs the links\n.*2 accepted/)
  expect((await stampgate(dir, 'ledger', 'export')).stdout.match(/"type":"terms"/g)).toHaveLength(1)
  expect(await readiness(gateway)).toBe('ready')
  await gateway.stop()
  expect((await stampgate(dir, 'status')).stdout).toContain('PROBLEM not-running')
})

test('no replica dates an entry into a period that another has exported, though its clock is behind', async () => {
  const [ahead, behind] = await twoReplicas()
  behind.clock.step(-60_000)
  const { until } = (await ledgerOf(ahead)).at(-1)
  await behind.send('acme.hub', numbered(1))
  expect((await ledgerOf(behind)).find(({ type }) => type === 'admitted').at >= until).toBe(true)
})

test.each([2 * DAY, YEAR])('a replica whose clock is %i ms ahead steps aside, and erases nothing', async (ms) => {
  const [wrong, right] = await leaderFirst(...(await twoReplicas()))
  await right.send('acme.hub', numbered(2))
  wrong.clock.step(ms)
  await eventually(async () => expect(await readiness(wrong)).toBe('503 clock-ahead'))
  wrong.clock.pass(60_000)
  await eventually(async () => expect((await leaderFirst(wrong, right))[0]).toBe(right))
  expect(numbersIn(await right.receive('acme.reader', 2))).toEqual([0, 1])
  await auditClean(right)
})

test('one confirmation of the clock does for all replicas', async () => {
  const replicas = await twoReplicas()
  for (const { clock } of replicas) clock.step(YEAR)
  await replicas[0].admin('clock/confirm', { method: 'POST' })
  await eventually(async () => expect(await readiness(replicas[1])).toBe('ready'))
})

test.each(['push', 'pull'])('a partner reaches either replica by %s, in order', async (link) => {
  const { acme, globex } = await unstartedPair({ link })
  const other = await replicaOf(link === 'push' ? acme : globex)
  await Promise.all([acme, globex, other].map((gateway) => gateway.start()))
  const [leader, follower] = await leaderFirst(link === 'push' ? acme : globex, other)
  const [sender, receiver] = link === 'push' ? [follower, globex] : [acme, follower]
  await sender.send('acme.hub', numbered(20), 5)
  await leader.stop()
  await sender.send('acme.hub', numbered(20, 20), 5)
  expect(numbersIn(await receiver.receive('globex.hub', 40))).toEqual(range(40))
  await sender.expectPeer(globex.id, { backlog: 0 })
  await auditClean(sender, receiver)
})

test('a batch that counts on following another is refused, since that may be at another replica', async () => {
  const gateway = await single()
  const headers = { 'content-type': 'application/x-ndjson', 'stampgate-batch': 'b', 'stampgate-after': 'a' }
  const answer = await gateway.call('acme.hub', '/v1/envelopes', {
    method: 'POST',
    headers,
    body: JSON.stringify(unsigned('')),
  })
  expect(answer.body.code).toBe('out-of-order')
})

test('content is erased on time whichever replica admitted it, and idle replicas commit nothing', async () => {
  const [leader, follower] = await leaderFirst(...(await twoReplicas()))
  await follower.send('acme.hub', [unsigned('brief', { ttl_seconds: 1 }), unsigned('lasting')])
  await follower.expectPeer('acme.reader', { expired_undelivered: 1 })
  const state = () => sql(leader.store, 'SELECT commits, (SELECT count(*) FROM contents) FROM shards')
  const before = state()
  await sleep(2500)
  expect([state(), before[0][1], eventsOf(follower, 'lease-taken')]).toEqual([before, '1', []])
  expect((await leader.receive('acme.reader', 1)).map(textOf)).toEqual(['lasting'])
})
