// Tries what a NATS link does, without delivering, consuming or creating anything.
import { createInbox, type NatsConnection } from '@nats-io/transport-node'
import { Refusal } from '../../base/refusal.js'
import type { Setup } from '../../config/setup.js'
import { connectTo, deniedAmong } from './connection.js'
import { DIALECTS } from './dialect.js'
import { brokerFailure, brokerReason, notAllowed } from './errors.js'
import type { BusPlan } from './plan.js'
import {
  apiSubject,
  checkPublishPermissions,
  inspectPublishing,
  inspectStream,
  isSharedStream,
  SHARED_STREAM,
} from './stream.js'

/** A broker checks the right to publish, and then discards a client's message that has this reserved reply subject. */
const UNDELIVERABLE = { reply: '_R_.stampgate-check' }

/** Says what works, or throws the first thing that does not. */
export async function probeBroker(plan: BusPlan, setup: Setup): Promise<string> {
  const { peer, config } = plan
  const outgoing = setup.terms.routes
    .filter(({ to }) => to === peer)
    .flatMap(({ topics, origins }) => topics.map((topic) => DIALECTS[config.kind].publishedOn(topic, origins)))
  const inbox = outgoing.length > 0 ? [`${createInbox(config.inbox_prefix)}.*`] : []
  let nats: NatsConnection | undefined
  let isShared = false
  try {
    nats = await connectTo(plan.access, { reconnect: false })
    if (config.stream) isShared = await tryJetStream(nats, plan, outgoing)
    else await trySubscribing(nats, [...plan.subjects, ...inbox])
    await tryPublishing(nats, outgoing)
  } catch (error) {
    throw brokerFailure(error)
  } finally {
    await nats?.close()
  }
  return config.stream
    ? `connected, and stream ${config.stream} exists${isShared ? `. ${SHARED_STREAM}` : ''}`
    : 'connected to core NATS, which delivers at most once'
}

async function trySubscribing(nats: NatsConnection, subjects: string[]): Promise<void> {
  const denied: string[] = []
  for (const subject of new Set(subjects))
    nats.subscribe(subject, { callback: (error) => void (error && denied.push(subject)) })
  await nats.flush()
  if (denied.length > 0) throw notAllowed('subscribe', denied)
}

/**
 * Each of `outgoing` lists the subjects that one routed topic may be published on. Returns whether we read a shared
 * stream.
 */
async function tryJetStream(nats: NatsConnection, plan: BusPlan, outgoing: string[][]): Promise<boolean> {
  const { stream, domain } = plan.config
  const inStream = (error: unknown): never => {
    throw new Refusal('broker-refused', `Stream ${stream}: ${brokerReason(error)}`)
  }
  const read = plan.subjects.length > 0 && (await inspectStream(nats, plan).catch(inStream))
  const isShared = read && isSharedStream(read.info, plan)
  if (read && outgoing.length === 0) return isShared
  const { streams } = await inspectPublishing(nats, plan)
  await streams.info(stream as string).catch(inStream)
  for (const subjects of outgoing.filter(({ length }) => length > 0)) {
    const names = (await Promise.all(subjects.map((subject) => streams.names(subject).next()))).flat()
    if (names.length === 0)
      throw new Refusal('no-route', `No stream takes ${subjects.join(' or ')}. Add it to a stream's subjects.`)
    await checkPublishPermissions(
      nats,
      names.map((name) => apiSubject(`STREAM.MSG.GET.${name}`, domain)),
    )
  }
  return isShared
}

async function tryPublishing(nats: NatsConnection, outgoing: string[][]): Promise<void> {
  const all = [...new Set(outgoing.flat())]
  for (const subject of all) nats.publish(subject, undefined, UNDELIVERABLE)
  const denied = await deniedAmong(nats, all)
  const barred = outgoing.filter((subjects) => subjects.every((subject) => denied.includes(subject))).flat()
  if (barred.length > 0)
    throw new Refusal(
      'broker-refused',
      `The broker does not let this user publish to all of ${[...new Set(barred)].join(', ')}. Allow it, or narrow the route.`,
    )
}
