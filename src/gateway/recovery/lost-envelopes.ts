// A partner resends the envelopes that a restored gateway has lost. Before the restore, the gateway may have forwarded
// one to a second partner, which then had it erased. Only that second partner knows, so the envelope waits for its
// answer, as a restored envelope does.
import { groupBy } from '../../base/collections.js'
import type { EnvelopeRecord } from '../../store/records.js'
import { lastRestoreOf } from '../../store/state.js'
import { changeItem } from '../commit/items.js'
import type { Transaction } from '../commit/transaction.js'

/** Bounds what partners can make us store. On a full page, every digest counts as lost. */
const PER_PAGE = 1024

/** The beginnings of the digests that were reported as lost since one restore. There are 256 pages. */
interface Page {
  restore?: string
  digests: string[]
}

/** Remembers the digests that a partner will send again, while any partner has yet to answer. */
export async function expectLost(tx: Transaction, digests: string[]): Promise<void> {
  for (const [name, added] of isRecovering(tx) ? groupBy(digests, nameOf) : []) {
    const page = await pageOf(tx, name)
    const all = [...new Set([...page.digests, ...added.map(abbreviate)])].slice(0, PER_PAGE)
    if (all.length > page.digests.length) tx.change().notes.set(name, { ...page, digests: all })
  }
}

/** Call this when an envelope that may have been sent again has been admitted. */
export async function markIfLost(tx: Transaction, record: EnvelopeRecord): Promise<void> {
  if (!isRecovering(tx)) return
  const { digests } = await pageOf(tx, nameOf(record.digest))
  if (digests.length < PER_PAGE && !digests.includes(abbreviate(record.digest))) return
  for (const item of await tx.itemsOf([record.id])) changeItem(tx, record, item, { wasLost: true })
}

function isRecovering(tx: Transaction): boolean {
  return [...tx.setup.peers.keys()].some((id) => tx.peer(id).isAwaited)
}

async function pageOf(tx: Transaction, name: string): Promise<Page> {
  const [page, restore] = [await tx.note<Page>(name), lastRestoreOf(tx.shard)?.seed]
  return page && page.restore === restore ? page : { restore, digests: [] }
}

function nameOf(digest: string): string {
  return `lost envelopes ${digest.slice(0, 2)}`
}

function abbreviate(digest: string): string {
  return digest.slice(2, 18)
}
