// Checks whether a peer may open another socket, and finds where in the feed that socket starts.

import { invalidField, Refusal } from '../../base/refusal.js'
import type { Bearer } from '../../chain/jwt.js'
import { stillEntitled } from '../auth.js'
import { reviseConsumer } from '../consumers/consumers.js'
import type { Session } from '../consumers/session.js'
import type { ShardContext } from '../context.js'
import { positionsOf } from '../delivery/cursor.js'
import type { ConsumerSessions } from './consumer-sessions.js'
import { readSubscribeQuery } from './query.js'

export async function checkLimits(
  { setup, store, writer, clock, health }: ShardContext,
  bearer: Bearer,
  search: string,
  sessions: () => Session[],
): Promise<void> {
  const peer = stillEntitled(setup(), bearer, clock.now())
  const { sockets, subscription_names } = setup().limits(peer)
  const query = new URLSearchParams(search)
  const peeks = query.get('peek') === 'true'
  const name = peeks ? undefined : (query.get('name') ?? undefined)
  if (peeks && peer.gateway) throw invalidField('peek', 'is only for hubs. A gateway must sign for what it is sent.')
  if (peer.gateway) health.of(peer.id).checkCard()
  const isNewName = name !== undefined && (await store.consumers(peer.id, name))[0]?.offset === undefined
  if (isNewName) await writer.catchUp()
  if (isNewName && (writer.peer(peer.id).names ?? 0) >= subscription_names)
    throw new Refusal(
      'too-many-names',
      `${peer.id} has reached its limit of ${subscription_names} subscription names. Free one with DELETE /v1/subscriptions/NAME.`,
    )
  if (sessions().filter((other) => name === undefined || other.name !== name).length >= sockets)
    throw new Refusal(
      'too-many-sockets',
      `${peer.id} has reached its limit of ${sockets} open sockets. Close one first.`,
      {
        retryAfter: 5,
      },
    )
}

/**
 * Reads the query into the session, and finds its start. This goes through the writer, because acks under the same name
 * may be waiting for their commit.
 */
export async function findStart(
  { setup, store, writer }: ShardContext,
  consumerSessions: ConsumerSessions,
  peer: string,
  session: Session,
): Promise<void> {
  const { topics, after, name, erasures, subjects, peek } = readSubscribeQuery(session.search, setup().config.shards)
  session.hearsErasures ||= erasures
  session.hearsSubjects ||= subjects
  await consumerSessions.write()
  await writer.catchUp()
  const [{ tail }, { losses }] = [writer.peer(peer), writer]
  const [given] = await positionsOf(store, peer, tail, after === 'start' || after === 'now' ? [] : [after])
  await writer.submit(
    async (tx) => {
      const { gateway } = tx.setup.peer(peer)
      const remembered = name === undefined ? undefined : (await tx.consumer(peer, name))?.offset
      const start = given ?? remembered ?? (after === 'now' ? tail : 0)
      Object.assign(session, { topics, start, position: start }, peek ? { peeks: true } : { name })
      // A peek only borrows the name's offset. It is recorded as a subscriber without a name, because it gets content.
      if (peek) return consumerSessions.start(tx, peer, session, false)
      if (!gateway) await consumerSessions.start(tx, peer, session, remembered !== undefined)
      if (name !== undefined && remembered === undefined)
        await reviseConsumer(tx, peer, name, (consumer) => ({ ...consumer, offset: start }))
    },
    undefined,
    losses,
  )
}
