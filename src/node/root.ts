// Has a gateway's root sign its cards. The root is a file in secrets/, is behind `root_command`, or is offline.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { Refusal } from '../base/refusal.js'
import type { Card } from '../chain/cards.js'
import {
  checkDocument,
  draftDocument,
  rootId,
  type SignedDocument,
  textToSign,
  type UnsignedDocument,
} from '../chain/document.js'
import { SIGNATURE } from '../chain/ed25519.js'
import { rootOf } from '../chain/roots.js'
import { collectAtMost } from '../client/http.js'
import type { KeyChange } from './key-change.js'

const COMMAND_TIMEOUT_MS = 60_000
const MAX_OUTPUT_BYTES = 4096

/** Returns a signature in any of the forms that `withSignature` reads. */
export type RootSigner = (text: Uint8Array) => Promise<Uint8Array>

/** Undefined if the root is offline. */
export function signerOfRoot(change: KeyChange, root: string, command: string | undefined): RootSigner | undefined {
  const key = change.privateKeys().find(({ publicKey }) => publicKey === root)
  if (key) return async (text) => Buffer.from(key.sign(text))
  return command === undefined ? undefined : (text) => run(command, change.folder.dir, text)
}

/** The next version of these cards, for the root on the first of them. `last` is the latest version that was signed. */
export function draftCards(cards: Card[], last?: SignedDocument, root = rootOf(cards[0]) as string): UnsignedDocument {
  const { id } = cards[0] as Card
  const { cards: before = [], handover } = (last?.body ?? {}) as { cards?: Card[]; handover?: unknown }
  const isHandover = last !== undefined && last.root !== root && rootOf(before[0]) === root
  // A root that replaces a stolen one counts from 1, because the thief may have used up the numbers.
  const version = last && (isHandover || last.root === root) ? last.version + 1 : 1
  const body = { cards, handover: isHandover ? last : version > 1 ? handover : undefined }
  return draftDocument({ type: 'cards', id, version, root }, JSON.parse(JSON.stringify(body)))
}

export async function signed(draft: UnsignedDocument, signer: RootSigner): Promise<SignedDocument> {
  return withSignature(draft, await signer(textToSign(draft)))
}

/** Reads a signature as 64 bytes, as hex or as base64, and throws unless it verifies. */
export function withSignature({ body, ...head }: UnsignedDocument, output: Uint8Array): SignedDocument {
  const bytes = Buffer.from(output)
  const text = bytes.toString().replace(/[\s\ufeff]/g, '')
  const signature =
    bytes.length === 64
      ? bytes.toString('base64')
      : /^[0-9a-f]{128}$/i.test(text)
        ? Buffer.from(text, 'hex').toString('base64')
        : text
  if (!SIGNATURE.test(signature))
    throw cannotSign('This is not an Ed25519 signature. It must be 64 bytes: raw, or UTF-8 text in hex or base64.')
  const document = { ...head, signature, body }
  try {
    checkDocument(document, head.root)
  } catch {
    throw cannotSign(
      `The signature is not that of root ${rootId(head.root)} over the present cards. Check which key signs, and that it signs the bytes themselves and not their hash.`,
    )
  }
  return document
}

/** The command's standard error passes through, and none of its output goes into a message. */
async function run(command: string, cwd: string, input: Uint8Array): Promise<Uint8Array> {
  const child = spawn(command, { cwd, shell: true, stdio: ['pipe', 'pipe', 'inherit'] })
  child.stdin.on('error', () => undefined).end(input)
  const timer = setTimeout(() => child.stdout.destroy(new Error('timeout')), COMMAND_TIMEOUT_MS)
  const closed = once(child, 'close')
  closed.catch(() => undefined)
  try {
    const output = await collectAtMost(child.stdout, MAX_OUTPUT_BYTES).catch(() => {
      throw cannotSign(`root_command did not answer in ${COMMAND_TIMEOUT_MS / 1000} s. Check the key service.`)
    })
    if (!output) throw cannotSign('root_command printed more than a signature. Have it print nothing else.')
    const late = setTimeout(() => child.kill('SIGKILL'), COMMAND_TIMEOUT_MS)
    const [code] = await closed.finally(() => clearTimeout(late))
    if (code !== 0) throw cannotSign(`root_command failed with status ${code}. Run it by hand to see why.`)
    return output
  } finally {
    clearTimeout(timer)
    child.kill('SIGKILL')
  }
}

export function cannotSign(reason: string): Refusal {
  return new Refusal('root-unavailable', reason)
}
