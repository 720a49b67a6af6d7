// How each kind of hub's messages become submissions, and how envelopes become its messages.
import { utf8 } from '#primitives'
import { isObject } from '../../base/json.js'
import { attempt, invalidField, Refusal } from '../../base/refusal.js'
import { decode } from '../../envelope/decode.js'
import { forBus, foreignId, mayCrossBus, withoutActor } from '../../envelope/meridian.js'
import type { MyelinEnvelope } from '../../envelope/myelin/schema.js'
import { encodeProtobuf, protobufFields } from '../../envelope/stamped/protobuf.js'
import type { Envelope } from '../../envelope/stamped/types.js'
import { isTopic, matchesTopic } from '../../envelope/topic.js'
import type { Submission } from '../../gateway/admission/inspect.js'
import type { Outgoing } from '../../gateway/delivery/feed.js'
import type { Core } from '../../gateway/runtime.js'
import type { Peer, Setup } from '../../gateway/setup.js'

export interface BusMessage {
  subject: string
  data: Uint8Array
}

export interface Heard extends Omit<Submission, 'index'> {
  /** Ids of this hub, each under a name that a reply may know it by. */
  aliases?: [alias: string, id: string][]
}

export interface Dialect {
  /** The subjects to listen on, given the topics that routes take from this hub. */
  subjects(topics: string[]): string[]
  /** Undefined for the hub's own business, which is passed over without a record. */
  hear(message: BusMessage, peer: Peer, core: Core): Heard | undefined
  say(item: Outgoing, peer: Peer, core: Core): BusMessage
}

export function routedTopics({ terms }: Setup, from: string): string[] {
  return terms.routes.filter((route) => route.from === from).flatMap(({ topics }) => topics)
}

const meridian: Dialect = {
  subjects: (topics) => topics,

  hear({ subject, data }, peer, { setup }) {
    if (
      subject.startsWith('federated.') ||
      !mayCrossBus(subject) ||
      !matchesTopic(routedTopics(setup, peer.id), subject)
    )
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

  say({ text }, peer, { setup, store }) {
    const envelope = forBus(JSON.parse(text) as Envelope, setup.id, (id) => store.aliases.resolve(peer.id, id))
    return { subject: envelope.meta.topic, data: encodeProtobuf(envelope) }
  },
}

const myelin: Dialect = {
  // A real subject shares only its first token with the topic that routes go by.
  subjects: (topics) =>
    ['federated', 'public']
      .filter((root) => topics.some((topic) => [root, '*', '>'].includes(topic.split('.')[0] ?? '')))
      .map((root) => `${root}.>`),

  hear({ subject, data }, peer, { setup }) {
    const message = attempt(() => decode(data, 'json', setup.trust))
    if (message instanceof Refusal) return refused(data, message)
    if ('unsigned' in message || message.format !== 'myelin')
      return refused(data, new Refusal('wrong-format', 'This is not a Myelin envelope.'))
    const envelope = message.envelope as MyelinEnvelope
    if (envelope.sovereignty.classification !== 'local' && !matchesTopic(routedTopics(setup, peer.id), message.topic))
      return undefined
    return { body: JSON.stringify({ ...envelope, extensions: { ...envelope.extensions, subject } }), encoding: 'json' }
  },

  say({ text, topic }, peer) {
    const { extensions, sovereignty } = JSON.parse(text) as MyelinEnvelope
    // Nobody has signed the subject, so it is used only where this hub has said that it may be.
    const asked = typeof extensions?.subject === 'string' ? extensions.subject : ''
    const allowed =
      asked.length <= 1024 &&
      isTopic(asked) &&
      asked.startsWith(`${sovereignty.classification}.`) &&
      matchesTopic(peer.import ?? [], asked)
    return { subject: allowed ? asked : topic, data: utf8(text) }
  },
}

export const DIALECTS: Record<'meridian' | 'myelin', Dialect> = { meridian, myelin }

function refused(data: Uint8Array, refusal: Refusal): Heard {
  return { body: data, encoding: 'json', refusal: refusal.toJSON() }
}
