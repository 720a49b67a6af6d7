// One run of verify-chain: audit the files, print the findings and answers, and write what was asked for.

import { createWriteStream, statSync, writeFileSync } from 'node:fs'
import { resolve } from 'node:path'
import { pipeline } from 'node:stream/promises'
import { callsInWords, openPoints } from '../audit/answers.js'
import {
  EVERY_QUESTION,
  type Finding,
  fileAndLine,
  QUESTIONS,
  type Question,
  type SigningKey,
} from '../audit/finding.js'
import { hasEnd, periodInWords } from '../audit/period.js'
import { rowsCsv } from '../audit/rows.js'
import type { Selection } from '../audit/selection.js'
import { recordCsv } from '../audit/summary/processing.js'
import { witnessingInBrief } from '../audit/witnessed.js'
import { visible } from '../audit/words.js'
import { sum } from '../base/collections.js'
import { Refusal } from '../base/refusal.js'
import { isoTime, isoTimeIfAny } from '../base/time.js'
import { fingerprint } from '../chain/fingerprint.js'
import type { Confirmation } from '../evidence/erasure.js'
import { type Audit, audit } from '../node/audit.js'
import { fileError, inFile } from '../node/files.js'
import { readDocumentFile } from '../node/signed-files.js'
import { Progress } from './progress.js'
import { plural, policyLine, print, printError, trailLines } from './terminal.js'
import { checkpointAsJson, checkpointLines, witnessedAsJson } from './witness-lines.js'

const NOTICES_PRINTED = 10
const OPENED_NOTHING =
  '--age-key opened nothing, so no content is confirmed by it. It needs saved envelopes that are sealed for that key: ledgers and proofs hold none.'
const UNFINISHED =
  '<!doctype html><title>No report</title><h1>There is no report</h1><p>The last audit has not finished, or could not run.</p>\n'
const LISTED_KINDS = ['envelope', 'proof', 'checkpoint', 'file']
const IN_BRIEF: Record<Question, string> = { stayed: 'Stayed in place', arrived: 'Arrived', erased: 'Erased on time' }
const EXIT_CODES = { passed: 0, failed: 1, incomplete: 3 }

export interface CheckOptions extends Selection {
  /** Absent if the directory alone gives the roots. */
  keys?: string
  directory?: string
  json?: boolean
  quiet?: boolean
  strict?: boolean
  protobuf?: boolean
  recipient?: string
  /** Files of age keys. */
  ageKey?: string[]
  witnesses?: string[]
  payloads?: string[]
  report?: string
  record?: string
  /** A file, or `-` for standard output. */
  csv?: string
}

/** Returns the exit code. */
export async function checkFiles(files: string[], options: CheckOptions): Promise<number> {
  const { keys, json, quiet, strict, report, record, csv, ageKey, ...passedOn } = options
  const sizes = [...files, ...(options.payloads ?? [])].map((file) =>
    file === '-' ? Number.NaN : inFile(file, () => statSync(file).size),
  )
  const progress = new Progress('Checking', sum(sizes))
  const inform = csv === '-' ? printError : print
  const format = json ? jsonLines : textLines(quiet)
  let hasOpened = false
  if (options.directory) {
    const { id: name, version, root } = readDocumentFile(options.directory)
    printError(`The roots are from version ${version} of ${name}. Its fingerprint is ${fingerprint({ name, root })}.`)
  }

  const result = await audit({
    ...passedOn,
    cards: keys ?? [],
    ageKey: ageKey?.flatMap((await import('../node/folder.js')).ageKeysIn),
    files: files.map((file) => (file === '-' ? { name: file, stream: process.stdin } : file)),
    onBytes: (count) => progress.advance(count),
    onFinding(finding) {
      hasOpened ||= finding.sealed?.opened === true
      const lines = format(finding)
      if (lines.length === 0) return
      progress.clear()
      inform(...lines)
    },
  }).finally(() => progress.clear())

  try {
    if (ageKey && !hasOpened) printError(OPENED_NOTHING)
    const isStrictFailure = Boolean(strict) && Object.values(result.answers).some(({ answer }) => answer !== 'yes')
    const hasAnswers = result.ledgers.length > 0 || isStrictFailure
    if (json) inform(...(hasAnswers ? [answersAsJson(result)] : []))
    else
      inform(
        ...closingNotes(result, quiet),
        ...(hasAnswers ? ['', ...summaryLines(result)] : []),
        lastLine(result, isStrictFailure, hasAnswers),
      )
    await writeOutputs(result, options)
    return isStrictFailure ? 1 : EXIT_CODES[result.status]
  } finally {
    result.close()
  }
}

/** Overwrites the files of an earlier run, so that nobody takes them for the result if this run fails. */
export function clearOutputs({ report, record, csv }: CheckOptions, inputs: string[]): void {
  const outputs = [report, record, csv].flatMap((file) => (file && file !== '-' ? resolve(file) : []))
  const twice = outputs.find(
    (file, index) => outputs.indexOf(file) < index || inputs.some((input) => resolve(input) === file),
  )
  if (twice) throw new Refusal('invalid-field', `${twice} is named twice. Give each output a file of its own.`)
  for (const file of outputs)
    inFile(file, () => {
      if (statSync(file, { throwIfNoEntry: false })?.isFile())
        writeFileSync(file, report && file === resolve(report) ? UNFINISHED : '')
    })
}

/** The report comes last, so that it exists only if everything else was written. */
async function writeOutputs(result: Audit, { report, record, csv }: CheckOptions): Promise<void> {
  if (csv) await write(csv, rowsCsv(result.rows()))
  const rows = record && result.record()
  if (rows) await write(record, recordCsv(rows))
  else if (record) printError('There is no record of processing, because the evidence cannot be relied on.')
  if (report) await write(report, result.reportChunks())
}

async function write(file: string, chunks: Iterable<string>): Promise<void> {
  if (file === '-') return pipeline(chunks, process.stdout, { end: false })
  await pipeline(chunks, createWriteStream(file)).catch((error: unknown) => Promise.reject(fileError(file, error)))
  printError(`Wrote ${file}`)
}

/** A ledger has too many valid lines to list. Its shortfalls are printed with the answers instead. */
function textLines(quiet = false): (finding: Finding) => string[] {
  let notices = 0
  return (finding) => {
    const { fault, notice, kind } = finding
    const isWorthIt =
      fault || lackOf(finding) || (!quiet && (notice ? ++notices <= NOTICES_PRINTED : LISTED_KINDS.includes(kind)))
    return isWorthIt ? linesOf(finding) : []
  }
}

function lackOf({ kind, shortfall }: Finding): Finding['shortfall'] {
  return kind === 'proof' ? shortfall : undefined
}

function linesOf(finding: Finding): string[] {
  const { fault, notice, about, confirms, sealed, checkpoint } = finding
  const reason = fault ?? notice ?? lackOf(finding)
  const mark = fault ? 'FAIL' : reason ? 'note' : 'ok  '
  const lines = [
    `${mark} ${fileAndLine(finding)}${about ? `  ${visible(about.topic)}  ${visible(about.messageId)}` : ''}`,
  ]
  if (about && !notice) lines.push(`    ${policyLine(about.policy)}`, ...trailLines(about.hops, fault?.stamp))
  if (finding.keys && !fault && LISTED_KINDS.includes(finding.kind))
    lines.push(`    Keys: ${finding.keys.map(keyInWords).join(', ')}.`)
  if (confirms && !fault) {
    lines.push(
      confirms.receipt_by
        ? `    ${confirms.receipt_by} signed a receipt for it.`
        : '    It has no receipt, so it does not show that the last holder got it.',
    )
    if (confirms.content) lines.push('    The envelope given has this very content.')
    lines.push(...(confirms.confirmations ?? []).flatMap(confirmationLines))
  }
  if (finding.payloadOf)
    lines.push(
      `    Its ${plural(finding.payloadOf.bytes, 'byte')} are the payload of the envelope ${finding.payloadOf.digest}.`,
    )
  if (finding.subjectErasure) lines.push(...subjectErasureLines(finding.subjectErasure))
  if (checkpoint && !fault) lines.push(...checkpointLines(checkpoint))
  if (sealed)
    lines.push(
      sealed.opened
        ? `    It opens, and was sealed for this very envelope: ${plural(sealed.bytes, 'byte')} of ${sealed.payload_type}, SHA-256 ${sealed.sha256}.`
        : '    Its content is sealed, and was not opened. Give --age-key to confirm it, and for a file also --file.',
    )
  return reason ? [...lines, `    ${reason.code}: ${reason.message}`] : lines
}

function keyInWords({ owner, id }: SigningKey): string {
  return `${id} of ${owner}`
}

function confirmationLines({ by, location, erased_at, onward }: Confirmation): string[] {
  const after = (peers: string[], words: string): string[] =>
    peers.map((peer) => `      It reports that ${peer} ${words}.`)
  return [
    `    ${by} (${location}) signed that it has not held this content since ${erased_at}.`,
    ...after(onward.confirmed, 'has confirmed too'),
    ...after(onward.pending, 'has not confirmed yet'),
    ...after(onward.unable, 'cannot confirm'),
  ]
}

function subjectErasureLines(erasure: NonNullable<Finding['subjectErasure']>): string[] {
  const { request_id, by, published_until, data_subject, confirmations } = erasure
  return [
    `    In request ${request_id}, ${by} asked to erase what was published about a data subject until ${published_until}.`,
    data_subject
      ? `    The request is about ${data_subject}.`
      : '    The proof does not disclose whom the request is about.',
    ...confirmations.flatMap(confirmationLines),
    '    Hubs sign nothing, so the proof does not speak for them.',
  ]
}

function jsonLines(finding: Finding): string[] {
  const { file, line, kind, authentic, fault, notice, shortfall, about, confirms, sealed, keys } = finding
  const subject = about && { digest: about.digest, message_id: about.messageId, topic: about.topic }
  const reason = fault ?? { notice: notice?.code, shortfall: shortfall?.code, message: (notice ?? shortfall)?.message }
  const shown = {
    ...subject,
    ...confirms,
    ...finding.payloadOf,
    ...finding.subjectErasure,
    keys,
    sealed,
    checkpoint: finding.checkpoint && checkpointAsJson(finding.checkpoint),
  }
  return [JSON.stringify({ ok: !fault, authentic, ...reason, kind, file, line, ...shown })]
}

function answersAsJson({ status, answers, period, calls, sealed, erasures, witnessed, keys }: Audit): string {
  const [since, until] = [period.since, period.until].map((time) => (Number.isFinite(time) ? isoTime(time) : undefined))
  return JSON.stringify({
    ok: true,
    authentic: true,
    kind: 'answers',
    status,
    since,
    until,
    ...answers,
    calls,
    sealed,
    erasures,
    witnessed: witnessed.map(witnessedAsJson),
    keys: keys.map(({ revokedAt, ...key }) => ({ ...key, revoked_at: isoTimeIfAny(revokedAt) })),
  })
}

function closingNotes({ counts, ledgers, keys }: Audit, quiet = false): string[] {
  const { notices, uncheckable } = counts
  return [
    !quiet &&
      notices > NOTICES_PRINTED &&
      `${plural(notices - NOTICES_PRINTED, 'more note is', 'more notes are')} in --json.`,
    uncheckable > 0 &&
      `The signatures in ${plural(uncheckable, 'Myelin entry', 'Myelin entries')} cannot be checked without the content.`,
    ledgers.length > 0 && keys.length > 0 && `Keys that signed: ${keys.map(keyInWords).join(', ')}.`,
  ].filter((line) => line !== false)
}

/** The summary is for a reader who is not an engineer, as the report's first screen is. */
function summaryLines({ answers, ledgers, period, witnessed, calls, counts }: Audit): string[] {
  return [
    ledgers.length > 0 && `Audit of ${ledgers.join(', ')}${hasEnd(period) ? `, ${periodInWords(period)}` : ''}.`,
    ...(counts.failures > 0 ? [] : witnessingInBrief(witnessed, period)),
    callsInWords(calls),
    ...EVERY_QUESTION.map(
      (question) => `${QUESTIONS[question]} ${answers[question].headline}. ${answers[question].text}`,
    ),
    ...openPoints(answers).map((each) => `To do: ${each}`),
  ].filter((line) => line !== false)
}

/** The last line says OK only if no check failed and every answer is yes. */
function lastLine({ status, counts, answers }: Audit, isStrictFailure: boolean, hasAnswers: boolean): string {
  const records = plural(counts.records, 'record')
  const given = hasAnswers ? EVERY_QUESTION.map((question) => answers[question].answer) : []
  let verdict = `OK: ${records} checked.`
  if (status === 'failed') verdict = `FAILED: ${plural(counts.failures, 'finding')} in ${records}.`
  else if (isStrictFailure) verdict = `FAILED: --strict requires a yes to all three questions. ${records} checked.`
  else if (status === 'incomplete') verdict = `INCOMPLETE: ${records} checked, but the evidence falls short.`
  else if (given.includes('no')) verdict = `NO: ${records} checked, and the evidence is genuine.`
  else if (given.includes('not-shown')) verdict = `NOT SHOWN: ${records} checked, and the evidence is genuine.`
  const briefs = EVERY_QUESTION.map((question) => `${IN_BRIEF[question]}: ${answers[question].headline}.`)
  const caveats = Object.values(answers).flatMap(({ caveat }) => caveat ?? [])
  return [verdict, ...(hasAnswers ? [...briefs, ...caveats] : [])].join(' ')
}
