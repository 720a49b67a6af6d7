// Lists the envelopes that partners received from this gateway and that its store has lost, so that their publisher or
// the operator can still erase them.
import { REPEAT_WINDOW_MS } from '../../store/records.js'
import type { StoreReader } from '../../store/store.js'
import type { Transaction } from '../commit/transaction.js'
import { envelopesWith } from '../erasure/asked.js'
import type { History } from '../partner/history.js'

const INDEX = 'forgotten'

/** Bounds what partners can make us store. The oldest pages go first. */
const MAX_PAGES = 4096

export type ForgottenEnvelope = History['envelopes'][number]

/** For each page of the list, its number and the time at which it can be dropped. */
type Index = [page: number, until: number][]

/** Adds the envelopes that the store lacks to the list. The transaction must have looked up their digests. */
export async function listForgotten(tx: Transaction, envelopes: ForgottenEnvelope[]): Promise<void> {
  const lacking = envelopes.filter(({ digest, origin }) => envelopesWith(tx, digest, origin).length === 0)
  if (lacking.length === 0) return
  const index = (await tx.note<Index>(INDEX)) ?? []
  const page = (index.at(-1)?.[0] ?? 0) + 1
  const until = Math.max(...lacking.map(({ expires_at }) => expires_at)) + REPEAT_WINDOW_MS
  tx.change().notes.set(nameOf(page), lacking)
  tx.change().notes.set(INDEX, [...index, [page, until]])
  await dropSpentPages(tx)
}

export async function dropSpentPages(tx: Transaction): Promise<void> {
  const index = (await tx.note<Index>(INDEX)) ?? []
  const kept = index.filter(([, until]) => until > tx.clockTime).slice(-MAX_PAGES)
  if (kept.length === index.length) return
  for (const entry of index) if (!kept.includes(entry)) tx.change().notes.set(nameOf(entry[0]), undefined)
  tx.change().notes.set(INDEX, kept)
}

/** The forgotten envelopes with this digest or message id. Each appears once, even if several partners reported it. */
export async function findForgotten(store: Pick<StoreReader, 'note'>, name: string): Promise<ForgottenEnvelope[]> {
  const found = new Map<string, ForgottenEnvelope>()
  for (const [page] of (await store.note<Index>(INDEX)) ?? [])
    for (const each of (await store.note<ForgottenEnvelope[]>(nameOf(page))) ?? [])
      if (each.digest === name || each.message_id === name) found.set(`${each.digest} ${each.origin}`, each)
  return [...found.values()]
}

function nameOf(page: number): string {
  return `${INDEX} ${page}`
}
