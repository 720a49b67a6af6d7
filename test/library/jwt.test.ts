// A gateway remembers that it has verified a JWT's signature. Every other check is made on each request.
import { expect, test } from 'vitest'
import { signJwt, verifyJwt } from '../../src/chain/jwt.js'
import { generateKey } from '../../src/chain/signer.js'
import { Trust } from '../../src/chain/trust.js'

const NOW = Date.parse('2026-06-01T00:00:00.000Z')
const AUDIENCE = 'globex.gateway'
const signer = { ...generateKey(), id: 'acme.gateway', location: 'DE' }

function trustIn(more = {}) {
  const key = { public_key: signer.publicKey, location: 'DE', not_before: '2020-01-01T00:00:00.000Z', ...more }
  return new Trust([{ id: signer.id, keys: [key] }])
}

test('a JWT that was accepted is refused when it expires, elsewhere, with another signature, or under new cards', () => {
  const [jwt, trust] = [signJwt(signer, AUDIENCE, undefined, NOW), trustIn({ not_after: '2026-06-02T00:00:00.000Z' })]
  const bearer = { id: signer.id, keyId: signer.keyId, signedAt: NOW }
  for (const now of [NOW, NOW + 1000]) expect(verifyJwt(jwt, trust, AUDIENCE, now)).toEqual(bearer)

  expect(() => verifyJwt(jwt, trust, AUDIENCE, NOW + 600_000)).toThrow('is dated')
  expect(() => verifyJwt(jwt, trust, AUDIENCE, NOW + 2 * 86_400_000)).toThrow('not current')
  expect(() => verifyJwt(jwt, trust, 'initech.gateway', NOW)).toThrow('another gateway')
  const otherSignature = signJwt(signer, AUDIENCE, 'subscribe', NOW).split('.')[2]
  expect(() => verifyJwt(jwt.replace(/[^.]+$/, otherSignature), trust, AUDIENCE, NOW)).toThrow('not signed by')
  expect(() => verifyJwt(jwt, trustIn({ revoked_at: '2026-05-01T00:00:00.000Z' }), AUDIENCE, NOW)).toThrow(
    'not current',
  )
})
