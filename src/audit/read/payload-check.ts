// Confirms that a saved file has the very bytes that an envelope's stamps cover.

import { sha256 } from '#primitives'
import { ChunkReader, type Chunks } from '../../base/bytes.js'
import { Refusal } from '../../base/refusal.js'
import type { AnyEnvelope } from '../../envelope/decode.js'
import { manifestOf, type PartList } from '../../envelope/file.js'
import { FORMATS } from '../../envelope/formats.js'
import type { Message } from '../../envelope/message.js'
import { isSealed } from '../../envelope/sealed.js'
import type { Envelope } from '../../envelope/stamped/types.js'
import type { Verdict } from '../finding.js'

export interface SavedPayload {
  name: string
  size: number
  /** Reads it from its start. */
  chunks(): Chunks
}

export type OpenFile = (envelope: Envelope, chunks: Chunks) => Promise<NonNullable<Verdict['sealed']>>

interface Candidate extends PartList {
  digest: string
  /** Present for a sealed file. */
  sealed?: Envelope
}

export class PayloadCheck {
  /** Only the payloads that have the size of one of the files. */
  readonly #candidates: Candidate[] = []
  #hasSealedFile = false

  constructor(
    private readonly files: SavedPayload[],
    private readonly openFile?: OpenFile,
  ) {}

  /** Call this for each valid envelope. `opened` is its plaintext, if it was sealed and has been opened. */
  offer({ envelope, format, digest }: Message<AnyEnvelope>, opened?: Uint8Array): void {
    if (this.files.length === 0) return
    const manifest = manifestOf(envelope)
    const sealed = manifest && isSealed(envelope) ? (envelope as Envelope) : undefined
    const payloads = manifest
      ? [manifest]
      : [FORMATS[format].payloadOf(envelope).payload, opened ?? []].flat().map(asOnePart)
    for (const parts of payloads)
      if (this.files.some(({ size }) => size === parts.size)) this.#candidates.push({ ...parts, digest, sealed })
    this.#hasSealedFile ||= sealed !== undefined
  }

  /** Call this once every envelope has been offered. */
  async *verdicts(): AsyncGenerator<[file: string, Verdict]> {
    for (const file of this.files) yield [file.name, await this.#check(file)]
  }

  async #check(file: SavedPayload): Promise<Verdict> {
    const advice = this.#hasSealedFile ? ' Save a sealed file with `stampgate download --raw`.' : ''
    let problem = `No valid envelope that was given has a payload of ${file.size} bytes. Either the file has been changed, or its envelope is missing. Give its envelope, which \`stampgate download --envelope\` saves.${advice}`
    const hashes = new Map<number, string[]>()
    for (const { size, part_size, parts, digest, sealed } of this.#candidates) {
      if (size !== file.size) continue
      const found = hashes.get(part_size) ?? (await hashesOf(file, part_size))
      hashes.set(part_size, found)
      const wrong = parts.findIndex((hash, index) => hash !== found[index])
      if (wrong < 0) return this.#confirmed(file, digest, sealed)
      problem = `It differs from the payload of ${digest}, first in bytes ${wrong * part_size} to ${Math.min((wrong + 1) * part_size, size) - 1}.`
    }
    return { authentic: false, fault: { code: 'content-mismatch', message: problem } }
  }

  async #confirmed({ size, chunks }: SavedPayload, digest: string, sealed?: Envelope): Promise<Verdict> {
    const verdict = { authentic: true, payloadOf: { digest, bytes: size } }
    if (!sealed) return verdict
    try {
      return { ...verdict, sealed: (await this.openFile?.(sealed, chunks())) ?? { opened: false } }
    } catch (error) {
      if (error instanceof Refusal && error.code !== 'file-error') return { ...verdict, fault: error }
      throw error
    }
  }
}

function asOnePart(payload: Uint8Array): PartList {
  return { size: payload.length, part_size: payload.length, parts: payload.length > 0 ? [sha256(payload)] : [] }
}

async function hashesOf({ chunks }: SavedPayload, partSize: number): Promise<string[]> {
  const hashes: string[] = []
  for (const reader = new ChunkReader(chunks()); partSize > 0 && (await reader.hasMore()); )
    hashes.push(sha256(await reader.bytes(partSize)))
  return hashes
}
