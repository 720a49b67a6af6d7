// What the verify-chain of 0.2.0 makes of today's exports.
import { expect, test } from 'vitest'
import { erase } from '../support/erasure.js'
import { single } from '../support/gateway.js'
import { hasHistory, oldRelease } from '../support/old-release.js'
import { numbered } from '../support/scenario.js'

test.skipIf(!hasHistory())('the verify-chain of 0.2.0 passes an export, or says to upgrade', async () => {
  const [gateway, { verifyChain }] = await Promise.all([single(), oldRelease()])
  const verify = async () => verifyChain('--keys', gateway.folder.keysDir, await gateway.exportTo())
  const sent = numbered(2)
  await gateway.send('acme.hub', sent)
  await gateway.receive('acme.reader', 2)
  await gateway.expectPeer('acme.reader', { backlog: 0 })
  expect(await verify()).toMatchObject({ code: 0 })

  await erase(gateway, sent[0])
  const { code, stdout, stderr } = await verify()
  expect(code === 0 || /Upgrade stampgate/.test(stdout + stderr), stdout + stderr).toBe(true)
})
