// The audit on Node, which gives it files, a scratch database and a second core.

import { createHash } from 'node:crypto'
import { createReadStream, mkdtempSync, rmSync, statSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { type Conclusion, runAudit, type Tools } from '../audit/audit.js'
import type { Finding } from '../audit/finding.js'
import type { WitnessKey } from '../audit/read/evidence.js'
import type { SavedPayload } from '../audit/read/payload-check.js'
import type { SavedOptions } from '../audit/read/saved-check.js'
import type { CardFile } from '../audit/report/sources.js'
import type { Selection } from '../audit/selection.js'
import type { Chunks } from '../base/bytes.js'
import { invalidField, Refusal, refuseUnknown } from '../base/refusal.js'
import { readCard } from '../chain/cards.js'
import { directoryIn } from '../chain/directory.js'
import { checkDocument, type SignedDocument } from '../chain/document.js'
import { fingerprint } from '../chain/fingerprint.js'
import { Trust } from '../chain/trust.js'
import { isPattern, NOT_A_PATTERN } from '../envelope/topic.js'
import { readWitnessKey } from '../evidence/note.js'
import { isResidency, notAResidency, tidyResidency } from '../sovereignty/residency.js'
import { type AuditFile, inputOf } from './audit-input.js'
import { withCarriedCards } from './audit-trust.js'
import { CARD_FILES, cardsIn, loadCards } from './cards.js'
import { fileError, inFile, listFiles } from './files.js'
import { SignatureThread } from './signature-thread.js'
import { readDocumentFile } from './signed-files.js'
import { Sqlite } from './sqlite.js'

export interface AuditOptions {
  /** A folder of cards, or the cards themselves. */
  cards: string | Trust | unknown[]
  /** The file of a federation's directory, whose roots count for the members that have no card in `cards`. */
  directory?: string
  /** Exports, envelopes, proofs and checkpoints, in any form that `verify-chain` reads. */
  files: AuditFile[]
  /** The paths of saved payloads. Each must have the bytes of one of the envelopes among `files`. */
  payloads?: string[]
  /** These four select what the answers, rows and report count, and never what is checked. `until` is excluded. */
  since?: Date | number
  until?: Date | number
  residency?: string
  topic?: string[]
  /** Requires that each saved envelope's last stamp is addressed to this identity. */
  recipient?: string
  /** The text of one or more age key files. Each sealed envelope among the files must then open. */
  ageKey?: string | string[]
  /** The C2SP verifier keys of public witnesses whose cosignatures are to count. A partner's key is on its card. */
  witnesses?: string[]
  /** Reads protobuf, whatever a file is called. */
  protobuf?: boolean
  /** Called with each finding as it is made, including findings on valid records. */
  onFinding?(finding: Finding): void
  /** Called with the length of each chunk that has been read. */
  onBytes?(count: number): void
}

export interface Audit extends Conclusion {
  /** Deletes the temporary database, from which `findings`, `rows` and the report read. */
  close(): void
}

export const NOT_A_WITNESS_KEY = 'must be the whole NAME+ID+KEY that a witness publishes for its Ed25519 cosignatures.'

const OPTIONS =
  'cards directory files payloads since until residency topic recipient ageKey witnesses protobuf onFinding onBytes'.split(
    ' ',
  )

/** Audits offline, as `verify-chain` does. Throws a `Refusal` if it cannot run, or if a file cannot be read at all. */
export async function audit(options: AuditOptions): Promise<Audit> {
  refuseUnknown(options, OPTIONS, 'the options')
  const { cards, files, recipient, ageKey, protobuf, onFinding, onBytes } = options
  if (!Array.isArray(files) || files.length === 0) throw invalidField('files', 'must list at least one path or stream.')
  const [selection, witnesses] = [selectionOf(options), witnessKeysOf(options.witnesses)]
  const directory = options.directory === undefined ? undefined : directoryFile(options.directory)
  const { trust, files: unread } = await withCarriedCards(trustOf(cards, Boolean(directory)), files, directory)
  const request = {
    ...selection,
    trust,
    witnesses,
    cardFiles: [
      ...(typeof cards === 'string' ? bundlesIn(cards) : []),
      ...(directory
        ? [{ name: String(options.directory), fingerprint: fingerprint({ name: directory.id, root: directory.root }) }]
        : []),
    ],
    inputs: unread.map((file) => inputOf(file, protobuf, onBytes)),
    recipient,
    payloads: options.payloads?.map((file) => payloadIn(file, onBytes)),
    ...(ageKey !== undefined && (await openersFor([ageKey].flat().join('\n')))),
    onFinding,
  }
  const tools = new AuditTools()
  try {
    return { ...(await runAudit(request, tools)), close: () => tools.close() }
  } catch (error) {
    tools.close()
    throw error
  } finally {
    await tools.stopThread()
  }
}

export class AuditTools implements Tools {
  readonly #folder = mkdtempSync(join(tmpdir(), 'verify-chain-'))
  readonly #thread = new SignatureThread()
  readonly scratch = new Sqlite(join(this.#folder, 'scratch.db'), 'scratch')
  readonly checkSignatures: Tools['checkSignatures'] = (checks) => this.#thread.check(checks)
  #isOpen = true

  constructor() {
    this.scratch.run('BEGIN')
    // Except on Windows, an open file can be removed at once. Then even a killed process leaves nothing behind.
    if (process.platform !== 'win32') rmSync(this.#folder, { recursive: true })
  }

  stopThread(): Promise<void> {
    return this.#thread.stop()
  }

  close(): void {
    if (this.#isOpen) this.scratch.close()
    this.#isOpen = false
    rmSync(this.#folder, { recursive: true, force: true })
  }
}

/** Loaded only here, so that an audit without a key pays nothing for it. */
async function openersFor(text: string): Promise<Pick<SavedOptions, 'open' | 'openFile'>> {
  const { checkAgeKeys, readAgeKeys } = await import('../envelope/age.js')
  const { openSealed, openSealedFile } = await import('../envelope/sealing.js')
  const keys = readAgeKeys(text)
  await checkAgeKeys(keys)
  return {
    open: (envelope) => openSealed(envelope, keys),
    async openFile(envelope, sealed) {
      const { chunks, payload_type } = await openSealedFile(envelope, sealed, keys)
      const hash = createHash('sha256')
      let bytes = 0
      for await (const chunk of chunks) {
        hash.update(chunk)
        bytes += chunk.length
      }
      return { opened: true, payload_type, bytes, sha256: hash.digest('hex') }
    },
  }
}

function payloadIn(name: string, onBytes?: (count: number) => void): SavedPayload {
  const stats = inFile(name, () => statSync(name))
  if (!stats.isFile()) throw new Refusal('file-error', `${name} is not an ordinary file. Name the saved payload.`)
  async function* chunks(): Chunks {
    try {
      for await (const chunk of createReadStream(name, { highWaterMark: 1_048_576 })) {
        onBytes?.(chunk.length)
        yield chunk
      }
    } catch (error) {
      throw fileError(name, error)
    }
  }
  return { name, size: stats.size, chunks }
}

function directoryFile(file: string): SignedDocument {
  const document = readDocumentFile(file)
  return inFile(file, () => {
    checkDocument(document, document.root)
    directoryIn(document)
    return document
  })
}

function trustOf(cards: AuditOptions['cards'], mayBeEmpty: boolean): Trust {
  const trust = typeof cards === 'string' ? loadCards(cards) : cards instanceof Trust ? cards : new Trust(cards)
  if (trust.cards.length > 0 || mayBeEmpty) return trust
  const problem = typeof cards === 'string' ? `${cards} holds no cards.` : 'There are no cards.'
  throw new Refusal('no-cards', `${problem} Name a folder of public .json cards.`)
}

function witnessKeysOf(texts: string[] = []): WitnessKey[] {
  const keys = Array.isArray(texts) ? texts.map((text) => readWitnessKey(String(text).trim())) : [undefined]
  if (keys.every((key) => key !== undefined)) return keys
  throw invalidField('witnesses', `must be a list of verifier keys. Each ${NOT_A_WITNESS_KEY}`)
}

function bundlesIn(folder: string): CardFile[] {
  return listFiles(folder, CARD_FILES).flatMap((name) => {
    const cards = cardsIn(name)
    return cards.length > 1 ? [{ name, fingerprint: fingerprint(cards.map(readCard)) }] : []
  })
}

function selectionOf(options: AuditOptions): Selection {
  const [since, until] = (['since', 'until'] as const).map((name) => {
    const time = options[name]?.valueOf()
    if (time === undefined || (typeof time === 'number' && !Number.isNaN(new Date(time).getTime()))) return time
    throw invalidField(name, 'must be a Date, or milliseconds since 1970.')
  })
  if (since !== undefined && until !== undefined && since >= until)
    throw invalidField('until', 'is not after since. Swap them.')
  const residency = options.residency === undefined ? undefined : tidyResidency(options.residency)
  if (residency !== undefined && !isResidency(residency)) throw invalidField('residency', notAResidency(residency))
  const { topic } = options
  if (topic && !(Array.isArray(topic) && topic.length > 0 && topic.every(isPattern)))
    throw invalidField('topic', `must be a list of patterns. Each ${NOT_A_PATTERN}`)
  return { since, until, residency, topic }
}
