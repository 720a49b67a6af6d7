// Where envelopes went: nothing crosses unchecked, what was accepted arrives in order, and a call runs at most once.
import { leaked, lost, reordered, streamOfTopic } from '../model/checks.js'
import { actedBy, mayComeLate, type Reason, reasonsToMiss } from '../model/excuses.js'
import { gatewayOf, nextFrom, pathTo } from '../model/flow.js'
import type { Message } from '../model/history.js'
import { retentionMsOf } from '../parties/settings.js'
import { hasOneShard, roleOf } from '../plan.js'
import type { World } from '../world.js'

export interface Missing {
  message: Message
  party: string
  /** Empty if nothing excuses it. */
  reasons: Reason[]
}

/** The deliveries that are due, and have not happened. */
export function missingDeliveries({ history, plan }: World): Missing[] {
  return history.events.flatMap((message) =>
    message.due
      .filter((party) => !history.arrivals.get(party)?.has(message.number))
      .map((party) => ({ message, party, reasons: reasonsToMiss(history, message, party, retentionMsOf(plan)) })),
  )
}

/**
 * What a hub's queues and its subscriber lack. Each must get every envelope for itself. But a subscriber, or a queue that
 * is created again, is too late for an envelope once another consumer has taken it and the retention has passed.
 */
export function missingAtConsumers({ history, plan }: World): (Missing & { consumer: string })[] {
  const { hub: party = '', subscribes } = plan.pool ?? {}
  const retentionMs = retentionMsOf(plan)
  return history.events.flatMap((message) => {
    const { number, due, madeAt } = message
    const mayBeGone = history.now() - madeAt > retentionMs && history.arrivals.get(party)?.has(number)
    const queues = history.queues.filter((queue) => queue.isFor(message) && !(mayBeGone && queue.mayHaveForgotten(0)))
    return [
      ...queues.map(({ consumer }) => consumer),
      ...(subscribes && due.includes(party) && !mayBeGone ? [party] : []),
    ]
      .filter((consumer) => !history.stored.get(consumer)?.has(number))
      .map((consumer) => ({ message, party, consumer, reasons: reasonsToMiss(history, message, party, retentionMs) }))
  })
}

export function checkDeliveries(world: World): void {
  const { history, recipients, plan } = world
  const at = (number: number): Message => history.envelopes[number] as Message
  const hubs = recipients.map(({ consumer }) => consumer).filter((id) => /\.(reader|hook|pool)$/.test(id))
  const mayMiss = (number: number, party: string): boolean =>
    reasonsToMiss(history, at(number), party, retentionMsOf(plan)).length > 0
  for (const text of leaked(history).failures) history.violate(1, text)
  for (const text of lost(history, mayMiss).failures) history.violate(2, text)
  for (const { message, consumer, reasons } of missingAtConsumers(world))
    if (reasons.length === 0) history.violate(2, `${consumer} never got envelope ${message.number}`)
  const streamOf = (message: Message, hub: string): string =>
    message.key && plan.webhooks.concurrency && roleOf(hub) === 'hook'
      ? streamOfKey(world, message, hub)
      : streamOfTopic(message)
  const book = { envelopes: history.envelopes, arrivals: history.stored }
  for (const text of reordered(book, hubs, (number, hub) => mayComeLate(history, at(number), hub), streamOf).failures)
    history.violate(2, text)
  checkRestrictions(world)
  checkCalls(world)
}

/** Names the envelopes that reach a hub in order because they have this one's key. Shards are independent of each other. */
export function streamOfKey({ plan, history }: World, { key, topic, publisher, flow }: Message, hub: string): string {
  const gateways = pathTo(flow, gatewayOf(hub))
  // Between gateways, a file delays only its own topic.
  const hasFiles = gateways.length > 1 && history.envelopes.some((each) => each.isFile && each.flow === flow)
  const spansTopics = !hasFiles && gateways.every((gateway) => hasOneShard(plan, gateway))
  return `the key ${key}${spansTopics ? '' : ` of ${topic}`} from ${publisher}`
}

/** Changed settings also hold for what was admitted before the change. */
function checkRestrictions({ history }: World): void {
  for (const { party = '', bars } of history.episodes) {
    if (!bars) continue
    const from = actedBy(history, party, bars.from, 1000)
    for (const { number, crossings, downloads } of history.envelopes.filter(bars.applies))
      if (
        [...crossings, ...downloads].some(
          (each) => each.from === party && each.to === bars.peer && each.sentAt > from && each.sentAt < bars.until,
        )
      )
        history.violate(1, `${party} sent envelope ${number} to ${bars.peer} while its settings barred that`)
  }
}

function checkCalls({ history, callers }: World): void {
  for (const message of history.envelopes)
    if (message.runs.length > 1)
      history.violate(6, `the request in envelope ${message.number} ran ${message.runs.length} times`)
  for (const [{ number, runs }, code] of callers.flatMap(({ toldNotRun }) => [...toldNotRun]))
    if (runs.length > 0) history.violate(7, `the request in envelope ${number} ran, and its caller was told ${code}`)
}

/** A gateway refuses an envelope that may go to none of its destinations. */
export function isRefusedAt({ flow, due, kind }: Message, gateway: string): boolean {
  return kind !== 'reply' && !nextFrom(flow, gateway).some((to) => due.includes(to))
}
