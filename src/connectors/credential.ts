import { type Scope, signJwt } from '../chain/jwt.js'
import type { CallContext } from '../gateway/links/connector.js'

/** A JWT that authenticates this gateway to the peer, for a request that is made now. */
export function jwtFor({ peer, setup, clock }: CallContext, scope?: Scope): string {
  const now = clock.now()
  return signJwt(setup().signer(now), peer, scope, now)
}
