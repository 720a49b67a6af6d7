// Works out which cards to trust: the pinned cards, with what their roots have signed since. A root can change only its
// own organisation's keys. Any other change is left out, and the rest of the document, such as a revocation, still
// takes effect.
import { attempt, Refusal } from '../base/refusal.js'
import { parseTime } from '../base/time.js'
import { isInside, type Place } from '../sovereignty/places.js'
import { hasAgeKey, onlyEnds, updatedCard, vouching, within } from './card-update.js'
import { type Card, type CardKey, cardKeyId } from './cards.js'
import type { Held, Holdings } from './holdings.js'
import { isRoot } from './roots.js'
import { Trust } from './trust.js'
import { organisationName } from './vouching.js'

/** The follower's own limits on what a root may change. */
export interface Bounds {
  /** Whether only the follower's own files may change this card. */
  isFixed?(id: string): boolean
  /** Where the live keys of this identity must be, at the time `now`. */
  locationOf?(id: string): Place | undefined
  now?: number
  /** For a hub. A card that has an age key gains no keys, because a gateway's operator could then pose as its owner. */
  guardsSealing?: boolean
}

export interface Followed {
  trust: Trust
  leftOut: Refusal[]
}

export function follow({ pinned, all }: Pick<Holdings, 'pinned' | 'all'>, bounds: Bounds = {}): Followed {
  const held = all.filter(({ document }) => document.type === 'cards' && !bounds.isFixed?.(document.id))
  if (held.length === 0) return { trust: pinned, leftOut: [] }
  const cards = new Map(pinned.cards.map((card) => [card.id, card]))
  const learnedAt = new Map(pinned.learnedAt)
  const leftOut: Refusal[] = []
  for (const each of held)
    for (const offered of each.cards) {
      const card = allowedCard(offered, each.document.id, {
        pinned,
        held,
        known: cards.get(offered.id),
        bounds,
        leftOut,
      })
      if (!card || card.keys.length === 0) continue
      for (const { public_key } of card.keys)
        if (!listsKey(cards.get(card.id), public_key)) learnedAt.set(public_key, each.learnedAt[public_key] ?? each.at)
      cards.set(card.id, card)
    }
  return { trust: new Trust(cards.values(), learnedAt), leftOut }
}

interface UpdateContext {
  pinned: Trust
  held: Held[]
  known?: Card
  bounds: Bounds
  leftOut: Refusal[]
}

function allowedCard(offered: Card, signer: string, context: UpdateContext): Card | undefined {
  const { pinned, known, bounds, leftOut } = context
  const { id } = offered
  if (id !== signer && !pinned.vouches(signer, id)) {
    leftOut.push(
      new Refusal(
        'untrusted-hub',
        `${signer} has signed a card for ${id}, which it may not speak for, so that card is left out. If it is its own, run \`stampgate peer update ${signer} --vouches-for\` with that name too.`,
      ),
    )
    return undefined
  }
  if (id !== signer && (pinned.card(id)?.keys.some(isRoot) || bounds.isFixed?.(id))) return undefined
  const card = attempt(() => applyUpdate(offered, signer, context))
  if (!(card instanceof Refusal)) return card
  leftOut.push(card)
  return known && onlyEnds(known, offered)
}

function applyUpdate(offered: Card, signer: string, context: UpdateContext): Card {
  const { pinned, known, bounds, leftOut } = context
  const { id } = offered
  const granted = pinned.card(signer)?.vouches_for ?? []
  refuseOthersPrincipal(offered, signer, context)

  const location = bounds.locationOf?.(id)
  const mayAdd = (key: CardKey): boolean => {
    if (isRoot(key)) return id === signer
    if (bounds.guardsSealing && known && hasAgeKey(known)) return false
    const isLive = !key.revoked_at && !(key.not_after && parseTime(key.not_after) <= (bounds.now ?? 0))
    if (!location || !isLive || isInside(key.location, location)) return true
    leftOut.push(
      new Refusal(
        'location-mismatch',
        `${id} has a new key ${cardKeyId(key)} in ${key.location}, outside its location ${location}, so that key is left out. To allow the move, run \`stampgate peer update ${id} --location\` with a place that covers both.`,
      ),
    )
    return false
  }
  // Whoever holds an age key reads what is sealed for it, so a person must confirm each one.
  const keys = offered.keys
    .filter((key) => listsKey(known, key.public_key) || mayAdd(key))
    .map((key) => ({ ...key, age_recipient: undefined }))
  const asked = [...(known?.vouches_for ?? []), ...(offered.vouches_for ?? [])]
  return updatedCard(known, vouching({ ...offered, keys }, id === signer ? granted : within(asked, granted)), 0)
}

/** If two roots claim a principal that no pinned card has, only the organisation of that name gets it. */
function refuseOthersPrincipal(card: Card, signer: string, { pinned, held }: UpdateContext): void {
  const principalsOf = (each: Card): string[] => [each, ...each.keys].flatMap((part) => part.myelin_principal ?? [])
  const isOthers = (other: Card): boolean => other.id !== signer && !pinned.vouches(signer, other.id)
  const known = pinned.card(card.id)
  for (const principal of principalsOf(card).filter((each) => !known || !principalsOf(known).includes(each))) {
    const signed = principal === organisationName(signer) ? [] : held.filter(({ document }) => document.id !== signer)
    const owner = [...pinned.cards, ...signed.flatMap(({ cards }) => cards)].find(
      (other) => isOthers(other) && principalsOf(other).includes(principal),
    )
    if (owner)
      throw new Refusal(
        'overlap',
        `The card of ${card.id} claims the principal of ${owner.id}, so it is left out. If the claim is right, get the card file of ${signer} and run \`stampgate peer update FILE\`.`,
      )
  }
}

function listsKey(card: Card | undefined, publicKey: string): boolean {
  return card?.keys.some(({ public_key }) => public_key === publicKey) ?? false
}
