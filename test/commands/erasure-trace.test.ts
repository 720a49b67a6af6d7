import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { derive } from '../../src/envelope/stamped/compose.js'
import { audit, ledgerOf } from '../support/audit.js'
import { eventually, jsonLines, scratch, stampgate, verifyChain } from '../support/environment.js'
import { ADMIN_TOKEN, pair } from '../support/gateway.js'
import { unsigned } from '../support/parties.js'
import { auditClean } from '../support/scenario.js'

test('the trace, its proof, the console and the audit follow an erasure from pending to confirmed', async () => {
  const { acme, globex } = await pair()
  const sent = ['first', 'second'].map((message_id) => unsigned('', { meta: { message_id } }))
  await acme.send('acme.hub', sent)
  const [received] = await globex.receive('globex.hub', 2)
  const child = derive(received, { topic: 'scored' })
  child.meta.message_id = '<b>child'
  await acme.send('acme.hub', [child])
  await globex.receive('globex.hub', 3)
  const trace = (...flags) => stampgate(acme.folder.dir, 'trace', 'first', ...flags)

  await globex.stop()
  for (const { meta } of sent) await acme.admin(`erase?message_id=${meta.message_id}`, { method: 'POST' })
  expect((await trace()).stdout).toMatch(
    /erasure asked by someone with the shared admin token at acme.gateway at .*\n +globex.gateway: pending\n +known derivatives.*\n +<b>child on scored/,
  )
  await globex.resume()
  await acme.expectPeer(globex.id, { erasures_pending: 0 })
  await eventually(async () => expect((await auditClean(acme, globex)).answers).toEqual(['yes', 'yes', 'yes']))

  const page = await fetch(`${acme.url}/console/traces?message_id=first`, {
    headers: { authorization: `Bearer ${ADMIN_TOKEN}` },
  })
  expect(await page.text()).toMatch(/globex.gateway: confirmed, with its signature.*&lt;b&gt;child on scored/s)

  const file = join(scratch(), 'proof.json')
  await trace('--proof', file)
  const { code, stdout } = await verifyChain('--keys', join(acme.folder.dir, 'keys'), file)
  expect([code, stdout]).toEqual([
    0,
    expect.stringMatching(/globex.gateway \(\w+\) signed that it has not held this content/),
  ])

  const [proof] = jsonLines(readFileSync(file, 'utf8'))
  const parties = [acme.self, globex.self]
  const ledgers = [await ledgerOf(acme), await ledgerOf(globex)]
  expect((await audit(parties, [proof], ...ledgers)).answers).toEqual(['yes', 'yes', 'yes'])
  const { confirmation: other } = ledgers[0].find(
    ({ confirmation }) => confirmation && confirmation.digest !== proof.digest,
  )
  for (const confirmation of [other, { ...other, digest: proof.digest }])
    expect((await audit(parties, [{ ...proof, confirmations: [confirmation] }])).faults).toEqual([
      'confirmation-invalid',
    ])
})
