// The rules by which gateways, clients and audits take signed cards.
import { expect, test } from 'vitest'
import { attempt } from '../../src/base/refusal.js'
import { isoTime } from '../../src/base/time.js'
import { textToSign } from '../../src/chain/document.js'
import { follow } from '../../src/chain/following.js'
import { Holdings } from '../../src/chain/holdings.js'
import { rootEntry } from '../../src/chain/roots.js'
import { generateKey } from '../../src/chain/signer.js'
import { Trust } from '../../src/chain/trust.js'
import { vouchingProblem } from '../../src/chain/vouching.js'
import { CardSource } from '../../src/client/card-source.js'
import { generateAgeKey } from '../../src/envelope/age.js'
import { verify } from '../../src/index.js'
import { draftCards } from '../../src/node/root.js'
import { dice, range } from '../support/environment.js'
import { gatewayParty, party, stamped, unsigned } from '../support/parties.js'

const NOW = Date.parse('2027-01-01T00:00:00Z')
const root = generateKey()
const gateway = gatewayParty('acme', 'DE')
const [first] = gateway.card.keys
const cardWith = (...keys) => ({ ...gateway.card, keys: [rootEntry(root.publicKey, 'DE'), ...keys] })

function signedBy(key, number, ...cards) {
  const draft = { ...draftCards(cards, undefined, key.publicKey), version: number }
  return { ...draft, signature: key.sign(textToSign(draft)) }
}

const version = (number, ...cards) => signedBy(root, number, ...cards)
const revoked = { ...first, revoked_at: isoTime(NOW) }
const rivalRoot = generateKey()
const rivalWith = (...keys) => ({
  id: 'rival.gateway',
  keys: [rootEntry(rivalRoot.publicKey, 'DE'), ...keys],
  vouches_for: ['rival.*'],
})

function followed(pinned, documents, bounds) {
  const holdings = new Holdings(new Trust(pinned))
  for (const document of documents) holdings.take(document, NOW)
  return follow(holdings, bounds)
}

test('in whatever order versions come, no key is dropped, no revocation is undone, and no end moves into the past', () => {
  const pool = [first, ...range(3).map(() => party('any', 'DE').card.keys[0])]
  for (const seed of range(40)) {
    const { below, some, pick } = dice(seed)
    const holdings = new Holdings(new Trust([cardWith(first)]))
    const date = () => pick([undefined, undefined, isoTime(NOW + (below(20) - 10) * 1000)])
    let [before, highest] = [holdings.pinned, 0]
    for (const step of range(6)) {
      const keys = some(pool, 0.6).map((key) =>
        JSON.parse(JSON.stringify({ ...key, not_after: date(), revoked_at: date() })),
      )
      const [number, now] = [1 + below(8), NOW + step]
      expect(attempt(() => holdings.take(version(number, cardWith(...keys)), now)) === true).toBe(number > highest)
      highest = Math.max(highest, number)
      const { trust } = follow(holdings)
      for (const old of before.keys(gateway.id)) {
        const key = trust.key(gateway.id, old.id)
        expect(key.revokedAt ?? Infinity).toBeLessThanOrEqual(old.revokedAt ?? Infinity)
        expect(key.notAfter).toBeLessThanOrEqual(old.notAfter)
        expect(key.notAfter).toBeGreaterThanOrEqual(Math.min(old.notAfter, now))
      }
      before = trust
    }
  }
})

test('a root signs no stamp', () => {
  const trust = new Trust([cardWith(first)])
  const by = (key) =>
    verify(stamped(unsigned(), { ...key, id: gateway.id, location: 'DE' }, party('globex.gateway', 'FR')), trust)
  expect([by(gateway).ok, by(root).code]).toEqual([true, 'unknown-key'])
})

test("a hub's backdated key does not void the stamps that were made for it before the key arrived", () => {
  const { trust } = followed([cardWith(first)], [version(1, cardWith(first), party('acme.desk', 'DE').card)])
  const problemAt = (at) => vouchingProblem({ identity: 'acme.desk', keyId: gateway.keyId, at }, gateway.id, trust)
  expect([problemAt(NOW - 1), problemAt(NOW)]).toEqual([undefined, expect.stringContaining('had a key of its own')])
})

test('nobody takes an age key from a signed version, and a client adds no key to a card that has one', async () => {
  const sealing = async (id) => party(id, 'DE', { age_recipient: (await generateAgeKey()).recipient }).card
  const [desk, spy, fresh] = [await sealing('acme.desk'), await sealing('acme.desk'), await sealing('acme.new')]
  const ended = { ...desk.keys[0], revoked_at: isoTime(NOW) }
  const documents = [version(1, cardWith(first), { ...desk, keys: [ended, ...spy.keys] }, fresh)]
  const keysFor = (bounds) => {
    const { trust } = followed([cardWith(first), desk], documents, bounds)
    return ['acme.desk', 'acme.new'].flatMap((id) => trust.keys(id).map((key) => [key.ageRecipient, key.revokedAt]))
  }
  const [known, plain] = [
    [ended.age_recipient, NOW],
    [undefined, undefined],
  ]
  expect([keysFor({}), keysFor({ guardsSealing: true })]).toEqual([
    [known, plain, plain],
    [known, plain],
  ])
})

test("a root cannot change another organisation's card, another gateway's, or claim another's principal", () => {
  const globex = party('globex.hub', 'FR', { myelin_principal: 'globex' }).card
  const edge = { id: 'acme.edge', keys: [rootEntry(generateKey().publicKey, 'DE')] }
  const claims = [
    party('globex.hub', 'FR').card,
    party('acme.edge', 'DE').card,
    party('acme.bus', 'DE', { myelin_principal: 'globex' }).card,
  ]
  const pinned = [cardWith(first), globex, edge]
  const { trust, leftOut } = followed(pinned, [version(1, { ...cardWith(first), vouches_for: ['*'] }, ...claims)])
  expect([trust.cards, leftOut.map(({ code }) => code)]).toEqual([pinned, ['untrusted-hub', 'overlap']])
})

test("a partner that names another's root as its own does not hold back that other's versions", () => {
  const [sender, receiver] = range(2).map(() => new Holdings(new Trust([cardWith(first), rivalWith()])))
  const revocation = version(2, cardWith(revoked))
  sender.take(revocation, NOW)
  receiver.take(signedBy(rivalRoot, 1000, rivalWith(rootEntry(root.publicKey, 'DE'))), NOW)
  expect(sender.lackedBy(receiver.have)).toEqual([revocation])
})

test("a partner that lists another's key as revoked does not revoke it at a client", async () => {
  const source = new CardSource([cardWith(first), rivalWith()], undefined, async () => [
    signedBy(rivalRoot, 1, rivalWith(revoked)),
  ])
  await source.reload()
  const isWithdrawn = (id) => source.trust.isWithdrawn(id, gateway.keyId)
  expect([source.trust.keys('rival.gateway').length, isWithdrawn(gateway.id)]).toEqual([1, false])
})

test('confirming the root that is already followed, from an older card file, undoes no revocation', () => {
  const next = generateKey()
  const handedOver = (key) => {
    const [old, ...keys] = cardWith(key).keys
    return { ...gateway.card, keys: [rootEntry(next.publicKey, 'DE'), { ...old, revoked_at: isoTime(NOW) }, ...keys] }
  }
  const holdings = new Holdings(new Trust([cardWith(first)]))
  holdings.take(version(2, handedOver(first)), NOW)
  holdings.take(signedBy(next, 4, handedOver(revoked)), NOW)
  const confirmed = new Holdings(new Trust([handedOver(first)]), undefined, holdings.all)
  expect(follow(confirmed).trust.isWithdrawn(gateway.id, gateway.keyId)).toBe(true)
})

test('a card that is left out still revokes its keys', () => {
  const globex = party('globex.hub', 'FR', { myelin_principal: 'globex' }).card
  const claim = party('any', 'DE', { myelin_principal: 'globex' }).card.keys[0]
  const { trust, leftOut } = followed([cardWith(first), globex], [version(1, cardWith(revoked, claim))])
  expect([trust.keys(gateway.id).map((key) => key.revokedAt), leftOut[0].code]).toEqual([[NOW], 'overlap'])
})

test("a member cannot claim a principal that came in another member's signed cards, whichever came first", () => {
  const bus = (id) => party(id, 'DE', { myelin_principal: 'acme' }).card
  const documents = [
    version(1, cardWith(first), bus('acme.bus')),
    signedBy(rivalRoot, 1, rivalWith(), bus('rival.bus')),
  ]
  for (const order of [documents, documents.toReversed()]) {
    const { trust } = followed([cardWith(), rivalWith()], order)
    expect(['acme.bus', 'rival.bus'].filter((id) => trust.card(id))).toEqual(['acme.bus'])
  }
})
