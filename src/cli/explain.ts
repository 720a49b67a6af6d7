// `check --topic`: who would receive an envelope or a call, and why the others would not.

import { attempt, invalidField, Refusal } from '../base/refusal.js'
import { nanoseconds } from '../base/time.js'
import { type Peer, peerNamed, type Setup } from '../config/setup.js'
import { CALL_SECONDS } from '../envelope/call.js'
import { formatOn } from '../envelope/formats.js'
import { isTopic, matchesTopic } from '../envelope/topic.js'
import { outsideResidency } from '../sovereignty/decide.js'
import { loosensLabel, policyOf, type Sovereignty, tightened } from '../sovereignty/policy.js'
import { peerUpdateFor } from '../terms/advice.js'
import { rulesInWords } from '../terms/route-rules.js'
import { mistypedTopic } from '../terms/slips.js'
import {
  destinations,
  isRouted,
  labelFor,
  noRoute,
  type RoutingContext,
  releaseBarrier,
  routesWithRules,
} from '../terms/terms.js'
import { callPolicyFrom, needsPolicy, type PolicyFlags, policyFrom } from './options.js'
import { columns, policyLine } from './terminal.js'

export interface ExplainFlags extends PolicyFlags {
  from?: string
  origin?: string
}

/** An envelope that `sender` would submit now. */
interface Sending {
  sender: Peer
  sovereignty: Sovereignty
  routing: RoutingContext
  now: number
}

export function explain(setup: Setup, topic: string, flags: ExplainFlags): string[] {
  if (!isTopic(topic)) throw invalidField('--topic', 'must be one topic, such as trades.executed, and not a pattern.')
  const { routes } = setup.terms
  const routed = [...setup.peers.values()].filter(({ id }) => routes.some(({ from }) => from === id))
  const senders = flags.from ? [peerNamed(setup, flags.from)] : routed
  if (senders.length === 0) return ['There are no routes, so nobody would receive it.']
  const known = senders.filter((sender) => flags.classification || labelFor(sender, topic))
  if (known.length === 0) {
    if (routes.some(({ topics }) => matchesTopic(topics, topic))) throw needsPolicy()
    return [`No route takes ${topic}, so nobody would receive it.`]
  }
  return known.flatMap((sender) => {
    const mayCall = routes.some(({ from, topics, calls }) => calls && from === sender.id && matchesTopic(topics, topic))
    return [
      ...(mayCall && !isRouted(setup.terms, sender.id, topic) ? [] : explainEnvelope(setup, sender, topic, flags)),
      ...(mayCall ? explainCall(setup, sender, topic, flags) : []),
    ]
  })
}

function explainEnvelope(setup: Setup, sender: Peer, topic: string, flags: ExplainFlags): string[] {
  const label = labelFor(sender, topic)
  // The ttl blocks no recipient at the moment of publishing, so it need not be given.
  const sovereignty = policyFrom({ ...flags, ttl: flags.ttl ?? label?.ttl_seconds ?? 3600 }, label)
  if (!sovereignty) throw needsPolicy()
  const sent = sending(sender, topic, sovereignty, { origin: flags.origin })
  const heading = `${topic} from ${sender.id}: ${policyLine(sent.routing.policy)}`
  const refusal = onArrival(setup, sent)
  if (refusal) return [heading, refused(refusal)]
  const rows = [...setup.peers.keys()]
    .filter((to) => to !== sender.id)
    .map((to) => row(setup, sent, to, 'would receive it'))
  return [heading, ...columns(rows, '  ')]
}

function explainCall(setup: Setup, caller: Peer, topic: string, flags: ExplainFlags): string[] {
  const sovereignty = callPolicyFrom(flags, labelFor(caller, topic))
  if (sovereignty.ttl_seconds > CALL_SECONDS.most && !isRouted(setup.terms, caller.id, topic))
    throw invalidField('--ttl', `is a call's timeout, which is at most ${CALL_SECONDS.most} s. Leave it out.`)
  // A longer --ttl is meant for the envelopes on this topic.
  if (sovereignty.ttl_seconds > CALL_SECONDS.most)
    return explainCall(setup, caller, topic, { ...flags, ttl: undefined })
  const request = sending(caller, topic, sovereignty, { origin: flags.origin, call: { role: 'request' } })
  const heading = `A call to ${topic} from ${caller.id}: ${policyLine(request.routing.policy)}`
  const routed = destinations(setup.terms, request.routing)
  const refusal = onArrival(setup, request) ?? (routed.length > 1 ? ambiguous(routed) : undefined)
  const [to] = routed
  if (refusal || !to) return [heading, refused(refusal ?? noRoute(request.routing))]
  const limited = routesWithRules(setup.terms, caller.id, request.routing, to)
  // The rest is about a request that those rules allow.
  request.routing.call = { role: 'request', allowedBy: { route: 0, paths: limited?.[0]?.paths?.[0], mcp: 'protocol' } }
  const barrier = releaseBarrier(setup.terms, request.routing, to, request.now)
  const only = limited ? `, but only for ${limited.map(rulesInWords).join(', or for ')}` : ''
  const asked = row(setup, request, to, `would be asked${only}`)
  if (barrier) return [heading, ...columns([asked], '  ')]
  const next = setup.peer(to)
  return [
    heading,
    ...columns([asked, replyRow(setup, request, next)], '  '),
    ...(next.gateway
      ? [`  The service's label may tighten the reply. Only the gateway that has the service knows it.`]
      : []),
  ]
}

function replyRow(setup: Setup, { sender: caller, sovereignty, routing }: Sending, answerer: Peer): string[] {
  const label = labelFor(answerer, routing.topic)
  const policy = label ? attempt(() => tightened(sovereignty, label)) : sovereignty
  const barred = (refusal: Refusal, fix = ''): string[] => [
    'no',
    caller.id,
    `would not get the reply${label ? `, under the label of ${answerer.id}` : ''}. ${inShort(refusal)}${fix}`,
  ]
  if (policy instanceof Refusal) return barred(policy)
  const reply = sending(answerer, routing.topic, policy, {
    call: { role: 'reply', asker: caller.id, origin: routing.origin, allowedBy: routing.call?.allowedBy },
  })
  const barrier = onArrival(setup, reply) ?? releaseBarrier(setup.terms, reply.routing, caller.id, reply.now)
  return barrier
    ? barred(barrier, fixFor(setup, reply, caller.id))
    : ['yes', caller.id, `would get the reply: ${policyLine(reply.routing.policy)}`]
}

function sending(
  sender: Peer,
  topic: string,
  sovereignty: Sovereignty,
  { origin = sender.id, call }: Partial<RoutingContext>,
): Sending {
  const now = Date.now()
  const format = formatOn(call ? undefined : sender.bus)
  const policy = policyOf(sovereignty, nanoseconds(now))
  return { sender, sovereignty, now, routing: { from: sender.id, origin, format, topic, policy, call } }
}

function onArrival(
  setup: Setup,
  { sender, sovereignty, routing: { topic, policy }, now }: Sending,
): Refusal | undefined {
  const label = labelFor(sender, topic)
  return (
    outsideResidency(policy, sender.location) ??
    outsideResidency(policy, setup.signer(now).location) ??
    mistypedTopic(sender.labels, { topic, policy, ttlSeconds: sovereignty.ttl_seconds }) ??
    (label && loosensLabel(policy, sovereignty.ttl_seconds, label))
  )
}

function ambiguous(routed: string[]): Refusal {
  return new Refusal(
    'ambiguous-route',
    `Routes lead to ${routed.join(' and ')}, but a call needs exactly one destination. Narrow the routes.`,
  )
}

function refused({ code, message }: Refusal): string {
  return `  It would be refused on arrival. ${code}: ${message}`
}

function row(setup: Setup, sent: Sending, to: string, otherwise: string): string[] {
  const barrier = releaseBarrier(setup.terms, sent.routing, to, sent.now)
  if (!barrier) return ['yes', to, otherwise]
  return ['no', to, `${inShort(barrier)}${barrier.code === 'no-route' ? '' : fixFor(setup, sent, to)}`]
}

function fixFor(setup: Setup, { routing }: Sending, to: string): string {
  const update = peerUpdateFor(routing.policy, setup.peer(to))
  return update ? ` ${update.condition}, run \`${update.command}\`.` : ''
}

function inShort({ code, message }: Refusal): string {
  return `${code}: ${message.split('. ')[0]}.`
}
