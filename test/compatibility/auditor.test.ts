// What the verify-chain of 0.2.0 makes of today's exports.

import { expect, test } from 'vitest'
import { audit, ledgerOf } from '../support/audit.js'
import { sleep } from '../support/environment.js'
import { erase } from '../support/erasure.js'
import { single } from '../support/gateway.js'
import { hasHistory, oldRelease } from '../support/old-release.js'
import { hub } from '../support/parties.js'
import { numbered } from '../support/scenario.js'

/** An export up to the present has its own entry, which names an operator. This one ends just before that. */
async function verifyUntilNow(verifyChain, gateway) {
  await sleep(2)
  const until = new Date().toISOString()
  await sleep(2)
  return verifyChain('--keys', gateway.folder.keysDir, await gateway.exportTo(`?until=${until}`))
}

test.skipIf(!hasHistory())('the verify-chain of 0.2.0 passes an export, or says to upgrade', async () => {
  const [gateway, { verifyChain }] = await Promise.all([single(), oldRelease()])
  const verify = () => verifyUntilNow(verifyChain, gateway)
  const sent = numbered(2)
  await gateway.send('acme.hub', sent)
  await gateway.receive('acme.reader', 2)
  await gateway.expectPeer('acme.reader', { backlog: 0 })
  expect(await verify()).toMatchObject({ code: 0 })
  expect((await verify()).stdout).toContain('Upgrade stampgate')

  await erase(gateway, sent[0])
  const { code, stdout, stderr } = await verify()
  expect(code === 0 || /Upgrade stampgate/.test(stdout + stderr), stdout + stderr).toBe(true)
})

test.skipIf(!hasHistory())('the verify-chain of 0.2.0 says to upgrade once a label has a purpose', async () => {
  const label = {
    topics: ['hr.>'],
    classification: 'internal',
    residency: 'EU',
    model_class: 'local-only',
    ttl_seconds: 60,
  }
  const peers = hub('acme.hr', 'DE', { labels: [label] })
  const [gateway, { verifyChain }] = await Promise.all([single({ peers }), oldRelease()])
  const verify = () => verifyUntilNow(verifyChain, gateway)
  await gateway.send('acme.hub', numbered(1))
  await gateway.change(() => Object.assign(label, { purpose: 'Payroll' }))
  expect((await verify()).stdout).toContain('Upgrade stampgate')
  const ledger = await ledgerOf(gateway)
  const labels = ledger.flatMap(({ terms }) => terms?.peers?.find(({ id }) => id === 'acme.hr').labels ?? [])
  expect(labels.map((each) => Object.hasOwn(each, 'purpose') && each.purpose)).toEqual([false, 'Payroll'])
  expect(ledger[0].version).toBe(3)
  expect((await audit([gateway.self], ledger)).status).toBe('passed')
})
