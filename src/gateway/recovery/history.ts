// What a gateway tells a restored partner of their shared history, and what that partner does with it.

import { attempt, Refusal } from '../../base/refusal.js'
import { SKEW_MS } from '../../base/time.js'
import type { Setup } from '../../config/setup.js'
import type { ErasureRequest } from '../../evidence/erasure.js'
import { FEATURES } from '../../evidence/greeting.js'
import { checkStatement } from '../../evidence/statement.js'
import { entryAt, seqFrom } from '../../store/entries.js'
import { type ErasableRecord, isAccepted, isErasable, isSubjectRecord, REPEAT_WINDOW_MS } from '../../store/records.js'
import type { ShardState } from '../../store/state.js'
import type { StoreReader } from '../../store/store.js'
import type { Transaction } from '../commit/transaction.js'
import { eraseAgain, type LostEnvelope } from '../erasure/again.js'
import { cameThrough, envelopesWith } from '../erasure/asked.js'
import { possibleRecipients } from '../erasure/forgotten.js'
import { expiryOf } from '../erasure/notices.js'
import { pendingErasures, requestsFor } from '../erasure/requests.js'
import { HISTORY_LENGTH, type History } from '../partner/history.js'
import { ITEMS_PER_STEP } from '../runtime.js'

/** How many records one page may scan without finding anything to report. */
const RECORDS_PER_PAGE = 40 * ITEMS_PER_STEP

export interface HistorySource {
  store: StoreReader
  state: ShardState
  setup: Setup
  now: number
  nextTurn(): Promise<void>
}

/** Returns the page of history after record `after`. `next` is where the following page begins, if there is one. */
export async function historyWith(
  source: HistorySource,
  partner: string,
  { after, since }: { after: number; since: number },
): Promise<{ history: History; next?: number }> {
  const { store, state, now } = source
  let position = after
  for (let read = 0; read < RECORDS_PER_PAGE; read += HISTORY_LENGTH) {
    const all = await store.records({ after: position, most: HISTORY_LENGTH })
    const last = all.at(-1)
    if (!last) return { history: EMPTY_HISTORY }
    position = last.id
    const records = all
      .filter(isErasable)
      .filter((record) => isSubjectRecord(record) || expiryOf(record) > now - REPEAT_WINDOW_MS)
    const newest = await entryAt(store, state, position)
    const isRecent = !newest || Date.parse(newest.at) >= since - 2 * SKEW_MS
    const history = await historyIn(source, partner, records, isRecent)
    if (Object.values(history).some(({ length }) => length > 0)) return { history, next: position }
    await source.nextTurn()
  }
  return { history: EMPTY_HISTORY, next: position }
}

/**
 * Repeats one of this gateway's own erasure requests, which the partner has sent back. The request must bear this
 * gateway's signature, so a partner cannot invent an erasure. The transaction must have looked up the digest.
 */
export async function relearn(tx: Transaction, partner: string, shown: History['received'][number]): Promise<void> {
  const { request, expires_at } = shown
  const { id: self, trust } = tx.setup
  const key = request.by === self && request.to === partner && attempt(() => checkStatement('erasure', request, trust))
  if (!key || key instanceof Refusal || Date.parse(request.at) >= (key.revokedAt ?? Number.POSITIVE_INFINITY)) return
  const { digest, message_id, topic, through = [] } = request
  const held = envelopesWith(tx, digest, request.origin)
  const releases = await tx.itemsOf(held.map(({ id }) => id))
  const wasSent = (id: number): boolean => releases.some((item) => item.envelope === id && item.peer === partner)
  // A request without an origin covered whatever the partner had been sent. A request signed with a key that has since
  // been revoked is trusted only to that extent.
  const isExact = request.origin !== undefined && key.revokedAt === undefined
  const matching = held.filter((record) => cameThrough(record, through) && (isExact || wasSent(record.id)))
  const line = { digest, message_id, topic, expires_at }
  for (const { origin } of matching) await eraseAgain(tx, { ...line, origin, passed_to: [partner] }, partner)
  // A request with `through` was forwarded, unverified, for another partner. That partner repeats it by itself.
  if (held.length > 0 || through.length > 0) return
  const { origin } = request
  const passed_to = [...new Set([partner, ...(await possibleRecipients(tx, { origin, topic }))])]
  await eraseAgain(tx, { ...line, origin, passed_to }, partner)
}

const EMPTY_HISTORY: History = { made: [], received: [], envelopes: [] }

async function historyIn(
  source: HistorySource,
  partner: string,
  records: ErasableRecord[],
  withEnvelopes: boolean,
): Promise<History> {
  const { store, setup, now } = source
  const passedOn = records.filter((record) => {
    const { gateways = [], by, subjectRequest } = record.erasure ?? {}
    return [...gateways, ...(isSubjectRecord(record) ? [by, subjectRequest?.by] : [])].includes(partner)
  })
  const pending = passedOn.length > 0 ? await pendingErasures(store, passedOn, setup) : []
  const received: History['received'] = []
  for (const record of records) {
    const request = await requestBy(source, partner, record)
    if (request) received.push({ request, expires_at: expiryOf(record) })
  }
  const sent = records.filter(isAccepted).filter(({ arrivals }) => arrivals.some(({ from }) => from === partner))
  return {
    made: pending.length > 0 ? requestsFor(pending, { id: partner, features: FEATURES }, setup, now).requests : [],
    received,
    envelopes: (withEnvelopes ? sent : []).map(
      ({ digest, messageId, topic, origin, policy }): Required<LostEnvelope> => ({
        digest,
        message_id: messageId,
        topic,
        origin,
        expires_at: policy.expires_at,
      }),
    ),
  }
}

/** Release 0.2.0 kept a partner's signed request only in the ledger, in an entry with the time of the erasure. */
async function requestBy(
  { store, state }: HistorySource,
  partner: string,
  { digest, erasure }: ErasableRecord,
): Promise<ErasureRequest | undefined> {
  const kept = erasure?.requests?.find(({ by }) => by === partner)
  if (kept || erasure?.by !== partner || erasure.subjectRequest) return kept
  for (let seq = await seqFrom(store, state, erasure.at); ; seq++) {
    const entry = await entryAt(store, state, seq)
    if (!entry || Date.parse(entry.at) !== erasure.at) return undefined
    if (entry.type === 'erasure-asked' && entry.digest === digest && entry.by === partner) return entry.request
  }
}
