// A record's `addressee` and `readers` are copied from its content. A store that encrypts content must encrypt them too,
// or its history would keep them after the erasure.

import type { DecisionRecord } from './records.js'
import type { StoreKey } from './store-key.js'

export type StoredRecord = DecisionRecord & { encryptedMembers?: string }

export function encryptMembers(record: DecisionRecord, key: StoreKey): StoredRecord {
  if (record.status !== 'accepted' || !(record.addressee ?? record.readers)) return record
  const { addressee, readers, ...rest } = record
  const encrypted = key.encrypt(Buffer.from(JSON.stringify({ addressee, readers })), placeOf(record))
  return { ...rest, encryptedMembers: encrypted.toString('base64') }
}

/** Under another key the members are left out. The content is then unreadable too, so nothing is released without them. */
export function decryptMembers(stored: StoredRecord, key: StoreKey): DecisionRecord {
  if (stored.encryptedMembers === undefined) return stored
  const { encryptedMembers, ...record } = stored
  const plain = key.decrypt(Buffer.from(encryptedMembers, 'base64'), placeOf(record))
  return { ...record, ...JSON.parse(plain?.toString() ?? '{}') }
}

function placeOf({ id, digest }: DecisionRecord): string {
  return `record ${id} ${digest}`
}
