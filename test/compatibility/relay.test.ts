// Three gateways in a row, of which one runs the real code of 0.2.0.
import { describe, expect, test } from 'vitest'
import { erase, expectHolders, traceOf } from '../support/erasure.js'
import { partner, route, TestGateway, unstartedPair } from '../support/gateway.js'
import { hasHistory, oldRelease } from '../support/old-release.js'
import { gatewayParty, hub, unsigned } from '../support/parties.js'
import { auditClean } from '../support/scenario.js'
import { copyStore } from '../support/witnessing.js'

/** acme.hub sends to initech.hub through acme, globex and initech. */
async function row(old) {
  const { acme, globex } = await unstartedPair()
  const initech = await TestGateway.make(gatewayParty('initech', 'EU'), {}, [acme.self, globex.self])
  for (const { parties } of [acme, globex]) parties.push(initech.self)
  Object.assign(globex.config.peers, partner(initech.self, { push_to: initech.url }))
  globex.config.routes = [route(acme.id, initech.id)]
  initech.config = {
    peers: { ...hub('initech.hub', 'FR'), ...partner(globex.self) },
    routes: [route(globex.id, 'initech.hub', ['>'], ['acme.*'])],
  }
  const gateways = { acme, globex, initech }
  gateways[old].release = await oldRelease()
  for (const gateway of [initech, globex, acme]) await gateway.start()
  return gateways
}

async function relayed({ acme, globex, initech }) {
  const envelope = unsigned()
  await acme.send('acme.hub', [envelope])
  await globex.expectPeer(initech.id, { delivered: 1 })
  return envelope
}

const confirmedBy = (globex, initech) => [
  { peer: globex.id, state: 'confirmed' },
  { peer: initech.id, state: 'confirmed', via: globex.id },
]

describe.skipIf(!hasHistory())('an erasure', () => {
  test.each(['acme', 'globex', 'initech'])('is confirmed along the row when %s runs 0.2.0', async (old) => {
    const { acme, globex, initech } = await row(old)
    const envelope = await relayed({ acme, globex, initech })
    await erase(acme, envelope)
    await expectHolders(acme, envelope, confirmedBy(globex, initech))
    await auditClean(acme, globex, initech)
  })

  describe('of an envelope that a restored globex has forgotten', () => {
    async function erasedAfterLoss(old) {
      const { acme, globex, initech } = await row(old)
      const putBack = await copyStore(globex)
      await globex.resume()
      const envelope = await relayed({ acme, globex, initech })
      await globex.stop()
      await erase(acme, envelope)
      await putBack()
      await globex.resume()
      return { acme, globex, initech, envelope }
    }

    test('is passed on and confirmed for an acme on 0.2.0', async () => {
      const { acme, globex, initech, envelope } = await erasedAfterLoss('acme')
      await expectHolders(acme, envelope, confirmedBy(globex, initech))
      expect((await traceOf(initech, envelope)).erased_at).toBeDefined()
    })

    test('shows an initech on 0.2.0 as unable to confirm', async () => {
      const { globex, initech } = await erasedAfterLoss('initech')
      await globex.expectPeer(initech.id, { erasures_pending: 0, erasures_unconfirmed: 1 })
    })
  })
})
