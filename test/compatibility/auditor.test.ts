// What the verify-chain of 0.2.0 makes of today's exports.

import { expect, test } from 'vitest'
import { audit, ledgerOf } from '../support/audit.js'
import { erase } from '../support/erasure.js'
import { single } from '../support/gateway.js'
import { hasHistory, markPeriod, oldRelease } from '../support/old-release.js'
import { hub } from '../support/parties.js'
import { numbered } from '../support/scenario.js'

test.skipIf(!hasHistory())('the verify-chain of 0.2.0 passes an export, or says to upgrade', async () => {
  const [gateway, { verifyChain }] = await Promise.all([single(), oldRelease()])
  const sent = numbered(2)
  await gateway.send('acme.hub', sent)
  await gateway.receive('acme.reader', 2)
  await gateway.expectPeer('acme.reader', { backlog: 0 })
  const plain = await markPeriod(verifyChain, gateway)
  await erase(gateway, sent[0])
  const erased = await markPeriod(verifyChain, gateway)
  expect(await plain()).toMatchObject({ code: 0 })
  expect((await erased()).stdout).toContain('Upgrade stampgate')
})

test.skipIf(!hasHistory())('the verify-chain of 0.2.0 says to upgrade only once a label has a purpose', async () => {
  const label = {
    topics: ['hr.>'],
    classification: 'internal',
    residency: 'EU',
    model_class: 'local-only',
    ttl_seconds: 60,
  }
  const peers = hub('acme.hr', 'DE', { labels: [label] })
  const [gateway, { verifyChain }] = await Promise.all([single({ peers }), oldRelease()])
  await gateway.admin('checkpoints')
  const plain = await markPeriod(verifyChain, gateway)
  await gateway.change(() => Object.assign(label, { purpose: 'Payroll' }))
  await gateway.post('acme.hub', 'not an envelope')
  const purposed = await markPeriod(verifyChain, gateway)
  expect(await plain()).toMatchObject({ code: 0 })
  expect((await purposed()).stdout).toContain('Upgrade stampgate')
  const ledger = await ledgerOf(gateway)
  const labels = ledger.flatMap(({ terms }) => terms?.peers?.find(({ id }) => id === 'acme.hr').labels ?? [])
  expect(labels.map((each) => Object.hasOwn(each, 'purpose') && each.purpose)).toEqual([false, 'Payroll'])
  expect(ledger[0].version).toBe(3)
  expect((await audit([gateway.self], ledger)).status).toBe('passed')
})
