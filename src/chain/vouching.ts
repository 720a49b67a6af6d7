// Decides who may sign for an identity that has no key. A card is only its owner's claim, so other cards are checked
// too.
import { isoTime } from '../base/time.js'
import type { Hop } from './chain.js'
import type { Trust } from './trust.js'
import { keysInUse } from './whereabouts.js'

/** Why `signer` may not sign this stamp for its identity, as the end of a sentence that begins with the stamp. */
export function vouchingProblem(
  { identity, keyId, at }: Pick<Hop, 'identity' | 'keyId' | 'at'>,
  signer: string,
  trust: Trust,
): string | undefined {
  if (!trust.vouches(signer, identity))
    return `is signed by ${signer}, whose card does not vouch for ${identity}. Check its vouches_for.`
  // Only Myelin's stamps name no key. Its hubs stamp for agents that have keys, and several may serve one agent.
  if (keyId === undefined) return undefined

  if (hadKey(identity, at, trust))
    return `is signed by ${signer} for ${identity}, which had a key of its own at ${isoTime(at)}. Have it sign for itself.`

  // An organisation may always sign for its own hubs. Otherwise a stranger could void its stamps by claiming them.
  if (organisationName(signer) === organisationName(identity)) return undefined
  const rival = trust.cards.find(
    ({ id }) =>
      organisationName(id) !== organisationName(signer) &&
      trust.vouches(id, identity) &&
      !trust.vouches(id, signer) &&
      hadKey(id, at, trust),
  )
  return (
    rival &&
    `is signed by ${signer} for ${identity}, whom the card of ${rival.id} speaks for. If they agree on that, that card must vouch for ${signer} too.`
  )
}

/** A key that arrived later counts only from then. Otherwise its owner could backdate it, and void earlier stamps. */
export function hadKey(identity: string, at: number, trust: Trust): boolean {
  return keysInUse(trust.keys(identity), at).some((key) => Math.max(key.notBefore, key.learnedAt ?? 0) <= at)
}

/** `acme` for `acme.gateway`, and for `did:mf:hub.acme-gateway`. */
export function organisationName(identity: string): string {
  return /^did:mf:[^.]+\.([^.]+?)(?:-gateway)?(?:\.|$)/.exec(identity)?.[1] ?? (identity.split('.')[0] as string)
}
