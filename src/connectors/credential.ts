import { type Scope, signJwt } from '../chain/jwt.js'
import type { Setup } from '../config/setup.js'
import type { CallContext } from '../gateway/links/connector.js'

interface Signed {
  /** The second, the key and the scope. */
  made: string
  jwt: string
}

/** A JWT is dated in whole seconds, so signing again within a second would give the same text. */
const latest = new WeakMap<Setup, Map<string, Signed>>()

/** A JWT that authenticates this gateway to the peer, for a request that is made now. */
export function jwtFor({ peer, setup, clock }: CallContext, scope?: Scope): string {
  const now = clock.now()
  const signer = setup().signer(now)
  const made = `${Math.floor(now / 1000)} ${signer.keyId} ${scope}`
  const byPeer = latest.get(setup()) ?? new Map<string, Signed>()
  const last = byPeer.get(peer)
  if (last?.made === made) return last.jwt
  const jwt = signJwt(signer, peer, scope, now)
  latest.set(setup(), byPeer.set(peer, { made, jwt }))
  return jwt
}
