// Takes one shard's export line by line, and gives a verdict on each.
import type { JsonObject } from '../../base/json.js'
import { attempt, Refusal } from '../../base/refusal.js'
import { type Entry, needsWitness } from '../../evidence/entry.js'
import type { Head } from '../../evidence/export.js'
import type { Finding, Reason } from '../finding.js'
import { bucketOf } from '../spill.js'
import { fileOpening } from './checkpoint-check.js'
import type { ReadAhead } from './entry-chains.js'
import { checkEntry, checkTerms } from './entry-check.js'
import type { Evidence } from './evidence.js'
import { ExportCheck } from './export-check.js'
import { fileOpenWork } from './open-check.js'

export class ExportReader {
  readonly #check: ExportCheck
  readonly #part: number

  constructor(
    private readonly evidence: Evidence,
    private readonly file: string,
    private readonly firstLine: number,
  ) {
    this.#check = new ExportCheck(evidence.trust)
    this.#part = evidence.addPart({ file, export: this.#check })
  }

  opening(line: number, value: JsonObject): Finding {
    const damage = attempt(() => this.#check.open(value))
    if (damage instanceof Refusal) return this.broken(line, 'export', damage)
    const terms = this.#check.opening?.terms
    return { file: this.file, line, kind: 'export', authentic: true, fault: terms && checkTerms(terms, this.evidence) }
  }

  entry(line: number, value: JsonObject, ahead: ReadAhead): Finding {
    const entry = attempt(() => this.#check.entry(value))
    if (entry instanceof Refusal) return this.broken(line, 'line', entry)
    const part = this.#part
    const { type, seq, hash } = entry
    this.evidence.links.add(bucketOf(hash), [hash, part, seq])

    const unknownTerms = this.#unknownTerms(entry)
    const recorded = { part, line, gateway: this.#check.opening?.gateway ?? '', seq, at: Date.parse(entry.at) }
    this.evidence.leaves.add(part, { hash, at: recorded.at, needsWitness: needsWitness(type) })
    const verdict = checkEntry(entry, { evidence: this.evidence, recorded, terms: this.#check.inForce?.terms }, ahead)
    return { file: this.file, line, kind: type, ...verdict, fault: unknownTerms ?? verdict.fault }
  }

  head(line: number, value: JsonObject): Finding {
    const signed = attempt(() => this.#check.readHead(value))
    if (signed instanceof Refusal) return this.broken(line, 'head', signed)
    this.evidence.noteKeys([signed.key])
    const otherOpening = attempt(() => this.#check.checkOpeningAgainst(signed.head))
    if (otherOpening instanceof Refusal) return this.broken(this.firstLine, 'head', otherOpening)
    const otherEntries = attempt(() => this.#check.close(signed.head, signed.key))
    if (otherEntries instanceof Refusal) return this.broken(line, 'head', otherEntries)
    return {
      file: this.file,
      line,
      kind: 'head',
      authentic: true,
      fault: this.#fileOpening(signed.head) ?? this.#check.falsePeriod,
    }
  }

  broken(line: number, kind: string, fault: Reason): Finding {
    this.#check.markBroken()
    return { file: this.file, line, kind, authentic: false, fault, breaksExport: true }
  }

  /**
   * The gateway signed the opening line, so a bad checkpoint or confirmation in it is a false statement, not damage.
   */
  #fileOpening(head: Head): Refusal | undefined {
    const { opening, isIntact, lastOrigin, firstEntryAt } = this.#check
    if (!opening || !isIntact) return undefined
    const position = { part: this.#part, line: this.firstLine }
    const { evidence } = this
    const { gateway, first_seq, since, open, terms } = opening
    const at = Math.min(since ? Date.parse(since) : 0, firstEntryAt ?? Number.POSITIVE_INFINITY)
    // Facts from the opening line sort after the previous export's entries, and before this export's entries.
    const recorded = { ...position, gateway, seq: first_seq - 0.5, at }
    const fault = attempt(() => {
      if (open) fileOpenWork(open, { evidence, recorded, terms: terms?.terms }, head.last_seq + 0.5)
      fileOpening(opening, head, lastOrigin, position, evidence)
    })
    return fault instanceof Refusal ? fault : undefined
  }

  /**
   * Reports missing terms once, and not for each entry that uses them. Reports nothing if a broken line explains it.
   */
  #unknownTerms(entry: Entry): Reason | undefined {
    if ((entry.type !== 'admitted' && entry.type !== 'restamped') || entry.terms === this.#check.inForce?.hash)
      return undefined
    this.#check.inForce = { hash: entry.terms }
    const message = 'The export lacks the settings (terms) under which this was decided. Ask for a new export.'
    return this.#check.isIntact ? { code: 'terms-missing', message } : undefined
  }
}
