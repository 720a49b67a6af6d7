import type { EntryOf } from '../../evidence/entry.js'

export interface RestoredEntry extends Pick<EntryOf<'restored'>, 'seq' | 'prev' | 'hash' | 'lost'> {
  at: number
  backupAt: number
  /**
   * The gateway kept writing before it noticed the loss. So the two histories diverged at some earlier entry, dated
   * `backupAt` or later.
   */
  isLate: boolean
  /** An opening line lists the entry, which was written after that export's last entry. */
  isListed: boolean
}

/** `previousAt` is the date of the entry before it. An entry that an opening line lists has none, and counts as late. */
export function restoredOf(entry: EntryOf<'restored'>, previousAt?: string): RestoredEntry {
  const { seq, prev, hash, lost, checkpoint, at, backup_at } = entry
  const isListed = previousAt === undefined
  const isLate = isListed || backup_at < previousAt || checkpoint !== undefined
  return { seq, prev, hash, lost, at: Date.parse(at), backupAt: Date.parse(backup_at), isLate, isListed }
}
