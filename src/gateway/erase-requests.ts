// Finds and erases the envelope that an operator or a publisher names, in any shard, even if a restore has lost it.

import { type Clock, wait } from '../base/clock.js'
import { Refusal } from '../base/refusal.js'
import { HASH } from '../chain/schema.js'
import type { Operator } from '../evidence/operator.js'
import type { EraseQuery } from './erasure/asked.js'
import type { Erased } from './erasure/erase.js'
import type { ForgottenEnvelope } from './recovery/forgotten-envelopes.js'
import type { ShardCalls } from './shard.js'

/** How long an erasure by message id waits for partners to say what a restored store has forgotten. */
const RECOVERY_WAIT = { ms: 8000, everyMs: 100 }

interface Shards {
  clock: Clock
  each<T>(call: (shard: ShardCalls) => Promise<T>): Promise<T[]>
  shardFor(topic: string): ShardCalls
}

interface Candidate {
  digest: string
  origin: string
}

export interface OperatorQuery extends Partial<Candidate> {
  messageId?: string
  operator: Operator
}

/** Erases by digest, for a publisher or after `eraseChosen`. Throws if the requester has no such envelope. */
export async function eraseIn(gateway: Shards, query: EraseQuery): Promise<Erased[]> {
  const { digest, publisher } = query
  const erased = HASH.test(digest) ? (await gateway.each((shard) => shard.erasing.erase(query))).flat() : []
  if (erased.length === 0 && HASH.test(digest)) erased.push(...(await withdrawIn(gateway, query)))
  if (erased.length > 0) return erased
  throw new Refusal(
    'not-found',
    `No envelope ${publisher ? 'of yours ' : ''}that was admitted has this digest. Use the one from the answer to its POST; a refused one was never stored.`,
  )
}

/**
 * An erasure cannot be undone, and origins may share an id or a digest. So the query must match exactly one envelope.
 */
export async function eraseChosen(gateway: Shards, query: OperatorQuery): Promise<Erased[]> {
  const { messageId, digest, origin, operator } = query
  let candidates = await candidatesFor(gateway, query)
  let awaited = await awaitedIn(gateway)
  for (let waited = 0; candidates.length === 0 && awaited.length > 0 && !digest && waited < RECOVERY_WAIT.ms; ) {
    await wait(gateway.clock, RECOVERY_WAIT.everyMs)
    waited += RECOVERY_WAIT.everyMs
    awaited = await awaitedIn(gateway)
    if (awaited.length === 0 || waited >= RECOVERY_WAIT.ms) candidates = await candidatesFor(gateway, query)
  }
  const [chosen, ...others] = candidates
  if (others.length > 0) throw tooMany(candidates)
  if (chosen) return eraseIn(gateway, { ...chosen, operator })
  if (digest && (messageId === undefined || awaited.length > 0)) return eraseIn(gateway, { digest, origin, operator })
  const advice =
    awaited.length > 0
      ? `The store has been restored, and ${awaited.join(' and ')} has yet to say what it was sent. Try again later, or give --digest.`
      : 'Check the id with `stampgate trace`. To erase a person, give the id as --data-subject.'
  throw new Refusal('not-found', `No such envelope was admitted here, so nothing was erased. ${advice}`)
}

/**
 * Erases an envelope that the store has no record of. The operator may withdraw any digest. A publisher may withdraw an
 * envelope that a partner reports as the publisher's own. It may also withdraw an unknown digest, if a hub or a partner
 * that has yet to report may have that envelope. Each recipient then checks the origin itself.
 */
async function withdrawIn(gateway: Shards, query: EraseQuery): Promise<Erased[]> {
  const { digest, publisher, origin = publisher } = query
  const matchesQuery = (each: Candidate): boolean => each.digest === digest && each.origin === (origin ?? each.origin)
  const withdraw = (known: ForgottenEnvelope): Promise<Erased[]> =>
    gateway.shardFor(known.topic).erasing.withdraw(query, known)
  const awaited = await awaitedIn(gateway)
  const forgotten = await forgottenIn(gateway, digest)
  const known = forgotten.find(matchesQuery)
  if (known) return withdraw(known)
  const isSomeoneElses = forgotten.length > 0 || (await admittedIn(gateway, { digest })).length > 0
  if (isSomeoneElses || (publisher && awaited.length === 0 && !(await mayBeAtHub(gateway, publisher)))) return []
  // The envelope may have been in any shard that has lost history, so each of those passes the request on.
  const [withdrawn] = (await gateway.each((shard) => shard.erasing.withdraw(query))).flat()
  if (!withdrawn) return []
  await gateway.each((shard) => shard.erasing.keepOut(query))
  // A partner's report completes a withdrawal that is on record. A report that arrived during the steps above found
  // none, so look again.
  for (const reported of (await forgottenIn(gateway, digest)).filter(matchesQuery)) await withdraw(reported)
  return [withdrawn]
}

async function candidatesFor(gateway: Shards, query: OperatorQuery): Promise<Candidate[]> {
  const { messageId, digest = '', origin } = query
  const forgotten = await forgottenIn(gateway, messageId ?? digest)
  const all = [
    ...(await admittedIn(gateway, query)),
    ...forgotten.filter((each) => each.message_id === (messageId ?? each.message_id)),
  ].filter((each) => each.digest === (digest || each.digest) && each.origin === (origin ?? each.origin))
  return [...new Map(all.map(({ digest, origin }) => [`${digest} ${origin}`, { digest, origin }])).values()]
}

async function admittedIn(gateway: Shards, { messageId, digest = '' }: Partial<OperatorQuery>): Promise<Candidate[]> {
  const lookup = messageId === undefined ? { digests: HASH.test(digest) ? [digest] : [] } : { messageIds: [messageId] }
  return (await gateway.each((shard) => shard.admitted(lookup))).flat()
}

async function forgottenIn(gateway: Shards, digestOrId: string): Promise<ForgottenEnvelope[]> {
  return (await gateway.each((shard) => shard.recovery.forgotten(digestOrId))).flat()
}

async function awaitedIn(gateway: Shards): Promise<string[]> {
  return [...new Set((await gateway.each((shard) => shard.recovery.awaitedPartners())).flat())]
}

async function mayBeAtHub(gateway: Shards, publisher: string): Promise<boolean> {
  return (await gateway.each((shard) => shard.erasing.mayHaveLostForHub(publisher))).includes(true)
}

function tooMany(candidates: Candidate[]): Refusal {
  const digests = [...new Set(candidates.map(({ digest }) => digest))]
  const [what, flag, choices] =
    digests.length > 1 ? ['id', 'digest', digests] : ['digest', 'origin', candidates.map(({ origin }) => origin)]
  return new Refusal(
    'id-conflict',
    `${choices.length} envelopes have this ${what}, and nothing was erased. Give one of these as --${flag}: ${choices.slice(0, 5).join(', ')}.`,
  )
}
