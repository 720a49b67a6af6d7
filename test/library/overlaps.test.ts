import { expect, test } from 'vitest'
import { attempt } from '../../src/base/refusal.js'
import { Trust } from '../../src/chain/trust.js'
import { readConfig } from '../../src/config/schema.js'
import { Setup } from '../../src/config/setup.js'
import { CONNECTORS } from '../../src/connectors/all.js'
import { party } from '../support/parties.js'

const card = (id, vouches_for, myelin_principal) => party(id, 'DE', { vouches_for, myelin_principal }).card
const GATEWAY = { location: 'DE', gateway: true }
const HUB = { location: 'DE' }
const BUS = { location: 'DE', nats: { kind: 'myelin', servers: ['nats://127.0.0.1'] } }

function load(cards, peers = {}, allow_overlap = []) {
  const config = readConfig({ id: cards[0].id, peers, allow_overlap }, CONNECTORS)
  return attempt(() => new Setup(config, new Trust(cards), { keys: [] })).code ?? 'loads'
}

const acme = card('acme.gateway', ['acme.*'])
const globex = card('globex.gateway', ['globex.*'])

test.each([[['*']], [['acme.hub']], [['a*']], [['globex.hub']], [['globex.gateway']]])(
  'a card that vouches for %j does not load, peer or not, unless it is allowed',
  (vouches) => {
    const cards = [acme, globex, card('initech.gateway', ['initech.*', ...vouches])]
    for (const standing of [GATEWAY, HUB, undefined]) {
      const peers = { 'globex.gateway': GATEWAY, ...(standing && { 'initech.gateway': standing }) }
      expect([load(cards, peers), load(cards, peers, ['initech.gateway'])]).toEqual(['overlap', 'loads'])
    }
  },
)

test('a second gateway under our name needs the allowance, and signing hubs need none', () => {
  const cards = [acme, card('acme.edge', ['acme.*'])]
  for (const peers of [{ 'acme.edge': GATEWAY }, {}])
    expect([load(cards, peers), load(cards, peers, ['acme.edge'])]).toEqual(['overlap', 'loads'])
  const hubs = [acme, card('acme.desk'), globex, card('globex.desk', ['globex.desk.*'])]
  expect(load(hubs, { 'acme.desk': HUB, 'globex.desk': { ...HUB, gateway: false }, 'globex.gateway': GATEWAY })).toBe(
    'loads',
  )
})

test("Myelin's cards load at each step of setting up, and a partner cannot claim our agents", () => {
  const own = ['did:mf:hub.acme', 'did:mf:hub.acme2', 'did:mf:agent.acme.a']
  const theirs = ['did:mf:hub.globex', 'did:mf:agent.globex.a']
  const local = [
    card('did:mf:hub.acme-gateway', ['acme.*']),
    ...own.map((id) => card(id, id.includes('hub') ? own : undefined, 'acme')),
  ]
  const remote = (vouches, principal) => [
    card('did:mf:hub.globex-gateway', vouches),
    card(theirs[0], theirs, 'globex'),
    card(theirs[1], undefined, principal),
  ]
  const peers = { [own[0]]: BUS, 'did:mf:hub.globex-gateway': GATEWAY }
  for (const some of [{}, { [own[0]]: BUS }, { [own[0]]: HUB, [own[2]]: HUB }, peers])
    expect(load([...local, ...remote(theirs, 'globex')], some)).toBe('loads')
  expect(load([...local, ...remote([...theirs, own[2]], 'globex')], peers)).toBe('overlap')
  expect(load([...local, ...remote(theirs, 'acme')], peers)).toBe('overlap')
})
