// Witnessing writes entries in proportion to the traffic, and not to the number of partners.
import { expect, onTestFinished, test } from 'vitest'
import { ledgerOf } from '../support/audit.js'
import { eventually, range } from '../support/environment.js'
import { partner, route, TestGateway } from '../support/gateway.js'
import { gatewayParty, hub, unsigned } from '../support/parties.js'

const PARTNERS = 4
const ENVELOPES = 3

/** acme has a route to each partner, under the partner's id as the topic. One clock drives all the gateways. */
async function star(link, partners = PARTNERS) {
  const self = gatewayParty('acme', 'EU')
  const others = await Promise.all(
    range(partners).map((n) => TestGateway.make(gatewayParty(`org${n}`, 'EU'), {}, [self])),
  )
  const acme = await TestGateway.make(
    self,
    {},
    others.map((other) => other.self),
  )
  acme.config = { peers: hub('acme.hub', 'DE'), routes: others.map(({ id }) => route('acme.hub', id, [id])) }
  for (const [n, other] of others.entries()) {
    Object.assign(acme.config.peers, partner(other.self, link === 'push' && { push_to: other.url }))
    other.clock = acme.clock
    other.config = {
      peers: { ...hub(`org${n}.hub`, 'FR'), ...partner(self, link === 'pull' && { pull_from: acme.url }) },
      routes: [route(acme.id, `org${n}.hub`)],
    }
  }
  await Promise.all([acme, ...others].map((gateway) => gateway.start()))
  return { acme, others }
}

test.each(['push', 'pull'])('over %s, a partner without traffic cosigns only every ten minutes', async (link) => {
  const { acme, others } = await star(link)
  const [busy, ...quiet] = others
  const count = async () => (await ledgerOf(acme)).filter(({ type }) => type === 'witnessed').length
  const states = async () => (await acme.admin('status')).witnesses.map(({ state }) => state)
  const roundsUntil = (check) =>
    eventually(
      async () => {
        await check().catch((error) => {
          acme.clock.pass(5000)
          throw error
        })
      },
      20_000,
      100,
    )
  const allCurrent = async () => expect(await states()).toEqual(others.map(() => 'current'))
  const deliver = async (n) => {
    await acme.send('acme.hub', [unsigned(String(n), { topic: busy.id })])
    await acme.expectPeer(busy.id, { delivered: n + 1 })
    await roundsUntil(async () => expect((await states())[0]).toBe('current'))
  }
  await roundsUntil(allCurrent)
  const before = await count()

  for (const n of range(ENVELOPES)) await deliver(n)
  const { witnesses } = await acme.admin('status')
  expect(witnesses.slice(1).map(({ state }) => state)).toEqual(quiet.map(() => 'behind'))

  acme.clock.pass(600_000)
  await roundsUntil(allCurrent)
  // A round can fall between an envelope's admission and its receipt, and then the envelope is cosigned twice.
  expect((await count()) - before).toBeLessThanOrEqual(2 * ENVELOPES + quiet.length)

  await deliver(ENVELOPES)
  for (const dialler of link === 'push' ? [acme] : quiet) await dialler.admin('checkpoints')
  await eventually(allCurrent)
})

test('a dozen partners that are greeted at once cause no warning from Node', async () => {
  const warnings = []
  const record = ({ name }) => warnings.push(name)
  process.on('warning', record)
  onTestFinished(() => process.off('warning', record))
  const { acme, others } = await star('push', 12)
  await acme.stop()
  await acme.resume()
  for (const { id } of others) await acme.expectPeer(id, { state: 'up' })
  expect(warnings).toEqual([])
})
