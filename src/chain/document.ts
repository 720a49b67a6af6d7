// A signed document is one version of a gateway's cards, or of a federation's directory. Anyone may pass it on, because
// its reader checks it against a root key that the reader has pinned.
import * as z from 'zod'
import { fromBase64, sha256, utf8 } from '#primitives'
import { canonical } from '../base/json.js'
import { Refusal } from '../base/refusal.js'
import { keyIdOf, PUBLIC_KEY, strictVerifier } from './ed25519.js'
import { count, hash, identity, keyId, parseWith, signature } from './schema.js'

/** The largest body of each type, as canonical JSON. A directory must fit into one row of a Durable Object. */
export const MAX_BODY_BYTES = { cards: 262_144, directory: 1_572_864 }

/** The largest message of a swap. It has room for a directory. */
export const MAX_SWAP_BYTES = 3 * 1_048_576

const head = {
  type: z.enum(['cards', 'directory']),
  /** The gateway's identity, or the federation's name. */
  id: identity,
  version: z.int().min(1),
  /** The hash of the body. */
  sha256: hash,
  root: z.string().regex(PUBLIC_KEY, 'must be 32 bytes in padded base64.'),
  signature,
}

/** The body is parsed only after its signature has been checked. A head without its body still proves what was signed. */
export const documentSchema = z.strictObject({ ...head, body: z.unknown().optional() })

/** What two parties send each other to catch up. */
export const swapSchema = z.object({
  /** For each document that the sender follows, by its `swapId`: the version that the sender holds, or 0. */
  have: z.record(keyId, z.object({ version: count, sha256: hash.optional() })),
  documents: z.array(documentSchema).max(256).default([]),
})

export type SignedDocument = z.output<typeof documentSchema>
export type UnsignedDocument = Omit<SignedDocument, 'signature'>
export type Swap = z.output<typeof swapSchema>

export function draftDocument(
  members: Pick<SignedDocument, 'type' | 'id' | 'version' | 'root'>,
  body: object,
): UnsignedDocument {
  return { ...members, sha256: hashOfBody({ ...members, body }), body }
}

export function readDocument(value: unknown): SignedDocument {
  return parseWith(documentSchema, value)
}

/** What a root signs. It is under 400 bytes of text, so any key service can sign it. */
export function textToSign({ type, id, version, sha256 }: UnsignedDocument): Uint8Array {
  return utf8(`stampgate-${type}-v1\n${id}\n${version}\n${sha256}\n`)
}

/** Throws unless `root` has signed this very document. */
export function checkDocument(document: SignedDocument, root: string): void {
  if (document.root !== root)
    throw new Refusal(
      'wrong-signer',
      `${titleOf(document)} is signed by root ${rootId(document.root)}, and not by the pinned root ${rootId(root)}. If its owner has a new root, compare the fingerprint and run \`stampgate ${document.type === 'cards' ? 'peer update' : 'join'} FILE\`.`,
    )
  if (!isSignedBy(document, root) || hashOfBody(document) !== document.sha256)
    throw new Refusal('document-invalid', `${titleOf(document)} does not match its signature. Get the original.`)
}

/** Checks only the head. */
export function isSignedBy(document: SignedDocument, root: string): boolean {
  return strictVerifier(fromBase64(root))(textToSign(document), document.signature)
}

export function headOf({ body: _, ...head }: SignedDocument): SignedDocument {
  return head
}

export function rootId(root: string): string {
  return keyIdOf(fromBase64(root))
}

/** Names a document and its root in a swap. The root alone would not do, since any card can list any key as its root. */
export function swapId({ type, id }: Pick<SignedDocument, 'type' | 'id'>, root: string): string {
  return sha256(`${type} ${id} ${root}`).slice(0, 16)
}

/** A gateway's greeting has this, so that a partner can see whether a swap is needed. */
export function tagOf(have: Swap['have']): string {
  return sha256(canonical(have)).slice(0, 32)
}

export function titleOf({ type, id, version }: Pick<SignedDocument, 'type' | 'id' | 'version'>): string {
  return `Version ${version} of the ${type} of ${id}`
}

function hashOfBody(document: Pick<SignedDocument, 'type' | 'id' | 'version' | 'body'>): string {
  const bytes = utf8(canonical(document.body ?? null))
  const limit = MAX_BODY_BYTES[document.type]
  if (bytes.length <= limit) return sha256(bytes)
  throw new Refusal('document-too-large', `${titleOf(document)} is over ${limit} bytes. Its signer must shorten it.`)
}
