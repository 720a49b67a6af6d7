// A payload that is too large for an envelope is a file. The envelope's own payload is then a manifest, which has the hash
// of each part. So the stamps cover every byte of the file.

import * as z from 'zod'
import { fromBase64 } from '#primitives'
import type { ByteRange } from '../base/bytes.js'
import { decodeText, parseJson } from '../base/json.js'
import { attempt, invalidField, Refusal } from '../base/refusal.js'
import { hash, listOf, parseWith } from '../chain/schema.js'
import type { Envelope } from './stamped/types.js'

export const FILE_TYPE = 'stampgate.v1.File'

/** A part takes at least one block on a disk, so smaller parts would take more room than their file is charged for. */
export const PART_BYTES = { least: 4096, usual: 4 * 1_048_576 }

/** The hashes of this many parts fit in an envelope. */
export const MAX_PARTS = 15_000

const text = z
  .string()
  .min(1)
  .max(1024)
  .refine((value) => value.isWellFormed(), 'must be Unicode text.')

const manifestSchema = z
  .object({
    size: z.int().min(1),
    payload_type: text,
    name: text.optional(),
    part_size: z.int().min(PART_BYTES.least).max(PART_BYTES.usual),
    parts: listOf(hash),
  })
  .refine(({ size, part_size, parts }) => parts.length === Math.ceil(size / part_size), {
    path: ['parts'],
    error: 'must have one hash for each part.',
  })

export type Manifest = z.output<typeof manifestSchema>

/** The members of a manifest that follow from the file's bytes. */
export type PartList = Pick<Manifest, 'size' | 'part_size' | 'parts'>

/** A manifest may have thousands of hashes, and admission asks for it several times. */
const manifests = new WeakMap<object, Manifest | Refusal>()

export function isFile(envelope: unknown): boolean {
  return (envelope as Envelope).payload_type === FILE_TYPE
}

/** A file's manifest, or the reason why it is not valid. Undefined if the envelope is not a file. */
export function readManifest(envelope: unknown): Manifest | Refusal | undefined {
  if (!isFile(envelope)) return undefined
  const known = manifests.get(envelope as Envelope)
  if (known) return known
  const read = attempt(() =>
    checkManifest(parseJson(decodeText(fromBase64((envelope as Envelope).payload ?? ''))).value),
  )
  // The parser's message may quote the payload, and a refusal's path goes into the log.
  const manifest =
    read instanceof Refusal
      ? invalidField('payload', `must be a manifest, because the type is ${FILE_TYPE}. ${read.message}`)
      : read
  manifests.set(envelope as Envelope, manifest)
  return manifest
}

/** Undefined if the envelope is not a file, or its manifest is not valid. */
export function manifestOf(envelope: unknown): Manifest | undefined {
  const manifest = readManifest(envelope)
  return manifest instanceof Refusal ? undefined : manifest
}

export function checkManifest(value: unknown): Manifest {
  return parseWith(manifestSchema, value)
}

/** Where a part begins in its file, and where it ends. */
export function spanOfPart({ size, part_size }: Manifest, index: number): ByteRange {
  return [index * part_size, Math.min((index + 1) * part_size, size)]
}

/** Why these bytes are not the part with this index, if they are not. */
export function partFault(
  manifest: Manifest,
  index: number,
  part: { size: number; hash: string },
): Refusal | undefined {
  const [from, to] = spanOfPart(manifest, index)
  if (part.size < to - from)
    return new Refusal('part-short', `Part ${index} has ${part.size} of its ${to - from} bytes. Send all of it.`)
  if (part.size === to - from && part.hash === manifest.parts[index]) return undefined
  const problem =
    part.size > to - from ? `is longer than its ${to - from} bytes` : 'does not match its hash in the manifest'
  return new Refusal('part-wrong', `Part ${index} ${problem}. Check that the file has not changed.`)
}

export function fileTooLarge(limit: number): Refusal {
  const advice = "Split it, or ask the gateway's operator to raise limits.file_bytes."
  return new Refusal('file-too-large', `The payload is over ${limit} bytes. ${advice}`, { path: 'payload' })
}
