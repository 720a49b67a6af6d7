import fc from 'fast-check'
import { expect, test } from 'vitest'
import { attempt } from '../../src/base/refusal.js'
import { Client, createEnvelope, decide, derive, digestOf, isInside, stamp } from '../../src/index.js'
import { CLASSIFICATIONS, MODEL_CLASSES, MODELS } from '../../src/sovereignty/policy.js'
import { party, stamped, unsigned } from '../support/parties.js'

const signer = party('acme.hub', 'DE')
const signed = (policy) => stamped(unsigned('x', policy), signer, signer)
const codes = (decision) => Object.values(decision).map(({ code }) => code)

test.each([
  ['DE', 'EU', true],
  ['EU', 'EEA', true],
  ['NO', 'EEA', true],
  ['NO', 'EU', false],
  ['EU', 'DE', false],
  ['EEA', 'EU', false],
  ['CH', 'EEA', false],
  ['GB', 'EU', false],
  ['any', 'EEA', false],
  ['any', 'any', true],
])('%s inside %s is %s', (inner, outer, inside) => {
  expect(isInside(inner, outer)).toBe(inside)
})

test('one call answers whether to see, forward, store and show to a model', () => {
  const envelope = unsigned('x', { model_class: 'local-only' })
  const me = { location: 'de', clearance: 'internal' }
  const decision = decide(envelope, me, { to: { location: 'US', clearance: 'restricted', model: 'none' } })
  expect(codes(decision)).toEqual([undefined, 'residency-violation', undefined, 'model-class-violation'])
  expect(decision.store.reason).toMatch(/kept in DE until 20/)
  expect(codes(decide(envelope, { location: 'DE' }))).toEqual(Array(4).fill('clearance-exceeded'))
  expect(() => decide({ meta: envelope.meta }, me)).toThrow(/classification is missing/)
})

test('expiry is exact to the nanosecond', () => {
  const seeAt = (published_at_ns, now) =>
    decide(
      unsigned('x', { ttl_seconds: 1, meta: { published_at_ns } }),
      { location: 'DE', clearance: 'internal' },
      { now },
    ).see.allowed
  expect([
    seeAt('1000000000', 1999),
    seeAt('1000000000', 2000),
    seeAt('1000000001', 2000),
    seeAt('1000000001', 2001),
  ]).toEqual([true, false, true, false])
})

test('a derivative carries on correlation and causation, and cannot outlive its parent', () => {
  const parent = signed({ meta: { correlation_id: 'root' } })
  const child = derive(parent, { topic: 'risk.scored', sovereignty: { residency: 'DE' } })
  expect(child).toMatchObject({
    derived_from: digestOf(parent),
    meta: { correlation_id: 'root', causation_id: parent.meta.message_id },
    sovereignty: { classification: 'internal', residency: 'DE' },
  })
  expect(attempt(() => derive(parent, { topic: 'a', sovereignty: { ttl_seconds: 3601 } })).code).toBe('policy-loosened')
  expect(attempt(() => derive(signed({ meta: { published_at_ns: '1' } }), { topic: 'a' })).code).toBe('expired')
})

test('no reader may have a derivative who may not have its parent', () => {
  const place = fc.constantFrom('DE', 'FR', 'NO', 'US', 'EU', 'EEA', 'any')
  const policy = fc.record({
    classification: fc.constantFrom(...CLASSIFICATIONS),
    residency: place,
    model_class: fc.constantFrom(...MODEL_CLASSES),
  })
  const reader = fc.record({
    location: place,
    clearance: fc.constantFrom(...CLASSIFICATIONS),
    model: fc.constantFrom(...MODELS),
  })
  fc.assert(
    fc.property(policy, policy, reader, (outer, inner, who) => {
      const parent = signed(outer)
      const child = attempt(() => derive(parent, { topic: 'a', sovereignty: inner }))
      if (child.code) expect(child.code).toBe('policy-loosened')
      else expect(decide(parent, who).forward.allowed || !decide(child, who).forward.allowed).toBe(true)
    }),
    { seed: 7, numRuns: 1500 },
  )
})

test('a misspelt member is refused, since ignoring it could loosen a policy', () => {
  const client = new Client({ url: 'http://127.0.0.1:1', gateway: signer.id, cards: [signer.card], token: 't' })
  const mistakes = {
    soverignty: () => createEnvelope({ topic: 'a', soverignty: {} }),
    residancy: () => derive(signed(), { topic: 'a', sovereignty: { residancy: 'DE' } }),
    too: () => decide(signed(), { location: 'DE' }, { too: { location: 'US' } }),
    topic: () => client.subscribe({ topic: 'a' }),
    topics: () => client.subscribe({ topics: 'a' }),
    cards: () => new Client({ url: 'http://127.0.0.1:1', gateway: signer.id, cards: 'keys', token: 't' }),
  }
  expect(Object.values(mistakes).map((call) => attempt(call).path)).toEqual(Object.keys(mistakes))
})

test('stamp will not hand an envelope to a holder abroad', () => {
  expect(attempt(() => stamp(unsigned(), signer, { id: 'initech.gateway', location: 'US' })).code).toBe(
    'residency-violation',
  )
})
