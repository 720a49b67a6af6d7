// Reads files of any kind that users save, and hands each record to the check that fits it.

import { decodeText, isObject, type JsonObject, MAX_DEPTH, memberText, parseJson } from '../../base/json.js'
import { attempt, Refusal } from '../../base/refusal.js'
import { signerOf } from '../../chain/chain.js'
import { parseWith } from '../../chain/schema.js'
import { isValidAt, type Trust } from '../../chain/trust.js'
import { countSigned, verifyChain } from '../../chain/verify.js'
import { type Decoded, decode, MAX_ENCODED_BYTES, readTrail, signed, tooLarge } from '../../envelope/decode.js'
import { type Trail, wireText } from '../../envelope/message.js'
import { type CheckedLine, firstChainIn, LedgerAudit } from '../../evidence/audit.js'
import { type Proof, proofSchema } from '../../evidence/export.js'
import { verifyProof } from '../../evidence/proof.js'
import { SignatureThread } from '../../node/signature-thread.js'
import { loosensParent } from '../../sovereignty/policy.js'
import { Casebook } from './casebook.js'
import { type Coverage, coverageOf } from './coverage.js'
import type { Finding, Subject } from './finding.js'
import { reconcile } from './reconcile.js'
import { type RawRecord, records } from './records.js'

/** A Myelin proof can be checked only with its content, so this much of the Myelin envelopes given is kept for that. */
const MYELIN_CONTENT_BYTES = 32 * 1_048_576

const WORTH_HANDING_OVER = 32

type Verdict = Omit<Finding, 'file' | 'line'>

interface Parsed {
  line: number
  text: string
  record: JsonObject
  unreadable?: Refusal
  signed?: number
}

/** Where the reading of one file stands. */
interface Reading {
  file: string
  /** Its index in the casebook's parts, for what is not in a ledger. */
  part: number
  line: number
  ledger?: { audit: LedgerAudit; part: number }
  hasLedger: boolean
  skippedLine?: number
  checked: number
}

export class Auditor {
  readonly book = new Casebook()
  /** Known after `finish`. */
  coverage: Coverage[] = []
  /** Myelin entries, whose signatures cover a payload that no ledger holds. */
  uncheckable = 0
  readonly #thread = new SignatureThread()
  readonly #proofs: { reading: Reading; line: number; proof: Proof }[] = []
  readonly #myelinContents = new Map<string, string>()
  #myelinBytes = 0
  #envelopes = 0

  constructor(
    private readonly trust: Trust,
    private readonly report: (finding: Finding) => void,
    private readonly recipient?: string,
  ) {}

  /** Returns how many records it found to check. */
  async read(file: string, chunks: AsyncIterable<Buffer>, protobuf = false): Promise<number> {
    const reading: Reading = { file, part: this.book.parts.push({ file }) - 1, line: 1, hasLedger: false, checked: 0 }
    if (protobuf) await this.#readProtobuf(reading, chunks)
    else await this.#readRecords(reading, chunks)
    this.#endLedger(reading)
    if (reading.hasLedger && reading.skippedLine !== undefined)
      this.#emit({ ...reading, line: reading.skippedLine }, refused('line', strayLine()))
    return reading.checked
  }

  /** Checks what had to wait for every file: proofs against envelopes, and ledgers against each other. */
  finish(): void {
    this.coverage = coverageOf(this.book.parts)
    for (const finding of reconcile(this.book, this.coverage)) this.report(finding)
    for (const { reading, line, proof } of this.#proofs) {
      const verdict = attempt(() => this.#checkProof({ ...reading, line }, proof))
      this.#emit({ ...reading, line }, verdict instanceof Refusal ? refused('proof', verdict) : verdict)
    }
  }

  async close(): Promise<void> {
    this.book.close()
    await this.#thread.stop()
  }

  async #readProtobuf(reading: Reading, chunks: AsyncIterable<Buffer>): Promise<void> {
    let bytes = Buffer.alloc(0)
    for await (const chunk of chunks) {
      bytes = Buffer.concat([bytes, chunk])
      if (bytes.length > MAX_ENCODED_BYTES.protobuf)
        return this.#emit(reading, refused('envelope', tooLarge(MAX_ENCODED_BYTES.protobuf)))
    }
    if (bytes.length > 0) this.#checkEnvelope(reading, () => decode(bytes, 'protobuf', this.trust))
  }

  /** One batch's signatures are checked on another core while the batch before it is judged here. */
  async #readRecords(reading: Reading, chunks: AsyncIterable<Buffer>): Promise<void> {
    let ahead: Promise<Parsed[]> | Parsed[] = []
    for await (const batch of records(chunks)) {
      const due = ahead
      const parsed = batch.map(parse)
      const isWorthIt = parsed.filter(({ record }) => 'seq' in record).length >= WORTH_HANDING_OVER
      ahead = isWorthIt ? this.#withSignatures(parsed) : []
      for (const each of [...(await due), ...(isWorthIt ? [] : parsed)]) this.#readRecord(reading, each)
    }
    for (const each of await ahead) this.#readRecord(reading, each)
  }

  async #withSignatures(parsed: Parsed[]): Promise<Parsed[]> {
    const counts = await countSigned(
      parsed.map(({ record }) => firstChainIn(record)),
      this.trust,
      (checks) => this.#thread.check(checks),
    )
    return parsed.map((each, index) => ({ ...each, signed: counts[index] }))
  }

  #readRecord(reading: Reading, parsed: Parsed): void {
    reading.line = parsed.line
    const unreadable = parsed.unreadable ?? attempt(() => this.#dispatch(reading, parsed))
    if (!(unreadable instanceof Refusal)) return
    reading.ledger?.audit.damaged()
    this.#emit(reading, refused('line', unreadable))
  }

  #dispatch(reading: Reading, { text, record, signed: count }: Parsed): void {
    const type = 'meta' in record || 'source' in record ? undefined : record.type
    if (type === 'export' || type === 'head' || 'seq' in record) this.#checkLedgerLine(reading, record, count)
    else if (reading.ledger) throw strayLine()
    else if (type === 'proof') {
      this.#proofs.push({ reading, line: reading.line, proof: parseWith(proofSchema, record) })
      reading.checked++
    } else if (type === 'envelope')
      this.#checkEnvelope(reading, () => decode(memberText(text, 'envelope') ?? '', 'json', this.trust))
    else if (typeof type === 'string' && !('payload' in record || 'signed_by' in record))
      reading.skippedLine ??= reading.line
    else this.#checkEnvelope(reading, () => decode(text, 'json', this.trust))
  }

  #checkEnvelope(reading: Reading, read: () => Decoded): void {
    this.#envelopes++
    const message = attempt(() => signed(read()))
    if (message instanceof Refusal) {
      this.#emit(reading, refused('envelope', message))
      return
    }
    const { authentic, fault } = verifyChain(message, this.trust)
    if (message.format === 'myelin' && authentic && this.#myelinBytes < MYELIN_CONTENT_BYTES) {
      const content = message.contentText()
      this.#myelinContents.set(message.digest, content)
      this.#myelinBytes += content.length
    }
    this.#emit(reading, this.#conclude(reading, message, { kind: 'envelope', authentic, fault }))
  }

  #checkProof(reading: Reading, proof: Proof): Verdict {
    const stated = readTrail(proof, proof.signed_by)
    const content = this.#myelinContents.get(proof.digest)
    const given =
      this.book.sql.all("SELECT 1 FROM arrivals WHERE digest = ? AND +kind = 'envelope'", proof.digest).length > 0
    if (this.#envelopes > 0 && !given)
      throw new Refusal(
        'content-mismatch',
        `None of the envelopes given is the one that this proves (${proof.digest}). Give the matching pair.`,
      )
    if (proof.format === 'myelin' && !content)
      throw new Refusal(
        'content-needed',
        'Myelin stamps sign the payload itself. Give the saved envelope together with its proof.',
      )
    const trail = content ? signed(decode(wireText(content, stated.stampTexts.join(',')), 'json', this.trust)) : stated
    const { authentic, fault } = verifyProof(trail, proof.receipt, this.trust)
    return this.#conclude(reading, trail, {
      kind: 'proof',
      authentic,
      fault,
      confirms: { receipt_by: proof.receipt?.by, content: given },
    })
  }

  #conclude({ part, line }: Reading, trail: Trail, verdict: Verdict): Verdict {
    const about = this.#subject(trail)
    const parent = trail.derivedFrom ? this.book.policyOf(trail.derivedFrom) : undefined
    verdict.fault ??= parent && loosensParent(trail.policy, parent)
    const to = trail.hops.at(-1)?.to ?? verdict.confirms?.receipt_by
    if (this.recipient !== undefined && to !== this.recipient)
      verdict.fault ??= new Refusal(
        'wrong-recipient',
        `The last stamp hands it to ${to ?? 'nobody by name'}, not to ${this.recipient}. Get the copy that was sent there.`,
        {
          stamp: trail.hops.length - 1,
        },
      )
    const locations = about.hops.map(({ location }) => location)
    this.book.noteSaved(part, line, verdict.kind, { trail, locations }, Boolean(verdict.fault))
    return { ...verdict, about }
  }

  #checkLedgerLine(reading: Reading, record: JsonObject, alreadySigned?: number): void {
    if (record.type === 'export') this.#endLedger(reading)
    if (!reading.ledger) {
      const audit = new LedgerAudit(this.trust)
      reading.ledger = { audit, part: this.book.parts.push({ file: reading.file, ledger: audit }) - 1 }
      reading.hasLedger = true
    }
    const { audit, part } = reading.ledger
    let checked: CheckedLine
    if (record.type === 'export') checked = audit.open(record)
    else if (record.type === 'head') {
      checked = audit.close(record)
      reading.ledger = undefined
    } else checked = audit.entry(record, alreadySigned)
    this.book.noteEntry(part, reading.line, checked)

    const { authentic, fault, notice, chains, entry } = checked
    const trail = (chains.find((chain) => chain.fault) ?? chains[0])?.trail
    if (trail && !trail.signedBytes) this.uncheckable++
    const kind = entry?.type ?? (record.type === 'export' || record.type === 'head' ? record.type : 'line')
    this.#emit(reading, { kind, authentic, fault, notice, about: trail && this.#subject(trail) })
  }

  #endLedger(reading: Reading): void {
    if (!reading.ledger) return
    reading.ledger = undefined
    this.#emit(
      reading,
      refused(
        'head',
        new Refusal(
          'head-missing',
          'The export has no signed head, so its end has been cut off. Get the whole export.',
        ),
      ),
    )
  }

  /** Where a stamp states no location, its signer's key does. */
  #subject({ digest, messageId, topic, policy, hops }: Trail): Subject {
    const placed = hops.map((hop) =>
      hop.location
        ? hop
        : { ...hop, location: this.trust.keys(signerOf(hop)).find((key) => isValidAt(key, hop.at))?.location },
    )
    return { digest, messageId, topic, policy, hops: placed.slice(0, 17) }
  }

  #emit(reading: Reading, verdict: Verdict): void {
    reading.checked++
    this.report({ file: reading.file, line: reading.line, ...verdict })
  }
}

function parse({ line, bytes }: RawRecord): Parsed {
  const read = attempt(() => {
    if (bytes instanceof Refusal) throw bytes
    const text = decodeText(bytes)
    // A frame is one level deeper than the envelope in it.
    const { value } = parseJson(text, MAX_DEPTH + 1)
    return { line, text, record: isObject(value) ? value : {} }
  })
  return read instanceof Refusal ? { line, text: '', record: {}, unreadable: read } : read
}

function refused(kind: string, fault: Refusal): Verdict {
  return { kind, authentic: false, fault }
}

function strayLine(): Refusal {
  return new Refusal('ledger-broken', 'This line is no part of a ledger export: it was added. Get the original export.')
}
