// The real client of 0.2.0 at today's gateway, and today's client at a real gateway of 0.2.0.
import { describe, expect, test } from 'vitest'
import { eventually } from '../support/environment.js'
import { expectHolders } from '../support/erasure.js'
import { hasHistory, oldRelease } from '../support/old-release.js'
import { THIS_RELEASE } from '../support/runtimes.js'
import { auditClean } from '../support/scenario.js'
import { answering, decoded, draft, firstOf, HANDLING, sealingHubs } from '../support/sealing.js'

describe.skipIf(!hasHistory()).each([
  ['the gateway', { gateway: 'old', desk: 'new', risk: 'new' }],
  ['the sender', { gateway: 'new', desk: 'old', risk: 'new' }],
  ['the receiver', { gateway: 'new', desk: 'new', risk: 'old' }],
])('%s runs 0.2.0,', (_, runs) => {
  async function mixedHubs() {
    const releases = { old: await oldRelease(), new: THIS_RELEASE }
    const { gateway, settingsOf, ...hubs } = await sealingHubs('node', releases[runs.gateway])
    const clientOf = (name) => new releases[runs[name]].library.Client(settingsOf(hubs[name]))
    return { gateway, desk: clientOf('desk'), risk: clientOf('risk') }
  }

  test('and plain and sealed envelopes arrive, and the receiver is told when one is erased', async () => {
    const { gateway, desk, risk } = await mixedHubs()
    const plain = await desk.publish(draft('plain', { attributes: { envelope: '{"}' } }))
    const sealed = await desk.publish(draft('sealed', { sealFor: ['acme.risk'] }))
    expect(await desk.publish(sealed.envelope)).toMatchObject({ status: 'duplicate', digest: sealed.digest })

    const [received, notices] = [[], []]
    const subscription = risk.subscribe({ name: 'books', onErased: (notice) => void notices.push(notice) })
    const reading = (async () => {
      for await (const { digest, payload, sealedFor } of subscription)
        received.push([digest, decoded(payload), sealedFor])
    })()
    await gateway.expectPeer('acme.risk', { delivered: 2 })
    expect(received).toEqual([
      [plain.digest, 'plain', undefined],
      [sealed.digest, 'sealed', ['acme.risk']],
    ])
    await desk.erase(sealed.digest)
    await eventually(() => expect(notices).toMatchObject([{ digest: sealed.digest, topic: 'deals.bid' }]))
    await expectHolders(gateway, sealed.envelope, [{ peer: 'acme.risk', state: 'told' }])
    await subscription.close()
    await reading

    await desk.publish(draft('later'))
    expect(decoded((await firstOf(risk, { name: 'books' })).payload)).toBe('later')
    await auditClean(gateway)
  })

  test.each([
    ['plain', undefined],
    ['sealed', ['acme.risk']],
  ])('and a %s call is answered', async (_, sealFor) => {
    const { gateway, desk, risk } = await mixedHubs()
    const { asked } = await answering(risk, ({ reply }) => reply({ status: 201, headers: { etag: '"1"' }, body: '42' }))
    const options = { body: 'ten', headers: { 'x-desk': 'rates' }, sovereignty: HANDLING, sealFor }
    const response = await desk.call('pricing/quote?sku=1', options)
    expect([response.status, response.headers.get('etag'), await response.text()]).toEqual([201, '"1"', '42'])
    const { request, payload, sealedFor } = await asked
    expect([decoded(payload), sealedFor]).toEqual(['ten', sealFor])
    expect(request).toMatchObject({ method: 'POST', path: '/quote', query: 'sku=1' })
    await auditClean(gateway)
  })

  test('and a refusal keeps its code', async () => {
    const { desk } = await mixedHubs()
    await expect(desk.publish(draft('lost', { topic: 'nowhere' }))).rejects.toMatchObject({ code: 'no-route' })
  })
})
