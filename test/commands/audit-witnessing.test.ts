// What verify-chain makes of the exports, proofs and checkpoints of real gateways that witness each other.

import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { timeInWords } from '../../src/audit/period.js'
import { generateKey } from '../../src/chain/signer.js'
import { lastIn, readCheckpoint } from '../../src/evidence/checkpoint.js'
import { cosignatureOn, verifierKeyOf } from '../../src/evidence/note.js'
import { readRequest } from '../../src/evidence/witness-protocol.js'
import { ledgerOf, rewritten, textOf } from '../support/audit.js'
import {
  eventually,
  jsonLines,
  mockServer,
  range,
  scratch,
  sleep,
  stampgate,
  verifyChain,
} from '../support/environment.js'
import { pair, single } from '../support/gateway.js'
import { unsigned } from '../support/parties.js'
import { numbered } from '../support/scenario.js'
import { copyStore, loseStore, witnessed } from '../support/witnessing.js'

function saved(content, name = 'file') {
  const file = join(scratch(), name)
  writeFileSync(file, textOf(content))
  return file
}

const run = async (gateway, ...args) => (await stampgate(gateway.folder.dir, ...args)).stdout
const exportOf = async (gateway, ...flags) => saved(await run(gateway, 'ledger', 'export', ...flags), gateway.id)

async function linked(options) {
  const { acme, globex } = await pair(options)
  const verify = (...args) => verifyChain('--keys', acme.folder.keysDir, ...args)
  return {
    acme,
    globex,
    verify,
    /** Both have then witnessed it. */
    async relay(envelopes) {
      await acme.send('acme.hub', envelopes)
      await acme.expectPeer(globex.id, { backlog: 0 })
      await witnessed(acme, globex)
      await witnessed(globex, acme, acme)
    },
    /** The exit status, and the code of each finding but for what only waits. */
    async outcomeOf(...args) {
      const { code, stdout } = await verify('--json', ...args)
      const codes = jsonLines(stdout).flatMap((line) => line.code ?? line.shortfall ?? line.notice ?? [])
      return [code, ...codes.filter((each) => each !== 'pending')].join(' ')
    },
  }
}

const onManyTopics = () => range(12).map((index) => unsigned('x', { topic: `topic.${index}` }))

test('one export says how far a partner has witnessed each shard, in all three forms', async () => {
  const { acme, globex, relay, verify, outcomeOf } = await linked({ acme: { shards: 2 }, globex: { shards: 3 } })
  await relay(onManyTopics())
  const notes = await run(acme, 'ledger', 'checkpoint')
  const [first, second] = (await acme.admin('checkpoints')).checkpoints.map(({ note }) => lastIn(readCheckpoint(note)))
  expect(await outcomeOf(await exportOf(acme), await exportOf(globex), saved(notes))).toBe('0')
  await globex.stop()
  await acme.send('acme.hub', [unsigned()])
  const [ledger, report] = [await exportOf(acme), join(scratch(), 'report.html')]

  const { code, stdout } = await verify(ledger, '--report', report)
  expect(code).toBe(0)
  const [page, reach] = [readFileSync(report, 'utf8'), `entry ${first} of shard 0, entry ${second} of shard 1`]
  expect(stdout).toContain('has countersigned the records of acme.gateway, apart from the last minutes')
  const { witnessed: ledgers } = jsonLines((await verify('--json', ledger)).stdout).at(-1)
  const [since, time] = ['since', 'until'].map((name) => timeInWords(Date.parse(ledgers[0].witnesses[0][name])))
  expect(page.replace(/(\s*<[^>]*>)+/g, '|')).toContain([acme.id, globex.id, since, time, reach].join('|'))
  expect(page).toMatch(/Unwitnessed in the ledger of acme\.gateway: entr(y|ies \d+ to) \d+ of shard \d, from /)
  expect(ledgers).toMatchObject([
    {
      gateway: acme.id,
      witnesses: [{ by: globex.id, vouched: true, through: [{ seq: first }, { seq: second }] }],
      unwitnessed: [{ since: expect.stringMatching(/Z$/) }],
    },
  ])
})

test("a changed history fails against a partner's export, a proof or a saved checkpoint", async () => {
  const { acme, globex, relay, verify, outcomeOf } = await linked()
  const envelopes = numbered(3)
  await relay(envelopes)
  const note = await run(acme, 'ledger', 'checkpoint')
  const proof = await run(acme, 'trace', envelopes[0].meta.message_id, '--proof')
  const evidence = [await exportOf(globex), saved(proof), saved(note), saved(`\ufeff${note.replaceAll('\n', '\r\n')}`)]
  const honest = await ledgerOf(acme)
  // No receipt or stamp in anyone else's hands shows this change.
  const changed = saved(
    rewritten(honest, acme.self, (entries) => {
      entries.findLast(({ type }) => type === 'admitted').withheld.push({ peer: 'acme.other', code: 'no-route' })
    }),
  )
  expect(await outcomeOf(saved(honest), ...evidence)).toBe('0')
  expect(await outcomeOf(changed)).toBe('0')
  for (const file of evidence) expect(await outcomeOf(changed, file)).toBe('1 ledger-rewritten')

  expect((await verify(saved(proof), saved(note))).stdout).toMatch(
    /A checkpoint of .*It is entry 2 of the ledger of acme\.gateway[^\n]*\n +globex\.gateway cosigned that on /s,
  )
  const [damaged] = jsonLines(proof)
  damaged.inclusion.hashes[0] = 'ab'.repeat(32)
  expect(await outcomeOf(saved([damaged]))).toBe('1 inclusion-invalid')
})

test('a public witness counts only with --witness', async () => {
  const [name, secret] = ['witness.example/w1', generateKey()]
  const key = verifierKeyOf(name, 'cosignature', secret)
  const url = await mockServer((_, body, response) =>
    response.end(`${cosignatureOn(readRequest(String(body)).checkpoint.text, name, secret, Date.now())}\n`),
  )
  const acme = await single({ witnesses: [{ url, key }] })
  await acme.send('acme.hub', numbered(1))
  await witnessed(acme, { id: name })
  const ledger = await exportOf(acme)
  const verify = (...flags) => verifyChain('--keys', acme.folder.keysDir, ledger, ...flags)
  const report = join(scratch(), 'report.html')
  expect((await verify('--report', report)).stdout).toContain('No other party is shown to have countersigned')
  expect(readFileSync(report, 'utf8')).toMatch(/w1 does not count.*--witness\./)
  expect((await verify('--witness', `${key} \r\n`)).stdout).toContain(
    'Another party has countersigned the records of acme.gateway',
  )
  expect(await verify('--witness', name)).toMatchObject({ code: 2, stderr: expect.stringContaining('NAME+ID+KEY') })
})

test('a data folder that is put back audits as a restore, which an earlier export settles', async () => {
  const { acme, globex, relay, outcomeOf } = await linked()
  await relay(numbered(1))
  const putBack = await copyStore(acme)
  await acme.resume()
  await relay(numbered(2, 1))
  const earlier = await exportOf(acme)
  await acme.stop()
  await putBack()
  await acme.resume()
  await relay(numbered(20, 3))
  const [ours, theirs] = [await exportOf(acme), await exportOf(globex)]
  expect(await outcomeOf(ours, theirs)).toBe('3 restored')
  expect(await outcomeOf(ours, theirs, earlier)).toBe('0 restored')
})

test('a store that was replaced is one finding, a gap before it, and the time since passes', async () => {
  const { acme, globex, relay, outcomeOf } = await linked()
  await relay(numbered(10))
  const until = ['--until', new Date().toISOString()]
  await globex.stop()
  await loseStore(globex)
  await globex.start()
  await relay(numbered(1, 10))
  await acme.expectPeer(globex.id, { backlog: 0, ledger: { resent: 10 } })
  await relay(numbered(1, 11))
  expect(await outcomeOf(await exportOf(acme), await exportOf(globex))).toBe('3 restored')
  expect(await outcomeOf(await exportOf(globex, ...until), ...until)).toBe('3 ledger-gap')
  const since = ['--since', new Date().toISOString()]
  await relay(numbered(1, 12))
  expect(await outcomeOf(await exportOf(acme, ...since), await exportOf(globex, ...since))).toBe('0')
})

test.each([1, 2])('a restore of %i shards is one finding, which an earlier export settles', async (shards) => {
  const { acme, globex, relay, verify, outcomeOf } = await linked({ globex: { shards } })
  const backup = join(scratch(), 'globex.backup')
  await relay(numbered(3))
  await run(globex, 'backup', '--out', backup)
  await relay(onManyTopics())
  const until = new Date().toISOString()
  const earlier = await exportOf(globex)
  await globex.stop()
  await sleep(600)
  await run(globex, 'restore', backup, '--yes')
  await globex.resume()
  await relay(numbered(2, 3))
  await acme.expectPeer(globex.id, { backlog: 0, ledger: { finding: 'restored', resent: 12 } })

  const [ours, theirs] = [await exportOf(acme), await exportOf(globex)]
  expect(await outcomeOf(ours, theirs)).toBe('3 restored')
  expect(await outcomeOf(ours, await exportOf(globex, '--until', until))).toBe('3 restored')
  expect(await outcomeOf(ours, theirs, earlier)).toBe('0 restored')
  const { kept_through, lost } = jsonLines(readFileSync(theirs, 'utf8')).find(({ type }) => type === 'restored')
  expect((await verify(theirs)).stdout).toContain(`That lost entries ${kept_through + 1} to ${lost.through_seq}`)
})

test('a restore that loses nothing gives a clean audit', async () => {
  const gateway = await single({ edge_residency: undefined })
  await gateway.send('acme.hub', numbered(1))
  await gateway.receive('acme.reader', 1)
  await gateway.expectPeer('acme.reader', { delivered: 1 })
  await gateway.stop()
  const backup = join(scratch(), 'acme.backup')
  await run(gateway, 'backup', '--out', backup)
  await run(gateway, 'restore', backup, '--yes')
  const ledger = await exportOf(await gateway.resume())
  expect(await verifyChain('--keys', gateway.folder.keysDir, '--strict', ledger)).toMatchObject({
    code: 0,
    stdout: expect.stringContaining('Nothing shows that it lost an entry'),
  })
})

test('--strict does not pass a ledger whose witness has cosigned another history', async () => {
  const key = verifierKeyOf('witness.example/w1', 'cosignature', generateKey())
  const url = await mockServer((_, __, response) => response.writeHead(422).end())
  const acme = await single({ witnesses: [{ url, key }] })
  await eventually(async () => {
    const { code, stdout } = await verifyChain('--keys', acme.folder.keysDir, '--strict', await exportOf(acme))
    expect([code, stdout]).toEqual([1, expect.stringContaining('witness.example/w1 refuses to countersign')])
  })
})

test('exports of separate periods are tied, across pruning', async () => {
  const { acme, relay, outcomeOf } = await linked()
  await relay(numbered(2))
  const first = await exportOf(acme)
  await relay(numbered(2, 2))
  await run(acme, 'ledger', 'prune', await exportOf(acme))
  await relay(numbered(2, 4))
  const last = await exportOf(acme, '--tie', first)
  expect(await outcomeOf(first, last)).toBe('3 exports-tied ledger-gap')
  const changed = rewritten(jsonLines(readFileSync(first, 'utf8')), acme.self, (entries) =>
    entries.map((entry) =>
      entry.withheld ? { ...entry, withheld: [{ peer: 'acme.other', code: 'no-route' }] } : entry,
    ),
  )
  expect(await outcomeOf(saved(changed), await exportOf(acme, '--tie', saved(changed)))).toBe('1 ledger-rewritten')
})
