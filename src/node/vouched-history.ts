// A gateway may not sign for a hub that has its own key. So a backdated new key would invalidate the stamps that the
// gateway made for that hub. This file moves the start of such a key forward.

import { Readable } from 'node:stream'
import { records } from '../audit/read/records.js'
import { Refusal } from '../base/refusal.js'
import { isoTime, parseTime, SKEW_MS } from '../base/time.js'
import { type Card, type CardKey, cardKeyId } from '../chain/cards.js'
import { isRoot } from '../chain/roots.js'
import type { Trust } from '../chain/trust.js'
import { hadKey } from '../chain/vouching.js'

/** What a ledger shows of stamps that were made on another's behalf. */
export interface Vouched {
  /** The ledger is complete from this time on. */
  since: number
  /** For each identity, when the last stamp was made on its behalf. */
  lastAt: Map<string, number>
}

/** What is read of an export's line. */
interface Line {
  type: string
  since?: string
  shards?: number
  format?: string
  signed_by?: { identity: string; stamped_by?: string; at: string }[]
}

/**
 * Returns the cards, with each new key that could invalidate a stamp changed to start now. A key keeps its date if the
 * ledger shows that it invalidates no stamp, because envelopes that it has signed may still be on their way to us.
 */
export async function keepingHistory(
  trust: Trust,
  cards: Card[],
  readLedger: (since: number) => Promise<Vouched | undefined>,
): Promise<{ cards: Card[]; notes: string[] }> {
  const doubtful = cards.flatMap(({ id, keys }) => keys.filter((key) => reachesIntoVouchedTime(trust, id, key)))
  if (doubtful.length === 0) return { cards, notes: [] }
  const vouched = await readLedger(Math.min(...doubtful.map(lookBackFor)))
  const notes: string[] = []
  const withSafeStart = (id: string, key: CardKey): CardKey => {
    const lastAt = vouched?.lastAt.get(id) ?? Number.NEGATIVE_INFINITY
    const isHarmless = vouched && vouched.since <= lookBackFor(key) && lastAt < startOf(key)
    if (!doubtful.includes(key) || isHarmless) return key
    const not_before = isoTime(Math.max(Date.now(), lastAt + 1))
    notes.push(
      `Key ${cardKeyId(key)} of ${id} counts from ${not_before}, not ${key.not_before}, so that any stamps that were made for ${id} until now still verify.`,
    )
    return { ...key, not_before }
  }
  return { cards: cards.map((card) => ({ ...card, keys: card.keys.map((key) => withSafeStart(card.id, key)) })), notes }
}

/** Reads the response to a request for a ledger export. Returns undefined if the export is incomplete. */
export async function vouchedInLedger({ body }: Response, since: number): Promise<Vouched | undefined> {
  const vouched: Vouched = { since, lastAt: new Map() }
  let [heads, shards] = [0, 1]
  for await (const line of linesIn(body ?? [])) {
    if (line.type === 'head') heads++
    if (line.type === 'export') {
      shards = line.shards as number
      vouched.since = Math.max(vouched.since, parseTime(line.since as string))
    }
    if (line.type !== 'admitted' || line.format !== 'stamped') continue
    for (const { identity, stamped_by, at } of line.signed_by ?? [])
      if (stamped_by) vouched.lastAt.set(identity, Math.max(vouched.lastAt.get(identity) ?? 0, parseTime(at)))
  }
  return heads === shards ? vouched : undefined
}

/** Not with readline, which from Node 24 on also ends a line at U+2028. A message id may hold that character. */
async function* linesIn(body: AsyncIterable<Uint8Array> | Uint8Array[]): AsyncGenerator<Line> {
  const chunks = Readable.from(body).map((chunk: Uint8Array) => Buffer.from(chunk))
  for await (const found of records(chunks))
    for (const { bytes } of found) {
      if (bytes instanceof Refusal) throw bytes
      yield JSON.parse(bytes.toString())
    }
}

/** Whether a key is new, and is backdated into a time when its owner had no key and another party could sign for it. */
function reachesIntoVouchedTime(trust: Trust, id: string, key: CardKey): boolean {
  if (
    isRoot(key) ||
    trust.key(id, cardKeyId(key)) ||
    !trust.cards.some((card) => card.id !== id && trust.vouches(card.id, id))
  )
    return false
  const ends = trust.keys(id).map(({ notAfter, revokedAt = notAfter }) => Math.min(notAfter, revokedAt))
  return [startOf(key), ...ends].some((at) => startOf(key) <= at && at <= Date.now() && !hadKey(id, at, trust))
}

/**
 * The time from which the ledger must be complete to show every stamp that a key could invalidate. It is never before
 * 1970.
 */
function lookBackFor(key: CardKey): number {
  return Math.max(startOf(key) - SKEW_MS, 0)
}

function startOf({ not_before }: CardKey): number {
  return parseTime(not_before)
}
