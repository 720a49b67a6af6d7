// What one shard knows of a data subject and of the requests to erase one, and how the shards' parts add up.

import { groupBy } from '../../base/collections.js'
import { isoTime } from '../../base/time.js'
import type { Setup } from '../../config/setup.js'
import type { Confirmation } from '../../evidence/erasure.js'
import { signStatement } from '../../evidence/statement.js'
import type { SubjectRequest } from '../../evidence/subject-request.js'
import { type About, type Erasure, type Exchange, holdsContent, type SubjectRecord } from '../../store/records.js'
import type { Transaction } from '../commit/transaction.js'
import type { Writer } from '../commit/writer.js'
import { forgottenPeers } from './forgotten.js'
import { erasureIn } from './notices.js'
import { type ErasureStatus, onwardOf, statusesOf } from './status.js'
import {
  combined,
  ENVELOPES_PER_STEP,
  exchangesOf,
  isTakenOver,
  nameOfSubject,
  notedExchanges,
  requestsAbout,
  uploadsAbout,
} from './subject-index.js'
import { hashOfSubject, requireSameKey } from './subject-key.js'

export interface SubjectPart {
  /** The ledger's time, and the latest time at which an envelope about the person was published. */
  now: number
  latest: number
  /** How many envelopes about the person have their content stored. */
  stored: number
  exchanges: Exchange[]
  /** The peers that may have had data about the person in history that the store has lost. */
  forgotten: string[]
  requestIds: string[]
}

/** How far one request has got. */
export interface Progress extends Pick<Erasure, 'at' | 'operator' | 'hubs' | 'confirmations'> {
  request: SubjectRequest
  encrypted: string
  now: number
  /** Whether everything that it covers has been erased here. */
  isSwept: boolean
  holders: ErasureStatus[]
}

const WEAKEST_FIRST = ['pending', 'unable', 'told', 'confirmed']

export async function traceSubject(writer: Pick<Writer, 'submit'>, subject: string): Promise<SubjectPart> {
  const part: SubjectPart = { now: 0, latest: 0, stored: 0, exchanges: [], forgotten: [], requestIds: [] }
  const step = async (tx: Transaction, after: number): Promise<number | undefined> => {
    requireSameKey(tx)
    const hash = hashOfSubject(tx.setup, subject)
    await tx.lookUp([{ messageIds: [nameOfSubject(hash)] }])
    const { records, isEnd } = await tx.recordsAbout(hash, { after, most: ENVELOPES_PER_STEP })
    const open = records.filter(({ about }) => !isTakenOver(tx, hash, about as About))
    part.latest = Math.max(part.latest, ...open.map(({ about }) => about?.publishedAt ?? 0))
    part.stored += open.filter(holdsContent).length
    part.exchanges = combined([...part.exchanges, ...(await exchangesOf(tx, open))])
    if (!isEnd) return records.at(-1)?.id
    const requests = requestsAbout(tx, hash)
    const awaited = requests.findLast(({ subject }) => subject.sweptTo === undefined)?.subject.exchanges ?? []
    const arriving = (await uploadsAbout(tx, hash)).map(({ exchange }) => exchange)
    part.latest = Math.max(part.latest, ...arriving.map(({ publishedAt }) => publishedAt))
    part.exchanges = combined([...(await notedExchanges(tx, hash)), ...awaited, ...part.exchanges, ...arriving])
    part.forgotten = await forgottenPeers(tx)
    part.requestIds = requests.map(({ digest }) => digest)
    part.now = tx.now
    return undefined
  }
  for (let after: number | undefined = 0; after !== undefined; ) {
    const from: number = after
    after = await writer.submit((tx) => step(tx, from))
  }
  return part
}

export async function progressOf(tx: Transaction, record: SubjectRecord): Promise<Progress> {
  const erasure = erasureIn(tx, record)
  const { at, operator, hubs, confirmations, subjectRequest } = erasure
  const { encrypted, sweptTo } = record.subject
  const holders = statusesOf(erasure, await tx.itemsOf([record.id], 'notice'), tx.setup.id)
  const request = subjectRequest as SubjectRequest
  return { request, encrypted, now: tx.now, at, operator, isSwept: sweptTo === undefined, hubs, holders, confirmations }
}

/** Each shard notifies its own peers. If the shards differ about a peer, the least advanced state counts. */
export function mergeProgress(parts: (Progress | undefined)[]): Progress | undefined {
  const known = parts.filter((part) => part !== undefined)
  if (!known[0]) return undefined
  const statuses = known.flatMap(({ holders }) => holders)
  statuses.sort((a, b) => WEAKEST_FIRST.indexOf(a.state) - WEAKEST_FIRST.indexOf(b.state))
  const signed = known.flatMap(({ confirmations }) => confirmations).sort((a, b) => (a.at < b.at ? 1 : -1))
  const holders = firstOfEach(statuses, ({ peer }) => peer).sort((a, b) => (a.peer < b.peer ? -1 : 1))
  return {
    ...known[0],
    now: Math.max(...known.map(({ now }) => now)),
    at: Math.max(...known.map(({ at }) => at)),
    isSwept: parts.every((part) => part?.isSwept),
    hubs: known.flatMap(({ hubs }) => hubs),
    holders,
    confirmations: firstOfEach(signed, ({ by }) => by).filter(({ by }) =>
      holders.some(({ peer, state }) => peer === by && state === 'confirmed'),
    ),
  }
}

/** This gateway's own confirmation, and then those that it has received. */
export function confirmationsOf(progress: Progress, setup: Setup): Confirmation[] {
  const { request, at, now, holders, confirmations } = progress
  const body = { digest: request.digest, erased_at: isoTime(at), onward: onwardOf(progress, holders) }
  const own = signStatement('confirmation', { ...body, of_subject: true as const }, setup.signer(now), now)
  return [own, ...confirmations]
}

function firstOfEach<Item>(items: Item[], keyOf: (item: Item) => string): Item[] {
  return [...groupBy(items, keyOf).values()].flatMap((group) => group.slice(0, 1))
}
