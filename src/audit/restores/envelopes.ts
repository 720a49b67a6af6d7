// What a recorded restore means for one envelope. A missing entry proves nothing about the time that the restore lost.
// An earlier export may cover that time. Otherwise the audit says that it cannot tell.
import { type Doubt, doubt } from '../finding.js'
import { GRACE_MS } from '../period.js'
import type { Arrival, Erasure } from '../read/facts.js'
import type { Context } from '../reconcile/context.js'
import { type History, isLost, isWaiting, type Leg } from '../reconcile/history.js'
import type { Ledgers } from '../reconcile/ledgers.js'

/** Ends the releases that a restore discarded. A release counts as lost only if no lost entry can have delivered it. */
export function* deliveriesAcrossRestores({ legs }: History, { ledgers }: Context): Generator<Doubt> {
  for (const leg of legs) {
    const { gateway, to, first, latest } = leg
    const lostAt = ledgers.runOf(first)?.discardedBy?.at
    if (lostAt !== undefined && isWaiting(leg) && leg.release && ledgers.runOf(latest)?.isCurrent === false) {
      const isAgain = legs.some((other) => other.gateway === gateway && other.to === to && other.first.at > first.at)
      leg.outcome = isAgain ? 'replaced' : 'lost'
    }
    const restoredParty = isLost(leg) && partyWithLostRecords(leg, Math.max(latest.at, lostAt ?? 0), ledgers)
    if (!restoredParty) continue
    leg.mayHaveArrived = true
    yield doubt(
      'delivery-unknown',
      `${restoredParty} has lost part of its records, so nothing shows whether it had passed on some messages that went from ${gateway} to ${to}. Ask for an export that it made before the loss, or ask the recipients what they received.`,
      ['arrived'],
    )
  }
}

function partyWithLostRecords({ gateway, to, first, latest }: Leg, end: number, ledgers: Ledgers): string | undefined {
  if (latest.type === 'lost' || ledgers.restores.hasUnknownEntries(to, first.at, end)) return to
  return ledgers.restores.hasUnknownEntries(gateway, first.at, end) && !ledgers.covers(to, first.at, end)
    ? gateway
    : undefined
}

/**
 * Judges a copy that was still stored at `end`, past its deadline. If the deadline was in lost history, the gateway may
 * have erased the content in time before the backup brought it back. The gateway must then erase it again at once.
 */
export function stateOfOverdue(
  { arrival: { gateway }, dueAt, erasure }: { arrival: Arrival; dueAt: number; erasure?: Erasure },
  end: number,
  history: History,
  ledgers: Ledgers,
): 'erased' | 'late' | 'doubtful' {
  const restore = ledgers.restores.undoing(gateway, dueAt, dueAt + GRACE_MS)
  if (!restore) return 'late'
  if (end > restore.window.until + GRACE_MS) {
    const wasRelearned = history.requests.some(
      (fact) => fact.type === 'erasure-asked' && fact.gateway === gateway && fact.again && fact.at + GRACE_MS >= end,
    )
    return wasRelearned ? 'doubtful' : 'late'
  }
  const wasErasedInTime = history.ledgers
    .get(gateway)
    ?.some(
      (fact) =>
        fact.type === 'erased' && ledgers.runOf(fact)?.isCurrent === false && ledgers.dateOf(fact) <= dueAt + GRACE_MS,
    )
  if (wasErasedInTime) return erasure ? 'erased' : 'doubtful'
  return restore.state === 'given' ? 'late' : 'doubtful'
}
