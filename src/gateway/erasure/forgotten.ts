// After a restore, the store no longer shows every recipient of an envelope. An erasure then goes to every peer that
// may have received it.
import { SKEW_MS } from '../../base/time.js'
import type { Hop } from '../../chain/chain.js'
import { matchesIdentity } from '../../chain/identity.js'
import { shardOf } from '../../envelope/shard.js'
import { matchesTopic } from '../../envelope/topic.js'
import type { Consumer, EnvelopeRecord } from '../../store/records.js'
import { lastRestoreOf, type ShardState } from '../../store/state.js'
import type { Terms } from '../../terms/terms.js'
import type { Transaction } from '../commit/transaction.js'
import { subscriptionsOf } from '../consumers/consumers.js'

/** The topic of an envelope that is known only by its digest. No envelope has this topic. */
export const UNKNOWN_TOPIC = '>'

/** What is known of how an envelope arrived. A member that is absent may have had any value. */
interface KnownRouting {
  from?: string[]
  origin?: string
  topic: string
  /** The envelope had already passed through these peers, so this gateway cannot have sent it to them. */
  holders?: string[]
}

/** Whether an envelope on this topic belongs in this shard. One whose topic is unknown may belong in any. */
export function mayBeInShard(topic: string, index: number, shards: number): boolean {
  return topic === UNKNOWN_TOPIC || shardOf(topic, shards) === index
}

export function mayHaveForgotten({ shard }: Transaction): boolean {
  return shard.restoredAt !== undefined
}

/** Whether an envelope with this first stamp is old enough to have been here before the last restore. */
export function predatesRestore({ restoredAt }: ShardState, { at }: Hop): boolean {
  return restoredAt !== undefined && at <= restoredAt + 2 * SKEW_MS
}

export function mayHaveLostDeliveries({ shard }: Transaction, { id, mayBeResent }: EnvelopeRecord): boolean {
  return mayBeResent === true || id < (lastRestoreOf(shard)?.first ?? 0)
}

/**
 * Every peer that the envelope could have been routed to, by today's routes or those between a loss and its record.
 */
export async function possibleRecipients(tx: Transaction, routing: KnownRouting): Promise<string[]> {
  const allTerms = [tx.setup.terms, ...(await termsAtRestores(tx))]
  const recipients = new Set(allTerms.flatMap((terms) => routedTo(terms, routing)))
  return [...recipients].filter((peer) => !routing.holders?.includes(peer))
}

/**
 * Every peer, even a removed one, that may have had data about a person in the history that the store has lost. A request
 * to erase that person shows them the id, so a partner that has ruled this out is not among them.
 */
export async function forgottenPeers(tx: Transaction): Promise<string[]> {
  const routes = tx.shard.mayLackSubjects ? (await termsAtRestores(tx)).flatMap((terms) => terms.routes) : []
  return [...new Set(routes.flatMap(({ from, to }) => [from, to]))].filter((peer) => !tx.peer(peer).hadNoSubjects)
}

async function termsAtRestores(tx: Transaction): Promise<Terms[]> {
  // New terms follow a `restored` entry at once. If a ledger does not begin with terms, it begins with that entry.
  const restores = tx.shard.trees.map(({ first }) => first).filter((first) => first > 1)
  if (!(await tx.termsBefore(2))) restores.push(1)
  const all: Terms[] = []
  for (const first of restores) {
    // The settings may have changed between the loss and its discovery, so this goes back to those at the loss.
    const since = tx.shard.lostSince?.[first] ?? Number.POSITIVE_INFINITY
    for (let entry = await tx.termsBefore(first + 2); entry; entry = await tx.termsBefore(entry.seq)) {
      all.push(entry.terms)
      if (entry.seq < first && Date.parse(entry.at) <= since) break
    }
  }
  return all
}

/** All of a hub's subscriptions to a topic, however far each has read. */
export async function subscriptionsOn(tx: Transaction, hub: string, topic: string): Promise<Consumer[]> {
  return (await subscriptionsOf(tx, hub)).filter(({ sent }) =>
    sent.some(({ topics = ['>'] }) => mayBeOn(topics, topic)),
  )
}

export function mayBeOn(patterns: string[], topic: string): boolean {
  return topic === UNKNOWN_TOPIC || matchesTopic(patterns, topic)
}

function routedTo({ routes }: Terms, { from: senders, origin, topic }: KnownRouting): string[] {
  const isSender = (peer: string): boolean => senders?.includes(peer) ?? true
  return routes
    .filter(({ topics }) => mayBeOn(topics, topic))
    .flatMap(({ from, to, origins, calls }) => [
      ...(isSender(from) && (origin === undefined || matchesIdentity(origins, origin)) ? [to] : []),
      // A reply travels against its route.
      ...(calls && isSender(to) ? [from] : []),
    ])
}
