// Signed notes, cosignatures and verifier keys, as defined by c2sp.org/signed-note and c2sp.org/tlog-cosignature.
import { etc } from '@noble/ed25519'
import { fromBase64, sha256, toBase64, utf8 } from '#primitives'
import { isSoundKey, strictVerifier } from '../chain/ed25519.js'
import type { PrivateKey } from '../chain/signer.js'
import type { Key } from '../chain/trust.js'

/** Room for 16 signatures of the largest kind, which a reader must accept. */
export const MAX_NOTE_LENGTH = 98_304

const TYPES = { signature: 0x01, cosignature: 0x04 }
const SIGNATURE_LINE = /^— ([^\s+]+) ([A-Za-z0-9+/]{6,}={0,2})$/
/** Later times are refused, so that every cosignature's time is a valid `Date`. */
const LATEST_SECONDS = 2 ** 37

export interface Note {
  /** The signed text, including its final line break. */
  text: string
  /** The signature lines, without line breaks. They have not been verified. */
  signatures: string[]
}

/** A key that can verify a note. A card's key fits this type. */
export type NoteKey = Pick<Key, 'publicKey' | 'verify'>

export interface Cosignature {
  line: string
  /** In milliseconds, with a precision of whole seconds. */
  at: number
}

export function readNote(note: string): Note | undefined {
  const end = note.lastIndexOf('\n\n')
  // biome-ignore lint/suspicious/noControlCharactersInRegex: a note may hold none but the line break
  if (end < 0 || note.length > MAX_NOTE_LENGTH || !note.endsWith('\n') || /[\0-\t\v-\x1f]/.test(note)) return undefined
  const signatures = note.slice(end + 2, -1).split('\n')
  return signatures.every((line) => SIGNATURE_LINE.test(line))
    ? { text: note.slice(0, end + 1), signatures }
    : undefined
}

export function writeNote({ text, signatures }: Note): string {
  return `${text}\n${signatures.join('\n')}\n`
}

export function signatureOn(text: string, name: string, key: PrivateKey): string {
  return lineOf(name, keyIdOf(name, 'signature', key), fromBase64(key.sign(utf8(text))))
}

/** The line with which this key has signed the note, if it has. */
export function signatureBy(note: Note, name: string, key: NoteKey): string | undefined {
  const [line, bytes] = lineBy(note, name, keyIdOf(name, 'signature', key), 64) ?? []
  return bytes && key.verify(utf8(note.text), toBase64(bytes)) ? line : undefined
}

export function cosignatureOn(text: string, name: string, key: PrivateKey, now: number): string {
  const seconds = Math.floor(now / 1000)
  const time = etc.hexToBytes(seconds.toString(16).padStart(16, '0'))
  return lineOf(name, keyIdOf(name, 'cosignature', key), time, fromBase64(key.sign(cosigned(text, seconds))))
}

export function cosignatureBy(note: Note, name: string, key: NoteKey): Cosignature | undefined {
  const [line, bytes] = lineBy(note, name, keyIdOf(name, 'cosignature', key), 72) ?? []
  if (!line || !bytes) return undefined
  const seconds = Number.parseInt(etc.bytesToHex(bytes.subarray(0, 8)), 16)
  const isDated = seconds > 0 && seconds < LATEST_SECONDS
  const isGood = isDated && key.verify(cosigned(note.text, seconds), toBase64(bytes.subarray(8)))
  return isGood ? { line, at: seconds * 1000 } : undefined
}

/** Whether any signature line claims to be by this key. The signature is not verified. */
export function namesKey(note: Note, name: string, type: keyof typeof TYPES, key: NoteKey): boolean {
  return lineBy(note, name, keyIdOf(name, type, key), type === 'signature' ? 64 : 72) !== undefined
}

/** A key in the standard text form that other programs use. */
export function verifierKeyOf(name: string, type: keyof typeof TYPES, key: Pick<NoteKey, 'publicKey'>): string {
  return `${name}+${keyIdOf(name, type, key)}+${toBase64(typed(type, key))}`
}

/** Parses a witness's verifier key. Returns undefined unless it is a complete and valid Ed25519 cosigning key. */
export function readWitnessKey(verifierKey: string): (NoteKey & { name: string }) | undefined {
  const [, name, material] = /^([!-*,-~]{1,255})\+[0-9a-f]{8}\+([A-Za-z0-9+/]{44})$/.exec(verifierKey) ?? []
  if (!name || !material) return undefined
  const bytes = fromBase64(material).subarray(1)
  const publicKey = toBase64(bytes)
  if (verifierKeyOf(name, 'cosignature', { publicKey }) !== verifierKey || !isSoundKey(bytes)) return undefined
  return { name, publicKey, verify: strictVerifier(bytes) }
}

function cosigned(text: string, seconds: number): Uint8Array {
  return utf8(`cosignature/v1\ntime ${seconds}\n${text}`)
}

function keyIdOf(name: string, type: keyof typeof TYPES, key: Pick<NoteKey, 'publicKey'>): string {
  return sha256(etc.concatBytes(utf8(`${name}\n`), typed(type, key))).slice(0, 8)
}

function typed(type: keyof typeof TYPES, { publicKey }: Pick<NoteKey, 'publicKey'>): Uint8Array {
  return etc.concatBytes(Uint8Array.of(TYPES[type]), fromBase64(publicKey))
}

function lineOf(name: string, keyId: string, ...signature: Uint8Array[]): string {
  return `— ${name} ${toBase64(etc.concatBytes(etc.hexToBytes(keyId), ...signature))}`
}

/** Returns only the first line that claims the key, so that a note cannot force many verifications. */
function lineBy({ signatures }: Note, name: string, keyId: string, length: number): [string, Uint8Array] | undefined {
  for (const line of signatures) {
    const [, signer, encoded = ''] = SIGNATURE_LINE.exec(line) ?? []
    if (signer !== name || encoded.length !== 4 * Math.ceil((4 + length) / 3)) continue
    const bytes = fromBase64(encoded)
    if (bytes.length === 4 + length && etc.bytesToHex(bytes.subarray(0, 4)) === keyId) return [line, bytes.subarray(4)]
  }
  return undefined
}
