// Whether each gateway erased its copy of an envelope when that was due.
import { groupBy } from '../../base/collections.js'
import { SKEW_MS } from '../../base/time.js'
import { GRACE_MS, type Period } from '../period.js'
import { type Arrival, type Erasure, isArrival } from '../read/facts.js'
import { stateOfOverdue } from '../restores/envelopes.js'
import { bindingAsksAt } from './asks.js'
import { arrivalsAt, type History, isAdmission, type LedgerFact } from './history.js'
import type { Ledgers } from './ledgers.js'
import type { Run } from './run.js'

/** One gateway's copy of the content. A gateway stores a copy when it releases the envelope to a peer. */
export interface Copy {
  arrival: Arrival
  dueAt: number
  erasedAt?: number
  erasure?: Erasure
  /** Whether an erasure request set `dueAt`. */
  isAsked: boolean
  /**
   * It is `doubtful` if a clock was set back across the deadline, if the deadline was in lost history, or if the
   * content was seen after its erasure.
   */
  state: 'erased' | 'not-due' | 'late' | 'doubtful'
}

/** Stands for all work queues in `waitingFor`. No peer has this name. */
const WORK_QUEUES = 'work queues'

interface StoredCopy {
  arrival: Arrival
  waitingFor: Set<string>
  /** The times when no delivery was pending, during which the retention period ran. */
  idle: Period[]
  erasure?: Erasure
}

export function copiesOf(history: History, ledgers: Ledgers): Copy[] {
  const copies: Copy[] = []
  // An erasure may lie in a gap between two runs, so each is judged alone.
  for (const facts of history.ledgers.values())
    for (const [run, inRun] of groupBy(facts, (fact) => ledgers.runOf(fact)))
      if (run) for (const stored of storedCopiesOf(inRun, history)) copies.push(judge(stored, run, history, ledgers))
  return copies
}

function storedCopiesOf(facts: LedgerFact[], { checkable }: History): StoredCopy[] {
  const storedCopies: StoredCopy[] = []
  for (const fact of facts) {
    const isHeld = storedCopies.length > 0 && !storedCopies.at(-1)?.erasure
    if (!isHeld && isArrival(fact) && fact.releases.length > 0)
      storedCopies.push({ arrival: fact, waitingFor: new Set(), idle: [] })
    // The envelope was admitted before this run begins, so another record of its header supplies the expiry.
    if (fact.type === 'erased' && storedCopies.length === 0 && checkable) {
      const { part, line, gateway, seq, at } = fact
      const arrival = { ...checkable, part, line, gateway, seq, at, releases: [] }
      storedCopies.push({ arrival, waitingFor: new Set(), idle: [] })
    }
    const stored = storedCopies.at(-1)
    if (!stored || stored.erasure || fact.type === 'lost' || fact.type === 'carried') continue

    if (fact.type === 'erased') stored.erasure = fact
    else if (fact.type === 'kept') setWaiting(stored, WORK_QUEUES, !fact.hasEnded, fact.at)
    else if (isArrival(fact))
      for (const { to } of isAdmission(fact) ? fact.releases : []) setWaiting(stored, to, true, fact.at)
    else if (fact.type !== 'answer')
      setWaiting(stored, fact.to, !['delivered', 'discarded'].includes(fact.type), fact.at)
    else if (fact.status !== 'refused') setWaiting(stored, fact.issuer, false, fact.at)
  }
  return storedCopies
}

/** Retention runs from when the last delivery was settled, and stops if a delivery becomes pending again. */
function setWaiting({ waitingFor, idle }: StoredCopy, peer: string, isWaiting: boolean, at: number): void {
  const current = idle.at(-1)
  if (current && waitingFor.size === 0) current.until = at
  if (isWaiting) waitingFor.add(peer)
  else waitingFor.delete(peer)
  if (waitingFor.size === 0) idle.push({ since: at, until: Number.POSITIVE_INFINITY })
}

function judge(stored: StoredCopy, run: Run, history: History, ledgers: Ledgers): Copy {
  const { arrival, erasure } = stored
  const [ask] = bindingAsksAt(history, arrival.gateway, ledgers)
  const dueAt = Math.min(dueTime(stored, run), ask?.at ?? Number.POSITIVE_INFINITY)
  const isAsked = dueAt === ask?.at
  // A copy in lost history counts as erased when its store was replaced.
  const known = { arrival, dueAt, erasedAt: erasure?.at ?? run.discardedBy?.at, erasure, isAsked }
  const copy = (state: Copy['state']): Copy => ({ ...known, state })
  const isOverdue = (at: number): boolean => at > dueAt + GRACE_MS

  const end = erasure ? run.dateOf(erasure) : run.period.until
  if (isOverdue(end)) return copy(history.isAmbiguous ? 'doubtful' : stateOfOverdue(known, end, history, ledgers))
  // The erasure was late by the time before a clock reset, and only the gateway says that this time was wrong.
  const resetFrom = run.resetFrom(arrival.seq, erasure?.seq ?? Number.POSITIVE_INFINITY)
  if (isOverdue(Math.max(resetFrom, erasure?.at ?? resetFrom))) return copy('doubtful')
  if (!erasure) return copy(run.isCurrent ? 'not-due' : 'erased')
  return copy(wasSentAfter(arrival, erasure, history) ? 'doubtful' : 'erased')
}

function dueTime({ arrival, idle }: StoredCopy, run: Run): number {
  let dueAt = arrival.header.policy.expires_at
  // Without the first admission, the audit cannot know which other deliveries were pending.
  for (const { since, until } of arrival.type === 'admitted' ? idle : []) {
    const end = endOfRetention(since, run)
    if (end + GRACE_MS < until) dueAt = Math.min(dueAt, end)
  }
  return dueAt
}

/** The first moment at which the retention then in force had run out. */
function endOfRetention(since: number, { termsChanges }: Run): number {
  for (const [index, { at, retentionMs }] of termsChanges.entries()) {
    const end = Math.max(at, since + retentionMs)
    if (end < (termsChanges[index + 1]?.at ?? Number.POSITIVE_INFINITY)) return end
  }
  return Number.POSITIVE_INFINITY
}

/** Whether a recipient admitted the envelope later after its erasure than clock skew and transit time can explain. */
function wasSentAfter({ releases }: Arrival, erasure: Erasure, history: History): boolean {
  return releases.some(({ to, stamp }) =>
    arrivalsAt(history, to).some(
      (taken) =>
        isAdmission(taken) && taken.stamps.at(-1)?.signature === stamp.signature && taken.at > erasure.at + 2 * SKEW_MS,
    ),
  )
}
