// A store never holds a data subject's id outside content. It holds a keyed hash, and an encrypted id for each request.

import { Refusal } from '../../base/refusal.js'
import type { Setup } from '../../config/setup.js'
import { comparableSubject } from '../../envelope/data-subjects.js'
import type { Disclosure } from '../../evidence/subject-request.js'
import type { StoreKey } from '../../store/store-key.js'
import type { Transaction } from '../commit/transaction.js'

export function hashOfSubject(setup: Setup, subject: string): string {
  return keyIn(setup).hash(`data subject ${comparableSubject(subject)}`)
}

/** Under another key, no lookup would find the hashes in the store, and an erasure would miss them. */
export function requireSameKey({ shard, setup }: Transaction): void {
  shard.subjectKey ??= keyIn(setup).check
  if (shard.subjectKey !== keyIn(setup).check) throw wrongKey('The store holds data subjects')
}

export function encryptDisclosure(setup: Setup, requestId: string, { data_subject, salt }: Disclosure): string {
  // The padding hides the length of any usual id.
  const text = JSON.stringify({ data_subject, salt }).padEnd(192)
  return keyIn(setup).encrypt(Buffer.from(text), requestId).toString('base64')
}

export function decryptDisclosure(setup: Setup, requestId: string, encrypted: string): Disclosure {
  const plain = keyIn(setup).decrypt(Buffer.from(encrypted, 'base64'), requestId)
  if (!plain) throw wrongKey(`The store or the journal holds the erasure request ${requestId}`)
  return JSON.parse(plain.toString()) as Disclosure
}

function keyIn({ storeKey }: Setup): StoreKey {
  if (storeKey) return storeKey
  throw new Refusal(
    'no-store-key',
    "Data subjects need the gateway's secrets/store.key. Put it back, or make a first one with `openssl rand -base64 32`.",
    { retryAfter: 30 },
  )
}

function wrongKey(what: string): Refusal {
  const message = `${what} under another key than that in secrets/store.key. Put that key back.`
  return new Refusal('wrong-store-key', message, { retryAfter: 30 })
}
