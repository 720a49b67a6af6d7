// The setup that a gateway runs with: that of its folder, with what the signed documents that it holds have changed.

import { canonical } from '../base/json.js'
import { attempt, Refusal } from '../base/refusal.js'
import { onlyEnds } from '../chain/card-update.js'
import { type Card, cardKeyId } from '../chain/cards.js'
import { type Directory, directoryIn } from '../chain/directory.js'
import { type SignedDocument, titleOf } from '../chain/document.js'
import { follow } from '../chain/following.js'
import { cardsOf, type Held, Holdings } from '../chain/holdings.js'
import { matchesIdentity } from '../chain/identity.js'
import { rootOf } from '../chain/roots.js'
import { memberRemoved } from '../terms/terms.js'
import { hasRoot, rootChanged } from './members.js'
import { ownBundle } from './partner-cards.js'
import type { Setup } from './setup.js'

export interface FollowedSetup {
  setup: Setup
  /** Problems that need an operator. None of them stops the gateway. */
  problems: Refusal[]
}

/** Combines the documents in `held` that the folder's roots still vouch for with the documents in the folder. */
export function holdingsOf(base: Setup, held: Held[], now: number): Holdings {
  const holdings = new Holdings(base.trust, base.config.federation, held)
  holdings.takeValid(base.documents, now)
  return holdings
}

export function followsOthers({ id, trust, config }: Setup): boolean {
  return config.federation !== undefined || trust.cards.some((card) => card.id !== id && rootOf(card))
}

export function followedSetup(base: Setup, holdings: Holdings, now: number): FollowedSetup {
  const directory = holdings.directory && directoryIn(holdings.directory)
  const removed = directory ? removedFrom(directory, base) : []
  const apply = (all: Held[]): FollowedSetup => {
    const { trust, leftOut } = follow(
      { pinned: base.trust, all },
      {
        isFixed: (id) => id === base.id || (base.peers.get(id)?.vouched === true && !base.peer(id).gateway),
        locationOf: (id) => base.peers.get(id)?.location,
        now,
      },
    )
    return {
      setup: trust === base.trust && removed.length === 0 ? base : base.with(trust, removed, now),
      problems: leftOut,
    }
  }
  const whole = attempt(() => apply(holdings.all))
  const { setup, problems } = whole instanceof Refusal ? withoutClashes(holdings, apply) : whole
  const unsigned = unsignedCards(base, holdings.of({ type: 'cards', id: base.id })?.document)
  const disputes = directory ? disputesWith(directory, setup, holdings) : []
  return { setup, problems: [...(unsigned ? [unsigned] : []), ...problems, ...disputes] }
}

/**
 * The members that the directory has removed. This includes members that are no longer peers, because `peer remove`
 * keeps their cards, and their stamps must stay invalid.
 */
function removedFrom({ members }: Directory, { id: self, peers, trust }: Setup): string[] {
  const isRemoved = (id: string): boolean => {
    const [peer, member] = [peers.get(id), members.get(id)]
    if (peer) return peer.member === true && (!member || member.removed_at !== undefined)
    return id !== self && member?.removed_at !== undefined && hasRoot(trust.card(id), member)
  }
  return [...new Set([...peers.keys(), ...trust.cards.map(({ id }) => id)])].filter(isRemoved)
}

/** Whether these are the cards in the signed document, in any order. */
function isSignedIn(document: SignedDocument | undefined, cards: Card[]): boolean {
  const textOf = (list: Card[]): string => list.map(canonical).sort().join()
  return document !== undefined && textOf(cardsOf(document)) === textOf(cards)
}

export function unsignedCards(base: Setup, signed: SignedDocument | undefined): Refusal | undefined {
  if (!rootOf(base.trust.card(base.id)) || isSignedIn(signed, ownBundle(base))) return undefined
  const ours = new Set(base.trust.card(base.id)?.keys.map(cardKeyId))
  const unknownKey =
    signed &&
    cardsOf(signed)[0]
      ?.keys.map(cardKeyId)
      .find((id) => !ours.has(id))
  return new Refusal(
    'cards-unsigned',
    signed && unknownKey
      ? `${titleOf(signed)} has the key ${unknownKey}, which this folder lacks. If the folder is from a backup, run \`stampgate key rotate --now\`. Otherwise the root is stolen: run \`stampgate key root --lost\`.`
      : 'The root has not signed the present cards of this gateway, so partners cannot follow. Run `stampgate key sign`.',
  )
}

/**
 * Applies the documents one by one. A document that clashes with the settings may only end keys, and may not add any.
 * So one partner's cards cannot block the others, or bring a revoked key back.
 */
function withoutClashes({ all, pinned }: Holdings, apply: (held: Held[]) => FollowedSetup): FollowedSetup {
  const [kept, clashes]: [Held[], Refusal[]] = [[], []]
  for (const held of all) {
    const clash = attempt(() => apply([...kept, held]))
    if (!(clash instanceof Refusal)) {
      kept.push(held)
      continue
    }
    const cards = held.cards.flatMap((card) => {
      const known = pinned.card(card.id)
      return known ? onlyEnds(known, card) : []
    })
    kept.push({ ...held, cards })
    clashes.push(new Refusal(clash.code, `${titleOf(held.document)} adds no keys here. ${clash.message}`))
  }
  const { setup, problems } = apply(kept)
  return { setup, problems: [...clashes, ...problems] }
}

/** Lists the points on which the directory, or a member's own cards, differ from what this gateway has agreed to. */
function disputesWith({ members }: Directory, setup: Setup, holdings: Holdings): Refusal[] {
  const { id: self, trust, peers } = setup
  const ids = [self, ...[...peers.values()].flatMap(({ id, member, removed }) => (member && !removed ? id : []))]
  return ids.flatMap((id) => {
    const [member, card] = [members.get(id), trust.card(id)]
    if (!member || !card) return []
    if (member.removed_at) return memberRemoved(id)
    if (!hasRoot(card, member)) return rootChanged(member, id === self)
    const asked = holdings.of({ type: 'cards', id })?.cards[0]?.vouches_for ?? []
    const claims = id === self ? [] : asked.filter((pattern) => !matchesIdentity(card.vouches_for ?? [], pattern))
    if (claims.length === 0) return []
    return new Refusal(
      'overlap',
      `The member ${id} claims to speak for ${claims.join(', ')}, which is refused. Ask it why, or grant that with \`stampgate peer update ${id} --vouches-for\`.`,
    )
  })
}
