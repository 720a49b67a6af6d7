// Today's gateway and a partner that runs the real code of 0.2.0.
import { describe, expect, test } from 'vitest'
import { ledgerOf } from '../support/audit.js'
import { echoService, serviceAt, unstartedCallers } from '../support/calls.js'
import { eventually, verifyChain } from '../support/environment.js'
import { erase, expectHolders, traceOf } from '../support/erasure.js'
import { unstartedPair } from '../support/gateway.js'
import { hasHistory, oldRelease } from '../support/old-release.js'
import { backUpSender, eraseAfterBackup } from '../support/recovery.js'
import { auditClean, numbered, numbersIn } from '../support/scenario.js'
import { witnessed } from '../support/witnessing.js'

/** Starts both gateways on one clock. The one that `old` names runs 0.2.0. */
async function start({ acme, globex }, old) {
  const gateways = { acme, globex }
  gateways[old].release = await oldRelease()
  globex.clock = acme.clock
  await Promise.all([acme.start(), globex.start()])
  return gateways
}

/** Moves the clock on until the partner has cosigned the restored ledger. The steps are small, so that no request times out. */
function untilRecovered(restored, partner) {
  const { clock } = restored
  const before = clock.now()
  return eventually(async () => {
    clock.pass(1000)
    const { witnesses, peers } = await restored.admin('status')
    expect(Date.parse(witnesses[0].cosigned_at)).toBeGreaterThan(before)
    expect(peers.find(({ id }) => id === partner.id).awaited_after_restore).toBeUndefined()
  })
}

describe.skipIf(!hasHistory()).each(['push', 'pull'])('acme sends to globex over %s,', (link) => {
  const mixedPair = async (old) => start(await unstartedPair({ link }), old)

  async function witnessEachOther({ acme, globex }) {
    const dialler = link === 'push' ? acme : globex
    await witnessed(acme, globex, dialler)
    await witnessed(globex, acme, dialler)
  }

  describe.each(['acme', 'globex'])('%s runs 0.2.0,', (old) => {
    test('and envelopes, erasures and checkpoints pass, which verify-chain confirms', async () => {
      const { acme, globex } = await mixedPair(old)
      const sent = numbered(3)
      await acme.send('acme.hub', sent)
      await acme.expectPeer(globex.id, { delivered: 3 })
      await erase(acme, sent[1])
      await expectHolders(acme, sent[1], [{ peer: globex.id, state: 'confirmed' }])
      expect(numbersIn(await globex.receive('globex.hub', 2))).toEqual([0, 2])
      await globex.expectPeer('globex.hub', { backlog: 0 })
      await witnessEachOther({ acme, globex })

      const args = ['--keys', acme.folder.keysDir, await acme.exportTo(), await globex.exportTo()]
      const { code, stdout, stderr } = await verifyChain(...args)
      expect(code, stdout + stderr).toBe(0)
    })

    test('and a call runs once and is answered', async () => {
      const service = await echoService((_, body, response) => response.writeHead(201, { etag: '"1"' }).end(body))
      const callers = await unstartedCallers(serviceAt(service.url), { dials: link === 'push' ? 'acme' : 'globex' })
      const { acme, globex } = await start(callers, old)
      if (link === 'pull') await acme.expectPeer(globex.id, { sockets: 1 })
      const init = { method: 'POST', body: 'ten', headers: { 'content-type': 'text/plain' } }
      const { status, headers, body } = await callers.ask('pricing/quote?sku=1', init)
      expect([status, headers.get('etag'), body]).toEqual([201, '"1"', 'ten'])
      expect(service.requests).toMatchObject([{ method: 'POST', url: '/quote?sku=1' }])
      await auditClean(acme, globex)
    })

    test('and a restored globex is sent the erasure and the envelope that it has lost', async () => {
      const { acme, globex } = await mixedPair(old)
      const { sent, restore } = await eraseAfterBackup({ acme, globex }, globex)
      await acme.send('acme.hub', numbered(1, 3))
      await acme.expectPeer(globex.id, { delivered: 4 })
      await witnessEachOther({ acme, globex })
      await acme.stop()
      await restore()
      if (old === 'acme') await globex.expectPeer('globex.hub', { parked_by_code: { recovering: 3 } })

      await acme.resume()
      await untilRecovered(globex, acme)
      // 0.2.0 does not hold restored envelopes back, so there the hub must not read before the erasure has come.
      if (old === 'globex') await eventually(async () => expect((await traceOf(globex, sent[1])).erasure).toBeDefined())
      expect(numbersIn(await globex.receive('globex.hub', 3))).toEqual([0, 2, 3])
      await witnessEachOther({ acme, globex })
      await auditClean(acme, globex)
    })

    test('and a restored acme stops waiting, sends again, and is cosigned', async () => {
      const { acme, globex } = await mixedPair(old)
      const { sent, restore } = await backUpSender({ acme, globex })
      await acme.send('acme.hub', numbered(1, 2))
      await acme.expectPeer(globex.id, { delivered: 3 })
      await witnessEachOther({ acme, globex })
      await restore()

      await untilRecovered(acme, globex)
      await acme.send('acme.hub', numbered(1, 3))
      expect(numbersIn(await acme.receive('acme.reader', 3))).toEqual([0, 1, 3])
      expect(numbersIn(await globex.receive('globex.hub', 4))).toEqual([0, 1, 2, 3])
      await erase(acme, sent[0])
      await eventually(async () => expect((await traceOf(globex, sent[0])).erasure?.by).toBe(acme.id))
      await witnessEachOther({ acme, globex })
      expect((await ledgerOf(acme)).filter(({ type }) => type === 'restored')).toHaveLength(1)
      await auditClean(acme, globex)
    })
  })
})
