import { describe, expect, test } from 'vitest'
import { parseJson } from '../../src/base/json.js'
import { attempt } from '../../src/base/refusal.js'
import { parseWith } from '../../src/chain/schema.js'
import { verifyChain } from '../../src/chain/verify.js'
import { cardsFromRegistry } from '../../src/config/myelin-registry.js'
import { decode } from '../../src/envelope/decode.js'
import { breachOf, myelinPolicy } from '../../src/envelope/myelin/rules.js'
import { checkNumbers, readMyelin, sovereigntySchema, stampSchema } from '../../src/envelope/myelin/schema.js'
import { openUnder } from '../../src/envelope/myelin/signing.js'
import { Refusal, Trust, verify } from '../../src/index.js'
import { hasVectors, vectors } from '../support/environment.js'
import { myelin, party } from '../support/parties.js'

const trustIn = (registry, profile, network) =>
  new Trust(cardsFromRegistry(registry, { location: 'CH', principal: 'andreas', profile, network }))
const signedBytes = ({ envelope, index }) => Buffer.from(openUnder(envelope, 'rfc-0004').signedBytes(index))

function refuseIf(refusal) {
  if (refusal) throw refusal
}

/** Each kind of vector, as a call that returns its value or throws its refusal. */
const KINDS = {
  canonicalizeForChainStamp: (input) => signedBytes(input).toString().split('\0')[1],
  bytesToSign: (input) => signedBytes(input).toString('base64'),
  parseAndCanonicalize: (text) => checkNumbers(parseJson(text).longNumbers),
  parseSovereigntyBlock: (block) => parseWith(sovereigntySchema, block),
  enforceMaxHop: ({ max_hop, chain_length }) => refuseIf(breachOf({ max_hop }, chain_length)),
  validateEnvelope: (envelope) => readMyelin(envelope, 'rfc-0004'),
  validateStampSyntax: (stamp) => parseWith(stampSchema('rfc-0004'), stamp),
  verifyEnvelopeIdentity({ registry, envelope, freshness }) {
    const trust = trustIn(registry, 'rfc-0004')
    const message = decode(JSON.stringify(envelope), 'json', trust)
    const { authentic, fault } = verifyChain(message, trust)
    refuseIf(!authentic && fault)
    if (freshness.mode !== 'admission') return
    refuseIf([...message.rules.arrival({ now: Date.parse(freshness.now) }, trust)][0])
  },
}

const REFUSED_HERE = ['envelope/residency-unassigned-code', 'stamp/at-calendar-blind-accepted']
const SHARED_CODES =
  `non-finite-number duplicate-key stamp-signature-invalid at-outside-freshness chain-empty chain-too-long
  unknown-principal untrusted-hub originator-principal-binding-violation max-hop-exceeded`.split(/\s+/)

describe.skipIf(!hasVectors())("Myelin's vectors", () => {
  test.each(['canonicalize', 'sovereignty', 'envelope-valid', 'envelope-invalid', 'sign-verify', 'reject'])(
    '%s',
    (file) => {
      for (const { id, kind, input, expect: stated } of vectors(`myelin/${file}.json`)) {
        const outcome = attempt(() => KINDS[kind](input))
        expect(!(outcome instanceof Refusal), `${id}: ${outcome?.message}`).toBe(
          stated.ok && !REFUSED_HERE.includes(id),
        )
        if (typeof stated.value === 'string') expect(outcome, id).toBe(stated.value)
        const reason = stated.reason?.replaceAll('_', '-')
        if (SHARED_CODES.includes(reason)) expect(outcome.code, id).toBe(reason)
      }
    },
  )

  test('envelopes signed by Myelin 0.8 get its own verdicts', () => {
    const { registry, cases } = vectors('myelin/signed-by-v0.8.json')
    const trust = trustIn(registry, 'v0.8', 'acme,globex')
    expect(cases.map(({ envelope }) => verify(envelope, trust).authentic)).toEqual(cases.map(({ valid }) => valid))
  })
})

test.each([
  ['9007199254740992', undefined],
  ['9007199254740993', 'unsafe-number'],
  ['-9007199254740993', 'unsafe-number'],
  ['9007199254740993.0', 'unsafe-number'],
  ['100000000000000000000', undefined],
  ['1000000000000000000000', 'unsafe-number'],
  ['1e21', undefined],
  ['0.1234567890123456789', undefined],
  ['1e400', 'non-finite-number'],
])('the number %s gives %s', (literal, code) => {
  expect(attempt(() => checkNumbers(parseJson(`[${literal}]`).longNumbers))?.code).toBe(code)
})

test.each([
  [true, 'any', 'frontier-ok'],
  [true, 'frontier', 'frontier-ok'],
  [true, 'local-only', 'local-only'],
  [false, 'any', 'local-only'],
])('frontier_ok %s with model_class %s is %s', (frontier_ok, model_class, ours) => {
  expect(myelinPolicy({ classification: 'federated', data_residency: 'DE', frontier_ok, model_class })).toMatchObject({
    classification: 'internal',
    model_class: ours,
  })
})

describe.each(['v0.8', 'rfc-0004'])('under %s', (myelin_profile) => {
  const stack = party('did:mf:stack.acme.trading', 'DE', { myelin_profile, myelin_principal: 'acme' })
  const trust = new Trust([stack.card])

  test('__proto__ is an ordinary key, and signed', () => {
    const text = JSON.stringify(myelin(stack, { payload: JSON.parse('{"__proto__":{"a":1},"toJSON":"b"}') }))
    expect(verify(text, trust).ok).toBe(true)
    expect(decode(text, 'json', trust).content().text).toContain('"__proto__":{"a":1}')
    expect(verify(text.replace('{"a":1}', '{"a":2}'), trust).code).toBe('stamp-signature-invalid')
    expect(verify(`{"__proto__":{},${text.slice(1)}`, trust).code).toBe('invalid-field')
  })

  test('one bare stamp is an array of one only under v0.8', () => {
    const envelope = myelin(stack)
    expect(verify({ ...envelope, signed_by: envelope.signed_by[0] }, trust).ok).toBe(myelin_profile === 'v0.8')
  })

  test("compliance goes by the key's location, and local is never compliant", () => {
    expect(verify(myelin(stack, { sovereignty: { data_residency: 'FR' } }), trust)).toMatchObject({
      authentic: true,
      code: 'residency-violation',
    })
    expect(verify(myelin(stack, { sovereignty: { classification: 'local' } }), trust)).toMatchObject({
      authentic: true,
      code: 'classification-local',
    })
  })
})
