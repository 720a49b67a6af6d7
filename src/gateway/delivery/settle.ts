// Records the outcome of envelopes that were sent. Only changes are recorded, so a retry or a replay adds nothing.

import { groupBy } from '../../base/collections.js'
import type { EntryOf, LedgerPosition } from '../../evidence/entry.js'
import { isMendable, type Receipt } from '../../evidence/receipt.js'
import { NEVER } from '../../sovereignty/policy.js'
import { type EnvelopeRecord, type FeedItem, isSetAside, PARKED_BOUND_MS } from '../../store/records.js'
import { noteSignedFor } from '../../store/state.js'
import { failParked } from '../commit/call-state.js'
import { changeItem, isRecovering, RECOVERING } from '../commit/items.js'
import type { Transaction } from '../commit/transaction.js'
import { addNotice } from '../erasure/notices.js'

/** Refusals that follow from the chain itself, and so can never be fixed. */
const FINAL = new Set(['max-hop-exceeded', 'classification-local', 'chain-too-long', 'chain-loop'])

type Refused = [position: number, code: string][]

export interface Settlement {
  /** A verified receipt or, for a peer that gives no receipts, the means of delivery. Refusals need no proof. */
  proof?: Receipt | EntryOf<'delivered'>['via']
  delivered: number[]
  refused: Refused
}

export interface Parked {
  item: FeedItem
  record?: EnvelopeRecord
  code: string
  /** False if the item was already parked under this code. */
  isNews: boolean
}

/** Reads verified receipts as settlements. `positions` are those of the batch that they answer. */
export function settlementsOf(receipts: Receipt[], positions: number[]): Settlement[] {
  return receipts.map((receipt) => {
    const settlement: Settlement = { proof: receipt, delivered: [], refused: [] }
    for (const { index, status, code = 'refused' } of receipt.entries) {
      if (status === 'refused') settlement.refused.push([positions[index] as number, code])
      else settlement.delivered.push(positions[index] as number)
    }
    return settlement
  })
}

export async function settle(
  tx: Transaction,
  peer: string,
  { proof, delivered, refused }: Settlement,
): Promise<Parked[]> {
  // A hub's subscribers skip an item that is parked as `recovering`, because it will move to the end of the feed. So it
  // must stay parked, even if another consumer of the hub acknowledges it.
  const mustMove = (item: FeedItem): boolean => isRecovering(item) && !tx.setup.peers.get(peer)?.gateway
  const arrived = (await tx.itemsAt(peer, [...new Set(delivered)])).filter(
    (item) => item.state !== 'delivered' && item.state !== 'moved' && !mustMove(item),
  )
  const records = await tx.envelopes(arrived.map(({ envelope }) => envelope))
  // Later envelopes wait behind one that is parked as `recovering`, so a subscriber must not be able to choose that code.
  const codeOf = (code: string): string => (proof === 'socket' && code === RECOVERING ? 'refused' : code)
  const parked = await toPark(
    tx,
    peer,
    refused.map(([position, code]) => [position, codeOf(code)]),
  )

  let evidence: LedgerPosition | undefined
  if (typeof proof === 'object') {
    if (arrived.length > 0 || parked.some(({ isNews }) => isNews)) evidence = tx.append('receipt', { receipt: proof })
  } else if (proof && arrived.length > 0)
    evidence = tx.append('delivered', { to: peer, via: proof, digests: digestsOf(arrived, records) })

  const taken = {
    state: 'delivered' as const,
    code: undefined,
    retry: undefined,
    settledAt: tx.now,
    evidence: evidence?.seq,
  }
  for (const item of evidence ? arrived : []) {
    const counts = tx.editPeer(peer)
    counts.delivered++
    noteSignedFor(counts, item)
    if (item.state === 'expired' && !item.replay) counts.late++
    const record = records.get(item.envelope)
    changeItem(tx, record, item, taken)
    // The envelope was in flight when it was erased, so the peer needs a notice.
    if (record?.erasure) addNotice(tx, record, peer)
  }
  // Only links retry, so a refusal from a hub's socket or worker is not marked for retry.
  writeParked(tx, peer, 'parked', parked, proof !== 'socket' && proof !== 'queue')
  await failParked(tx, parked, typeof proof === 'object' ? peer : tx.setup.id)
  return parked
}

/**
 * Parks items so that the queue can move on. `parked` means that the cause is at the peer, and `withheld` that it is
 * here.
 */
export async function park(
  tx: Transaction,
  peer: string,
  type: 'parked' | 'withheld',
  refused: Refused,
): Promise<Parked[]> {
  const parked = await toPark(tx, peer, refused)
  for (const each of parked) each.isNews ||= type === 'withheld'
  writeParked(tx, peer, type, parked, type === 'parked')
  // A request that is withheld after it was claimed may have been sent, and so may have run.
  const failures = parked.map((each) => (each.item.claimed ? { ...each, code: 'outcome-unknown' } : each))
  await failParked(tx, failures, tx.setup.id)
  return parked
}

export function digestsOf(items: { envelope: number }[], records: Map<number, EnvelopeRecord>): string[] {
  return items.flatMap(({ envelope }) => records.get(envelope)?.digest ?? [])
}

async function toPark(tx: Transaction, peer: string, refused: Refused): Promise<Parked[]> {
  if (refused.length === 0) return []
  const codes = new Map(refused)
  const items = (await tx.itemsAt(peer, [...codes.keys()])).filter(({ state, retry }) => state === 'queued' || retry)
  const records = await tx.envelopes(items.map(({ envelope }) => envelope))
  return items.map((item) => {
    const code = codes.get(item.position) as string
    return { item, record: records.get(item.envelope), code, isNews: code !== item.code }
  })
}

export function writeParked(
  tx: Transaction,
  to: string,
  type: 'parked' | 'withheld',
  parked: Parked[],
  retries: boolean,
): void {
  const news = parked.filter(({ isNews }) => isNews)
  for (const [code, group] of groupBy(news, (each) => each.code)) {
    const digests = group.flatMap(({ record }) => record?.digest ?? [])
    const evidence = isSetAside({ code }) ? undefined : tx.append(type, { to, code, digests }).seq
    const retry = (retries && (isMendable(code) || isSetAside({ code }))) || undefined
    for (const { item, record } of group) {
      changeItem(tx, record, item, {
        state: 'parked',
        code,
        retry: item.call ? undefined : retry,
        settledAt: tx.now,
        evidence,
      })
      if (record) keepParked(tx, record, code)
    }
    if (type === 'withheld') tx.countDecision(`withheld ${code}`, group.length)
  }
}

/** An envelope without a ttl stays parked only for a limited time. */
export function keepParked(tx: Transaction, record: EnvelopeRecord, code: string): void {
  if (record.policy.expires_at !== NEVER) return
  const bound = FINAL.has(code) ? tx.setup.config.retention * 1000 : PARKED_BOUND_MS
  const edited = tx.edit(record)
  edited.parkedUntil = Math.max(edited.parkedUntil ?? 0, tx.now + bound)
}
