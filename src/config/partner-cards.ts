// The file of cards that partners exchange, and the rules for how much of it to trust.
import { Refusal } from '../base/refusal.js'
import { shellWord } from '../base/text.js'
import { hasAgeKey, updatedCard, vouching, within } from '../chain/card-update.js'
import type { Card } from '../chain/cards.js'
import { matchesIdentity, organisationOf, overlaps } from '../chain/identity.js'
import type { Trust } from '../chain/trust.js'
import type { Setup } from './setup.js'

/** The gateway's card, then those of its signing hubs. */
export type Bundle = [Card, ...Card[]]

export interface Grant {
  vouchesFor?: string[]
  allowOverlap?: boolean
}

export function ownBundle({ id, trust, peers }: Setup): Bundle {
  const hubs = [...peers.values()].filter((peer) => !peer.gateway && (peer.vouched || peer.bus)).map((peer) => peer.id)
  const isOurs = (card: Card): boolean =>
    hubs.includes(card.id) || [id, ...hubs].some((voucher) => trust.vouches(voucher, card.id))
  return [trust.card(id) as Card, ...trust.cards.filter((card) => card.id !== id && isOurs(card))]
}

/** The cards as we will store them. Their vouching is limited to what the operator granted, and known keys are kept. */
export function toTrust(setup: Setup, bundle: Bundle, grant: Grant): Bundle {
  const cards = asGranted(setup.trust, bundle, setup.peers.has(bundle[0].id), grant)
  refuseOverlap(setup, cards, grant.allowOverlap ?? false)
  return cards.map((card) => updatedCard(setup.trust.card(card.id), card, Date.now())) as Bundle
}

/** Like `toTrust`, for a hub. It leaves out the hub's own card, which only the hub's own commands may change. */
export function toTrustAtHub(self: string, trust: Trust, bundle: Bundle, grant: Grant): Card[] {
  const isKnown = Boolean(trust.card(bundle[0].id)?.vouches_for)
  return asGranted(trust, bundle, isKnown, grant).flatMap((card) =>
    card.id === self ? [] : updatedCard(trust.card(card.id), card, Date.now()),
  )
}

/** Whether a file has the form that a hub's own folder makes. */
export function isHubFile([card, ...others]: Bundle): boolean {
  return others.length === 0 && !card.vouches_for && hasAgeKey(card)
}

/** Whether a file is a hub's, for a name that this gateway speaks for. */
export function isOwnHub({ id, trust }: Setup, bundle: Bundle): boolean {
  return isHubFile(bundle) && trust.vouches(id, bundle[0].id)
}

function asGranted(trust: Trust, [gateway, ...hubs]: Bundle, isKnown: boolean, grant: Grant): Bundle {
  const known = isKnown ? trust.card(gateway.id) : undefined
  const organisation = organisationOf(gateway.id)
  const granted =
    grant.vouchesFor ??
    (known ? (known.vouches_for ?? []) : within(gateway.vouches_for, organisation ? [organisation] : []))
  const reach = [gateway.id, ...granted, ...(organisation && !known && !grant.vouchesFor ? [organisation] : [])]
  const strangers = hubs.map(({ id }) => id).filter((id) => !matchesIdentity(reach, id))
  if (strangers.length > 0)
    throw new Refusal(
      'untrusted-hub',
      `The file has cards that ${gateway.id} is not granted to speak for. If they are its own, add --vouches-for ${shellWord([...granted, ...strangers].join(','))}`,
    )
  return [
    vouching(gateway, granted),
    ...hubs.map((hub) =>
      vouching(hub, within([...(trust.card(hub.id)?.vouches_for ?? []), ...(hub.vouches_for ?? [])], granted)),
    ),
  ]
}

/** Two parties that may both sign for a name can each forge the other's envelopes. */
function refuseOverlap(setup: Setup, cards: Bundle, allowed: boolean): void {
  const { trust } = setup
  const [{ id }] = cards
  if (cards.some((card) => card.id === setup.id))
    throw new Refusal(
      'overlap',
      `The file has a card for ${setup.id}, which is this gateway. Use the file that your partner made.`,
    )
  if (allowed) return

  const reachOf = (identity: string): string[] => [identity, ...(trust.card(identity)?.vouches_for ?? [])]
  const isAnotherPeer = (identity: string): boolean =>
    identity === setup.id || (identity !== id && setup.peers.has(identity))
  const others = [...setup.peers.keys(), ...trust.cards.map((card) => card.id)].filter(
    (other) => isAnotherPeer(other) || !matchesIdentity(reachOf(id), other),
  )
  // Names that a peer was granted earlier are not checked again.
  const granted = setup.peers.has(id) ? reachOf(id) : []
  const claims = cards
    .flatMap((card) => [card.id, ...(card.vouches_for ?? [])])
    .filter((claim) => isAnotherPeer(claim) || !matchesIdentity(granted, claim))
  const principals = cards.flatMap((card) =>
    [card, ...card.keys].flatMap(({ myelin_principal }) => myelin_principal ?? []),
  )
  for (const other of others) {
    const reach = other === setup.id && isOwnHub(setup, cards) ? [] : reachOf(other)
    const clash =
      claims.find((claim) => reach.some((pattern) => overlaps(claim, pattern))) ??
      principals.find((principal) => trust.keys(other).some((key) => key.myelinPrincipal === principal))
    if (clash)
      throw new Refusal(
        'overlap',
        `${clash} overlaps with what ${other === setup.id ? `this gateway (${other})` : other} speaks for. Narrow it with --vouches-for, or pass --allow-overlap if both belong to one organisation.`,
      )
  }
}
