// Builds an envelope's routing context, and finds the peers that represent a task's addressee.

import type { Hop } from '../chain/chain.js'
import { matchesIdentity } from '../chain/identity.js'
import { type Coverage, coverageOf, principalsOnCards } from '../chain/principals.js'
import type { Trust } from '../chain/trust.js'
import { FORMATS } from '../envelope/formats.js'
import type { Addressee, Message } from '../envelope/message.js'
import { readersOf } from '../envelope/sealed.js'
import type { PeerTerms, RoutingContext, Terms } from './terms.js'

/** The gateway that decides. */
export interface Decider {
  id: string
  terms: Terms
  trust: Trust
}

interface Speaker {
  id: string
  own: Coverage
  /** For a gateway: the origins whose envelopes it relays to us. */
  relayed?: Coverage
}

const knownSpeakers = new WeakMap<Terms, Speaker[]>()

export function routingOf(message: Message, from: string, decider: Decider): RoutingContext {
  const { format, topic, policy, hops, onwardBarrier } = message
  const addressee = message.addressee?.(decider.trust)
  return {
    from,
    origin: (hops[0] as Hop).identity,
    format,
    topic,
    policy,
    addressee: addressee && withSpeakers(addressee, decider),
    readers: readersOf(message.envelope),
    onwardBarrier: onwardBarrier && ((gateway) => onwardBarrier([decider.id, gateway])),
  }
}

/**
 * The routing context of a stored envelope. A task's addressee is read from `body`, because 0.1.0 records name none.
 */
export function storedRouting(
  { origin, format, topic, policy, call, readers }: Omit<RoutingContext, 'from' | 'addressee'>,
  from: string,
  decider: Decider,
  body = '',
): RoutingContext {
  const addressee = FORMATS[format].addresseeIn?.(body, decider.trust)
  return {
    from,
    origin,
    format,
    topic,
    policy,
    call,
    readers,
    addressee: addressee && withSpeakers(addressee, decider),
  }
}

function withSpeakers(addressee: Addressee, decider: Decider): RoutingContext['addressee'] {
  return { name: addressee.principal ?? (addressee.assistant as string), ...speakersFor(addressee, decider) }
}

/** The peers that are the addressee's own, and the gateways that lead to it. */
export function speakersFor(
  { principal, assistant = '' }: Addressee,
  decider: Decider,
): { peers: string[]; relays: string[] } {
  const speakers = knownSpeakers.get(decider.terms) ?? speakersOf(decider)
  knownSpeakers.set(decider.terms, speakers)
  const covers = (coverage?: Coverage): boolean =>
    coverage !== undefined &&
    (principal ? coverage.principals.has(principal) : matchesIdentity(coverage.patterns, assistant))
  return {
    peers: speakers.filter(({ own }) => covers(own)).map(({ id }) => id),
    relays: speakers.filter(({ relayed }) => covers(relayed)).map(({ id }) => id),
  }
}

function speakersOf({ id: self, terms, trust }: Decider): Speaker[] {
  const granted = (id: string): string[] => [id, ...(trust.card(id)?.vouches_for ?? [])]
  const origins = (id: string): string[] => terms.routes.flatMap((route) => (route.from === id ? route.origins : []))
  const signers = ({ id }: PeerTerms): string[] => [...granted(id), ...origins(id)]
  const ours = terms.peers.filter(({ id, gateway, bus }) => !gateway && (bus || trust.vouches(self, id)))
  return terms.peers.map((peer) => {
    const { id } = peer
    if (peer.gateway) return { id, own: coverageOf(granted(id), trust), relayed: coverageOf(origins(id), trust) }
    // If one of our hubs has no principal on its cards, it gets the principals of the rest of this organisation.
    const inherits = ours.includes(peer) && principalsOnCards(signers(peer), trust).length === 0
    return {
      id,
      own: coverageOf([...signers(peer), ...(inherits ? [...granted(self), ...ours.flatMap(signers)] : [])], trust),
    }
  })
}
