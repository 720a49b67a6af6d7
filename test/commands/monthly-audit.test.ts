// The record of processing, --period, and the job that runs both unattended.

import { cpSync, existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs'
import { delimiter, join } from 'node:path'
import { expect, test } from 'vitest'
import { keptAsText } from '../../src/audit/csv.js'
import { asPeriod } from '../../src/cli/options.js'
import { sectionOf } from '../audit/reports.js'
import { bin, execute, jsonLines, ROOT, scratch, sleep, stampgate, verifyChain } from '../support/environment.js'
import { single, unstartedPair } from '../support/gateway.js'
import { POLICY, unsigned } from '../support/parties.js'
import { useRealTime } from '../support/time.js'

const label = (topic, purpose) => ({ topics: [topic], ...POLICY, purpose })

test('the record gives, for each purpose, who sent what to whom and how long it was kept', async () => {
  const { acme, globex } = await unstartedPair()
  acme.config.peers['acme.hub'].labels = [label('lab.>', 'Diagnostik, Prüfung'), label('bills.>', '=1+1')]
  globex.config.peers[acme.id].labels = [label('bills.>', '2026-09')]
  await Promise.all([acme.start(), globex.start()])
  const on = (topic) => unsigned('', { topic, ttl_seconds: 60 })
  await acme.send('acme.hub', [on('lab.order'), on('lab.result')])
  await globex.receive('globex.hub', 2)
  await globex.expectPeer('globex.hub', { delivered: 2 })
  await sleep(61_000)
  await acme.send('acme.hub', [on('bills.due'), on('other')])
  await acme.expectPeer(globex.id, { delivered: 4 })

  const [record, report] = ['record.csv', 'report.html'].map((name) => join(scratch(), name))
  const exports = [await acme.exportTo(), await globex.exportTo()]
  const verify = (...flags) => verifyChain('--keys', acme.folder.keysDir, ...exports, '--record', record, ...flags)
  await verify('--report', report)
  const [eu, from] = ['European Union', 'acme.hub,Germany']
  expect(readFileSync(record, 'utf8').split('\r\n')).toEqual([
    '\ufeffpurpose,sender,sender_country,recipient,recipient_country,classification,messages,received,time_limit,longest_kept,erased,still_stored',
    `'=1+1,${from},acme.gateway,${eu},internal,1,1,60 seconds,none erased yet,0,1`,
    `'2026-09,${from},globex.gateway,${eu},internal,1,1,60 seconds,none erased yet,0,1`,
    `'2026-09,${from},globex.hub,France,internal,1,0,60 seconds,not known,,`,
    `"Diagnostik, Prüfung",${from},acme.gateway,${eu},internal,2,2,60 seconds,60 seconds,2,0`,
    `"Diagnostik, Prüfung",${from},globex.gateway,${eu},internal,2,2,60 seconds,60 seconds,2,0`,
    `"Diagnostik, Prüfung",${from},globex.hub,France,internal,2,2,60 seconds,not known,,`,
    `No purpose stated,${from},acme.gateway,${eu},internal,1,1,60 seconds,none erased yet,0,1`,
    `No purpose stated,${from},globex.gateway,${eu},internal,1,1,60 seconds,none erased yet,0,1`,
    `No purpose stated,${from},globex.hub,France,internal,1,0,60 seconds,not known,,`,
    '',
  ])
  expect(sectionOf(readFileSync(report, 'utf8'), 'record')).toContain(
    `Diagnostik, Prüfung acme.hub Germany acme.gateway ${eu} internal 2 received 2 erased within 60 seconds`,
  )
  await verify('--topic', 'lab.>')
  expect(readFileSync(record, 'utf8').trim().split('\r\n')).toHaveLength(4)

  writeFileSync(exports[0], readFileSync(exports[0], 'utf8').replace('Diagnostik', 'Marketing'))
  expect([(await verify()).code, readFileSync(record, 'utf8')]).toEqual([1, ''])
})

test('text that a spreadsheet would convert gets an apostrophe, and other text does not', () => {
  const converted = ['007', '1e5', '2026-09', '1/2', '12%', '$5', 'MAR1', '2 Sep', '3 pm', 'TRUE', '#N/A']
  expect(converted.map(keptAsText)).toEqual(converted.map((text) => `'${text}`))
  const plain = ['Marketing', 'Article 6', '3 studies', 'lab2.hub', 'May']
  expect(plain.map(keptAsText)).toEqual(plain)
})

test('--period is a month, a quarter or the last month, for both commands', async () => {
  const gateway = await single()
  const days = (text) => Object.values(asPeriod(text)).map((time) => new Date(time).toISOString())
  const midnights = (...dates) => dates.map((date) => `${date}T00:00:00.000Z`)
  expect(days('2024-02')).toEqual(midnights('2024-02-01', '2024-03-01'))
  expect(days(' 2025-q4')).toEqual(midnights('2025-10-01', '2026-01-01'))
  const thisMonth = asPeriod(new Date().toISOString().slice(0, 7))
  expect(asPeriod('last-month')).toEqual(asPeriod(new Date(thisMonth.since - 1).toISOString().slice(0, 7)))

  const file = join(scratch(), 'export.jsonl')
  const exporting = (...flags) => stampgate(gateway.folder.dir, 'ledger', 'export', ...flags)
  const verifying = (...flags) => verifyChain('--keys', gateway.folder.keysDir, '--json', file, ...flags)
  for (const period of ['2025-09', '2025-Q3', 'last-month']) {
    const [since, until] = days(period)
    writeFileSync(file, (await exporting('--period', period)).stdout)
    expect(jsonLines(readFileSync(file, 'utf8'))[0]).toMatchObject({ since, until })
    expect(jsonLines((await verifying('--period', period)).stdout).at(-1)).toMatchObject({ since, until })
  }
  const [since, until] = midnights('2025-08-30', '2025-10-03')
  expect(jsonLines((await exporting('--period', '2025-09', '--margin', '2d')).stdout)[0]).toMatchObject({
    since,
    until,
  })
  for (const run of [exporting, verifying]) {
    for (const bad of ['2025-13', '2025-Q5', '2025-9', '2025', 'september'])
      expect(await run('--period', bad)).toMatchObject({ code: 2, stderr: expect.stringContaining('such as 2026-09') })
    expect((await run('--period', '2025-09', '--since', '2025-09-02')).code).toBe(2)
  }
})

test('a run that cannot finish leaves no earlier report, and overwrites no evidence', async () => {
  const gateway = await single()
  const ledger = await gateway.exportTo()
  const [report, record] = ['report.html', 'record.csv'].map((name) => join(scratch(), name))
  const verify = (...args) => verifyChain('--keys', gateway.folder.keysDir, '--report', report, ...args)
  await verify('--record', record, ledger)
  expect(readFileSync(report, 'utf8')).toContain('Yes to all three')
  expect((await verify('--record', record, `${ledger}.absent`)).code).toBe(2)
  expect([report, record].map((file) => readFileSync(file, 'utf8'))).toEqual([
    expect.stringContaining('There is no report'),
    '',
  ])

  const named = join(scratch(), 'export.csv')
  cpSync(ledger, named)
  for (const file of [ledger, named]) {
    expect((await verify('--record', file, file)).code).toBe(2)
    expect(readFileSync(file, 'utf8')).toContain('"type":"head"')
  }
})

test('the monthly job passes a delivery across midnight, and fails loudly without a green report', async () => {
  useRealTime()
  const { acme, globex } = await unstartedPair()
  const lastMonth = asPeriod('last-month')
  for (const { clock } of [acme, globex]) clock.step(lastMonth.until - 600_000 - Date.now())
  await Promise.all([acme.start(), globex.start()])
  const published = { published_at_ns: `${acme.clock.now()}000000` }
  await acme.send('acme.hub', [unsigned('', { meta: published })])
  await acme.expectPeer(globex.id, { delivered: 1 })
  for (const { clock } of [acme, globex]) clock.pass(lastMonth.until + 1000 - clock.now())
  await globex.socket('globex.hub', '', { acks: true })
  await globex.expectPeer('globex.hub', { delivered: 1 })

  const [folder, commands] = [scratch(), scratch()]
  for (const name of ['stampgate', 'verify-chain'])
    writeFileSync(join(commands, name), `#!/bin/sh\nexec node '${bin(name)}' "$@"\n`, { mode: 0o755 })
  cpSync(acme.folder.keysDir, join(folder, 'cards'), { recursive: true })
  mkdirSync(join(folder, 'sources'))
  const source = (name, command) => writeFileSync(join(folder, 'sources', name), command)
  for (const gateway of [acme, globex]) source(gateway.id, `stampgate --dir '${gateway.folder.dir}' ledger export "$@"`)
  const env = { PATH: commands + delimiter + process.env.PATH }
  const job = () => execute(join(ROOT, 'examples/monthly-audit.sh'), [folder], { env })
  const report = join(folder, 'report.html')

  expect(await job()).toMatchObject({
    code: 0,
    stderr: '',
    stdout: expect.stringMatching(/1 message: 1 arrived.*\nOK: /s),
  })
  expect(readFileSync(join(folder, 'record.csv'), 'utf8')).toContain('globex.hub,France')
  const green = readFileSync(report, 'utf8')
  expect(green).toContain('Yes to all three')

  source(acme.id, `cat '${await acme.exportTo()}'`)
  source(globex.id, 'exit 7')
  expect(await job()).toMatchObject({
    code: 7,
    stderr: 'AUDIT FAILED for last-month: could not fetch an export with sources/globex.gateway.\n',
  })
  expect(existsSync(report)).toBe(false)

  writeFileSync(report, green)
  source(globex.id, `cat '${await globex.exportTo(`?until=${new Date(lastMonth.until - 1000).toISOString()}`)}'`)
  expect(await job()).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/export of globex\.gateway.*AUDIT FAILED/s),
  })
  expect(readFileSync(report, 'utf8')).toContain('The evidence does not answer every question')
})
