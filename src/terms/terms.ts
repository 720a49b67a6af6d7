// Terms are the part of a configuration that decides releases. The ledger records them, so an auditor can check each
// one.

import * as z from 'zod'
import { clip, Refusal } from '../base/refusal.js'
import { matchesIdentity } from '../chain/identity.js'
import { count, identity, listOf, place, residency } from '../chain/schema.js'
import { BUSES, formatOn } from '../envelope/formats.js'
import { mayCrossBus } from '../envelope/meridian.js'
import type { Format } from '../envelope/message.js'
import { matchesTopic } from '../envelope/topic.js'
import { barrier } from '../sovereignty/decide.js'
import { CLASSIFICATIONS, MODEL_CLASSES, MODELS, type Policy, type Sovereignty } from '../sovereignty/policy.js'
import type { AllowedBy, RouteRules } from './route-rules.js'
import { hasRules, routeRules, stillAllows } from './route-rules.js'
import { RouteTable } from './routes.js'

export const MAX_PURPOSE_LENGTH = 200

const patterns = listOf(z.string())
const label = z.strictObject({
  topics: patterns,
  classification: z.enum(CLASSIFICATIONS),
  residency,
  model_class: z.enum(MODEL_CLASSES),
  ttl_seconds: count,
  sealed: z.literal(true).optional(),
  require_data_subject: z.literal(true).optional(),
  purpose: z.string().max(MAX_PURPOSE_LENGTH).optional(),
})
const peer = z.strictObject({
  id: identity,
  location: place,
  clearance: z.enum(CLASSIFICATIONS),
  model: z.enum(MODELS),
  gateway: z.boolean(),
  /** The federation's directory no longer lists it, so it is cut off. */
  removed: z.literal(true).optional(),
  bus: z.enum(BUSES).optional(),
  labels: listOf(label),
})
const route = z.strictObject({
  from: identity,
  to: identity,
  topics: patterns,
  origins: patterns,
  calls: z.literal(true).optional(),
  ...routeRules,
})

export const termsSchema = z.strictObject({
  peers: listOf(peer),
  routes: listOf(route),
  retention_seconds: z.number(),
  edge_residency: z.string().optional(),
  /** A hash of the cards, so that a change of trust is on record too. */
  cards_sha256: z.string(),
})

export type Terms = z.output<typeof termsSchema>
export type PeerTerms = z.output<typeof peer>
export type Label = z.output<typeof label>

/** A reply is allowed by the route that its request took. `asker` sent that request, and `origin` published it. */
export type CallLeg = ({ role: 'request' } | { role: 'reply'; asker: string; origin: string }) & {
  /** Set if the request was judged by the rules of a route. */
  allowedBy?: AllowedBy
}

/**
 * What the terms need to know to route an envelope. `addressee`, `readers` and `onwardBarrier` come from its content,
 * which an audit lacks. They can only forbid a release, and never allow one.
 */
export interface RoutingContext {
  from: string
  origin: string
  format: Format
  topic: string
  policy: Policy
  /** Set for a call's request or reply. Calls use only routes marked `calls`, and nothing else uses those routes. */
  call?: CallLeg
  /** The addressee of a task: its own peers, and the gateways that relay to it. */
  addressee?: { name: string; peers: string[]; relays: string[] }
  /** If it is sealed: the only hubs that it may go to. */
  readers?: string[]
  /** Why the next gateway could not add its stamp after ours. */
  onwardBarrier?(gateway: string): Refusal | undefined
}

interface Index {
  peers: Map<string, PeerTerms>
  routes: RouteTable
  callRoutes: RouteTable<Terms['routes'][number]>
  hasRules: boolean
}

/** A `Terms` object never changes, so its index is cached for as long as the object lives. */
const indexes = new WeakMap<Terms, Index>()

function indexOf(terms: Terms): Index {
  // Only a forged ledger has two peers with one id. The first of them counts.
  const index = indexes.get(terms) ?? {
    peers: new Map(terms.peers.toReversed().map((each) => [each.id, each])),
    routes: new RouteTable(terms.routes.filter(({ calls }) => !calls)),
    callRoutes: new RouteTable(terms.routes.filter(({ calls }) => calls)),
    hasRules: terms.routes.some(hasRules),
  }
  indexes.set(terms, index)
  return index
}

export function peerIn(terms: Terms, id: string): PeerTerms | undefined {
  return indexOf(terms).peers.get(id)
}

export function labelFor({ labels }: PeerTerms, topic: string): Label | undefined {
  return labels.find(({ topics }) => matchesTopic(topics, topic))
}

/** The sovereignty block that the topic's label gives to an envelope that has none. */
export function labelPolicyFor(peer: PeerTerms, topic: string): Sovereignty | undefined {
  const label = labelFor(peer, topic)
  if (!label) return undefined
  const { classification, residency, model_class, ttl_seconds } = label
  return { classification, residency, model_class, ttl_seconds }
}

/**
 * The peers that the routes name for this envelope, in order. A task goes to a relay only if no direct peer matches.
 */
export function destinations(terms: Terms, { from, origin, topic, addressee, call }: RoutingContext): string[] {
  if (call?.role === 'request') return [...indexOf(terms).callRoutes.destinations(from, origin, topic)]
  if (call) return indexOf(terms).callRoutes.destinations(call.asker, call.origin, topic).has(from) ? [call.asker] : []
  const found = [...indexOf(terms).routes.destinations(from, origin, topic)]
  if (!addressee) return found
  const direct = found.filter((to) => addressee.peers.includes(to))
  return direct.length > 0 ? direct : found.filter((to) => addressee.relays.includes(to))
}

/** The routes that could take a request from `asker` to `to`, if all of them have rules. Otherwise no rule applies. */
export function routesWithRules(
  terms: Terms,
  asker: string,
  { origin, topic }: Pick<RoutingContext, 'origin' | 'topic'>,
  to: string,
): Terms['routes'] | undefined {
  const index = indexOf(terms)
  if (!index.hasRules) return undefined
  const routes = index.callRoutes
    .routesFor(asker, topic)
    .filter((each) => each.to === to && matchesIdentity(each.origins, origin))
  return routes.length > 0 && routes.every(hasRules) ? routes : undefined
}

/** The routes whose `tools` limit what the reply to this request may list, if any do. */
export function toolRoutesOf(
  terms: Terms,
  asker: string,
  request: Pick<RoutingContext, 'origin' | 'topic'> & { call: { to: string; allowedBy?: AllowedBy } },
): RouteRules[] | undefined {
  const { to, allowedBy } = request.call
  const routes = routesWithRules(terms, asker, request, to)
  const isOpen = routes?.some((each) => !each.tools && stillAllows(each, allowedBy))
  return isOpen ? undefined : routes?.filter(({ tools }) => tools)
}

/** Whether any route takes this topic from a peer, for whatever origin. */
export function isRouted(terms: Terms, from: string, topic: string): boolean {
  return indexOf(terms).routes.routesFor(from, topic).length > 0
}

/** What a ledger entry keeps of a reply's request, so that an audit can check the release from that entry alone. */
export function answersIn(call: CallLeg | undefined): { asker: string; origin: string } | undefined {
  return call?.role === 'reply' ? { asker: call.asker, origin: call.origin } : undefined
}

export function noRoute({ from, origin, topic, addressee, call }: RoutingContext): Refusal {
  const end = addressee ? ` to a peer that speaks for ${clip(addressee.name)}` : ''
  return new Refusal(
    'no-route',
    `No route ${call ? 'for calls ' : ''}takes ${topic} from ${from} with origin ${origin}${end}. Ask the gateway's operator to add one, with \`stampgate route add${call ? ' --calls' : ''}\`.`,
  )
}

export function memberRemoved(id: string): Refusal {
  return new Refusal('member-removed', `${id} has been removed from the federation's directory. Ask its signer why.`)
}

/** Why the terms forbid releasing this envelope to `to` at `now`, if they do. Every outbound path must check this. */
export function releaseBarrier(terms: Terms, routing: RoutingContext, to: string, now: number): Refusal | undefined {
  const reader = peerIn(terms, to)
  if (!reader || !leadsTo(terms, routing, to)) return noRoute(routing)
  if (reader.removed) return memberRemoved(to)
  return (
    barrier(routing.policy, reader, now) ??
    unfitForBus(reader, routing) ??
    (reader.gateway ? routing.onwardBarrier?.(to) : notAReader(to, routing))
  )
}

function leadsTo(terms: Terms, routing: RoutingContext, to: string): boolean {
  const { from, origin, topic, addressee, call } = routing
  if (!addressee && !call) return indexOf(terms).routes.destinations(from, origin, topic).has(to)
  const limited =
    call?.role === 'reply'
      ? routesWithRules(terms, call.asker, { origin: call.origin, topic }, from)
      : call && routesWithRules(terms, from, routing, to)
  return (
    destinations(terms, routing).includes(to) && (limited?.some((each) => stillAllows(each, call?.allowedBy)) ?? true)
  )
}

function notAReader(hub: string, { readers }: RoutingContext): Refusal | undefined {
  if (!readers || readers.includes(hub)) return undefined
  return new Refusal('not-a-reader', `The envelope is sealed, and not for ${hub}. Name it among the readers.`)
}

function notAnEvent(): Refusal {
  return new Refusal(
    'not-an-event',
    'Only events cross the edge of a Meridian bus. Publish on platform.<domain>.event.<action>.',
    { path: 'meta.topic' },
  )
}

function unfitForBus({ bus }: PeerTerms, { format, topic, call }: RoutingContext): Refusal | undefined {
  // A call does not travel over the bus.
  if (call) return undefined
  if (bus && format !== formatOn(bus))
    return new Refusal('wrong-format', `A ${bus} hub cannot read a ${format} envelope. Route it to a peer that can.`)
  return bus === 'meridian' && !mayCrossBus(topic) ? notAnEvent() : undefined
}
