// What a link needs of JetStream. The running gateway and `stampgate check` try the same things.
import {
  type ConsumerInfo,
  JetStreamApiCodes,
  JetStreamApiError,
  type JetStreamManager,
  jetstreamManager,
  RetentionPolicy,
  type StreamInfo,
} from '@nats-io/jetstream'
import type { NatsConnection } from '@nats-io/transport-node'
import { Refusal } from '../../base/refusal.js'
import { matchesTopic, patternsOverlap } from '../../envelope/topic.js'
import { deniedAmong } from './connection.js'
import { notAllowed } from './errors.js'
import type { BusPlan } from './plan.js'

/** The JetStream API rejects this body, so sending it tests the permission and has no effect. */
const NOT_A_REQUEST = '{'

export function managerOf(nats: NatsConnection, domain?: string): Promise<JetStreamManager> {
  return jetstreamManager(nats, { checkAPI: false, timeout: 2000, domain })
}

/** Throws unless the stream can be read without loss to us or to its other readers. Changes nothing. */
export async function inspectStream(
  nats: NatsConnection,
  { config, durable, subjects }: BusPlan,
): Promise<{ manager: JetStreamManager; info: StreamInfo; consumer?: ConsumerInfo }> {
  const stream = config.stream as string
  const ours = `${stream}.${durable}`
  const filter = coveringPattern(subjects)
  await checkPublishPermissions(nats, [
    ...[
      `STREAM.INFO.${stream}`,
      `CONSUMER.INFO.${ours}`,
      `CONSUMER.CREATE.${ours}${filter === '>' ? '' : `.${filter}`}`,
      `CONSUMER.DELETE.${ours}`,
      `CONSUMER.MSG.NEXT.${ours}`,
      ...(config.kind === 'myelin' ? [`STREAM.MSG.GET.${stream}`] : []),
    ].map((call) => apiSubject(call, config.domain)),
    `$JS.ACK.${ours}.0.0.0.0.0`,
  ])
  const manager = await managerOf(nats, config.domain)
  const info = await manager.streams.info(stream)
  const consumer = await manager.consumers.info(stream, durable).catch((error: unknown) => {
    if (error instanceof JetStreamApiError && error.code === JetStreamApiCodes.ConsumerNotFound) return undefined
    throw error
  })
  const problem = unfitToRead(info, subjects, consumer !== undefined)
  if (problem) throw new Refusal('broker-refused', problem)
  return { manager, info, consumer }
}

/** Throws unless JetStream answers, and lets us find the stream for a subject. */
export async function inspectPublishing(nats: NatsConnection, { config }: BusPlan): Promise<JetStreamManager> {
  await checkPublishPermissions(nats, [apiSubject('STREAM.NAMES', config.domain)])
  const manager = await managerOf(nats, config.domain)
  if ((await manager.streams.names().next()).length > 0) return manager
  throw new Refusal('broker-refused', 'The broker has no stream. Create it, or correct nats.domain.')
}

export async function checkPublishPermissions(nats: NatsConnection, subjects: string[]): Promise<void> {
  for (const subject of subjects) nats.publish(subject, NOT_A_REQUEST)
  const denied = await deniedAmong(nats, subjects)
  if (denied.length > 0) throw notAllowed('publish', denied)
}

export function apiSubject(call: string, domain?: string): string {
  return domain ? `$JS.${domain}.API.${call}` : `$JS.API.${call}`
}

function unfitToRead({ config, state }: StreamInfo, subjects: string[], hasConsumer: boolean): string | undefined {
  const remedy = 'Read a stream with limits retention.'
  if (config.retention === RetentionPolicy.Workqueue)
    return `It is a work queue, so reading it would take messages from the hub's own workers. ${remedy}`
  if (config.retention === RetentionPolicy.Interest)
    return `It has interest retention, so it would discard messages that must be read again. ${remedy}`
  const isFed = config.mirror || config.sources?.length
  if (!isFed && !subjects.some((ours) => config.subjects?.some((theirs) => patternsOverlap(ours, theirs))))
    return `It takes none of ${subjects.join(', ')}. Add them to its subjects, or correct nats.stream.`
  if (!hasConsumer && config.max_consumers > 0 && state.consumer_count >= config.max_consumers)
    return 'It has as many consumers as it allows. Raise its max_consumers.'
  return undefined
}

export const SHARED_STREAM =
  'The stream takes other subjects too, so the count of dropped messages cannot tell exactly how many were for this gateway, even at 0. For an exact count, give these subjects a stream of their own.'

/** Whether the stream also takes subjects that our consumer passes over. */
export function isSharedStream({ config: { subjects, mirror, sources } }: StreamInfo, plan: BusPlan): boolean {
  const filter = coveringPattern(plan.subjects)
  if (filter === '>') return false
  return Boolean(mirror || sources?.length) || !subjects.every((subject) => matchesTopic([filter], subject))
}

/** One pattern that matches all that these do. A consumer has one filter, and one consumer keeps the stream's order. */
export function coveringPattern(patterns: string[]): string {
  const split = patterns.map((pattern) => pattern.split('.'))
  const shortest = Math.min(...split.map(({ length }) => length))
  const tokens: string[] = []
  for (let place = 0; place < shortest; place++) {
    const here = new Set(split.map((each) => each[place] as string))
    if (here.has('>') || (place === shortest - 1 && split.some(({ length }) => length > shortest)))
      return [...tokens, '>'].join('.')
    tokens.push(here.size === 1 ? [...here].join('') : '*')
  }
  return tokens.join('.')
}
