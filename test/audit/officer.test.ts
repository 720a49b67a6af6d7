// The report and the terminal's summary, read as a privacy officer would.

import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { visible } from '../../src/audit/words.js'
import { audit, auditWith, textOf } from '../support/audit.js'
import { range, scratch, sleep, verifyChainWith } from '../support/environment.js'
import { pair } from '../support/gateway.js'
import { unsigned } from '../support/parties.js'
import { auditClean } from '../support/scenario.js'
import { DAY, HOUR, MINUTE, twoOrganisations } from './model.js'
import { EVIDENCE, firstScreenOf, sectionOf } from './reports.js'

const JARGON =
  /\b(envelope|ledger|hub|residency|stamp|card|shard|checkpoint|cosign|witness|digest|park|re-?drive|seal|route|ttl|terms|entry|entries|tree)/i

const reportOn = async (evidence) => (await audit(...evidence)).report()

/** What verify-chain prints after its details. */
async function summaryOf([parties, ...files], ...flags) {
  const cwd = scratch()
  writeFileSync(join(cwd, 'cards.json'), JSON.stringify(parties.map(({ card }) => card)))
  const names = files.map((_, index) => `file-${index}`)
  for (const [index, name] of names.entries()) writeFileSync(join(cwd, name), textOf(files[index]))
  const { stdout } = await verifyChainWith({ cwd }, '--keys', '.', ...names, ...flags)
  return stdout.trimEnd().split('\n\n').at(-1)
}

test('losses have totals by sender, recipient and cause, and each is in the file', async () => {
  const report = await reportOn(EVIDENCE.expiredAndDiscarded())
  expect(firstScreenOf(report)).toContain(
    'No. Of 176 messages: 176 lost. Lost from globex.gateway to globex.hub: 5 discarded by the operator of globex.gateway. Lost from acme.gateway to globex.gateway: 171 expired while waiting for the recipient.',
  )
  expect(sectionOf(report, 'arrived')).toMatch(
    /globex\.gateway globex\.hub 5 discarded by .* acme\.gateway globex\.gateway 171 expired/,
  )
  expect(sectionOf(report, 'lost').match(/m-\d+/g).sort()).toEqual(
    range(176, 1)
      .map((number) => `m-${number}`)
      .sort(),
  )
})

test('a list that is too long to print is folded, and still has every case', async () => {
  const { world, acme, parties } = twoOrganisations()
  for (const _ of range(503)) acme.publish({ ttl_seconds: 60 })
  world.pass(2 * MINUTE)
  const lost = sectionOf(await reportOn([parties, ...world.exports()]), 'lost')
  expect(new Set(lost.match(/m-\d+/g)).size).toBe(503)
  expect(lost).toMatch(/m-500 [^-]*-\d\d-\d\d [^-]* 3 more are in this file.* m-501 /)
})

test('the first screen names who has not confirmed an erasure, and what to ask it for', async () => {
  const evidence = EVIDENCE.unconfirmedErasure()
  for (const text of [firstScreenOf(await reportOn(evidence)), await summaryOf(evidence)])
    expect(text).toMatch(
      /globex\.gateway has not confirmed 1 erasure\..*Ask globex\.gateway to erase the data and confirm/s,
    )
})

test('a loss names the refusal that came before it, and whose operator discarded', async () => {
  const report = await reportOn(EVIDENCE.refusedAndDiscarded())
  const refused =
    'refused by globex.gateway because the gateway is not set up to pass on such messages, and then expired'
  expect(firstScreenOf(report)).toContain(refused)
  expect(sectionOf(report, 'lost')).toMatch(
    new RegExp(`m-1 .*${refused} m-2 .*discarded by the operator of acme.gateway`),
  )
})

test('real gateways give the same cause for an envelope that was refused, retried and then expired', async () => {
  const { acme, globex } = await pair({ globex: { routes: [] } })
  await acme.send('acme.hub', [unsigned('', { ttl_seconds: 20 })])
  await sleep(MINUTE / 2)
  await acme.expectPeer(globex.id, { expired_undelivered: 1 })
  expect((await auditClean(acme, globex)).texts[1]).toMatch(/1 refused by globex\.gateway because .*, and then expired/)
})

test.each(['missing', 'old', 'old, for a named period'])(
  "if a partner's export is %s, each answer asks for it and counts nothing as well",
  async (state) => {
    const { world, acme, globex, relay, parties } = twoOrganisations()
    const [old, since] = [globex.export(), world.now + HOUR]
    world.pass(2 * HOUR)
    for (const _ of range(9)) relay()
    const files = state === 'missing' ? [acme.export()] : [acme.export(), old]
    const options = state.includes('named') ? { since, until: world.now } : {}
    const { answers, texts } = await auditWith(options, parties, ...files)
    expect(answers).toEqual(Array(3).fill('not-shown'))
    for (const text of texts) {
      expect(text).toMatch(/^This needs an export of globex\.gateway for the whole period\. .* cannot show that/)
      expect(text).not.toMatch(/\d (arrived|erased on time|not due)|none is on record/)
    }
  },
)

describe('a changed file', () => {
  const altered = async (index, change) => {
    const { world, relay, parties } = twoOrganisations()
    relay()
    const [ours, theirs] = world.exports()
    const at = index < 0 ? theirs.length + index : index
    const result = await audit(parties, ours, theirs.with(at, change(theirs[at], ours.at(index))))
    const blamed = new Set(result.findings.flatMap(({ fault, file, line }) => (fault ? `${file}:${line}` : [])))
    expect([...blamed]).toEqual([`file-1:${at + 1}`])
    expect(result.report()).not.toContain('no sign of tampering')
    return [firstScreenOf(result.report()), `Line ${at + 1} of file-1`]
  }

  test.each([
    ['`by` in the last line, to a known party', -1, (head, other) => ({ ...head, by: other.by })],
    ['`by` in the last line, to a stranger', -1, (head) => ({ ...head, by: 'initech.gateway' })],
    ['`key_id` in the last line', -1, (head) => ({ ...head, key_id: '0'.repeat(16) })],
    ['line 1, cut short', 0, (opening) => JSON.stringify(opening).slice(0, 40)],
    ['line 1, without its first character', 0, (opening) => JSON.stringify(opening).slice(1)],
    ['the type in line 1', 0, (opening) => ({ ...opening, type: 'exporx' })],
    ['a member of line 1', 0, ({ type: _, ...opening }) => opening],
    ['the shard in line 1', 0, (opening) => ({ ...opening, shard: 'x' })],
  ])('is blamed at the right line: %s', async (_, index, change) => {
    const [screen, place] = await altered(index, change)
    expect(screen).toMatch(new RegExp(`The evidence was altered .* ${place} is not what its gateway signed`))
  })

  test('gets no reassurance if it cannot be told from a missing key', async () => {
    const [screen, place] = await altered(-1, (head) => ({ ...head, key_id: '0'.repeat(16), last_seq: 1 }))
    expect(screen).toContain(
      `${place} has a signature that the public keys given cannot check. Either the file was changed`,
    )
    expect(screen).toContain('the newest public keys of globex.gateway.')
  })
})

test('a report has a title, the parties, a date and contents, and no link that leads nowhere', async () => {
  expect(firstScreenOf(await reportOn(EVIDENCE.twoHops()))).toMatch(
    new RegExp(
      `^Audit of data transfers Parties acme.gateway, globex.gateway Period from the start to 2026-03-01 .* Date ${new Date().toISOString().slice(0, 10)} `,
    ),
  )
  for (const evidence of Object.values(EVIDENCE)) {
    const report = await reportOn(evidence())
    const linksIn = (text) => [...text.matchAll(/href="#(\w+)"/g)].map(([, id]) => id)
    const sections = [...report.matchAll(/<section id="(\w+)"/g)].map(([, id]) => id)
    expect(linksIn(/<nav>.*<\/nav>/.exec(report)[0])).toEqual(sections)
    expect(linksIn(report).filter((id) => !sections.includes(id))).toEqual([])
    if (!report.includes('No question can be answered'))
      expect(linksIn(report.split('<nav>')[0])).toEqual(expect.arrayContaining(['stayed', 'arrived', 'erased']))
    const withoutNames = (text) => text.replace(/\w+[.-]hub/g, '')
    expect(withoutNames(firstScreenOf(report))).not.toMatch(JARGON)
    expect(withoutNames(await summaryOf(evidence()))).not.toMatch(JARGON)
  }
})

test('ids that differ only in what cannot be seen look different', async () => {
  const ids = ['P1', 'P1 ', ' P1', 'P1\u200b', 'P1\u00a0', 'P1\\u200b', 'P 1', 'P  1', 'Ö', 'O\u0308', 'P1\u{e0001}']
  const shown = ids.map(visible)
  expect(new Set(shown.map((text) => text.normalize().replace(/\s+/g, ' ').trim())).size).toBe(ids.length)
  expect(shown.filter((text) => /[^ -~Ö]/.test(text))).toEqual([])

  const evidence = EVIDENCE.lookAlikeIds()
  expect(sectionOf(await reportOn(evidence), 'lost').match(/P1\S*/g)).toEqual(['P1', 'P1\\u0020', 'P1\\u200b'])
  expect((await summaryOf(evidence, '--csv')).match(/P1[^,]*/g)).toEqual(['P1', 'P1\\u0020', 'P1\\u200b'])
})

describe('witnessing', () => {
  const linesOn = async (evidence) =>
    (await summaryOf(evidence)).split('\n').filter((line) => /countersign/i.test(line))

  test('takes one line, unless something is wrong', async () => {
    const { world, acme, globex, relay, parties } = twoOrganisations()
    relay()
    acme.witness(globex)
    globex.witness(acme)
    expect(await linesOn([parties, ...world.exports()])).toEqual([
      "Another party has countersigned each party's records, so that a later change would show.",
    ])
    acme.publish()
    world.pass(10 * MINUTE)
    expect(await linesOn([parties, ...world.exports()])).toEqual([
      expect.stringContaining('has countersigned the records of globex.gateway,'),
      expect.stringMatching(/^Nobody has countersigned some records of acme\.gateway, from 2026-03-01 01:00/),
    ])
  })

  test.each([
    ['whose card is not given', false, []],
    ['whose topics are not selected', true, ['--topic', 'trades.>']],
  ])('a partner %s causes no warning', async (_, hasCard, flags) => {
    const { world, acme, globex, relay } = twoOrganisations()
    const initech = world.gateway('initech', 'DE')
    acme.learn(initech)
    acme.change(({ routes }) => routes.push({ from: initech.id, to: acme.hub, topics: ['billing.>'], origins: ['*'] }))
    const backup = initech.backup()
    acme.witness(initech)
    initech.restore(backup)
    relay()
    world.pass(DAY)
    for (const [witness, log] of [
      [acme, initech],
      [initech, acme],
      [acme, globex],
      [globex, acme],
    ])
      witness.witness(log)
    const evidence = [hasCard ? world.gateways : [acme, globex], ...world.exports().slice(0, 2)]
    const summary = await summaryOf(evidence, ...flags)
    expect(summary).toMatch(/\nOK: /)
    expect(summary).not.toContain('initech')
    const { notices, report } = await auditWith({ topic: flags[1] && [flags[1]] }, ...evidence)
    expect([notices, sectionOf(report(), 'witnesses')]).toEqual([[], expect.not.stringMatching(/not count|began only/)])
    expect(sectionOf(report(), 'limits')).toContain('initech.gateway, which this audit does not cover')
    if (hasCard) expect(await summaryOf(evidence)).toMatch(/To do: initech\.gateway may send.*\nNOT SHOWN: /)
  })
})
