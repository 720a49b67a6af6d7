// The erasure of a data subject through time, pruning, restores and a circle of gateways.
import { cpSync, existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { signStatement } from '../../src/evidence/statement.js'
import { StoreKey } from '../../src/store/store-key.js'
import { audit, ledgerOf } from '../support/audit.js'
import { echoService, serviceAt, unstartedCallers } from '../support/calls.js'
import {
  about,
  catchUp,
  eraseSubject,
  expectStates,
  federation,
  traceRequest,
  traceSubject,
} from '../support/data-subjects.js'
import { eventually, jsonLines, range, scratch, stampgate, verifyChain } from '../support/environment.js'
import { traceOf } from '../support/erasure.js'
import { partner, route, single } from '../support/gateway.js'
import { gatewayParty, hub, unsigned } from '../support/parties.js'
import { answered, backUp } from '../support/recovery.js'
import { auditClean, DAY } from '../support/scenario.js'

const READER = 'acme.reader'

test('a gateway knows who has had data after it has expired and been pruned, and still tells them', async () => {
  const gateway = await single()
  const envelope = about('P1')
  await gateway.send('acme.hub', [envelope, about('P1'), about('P2')])
  await catchUp(gateway, READER)
  const { exchanges } = await traceSubject(gateway, 'P1')
  await gateway.stop()
  gateway.clock.pass(9 * DAY)
  await gateway.resume()
  await gateway.admin('clock/confirm', { method: 'POST' })
  await eventually(async () => expect((await traceOf(gateway, envelope)).erased_at).toBeDefined())
  await gateway.admin('prune', { method: 'POST', body: JSON.stringify((await ledgerOf(gateway)).at(-1)) })
  expect(await traceOf(gateway, envelope)).toBeUndefined()
  expect(await traceSubject(gateway, 'P1')).toMatchObject({ stored: 0, exchanges })

  const request = await eraseSubject(gateway, 'P1')
  for (const who of [READER, 'acme.hub']) expect((await catchUp(gateway, who)).erased).toEqual(['acme:P1'])
  await expectStates(gateway, request, { [READER]: 'told', 'acme.hub': 'told' })
  expect((await traceSubject(gateway, 'P1')).exchanges).toEqual([])
  expect((await traceSubject(gateway, 'P2')).exchanges).toHaveLength(2)
})

test('the journal erases a person again after a restore, and does not hold the id', async () => {
  const gateway = await single({ shards: 2 })
  const [backup, onItsWay] = [join(scratch(), 'backup'), about('PATIENT-1')]
  await gateway.send('acme.hub', [about('PATIENT-1'), about('P2', 'kept')])
  await stampgate(gateway.folder.dir, 'backup', '--out', backup)
  const request = await eraseSubject(gateway, 'PATIENT-1')
  await gateway.stop()
  expect(await stampgate(gateway.folder.dir, 'restore', backup, '--yes')).toMatchObject({ code: 0 })
  await gateway.resume()

  expect((await gateway.post('acme.hub', onItsWay)).result.code).toBe('erased')
  await gateway.send('acme.hub', [about('PATIENT-1', 'later')])
  expect((await catchUp(gateway, READER)).payloads).toEqual(['kept', 'later'])
  await expectStates(gateway, request, { 'acme.hub': 'pending' })
  expect(readFileSync(gateway.folder.journalFile, 'utf8')).not.toMatch(/PATIENT/i)
  await auditClean(gateway)
})

test.each(['acme', 'lab'])(
  '%s loses its journal too, and its partner reminds it before anything is sent',
  async (name) => {
    const all = await federation([['lab', 'acme']])
    const [{ lab, acme }, restored] = [all, all[name]]
    await restored.change(({ peers, routes }) => {
      Object.assign(peers, hub(`${name}.reader`, 'DE'))
      routes.push(route(`${name}.hub`, `${name}.reader`, ['local']))
    })
    await lab.send('lab.hub', [about('acme:P1')])
    await lab.expectPeer(acme.id, { delivered: 1 })
    await restored.send(`${name}.hub`, [
      about('acme:P1', 'erased', { topic: 'local' }),
      about('P2', 'kept', { topic: 'local' }),
    ])
    const restore = await backUp(restored)
    const request = await eraseSubject(acme, 'P1')
    await expectStates(acme, request, { [lab.id]: 'confirmed' })

    await restore()
    const [first] = await restored.receive(`${name}.reader`, 1)
    expect(Buffer.from(first.payload, 'base64').toString()).toBe('kept')
    await expectStates(acme, request, { [lab.id]: 'confirmed' })
    await auditClean(lab, acme)
  },
)

test('a restored gateway asks the peers that it may have forgotten', async () => {
  const { acme, lab } = await federation([['acme', 'lab']])
  await acme.send('acme.hub', [unsigned()])
  const restore = await backUp(acme)
  const lost = about('P1')
  await acme.send('acme.hub', [lost])
  await acme.expectPeer(lab.id, { delivered: 2 })
  await restore()
  expect(await traceSubject(acme, 'P1')).toMatchObject({ exchanges: [], forgotten: ['acme.hub', lab.id] })
  const request = await eraseSubject(acme, 'P1')
  await expectStates(acme, request, { [lab.id]: 'confirmed' })
  expect((await traceOf(lab, lost)).erasure.request_id).toBe(request)
})

test('a restored gateway shows the id to no partner that has never had personal data from it', async () => {
  const { acme, lab, bank } = await federation([
    ['acme', 'lab'],
    ['bank', 'acme'],
  ])
  await bank.send('bank.hub', [unsigned()])
  await bank.expectPeer(acme.id, { delivered: 1 })
  const restore = await backUp(acme)
  await acme.send('acme.hub', [about('P1')])
  await acme.expectPeer(lab.id, { delivered: 1 })
  const forgottenAfter = async (...partners) => {
    await restore()
    for (const each of partners) await answered(acme, each)
    return (await traceSubject(acme, 'P1')).forgotten
  }
  expect(await forgottenAfter(lab, bank)).toEqual(['acme.hub', lab.id])
  await expectStates(acme, await eraseSubject(acme, 'P1'), { [lab.id]: 'confirmed' })
  expect((await ledgerOf(bank)).filter(({ type }) => type === 'erasure-asked')).toEqual([])

  await bank.send('bank.hub', [about('acme:P1')])
  await bank.expectPeer(acme.id, { delivered: 2 })
  expect(await forgottenAfter(lab, bank)).toContain(bank.id)
})

test('a restored gateway asks a partner that has only refused personal data from it', async () => {
  const { acme, lab } = await federation([['acme', 'lab']])
  await lab.change(({ routes }) => routes.splice(0))
  const restore = await backUp(acme)
  await acme.send('acme.hub', [about('P1')])
  await acme.expectPeer(lab.id, { parked: 1 })
  await restore()
  await answered(acme, lab)
  expect((await traceSubject(acme, 'P1')).forgotten).toContain(lab.id)
})

test('a restored gateway no longer relies on a partner that turns out to have lost history too', async () => {
  const { acme, lab } = await federation([['acme', 'lab']])
  const [restore, restoreLab, copy] = [await backUp(acme), await backUp(lab), scratch()]
  await lab.stop()
  cpSync(lab.folder.dir, copy, { recursive: true })
  await lab.resume()
  await acme.send('acme.hub', [about('P1')])
  await acme.expectPeer(lab.id, { delivered: 1 })
  await Promise.all([acme.stop(), lab.stop()])
  rmSync(lab.folder.dir, { recursive: true })
  cpSync(copy, lab.folder.dir, { recursive: true })
  await restore()
  await answered(acme, await lab.resume())
  expect((await traceSubject(acme, 'P1')).forgotten).not.toContain(lab.id)
  await restoreLab()
  await answered(lab, acme)
  expect((await traceSubject(acme, 'P1')).forgotten).toContain(lab.id)
  expect((await traceSubject(lab, 'P1')).forgotten).toContain(acme.id)
})

test('the audit awaits an upstream gateway that has yet to erase, and does not say that it was never asked', async () => {
  const { acme, lab } = await federation([['lab', 'acme']])
  await lab.send('lab.hub', [about('acme:P1')])
  await lab.expectPeer(acme.id, { delivered: 1 })
  const theirs = await ledgerOf(lab)
  await lab.stop()
  await eraseSubject(acme, 'P1')
  const { texts } = await audit([acme.self, lab.self], await ledgerOf(acme), theirs)
  expect(texts[2]).toMatch(/2 not confirmed yet\. That count includes .*\. lab\.gateway has not confirmed 2 erasures/)
  expect(texts[2]).not.toContain('not asked')
  expect(texts[2]).toContain('includes 1 request to erase a person, and 1 message covered')
})

test('a request that goes round in a circle comes to an end', async () => {
  const all = await federation([
    ['acme', 'b'],
    ['b', 'c'],
    ['c', 'd', 'pull'],
    ['d', 'b'],
  ])
  for (const [name, next] of [
    ['acme', 'b'],
    ['b', 'c'],
    ['c', 'd'],
    ['d', 'b'],
  ]) {
    await all[name].send(`${name}.hub`, [about('acme:P1')])
    await all[name].expectPeer(all[next].id, { delivered: 1 })
  }
  const request = await eraseSubject(all.acme, 'P1')
  await expectStates(all.acme, request, {
    'b.gateway': 'confirmed',
    'c.gateway': 'confirmed',
    'd.gateway': 'confirmed',
  })
  for (const gateway of Object.values(all))
    for (const id of Object.keys(gateway.config.peers).filter((peer) => peer.endsWith('.gateway')))
      await gateway.expectPeer(id, { erasures_pending: 0, erasures_unconfirmed: 0 }, 180_000)
  await auditClean(...Object.values(all))
})

test('the proof has the confirmation of every partner, however many there are', async () => {
  const labs = range(20).map((index) => gatewayParty(`lab${index}`, 'EU'))
  const peers = Object.assign({}, ...labs.map((lab) => partner(lab)))
  const acme = await single({ peers, routes: labs.map(({ id }) => route('acme.hub', id)) }, labs)
  await acme.send('acme.hub', [about('P1')])
  for (const lab of labs) await (await acme.socket(lab)).next('envelope')
  const digest = await eraseSubject(acme, 'P1')
  const onward = { confirmed: [], pending: [], unable: [] }
  const file = join(scratch(), 'proof.json')
  const check = async () => {
    await stampgate(acme.folder.dir, 'trace', digest, '--proof', file)
    return verifyChain('--keys', acme.folder.keysDir, file)
  }
  for (const lab of labs) {
    if (lab === labs.at(-1)) expect((await check()).code).toBe(3)
    const body = { digest, of_subject: true, erased_at: new Date().toISOString(), onward }
    const answers = [{ digest, confirmations: [signStatement('confirmation', body, lab, Date.now())] }]
    const page = { shard: 0, state: 'queued', after: 0, answers }
    await acme.call(lab, '/v1/erasures/fetch', { method: 'POST', body: JSON.stringify(page) })
  }
  const { code, stdout } = await check()
  expect([code, labs.filter(({ id }) => !stdout.includes(id))]).toEqual([0, []])
})

test('a restored gateway does not pass over a forgotten peer that has been removed', async () => {
  const { acme, lab } = await federation([['acme', 'lab']])
  await acme.send('acme.hub', [unsigned()])
  const restore = await backUp(acme)
  await acme.send('acme.hub', [about('P1')])
  await acme.expectPeer(lab.id, { delivered: 2 })
  await restore()
  await acme.change((config) => {
    delete config.peers[lab.id]
    config.routes = []
  })
  const request = await eraseSubject(acme, 'P1')
  await expectStates(acme, request, { [lab.id]: 'unable peer-removed' })
})

test('a folder without a store key gets one, and another key is refused instead of missing people', async () => {
  const gateway = await single()
  const { storeKeyFile } = gateway.folder
  await gateway.stop()
  rmSync(storeKeyFile)
  await (await gateway.resume()).send('acme.hub', [about('P1')])
  expect(existsSync(storeKeyFile)).toBe(true)
  await gateway.stop()
  writeFileSync(storeKeyFile, StoreKey.generate())
  await gateway.resume()
  await expect(eraseSubject(gateway, 'P1', { force: true })).rejects.toThrow('wrong-store-key')
  expect((await gateway.post('acme.hub', about('P1'))).body.code).toBe('wrong-store-key')
  await gateway.send('acme.hub', [unsigned()])
})

test('the commands point out data that a partner has tagged with our bare id', async () => {
  const { acme, lab } = await federation([['lab', 'acme']])
  await lab.send('lab.hub', [about('acme:P1'), about('P1'), about('acme:P2')])
  await lab.expectPeer(acme.id, { delivered: 3 })
  const warned = async (...args) => (await stampgate(acme.folder.dir, ...args)).stderr
  expect(await warned('trace', '--data-subject', 'P2')).toBe('')
  for (const command of [['trace'], ['erase', '--yes']])
    expect(await warned(...command, '--data-subject', 'P1')).toContain('ask lab to erase lab:P1')
})

test('a reply has the purpose of its request', async () => {
  const { acme, ask, start } = await unstartedCallers(serviceAt((await echoService()).url))
  acme.config.peers['acme.hub'].labels[0].purpose = 'Treatment'
  await start()
  await ask('a', { headers: { 'stampgate-data-subject': 'P1' } })
  const purposes = async () => (await traceSubject(acme, 'P1')).exchanges.map(({ purpose }) => purpose)
  await eventually(async () => expect(await purposes()).toEqual(Array(4).fill('Treatment')))
})

test('the commands trace and erase a person, and write a proof that verify-chain checks', async () => {
  const { acme, lab } = await federation([['acme', 'lab']])
  const run = (...args) => stampgate(acme.folder.dir, ...args)
  await run('token', 'acme.hub')
  const policy = ['--classification', 'internal', '--residency', 'EU', '--model-class', 'frontier-ok', '--ttl', '1h']
  await run(
    'label',
    'add',
    'acme.hub',
    '--topics',
    'orders',
    ...policy,
    '--purpose',
    'Treatment',
    '--require-data-subject',
  )
  expect((await run('publish', 'orders', 'blood')).stderr).toContain('data-subject-required')
  expect(await run('publish', 'orders', 'blood', '--data-subject', 'P1001')).toMatchObject({ code: 0 })
  await acme.expectPeer(lab.id, { delivered: 1 })
  const listed =
    /^acme:P1001: 1 envelope is stored here\n.*\n {2}lab.gateway +received 1 +on orders +for "Treatment" +at 2/
  expect((await run('trace', '--data-subject', 'P1001')).stdout).toMatch(listed)
  for (const command of ['trace', 'erase'])
    expect(await run(command, '--data-subject', 'P1002')).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('No envelope'),
    })
  for (const command of ['trace', 'erase'])
    expect((await run(command, '--data-subject', 'P1002', '--data-subject', 'P1001')).stderr).toContain('given twice')
  expect(await run('erase', '--data-subject', 'P1001', '--dry-run')).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(listed),
  })
  expect(await run('erase', '--data-subject', 'P1001')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('add --yes'),
  })

  await lab.stop()
  const [request] = /[0-9a-f]{64}/.exec((await run('erase', '--data-subject', 'P1001', '--yes')).stdout)
  const file = join(scratch(), 'proof.json')
  const check = () => verifyChain('--keys', acme.folder.keysDir, file)
  expect((await run('trace', request, '--proof', file)).stdout).toContain('lab.gateway: pending')
  expect(await check()).toMatchObject({ code: 3, stdout: expect.stringContaining('no confirmation by lab.gateway') })

  await lab.resume()
  await expectStates(acme, request, { [lab.id]: 'confirmed' })
  expect((await run('trace', request, '--proof', file)).stdout).toContain('lab.gateway: confirmed')
  expect(readFileSync(file, 'utf8')).not.toMatch(/P1001|salt/)
  expect(await check()).toMatchObject({ code: 0, stdout: expect.stringContaining('does not disclose') })
  expect((await run('trace', request, '--data-subject', 'P1002', '--proof', file)).code).toBe(1)
  await run('trace', request, '--data-subject', 'P1001', '--proof', file)
  expect(await check()).toMatchObject({ code: 0, stdout: expect.stringContaining('is about acme:P1001') })

  const [proof] = jsonLines(readFileSync(file, 'utf8'))
  const [own, theirs] = proof.confirmations
  for (const [change, code] of [
    [{ disclosure: { ...proof.disclosure, data_subject: 'acme:P1002' } }, 1],
    [{ request: { ...proof.request, until: '2099-01-01T00:00:00.000Z' } }, 1],
    [{ confirmations: [own, { ...theirs, erased_at: own.at }] }, 1],
    [{ confirmations: [own] }, 3],
    [{ confirmations: [theirs] }, 3],
  ]) {
    writeFileSync(file, JSON.stringify({ ...proof, ...change }))
    expect((await check()).code).toBe(code)
  }
})

test('a gateway in between passes back the confirmations of twenty gateways, for an envelope and for a person', async () => {
  const labs = range(20).map((index) => `lab${index}`)
  const { acme, broker } = await federation([['acme', 'broker'], ...labs.map((lab) => ['broker', lab])])
  const envelope = unsigned('hello', { topic: 'far.orders' })
  await acme.send('acme.hub', [envelope, about('P1', 'hello', { topic: 'far.orders' })])
  for (const lab of labs) await broker.expectPeer(`${lab}.gateway`, { delivered: 2 })

  const request = await eraseSubject(acme, 'P1')
  await acme.admin(`erase?message_id=${envelope.meta.message_id}`, { method: 'POST' })
  await expectStates(acme, request, Object.fromEntries(labs.map((lab) => [`${lab}.gateway`, 'confirmed'])))
  expect((await traceRequest(acme, request)).proof.confirmations).toHaveLength(22)
  await eventually(
    async () => {
      const { erasure } = await traceOf(acme, envelope)
      expect(erasure.holders.map(({ state }) => state)).toEqual(range(21).map(() => 'confirmed'))
    },
    180_000,
    1000,
  )
})
