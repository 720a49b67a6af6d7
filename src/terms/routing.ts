// Builds an envelope's routing context, and finds the peers that represent a Myelin task's addressee.

import type { Hop } from '../chain/chain.js'
import { matchesIdentity } from '../chain/identity.js'
import type { Trust } from '../chain/trust.js'
import type { Message } from '../envelope/message.js'
import { type Addressee, addresseeOf } from '../envelope/myelin/task.js'
import { readersOf } from '../envelope/sealed.js'
import type { PeerTerms, RoutingContext, Terms } from './terms.js'

/** The gateway that decides. */
export interface Decider {
  id: string
  terms: Terms
  trust: Trust
}

/** Identity patterns, and the Myelin principals behind them. */
interface Coverage {
  patterns: string[]
  principals: Set<string>
}

interface Speaker {
  id: string
  own: Coverage
  /** For a gateway: the origins whose envelopes it relays to us. */
  relayed?: Coverage
}

const NAMED_PRINCIPAL = /^(?:did:mf:(?:agent|stack|principal|hub)\.([^.*]+)(?:\.|$)|([^.:*]+)\.)/
const WHOLE_CLASSES = ['agent', 'stack', 'principal', 'hub'].map((name) => `did:mf:${name}.`)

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
  // Every task contains one of these strings, and the store escapes neither. So other envelopes need not be parsed.
  const mayBeTask = format === 'myelin' && (body.includes('.tasks.') || body.includes('"target_assistant"'))
  const addressee = mayBeTask ? addresseeOf(JSON.parse(body), decider.trust) : undefined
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

function coverageOf(claims: string[], trust: Trust): Coverage {
  const patterns = claims.filter(isSpecific)
  const named = patterns
    .filter((pattern) => !trust.keys(pattern).some((key) => key.myelinPrincipal))
    .flatMap((pattern) => NAMED_PRINCIPAL.exec(pattern)?.slice(1).find(Boolean) ?? [])
  return { patterns, principals: new Set([...principalsOnCards(patterns, trust), ...named]) }
}

function principalsOnCards(claims: string[], trust: Trust): string[] {
  const patterns = claims.filter(isSpecific)
  return trust.cards
    .filter(({ id }) => matchesIdentity(patterns, id))
    .flatMap(({ id }) => trust.keys(id).flatMap((key) => key.myelinPrincipal ?? []))
}

/** False for a pattern such as `*` or `did:mf:agent.*`, which matches everybody and so identifies no principal. */
function isSpecific(pattern: string): boolean {
  return !WHOLE_CLASSES.some((prefix) => matchesIdentity([pattern], prefix))
}
