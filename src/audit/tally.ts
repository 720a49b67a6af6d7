import { ensure } from '../base/collections.js'
import type { NoticeCode } from './codes.js'
import { type Finding, isMissingCard, type Notice, unknownSigner } from './finding.js'

const MAX_UNVERIFIED = 50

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

export function isOtherNotice(notice: Notice | undefined): boolean {
  return notice !== undefined && !COUNTED_ELSEWHERE.has(notice.code)
}

/** Counts findings, and keeps those that the answers name. */
export class Tally {
  records = 0
  failed = 0
  /** Failures that the right cards might clear. */
  unverifiable = 0
  shortfalls = 0
  noticed = 0
  otherNoticed = 0
  firstFailure?: Finding
  /** For each signer whose card is missing or old, the first signature that could not be checked. */
  readonly unverified = new Map<string, Finding>()
  /** For each file that is not what its gateway signed, the first line that shows it. */
  readonly altered = new Map<string | undefined, Finding>()

  add(finding: Finding): void {
    const { kind, fault, notice, shortfall, file, line = 0 } = finding
    if (kind !== 'reconciliation') this.records++
    if (shortfall) this.shortfalls++
    if (notice) this.noticed++
    if (isOtherNotice(notice)) this.otherNoticed++
    if (!fault) return
    this.failed++
    this.firstFailure ??= finding
    if (isMissingCard(fault)) {
      this.unverifiable++
      if (this.unverified.size < MAX_UNVERIFIED) ensure(this.unverified, unknownSigner(finding), () => finding)
    } else if (finding.breaksExport && line < (this.altered.get(file)?.line ?? Number.POSITIVE_INFINITY))
      this.altered.set(file, finding)
  }

  /** Why the evidence can give no answer at all, if it cannot. */
  get obstacle(): 'altered' | 'card-missing' | undefined {
    if (this.altered.size > 0) return 'altered'
    return this.failed > 0 && this.unverifiable === this.failed ? 'card-missing' : undefined
  }
}
