import { createHash, randomUUID } from 'node:crypto'
import { signJwt } from '../../src/chain/jwt.js'
import { generateKey } from '../../src/chain/signer.js'
import { Trust } from '../../src/chain/trust.js'
import { openMyelin } from '../../src/envelope/myelin/signing.js'
import { createEnvelope, salted } from '../../src/envelope/stamped/compose.js'
import { makeStamp, openStamped } from '../../src/envelope/stamped/signing.js'

export const POLICY = { classification: 'internal', residency: 'EU', model_class: 'frontier-ok', ttl_seconds: 3600 }

/** An identity with a fresh key. It is a signer, and has its card. */
export function party(id, location, { vouches_for, ...keyMembers } = {}) {
  const key = generateKey()
  const card = {
    id,
    keys: [{ public_key: key.publicKey, location, not_before: '2020-01-01T00:00:00.000Z', ...keyMembers }],
    vouches_for,
  }
  const signer = { ...key, id, location }
  return { ...signer, card, jwt: (audience, scope, now) => signJwt(signer, audience, scope, now) }
}

export const gatewayParty = (name, location) => party(`${name}.gateway`, location, { vouches_for: [`${name}.*`] })
export const tokenOf = (id) => `token-of-${id}`

/** The settings of a hub that has a token and no key. */
export function hub(id, location, settings = {}) {
  const token_sha256 = createHash('sha256').update(tokenOf(id)).digest('hex')
  return { [id]: { location, clearance: 'restricted', model: 'none', token_sha256, ...settings } }
}

export function unsigned(payload = 'hello', { topic = 'trades.executed', meta, ...policy } = {}) {
  return createEnvelope({ topic, payload, meta, sovereignty: { ...POLICY, ...policy } })
}

/** Adds a stamp without asking whether it should be made. */
export function stamped(envelope, signer, to, { at = Date.now(), vouched } = {}) {
  const message = openStamped(salted(envelope))
  const stamp = makeStamp(message, signer, { at, to: to.id, toLocation: to.location }, vouched)
  return { ...message.envelope, signed_by: [...(envelope.signed_by ?? []), stamp] }
}

export const textOf = (envelope) => Buffer.from(envelope.payload ?? '', 'base64').toString()

/** A Myelin envelope with one stamp, under the profile of the signer's card. */
export function myelin(signer, { sovereignty, at = Date.now(), ...members } = {}) {
  const envelope = {
    id: randomUUID(),
    source: 'acme.trading.booker',
    type: 'trades.filled',
    timestamp: new Date(at).toISOString(),
    sovereignty: {
      classification: 'federated',
      data_residency: 'EU',
      max_hop: 3,
      frontier_ok: true,
      model_class: 'any',
      ...sovereignty,
    },
    payload: { quantity: 100 },
    ...members,
  }
  const stamp = {
    method: 'ed25519',
    identity: signer.id,
    at: new Date(at).toISOString(),
    signature: `${'A'.repeat(86)}==`,
  }
  const bytes = openMyelin({ ...envelope, signed_by: [stamp] }, new Trust([signer.card])).signedBytes(0)
  return { ...envelope, signed_by: [{ ...stamp, signature: signer.sign(bytes) }] }
}
