// Each replica has a journal of erasures of its own.
import { readFileSync } from 'node:fs'
import { expect, test } from 'vitest'
import { eventually } from '../support/environment.js'
import { breakJournal, erase } from '../support/erasure.js'
import { single } from '../support/gateway.js'
import { unsigned } from '../support/parties.js'
import { replicaOf } from '../support/replicas.js'

const problemsOf = async (gateway) => (await gateway.admin('status')).problems.map(({ code }) => code)

test("a replica that could not journal another's erasure catches up, though the other has restarted first", async () => {
  const gateway = await single()
  const other = await (await replicaOf(gateway)).start()
  const withdrawn = unsigned()
  const linesAt = ({ folder }) =>
    readFileSync(folder.journalFile, 'utf8')
      .split('\n')
      .filter((line) => line.includes(withdrawn.meta.message_id))
  await gateway.send('acme.hub', [withdrawn])
  const mend = breakJournal(other)
  await erase(gateway, withdrawn)
  await eventually(async () => expect(await problemsOf(gateway)).toEqual(['erasure-not-journaled']))
  await Promise.all([gateway.stop(), other.stop()])
  await gateway.resume()
  await eventually(async () => expect(await problemsOf(gateway)).toEqual([]))
  expect(await problemsOf(await other.resume())).toEqual(['erasure-not-journaled'])
  mend()
  await eventually(async () => expect(await problemsOf(other)).toEqual([]))
  expect([linesAt(gateway).length, linesAt(other)]).toEqual([1, linesAt(gateway)])
})
