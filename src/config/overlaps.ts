// Two parties that may both sign for a name can each forge the other's envelopes, so a gateway refuses such cards.
import { Refusal } from '../base/refusal.js'
import type { Card } from '../chain/cards.js'
import { matchesIdentity, organisationOf, overlaps } from '../chain/identity.js'
import type { Trust } from '../chain/trust.js'

/** A peer's relation to this gateway. */
export interface Relation {
  gateway: boolean
  vouched: boolean
  bus?: string
}

interface Holder {
  id: string
  /** The identity that is responsible for this card: a gateway for its hubs, and a Myelin hub for its agents. */
  party: string
  vouchesFor: string[]
  principals: string[]
}

/** Throws at the first name that two parties may both sign for, unless one of them is in `allowed`. */
export function refuseOverlaps(self: string, trust: Trust, peers: Map<string, Relation>, allowed: string[]): void {
  const holders = holdersOf(self, trust, peers).filter(({ id, party }) =>
    party === self ? id === self || !allowed.includes(id) : !allowed.includes(id) && !allowed.includes(party),
  )
  for (const one of holders.filter(({ vouchesFor, party }) => vouchesFor.length > 0 || party === self))
    for (const other of holders) {
      const name = one === other ? undefined : sharedName(self, one, other)
      if (!name) continue
      const [suspect, victim] = one.party === self && other.id !== self ? [other, one] : [one, other]
      throw new Refusal(
        'overlap',
        `The cards of ${suspect.id} and ${victim.id} both speak for ${name}, so one could forge the other's envelopes. Correct the card of ${suspect.id} in keys/ or, if both belong to one organisation, set allow_overlap = ["${suspect.id}"] at the top of this file.`,
      )
    }
}

function sharedName(self: string, one: Holder, other: Holder): string | undefined {
  // Not even one of our own hubs may sign for the gateway.
  if (other.id === self && matchesIdentity(one.vouchesFor, self)) return self
  if (one.party === other.party) return undefined
  return (
    [other.id, ...other.vouchesFor].find((name) => one.vouchesFor.some((pattern) => overlaps(pattern, name))) ??
    (one.party === self ? one.principals.find((principal) => other.principals.includes(principal)) : undefined)
  )
}

function holdersOf(self: string, trust: Trust, peers: Map<string, Relation>): Holder[] {
  const { cards } = trust
  const principalsOf = (id: string): string[] => trust.keys(id).flatMap((key) => key.myelinPrincipal ?? [])
  const isOurs = (id: string, peer = peers.get(id)): boolean =>
    id === self || Boolean(peer && !peer.gateway && (peer.vouched || peer.bus))
  const rank = ({ id }: Card): number => (isOurs(id) ? 0 : peers.has(id) ? 1 : 2)
  const covers = (voucher: Card, id: string): boolean => voucher.id === id || trust.vouches(voucher.id, id)
  const vouchers = cards
    .filter((card) => card.vouches_for?.length)
    .map((card) => ({ card, breadth: cards.filter(({ id }) => covers(card, id)).length }))
    .sort((a, b) => rank(a.card) - rank(b.card) || b.breadth - a.breadth || (a.card.id < b.card.id ? -1 : 1))
    .map(({ card }) => card)

  const partyOf = (id: string): string => {
    if (isOurs(id)) return self
    const peer = peers.get(id)
    // A peer is responsible for itself, unless it is a hub of a partner's own organisation, or an agent of a Myelin
    // hub.
    const mayBeResponsible = (voucher: Card): boolean => {
      if (!peer || peer.gateway) return !peer
      if (matchesIdentity([organisationOf(voucher.id) ?? ''], id)) return true
      const isHub = !peers.get(voucher.id)?.gateway
      return isHub && principalsOf(voucher.id).some((principal) => principalsOf(id).includes(principal))
    }
    const voucher = vouchers.find((each) => covers(each, id) && mayBeResponsible(each))?.id ?? id
    return isOurs(voucher) ? self : voucher
  }
  return cards.map(({ id, vouches_for = [] }) => ({
    id,
    party: partyOf(id),
    vouchesFor: vouches_for,
    principals: principalsOf(id),
  }))
}
