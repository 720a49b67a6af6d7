// How each kind of hub's messages become submissions, and how envelopes become its messages.
import { utf8 } from '#primitives'
import { isObject } from '../../base/json.js'
import { attempt, invalidField, Refusal } from '../../base/refusal.js'
import type { Setup } from '../../config/setup.js'
import { decode } from '../../envelope/decode.js'
import { forBus, foreignId, mayCrossBus, originToken, withoutActor } from '../../envelope/meridian.js'
import type { MyelinEnvelope } from '../../envelope/myelin/schema.js'
import { encodeProtobuf, protobufFields } from '../../envelope/stamped/protobuf.js'
import type { Envelope } from '../../envelope/stamped/types.js'
import type { Submission } from '../../gateway/admission/inspect.js'
import type { Outgoing } from '../../gateway/delivery/feed.js'
import type { Ingress } from '../../gateway/links/connector.js'
import { isRouted } from '../../terms/terms.js'
import { lacksCard, subjectOnHub } from './myelin.js'
import type { Hub } from './settings.js'

export interface BusMessage {
  subject: string
  data: Uint8Array
}

export interface InboundMessage extends Omit<Submission, 'index'> {
  /** Ids of this hub, each under a name that a reply may know it by. */
  aliases?: [alias: string, id: string][]
  /** Why this message is refused under `setup`, if importing its signer's card would fix that. */
  lacksCard?(setup: Setup): Refusal | undefined
}

export interface Dialect {
  /** The subjects to listen on, given the topics that routes take from this hub. */
  subjects(topics: string[]): string[]
  /** The subjects that a route to this hub publishes on, for one of its topics. */
  publishedOn(topic: string, origins: string[]): string[]
  /** Returns undefined for the hub's internal traffic, which is skipped without a record. */
  fromBus(message: BusMessage, peer: Hub, setup: Setup): InboundMessage | undefined
  toBus(item: Outgoing, peer: Hub, setup: Setup, aliases: Ingress['aliases']): BusMessage | Promise<BusMessage>
}

export function routedTopics({ terms }: Setup, from: string): string[] {
  return terms.routes.filter((route) => route.from === from && !route.calls).flatMap(({ topics }) => topics)
}

const meridian: Dialect = {
  subjects: (topics) => topics,

  publishedOn: (topic, origins) =>
    origins.map((origin) => `federated.${origin.endsWith('*') ? '*' : originToken(origin)}.${topic}`),

  fromBus({ subject, data }, peer, setup) {
    if (subject.startsWith('federated.') || !mayCrossBus(subject) || !isRouted(setup.terms, peer.id, subject))
      return undefined
    const envelope = attempt(() => protobufFields(data) as unknown as Envelope)
    if (envelope instanceof Refusal || !isObject(envelope.meta)) return { body: data, encoding: 'protobuf' }
    const { topic, message_id, correlation_id, causation_id } = envelope.meta
    if (topic !== subject)
      return refused(
        data,
        invalidField('meta.topic', 'differs from the subject that it was published on. Make them equal.'),
      )
    const ids = [...new Set([message_id, correlation_id, causation_id])].filter((id): id is string =>
      Boolean(id && id.length <= 255),
    )
    return {
      body: JSON.stringify(peer.disclose_actor ? envelope : withoutActor(envelope)),
      encoding: 'json',
      // Another Meridian bus replies with the derived id, and any other partner with the id itself.
      aliases: ids.flatMap((id): [string, string][] => [
        [foreignId(peer.id, id), id],
        [id, id],
      ]),
    }
  },

  async toBus({ text }, _peer, setup, aliases) {
    const foreign = JSON.parse(text) as Envelope
    const local = await aliases([foreign.meta.correlation_id, foreign.meta.causation_id].flatMap((id) => id ?? []))
    const envelope = forBus(foreign, setup.id, (id) => local.get(id))
    return { subject: envelope.meta.topic, data: encodeProtobuf(envelope) }
  },
}

const myelin: Dialect = {
  // A real subject shares only its first token with the topic that routes go by.
  subjects: (topics) => [...new Set(topics.flatMap(myelinRoots))].sort().map((root) => `${root}.>`),

  publishedOn: (topic) =>
    myelinRoots(topic).map((root) => (topic === '>' ? `${root}.>` : topic.replace(/^[^.]+/, root))),

  fromBus({ subject, data }, peer, setup) {
    const message = attempt(() => decode(data, 'json', setup.trust))
    if (message instanceof Refusal) return refused(data, message)
    if ('unsigned' in message || message.format !== 'myelin')
      return refused(data, new Refusal('wrong-format', 'This is not a Myelin envelope.'))
    const envelope = message.envelope as MyelinEnvelope
    const isLocal = envelope.sovereignty.classification === 'local'
    if (!isLocal && !isRouted(setup.terms, peer.id, message.topic)) return undefined
    return {
      body: JSON.stringify({ ...envelope, extensions: { ...envelope.extensions, subject } }),
      encoding: 'json',
      lacksCard: isLocal ? undefined : (under) => lacksCard(message, peer.id, under),
    }
  },

  toBus: ({ text, topic }, peer, setup) => ({
    subject: subjectOnHub(JSON.parse(text) as MyelinEnvelope, topic, peer, setup),
    data: utf8(text),
  }),
}

function myelinRoots(topic: string): string[] {
  return ['federated', 'public'].filter((root) => [root, '*', '>'].includes(topic.split('.')[0] ?? ''))
}

export const DIALECTS: Record<'meridian' | 'myelin', Dialect> = { meridian, myelin }

function refused(data: Uint8Array, refusal: Refusal): InboundMessage {
  return { body: data, encoding: 'json', refusal: refusal.toJSON() }
}
