import { createPublicKey, verify as verifyRaw } from 'node:crypto'
import canonicalize from 'canonicalize'
import { expect, test } from 'vitest'
import { audit, ledgerOf } from '../support/audit.js'
import { partner, route, single, TestGateway } from '../support/gateway.js'
import { hub, myelin, party } from '../support/parties.js'

const IDS =
  'id source type timestamp sovereignty payload signed_by requirements sovereignty_required deadline distribution_mode target_assistant originator spec_version'.split(
    ' ',
  )

/** Myelin's rule for the bytes of a stamp, written apart from the product's. */
function verifiesForMyelin(envelope, index, signer, profile) {
  const { signature, ...stamp } = envelope.signed_by[index]
  const view = { ...envelope, signed_by: [...envelope.signed_by.slice(0, index), stamp] }
  const text = canonicalize(
    Object.fromEntries(IDS.map((name, place) => [profile === 'v0.8' ? name : place + 1, view[name]])),
  )
  const bytes = Buffer.from(profile === 'v0.8' ? text : `metafactory-envelope-signature-v1\0${text}`)
  return verifyRaw(null, bytes, createPublicKey(signer.pem()), Buffer.from(signature, 'base64'))
}

async function federation(myelin_profile) {
  const stack = party('did:mf:stack.acme.trading', 'DE', { myelin_profile, myelin_principal: 'acme' })
  const parties = [stack, party('did:mf:hub.acme-gateway', 'EU'), party('did:mf:hub.globex-gateway', 'EU')]
  const [acme, globex] = [
    await TestGateway.make(parties[1], {}, parties),
    await TestGateway.make(parties[2], {}, parties),
  ]
  acme.config = {
    peers: { ...partner(stack), ...partner(globex.self, { push_to: globex.url }) },
    routes: [route(stack.id, globex.id, ['federated.acme.>', 'public.>'])],
  }
  globex.config = {
    peers: { ...partner(acme.self, { gateway: true }), ...hub('globex.hub', 'FR') },
    routes: [route(acme.id, 'globex.hub', ['>'], [stack.id])],
  }
  await Promise.all([acme.start(), globex.start()])
  return { stack, acme, globex, parties }
}

test.each(['v0.8', 'rfc-0004'])(
  "under %s an envelope crosses two gateways, and our stamps verify by Myelin's rules",
  async (profile) => {
    const { stack, acme, globex, parties } = await federation(profile)
    const sent = myelin(stack, {
      payload: { 10: 1e21, 9: '€😀' },
      spec_version: 3,
      requirements: ['a'],
      extensions: { reply_to: '_INBOX.1', trace: 'kept' },
    })
    await acme.send(stack, [sent])
    const [received] = await globex.receive('globex.hub', 1)
    expect(received).toEqual({
      ...sent,
      extensions: { trace: 'kept' },
      signed_by: [
        sent.signed_by[0],
        ...[acme, globex].map(({ id }) => expect.objectContaining({ identity: id, role: 'transit' })),
      ],
    })
    expect(parties.map((signer, index) => verifiesForMyelin(received, index, signer, profile))).toEqual([
      true,
      true,
      true,
    ])
    expect((await acme.post(stack, sent)).result.status).toBe('duplicate')

    await acme.expectPeer(globex.id, { delivered: 1 })
    expect((await audit(parties, await ledgerOf(acme), await ledgerOf(globex), [received])).faults).toEqual([])
    const { proof } = (await acme.admin(`trace?message_id=${sent.id}`)).traces[0].destinations[0]
    expect([(await audit(parties, [proof])).faults, (await audit(parties, [proof], [received])).faults]).toEqual([
      ['content-needed'],
      [],
    ])
  },
)

test("Myelin's own refusals", async () => {
  const { stack, acme, globex } = await federation('v0.8')
  const raw = (number) => JSON.stringify(myelin(stack)).replace('"quantity":100', `"quantity":${number}`)
  const room = 1_048_576 - JSON.stringify(myelin(stack, { payload: { a: '' } })).length
  const cases = [
    ['classification-local', myelin(stack, { sovereignty: { classification: 'local' } })],
    ['max-hop-exceeded', myelin(stack, { sovereignty: { max_hop: 0 } })],
    ['wrong-sender', myelin(stack, { source: 'globex.trading.booker' })],
    ['at-outside-freshness', myelin(stack, { at: Date.now() - 400_000 })],
    ['residency-violation', myelin(stack, { sovereignty: { data_residency: 'DE' } })],
    ['model-class-violation', myelin(stack, { sovereignty: { frontier_ok: false } })],
    ['chain-empty', { ...myelin(stack), signed_by: undefined }],
    ['envelope-too-large', myelin(stack, { payload: { a: 'x'.repeat(room - 10) } })],
    ['unsafe-number', raw('9007199254740993')],
    ['non-finite-number', raw('1e400')],
  ]
  expect(
    (
      await acme.post(
        stack,
        cases.map(([, envelope]) => envelope),
      )
    ).body.results.map(({ code }) => code),
  ).toEqual(cases.map(([code]) => code))
  const packed = await acme.call(stack, '/v1/envelopes', {
    method: 'POST',
    body: Uint8Array.of(0x86, 0xa2),
    headers: { 'content-type': 'application/json' },
  })
  expect(packed.result.message).toContain('MessagePack')
  expect((await globex.post(acme.self, myelin(stack))).result.code).toBe('wrong-sender')
})

test('a gateway without a DID does not carry Myelin', async () => {
  const stack = party('did:mf:acme-trading', 'DE', { myelin_principal: 'acme' })
  const gateway = await single({ peers: partner(stack), routes: [route(stack.id, 'acme.reader')] }, [stack])
  expect((await gateway.post(stack, myelin(stack))).result.code).toBe('wrong-format')
})
