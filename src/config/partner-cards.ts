// The file of cards that partners exchange, and the rules for how much of it to trust.
import { Refusal } from '../base/refusal.js'
import { shellWord } from '../base/text.js'
import { isoTime } from '../base/time.js'
import { type Card, type CardKey, cardKeyId } from '../chain/cards.js'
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
  return cards.map((card) => merged(setup.trust.card(card.id), card)) as Bundle
}

/** Like `toTrust`, for a hub. It leaves out the hub's own card, which only the hub's own commands may change. */
export function toTrustAtHub(self: string, trust: Trust, bundle: Bundle, grant: Grant): Card[] {
  const isKnown = Boolean(trust.card(bundle[0].id)?.vouches_for)
  return asGranted(trust, bundle, isKnown, grant).flatMap((card) =>
    card.id === self ? [] : merged(trust.card(card.id), card),
  )
}

/** Whether a file is what `hub init` makes, for a name that this gateway speaks for. */
export function isOwnHub({ id, trust }: Setup, [card, ...others]: Bundle): boolean {
  return others.length === 0 && !card.vouches_for && hasAgeKey(card) && trust.vouches(id, card.id)
}

export function hasAgeKey({ keys }: Card): boolean {
  return keys.some((key) => key.age_recipient)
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

function vouching(card: Card, patterns: string[]): Card {
  return { ...card, vouches_for: patterns.length > 0 ? patterns : undefined }
}

/** The intersection of two lists of patterns. When two patterns overlap, one always contains the other. */
function within(asked: string[] | undefined, allowed: string[]): string[] {
  const narrower = (a: string, b: string): string =>
    matchesIdentity([b], a) && (a.length >= b.length || !a.endsWith('*')) ? a : b
  return [...new Set((asked ?? []).flatMap((a) => allowed.filter((b) => overlaps(a, b)).map((b) => narrower(a, b))))]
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

/** An older or incomplete file must not bring back a revoked or retired key, or invalidate what a key has signed. */
function merged(old: Card | undefined, card: Card): Card {
  const kept = (old?.keys ?? []).map((key) => {
    const update = card.keys.find(({ public_key }) => public_key === key.public_key) ?? key
    if (update.location !== key.location)
      throw new Refusal(
        'location-mismatch',
        `The file moves key ${cardKeyId(key)} from ${key.location} to ${update.location}. A move needs a new key.`,
      )
    const { age_recipient = update.age_recipient } = key
    if ((update.age_recipient ?? age_recipient) !== age_recipient)
      throw new Refusal(
        'invalid-key',
        `The file changes the age key on key ${cardKeyId(key)} of ${card.id}, which would let another read what is sealed for it. A new age key needs a new key: ask its owner to run \`stampgate key rotate\`.`,
      )
    return { ...withEnds(key, update), age_recipient, ...myelinMembers(old as Card, key, card, update) }
  })
  return {
    ...card,
    keys: [...kept, ...card.keys.filter((key) => !kept.some(({ public_key }) => public_key === key.public_key))],
  }
}

/** A known key keeps its start. Its end may move earlier, but not into the past. Only a revocation can be backdated. */
function withEnds(key: CardKey, update: CardKey): CardKey {
  const earliest = (a?: string, b?: string): string | undefined =>
    a && b ? (Date.parse(a) < Date.parse(b) ? a : b) : (a ?? b)
  const now = Date.now()
  const end = update.not_after && Date.parse(update.not_after) < now ? isoTime(now) : update.not_after
  return { ...key, not_after: earliest(key.not_after, end), revoked_at: earliest(key.revoked_at, update.revoked_at) }
}

/** Under another profile or principal, a known key's Myelin stamps would no longer verify. */
function myelinMembers(old: Card, key: CardKey, card: Card, update: CardKey): Partial<CardKey> {
  const profile = key.myelin_profile ?? old.myelin_profile ?? 'v0.8'
  return {
    myelin_profile: key.myelin_profile ?? (profile === (card.myelin_profile ?? 'v0.8') ? undefined : profile),
    myelin_principal: key.myelin_principal ?? old.myelin_principal ?? update.myelin_principal,
  }
}
