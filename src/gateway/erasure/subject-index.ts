// Remembers which peers have had data about a person. An envelope's record shows that for as long as it is kept. When
// pruning drops the record, a summary goes into a note for that person. An erasure request takes over both.

import { groupBy } from '../../base/collections.js'
import { DATA_SUBJECT, subjectsIn } from '../../envelope/data-subjects.js'
import { attributesIn } from '../../envelope/stored-attributes.js'
import type { About, DecisionRecord, Exchange, FeedItem, SubjectRecord } from '../../store/records.js'
import { holdsContent, isAccepted, isSubjectRecord } from '../../store/records.js'
import type { Upload } from '../../store/state.js'
import type { StoreReader } from '../../store/store.js'
import { type FileNote, filesOf, noteOfFile } from '../commit/files.js'
import type { Transaction } from '../commit/transaction.js'
import { mayHave } from './erase.js'
import { UNKNOWN_TOPIC } from './forgotten.js'

/** How many envelopes about one person are read or erased in one commit. */
export const ENVELOPES_PER_STEP = 200

/** Beyond this many, a person's further topics share one exchange with each peer. */
const MAX_EXCHANGES = 256

/** What a derivative takes over from its parent. The ids are known only while the parent's content is stored. */
export interface Inheritance {
  ids: string[]
  hashes: string[]
  isContentGone?: boolean
}

/** The name of a person's note, which is also the message id of the records of requests to erase that person. */
export function nameOfSubject(hash: string): string {
  return `data subject ${hash}`
}

/** Oldest first. The transaction must have looked up the person's name. */
export function requestsAbout(tx: Transaction, hash: string): SubjectRecord[] {
  return tx.withMessageId(nameOfSubject(hash)).filter(isSubjectRecord)
}

export function covers({ subject }: SubjectRecord, { publishedAt }: Pick<About, 'publishedAt'>): boolean {
  return publishedAt <= subject.until
}

/** Whether a request has taken over what this envelope's record says about the person. */
export function isTakenOver(tx: Transaction, hash: string, about: About): boolean {
  return requestsAbout(tx, hash).some((request) => request.subject.sweptTo === undefined && covers(request, about))
}

export async function notedExchanges(tx: Transaction, hash: string): Promise<Exchange[]> {
  return (await tx.note<Exchange[]>(nameOfSubject(hash))) ?? []
}

/** Who sent these envelopes here, and who has received them or may have. */
export async function exchangesOf(tx: Transaction, records: DecisionRecord[]): Promise<Exchange[]> {
  const items = groupBy(await tx.itemsOf(records.map(({ id }) => id)), ({ envelope }) => envelope)
  const all: Exchange[] = []
  for (const record of records) all.push(...(await exchangesOfOne(tx, record, items.get(record.id) ?? [])))
  return combined(all)
}

/** The files about a person that are still arriving. They have no record yet. */
export async function uploadsAbout(tx: Transaction, hash: string): Promise<{ upload: Upload; exchange: Exchange }[]> {
  const found = []
  for (const upload of filesOf(tx).uploads) {
    const about = await tx.note<FileNote>(noteOfFile(upload.id))
    if (typeof about === 'object' && about.subjects.includes(hash))
      found.push({ upload, exchange: exchangeWith(upload.peer, 'sender', upload.topic, about) })
  }
  return found
}

export function exchangeWith(
  peer: string,
  role: Exchange['role'],
  topic: string,
  { purpose, publishedAt }: About,
  at: number = publishedAt,
): Exchange {
  return { peer, role, topic, purpose, first: at, last: at, publishedAt, count: 1 }
}

/** Adds up the exchanges that have the same peer, role, topic and purpose. */
export function combined(exchanges: Exchange[]): Exchange[] {
  const sums = new Map<string, Exchange>()
  const keyOf = ({ peer, role, topic, purpose }: Exchange): string => JSON.stringify([peer, role, topic, purpose])
  for (const given of exchanges) {
    const each = sums.size < MAX_EXCHANGES || sums.has(keyOf(given)) ? given : { ...given, topic: UNKNOWN_TOPIC }
    const before = sums.get(keyOf(each)) ?? { ...each, count: 0 }
    sums.set(keyOf(each), {
      ...each,
      first: Math.min(before.first, each.first),
      last: Math.max(before.last, each.last),
      publishedAt: Math.min(before.publishedAt, each.publishedAt),
      count: before.count + each.count,
    })
  }
  return [...sums.values()]
}

/** Call this before pruning drops these records. */
export async function noteExchanges(tx: Transaction, records: DecisionRecord[]): Promise<void> {
  const pairs = records.flatMap((record) => record.about?.subjects.map((hash) => ({ hash, record })) ?? [])
  await tx.lookUp([{ messageIds: pairs.map(({ hash }) => nameOfSubject(hash)) }])
  const open = pairs.filter(({ hash, record }) => !isTakenOver(tx, hash, record.about as About))
  for (const [hash, own] of groupBy(open, (pair) => pair.hash)) {
    const added = await exchangesOf(
      tx,
      own.map(({ record }) => record),
    )
    tx.change().notes.set(nameOfSubject(hash), combined([...(await notedExchanges(tx, hash)), ...added]))
  }
}

/** By digest. Only a peer that has had the parent inherits from it, or anyone who knows a digest could learn an id. */
export async function inheritances(
  store: StoreReader,
  parents: string[],
  peer: string,
): Promise<Map<string, Inheritance>> {
  const records = (await store.find({ digests: parents })).filter(isAccepted).filter(({ about }) => about)
  const items = await store.itemsOf(records.map(({ id }) => id))
  const released = new Set(items.flatMap((item) => (item.peer === peer ? item.envelope : [])))
  const had = records.filter(({ id, arrivals }) => released.has(id) || arrivals.some(({ from }) => from === peer))
  const contents = await store.contents(had.filter(holdsContent).map(({ id }) => id))
  return new Map(
    had.map(({ id, digest, origin, about }) => {
      const ids = subjectsIn(attributesIn(contents.get(id)?.body ?? '')[DATA_SUBJECT], origin)
      return [digest, { ids, hashes: about?.subjects ?? [], isContentGone: !contents.has(id) }]
    }),
  )
}

async function exchangesOfOne(tx: Transaction, record: DecisionRecord, items: FeedItem[]): Promise<Exchange[]> {
  const { about, erasure } = record
  if (!about || record.status === 'barred') return []
  if (record.status === 'refused') return [exchangeWith(record.from ?? '', 'sender', record.topic ?? '', about)]
  const { topic, arrivals } = record
  const exchanges = [...new Set(arrivals.map(({ from }) => from))].map((from) =>
    exchangeWith(from, 'sender', topic, about),
  )
  for (const [peer, own] of groupBy(items, (item) => item.peer)) {
    const delivered = own.find(({ state, replay }) => state === 'delivered' || state === 'lost' || replay)
    const item = delivered ?? (own.at(-1) as FeedItem)
    const isPossible = erasure ? [...erasure.gateways, ...erasure.hubs].includes(peer) : await mayHave(tx, item, record)
    if (delivered) exchanges.push(exchangeWith(peer, 'recipient', topic, about, item.settledAt ?? item.queuedAt))
    else if (isPossible) exchanges.push(exchangeWith(peer, 'possible-recipient', topic, about, item.queuedAt))
  }
  return exchanges
}
