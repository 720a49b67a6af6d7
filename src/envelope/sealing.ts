// Sealing a payload and opening it. The plaintext begins with a line that ties it to its envelope.

import { concatBytes } from '@noble/hashes/utils.js'
import { toBase64, utf8 } from '#primitives'
import { ChunkReader, type Chunks } from '../base/bytes.js'
import { canonical, decodeText, isObject, type JsonObject, parseJson } from '../base/json.js'
import { attempt, invalidField, Refusal } from '../base/refusal.js'
import { decrypt, decryptChunks, encrypt, encryptChunks, readAgeKeys } from './age.js'
import { type Attributes, attributesOf, withAttributes } from './attributes.js'
import { callRoleOf } from './call.js'
import { isFile } from './file.js'
import { isSealed, SEALED_FOR, SEALED_TYPE } from './sealed.js'
import { payloadOf } from './stamped/signing.js'
import { type Envelope, MAX_PAYLOAD_BYTES } from './stamped/types.js'

/**
 * The plaintext of a sealed envelope. It is deliberately not an envelope, so that it cannot be forwarded by mistake.
 */
export interface Opened {
  payload: Uint8Array
  payload_type: string
  /** For a call: the attributes that hold its method, path, query, headers or status. */
  http?: Attributes
}

export interface OpenedFile extends Omit<Opened, 'payload'> {
  chunks: Chunks
  name?: string
}

interface Line {
  text: string
  members: JsonObject
  rest: Uint8Array
}

const MAX_LINES_BYTES = 131_072

/**
 * Seals an unsigned envelope that has its policy and that `origin` will publish. `recipients` maps readers to age keys.
 */
export async function seal(plain: Envelope, origin: string, recipients: Map<string, string>): Promise<Envelope> {
  const [{ envelope, lines }, payload] = [beforeSealing(plain, origin, recipients), payloadOf(plain)]
  const file = await encrypt(concatBytes(lines, payload), recipients)
  if (file.length > MAX_PAYLOAD_BYTES)
    throw new Refusal(
      'envelope-too-large',
      `Sealing adds ${file.length - payload.length} bytes, which takes the payload ${file.length - MAX_PAYLOAD_BYTES} over the limit of ${MAX_PAYLOAD_BYTES}. Send less, or use client.publish, which sends it as a file.`,
      { path: 'payload' },
    )
  return { ...envelope, payload_type: SEALED_TYPE, payload: toBase64(file) }
}

/** The lines that begin the plaintext, and the envelope with its readers. A call's HTTP attributes move into the lines. */
function beforeSealing(
  plain: Envelope,
  origin: string,
  recipients: Map<string, string>,
  name?: string,
): { envelope: Envelope; lines: Uint8Array } {
  const http = isCall(plain) ? Object.entries(attributesOf(plain)).filter(([key]) => isHttp(key)) : undefined
  const lines = [
    firstLine(plain, origin, plain.payload_type, name),
    ...(http ? [canonical(Object.fromEntries(http))] : []),
  ]
  const envelope = withAttributes(plain, {
    ...Object.fromEntries(http?.map(([key]) => [key, undefined]) ?? []),
    [SEALED_FOR]: [...recipients.keys()].join(),
  })
  return { envelope, lines: utf8(`${lines.join('\n')}\n`) }
}

/**
 * Opens a signed, sealed envelope with the age keys in `ageKeys`, and checks that it was sealed for this exact
 * envelope. It does not check the stamps, so verify first. Throws `seal-unreadable`, `seal-mismatch` or `invalid-key`.
 */
export async function openSealed(envelope: Envelope, ageKeys: string | string[]): Promise<Opened> {
  if (isFile(envelope)) throw invalidField('payload', "is a file. Use its delivery's `open`, or openSealedFile.")
  const origin = originOf(envelope)
  const plaintext = await decrypt(payloadOf(envelope), readAgeKeys([ageKeys].flat().join('\n')))
  const { name: _, ...opened } = afterLines(plaintext, envelope, origin)
  return opened
}

/** Like `seal`, for a file. The envelope that it returns lacks the manifest of the sealed bytes. */
export function sealFile(
  plain: Envelope,
  origin: string,
  recipients: Map<string, string>,
  { chunks, name }: Omit<OpenedFile, 'payload_type'>,
): { envelope: Envelope; chunks: Chunks } {
  const [{ envelope, lines }, reader] = [beforeSealing(plain, origin, recipients, name), new ChunkReader(chunks)]
  reader.putBack(lines)
  return { envelope, chunks: encryptChunks(reader, recipients) }
}

/** Like `openSealed`, for a file. `chunks` are its sealed bytes, which the caller must check against the manifest. */
export async function openSealedFile(
  envelope: Envelope,
  chunks: Chunks,
  ageKeys: string | string[],
): Promise<OpenedFile> {
  const origin = originOf(envelope)
  const reader = new ChunkReader(decryptChunks(chunks, readAgeKeys([ageKeys].flat().join('\n'))))
  try {
    const { payload, ...facts } = afterLines(await reader.bytes(MAX_LINES_BYTES), envelope, origin)
    reader.putBack(payload)
    return { ...facts, chunks: reader }
  } catch (error) {
    await reader.close()
    throw error
  }
}

function originOf(envelope: Envelope): string {
  if (!isSealed(envelope))
    throw invalidField('payload_type', `is not ${SEALED_TYPE}, so there is nothing to open. Use payloadOf.`)
  const origin = envelope.signed_by?.[0]?.identity
  if (origin) return origin
  throw new Refusal('chain-empty', 'The envelope has no stamp, so its origin is unknown. Open a signed one.')
}

/** Checks the lines that begin the plaintext, and returns what they say. `payload` is what follows them. */
function afterLines(plaintext: Uint8Array, envelope: Envelope, origin: string): Opened & { name?: string } {
  const { text, members, rest } = lineOf(plaintext)
  const { payload_type } = members
  const name = isFile(envelope) && typeof members.name === 'string' ? members.name : undefined
  if (typeof payload_type !== 'string' || !payload_type || text !== firstLine(envelope, origin, payload_type, name))
    throw mismatch('was sealed for another envelope, policy or origin')
  if (!isCall(envelope)) return { payload: rest, payload_type, name }
  const second = lineOf(rest)
  if (!Object.entries(second.members).every(([key, value]) => isHttp(key) && typeof value === 'string'))
    throw mismatch('has a second line that is not that of a call')
  return { payload: second.rest, payload_type, name, http: second.members as Attributes }
}

/** Rebuilds an opened request or reply as an unsealed envelope, so that the functions in call.ts can read it. */
export function plainCall({ meta }: Envelope, { payload, payload_type, http = {} }: Opened): Envelope {
  return withAttributes({ meta, payload_type, payload: toBase64(payload) }, http)
}

function firstLine(
  { meta, sovereignty, derived_from }: Envelope,
  origin: string,
  payload_type: string,
  name?: string,
): string {
  const { message_id, topic, published_at_ns } = meta
  return canonical({ message_id, topic, published_at_ns, origin, sovereignty, payload_type, name, derived_from })
}

/** The JSON object on the first line, and what follows that line. */
function lineOf(bytes: Uint8Array): Line {
  const end = bytes.indexOf(0x0a)
  const line = attempt(() => {
    const text = decodeText(bytes.subarray(0, Math.max(end, 0)))
    return { text, members: parseJson(text).value }
  })
  if (line instanceof Refusal || !isObject(line.members)) throw mismatch('lacks a line that ties it to its envelope')
  return { text: line.text, members: line.members, rest: bytes.subarray(end + 1) }
}

function isCall({ meta }: Envelope): boolean {
  return callRoleOf({ format: 'stamped', messageId: meta.message_id }) !== undefined
}

function isHttp(name: string): boolean {
  return name.startsWith('http.')
}

function mismatch(problem: string): Refusal {
  return new Refusal('seal-mismatch', `The payload ${problem}. Discard it, and tell its publisher.`, {
    path: 'payload',
  })
}
