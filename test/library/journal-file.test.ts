// The journal of erasures as a file: what it reads, from where, and what compaction keeps.
import { appendFileSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { signStatement } from '../../src/evidence/statement.js'
import { JournalFile } from '../../src/node/journal.js'
import { isCutShort, readLine, writeLine } from '../../src/node/journal-line.js'
import { range, scratch } from '../support/environment.js'
import { gatewayParty } from '../support/parties.js'
import { DAY } from '../support/scenario.js'

const NOW = Date.parse('2027-01-01')
const globex = gatewayParty('globex', 'EU')

const notice = (index, message_id = `m-${index}`) => ({
  digest: String(index).padStart(64, '0'),
  message_id,
  topic: 't',
})
const line = (index, more) => ({ ...notice(index), origin: 'acme.hub', expires_at: NOW, passed_to: [], ...more })
const requestFor = (fields, at = NOW) => signStatement('erasure', { ...fields, to: 'acme.gateway' }, globex, at)

function opened() {
  const file = join(scratch(), 'erased.jsonl')
  return { file, journal: new JournalFile(file, () => undefined) }
}

async function idsIn(journal, offsets) {
  const ids = []
  for await (const { message_id } of (await journal.read(offsets)).lines) ids.push(message_id)
  return ids
}

test('only the lines that it lacks are added as missing', async () => {
  const { journal } = opened()
  journal.add([line(2)])
  await journal.addMissing([1, 2, 3, 1].map((index) => line(index)))
  expect(await idsIn(journal)).toEqual(['m-2', 'm-1', 'm-3'])
})

test('any line is read back, and every part of it that a crash can leave is known for that', () => {
  const id = fc.string({ unit: fc.constantFrom(...'a{}[]",:\\\n\r\u2028\u0085é1'), minLength: 1 })
  fc.assert(
    fc.property(id, fc.nat(), (message_id, cut) => {
      const whole = line(1, { message_id, by: globex.id, request: requestFor(notice(1, message_id)) })
      const text = writeLine(whole).slice(0, -1)
      expect([readLine(text), /[\n\r\u2028\u0085]/.test(text), isCutShort(text)]).toEqual([whole, false, false])
      const part = text.slice(0, cut % text.length)
      expect([isCutShort(part), isCutShort(`${part}\0\0`), isCutShort(text + part)]).toEqual([true, true, false])
    }),
    { seed: 1 },
  )
})

test('a line separator that an earlier release wrote as it is ends no line', async () => {
  const { file, journal } = opened()
  writeFileSync(file, `${JSON.stringify(line(1, { message_id: 'a\u2028b' }))}\n`)
  expect(await idsIn(journal)).toEqual(['a\u2028b'])
})

test('only the lines after a known offset are read, unless the file has been changed before it', async () => {
  const { file, journal } = opened()
  journal.add([line(1)])
  const { offset } = await journal.read()
  journal.add([line(2)])
  expect(await idsIn(journal, ['5 other', offset])).toEqual(['m-2'])
  writeFileSync(file, readFileSync(file, 'utf8').replace('m-1', 'm-3'))
  expect(await idsIn(journal, [offset])).toEqual(['m-3', 'm-2'])
})

test('compaction drops repeats and what has long expired, and keeps what is added meanwhile', async () => {
  const { journal } = opened()
  const spent = range(3, 10).map((index) => line(index, { expires_at: NOW - 8 * DAY }))
  const requests = [requestFor(notice(3), NOW - 40 * DAY), requestFor(notice(4), NOW - DAY)]
  journal.add([line(1), ...spent, line(2, { expires_at: NOW - 6 * DAY }), line(1), ...requests])
  const compacting = journal.compact(NOW)
  journal.add([line(5)])
  await compacting
  expect(await idsIn(journal)).toEqual(['m-1', 'm-2', 'm-4', 'm-5'])
})

test('an endless line is refused by its number', async () => {
  const { file, journal } = opened()
  journal.add([line(1)])
  appendFileSync(file, `{"digest":"${'x'.repeat(5_000_000)}`)
  await expect(idsIn(journal)).rejects.toThrow(/erased.jsonl has over \d+ characters in line 3/)
})
