// Reaching the database, its key, and moving a store there.

import { existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { readAddress } from '../../src/store/postgres/address.js'
import { StoreKey } from '../../src/store/store-key.js'
import { ledgerOf } from '../support/audit.js'
import { certificate } from '../support/certificate.js'
import { formsOfText, foundIn } from '../support/data-folder.js'
import { about, catchUp, eraseSubject } from '../support/data-subjects.js'
import { eventually, range, sleep, stampgate } from '../support/environment.js'
import { erase, expectHolders } from '../support/erasure.js'
import { single, TestGateway } from '../support/gateway.js'
import { textOf, unsigned } from '../support/parties.js'
import { dumpOf, newDatabase, ownPostgres, postgresTool, STORE_KEY, sql } from '../support/postgres.js'
import { proxyTo } from '../support/proxy.js'
import { queueAt } from '../support/queue.js'
import { replicaOf } from '../support/replicas.js'
import { auditClean, eventsOf, numbered, numbersIn } from '../support/scenario.js'
import { copyStore } from '../support/witnessing.js'

const SECRET = 'THE-SECRET-TEXT'
const failureOf = (gateway) =>
  gateway.resume().then(
    () => undefined,
    (error) => `${error.code}: ${error.message}`,
  )

describe('the URL', () => {
  test.each([
    ['postgres://db.example/x?sslmode=disable', 'needs TLS'],
    ['postgres://db.example/x?sslmode=prefer', 'needs TLS'],
    ['postgres://localhost/x?host=db.example&sslmode=allow', 'needs TLS'],
    ['postgres://db.example/x?ssl=false', 'parameter "ssl"'],
    ['postgres://u:hunter2@db.example/x', 'holds a password'],
    ['postgres://db.example/x?password=hunter2', 'holds a password'],
    ['postgres://u:hunter2#@db.example/x', 'must be a URL'],
    ['postgres://localhost/x?schema=a"b', 'needs a schema'],
    ['postgres:///x', 'names no host'],
    ['mysql://localhost/x', 'must be a URL'],
  ])('%s is refused', (url, problem) => {
    expect(readAddress(url)).toContain(problem)
    expect(readAddress(url)).not.toContain('hunter2')
  })

  test('never comes to a plain connection beyond this machine', () => {
    const host = fc.constantFrom(
      'localhost',
      '127.0.0.1',
      '[::1]',
      '%2Frun',
      '10.0.0.1',
      'localhost.example',
      '127.0.0.1.example',
    )
    const mode = fc.constantFrom('disable', 'allow', 'prefer', 'require', 'verify-ca', 'verify-full', 'DISABLE', '')
    const parameter = fc.oneof(
      host.map((each) => `host=${each}`),
      mode.map((each) => `sslmode=${each}`),
    )
    const isSafe = (first, parameters) => {
      const read = readAddress(`postgres://u@${first}/x?${parameters.join('&')}`)
      return typeof read === 'string' || read.tls !== undefined || !/example|10\./.test(read.host)
    }
    fc.assert(fc.property(host, fc.array(parameter, { maxLength: 3 }), isSafe), { seed: 1, numRuns: 1000 })
  })
})

test('a user with only a schema gets in by TLS and a password, and each failure names its cause', async () => {
  const { cert, key } = certificate()
  const postgres = await ownPostgres(
    { ssl: 'on' },
    {
      'server.crt': readFileSync(cert, 'utf8'),
      'server.key': readFileSync(key, 'utf8'),
      'pg_hba.conf': 'local all all trust\nhost all postgres all trust\nhostssl all gate all scram-sha-256\n',
    },
  )
  sql(postgres.url, "CREATE USER gate PASSWORD 'pä ss'; CREATE SCHEMA stampgate AUTHORIZATION gate")
  const gateway = await single()
  await gateway.stop()
  rmSync(gateway.folder.dataDir, { recursive: true })
  const url = postgres.url.replace('postgres@', 'gate@')
  const failureWith = (query, password) => {
    Object.assign(gateway, { store: url + query }).config.store_password_file = 'db.password'
    if (password) writeFileSync(join(gateway.folder.dir, 'db.password'), password)
    return failureOf(gateway.write())
  }
  expect(await failureWith(`?sslrootcert=${cert}`)).toMatch(/db.password: It does not exist/)
  expect(await failureWith(`?sslrootcert=${cert}`, 'wrong')).toMatch(
    /password authentication failed.*store_password_file/,
  )
  expect(await failureWith(`?sslrootcert=${cert}`, 'pä ss \n')).toMatch(/db.password begins or ends with white space/)
  writeFileSync(join(gateway.folder.dir, 'db.password'), '')
  for (const password of ['db.password', undefined]) {
    gateway.config.store_password_file = password
    const { dir } = gateway.write().folder
    const ends = Promise.all(['check', 'status', 'serve'].map((command) => stampgate(dir, command)))
    // A login that was left open would keep each alive for a minute.
    const runs = await Promise.race([ends, sleep(20_000, [], { ref: false })])
    expect(runs.map(({ stdout, stderr }) => stdout + stderr)).toEqual(
      Array(3).fill(expect.stringContaining('it asks for a password')),
    )
  }
  expect(await failureWith('?sslmode=require', 'pä ss')).toMatch(/certificate.*sslrootcert/)
  expect((await stampgate(gateway.folder.dir, 'check')).stdout).toMatch(/FAIL +store .*sslrootcert/)
  expect(await failureWith(`?sslrootcert=${cert}&schema=other`, 'pä ss')).toMatch(/permission denied.*owner/)
  expect(await failureWith(`?sslrootcert=${cert}`, '\ufeffpä ss\r\n')).toBeUndefined()
  await gateway.send('acme.hub', numbered(1))
  expect((await stampgate(gateway.folder.dir, 'check')).stdout).toMatch(/ok +store/)
})

test('content is in no dump, and a wrong or missing key stops a start and erases nothing', async () => {
  const gateway = await single()
  await gateway.send('acme.hub', [unsigned(SECRET), unsigned('brief', { ttl_seconds: 60 })])
  await gateway.stop()
  const dump = dumpOf(gateway.store)
  const forms = formsOfText(SECRET).flatMap((text) => [text, Buffer.from(text).toString('hex')])
  expect(forms.filter((form) => dump.includes(form))).toEqual([])

  const rows = () => sql(gateway.store, 'SELECT commits, (SELECT count(*) FROM contents) FROM shards')
  const [before, { storeKeyFile }] = [rows(), gateway.folder]
  gateway.clock.pass(120_000)
  for (const [text, failure] of [
    [StoreKey.generate(), /^wrong-store-key: .*another key/],
    ['', /^wrong-store-key: .*store.key: .*not 32 bytes/],
    [undefined, /^no-store-key: /],
  ]) {
    if (text === undefined) rmSync(storeKeyFile)
    else writeFileSync(storeKeyFile, text)
    expect(await failureOf(gateway)).toMatch(failure)
  }
  expect(rows()).toEqual(before)
  writeFileSync(storeKeyFile, `\ufeff${STORE_KEY}\r\n`)
  expect((await (await gateway.resume()).receive('acme.reader', 1)).map(textOf)).toEqual([SECRET])
})

test("content that was changed or put in another's place is parked as damaged", async () => {
  const gateway = await single()
  await gateway.send('acme.hub', numbered(3))
  sql(gateway.store, 'UPDATE contents SET sealed = (SELECT sealed FROM contents WHERE id = 4) WHERE id = 2')
  sql(gateway.store, 'UPDATE contents SET sealed = set_byte(sealed, 99, get_byte(sealed, 99) # 1) WHERE id = 3')
  expect(numbersIn(await gateway.receive('acme.reader', 1))).toEqual([2])
  await gateway.expectPeer('acme.reader', { parked_by_code: { 'content-damaged': 2 } })
})

test('the database of another gateway, or of a later release, is refused', async () => {
  const gateway = await single()
  const other = await replicaOf(gateway)
  sql(gateway.store, "UPDATE gateway SET id = 'globex.gateway'")
  expect(await failureOf(other.write())).toMatch(/^wrong-store: .*globex.gateway/)
  sql(gateway.store, 'UPDATE stampgate_schema SET version = version + 1')
  expect(await failureOf(other)).toMatch(/^store-too-new/)
})

test('an empty database starts no new ledger for a folder that has had one, until data/ is removed', async () => {
  const gateway = await single()
  await gateway.stop()
  await (await gateway.resume()).stop()
  expect(eventsOf(gateway, 'store-created')).toMatchObject([{ level: 'warn', database: gateway.store }])
  for (const store of [undefined, newDatabase()])
    expect(await failureOf(Object.assign(gateway, { store }).write())).toMatch(/^store-missing: .*remove .*data/)
  const { dir, dataDir } = gateway.folder
  expect((await stampgate(dir, 'check')).stdout).toMatch(/FAIL +store .*has no tables/)
  rmSync(dataDir, { recursive: true })
  expect((await stampgate(dir, 'status')).stderr).toContain('made a new store')
  expect(await failureOf(gateway)).toBeUndefined()
})

test('a dump that pg_dump took of a running gateway restores, and `restore --record` says so', async () => {
  const gateway = await single()
  await gateway.send('acme.hub', numbered(2))
  const dump = dumpOf(gateway.store, '--format=custom')
  await gateway.send('acme.hub', numbered(2, 2))
  expect((await stampgate(gateway.folder.dir, 'restore', '--record')).stderr).toContain('A replica is running')
  await gateway.stop()
  postgresTool('pg_restore', gateway.store, ['--clean', '--single-transaction'], dump)
  expect(await stampgate(gateway.folder.dir, 'restore', '--record')).toMatchObject({ code: 0 })
  await (await gateway.resume()).send('acme.hub', numbered(1, 4))
  expect(numbersIn(await gateway.receive('acme.reader', 3))).toEqual([0, 1, 4])
  expect((await auditClean(gateway)).shortfalls).toContain('restored')
})

test('a person stays erased after a dump is put back, and no dump holds the id', async () => {
  const gateway = await single()
  const onItsWay = about('PATIENT-1')
  await gateway.send('acme.hub', [about('PATIENT-1'), about('P2', 'kept')])
  const dump = dumpOf(gateway.store, '--format=custom')
  await eraseSubject(gateway, 'PATIENT-1')
  await gateway.stop()
  postgresTool('pg_restore', gateway.store, ['--clean', '--single-transaction'], dump)
  expect(await stampgate(gateway.folder.dir, 'restore', '--record')).toMatchObject({ code: 0 })
  expect((await (await gateway.resume()).post('acme.hub', onItsWay)).result.code).toBe('erased')
  expect((await catchUp(gateway, 'acme.reader')).payloads).toEqual(['kept'])
  const text = String(dumpOf(gateway.store))
  expect([text.includes('acme.hub'), text.includes('PATIENT')]).toEqual([true, false])
})

describe('`store move`', () => {
  async function onSqlite() {
    const made = await single({ shards: 2 })
    await made.stop()
    const gateway = await (await TestGateway.make(made.self, { ...made.config, store: undefined })).start()
    const sent = range(1500).map((index) => unsigned(index === 0 ? SECRET : String(index), { topic: `t.${index % 5}` }))
    await gateway.send('acme.hub', sent)
    const move = (url = gateway.store) => stampgate(gateway.folder.dir, 'store', 'move', '--to', url)
    const resume = () => Object.assign(gateway, { store: undefined }).resume()
    return { gateway, sent, move, resume }
  }

  test('takes nothing that was erased since the files were copied', async () => {
    const { gateway, sent, move, resume } = await onSqlite()
    const onFiles = Object.assign(Object.create(gateway), { store: undefined })
    const putBack = await copyStore(onFiles)
    const [lost] = numbered(1)
    await (await resume()).send('acme.hub', [lost])
    for (const envelope of [sent[0], lost]) await erase(gateway, envelope)
    await gateway.stop()
    await putBack()
    expect((await move(newDatabase())).stdout).toContain('1,499 stored envelopes')
    await resume()
    expect((await gateway.post('acme.hub', lost)).result.code).toBe('erased')
  })

  test('takes what each subscription was sent, so an erasure still waits for it', async () => {
    const { gateway, move, resume } = await onSqlite()
    const { envelope } = await (await gateway.socket('acme.reader', 'name=n&shard=1&erasures=true')).next('envelope')
    await gateway.stop()
    await move(newDatabase())
    await erase(await resume(), envelope)
    await expectHolders(gateway, envelope, [{ peer: 'acme.reader', state: 'pending', subscriptions: ['n'] }])
  })

  test('takes a work queue with its leases', async () => {
    const { gateway, move, resume } = await onSqlite()
    const queue = queueAt(gateway)
    const leased = await queue.take({ lease: 600 })
    await queue.expectStatus({ depth: 1500 })
    await gateway.stop()
    await move(newDatabase())
    await resume()
    expect(await queue.extend(leased)).toEqual({ done: 100, ignored: [] })
    await queue.ack([...leased, ...(await queue.take())])
    expect(await queue.status()).toMatchObject({ depth: 1300, leases: 0 })
  })

  test('takes all of it, and the old store neither starts nor keeps content', async () => {
    const { gateway, sent, move, resume } = await onSqlite()
    const socket = await gateway.socket('acme.reader', 'name=n&shard=1')
    socket.ack(await socket.next('envelope', 3))
    await gateway.expectPeer('acme.reader', { delivered: 3 })
    const entries = async () => (await ledgerOf(gateway)).filter(({ seq }) => seq)
    const before = await entries()
    const inclusion = async () =>
      (await gateway.admin(`trace?inclusion=true&message_id=${sent[700].meta.message_id}`)).traces[0].destinations[0]
        .proof.inclusion
    const proved = await inclusion()
    expect(proved.hashes).not.toEqual([])
    expect((await move()).stderr).toContain('store-locked')
    await gateway.stop()
    rmSync(gateway.folder.storeKeyFile)
    const settings = readFileSync(gateway.folder.configFile)

    expect(await move()).toMatchObject({ code: 0, stdout: expect.stringContaining('1,500 stored envelopes') })
    expect(foundIn(gateway.folder.dataDir, formsOfText(SECRET))).toEqual([])
    await resume()
    expect(await inclusion()).toEqual(proved)
    // An export adds an entry of its own to each shard.
    const earlier = new Set(before.map(({ shard, seq }) => `${shard}/${seq}`))
    const after = (await entries()).filter(
      ({ type, shard, seq }) => type !== 'exported' || earlier.has(`${shard}/${seq}`),
    )
    expect(after).toEqual(before)
    expect((await gateway.post('acme.hub', sent[7])).result.status).toBe('duplicate')
    for (const query of ['name=n', `after=${socket.of('envelope')[2].cursor}`])
      expect(await (await gateway.socket('acme.reader', `${query}&shard=1`)).next('envelope')).toEqual(
        socket.of('envelope')[3],
      )
    expect((await gateway.receive('acme.reader', 1500)).map(textOf).sort()).toEqual(sent.map(textOf).sort())
    await auditClean(gateway)

    await gateway.stop()
    writeFileSync(gateway.folder.configFile, settings)
    expect(await failureOf(gateway)).toMatch(/^store-moved: .*postgres:/)
    expect((await move(newDatabase())).stderr).toContain('store-moved')
  })

  test('is asked for by a start that would leave data/ behind, and refuses a database in use', async () => {
    const { gateway, move, resume } = await onSqlite()
    await gateway.stop()
    const inUse = await (await replicaOf(gateway)).write()
    delete inUse.config.store
    await (await inUse.start()).stop()
    expect((await move()).stderr).toContain('already run')
    expect((await (await resume()).admin('status')).decisions.accepted).toBe(1500)
    await gateway.stop()
    gateway.config.store = inUse.store
    expect(await failureOf(gateway.write())).toMatch(/^store-not-moved/)
  })

  test.each([
    ['while it copies', 'up', 'step_0', undefined],
    ['before its commit arrives', 'up', 'COMMIT\0', 'store-moved'],
    ['after its commit has landed', 'down', 'COMMIT\0', 'store-moved'],
  ])('that is cut off %s leaves one store to start at most, and can be run again', async (_, way, text, code) => {
    const { gateway, move, resume } = await onSqlite()
    await gateway.stop()
    const url = new URL(gateway.store)
    const proxy = await proxyTo(Number(url.port))
    url.port = new URL(proxy.url).port
    let isCopying = false
    proxy.passes = (direction, chunk, cut) => {
      isCopying ||= chunk.includes('step_0')
      return !(isCopying && direction === way && chunk.includes(text) && cut())
    }
    expect((await move(url.href)).code).toBe(1)
    expect(
      (
        await resume().then(
          () => gateway.stop(),
          (error) => error,
        )
      )?.code,
    ).toBe(code)
    proxy.passes = () => true
    await eventually(async () => expect(await move(url.href)).toMatchObject({ code: 0 }))
    expect(existsSync(gateway.folder.movedFile)).toBe(true)
    expect(await (await resume()).receive('acme.reader', 1500)).toHaveLength(1500)
  })
})
