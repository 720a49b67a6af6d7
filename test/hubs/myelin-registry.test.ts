import { expect, test } from 'vitest'
import { cardsFromRegistry, importedCard } from '../../src/config/myelin-registry.js'
import { Trust, verify } from '../../src/index.js'
import { myelin, party } from '../support/parties.js'

const FLAGS = { location: 'DE', principal: 'acme' }
const entry = ({ id, publicKey }, more) => ({ id, public_key: publicKey, network: 'acme', ...more })
const [hub, echo] = [party('did:mf:hub.acme', 'DE'), party('did:mf:echo', 'DE')]
const cardOf = (signer, flags) =>
  cardsFromRegistry({ version: 2, identities: [entry(signer)] }, { ...FLAGS, ...flags })[0]

test('version 1 is read, and is_hub makes a trusted hub', () => {
  const principals = [entry(echo), entry(hub, { is_hub: true })]
  expect(
    cardsFromRegistry({ version: 1, principals, trusted_hubs: [] }, FLAGS).map((card) => card.vouches_for),
  ).toEqual([[echo.id, hub.id], undefined])
  expect(() => cardsFromRegistry({ version: 1, principals, identities: [] }, FLAGS)).toThrow('not both')
})

test('of several networks, only those that are named speak for the principal', () => {
  const registry = { version: 2, identities: [entry(hub, { is_hub: true }), entry(echo, { network: 'globex' })] }
  const reach = (network) =>
    cardsFromRegistry(registry, { ...FLAGS, network }).map((card) => card.vouches_for ?? card.id)
  expect(() => reach()).toThrow('"acme", "globex"')
  expect(() => reach('acme,globx')).toThrow('globx')
  expect([reach('acme'), reach('acme, globex')]).toEqual([[[hub.id]], [[hub.id, echo.id], echo.id]])
})

test('a new key verifies what waited for it, and the old one its history but nothing later', () => {
  const [rekeyed, now] = [party(echo.id, 'DE'), Date.now()]
  const card = importedCard(cardOf(echo), cardOf(rekeyed), now)
  const passes = (signer, at) => verify(JSON.stringify(myelin(signer, { at })), new Trust([card])).ok
  const hour = 3_600_000
  expect([passes(echo, now - hour), passes(rekeyed, now - hour), passes(echo, now + hour)]).toEqual([true, true, false])
  expect(importedCard(card, cardOf(rekeyed), now + hour)).toEqual(card)
  expect(() => importedCard(card, cardOf(echo), now)).toThrow('newest registry')
  expect(() => importedCard(card, cardOf(rekeyed, { location: 'US' }), now)).toThrow('another location')
  expect(() => importedCard(card, cardOf(party(echo.id, 'DE'), { principal: 'globex' }), now)).toThrow('--principal')
})

test('a hub goes on vouching for an identity that has left its registry', () => {
  const hubCard = (identities) => cardsFromRegistry({ version: 2, identities, trusted_hubs: [hub.id] }, FLAGS)[0]
  expect(importedCard(hubCard([entry(hub), entry(echo)]), hubCard([entry(hub)]), 0).vouches_for).toContain(echo.id)
})
