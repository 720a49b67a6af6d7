import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import {
  cpSync,
  existsSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs'
import { join } from 'node:path'
import Database from 'libsql'
import { expect, onTestFinished, test } from 'vitest'
import { createRequest } from '../../src/envelope/call.js'
import { Folder } from '../../src/node/folder.js'
import { Service } from '../../src/node/service.js'
import { ledgerOf } from '../support/audit.js'
import { callers, callRoute, echoService, failureOf, label, serviceAt } from '../support/calls.js'
import { formsOfText, foundIn } from '../support/data-folder.js'
import {
  bin,
  eventually,
  execute,
  launch,
  mockServer,
  program,
  range,
  requireProgram,
  scratch,
  stampgate,
} from '../support/environment.js'
import { ADMIN_TOKEN, single } from '../support/gateway.js'
import { hub, textOf, unsigned } from '../support/parties.js'
import { auditClean, numbered, numbersIn } from '../support/scenario.js'

async function backedUp(config) {
  const gateway = await single(config)
  await gateway.send('acme.hub', numbered(3))
  const file = join(scratch(), 'acme.backup')
  const run = (...args) => stampgate(gateway.folder.dir, ...args)
  expect(await run('backup', '--out', file)).toMatchObject({ code: 0 })
  return { gateway, file, run }
}

test('a backup of a running gateway restores, on the record, and asks before it gives later entries up', async () => {
  const { gateway, file, run } = await backedUp({ shards: 2 })
  expect(statSync(file).mode & 0o777).toBe(0o600)
  await gateway.send('acme.hub', numbered(2, 3))
  const last = (await ledgerOf(gateway)).findLast(({ type }) => type === 'exported')
  expect((await run('restore', file, '--yes')).stderr).toContain('store-locked')
  await gateway.stop()
  expect((await run('restore', file)).stderr).toMatch(/3 ledger entries that the backup lacks.*--yes/)
  expect(await run('restore', file, '--yes')).toMatchObject({ code: 0 })

  await (await gateway.resume()).send('acme.hub', numbered(1, 5))
  expect(numbersIn(await gateway.receive('acme.reader', 4))).toEqual([0, 1, 2, 5])
  const restores = (await ledgerOf(gateway)).filter(({ type }) => type === 'restored')
  expect(restores).toHaveLength(2)
  expect(restores).toContainEqual(
    expect.objectContaining({ kept_through: 4, lost: { through_seq: last.seq, through_hash: last.hash } }),
  )
  expect((await auditClean(gateway)).shortfalls).toContain('restored')
})

test('a backup restores a store that is gone, unasked', async () => {
  const { gateway, file, run } = await backedUp()
  await gateway.stop()
  rmSync(gateway.folder.dataDir, { recursive: true })
  expect(await run('restore', file)).toMatchObject({ code: 0 })
  expect(numbersIn(await (await gateway.resume()).receive('acme.reader', 3))).toEqual([0, 1, 2])
})

test.each([0, 2])('a restore asks if shard %i cannot be read, and still counts what the others lose', async (shard) => {
  const { gateway, file, run } = await backedUp({ shards: 3 })
  await gateway.send(
    'acme.hub',
    range(9).map((index) => unsigned('later', { topic: `t.${index}` })),
  )
  await gateway.stop()
  writeFileSync(gateway.folder.storeFile(shard), Buffer.alloc(4096), { flag: 'r+' })
  expect((await run('restore', file)).stderr).toMatch(
    new RegExp(`that the backup lacks.*shard-${shard}.db, which cannot be read.*not-confirmed`),
  )
  expect(await run('restore', file, '--yes')).toMatchObject({ code: 0 })
  expect(numbersIn(await (await gateway.resume()).receive('acme.reader', 3))).toEqual([0, 1, 2])
  expect((await ledgerOf(gateway)).some(({ lost }) => lost)).toBe(true)
})

test('a restore asks before it gives up a shorter ledger that has parted from the backup', async () => {
  const { gateway, file, run } = await backedUp()
  await gateway.send('acme.hub', numbered(13, 3))
  await run('backup', '--out', `${file}.later`)
  await gateway.stop()
  await run('restore', file, '--yes')
  await (await gateway.resume()).send('acme.hub', numbered(2, 20))
  const last = (await ledgerOf(gateway)).findLast(({ type }) => type === 'exported')
  await gateway.stop()
  expect((await run('restore', `${file}.later`)).stderr).toContain('4 ledger entries that the backup lacks')
  await run('restore', `${file}.later`, '--yes')
  const { lost } = (await ledgerOf(await gateway.resume())).findLast(({ type }) => type === 'restored')
  expect(lost).toEqual({ through_seq: last.seq, through_hash: last.hash })
  await auditClean(gateway)
})

test.each(['a backup', '--record'])('a restore by %s fails a queued request, since it may have run', async (way) => {
  const { gateway, file, run } = await backedUp({
    peers: { ...hub('acme.hub', 'DE', { labels: [label(['>'])] }), ...hub('acme.desk', 'DE', { model: 'none' }) },
    routes: [callRoute('acme.hub', 'acme.desk')],
  })
  const [hangUp, headers] = [new AbortController(), { 'stampgate-timeout': '120' }]
  gateway.call('acme.hub', '/v1/call/a', { method: 'POST', headers, signal: hangUp.signal }).catch(() => undefined)
  await eventually(async () => expect((await gateway.admin('status')).decisions.accepted).toBe(4))
  await run('backup', '--out', file)
  hangUp.abort()
  gateway.clock.speed(20)
  await gateway.stop()
  gateway.clock = new gateway.clock.constructor()
  expect(await run('restore', ...(way === '--record' ? [way] : [file, '--yes']))).toMatchObject({ code: 0 })
  const entries = await ledgerOf(await gateway.resume())
  const count = (type) => entries.filter((each) => each.type === type && each.code === 'outcome-unknown').length
  expect([count('call-failed'), count('parked')]).toEqual([1, 1])
  await auditClean(gateway)
})

test.each([
  ['without a record', []],
  ['and a command opens it first', [['ledger', 'export']]],
])('a request does not run again when a copy of the whole folder is put back %s', async (_, commands) => {
  const service = await echoService()
  const peers = { ...hub('acme.hub', 'DE', { labels: [label(['>'])] }), ...hub('acme.desk', 'DE', { model: 'none' }) }
  const gateway = await single({ peers, routes: [callRoute('acme.hub', 'acme.desk')] })
  const [{ dir }, copy, headers] = [gateway.folder, scratch(), { 'stampgate-timeout': '120' }]
  const startWithService = async () => {
    await gateway.resume()
    await gateway.change((config) => Object.assign(config.peers, { 'acme.desk': serviceAt(service.url) }))
  }
  const hangUp = new AbortController()
  gateway.call('acme.hub', '/v1/call/a', { method: 'POST', headers, signal: hangUp.signal }).catch(() => undefined)
  await eventually(async () => expect((await gateway.admin('status')).decisions.accepted).toBe(1))
  cpSync(dir, copy, { recursive: true })
  await gateway.change((config) => Object.assign(config.peers, { 'acme.desk': serviceAt(service.url) }))
  await eventually(() => expect(service.requests).toHaveLength(1))
  hangUp.abort()
  await gateway.stop()
  rmSync(dir, { recursive: true })
  cpSync(copy, dir, { recursive: true })
  for (const command of commands) expect(await stampgate(dir, ...command)).toMatchObject({ code: 0 })
  await startWithService()
  expect((await gateway.call('acme.hub', '/v1/call/b', { method: 'POST' })).status).toBe(200)
  expect(service.requests).toHaveLength(2)
  expect((await ledgerOf(gateway)).filter(({ type }) => type === 'call-failed')).toMatchObject([
    { code: 'outcome-unknown' },
  ])
})

test.each(['a backup', 'a copy of the folder', 'a copy that overwrites the folder'])(
  'a request that ran after %s does not run again when it is repeated',
  async (way) => {
    const service = await echoService()
    const { gateway, file, run } = await backedUp({
      peers: { ...hub('acme.hub', 'DE', { labels: [label(['>'])] }), 'acme.desk': serviceAt(service.url) },
      routes: [callRoute('acme.hub', 'acme.desk')],
    })
    const http = { method: 'POST', path: '', query: '', headers: new Headers() }
    const init = { method: 'POST', body: JSON.stringify(createRequest(http, { topic: 'a' })) }
    const ask = () => gateway.call('acme.hub', '/v1/calls', init)
    const [{ dir }, copy] = [gateway.folder, scratch()]
    cpSync(dir, copy, { recursive: true })
    expect((await ask()).status).toBe(200)
    await gateway.stop()
    if (way === 'a backup') await run('restore', file, '--yes')
    else if (way === 'a copy of the folder') {
      rmSync(dir, { recursive: true })
      cpSync(copy, dir, { recursive: true })
    } else execFileSync('sh', ['-c', 'sleep 0.1; cp -a "$0"/. "$1"', copy, dir])
    await gateway.resume()
    const answer = await ask()
    expect(service.requests).toHaveLength(1)
    expect(failureOf(answer)).toBe('502 outcome-unknown')
  },
)

test('a restore fails a request that a partner has taken and not answered', async () => {
  const { acme, globex, ask } = await callers(serviceAt((await echoService(() => undefined)).url))
  ask('a', { method: 'POST', headers: { 'stampgate-timeout': '600' } }).catch(() => undefined)
  await acme.expectPeer(globex.id, { delivered: 1 })
  acme.clock.speed(20)
  await acme.stop()
  acme.clock = new acme.clock.constructor()
  await stampgate(acme.folder.dir, 'restore', '--record')
  const failed = (await ledgerOf(await acme.resume())).filter(({ type }) => type === 'call-failed')
  expect(failed).toMatchObject([{ code: 'outcome-unknown' }])
  await auditClean(acme, globex)
  globex.clock.speed(20)
})

test.skipIf(!program('script')).each(['Ctrl-C', 'Ctrl-D', 'SIGHUP', 'SIGKILL'])(
  'a restore that %s ends at its question leaves no content behind',
  async (how) => {
    const { gateway, file } = await backedUp()
    await gateway.send('acme.hub', numbered(1, 3))
    await gateway.stop()
    const { dir, restoringDir } = gateway.folder
    const line = `echo "pid $$"; exec '${process.execPath}' '${bin('stampgate')}' --dir '${dir}' restore '${file}'`
    const terminal = spawn('script', ['-qc', line, '/dev/null'])
    onTestFinished(() => void terminal.kill('SIGKILL'))
    let shown = ''
    terminal.stdout.on('data', (text) => (shown += text))
    await eventually(() => expect(shown).toContain('[y/N]'))
    expect(existsSync(restoringDir)).toBe(true)
    const key = { 'Ctrl-C': '\x03', 'Ctrl-D': '\x04' }[how]
    if (key) terminal.stdin.write(key)
    else process.kill(Number(/pid (\d+)/.exec(shown)[1]), how)
    await once(terminal, 'close')
    if (key) expect(shown).toMatch(/\nstampgate: /)
    if (how === 'SIGKILL') await gateway.resume()
    expect(existsSync(restoringDir)).toBe(false)
  },
)

test.each(['backup', 'ledger export'])('%s leaves no draft when it is interrupted', async (command) => {
  const url = await mockServer((request, _body, response) =>
    /status|checkpoints/.test(request.url) ? response.end('{"shards":1}') : response.write('{'),
  )
  const dir = scratch()
  const args = [bin('stampgate'), ...command.split(' '), '--url', url, '--out', join(dir, 'out')]
  const { child, exited } = launch(process.execPath, args, { env: { STAMPGATE_ADMIN_TOKEN: ADMIN_TOKEN } })
  await eventually(() => expect(readdirSync(dir)).toHaveLength(1))
  child.kill('SIGINT')
  await exited
  expect(readdirSync(dir)).toEqual([])
})

test('a pipe or a link is not replaced by a backup, and a pipe is not called a damaged one', async () => {
  const { gateway, file, run } = await backedUp()
  const [pipe, link] = [`${file}.pipe`, `${file}.link`]
  execFileSync(requireProgram('mkfifo'), [pipe])
  symlinkSync(file, link)
  for (const out of [pipe, link]) {
    expect((await run('backup', '--out', out)).stderr).toContain('not a regular file')
    expect(lstatSync(out).isFile()).toBe(false)
  }
  const restore = [process.execPath, bin('stampgate'), '--dir', gateway.folder.dir, 'restore', '/dev/stdin']
  expect((await execute('sh', ['-c', 'cat "$0" | "$@"', file, ...restore])).stderr).toContain('not a regular file')
})

test('a folder with only the read-only token shows the status, and gets no backup', async () => {
  const gateway = await single()
  const watcher = new Folder(scratch())
  mkdirSync(watcher.secretsDir)
  for (const { readOnlyTokenFile } of [gateway.folder, watcher]) writeFileSync(readOnlyTokenFile, 'only-to-watch')
  await gateway.admin('reload', { method: 'POST' })
  const run = (...args) => stampgate(watcher.dir, ...args, '--url', gateway.url)
  expect(await run('status')).toMatchObject({ code: 0, stdout: expect.stringContaining('acme.reader') })
  expect((await run('backup', '--out', join(watcher.dir, 'out'))).stderr).toMatch('can only watch')
})

test('a file that is no whole backup of this gateway changes nothing, and none is written over', async () => {
  const { gateway, file, run } = await backedUp()
  await gateway.stop()
  const [whole, store] = [readFileSync(file), readFileSync(gateway.folder.storeFile(0))]
  const flipped = Buffer.from(whole)
  flipped[whole.length >> 1] ^= 1
  for (const [bytes, cause] of [
    [whole.subarray(0, -1), 'cut short or damaged'],
    [flipped, 'cut short or damaged'],
    [store, 'no backup'],
  ]) {
    writeFileSync(file, bytes)
    expect(await run('restore', file, '--yes')).toMatchObject({ code: 1, stderr: expect.stringContaining(cause) })
  }
  expect(readFileSync(gateway.folder.storeFile(0)).equals(store)).toBe(true)
  expect((await run('backup', '--out', file)).stderr).toContain('was left alone')
})

test('a large store is written and erased while it is copied, and the copy is whole', async () => {
  const gateway = await single()
  const large = (text, options) => unsigned(text.repeat(20_000), options)
  await gateway.send('acme.hub', [large('BRIEF-TEXT-NOW-', { ttl_seconds: 60 })])
  await gateway.send(
    'acme.hub',
    range(60).map(() => large('0123456789abcde')),
    10,
  )
  await gateway.stop()
  const service = await Service.open(gateway.folder, () => undefined, gateway.clock)
  await service.start()
  gateway.running = service

  const { body } = await service.app.request('/admin/backup', { headers: { authorization: `Bearer ${ADMIN_TOKEN}` } })
  const chunks = []
  for await (const chunk of body) {
    if (chunks.push(chunk) <= 12) await gateway.send('acme.hub', [large('later, at times')])
    if (chunks.length !== 8) continue
    gateway.clock.pass(60_000)
    await eventually(() => {
      gateway.clock.pass(1000)
      expect(foundIn(gateway.folder.dataDir, formsOfText('BRIEF-TEXT-NOW-'))).toEqual([])
    })
  }
  await gateway.stop()
  const file = join(scratch(), 'acme.backup')
  writeFileSync(file, Buffer.concat(chunks))
  expect(await stampgate(gateway.folder.dir, 'restore', file)).toMatchObject({ code: 0 })
  expect(foundIn(gateway.folder.dataDir, formsOfText('BRIEF-TEXT-NOW-'))).toEqual([])
  const database = new Database(gateway.folder.storeFile(0))
  expect(database.prepare('PRAGMA integrity_check').raw().all()).toEqual([['ok']])
  database.close()
  const texts = (await (await gateway.resume()).receive('acme.reader', 72)).map((each) => textOf(each).slice(0, 5))
  expect(texts).toEqual([...Array(60).fill('01234'), ...Array(12).fill('later')])
})
