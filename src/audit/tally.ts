import type { NoticeCode } from './codes.js'
import { type Finding, isMissingCard } from './finding.js'

const MAX_KEPT = 50

/** The summary counts these notices by envelope, so the report does not list them again. */
const COUNTED_ELSEWHERE = new Set<NoticeCode>([
  'cancelled',
  'erasure-partial',
  'pending',
  'parked',
  'expired',
  'expired-earlier',
  'discarded',
  'lost',
  'erased-late',
  'erasure-pending',
  'erasure-unable',
  'erasure-untold',
  'call-broken',
  'call-cancelled',
  'call-failed',
  'call-timed-out',
  'call-uncollected',
])

/** Counts findings, and keeps the first few of each sort to show. */
export class Tally {
  records = 0
  failed = 0
  /** Failures that the right cards might clear. */
  unverifiable = 0
  shortfalls = 0
  noticed = 0
  otherNoticed = 0
  readonly failures: Finding[] = []
  readonly otherNotices: Finding[] = []
  /** For each file that is not what its gateway signed, the first line that shows it. */
  readonly altered = new Map<string | undefined, Finding>()

  add(finding: Finding): void {
    const { kind, fault, notice, shortfall, file, line = 0 } = finding
    if (kind !== 'reconciliation') this.records++
    if (shortfall) this.shortfalls++
    if (notice) this.noticed++
    if (notice && !COUNTED_ELSEWHERE.has(notice.code) && this.otherNoticed++ < MAX_KEPT) this.otherNotices.push(finding)
    if (!fault) return
    if (this.failed++ < MAX_KEPT) this.failures.push(finding)
    if (isMissingCard(fault)) this.unverifiable++
    else if (finding.breaksExport && line < (this.altered.get(file)?.line ?? Number.POSITIVE_INFINITY))
      this.altered.set(file, finding)
  }

  /** Why the evidence can give no answer at all, if it cannot. */
  get obstacle(): 'altered' | 'card-missing' | undefined {
    if (this.altered.size > 0) return 'altered'
    return this.failed > 0 && this.unverifiable === this.failed ? 'card-missing' : undefined
  }
}
