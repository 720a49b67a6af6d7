import fc from 'fast-check'
import { expect, test } from 'vitest'
import { describeDuration, parseDuration, parseSize } from '../../src/base/quantities.js'
import { attempt } from '../../src/base/refusal.js'
import { isS3 } from '../../src/config/bucket-address.js'
import { readConfig } from '../../src/config/schema.js'
import { checkLabels, mistypedTopic } from '../../src/terms/slips.js'
import { single } from '../support/gateway.js'
import { hub, POLICY, unsigned } from '../support/parties.js'

const label = (pattern, residency) => ({ ...POLICY, topics: [pattern], residency })
const LABELS = [label('hr.salary', 'EU'), label('legal.>', 'EU'), label('hr.>', 'any'), label('>', 'any')]
const refuses = (topic, labels = LABELS, residency = 'any') =>
  mistypedTopic(labels, { topic, policy: { ...POLICY, residency }, ttlSeconds: 60 }) !== undefined

test.each([
  ...['hr.salary/', 'hr.salary//', '/hr.salary', 'hr/salary', 'hr.salary/2026', 'hr_salary', 'hr,salary', 'legal/case'],
  ...['hr.salary%2F', 'hr.salary%2520', 'hr%2Esalary', 'hr.%73alary', 'HR.Salary', 'Legal.case', 'hr.saIary'],
  ...['hr.sal\u200bary', 'hr.s\u0430lary', '\u041dR.salary', 'hr.ｓalary', 'hr。salary', 'hr.salarý', 'hr.sa1ary'],
  ...['"hr.salary"', 'hr.salary,', 'hr.salary;', 'hr.salary?x=1', 'hr.salary&a.b', 'hr.salary#top', '{hr.salary}'],
])('%s does not get past the label that it resembles', (topic) => {
  expect([refuses(topic), refuses(topic, LABELS, 'DE')]).toEqual([true, false])
})

test('other topics pass, and so does a spelling that has a label of its own', () => {
  const others = [
    'hr.holidays',
    'hr.salary-bands',
    'hr.salary2',
    'hr.salary.x',
    'hr.отпуск',
    'hr.給与',
    'a/b',
    'legal',
    '€',
  ]
  expect(others.filter((topic) => refuses(topic))).toEqual([])
  expect(refuses('HR.salary', [label('HR.salary', 'any'), ...LABELS])).toBe(false)
  expect(refuses('hr.menu', [label('hr.menu', 'any'), label('hr.>', 'EU')])).toBe(false)
})

test('a label typed in the wrong case still guards its topic', () => {
  expect(refuses('hr.salary', [label('HR.Salary', 'EU'), label('hr.>', 'any')])).toBe(true)
})

test('no stray character, anywhere in a topic, loosens its policy', () => {
  const stray = fc.constantFrom(...'/\\,;:!?&#=\'"`()[]{}|~^+-_@$\u00ad\u200b\u2060\ufeff\u0301', '%20', '%2F')
  const slipped = fc
    .tuple(fc.nat(9), stray)
    .map(([at, char]) => 'hr.salary'.slice(0, at) + char + 'hr.salary'.slice(at))
  fc.assert(
    fc.property(slipped, (topic) => refuses(topic)),
    { seed: 2, numRuns: 500 },
  )
})

test('a label that could never apply is refused', () => {
  const problem = (...labels) => attempt(() => checkLabels(labels, 'labels'))?.message
  expect(problem(label('hr.>', 'any'), label('hr.salary', 'EU'))).toContain('Move this label above')
  for (const pattern of ['hr.salary/', '/hr.salary', 'hr.a,hr.b', 'hr.#', 'hr.+.x', '“hr.a”', 'hr.a\u200b', 'hr%2Ea'])
    expect(problem(label(pattern, 'EU')), pattern).toContain('keep it from matching')
  expect(
    problem(label('$SYS.a/b', 'EU'), label('c++.給与', 'EU'), label('hr.>', 'EU'), label('hr.a', 'any')),
  ).toBeUndefined()
})

const publish = (gateway, path, headers) =>
  gateway.call('acme.hub', `/v1/publish/${path}`, { method: 'POST', body: 'x', headers })

test('a gateway refuses a slip by every way in', async () => {
  const gateway = await single({ peers: hub('acme.hub', 'DE', { labels: LABELS }) })
  const paths = [
    'hr.salary/',
    '/hr.salary',
    'hr.salary%252F',
    'HR.salary?ttl_seconds=5',
    'hr.menu&residency=EU',
    'hr.menu%3Fresidency=EU',
  ]
  const answers = await Promise.all([
    ...paths.map((path) => publish(gateway, path)),
    ...['hr.salary/', 'hr.menu?residency=EU'].map((topic) =>
      gateway.post('acme.hub', { ...unsigned('x', { topic }), sovereignty: undefined }),
    ),
    gateway.post('acme.hub', unsigned('x', { topic: 'hr.Salary', residency: 'any' })),
  ])
  for (const { status, result } of answers) expect([status, result.path]).toEqual([400, 'meta.topic'])
  await expect(gateway.client('acme.hub').publish({ topic: 'hr.salary,' })).rejects.toThrow('looks like "hr.salary"')
  for (const path of ['hr.salary', 'hr.menu/today']) expect((await publish(gateway, path)).status).toBe(200)
})

test('a quoted Idempotency-Key is the same key, and pretty-printed NDJSON is told the rule', async () => {
  const gateway = await single({ peers: hub('acme.hub', 'DE', { labels: LABELS }) })
  const status = async (key) => (await publish(gateway, 'a', { 'idempotency-key': key })).result.status
  expect([await status('"a\\"b"'), await status('a"b')]).toEqual(['accepted', 'duplicate'])
  for (const value of [unsigned(), [unsigned()]]) {
    const { status, body } = await gateway.post('acme.hub', [JSON.stringify(value, null, 2).replaceAll('\n', '\r\n')])
    expect([status, body.detail]).toEqual([400, expect.stringContaining('one whole envelope on each line')])
  }
  const { body } = await gateway.post('acme.hub', ['{', unsigned()])
  expect(body.results.map(({ status }) => status)).toEqual(['refused', 'accepted'])
})

test('a duration or a size with two readings is refused', () => {
  expect(['6m', '6 MIN', '1.1h', '7D', '0'].map((text) => parseDuration(text))).toEqual([360, 360, 3960, 604_800, 0])
  expect(parseDuration('90', true)).toBe(90)
  expect(parseDuration('6M', true)).toContain('minutes or months')
  expect(parseDuration('86.400', true)).toContain('thousands')
  expect(['500MB', '1gib', '12'].map(parseSize)).toEqual([5e8, 2 ** 30, 12])
  expect(parseSize('500Mb')).toContain('bits or bytes')
  for (const retention of ['6M', 30, '1y', '1h30m', '1,5h', '', '1constructor', ['7d']])
    expect(() => readConfig({ id: 'a.b', retention }, [])).toThrow(/^retention /)
  expect([360, 86_400, 90, 0].map(describeDuration)).toEqual(['6 minutes', '1 day', '90 seconds', '0 seconds'])
})

test('a mistyped bucket is not taken for a folder', () => {
  const slips = ['s3:/acme-files', 's3//acme-files', ' s3://acme-files', 'acme-files?region=eu-west-1']
  const folders = ['data/files', 's3/files', 'C:\\files', '/mnt/a:b']
  expect([...slips, ...folders].filter(isS3)).toEqual(slips)
})
