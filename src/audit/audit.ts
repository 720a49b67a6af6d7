// An audit from start to end: read every input, join the exports, examine each envelope, and answer.

import { Refusal } from '../base/refusal.js'
import type { Sql } from '../base/sql.js'
import type { Trust } from '../chain/trust.js'
import type { CheckSignatures } from '../chain/verify.js'
import { type Answers, answersOf } from './answers.js'
import type { FailureCode } from './codes.js'
import { doubt, type Finding, isDoubt, plainReason, type Remark, type SigningKey } from './finding.js'
import type { Period } from './period.js'
import { Evidence, type WitnessKey } from './read/evidence.js'
import { Reader } from './read/reader.js'
import type { SavedOptions } from './read/saved-check.js'
import { ledgerNotGiven } from './reconcile/agreement.js'
import { CALL_FAULTS } from './reconcile/call-rules.js'
import { pairCalls } from './reconcile/calls.js'
import { CheckpointComparison } from './reconcile/checkpoints.js'
import type { Context } from './reconcile/context.js'
import { reportContinuity } from './reconcile/continuity.js'
import { OUTLIVED } from './reconcile/erasure-rules.js'
import { examineEnvelopes } from './reconcile/examine.js'
import { shortfallsOf } from './reconcile/ledger.js'
import { Ledgers } from './reconcile/ledgers.js'
import { doubtsOnOpenings } from './reconcile/open-work.js'
import { checkReceipts } from './reconcile/receipts.js'
import { Rewrites } from './reconcile/rewrites.js'
import { senderExportMissing, sendersIn } from './reconcile/senders.js'
import { joinShards } from './reconcile/shards.js'
import { UnnamedRefusals } from './reconcile/unnamed-refusals.js'
import { reportPage } from './report/page.js'
import type { CardFile, InputFile } from './report/sources.js'
import { Restores } from './restores/restores.js'
import { collectRows, type Row } from './rows.js'
import type { Selection } from './selection.js'
import { InputOrder, positionKey } from './spill.js'
import type { CallCounts } from './summary/calls.js'
import type { ErasureCounts } from './summary/erasures.js'
import type { ProcessingRow } from './summary/processing.js'
import { Summary } from './summary/summary.js'
import { Tally } from './tally.js'
import { type Witnessed, witnessedOf } from './witnessed.js'

/** Failures in which every signature is genuine. */
const BREACHES = new Set<FailureCode>([
  'policy-loosened',
  'residency-violation',
  'erasure-unauthorised',
  ...OUTLIVED,
  ...CALL_FAULTS,
])

const NOTHING_SELECTED = doubt(
  'nothing-selected',
  'No message in the period matches the selection. Check --topic and --residency, or leave them out.',
)

/** What an audit needs of its runtime. */
export interface Tools {
  /** An empty database, which may grow to the size of the input. The audit writes no payload to it. */
  scratch: Sql
  checkSignatures: CheckSignatures
}

export interface Input {
  name: string
  isProtobuf: boolean
  /** Passes the input's bytes to `consume`, and returns their SHA-256. Any error that it throws names the input. */
  read(consume: (chunks: AsyncIterable<Buffer>) => Promise<void>): Promise<string>
}

interface AuditRequest extends Selection, SavedOptions {
  trust: Trust
  witnesses: WitnessKey[]
  inputs: Input[]
  cardFiles: CardFile[]
  onFinding?(finding: Finding): void
}

export interface Conclusion {
  /**
   * `failed` means a forgery or a forbidden release. `incomplete` means that no check failed, but evidence is missing.
   */
  status: 'passed' | 'failed' | 'incomplete'
  answers: Answers
  /** The period that the answers are about, in milliseconds. An open end is infinite. */
  period: Period
  /** The gateways whose ledgers were given. */
  ledgers: string[]
  /** For each of those ledgers, who has witnessed it, and how far. */
  witnessed: Witnessed[]
  /** Every key that signed anything in the files. */
  keys: (SigningKey & { location: string; revokedAt?: number })[]
  counts: { records: number; failures: number; shortfalls: number; notices: number; uncheckable: number }
  /** The selected calls, by how they ended. */
  calls: CallCounts
  /** The selected envelopes that were sealed, and how many of those were refused. */
  sealed: Summary['sealed']
  /** The selected erasures on request, by how far they have got. */
  erasures: ErasureCounts
  /** Every failure, shortfall and notice. */
  findings(): Iterable<Finding>
  /** One for each envelope and destination, as in the CSV. */
  rows(): Iterable<Row>
  /** The record of processing. It is absent if a file was altered or a signature cannot be checked. */
  record(): ProcessingRow[] | undefined
  /** One page of HTML that loads nothing. */
  report(): string
  /** The same page in pieces, since it lists every case and may be larger than memory. */
  reportChunks(): Iterable<string>
}

export async function runAudit(request: AuditRequest, { scratch, checkSignatures }: Tools): Promise<Conclusion> {
  const evidence = new Evidence(request.trust, scratch, request.witnesses)
  const log = new FindingLog(scratch, request.onFinding)
  const reader = new Reader(evidence, checkSignatures, (finding) => log.add(finding), request)
  const files = await readInputs(request.inputs, reader, log.tally)

  const rewrites = new Rewrites()
  const restores = new Restores(evidence)
  const shards = joinShards(evidence, rewrites, restores)
  const checkpoints = new CheckpointComparison(shards, evidence, rewrites, restores)
  const ledgers = new Ledgers(evidence, shards, rewrites, restores, request)
  const context = { evidence, ledgers, rewrites, unnamedRefusals: new UnnamedRefusals() }
  const summary = new Summary(request, ledgers, scratch)
  const loosened = reconcile(context, checkpoints, request, summary, log)
  if ((request.topic || request.residency) && !summary.hasMatch) summary.addDoubt(NOTHING_SELECTED)
  const witnessed = ledgers.all
    .filter((ledger) => ledger.shards.length > 0)
    .map((ledger) => witnessedOf(ledger, ledgers))

  const { tally } = log
  const { records, failed: failures, shortfalls, noticed: notices } = tally
  const answers = answersOf(summary, tally)
  const madeAt = Date.now()
  const shown = { answers, tally, summary, ledgers, witnessed, evidence, files, findings: log.kept, madeAt }
  const reportChunks = (): Iterable<string> =>
    reportPage({ ...shown, cardFiles: request.cardFiles, selection: request })
  let rows: Iterable<Row> | undefined
  return {
    status: failures > 0 ? 'failed' : shortfalls > 0 ? 'incomplete' : 'passed',
    answers,
    period: ledgers.period,
    ledgers: ledgers.all.map(({ gateway }) => gateway),
    witnessed,
    keys: [...evidence.keysUsed]
      .map(({ owner, id, location, revokedAt }) => ({ owner, id, location, revokedAt }))
      .sort((a, b) => a.owner.localeCompare(b.owner)),
    counts: { records, failures, shortfalls, notices, uncheckable: evidence.uncheckable },
    calls: summary.calls.counts,
    sealed: summary.sealed,
    erasures: summary.erasures.counts,
    findings: () => log.kept,
    rows: () => (rows ??= collectRows(context, request, (position) => loosened.has(positionKey(position)))),
    record: () => (tally.obstacle ? undefined : summary.processing.rows),
    report: () => [...reportChunks()].join(''),
    reportChunks,
  }
}

async function readInputs(inputs: Input[], reader: Reader, tally: Tally): Promise<InputFile[]> {
  const files: InputFile[] = []
  const empty: string[] = []
  for (const input of inputs) {
    const { name, isProtobuf } = input
    const sha256 = await input.read(async (chunks) => {
      if ((await reader.read(name, chunks, isProtobuf)) === 0) empty.push(name)
    })
    files.push({ name, sha256 })
  }
  reader.checkProofs()
  await reader.checkPayloads()
  if (empty.length > 0 && tally.failed === 0)
    throw new Refusal(
      'nothing-to-check',
      `There is nothing to check in ${empty.join(', ')}. Give envelopes, proofs, checkpoints or ledger exports.`,
    )
  return files
}

/**
 * Runs the checks that compare records with each other. Returns the input positions of the derivatives whose policy is
 * looser than their parent's.
 */
function reconcile(
  context: Context,
  checkpoints: CheckpointComparison,
  selection: Selection,
  summary: Summary,
  log: FindingLog,
): Set<string> {
  const { evidence, ledgers, rewrites, unnamedRefusals } = context
  const found = new InputOrder<Finding>(evidence.sql, 'remarks')
  const loosened = new Set<string>()
  const note = ({ position, about, fault, notice }: Remark): void => {
    if (fault?.code === 'policy-loosened') loosened.add(positionKey(position))
    const authentic = !fault || BREACHES.has(fault.code)
    found.add(position, {
      file: evidence.fileOf(position),
      line: position.line,
      kind: 'reconciliation',
      authentic,
      fault,
      notice,
      about,
    })
  }

  for (const refusal of evidence.unnamedRefusals) {
    if (!ledgers.isCounted(refusal)) continue
    unnamedRefusals.add(refusal)
    summary.addUnnamedRefusal(refusal)
    // Only the sender's ledger shows what was refused, and so whether the sender was allowed to send it there.
    const { from } = refusal
    if (evidence.gateways.has(from) && !ledgers.isGiven(from)) summary.addDoubt(ledgerNotGiven(from, true))
  }
  for (const action of evidence.operatorActions) if (ledgers.isCounted(action)) summary.operators.add(action)
  for (const each of checkReceipts(context))
    if (isDoubt(each)) summary.addDoubt(each)
    else note(each)
  pairCalls(context)
  for (const examined of examineEnvelopes(context)) {
    if (!examined.isUntrusted) summary.addEnvelope(examined)
    for (const remark of [...examined.remarks, ...(examined.erasure?.remarks ?? [])])
      if (!rewrites.absorb(remark)) note(remark)
  }
  addDoubtsOnLedgers(context, selection, summary)
  for (const [gateway, doubt] of checkpoints.shortfalls) if (!rewrites.has(gateway)) summary.addDoubt(doubt)

  for (const each of [
    ...rewrites.conclude(),
    ...ledgers.all.flatMap(({ failures }) => failures),
    ...reportContinuity(context, (peer) => ledgers.isGiven(peer) || summary.needs(peer)),
    ...checkpoints.notices,
  ])
    if (isDoubt(each)) summary.addDoubt(each)
    else if ('position' in each) note(each)
    else log.add(each)
  for (const finding of found) log.add(finding)
  for (const each of summary.doubts)
    if (each.isShortfall) log.add({ kind: 'reconciliation', authentic: true, shortfall: plainReason(each) })
  return loosened
}

function addDoubtsOnLedgers(context: Context, selection: Selection, summary: Summary): void {
  const { evidence, ledgers } = context
  for (const each of [...shortfallsOf(ledgers.all, ledgers.period), ...doubtsOnOpenings(context)])
    summary.addDoubt(each)
  for (const sender of sendersIn(ledgers, selection)) {
    if (ledgers.isGiven(sender) || summary.needs(sender)) continue
    // The auditor puts a partner outside the audit by giving neither its export nor its card.
    if (evidence.trust.card(sender)) summary.addDoubt(senderExportMissing(sender))
    else summary.hasOutsideSenders = true
  }
  if (ledgers.all.length === 0)
    summary.addDoubt(
      doubt('ledger-not-given', 'No export was given, and a message shows only its own path. Add the exports.'),
    )
}

/** Counts each finding and passes it to `onFinding`. Keeps only the failures, shortfalls and notices. */
class FindingLog {
  readonly tally = new Tally()
  readonly kept: InputOrder<Finding>

  constructor(
    scratch: Sql,
    private readonly onFinding?: (finding: Finding) => void,
  ) {
    this.kept = new InputOrder(scratch, 'findings')
  }

  add(found: Finding): void {
    const finding = found.fault ? { ...found, fault: plainReason(found.fault) } : found
    this.tally.add(finding)
    if (finding.fault || finding.shortfall || finding.notice) this.kept.add({ part: 0, line: this.kept.count }, finding)
    this.onFinding?.(finding)
  }
}
