// Whether each gateway erased its copy of an envelope when that was due.
import { groupBy } from '../../base/collections.js'
import { SKEW_MS } from '../../base/time.js'
import { GRACE_MS, type Period } from '../period.js'
import { type Arrival, type Erasure, isArrival } from '../read/facts.js'
import { bindingAsksAt } from './asks.js'
import { arrivalsAt, type History, isAdmission, type LedgerFact } from './history.js'
import type { Ledgers } from './ledgers.js'
import { stateOfOverdue } from './lost-history.js'
import type { Run } from './run.js'

/** One gateway's copy of the content, from the release that made it keep one. */
export interface Copy {
  arrival: Arrival
  dueAt: number
  erasedAt?: number
  erasure?: Erasure
  /** Whether a request is what made it due. */
  isAsked: boolean
  /** `doubtful` where a clock was set back across the deadline, the deadline lay in lost history, or the content was seen after its erasure. */
  state: 'erased' | 'not-due' | 'late' | 'doubtful'
}

interface Holding {
  arrival: Arrival
  waitingFor: Set<string>
  /** When nobody was waiting for it, so that its retention ran. */
  idle: Period[]
  erasure?: Erasure
}

export function copiesOf(history: History, ledgers: Ledgers): Copy[] {
  const copies: Copy[] = []
  // An erasure may lie in a gap between two runs, so each is judged alone.
  for (const facts of history.ledgers.values())
    for (const [run, inRun] of groupBy(facts, (fact) => ledgers.runOf(fact)))
      if (run) for (const holding of holdingsOf(inRun, history)) copies.push(judge(holding, run, history, ledgers))
  return copies
}

function holdingsOf(facts: LedgerFact[], { checkable }: History): Holding[] {
  const holdings: Holding[] = []
  for (const fact of facts) {
    const isHeld = holdings.length > 0 && !holdings.at(-1)?.erasure
    if (!isHeld && isArrival(fact) && fact.releases.length > 0)
      holdings.push({ arrival: fact, waitingFor: new Set(), idle: [] })
    // It was admitted before this run begins, and another record of its header gives its expiry.
    if (fact.type === 'erased' && holdings.length === 0 && checkable) {
      const { part, line, gateway, seq, at } = fact
      const arrival = { ...checkable, part, line, gateway, seq, at, releases: [] }
      holdings.push({ arrival, waitingFor: new Set(), idle: [] })
    }
    const holding = holdings.at(-1)
    if (!holding || holding.erasure || fact.type === 'lost' || fact.type === 'carried') continue

    if (fact.type === 'erased') holding.erasure = fact
    else if (isArrival(fact))
      for (const { to } of isAdmission(fact) ? fact.releases : []) wait(holding, to, true, fact.at)
    else if (fact.type !== 'answer') wait(holding, fact.to, !['delivered', 'discarded'].includes(fact.type), fact.at)
    else if (fact.status !== 'refused') wait(holding, fact.issuer, false, fact.at)
  }
  return holdings
}

/** Retention runs from the last settlement, and stops when anyone waits again. */
function wait({ waitingFor, idle }: Holding, peer: string, isWaiting: boolean, at: number): void {
  const current = idle.at(-1)
  if (current && waitingFor.size === 0) current.until = at
  if (isWaiting) waitingFor.add(peer)
  else waitingFor.delete(peer)
  if (waitingFor.size === 0) idle.push({ since: at, until: Number.POSITIVE_INFINITY })
}

function judge(holding: Holding, run: Run, history: History, ledgers: Ledgers): Copy {
  const { arrival, erasure } = holding
  const [ask] = bindingAsksAt(history, arrival.gateway, ledgers)
  const dueAt = Math.min(dueTime(holding, run), ask?.at ?? Number.POSITIVE_INFINITY)
  const isAsked = dueAt === ask?.at
  // A copy in lost history went with its store.
  const known = { arrival, dueAt, erasedAt: erasure?.at ?? run.lostAt?.at, erasure, isAsked }
  const copy = (state: Copy['state']): Copy => ({ ...known, state })
  const isOverdue = (at: number): boolean => at > dueAt + GRACE_MS

  const end = erasure ? run.dateOf(erasure) : run.period.until
  if (isOverdue(end)) return copy(history.isAmbiguous ? 'doubtful' : stateOfOverdue(known, end, history, ledgers))
  // By one of the ledger's two times it was late, and only its owner says which is the true one.
  const resetFrom = run.resetFrom(arrival.seq, erasure?.seq ?? Number.POSITIVE_INFINITY)
  if (isOverdue(Math.max(resetFrom, erasure?.at ?? resetFrom))) return copy('doubtful')
  if (!erasure) return copy(run.lostAt ? 'erased' : 'not-due')
  return copy(wasSentAfter(arrival, erasure, history) ? 'doubtful' : 'erased')
}

function dueTime({ arrival, idle }: Holding, run: Run): number {
  let dueAt = arrival.header.policy.expires_at
  // Without the first admission it is unknown who else was waiting.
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

/** Whether a recipient first took it later than its clock and the way there can explain. */
function wasSentAfter({ releases }: Arrival, erasure: Erasure, history: History): boolean {
  return releases.some(({ to, stamp }) =>
    arrivalsAt(history, to).some(
      (taken) =>
        isAdmission(taken) && taken.stamps.at(-1)?.signature === stamp.signature && taken.at > erasure.at + 2 * SKEW_MS,
    ),
  )
}
