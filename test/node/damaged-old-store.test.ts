// Release 0.1.0 kept no checksums, so the conversion must not put a sound one on a byte that has changed.
import Database from 'libsql'
import { expect, onTestFinished, test, vi } from 'vitest'
import { StoreFile } from '../../src/node/store-file.js'
import { expectSameLedger, oldStore, readFeeds } from '../support/old-store.js'

const idOf = ({ id, meta }) => id ?? meta.message_id
const idsIn = (frames) => frames.flatMap(({ envelope }) => (envelope ? [idOf(envelope)] : []))

test('what was damaged under 0.1.0 is parked, and the rest is converted and delivered', async () => {
  const { gateway, expected, mark, start } = await oldStore()
  const before = idsIn(expected.feeds['acme.reader'][0])
  const damaged = [
    'both-6',
    'both-7',
    expected.feeds['acme.reader'][0].findLast((each) => each.envelope?.id).envelope.id,
  ]
  const database = new Database(gateway.folder.storeFile(0))
  const run = (query, ...values) => expect(database.prepare(query).run(values).changes).toBeGreaterThan(0)
  const change =
    'UPDATE contents SET body = replace(body, ?, ?) WHERE id = (SELECT id FROM envelopes WHERE message_id = ?)'
  run(change, btoa(mark), btoa('pay 900 euro'), damaged[0])
  run("UPDATE envelopes SET policy = replace(policy, '{', '[') WHERE message_id = ?", damaged[1])
  run(change, mark, 'pay 900 euro', damaged[2])
  run("UPDATE ledger SET line = replace(line, 'nowhere', 'nowhare') WHERE seq IN (SELECT seq FROM refusals)")
  database.close()

  await start()
  expect(before).toEqual(expect.arrayContaining(damaged))
  expect(idsIn((await readFeeds(gateway, 'acme.reader'))[0])).toEqual(before.filter((id) => !damaged.includes(id)))
  await gateway.expectPeer('acme.reader', { parked_by_code: { 'content-damaged': 3 } })
})

test('a conversion that finds the disk full says what to do, and goes on at the next start', async () => {
  const { gateway, expected, start } = await oldStore()
  const full = vi.spyOn(StoreFile.prototype, 'transaction').mockImplementation(() => {
    throw Object.assign(new Error('database or disk is full'), { code: 'SQLITE_FULL' })
  })
  onTestFinished(() => full.mockRestore())
  await expect(start()).rejects.toMatchObject({ code: 'store-full', message: expect.stringContaining('Free 50 MB') })
  full.mockRestore()
  await start()
  await expectSameLedger(gateway, expected.ledger)
})
