// Signed documents in the store: one note for each, and one note that lists them.
import { sha256 } from '#primitives'
import { headOf } from '../../chain/document.js'
import { type Held, nameOf } from '../../chain/holdings.js'
import type { StoreReader } from '../../store/store.js'
import type { Transaction } from '../commit/transaction.js'
import type { RejectionList } from './rejections.js'

const INDEX = 'documents'

interface Index {
  /** Also in the shard's state, where other processes see it change. */
  revision?: string
  /** For each document's name, the revision that wrote its note. */
  written: Record<string, string>
  rejections: RejectionList
}

export interface Stored extends Index {
  held: Map<string, Held>
}

export const NOTHING_STORED: Stored = { written: {}, rejections: {}, held: new Map() }

/** Reads only the notes that have changed since `known` was read. */
export async function readStored(store: StoreReader, known: Stored = NOTHING_STORED): Promise<Stored> {
  const index = (await store.note<Index>(INDEX)) ?? NOTHING_STORED
  const held = new Map<string, Held>()
  for (const [name, revision] of Object.entries(index.written)) {
    const each = revision === known.written[name] ? known.held.get(name) : await store.note<Held>(noteOf(name))
    if (each) held.set(name, each)
  }
  return { ...index, held }
}

/** Stores the documents and the rejections, and records each new document and each new fork in the ledger. */
export function writeStored(tx: Transaction, before: Stored, news: Held[], rejections: RejectionList): void {
  const { notes, shard } = tx.change()
  for (const { document } of news)
    tx.append('document', { document: document.type === 'cards' ? document : headOf(document) })
  for (const [key, { fork, at, isOver }] of Object.entries(rejections))
    if (fork && !isOver && at !== before.rejections[key]?.at) tx.append('document-forked', fork)

  const revision = sha256(`${shard.head.hash} ${shard.version} ${tx.now}`).slice(0, 16)
  const written = { ...before.written }
  for (const held of news) {
    notes.set(noteOf(nameOf(held.document)), held)
    written[nameOf(held.document)] = revision
  }
  notes.set(INDEX, { revision, written, rejections } satisfies Index)
  shard.documents = revision
}

function noteOf(name: string): string {
  return `document ${name}`
}
