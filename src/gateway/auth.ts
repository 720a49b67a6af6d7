import { Refusal } from '../base/refusal.js'
import { type Bearer, JWT_SHAPE, unauthenticated, verifyJwt } from '../chain/jwt.js'
import type { Peer, Setup } from '../config/setup.js'
import { memberRemoved } from '../terms/terms.js'

const MAX_TOKEN_LENGTH = 4096

export function bearerToken(authorization: string | undefined): string {
  const token = /^Bearer +(\S.*)$/i.exec(authorization ?? '')?.[1]
  if (token) return token
  throw unauthenticated(
    'There is no bearer credential. Send the header "Authorization: Bearer" with your token or a JWT.',
  )
}

export function authenticate(setup: Setup, token: string, now: number): Bearer {
  if (token.length > MAX_TOKEN_LENGTH)
    throw unauthenticated(`The token is over ${MAX_TOKEN_LENGTH} characters. Send only the token.`)
  const holder = setup.holderOf(token)
  if (holder) return { id: holder.id, tokenHash: holder.token_sha256 }
  if (!JWT_SHAPE.test(token))
    throw unauthenticated("The token is not that of any peer. Ask the gateway's operator for a new one.")
  const bearer = verifyJwt(token, setup.trust, setup.id, now)
  if (setup.peers.has(bearer.id)) return bearer
  throw unauthenticated(`${bearer.id} is not a peer of this gateway. Ask its operator to add you.`)
}

/** For a WebSocket upgrade, where the client may instead authenticate in its first frame. */
export function optionalBearer(setup: Setup, authorization: string | undefined, now: number): Bearer | undefined {
  return authorization === undefined ? undefined : authenticate(setup, bearerToken(authorization), now)
}

/** Returns the peer behind a credential that was accepted earlier. Throws if the credential is no longer valid. */
export function stillEntitled(setup: Setup, { id, keyId, tokenHash, expiresAt }: Bearer, now: number): Peer {
  const peer = setup.peer(id)
  if (peer.removed) throw memberRemoved(id)
  if (keyId !== undefined && setup.trust.isWithdrawn(id, keyId))
    throw new Refusal('key-revoked', `Key ${keyId} has been revoked. Connect with a current key.`)
  if (now >= endOfCredential(setup, { id, keyId }))
    throw new Refusal('key-retired', `Key ${keyId} has been retired. Connect again with a current key.`, {
      retryAfter: 0,
    })
  if (expiresAt !== undefined && now >= expiresAt)
    throw new Refusal('unauthenticated', 'The JWT has expired. Connect again with a new one.', { retryAfter: 0 })
  if (tokenHash !== undefined && tokenHash !== peer.token_sha256)
    throw unauthenticated('The token has been replaced. Use the new one.')
  return peer
}

/** When a credential expires, or the key behind it is retired. */
export function endOfCredential({ trust }: Setup, { id, keyId, expiresAt = Number.POSITIVE_INFINITY }: Bearer): number {
  return Math.min(expiresAt, (keyId === undefined ? undefined : trust.key(id, keyId))?.notAfter ?? expiresAt)
}
