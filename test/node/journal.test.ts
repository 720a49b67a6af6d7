// A store goes back to before an erasure on request.

import { createHash } from 'node:crypto'
import { appendFileSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { formsOfText, foundIn } from '../support/data-folder.js'
import { eventually, range, scratch, sleep, stampgate } from '../support/environment.js'
import { breakJournal, erase, expectHolders, putBackWhileAsking, traceOf } from '../support/erasure.js'
import { pair, single } from '../support/gateway.js'
import { textOf, unsigned } from '../support/parties.js'
import { readiness } from '../support/replicas.js'
import { auditClean, eventsOf, numbered, numbersIn } from '../support/scenario.js'
import { copyStore, loseStore, witnessed } from '../support/witnessing.js'

const SECRET = 'WITHDRAWN SINCE'
const traces = ({ folder }) => foundIn(folder.dataDir, formsOfText(SECRET))
const problemsOf = async (gateway) => (await gateway.admin('status')).problems.map(({ code }) => code)
const firstFor = async (gateway) => textOf((await gateway.receive('acme.reader', 1))[0])

/** A stopped gateway that has erased the first of two envelopes, with both kinds of backup from before that. */
async function erasedSinceBackup(config, beforeErasing = () => undefined) {
  const gateway = await single(config)
  const withdrawn = unsigned(SECRET)
  await gateway.send('acme.hub', [withdrawn, unsigned('kept')])
  const file = join(scratch(), 'acme.backup')
  const run = (...args) => stampgate(gateway.folder.dir, ...args)
  await run('backup', '--out', file)
  const putBack = await copyStore(gateway)
  const mend = beforeErasing(gateway)
  await erase(await gateway.resume(), withdrawn)
  await gateway.stop()
  return { gateway, withdrawn, file, run, putBack, mend }
}

test.each([
  ['a backup', ({ run, file }) => run('restore', file, '--yes')],
  ['a backup of a lost store', ({ gateway, run, file }) => loseStore(gateway).then(() => run('restore', file))],
  ['--record', ({ putBack, run }) => putBack().then(() => run('restore', '--record'))],
])('a restore by %s erases it again, in whichever shard', async (_, restore) => {
  const scene = await erasedSinceBackup({ shards: 3 })
  expect(await restore(scene)).toMatchObject({ code: 0, stdout: expect.stringContaining('has been erased again') })
  expect(traces(scene.gateway)).toEqual([])
  expect(await firstFor(await scene.gateway.resume())).toBe('kept')
})

test('a store that is put back without a word sends nothing erased, and loses its copy', async () => {
  const { gateway, putBack } = await erasedSinceBackup()
  await putBack()
  expect(traces(gateway)).not.toEqual([])
  expect(await firstFor(await gateway.resume())).toBe('kept')
  await eventually(() => expect(traces(gateway)).toEqual([]))
  await auditClean(gateway)
  const { ledger_entries } = await gateway.admin('status')
  await gateway.stop()
  expect((await (await gateway.resume()).admin('status')).ledger_entries).toBe(ledger_entries)
})

test('a partner does not send again what was erased here, though the store that knew it is lost', async () => {
  const { acme, globex } = await pair()
  const sent = numbered(2)
  await acme.send('acme.hub', sent)
  await acme.expectPeer(globex.id, { delivered: 2 })
  await erase(globex, sent[0])
  await expectHolders(globex, sent[0], [])
  await witnessed(globex, acme, acme)
  await globex.stop()
  await loseStore(globex)
  await globex.resume()
  acme.clock.pass(21_000)
  expect(numbersIn(await globex.receive('globex.hub', 1))).toEqual([1])
  await acme.expectPeer(globex.id, { backlog: 0, ledger: { resent: 1 } })

  await acme.admin(`redrive?since=${new Date(0).toISOString()}`, { method: 'POST' })
  await acme.expectPeer(globex.id, { backlog: 0, parked_by_code: { erased: 1 } })
})

test('a journal does as it is, however it is saved', async () => {
  const { gateway, putBack, run } = await erasedSinceBackup()
  const { journalFile } = gateway.folder
  const line = readFileSync(journalFile, 'utf8').trim()
  rmSync(journalFile)
  await putBack()
  expect((await run('restore', '--record')).stdout).toContain(`copy the newest journal to ${journalFile}`)
  writeFileSync(journalFile, `\ufeff${line}\r\n\r\n{"digest":"cut short`)
  expect((await run('restore', '--record')).stderr).toMatch(/^Warning: line 3 of \S+ is incomplete[^\n]*\n$/)
  expect(traces(gateway)).toEqual([])
})

test('a journal that could not be written before a restart catches up after it', async () => {
  const { gateway, withdrawn, putBack, mend } = await erasedSinceBackup({ shards: 2 }, breakJournal)
  await gateway.resume()
  expect(await problemsOf(gateway)).toEqual(['erasure-not-journaled'])
  mend()
  await eventually(async () => expect(await problemsOf(gateway)).toEqual([]))
  expect(JSON.stringify(eventsOf(gateway, 'erasure-not-journaled'))).not.toContain(withdrawn.meta.message_id)
  await gateway.stop()
  await putBack()
  expect(await firstFor(await gateway.resume())).toBe('kept')
})

test('a command on a stopped gateway warns of a journal that is behind, or catches it up', async () => {
  const { gateway, withdrawn, run, mend } = await erasedSinceBackup({}, breakJournal)
  const trace = () => run('trace', withdrawn.meta.message_id)
  expect((await trace()).stderr).toMatch(/^Warning: erased.jsonl cannot be written [^\n]*\n$/)
  mend()
  expect((await trace()).stderr).toBe('')
  expect(readFileSync(gateway.folder.journalFile, 'utf8')).toContain(withdrawn.meta.message_id)
  // The store has forgotten the gap, so nothing is written again.
  breakJournal(gateway)
  expect((await trace()).stderr).toBe('')
})

test('restore does not replace a store whose erasures the journal cannot take', async () => {
  const { gateway, file, run, mend } = await erasedSinceBackup({}, breakJournal)
  const refused = await run('restore', file, '--yes')
  expect(refused).toMatchObject({ code: 1, stderr: expect.stringContaining('erased.jsonl cannot be written') })
  mend()
  expect((await run('restore', file, '--yes')).stdout).toContain('has been erased again: 1 erasure')
  expect(traces(gateway)).toEqual([])
})

test('a journal that cannot be written is a problem that stops nothing, and gets its lines once it can be', async () => {
  const gateway = await single()
  const withdrawn = unsigned(SECRET)
  await gateway.send('acme.hub', [withdrawn])
  const mend = breakJournal(gateway)
  await erase(gateway, withdrawn)
  await sleep(60_000)
  expect((await gateway.admin('status')).problems).toMatchObject([{ code: 'erasure-not-journaled' }])
  expect(await readiness(gateway)).toBe('ready')
  mend()
  await sleep(60_000)
  expect(readFileSync(gateway.folder.journalFile, 'utf8')).toContain(withdrawn.meta.message_id)
  expect((await gateway.admin('status')).problems).toEqual([])
  expect(eventsOf(gateway, 'erasure-not-journaled')).toHaveLength(1)
})

test('a journal that cannot be read stops admission and delivery, and the status says why', async () => {
  const { gateway } = await erasedSinceBackup()
  const { journalFile } = gateway.folder
  rmSync(journalFile)
  mkdirSync(journalFile)
  await gateway.resume()
  expect((await gateway.admin('status')).problems[0].message).toContain('erased.jsonl cannot be read')
  expect((await gateway.post('acme.hub', unsigned())).status).toBe(503)
  expect((await (await gateway.socket('acme.reader')).next('error')).code).toBe('store-unavailable')
  rmSync(journalFile, { recursive: true })
  expect(await readiness(gateway)).toBe('ready')
})

test('a line that is added to the journal runs into no other', async () => {
  const { gateway, putBack, run } = await erasedSinceBackup()
  const { journalFile } = gateway.folder
  appendFileSync(journalFile, readFileSync(journalFile, 'utf8').trim())
  await putBack()
  expect(await run('restore', '--record')).toMatchObject({ code: 0, stderr: '' })
  expect(traces(gateway)).toEqual([])
})

test.each([
  ['in UTF-16', (text) => Buffer.from(`\ufeff${text}`, 'utf16le')],
  ['with two lines run together', (text) => text.trim().repeat(2)],
  ['with a member gone', (text) => text.replace('"digest"', '"digets"')],
])('a journal %s restores nothing, and lets nothing be sent', async (_, spoil) => {
  const { gateway, file, putBack, run } = await erasedSinceBackup({ shards: 2 })
  const { journalFile } = gateway.folder
  writeFileSync(journalFile, spoil(readFileSync(journalFile, 'utf8')))
  await putBack()
  for (const how of [file, '--record']) {
    const { code, stderr } = await run('restore', how)
    expect([code, stderr]).toEqual([1, expect.stringMatching(/erased.jsonl names no erasure in line \d/)])
  }
  await gateway.resume()
  expect((await gateway.post('acme.hub', unsigned())).status).toBe(503)
  expect((await auditClean(gateway)).shortfalls).toEqual(['restored'])
})

test('a command on a stopped gateway whose store was put back finds it erased', async () => {
  const { gateway, withdrawn, file, putBack, run } = await erasedSinceBackup()
  await putBack()
  rmSync(file)
  await run('backup', '--out', file)
  expect(foundIn(join(file, '..'), formsOfText(SECRET))).toEqual([])
  expect(traces(gateway)).toEqual([])
  expect((await run('trace', withdrawn.meta.message_id)).stdout).toContain('content erased at')
})

test("a publisher's retry is refused though the store that knew it is lost, and its shards have changed", async () => {
  const { gateway, withdrawn } = await erasedSinceBackup({ shards: 3 })
  await loseStore(gateway)
  gateway.config.shards = 2
  await gateway.start()
  expect((await gateway.post('acme.hub', withdrawn)).result).toMatchObject({ status: 'refused', code: 'erased' })
  await gateway.send('acme.hub', [unsigned()])
  await auditClean(gateway)
})

test('a request that was waiting for a partner is still made after a restore from before its envelope', async () => {
  const { acme, globex, withdrawn } = await putBackWhileAsking()
  await stampgate(acme.folder.dir, 'restore', '--record')
  await (await acme.resume()).expectPeer(globex.id, { erasures_pending: 1 })
  await globex.resume()
  await acme.expectPeer(globex.id, { erasures_pending: 0, erasures_unconfirmed: 0 })
  expect((await traceOf(globex, withdrawn)).erasure.by).toBe(acme.id)
  await auditClean(acme, globex)
})

test('a request that was confirmed without its envelope holds for a store that has it', async () => {
  const { acme, globex } = await pair()
  const sent = [unsigned(SECRET), unsigned('kept')]
  await acme.send('acme.hub', sent)
  await acme.expectPeer(globex.id, { delivered: 2 })
  const putBack = await copyStore(globex)
  await erase(acme, sent[0])
  await loseStore(globex)
  await globex.resume()
  await expectHolders(acme, sent[0], [{ peer: globex.id, state: 'confirmed' }])
  await Promise.all([acme.stop(), globex.stop()])
  await putBack()
  await (await globex.resume()).admin('redrive', { method: 'POST' })
  expect(textOf((await globex.receive('globex.hub', 1))[0])).toBe('kept')
})

test('restore does not say that anything was erased again by an empty journal', async () => {
  const { gateway, file, run } = await erasedSinceBackup()
  writeFileSync(gateway.folder.journalFile, '\n')
  await loseStore(gateway)
  expect((await run('restore', file)).stdout).toContain('The journal lists no erasures.')
})

test('restore keeps the erasures of the store that it replaces, though the journal has lost them', async () => {
  const { gateway, file, run } = await erasedSinceBackup()
  rmSync(gateway.folder.journalFile)
  expect((await run('restore', file, '--yes')).stdout).toContain('has been erased again: 1 erasure')
  expect(traces(gateway)).toEqual([])
})

test('a running gateway compacts its journal', async () => {
  const { gateway } = await erasedSinceBackup()
  const { journalFile } = gateway.folder
  const kept = readFileSync(journalFile, 'utf8').trim()
  const spent = (index) =>
    JSON.stringify({ ...JSON.parse(kept), digest: String(index).padStart(64, '0'), expires_at: 1 })
  appendFileSync(journalFile, `${range(2000).map(spent).join('\n')}\n`)
  await gateway.resume()
  await eventually(() => expect(readFileSync(journalFile, 'utf8').trim()).toBe(kept))
})

test('a backup whose date is no time is refused, and changes nothing', async () => {
  const { gateway, file, run } = await erasedSinceBackup()
  const body = readFileSync(file, 'latin1')
    .slice(0, -32)
    .replace(/"at":"[^"]+"/, '"at":"yesterday"')
  writeFileSync(
    file,
    Buffer.concat([Buffer.from(body, 'latin1'), createHash('sha256').update(body, 'latin1').digest()]),
  )
  const { code, stderr } = await run('restore', file, '--yes')
  expect([code, stderr]).toEqual([1, expect.stringContaining("The backup's first line is damaged: at")])
  expect((await auditClean(await gateway.resume())).shortfalls).toEqual([])
})
