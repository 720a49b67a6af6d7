import { describe, expect, inject, onTestFinished, test } from 'vitest'
import { hasVectors, vectors } from '../support/environment.js'
import { TestGateway, unstartedPair } from '../support/gateway.js'
import { hub, POLICY, party } from '../support/parties.js'
import { bundleForWorkerd, miniflare } from '../support/runtimes.js'
import { runVectors } from '../support/vector-runner.js'
import { stampVectors } from '../support/vectors.js'

async function inWorkerd(input) {
  const script = `import { runVectors } from './test/support/vector-runner.js'
    export default { fetch: async (request) => Response.json(runVectors(await request.json())) }`
  const worker = miniflare(bundleForWorkerd(script))
  onTestFinished(() => worker.dispose())
  return (await fetch(await worker.ready, { method: 'POST', body: JSON.stringify(input) })).json()
}

describe.skipIf(!hasVectors())('outside vectors', () => {
  test("the stamp and Ed25519 vectors give the stated results on this runtime's primitives", async () => {
    const { input, expected } = stampVectors()
    expect(inject('runtime') === 'workerd' ? await inWorkerd(input) : runVectors(input)).toMatchObject(expected)
  })

  test('a gateway refuses each bad case with the stated code, and reads each good one to its digest', async () => {
    const { cards, cases } = vectors('stamped-envelopes.json')
    const gateway = await TestGateway.start(
      party('judge.gateway', 'EU'),
      { peers: hub('outsider', 'DE') },
      cards.map((card) => ({ card })),
    )
    const { body } = await gateway.post(
      'outsider',
      cases.map(({ json }) => json),
    )
    expect(body.results).toMatchObject(
      cases.map(({ expect: { ok, authentic: _, ...stated } }) => (ok ? { ...stated, code: 'wrong-sender' } : stated)),
    )
  })

  test('each Meridian envelope crosses two gateways with every field intact', async () => {
    const { acme, globex } = await unstartedPair()
    acme.config.peers['acme.hub'].labels = [{ topics: ['platform.>'], ...POLICY, ttl_seconds: 4_294_967_295 }]
    await Promise.all([acme.start(), globex.start()])
    const cases = vectors('meridian-envelopes.json')
    for (const { base64 } of cases)
      expect((await acme.post('acme.hub', Buffer.from(base64, 'base64'))).status).toBe(200)

    const wire = (fields) => Buffer.from(fields.map(({ hex }) => hex).join(''), 'hex').toString('base64') || undefined
    for (const [index, envelope] of (await globex.receive('globex.hub', cases.length)).entries()) {
      const { meta, payload_type, payload_base64, unknown_fields } = cases[index].expect
      const written = Object.entries(meta).filter(([, value]) => value && value.length !== 0)
      expect(envelope.meta).toEqual({ ...Object.fromEntries(written), unknown_fields: wire(unknown_fields.meta) })
      expect([envelope.payload_type, envelope.payload ?? '', envelope.unknown_fields]).toEqual([
        payload_type,
        payload_base64,
        wire(unknown_fields.envelope),
      ])
    }
  })
})
