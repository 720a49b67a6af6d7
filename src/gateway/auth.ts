import { sha256 } from '#primitives'
import { Refusal } from '../base/refusal.js'
import { type Bearer, JWT_SHAPE, unauthenticated, verifyJwt } from '../chain/jwt.js'
import type { Peer, Setup } from './setup.js'

const MAX_TOKEN_LENGTH = 4096

export function bearerToken(authorization: string | undefined): string {
  const token = /^Bearer +(\S.*)$/i.exec(authorization ?? '')?.[1]
  if (token) return token
  throw unauthenticated(
    'There is no bearer credential. Send the header "Authorization: Bearer" with your token or a JWT.',
  )
}

export function authenticate(setup: Setup, token: string): Bearer {
  if (token.length > MAX_TOKEN_LENGTH)
    throw unauthenticated(`The token is over ${MAX_TOKEN_LENGTH} characters. Send only the token.`)
  const holder = setup.holderOf(token)
  if (holder) return { id: holder.id, tokenHash: holder.token_sha256 }
  if (!JWT_SHAPE.test(token))
    throw unauthenticated("The token is not that of any peer. Ask the gateway's operator for a new one.")
  const bearer = verifyJwt(token, setup.trust, setup.id, Date.now())
  if (setup.peers.has(bearer.id)) return bearer
  throw unauthenticated(`${bearer.id} is not a peer of this gateway. Ask its operator to add you.`)
}

export function authenticateAdmin(setup: Setup, authorization: string | undefined): void {
  if (sha256(bearerToken(authorization)) !== setup.adminTokenHash)
    throw unauthenticated('That is not the admin token. Use the one in secrets/admin.token.')
}

/** The peer behind a credential that was accepted earlier, if the credential still stands. */
export function stillEntitled(setup: Setup, { id, keyId, tokenHash }: Bearer): Peer {
  const peer = setup.peers.get(id)
  if (!peer) throw new Refusal('peer-removed', `${id} is no longer a peer of this gateway. Ask its operator why.`)
  if (keyId !== undefined && setup.trust.isWithdrawn(id, keyId))
    throw new Refusal('key-revoked', `Key ${keyId} has been revoked. Connect with a current key.`)
  if (tokenHash !== undefined && tokenHash !== peer.token_sha256)
    throw unauthenticated('The token has been replaced. Use the new one.')
  return peer
}
