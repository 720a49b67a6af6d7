// One run of verify-chain: read the files, print the findings, write what was asked for.
import { createReadStream, createWriteStream, statSync, writeFileSync } from 'node:fs'
import { pipeline } from 'node:stream/promises'
import { Refusal } from '../../base/refusal.js'
import { loadCards } from '../../node/cards.js'
import { fileError, inFile } from '../../node/files.js'
import { Progress } from '../progress.js'
import { plural, policyLine, say, tell, trailLines } from '../terminal.js'
import { Auditor } from './auditor.js'
import { gapsIn } from './coverage.js'
import { type Finding, placeOf } from './finding.js'
import { type Case, reportPage } from './report.js'
import { csvLines, type Filter, rowsOf } from './rows.js'
import { Summary, Tally } from './summary.js'

const NOTICES_PRINTED = 10

export interface CheckOptions extends Filter {
  keys: string
  json?: boolean
  quiet?: boolean
  protobuf?: boolean
  recipient?: string
  report?: string
  /** A file, or `-` for standard output. */
  csv?: string
}

/** Returns the exit code. */
export async function checkFiles(files: string[], options: CheckOptions): Promise<number> {
  const trust = loadCards(options.keys)
  if (trust.cards.length === 0)
    throw new Refusal('no-cards', `${options.keys} holds no cards. Point --keys at a folder of public .json cards.`)
  const sizes = files.map((file) => (file === '-' ? Number.NaN : inFile(file, () => statSync(file).size)))
  const progress = new Progress(
    'Checking',
    sizes.reduce((sum, size) => sum + size),
  )
  const print = options.csv === '-' ? tell : say
  const tally = new Tally()
  const show = (finding: Finding): void => {
    tally.add(finding)
    const lines = options.json ? [jsonOf(finding)] : isWorthPrinting(finding, tally, options) ? linesOf(finding) : []
    if (lines.length === 0) return
    progress.clear()
    print(...lines)
  }

  const auditor = new Auditor(trust, show, options.recipient)
  try {
    const empty: string[] = []
    for (const file of files) {
      const protobuf = options.protobuf || /\.(pb|binpb)$/i.test(file)
      if ((await auditor.read(file, chunksOf(file, progress), protobuf)) === 0) empty.push(file)
    }
    auditor.finish()
    progress.clear()
    if (empty.length > 0)
      tell(`verify-chain: there is nothing to check in ${empty.join(', ')}. Give envelopes, proofs or ledger exports.`)
    if (empty.length > 0 && tally.failed === 0) return 2

    const gaps = gapsIn(auditor.book.parts, auditor.coverage, options)
    if (!options.json) print(...gaps.map((gap) => `note ${gap}`), ...closingLines(tally, auditor))
    await writeOutputs(auditor, { tally, gaps, files }, options)
    return tally.failed > 0 ? 1 : 0
  } finally {
    await auditor.close()
  }
}

async function* chunksOf(file: string, progress: Progress): AsyncGenerator<Buffer> {
  try {
    for await (const chunk of file === '-' ? process.stdin : createReadStream(file, { highWaterMark: 131_072 })) {
      progress.advance((chunk as Buffer).length)
      yield chunk as Buffer
    }
  } catch (error) {
    throw fileError(file, error)
  }
}

async function writeOutputs(
  { book, coverage, uncheckable }: Auditor,
  known: Pick<Case, 'tally' | 'gaps' | 'files'>,
  options: CheckOptions,
): Promise<void> {
  const { report, csv } = options
  if (csv)
    await pipeline(csvLines(rowsOf(book, options)), csv === '-' ? process.stdout : createWriteStream(csv), {
      end: csv !== '-',
    })
  if (!report) return
  const summary = new Summary(rowsOf(book, options), new Set(coverage.map(({ gateway }) => gateway)))
  inFile(report, () => writeFileSync(report, reportPage({ ...known, summary, coverage, filter: options, uncheckable })))
  tell(`Wrote ${report}`)
}

/** A ledger has too many sound lines to list. */
function isWorthPrinting({ fault, notice, kind }: Finding, tally: Tally, { quiet }: CheckOptions): boolean {
  if (fault || quiet) return Boolean(fault)
  return notice ? tally.noticed <= NOTICES_PRINTED : kind === 'envelope' || kind === 'proof'
}

function linesOf(finding: Finding): string[] {
  const { fault, notice, about, confirms } = finding
  const reason = fault ?? notice
  const lines = [
    `${fault ? 'FAIL' : notice ? 'note' : 'ok  '} ${placeOf(finding)}${about ? `  ${about.topic}  ${about.messageId}` : ''}`,
  ]
  if (about && !notice) lines.push(`    ${policyLine(about.policy)}`, ...trailLines(about.hops, fault?.stamp))
  if (confirms && !fault) {
    lines.push(
      confirms.receipt_by
        ? `    ${confirms.receipt_by} signed a receipt for it.`
        : '    It has no receipt, so it does not show that the last holder got it.',
    )
    if (confirms.content) lines.push('    The envelope given has this very content.')
  }
  return reason ? [...lines, `    ${reason.code}: ${reason.message}`] : lines
}

function jsonOf({ file, line, kind, authentic, fault, notice, about, confirms }: Finding): string {
  const subject = about && { digest: about.digest, message_id: about.messageId, topic: about.topic }
  const reason = fault?.toJSON() ?? (notice && { notice: notice.code, message: notice.message })
  return JSON.stringify({ ok: !fault, authentic, ...reason, kind, file, line, ...subject, ...confirms })
}

function closingLines({ records, failed, noticed }: Tally, { book, coverage, uncheckable }: Auditor): string[] {
  const outcomes = book.sql.all<{ outcome: string; count: number }>(
    "SELECT outcome, count(*) AS count FROM releases WHERE outcome NOT IN ('saved', 'replaced') GROUP BY outcome",
  )
  return [
    noticed > NOTICES_PRINTED && `${noticed - NOTICES_PRINTED} more notes are in --json.`,
    coverage.length > 0 && `Ledgers: ${coverage.map(({ gateway }) => gateway).join(', ')}.`,
    outcomes.length > 0 && `Destinations: ${outcomes.map(({ outcome, count }) => `${count} ${outcome}`).join(', ')}.`,
    uncheckable > 0 &&
      `The signatures in ${plural(uncheckable, 'Myelin entry', 'Myelin entries')} cannot be checked without the content.`,
    `${failed > 0 ? `FAILED: ${plural(failed, 'finding')} in` : 'OK:'} ${plural(records, 'record')}${failed > 0 ? '' : ' checked'}.`,
  ].filter((line) => line !== false)
}
