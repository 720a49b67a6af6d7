// Myelin's own rules for a chain. The shared verifier in chain/verify.ts applies them.

import { Refusal } from '../../base/refusal.js'
import { parseTime, SKEW_MS } from '../../base/time.js'
import type { Receiver } from '../../chain/chain.js'
import type { Trust } from '../../chain/trust.js'
import { NEVER, type Policy } from '../../sovereignty/policy.js'
import { type MyelinHeader, type MyelinSovereignty, type MyelinStamp, RFC_DID } from './schema.js'

const CLASSIFICATIONS = { local: 'restricted', federated: 'internal', public: 'public' } as const

export function myelinPolicy(block: MyelinSovereignty): Policy {
  return {
    classification: CLASSIFICATIONS[block.classification],
    residency: block.data_residency,
    model_class: block.frontier_ok && block.model_class !== 'local-only' ? 'frontier-ok' : 'local-only',
    expires_at: NEVER,
  }
}

/** The subject that a hub uses by default, from signed members alone. */
export function myelinTopic(header: MyelinHeader): string {
  const { classification } = header.sovereignty
  return classification === 'public'
    ? `public.${header.type}`
    : `${classification}.${sourceOf(header).principal}.${header.type}`
}

export function breachOf({ classification, max_hop }: MyelinSovereignty, stamps: number): Refusal | undefined {
  if (classification === 'local')
    return new Refusal(
      'classification-local',
      'A local envelope never leaves its hub. Classify it federated or public to send it.',
      { path: 'sovereignty.classification' },
    )
  if (stamps - 1 <= max_hop) return undefined
  return new Refusal(
    'max-hop-exceeded',
    `max_hop is ${max_hop}, and this path needs ${stamps - 1}. Allow one for each gateway.`,
    { path: 'sovereignty.max_hop' },
  )
}

/** Under `rfc-0004`, an originator must belong to whoever signed. */
export function unboundOriginator(originator: string, stamps: MyelinStamp[]): Refusal | undefined {
  const violation = new Refusal(
    'originator-principal-binding-violation',
    'originator.identity is not a DID of the principal or stack that signed. Name one of your own.',
    { path: 'originator.identity' },
  )
  if (!RFC_DID.test(originator)) return violation
  const [kind, principal, stack] = partsOf(originator)
  const signers = stamps.map(({ identity }) => partsOf(identity))
  if (kind === 'principal' || kind === 'stack')
    return signers[0]?.[0] !== 'hub' && signers[0]?.[1] === principal ? undefined : violation
  if (kind !== 'agent') return undefined
  const firstStack = signers.find((parts) => parts[0] === 'stack')
  if (!firstStack)
    return new Refusal(
      'chain-stack-binding-unresolved',
      "The originator is an agent, and no stack has stamped. Have the agent's stack sign.",
    )
  return firstStack[1] === principal && firstStack[2] === stack ? undefined : violation
}

export function* arrivalFaults(
  header: MyelinHeader,
  stamps: MyelinStamp[],
  receiver: Receiver,
  trust: Trust,
): Generator<Refusal> {
  // Myelin does not bind `source` to the signer, but routes depend on it. So check it against the card.
  const origin = (stamps[0] as MyelinStamp).identity
  const { principal } = sourceOf(header)
  if (!trust.keys(origin).some((key) => key.myelinPrincipal === principal))
    yield new Refusal(
      'wrong-sender',
      `source names ${principal}, which is not the myelin_principal on the card of ${origin}. Correct one of them.`,
      { stamp: 0 },
    )
  const breach = receiver.forwards && breachOf(header.sovereignty, stamps.length + 1)
  if (breach) yield breach
  if (receiver.senderIsGateway) return
  const clock = receiver.heardAt ?? receiver.now
  const stamp = stamps.findIndex(({ at }) => Math.abs(parseTime(at) - clock) > SKEW_MS)
  if (stamp >= 0)
    yield new Refusal(
      'at-outside-freshness',
      `Stamp ${stamp} is over 300 s from the clock. Sign it again, and check the clocks.`,
      { stamp },
    )
}

export function sourceOf({ source }: MyelinHeader): { principal?: string; stack?: string } {
  const [principal, stack] = source.replace('did:mf:agent.', '').split('.')
  return { principal, stack }
}

function partsOf(did: string): string[] {
  return did.slice('did:mf:'.length).split('.')
}
