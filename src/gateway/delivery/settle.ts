// Writing down what became of envelopes that were sent. Everything here runs inside a commit.
import type { EntryOf, Link } from '../../evidence/entry.js'
import type { Receipt } from '../../evidence/receipt.js'
import type { SentRow } from '../../store/feeds.js'
import type { Core } from '../runtime.js'

/** Refusals that the peer may mend, so that trying again unasked makes sense. */
const MENDABLE = new Set(['unknown-principal', 'unknown-key', 'no-route', 'clock-skew'])
const RETRY_MS = { least: 2000, most: 300_000 }

export interface Settlement {
  /** A verified receipt, or the way by which a peer that gives none took the envelopes. Refusals need neither. */
  proof?: Receipt | EntryOf<'delivered'>['via']
  delivered: number[]
  refused: [position: number, code: string][]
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

/** Only news is recorded, so reading a feed again adds nothing to the ledger. */
export function settle(core: Core, peer: string, { proof, delivered, refused }: Settlement, now: number): void {
  const { ledger, feeds, envelopes } = core.store
  const arrived = feeds.sentAt(peer, delivered).filter(({ state }) => state !== 'delivered' && state !== 'moved')
  let evidence: Link | undefined
  if (typeof proof === 'object') {
    if (arrived.length > 0 || stillQueued(core, peer, refused).length > 0)
      evidence = ledger.append(now, 'receipt', { receipt: proof })
  } else if (proof && arrived.length > 0)
    evidence = ledger.append(now, 'delivered', { to: peer, via: proof, digests: digestsOf(arrived) })

  if (evidence && arrived.length > 0) {
    feeds.deliver(
      peer,
      arrived.map(({ position }) => position),
      evidence,
    )
    envelopes.reviewRetention(
      arrived.map(({ envelope }) => envelope),
      now,
    )
  }
  park(core, peer, refused, 'parked', now)
}

/** Sets rows aside so that the queue moves on: `parked` when the peer refused them, `withheld` when our own terms do. */
export function park(
  core: Core,
  peer: string,
  rows: Settlement['refused'],
  type: 'parked' | 'withheld',
  now: number,
): void {
  const { ledger, feeds, counters } = core.store
  for (const code of new Set(rows.map(([, each]) => each))) {
    const fates = stillQueued(
      core,
      peer,
      rows.filter(([, each]) => each === code),
    )
    if (fates.length === 0) continue
    const evidence = ledger.append(now, type, { to: peer, code, digests: digestsOf(fates) })
    for (const fate of fates)
      feeds.park(
        peer,
        fate.position,
        code,
        evidence,
        type === 'parked' && MENDABLE.has(code) ? retryTime(fate, now) : null,
      )
    if (type === 'withheld') counters.add('decision', `withheld ${code}`, fates.length)
    core.runtime.log('warn', type, { peer, code, count: fates.length })
  }
}

export function digestsOf(fates: SentRow[]): string[] {
  return fates.map(({ digest }) => digest)
}

function stillQueued({ store }: Core, peer: string, rows: Settlement['refused']): SentRow[] {
  if (rows.length === 0) return []
  return store.feeds
    .sentAt(
      peer,
      rows.map(([position]) => position),
    )
    .filter(({ state }) => state === 'queued')
}

/** The longer an envelope has been refused, the longer the wait. */
function retryTime({ parked_since }: SentRow, now: number): number {
  return now + Math.min(Math.max(Math.round((now - (parked_since ?? now)) / 2), RETRY_MS.least), RETRY_MS.most)
}
