import { execFileSync } from 'node:child_process'
import { appendFileSync, existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { beforeAll, describe, expect, inject, test } from 'vitest'
import { readCheckpoint } from '../../src/evidence/checkpoint.js'
import { verifierKeyOf } from '../../src/evidence/note.js'
import { ledgerOf } from '../support/audit.js'
import {
  eventually,
  execute,
  jsonLines,
  launch,
  mockServer,
  needed,
  printed,
  program,
  ROOT,
  range,
  scratch,
  sleep,
  stampgate,
  verifyChain,
} from '../support/environment.js'
import { organisation } from '../support/federation.js'
import { pair, route, single } from '../support/gateway.js'
import { hub, party, unsigned } from '../support/parties.js'
import { eventsOf, numbered, numbersIn } from '../support/scenario.js'
import { copyStore, loseFilesBeside, witnessed } from '../support/witnessing.js'

const GOPATH = '/usr/share/gocode'
const GO = needed("Go's sumdb packages", existsSync(join(GOPATH, 'src/golang.org/x/mod/sumdb'))) && program('go')

const run = (gateway, ...args) => stampgate(gateway.folder.dir, ...args)
const printedBy = async (gateway, ...args) => (await run(gateway, ...args)).stdout
const keyOf = async (gateway) => (await printedBy(gateway, 'ledger', 'checkpoint', '--keys')).trim()
const witnessesOf = async (gateway) => (await gateway.admin('status')).witnesses

describe.skipIf(!GO)("Go's sumdb", () => {
  const tlog = join(inject('bundles'), 'tlog')
  beforeAll(() => {
    const env = { ...process.env, GOPATH, GO111MODULE: 'off', CGO_ENABLED: '0', GOCACHE: join(ROOT, 'build/go') }
    execFileSync(GO, ['build', '-o', tlog, join(ROOT, 'test/fixtures/tlog/main.go')], { env })
  }, 150_000)

  test('verifies our checkpoints and both kinds of proof, across pruning, and no changed one', async () => {
    const { acme, globex } = await pair()
    const claims = []
    const openings = []
    for (const count of [1, 13, 50]) {
      const envelopes = numbered(count)
      await acme.send('acme.hub', envelopes, 9)
      await acme.expectPeer(globex.id, { backlog: 0 })
      const [{ inclusion }] = jsonLines(
        await printedBy(acme, 'trace', envelopes[count >> 1].meta.message_id, '--proof'),
      )
      expect(inclusion.checkpoint).toContain(`\n— ${globex.id} `)
      claims.push({ ...inclusion, entry: inclusion.entry.hash })
      const ledger = await ledgerOf(acme)
      openings.push(ledger[0])
      await acme.admin('prune', { method: 'POST', body: JSON.stringify(ledger.at(-1)) })
    }
    const { checkpoint, ties } = openings.pop()
    for (const { checkpoint: old } of openings)
      claims.push({ checkpoint, old, hashes: ties.find(({ size }) => size === readCheckpoint(old).size).hashes })
    const shown = await printedBy(acme, 'ledger', 'checkpoint')
    claims.push({ checkpoint: shown, old: shown, hashes: [] })

    const changed = claims.map((claim) => ({ ...claim, hashes: [...claim.hashes.slice(1), 'ab'.repeat(32)] }))
    changed.push({ ...claims[0], checkpoint: claims[0].checkpoint.replace(/\n\d+\n/, '\n999\n') })
    const { stdout } = await execute(tlog, ['check', await keyOf(acme)], {
      input: JSON.stringify([...claims, ...changed]),
    })
    expect(jsonLines(stdout)).toEqual([...claims.map(() => true), ...changed.map(() => false)])
  })

  test('as a public witness that knows one key goes on cosigning through rotations and a revocation', async () => {
    const acme = await organisation('acme')
    await acme.resume()
    const server = launch(tlog, ['witness', await keyOf(acme)])
    await printed(server, (text) => text.endsWith('\n'))
    const [url, key] = server.stdout.trim().split(' ')
    appendFileSync(acme.folder.configFile, `[[witnesses]]\nurl = "${url}"\nkey = "${key}"\n`)
    const [{ id: first }] = acme.folder.trust().keys(acme.id)
    for (const args of [
      ['rotate', '--now'],
      ['rotate', '--now'],
      ['revoke', first, '--at', new Date().toISOString()],
    ]) {
      await acme.run('key', ...args)
      await witnessed(acme, { id: 'witness.example/w1' })
    }
    const { stdout } = await verifyChain('--keys', acme.folder.keysDir, '--witness', key, await acme.exportTo())
    expect([stdout.match(/^FAIL.*\n.*/gm), stdout]).toEqual([null, expect.stringContaining('has countersigned')])
  })

  test('as a public witness cosigns a growing ledger, and refuses one that was put back', async () => {
    const acme = await single()
    const server = launch(tlog, ['witness', await keyOf(acme)])
    await printed(server, (text) => text.endsWith('\n'))
    const [url, key] = server.stdout.trim().split(' ')
    const witness = { id: 'witness.example/w1' }
    await acme.change((config) => Object.assign(config, { witnesses: [{ url, key }] }))
    await eventually(async () => expect(await witnessesOf(acme)).toMatchObject([{ ...witness, state: 'current' }]))
    const putBack = await copyStore(acme)
    await (await acme.resume()).send('acme.hub', numbered(5))
    await witnessed(acme, witness)
    expect(await printedBy(acme, 'ledger', 'checkpoint')).toMatch(
      /^acme\.gateway\/0\/1-\w{16}\n\d+\n\S{44}\n\n— acme\S+ \S+\n— witness\.example\/w1 \S+\n$/,
    )
    expect((await ledgerOf(acme)).findLast(({ type }) => type === 'witnessed')).toMatchObject({ by: witness.id, key })

    await acme.stop()
    await putBack()
    loseFilesBeside(acme)
    await (await acme.resume()).send('acme.hub', numbered(20))
    await acme.admin('checkpoints')
    expect(await printedBy(acme, 'status')).toMatch(/Witness witness\.example\/w1: refused.*restore --record/)
  })
})

test('a witness that hangs, or signs falsely, holds nothing up and is not believed', async () => {
  const keyFor = (name) => verifierKeyOf(name, 'cosignature', party('any', 'EU'))
  const witnesses = [
    { url: await mockServer(() => undefined), key: keyFor('silent') },
    { url: await mockServer((_, __, response) => response.end(`— liar ${'A'.repeat(102)}==\n`)), key: keyFor('liar') },
  ]
  const acme = await single({ witnesses })
  await acme.send('acme.hub', numbered(3))
  expect(numbersIn(await acme.receive('acme.reader', 3))).toEqual(range(3))
  const states = [
    { id: 'silent', state: 'waiting' },
    { id: 'liar', state: 'refused' },
  ]
  await eventually(async () => expect(await witnessesOf(acme)).toMatchObject(states))
  expect(eventsOf(acme, 'not-witnessed')).toMatchObject([{ witness: 'liar' }])
  expect((await run(acme, 'ledger', 'checkpoint')).stderr).toContain('Nobody has cosigned')

  acme.config.witnesses[0].key = acme.config.witnesses[0].key.slice(0, -2)
  await expect(acme.change(() => undefined)).rejects.toThrow(/witnesses\.0\.key.*verifier key/)
})

test.each(['push', 'pull'])(
  'a partner that is restored from a backup ends with every envelope, unaided, over %s',
  async (link) => {
    const { acme, globex } = await pair({ link })
    const backup = join(scratch(), 'globex.backup')
    await acme.send('acme.hub', numbered(5))
    await acme.expectPeer(globex.id, { delivered: 5 })
    await run(globex, 'backup', '--out', backup)
    await acme.send('acme.hub', numbered(20, 5))
    await acme.expectPeer(globex.id, { delivered: 25 })
    await witnessed(globex, acme, link === 'push' ? acme : globex)
    await globex.stop()
    await sleep(600)
    await acme.send('acme.hub', numbered(5, 25))
    // New terms must not get in ahead of the entry that begins the new tree.
    globex.config.retention = '3d'
    expect((await run(globex.write(), 'restore', backup, '--yes')).code).toBe(0)
    await globex.resume()

    expect(numbersIn(await globex.receive('globex.hub', 30))).toEqual(range(30))
    await acme.expectPeer(globex.id, { backlog: 0, ledger: { finding: 'restored', resent: 20, lost: 0 } })
    expect(await printedBy(acme, 'status')).toMatch(/LEDGER restored.* 20 sent again, 0 could not be/)
    await witnessed(globex, acme, link === 'push' ? acme : globex)
    const restored = (await ledgerOf(globex)).find(({ type }) => type === 'restored')
    expect(restored.seq).toBe(restored.kept_through + 1)
    expect(readCheckpoint(await printedBy(globex, 'ledger', 'checkpoint')).origin).toBe(
      `${globex.id}/0/${restored.seq}-${restored.hash.slice(0, 16)}`,
    )
  },
)

test('a proof for one peer does not name another through its ledger entry', async () => {
  const acme = await single({ peers: hub('acme.other', 'DE'), routes: [route('acme.hub', 'acme.other')] })
  const envelope = unsigned()
  await acme.send('acme.hub', [envelope, unsigned('x', { topic: 'secret.topic' })])
  const all = await printedBy(acme, 'trace', envelope.meta.message_id, '--proof')
  expect(jsonLines(all).map(({ version, inclusion }) => [version, inclusion.index])).toEqual([
    [2, 1],
    [2, 1],
  ])
  expect(all).not.toContain('secret.topic')
  const { stdout, stderr } = await run(acme, 'trace', envelope.meta.message_id, '--proof', '--to', 'acme.reader')
  expect(stdout).not.toContain('acme.other')
  expect(stderr).toContain('names other peers')
})

test('an export is tied to one that the gateway no longer remembers, when it is named', async () => {
  const acme = await single()
  await acme.send('acme.hub', numbered(2))
  const first = await acme.exportTo()
  const { last_seq } = jsonLines(readFileSync(first, 'utf8')).at(-1)
  for (const _ of range(33)) await acme.send('acme.hub', numbered(1)).then(() => acme.exportTo())
  const sizesIn = async (...flags) =>
    jsonLines(await printedBy(acme, 'ledger', 'export', ...flags))[0].ties.map(({ size }) => size)
  expect(await sizesIn()).not.toContain(last_seq)
  expect(await sizesIn('--tie', first)).toContain(last_seq)
})
