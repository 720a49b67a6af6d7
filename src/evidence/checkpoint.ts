// A checkpoint is a gateway's signed note of one Merkle tree's size and root, as defined by c2sp.org/tlog-checkpoint.
import { etc } from '@noble/ed25519'
import * as z from 'zod'
import { fromBase64, toBase64 } from '#primitives'
import type { PrivateKey } from '../chain/signer.js'
import type { Key, Trust } from '../chain/trust.js'
import type { Frontier, TreeHead } from './merkle.js'
import {
  type Cosignature,
  cosignatureBy,
  MAX_NOTE_LENGTH,
  type Note,
  readNote,
  signatureBy,
  signatureOn,
} from './note.js'

/** 32 bytes in canonical padded base64. */
export const BASE64_HASH = '[A-Za-z0-9+/]{42}[AEIMQUYcgkosw048]='

const ORIGIN = /^([a-z0-9._:-]{1,255})\/(0|[1-9]\d{0,3})\/([1-9]\d{0,14})-([0-9a-f]{16})$/
const TEXT = new RegExp(`^(.+)\n(0|[1-9]\\d{0,14})\n(${BASE64_HASH})\n$`)

/** A signed note inside a JSON document. This checks only its length, and `readCheckpoint` checks its form. */
export const noteText = z.string().max(MAX_NOTE_LENGTH)

/** Identifies one of a shard's trees. A tree starts with the shard's ledger, and a new tree starts at each restore. */
export interface TreeName {
  /** The number of the entry that is the first leaf. `seed` is the first 16 hex digits of that entry's hash. */
  first: number
  seed: string
}

export type Tree = TreeName & Frontier

export interface Origin extends TreeName {
  gateway: string
  shard: number
}

export interface Checkpoint extends Origin, TreeHead, Note {
  origin: string
}

export function newTree({ seq, hash }: { seq: number; hash: string }): Tree {
  return { first: seq, seed: hash.slice(0, 16), size: 0, frontier: [] }
}

/** The number of the last entry that a tree or checkpoint covers. */
export function lastIn({ first, size }: { first: number; size: number }): number {
  return first + size - 1
}

export function writeOrigin({ gateway, shard, first, seed }: Origin): string {
  return `${gateway}/${shard}/${first}-${seed}`
}

export function readOrigin(origin: string): Origin | undefined {
  const [, gateway, shard, first, seed] = ORIGIN.exec(origin) ?? []
  return gateway && seed ? { gateway, shard: Number(shard), first: Number(first), seed } : undefined
}

export function signCheckpoint(name: Origin, { size, root }: TreeHead, key: PrivateKey): Checkpoint {
  const { gateway, shard, first, seed } = name
  const origin = writeOrigin(name)
  const text = `${origin}\n${size}\n${hashToBase64(root)}\n`
  return { gateway, shard, first, seed, origin, size, root, text, signatures: [signatureOn(text, origin, key)] }
}

/** Parses a checkpoint without verifying any signature. */
export function readCheckpoint(text: string): Checkpoint | undefined {
  const note = readNote(text)
  const [, origin = '', size, root = ''] = TEXT.exec(note?.text ?? '') ?? []
  const name = readOrigin(origin)
  return note && name && { ...note, ...name, origin, size: Number(size), root: hashFromBase64(root) }
}

/**
 * Finds the key on the gateway's card that signed the checkpoint. A checkpoint has no date, so this does not check
 * whether the key was valid or revoked.
 */
export function signerOfCheckpoint(checkpoint: Checkpoint, trust: Trust): { key: Key; line: string } | undefined {
  for (const key of trust.keys(checkpoint.gateway)) {
    const line = signatureBy(checkpoint, checkpoint.origin, key)
    if (line) return { key, line }
  }
  return undefined
}

/** Finds the cosignature of the gateway `witness`, and the key on its card that made it. */
export function cosignerOf(note: Note, witness: string, trust: Trust): (Cosignature & { key: Key }) | undefined {
  for (const key of trust.keys(witness)) {
    const cosignature = cosignatureBy(note, witness, key)
    if (cosignature) return { ...cosignature, key }
  }
  return undefined
}

export function hashToBase64(hash: string): string {
  return toBase64(etc.hexToBytes(hash))
}

export function hashFromBase64(text: string): string {
  return etc.bytesToHex(fromBase64(text))
}
