// Reads files of any kind that users save, and hands each record to the check that fits it.

import { decodeText, isObject, type JsonObject, MAX_DEPTH, memberText, parseJson } from '../../base/json.js'
import { attempt, Refusal } from '../../base/refusal.js'
import { parseWith } from '../../chain/schema.js'
import { type CheckSignatures, countSigned } from '../../chain/verify.js'
import { type Decoded, decode, MAX_ENCODED_BYTES, tooLarge } from '../../envelope/decode.js'
import { subjectProofSchema } from '../../evidence/erasure.js'
import type { Proof } from '../../evidence/export.js'
import { readProof } from '../../evidence/proof.js'
import type { Finding, Reason, Verdict } from '../finding.js'
import type { Position } from '../spill.js'
import { checkNote } from './checkpoint-check.js'
import { firstChainIn, type ReadAhead } from './entry-chains.js'
import type { Evidence } from './evidence.js'
import { broken, noOpening } from './export-check.js'
import { ExportReader } from './export-reader.js'
import { type RawRecord, records } from './records.js'
import { SavedCheck, type SavedOptions } from './saved-check.js'
import { checkSubjectProof } from './subject-proof.js'

/** With fewer entries than this, it is quicker to check a batch's signatures here than on another core. */
const MIN_PARALLEL_BATCH = 32

interface Parsed extends ReadAhead {
  line: number
  text: string
  record: JsonObject
  unreadable?: Refusal
  isNote?: boolean
}

/** The progress through one file. */
interface Cursor extends Position {
  file: string
  /** The export that has been opened and not yet closed. */
  export?: ExportReader
  hasExport?: boolean
  /** The first frame that holds no envelope. */
  skippedLine?: number
  /** Where the latest series of bad or skipped lines outside an export began. It may be a damaged opening line. */
  badSince?: number
  checked: number
}

export class Reader {
  readonly #saved: SavedCheck
  readonly #proofs: (Position & { proof: Proof })[] = []

  constructor(
    private readonly evidence: Evidence,
    private readonly checkSignatures: CheckSignatures,
    private readonly onFinding: (finding: Finding) => void,
    options: SavedOptions = {},
  ) {
    this.#saved = new SavedCheck(evidence, options)
  }

  /** Returns how many records it found to check. Throws if the file cannot be read at all. */
  async read(file: string, chunks: AsyncIterable<Buffer>, isProtobuf = false): Promise<number> {
    const cursor: Cursor = { file, part: this.evidence.addPart({ file }), line: 1, checked: 0 }
    if (isProtobuf) await this.#readProtobuf(cursor, chunks)
    else await this.#readRecords(cursor, chunks)
    this.#abandonExport(cursor)
    if (cursor.hasExport && cursor.skippedLine !== undefined)
      this.#refuse({ ...cursor, line: cursor.skippedLine }, 'line', strayLine())
    return cursor.checked
  }

  /** A proof's envelope may be in any file, so proofs come last. */
  checkProofs(): void {
    for (const { proof, ...position } of this.#proofs) {
      const verdict = this.#saved.proof(position, proof)
      const [file, keys] = [this.evidence.fileOf(position), this.evidence.takeKeys()]
      this.onFinding({ file, line: position.line, kind: 'proof', ...verdict, keys })
    }
  }

  async checkPayloads(): Promise<void> {
    for await (const [file, verdict] of this.#saved.payloads.verdicts())
      this.onFinding({ file, kind: 'file', ...verdict })
  }

  async #readProtobuf(cursor: Cursor, chunks: AsyncIterable<Buffer>): Promise<void> {
    let bytes = Buffer.alloc(0)
    for await (const chunk of chunks) {
      bytes = Buffer.concat([bytes, chunk])
      if (bytes.length > MAX_ENCODED_BYTES.protobuf)
        return this.#refuse(cursor, 'envelope', tooLarge(MAX_ENCODED_BYTES.protobuf))
    }
    if (bytes.length > 0) await this.#readEnvelope(cursor, () => decode(bytes, 'protobuf', this.evidence.trust))
  }

  /** One batch's signatures are checked on another core while the batch before it is judged here. */
  async #readRecords(cursor: Cursor, chunks: AsyncIterable<Buffer>): Promise<void> {
    let ahead: Promise<Parsed[]> | Parsed[] = []
    for await (const batch of records(chunks)) {
      const due = ahead
      const parsed = batch.map(parse)
      const isParallel = parsed.filter(({ record }) => 'seq' in record).length >= MIN_PARALLEL_BATCH
      ahead = isParallel ? this.#withSignatures(parsed) : []
      await this.#readBatch(cursor, [...(await due), ...(isParallel ? [] : parsed)])
    }
    await this.#readBatch(cursor, await ahead)
  }

  /** Awaits only where a sealed envelope is being opened. All other records are checked synchronously. */
  async #readBatch(cursor: Cursor, batch: Parsed[]): Promise<void> {
    for (const each of batch) {
      const opening = this.#readRecord(cursor, each)
      if (opening) await opening
    }
  }

  async #withSignatures(batch: Parsed[]): Promise<Parsed[]> {
    const trails = batch.map(({ record }) => firstChainIn(record))
    const counts = await countSigned(trails, this.evidence.trust, this.checkSignatures)
    return batch.map((parsed, index) => Object.assign(parsed, { trail: trails[index], signed: counts[index] }))
  }

  #readRecord(cursor: Cursor, parsed: Parsed): Promise<void> | undefined {
    const { line, text, record, unreadable } = parsed
    const { trust } = this.evidence
    const type = 'meta' in record || 'source' in record ? undefined : record.type
    cursor.line = line
    if (cursor.checked === 0 && isCard(record))
      throw new Refusal('file-unreadable', 'It is a card, not evidence. Put it in the folder of cards.')
    if (unreadable) this.#refuse(cursor, 'line', unreadable)
    else if (parsed.isNote)
      this.#emit(cursor, { file: cursor.file, line, kind: 'checkpoint', ...checkNote(text, cursor, this.evidence) })
    else if (type === 'export' || type === 'head' || 'seq' in record) this.#readLedgerLine(cursor, parsed)
    else if (cursor.export) this.#refuse(cursor, 'line', strayLine())
    else if (type === 'proof') this.#readProof(cursor, record)
    else if (type === 'subject-proof') this.#readSubjectProof(cursor, record)
    else if (type === 'envelope')
      return this.#readEnvelope(cursor, () => decode(memberText(text, 'envelope') ?? '', 'json', trust))
    else if (typeof type === 'string' && !('payload' in record || 'signed_by' in record)) {
      cursor.skippedLine ??= line
      cursor.badSince ??= line
    } else return this.#readEnvelope(cursor, () => decode(text, 'json', trust))
    return undefined
  }

  #readLedgerLine(cursor: Cursor, parsed: Parsed): void {
    const { line, record } = parsed
    if (record.type === 'export') this.#abandonExport(cursor)
    const badSince = cursor.export || record.type === 'export' ? undefined : cursor.badSince
    const reader = cursor.export ?? new ExportReader(this.evidence, cursor.file, badSince ?? line)
    if (badSince) this.onFinding(reader.broken(badSince, 'export', noOpening()))
    if (badSince === cursor.skippedLine) cursor.skippedLine = undefined
    cursor.export = record.type === 'head' ? undefined : reader
    cursor.hasExport = true
    if (record.type === 'export') this.#emit(cursor, reader.opening(line, record))
    else if (record.type === 'head') this.#emit(cursor, reader.head(line, record))
    else this.#emit(cursor, reader.entry(line, record, parsed))
  }

  #readEnvelope(cursor: Cursor, read: () => Decoded): Promise<void> | undefined {
    const { file, part, line } = cursor
    const emit = (verdict: Verdict): undefined => void this.#emit(cursor, { file, line, kind: 'envelope', ...verdict })
    const checked = this.#saved.envelope({ part, line }, read)
    return checked instanceof Promise ? checked.then(emit) : emit(checked)
  }

  #readProof(cursor: Cursor, record: JsonObject): void {
    const proof = attempt(() => readProof(record))
    if (proof instanceof Refusal) this.#refuse(cursor, 'line', proof)
    else {
      this.#proofs.push({ part: cursor.part, line: cursor.line, proof })
      cursor.checked++
    }
  }

  #readSubjectProof(cursor: Cursor, record: JsonObject): void {
    const { file, line } = cursor
    const proof = attempt(() => parseWith(subjectProofSchema, record))
    if (proof instanceof Refusal) this.#refuse(cursor, 'line', proof)
    else this.#emit(cursor, { file, line, kind: 'proof', ...checkSubjectProof(proof, this.evidence) })
  }

  #abandonExport(cursor: Cursor): void {
    const message = 'The export has no signed head, so its end has been cut off. Get the whole export.'
    if (cursor.export) this.#refuse(cursor, 'head', { code: 'head-missing', message })
    cursor.export = undefined
  }

  #refuse(cursor: Cursor, kind: string, fault: Reason): void {
    const { file, line } = cursor
    this.#emit(cursor, cursor.export?.broken(line, kind, fault) ?? { file, line, kind, authentic: false, fault })
  }

  #emit(cursor: Cursor, finding: Finding): void {
    cursor.checked++
    cursor.badSince = finding.fault && !cursor.export ? (cursor.badSince ?? cursor.line) : undefined
    finding.keys = this.evidence.takeKeys()
    this.onFinding(finding)
  }
}

function parse({ line, bytes, isNote }: RawRecord): Parsed {
  const read = attempt(() => {
    if (bytes instanceof Refusal) throw bytes
    const text = decodeText(bytes)
    if (isNote) return { line, text, record: {}, isNote }
    // A frame is one level deeper than the envelope in it.
    const { value } = parseJson(text, MAX_DEPTH + 1)
    return { line, text, record: isObject(value) ? value : {} }
  })
  return read instanceof Refusal ? { line, text: '', record: {}, unreadable: read } : read
}

function isCard({ id, keys }: JsonObject): boolean {
  return typeof id === 'string' && Array.isArray(keys) && isObject(keys[0]) && 'public_key' in keys[0]
}

function strayLine(): Refusal {
  return broken('This line does not belong in a ledger export: it was added.')
}
