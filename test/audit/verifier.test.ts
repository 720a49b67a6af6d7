import { expect, test } from 'vitest'
import { Trust } from '../../src/chain/trust.js'
import { verifyChain } from '../../src/chain/verify.js'
import { openStamped } from '../../src/envelope/stamped/signing.js'
import { gatewayParty, party, stamped, unsigned } from '../support/parties.js'

const HOUR = 3_600_000
const inAnHour = new Date(Date.now() + HOUR).toISOString()
const claiming = (id, vouches_for, key) => party(id, 'DE', { vouches_for, ...key })
const trustIn = (...parties) => new Trust(parties.map(({ card }) => card))

const acme = gatewayParty('acme', 'DE')
const bridge = claiming('bridge.gateway', ['acme.hub', 'globex.hub'])
const greedy = claiming('globex.gateway', ['globex.*', 'acme.*'])

test.each([
  ['a stranger, for a hub that its own gateway speaks for', greedy, [acme], 'untrusted-hub'],
  ['a stranger that names the hub exactly', bridge, [acme], 'untrusted-hub'],
  ['its own gateway, for a hub that has a key', acme, [party('acme.hub', 'DE')], 'untrusted-hub'],
  ['its own gateway, before the hub had a key', acme, [party('acme.hub', 'DE', { not_before: inAnHour })], undefined],
  ['its own gateway, whatever a stranger claims', acme, [greedy], undefined],
  ['a second gateway of the organisation', claiming('acme.backup', ['acme.*']), [acme], undefined],
  ["the organisation's Myelin gateway", claiming('did:mf:hub.acme-gateway', ['acme.*']), [acme], undefined],
  ['a shared gateway', bridge, [party('acme.desk', 'DE'), claiming('globex.gateway', ['globex.eu.*'])], undefined],
  ['a shared gateway that the card names', bridge, [claiming('acme.gateway', ['acme.*', bridge.id])], undefined],
  [
    'a shared gateway, before there was another',
    bridge,
    [claiming(acme.id, ['acme.*'], { not_before: inAnHour })],
    undefined,
  ],
])('signing for acme.hub: %s', (_, signer, others, code) => {
  const envelope = stamped(unsigned(), signer, signer, { vouched: { id: 'acme.hub', location: 'DE' } })
  expect(verifyChain(openStamped(envelope), trustIn(signer, ...others)).fault?.code).toBe(code)
})

test('a chain is only late if it has faults and all are of time, and a skew gives both times', () => {
  const hub = party('acme.hub', 'DE')
  const now = Date.now()
  const receiver = { id: acme.id, now, sender: hub.id, senderIsGateway: false, forwards: true }
  const verdictOn = (at, more) =>
    verifyChain(openStamped(stamped(unsigned(), hub, acme, { at })), trustIn(hub), {
      receiver: { ...receiver, ...more },
    })
  expect(verdictOn(now)).toMatchObject({ fault: undefined, onlyLate: false })
  expect(verdictOn(now, { now: now + 2 * HOUR })).toMatchObject({ fault: { code: 'expired' }, onlyLate: true })
  expect(verdictOn(now, { now: now + 2 * HOUR, location: 'US' }).onlyLate).toBe(false)
  for (const at of [now - HOUR / 2, now + HOUR / 2])
    expect(verdictOn(at).fault.message).toMatch(new RegExp(`${new Date(at).toISOString()}, over 300 s .* \\d{4}-.*Z`))
})
