// Turns what a user publishes into an unsigned envelope, sealed if need be. A payload over 1 MiB becomes a file.

import { sha256, toBase64, utf8 } from '#primitives'
import { ChunkReader, type Chunks, chunksIn } from '../base/bytes.js'
import { merged } from '../base/collections.js'
import { isObject } from '../base/json.js'
import { invalidField, Refusal, refuseUnknown } from '../base/refusal.js'
import {
  checkManifest,
  FILE_TYPE,
  isFile,
  MAX_PARTS,
  type Manifest,
  PART_BYTES,
  readManifest,
} from '../envelope/file.js'
import { REPLY_ID } from '../envelope/pieces.js'
import { SEALED_TYPE } from '../envelope/sealed.js'
import { seal, sealFile } from '../envelope/sealing.js'
import { createEnvelope, type Draft, encodePayload, isExternal } from '../envelope/stamped/compose.js'
import { payloadOf } from '../envelope/stamped/signing.js'
import { type Envelope, MAX_PAYLOAD_BYTES } from '../envelope/stamped/types.js'
import type { TransferOptions } from './resume.js'
import type { Plan, Sealer } from './sealer.js'
import { chunksOfSource, chunksOfStream, type Source, type Sources } from './source.js'

export interface PublishOptions extends TransferOptions {
  /** As in a draft, for an unsigned envelope that is made already. */
  sealFor?: string[]
  /** As in a draft, for an envelope that was made without its payload, such as a large derivative. */
  payload?: unknown
  /** The name of a payload over 1 MiB. Default: that of a `File`. */
  name?: string
  /** The size of a file's parts, from 4 KiB to 4 MiB. With it, any payload larger than one part goes as a file. */
  partSize?: number
  /** For a file. It is first read to hash or seal it, and then sent. `size` is absent while a stream is read. */
  onProgress?(progress: { stage: 'reading' | 'sending'; bytes: number; size?: number }): void
}

export interface Prepared {
  envelope: Envelope
  /** Close its source after use. */
  file?: { manifest: Manifest; source: Source }
}

export interface PrepareContext {
  sealer: Sealer
  sources: Sources
  /** Throws if the gateway cannot take this file. It is called before a file is read. */
  allowFile(envelope: Envelope): Promise<void>
}

/** A payload that is not in its envelope yet. `source` is present if it can be read again. */
interface Content {
  chunks: Chunks
  source?: Source
  name?: string
}

const OPTIONS = ['sealFor', 'payload', 'name', 'partSize', 'onProgress', 'onDrop', 'signal']

export async function prepare(
  input: Draft | Envelope,
  options: PublishOptions,
  tools: PrepareContext,
): Promise<Prepared> {
  refuseUnknown(options, OPTIONS, 'the options')
  const { partSize = PART_BYTES.usual } = options
  if (!Number.isInteger(partSize) || partSize < PART_BYTES.least || partSize > PART_BYTES.usual)
    throw invalidField('partSize', `must be a whole number from ${PART_BYTES.least} to ${PART_BYTES.usual}.`)
  const most = Math.min(partSize, MAX_PAYLOAD_BYTES)
  const { envelope, payload } = takePayload(input, options.payload, most)
  const plan = await tools.sealer.plan(envelope, options.sealFor)
  if (payload === undefined) return inline(plan, options, tools)

  const source = await tools.sources.open(payload)
  const reader = new ChunkReader(source ? chunksOfSource(source) : chunksOfStream(payload))
  const name = options.name ?? (payload instanceof Blob ? (payload as File).name || undefined : undefined)
  try {
    if (isFile(envelope)) return await forwarded(plan.envelope, source ?? (await tools.sources.spool(reader)))
    if (await reader.hasMore(most)) return await asFile(plan, { chunks: reader, source, name }, options, tools)
    const whole = merged(plan.envelope, { payload: toBase64(await reader.bytes(most)) || undefined })
    return await inline({ ...plan, envelope: whole }, options, tools)
  } finally {
    await reader.close()
  }
}

export function envelopeOf(input: Draft | Envelope): Envelope {
  return isEnvelope(input) ? (input as Envelope) : createEnvelope(input as Draft)
}

function isEnvelope(input: Draft | Envelope): boolean {
  return Boolean(input?.meta?.topic) && !('topic' in input)
}

/** Returns the payload separately from its envelope if it has over `most` bytes, or has not been read yet. */
function takePayload(input: Draft | Envelope, given: unknown, most: number): { envelope: Envelope; payload?: unknown } {
  if (!isObject(input) || (isEnvelope(input) && given === undefined)) return { envelope: envelopeOf(input) }
  const hasOwn = input.payload !== undefined || 'signed_by' in input
  if (given !== undefined && hasOwn && !isFile(input))
    throw invalidField(
      'payload',
      'is in the options, but the envelope has a payload or a stamp already. Give only one.',
    )
  const value = given ?? input.payload
  const [payload, type] = isExternal(value) ? [value, (value as Blob).type || undefined] : encodePayload(value)
  if (isEnvelope(input)) return { envelope: input as Envelope, payload }
  const isSmall = payload instanceof Uint8Array && payload.length <= most
  const own = { payload: isSmall ? payload : undefined, payload_type: input.payload_type ?? type }
  return { envelope: createEnvelope(merged(input as Draft, own)), payload: isSmall ? undefined : payload }
}

async function inline(plan: Plan, options: PublishOptions, tools: PrepareContext): Promise<Prepared> {
  const { envelope, sealing } = plan
  if (!sealing) return { envelope }
  try {
    return { envelope: await seal(envelope, sealing.origin, sealing.recipients) }
  } catch (error) {
    const isReply = envelope.meta.message_id.startsWith(REPLY_ID)
    if (!(error instanceof Refusal && error.code === 'envelope-too-large') || isReply) throw error
    return asFile(plan, { chunks: chunksIn(payloadOf(envelope)), name: options.name }, options, tools)
  }
}

/** Another publisher's file, whose envelope has its manifest already. */
async function forwarded(envelope: Envelope, source: Source): Promise<Prepared> {
  const manifest = readManifest(envelope) as Manifest | Refusal
  if (!(manifest instanceof Refusal) && manifest.size === source.size) return { envelope, file: { manifest, source } }
  await source.close?.()
  throw invalidField('payload', "does not match the envelope's manifest. Give a sealed file's bytes still sealed.")
}

async function asFile(
  { envelope, sealing }: Plan,
  content: Content,
  options: PublishOptions,
  tools: PrepareContext,
): Promise<Prepared> {
  await tools.allowFile(envelope)
  const { name } = content
  const plain = withProgress(content.chunks, content.source?.size, options)
  const sealed = sealing && sealFile(envelope, sealing.origin, sealing.recipients, { chunks: plain, name })
  const [part_size, parts] = [options.partSize ?? PART_BYTES.usual, [] as string[]]
  const hashed = hashing(sealed?.chunks ?? plain, part_size, parts)
  const source = content.source && !sealed ? await drained(hashed, content.source) : await tools.sources.spool(hashed)
  try {
    const facts = sealed ? { payload_type: SEALED_TYPE } : { payload_type: envelope.payload_type, name }
    const manifest = checkManifest({ size: source.size, ...facts, part_size, parts })
    const own = { payload_type: FILE_TYPE, payload: toBase64(utf8(JSON.stringify(manifest))) }
    return { envelope: merged(sealed?.envelope ?? envelope, own), file: { manifest, source } }
  } catch (error) {
    await source.close?.()
    throw error
  }
}

async function* withProgress(chunks: Chunks, size: number | undefined, { signal, onProgress }: PublishOptions): Chunks {
  let bytes = 0
  for await (const chunk of chunks) {
    signal?.throwIfAborted()
    bytes += chunk.length
    onProgress?.({ stage: 'reading', bytes, size })
    yield chunk
  }
}

/** Yields the bytes part by part, and adds the hash of each part to `hashes`. */
async function* hashing(chunks: Chunks, partSize: number, hashes: string[]): Chunks {
  for (const reader = new ChunkReader(chunks); await reader.hasMore(); ) {
    const part = await reader.bytes(partSize)
    if (hashes.push(sha256(part)) > MAX_PARTS)
      throw new Refusal('file-too-large', `The payload is over ${MAX_PARTS * partSize} bytes. Split it.`)
    yield part
  }
}

async function drained(chunks: Chunks, source: Source): Promise<Source> {
  for await (const _ of chunks);
  return source
}
