import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { gzipSync } from 'node:zlib'
import fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { records } from '../../src/audit/read/records.js'
import { digestOf, encodeProtobuf } from '../../src/index.js'
import {
  bin,
  execute,
  hasVectors,
  jsonLines,
  scratch,
  sleep,
  stampgate,
  vectors,
  verifyChain,
} from '../support/environment.js'
import { pair } from '../support/gateway.js'
import { party, stamped, unsigned } from '../support/parties.js'

const [hub, gateway] = [party('acme.hub', 'DE'), party('acme.gateway', 'DE')]
const good = stamped(unsigned(), hub, gateway)

function saved(name, content) {
  const file = join(scratch(), name)
  writeFileSync(file, content)
  return file
}

const keysOf = (cards) => join(saved('cards.json', JSON.stringify(cards)), '..')
const check = (...args) => verifyChain('--keys', keysOf([hub.card]), ...args)

test('it reads every form that users save', async () => {
  const line = JSON.stringify(good)
  const frame = JSON.stringify({ type: 'envelope', cursor: 'c', envelope: good })
  const files = [
    saved('one.json', JSON.stringify(good, null, 2)),
    saved('array.json', `\ufeff${JSON.stringify([good, good], null, '\t').replaceAll('\n', '\r\n')}`),
    saved('lines.jsonl', `\ufeff\r\n${line}\r\n\r\n${line}`),
    saved('frames.jsonl', `{"type":"hello","gateway":"g"}\n${frame}\n{"type":"gap","count":1}\n{"type":"live"}\n`),
    saved('one.PB', encodeProtobuf(good)),
  ]
  const { code, stdout } = await execute(
    process.execPath,
    [bin('verify-chain'), '--keys', keysOf([hub.card]), '--json', ...files, '-'],
    { input: line },
  )
  expect([code, jsonLines(stdout).map(({ ok }) => ok)]).toEqual([0, Array(8).fill(true)])
})

test('records are the same however the stream is cut into chunks', async () => {
  const values = fc.array(fc.dictionary(fc.string(), fc.jsonValue(), { minKeys: 1 }), { minLength: 1, maxLength: 4 })
  const forms = [
    (all) => JSON.stringify(all),
    (all) => JSON.stringify(all, null, 1),
    (all) => all.map((each) => JSON.stringify(each)).join('\r\n'),
    (all) => all.map((each) => JSON.stringify(each, null, 2)).join('\n'),
  ]
  await fc.assert(
    fc.asyncProperty(values, fc.constantFrom(...forms), fc.integer({ min: 1, max: 40 }), async (all, form, size) => {
      const bytes = Buffer.from(form(all))
      const chunks = Array.from({ length: Math.ceil(bytes.length / size) }, (_, index) =>
        bytes.subarray(index * size, (index + 1) * size),
      )
      const found = []
      for await (const batch of records(chunks)) found.push(...batch.map((record) => JSON.parse(record.bytes)))
      expect(found).toEqual(JSON.parse(JSON.stringify(all)))
    }),
    { seed: 5, numRuns: 300 },
  )
})

test('it shows the trail and the failing stamp, keeps text as text, and exits with 1', async () => {
  const file = saved('bad.json', JSON.stringify({ ...good, meta: { ...good.meta, topic: 'a\u202eb' } }))
  const { code, stdout } = await check(file, saved('odd.json', '{"\\u001b[2J":1}'))
  expect([code, stdout]).toEqual([
    1,
    expect.stringMatching(/acme\.hub \(DE\) .* -> acme\.gateway \(DE\) +<-- FAILS\n +stamp-signature-invalid/),
  ])
  expect(['\u001b', '\u202e'].filter((char) => stdout.includes(char))).toEqual([])
  expect(
    jsonLines((await check('--json', '--recipient', 'other', saved('good.json', JSON.stringify(good)))).stdout),
  ).toMatchObject([{ ok: false, authentic: true, code: 'wrong-recipient' }])
})

test('a derivative that loosens a parent in the same run fails, in either order', async () => {
  const child = stamped({ ...unsigned('', { residency: 'any' }), derived_from: digestOf(good) }, hub, gateway)
  const verdicts = async (...envelopes) =>
    jsonLines((await check('--json', saved('both.json', JSON.stringify(envelopes)))).stdout).map(({ code }) => code)
  expect([await verdicts(good, child), await verdicts(child, good)]).toEqual([
    [undefined, 'policy-loosened'],
    [undefined, undefined, 'policy-loosened'],
  ])
})

test('nothing to check, or no way to run, is exit 2', async () => {
  const file = saved('good.json', JSON.stringify(good))
  const runs = [
    check(),
    check(saved('empty', '\n')),
    check(saved('none.json', '[]')),
    check(file, saved('frames', '{"type":"live"}')),
    check(join(scratch(), 'absent')),
    check('--wrong'),
    check('--since', '2026-12-31', '--until', '2026-10-01', file),
    verifyChain('--keys', scratch(), file),
  ]
  expect((await Promise.all(runs)).map(({ code }) => code)).toEqual(runs.map(() => 2))
})

describe.skipIf(!hasVectors())('outside vectors', () => {
  test('--json gives the stated verdict for each case', async () => {
    const { cards, cases } = vectors('stamped-envelopes.json')
    const { stdout } = await verifyChain(
      '--keys',
      keysOf(cards),
      '--json',
      saved('cases.jsonl', cases.map(({ json }) => json).join('\n')),
    )
    expect(jsonLines(stdout)).toMatchObject(cases.map((each) => each.expect))
  })
})

test('real gateways get three yeses, and each lesser answer has its exit status', async () => {
  const onNode = { edge_residency: undefined }
  const { acme, globex } = await pair({ acme: onNode, globex: onNode })
  await acme.send('acme.hub', [unsigned()])
  await globex.receive('globex.hub', 1)
  await acme.expectPeer(globex.id, { delivered: 1 })
  await globex.expectPeer('globex.hub', { delivered: 1 })
  const [ours, theirs] = [await acme.exportTo(), await globex.exportTo()]
  const outcomeOf = async (...args) => {
    const { code, stdout } = await verifyChain('--keys', acme.folder.keysDir, '--json', ...args)
    const { stayed, arrived, erased } = jsonLines(stdout).at(-1)
    return [code, stayed.answer, arrived.answer, erased.answer].join(' ')
  }
  expect(await outcomeOf('--strict', ours, theirs)).toBe('0 yes yes yes')
  expect(await outcomeOf(theirs)).toBe('0 not-shown not-shown not-shown')
  const printed = async (...args) => (await verifyChain('--keys', acme.folder.keysDir, ...args)).stdout.trimEnd()
  const text = await printed(ours, theirs)
  expect(text).toMatch(/\nOK: .* Stayed in place: Yes\. Arrived: Yes\. Erased on time: Yes\.$/)
  expect(text).toContain(`Keys that signed: ${acme.self.keyId} of ${acme.id}, ${globex.self.keyId} of ${globex.id}.`)
  expect(jsonLines(await printed('--json', ours, theirs)).slice(-2)).toMatchObject([
    { kind: 'head', keys: [{ owner: globex.id, id: globex.self.keyId }] },
    { kind: 'answers', keys: [{ id: acme.self.keyId }, { id: globex.self.keyId }] },
  ])
  expect(await printed('--topic', 'no.such', ours, theirs)).toMatch(/matches the selection.*\nNOT SHOWN: .*$/)
  expect(await outcomeOf('--strict', theirs)).toBe('1 not-shown not-shown not-shown')
  expect(await outcomeOf('--until', '2999-01-01', ours, theirs)).toBe('3 not-shown not-shown not-shown')

  await globex.stop()
  await acme.send('acme.hub', [unsigned('', { ttl_seconds: 1 })])
  await sleep(5)
  const since = new Date().toISOString()
  await acme.expectPeer(globex.id, { expired_undelivered: 1 })
  const period = await acme.exportTo(`?since=${since}`)
  expect(await outcomeOf(period)).toBe('0 not-shown no not-shown')
  expect(await printed(period)).toMatch(/\nNO: .* Arrived: No\. .*$/)
})

test('a gzipped file is read, and one that cannot be read at all is one message and exit 2', async () => {
  const text = `${JSON.stringify(good)}\n`.repeat(3)
  const packed = gzipSync(text)
  expect(await check('--quiet', saved('any-name', packed))).toMatchObject({
    code: 0,
    stdout: 'OK: 3 records checked.\n',
  })
  const unreadable = [
    packed.subarray(0, 60),
    '{\\rtf1\\ansi\n\\{"meta":1\\}\n}',
    Buffer.from(`\ufeff${text}`, 'utf16le'),
    'time,gateway\n1,a\n2,b\n3,c\n',
  ]
  for (const content of unreadable)
    expect(await check(saved('export.jsonl', content))).toEqual({
      code: 2,
      stdout: '',
      stderr: expect.stringMatching(/^verify-chain: .*export\.jsonl: It is .*\[file-unreadable\]\n$/),
    })
})

test('export, trace, proof, prune and the CSV, by the commands', async () => {
  const { acme, globex } = await pair()
  await acme.send('acme.hub', [
    unsigned('', { topic: '=cmd|x;=1;@2', meta: { message_id: '+1,"2"' } }),
    unsigned('', { residency: 'any' }),
  ])
  await acme.expectPeer(globex.id, { delivered: 2 })
  const [ledger, proof] = ['ledger.jsonl', 'proof.json'].map((name) => join(scratch(), name))
  const keys = ['--keys', acme.folder.keysDir]
  expect((await stampgate(acme.folder.dir, 'trace', '+1,"2"', '--proof', proof)).stdout).toContain(
    'with its signed receipt',
  )
  expect([(await verifyChain(...keys, proof)).code, readFileSync(proof, 'utf8').includes('trades.executed')]).toEqual([
    0,
    false,
  ])

  await stampgate(acme.folder.dir, 'ledger', 'export', '--out', ledger)
  const { stdout } = await verifyChain(...keys, '--residency', 'eu', '--csv', ledger)
  expect(stdout.split('\r\n').slice(1)).toEqual([
    expect.stringContaining(`globex.gateway,EU,confirmed,,1,true,"'+1,""2""","'=cmd|x;'=1;'@2",internal,EU`),
    '',
  ])

  const cut = saved('cut.jsonl', readFileSync(ledger, 'utf8').split('\n').toSpliced(2, 1).join('\n'))
  expect(await stampgate(acme.folder.dir, 'ledger', 'prune', cut)).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('Nothing was pruned'),
  })
  expect((await stampgate(acme.folder.dir, 'ledger', 'prune', ledger)).stdout).toMatch(/Pruned \d entries/)
  const archive = readFileSync(ledger, 'utf8')
  expect([
    (await stampgate(acme.folder.dir, 'ledger', 'export', '--out', ledger)).code,
    readFileSync(ledger, 'utf8'),
  ]).toEqual([1, archive])
})
