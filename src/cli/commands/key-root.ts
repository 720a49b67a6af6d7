// `key root` and `key sign`.
import { createPublicKey } from 'node:crypto'
import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import type { Command } from 'commander'
import { invalidField, Refusal } from '../../base/refusal.js'
import { isoTime } from '../../base/time.js'
import { type Card, publicKey } from '../../chain/cards.js'
import { rootId, type SignedDocument, textToSign } from '../../chain/document.js'
import { isRoot, rootEntry, rootOf } from '../../chain/roots.js'
import { generateKey } from '../../chain/signer.js'
import { ownBundle } from '../../config/partner-cards.js'
import type { Setup } from '../../config/setup.js'
import { inFile, writeWhole } from '../../node/files.js'
import type { KeyChange } from '../../node/key-change.js'
import { cannotSign, draftCards, signed, signerOfRoot, withSignature } from '../../node/root.js'
import { withUrlFlag } from '../admin.js'
import { Change } from '../change.js'
import { folderOf } from '../folder.js'
import { heldBy } from '../held.js'
import { print, withExample } from '../terminal.js'

const CONFIRM = 'Run `stampgate card`, and have each partner confirm the file once with `stampgate peer update FILE`.'

interface RootFlags {
  publicKey?: string
  command?: string
  replace?: boolean
  lost?: boolean
}

export function addRootCommands(key: Command): void {
  const root = withUrlFlag(key.command('root'))
    .description(
      "create or replace the root key, which signs the gateway's cards so that partners accept new keys automatically",
    )
    .option('--public-key <file>', 'use a root that is kept elsewhere: its public key as PEM, DER, base64 or hex')
    .option(
      '--command <command>',
      'with --public-key: a shell command that signs with that key; without it, the root counts as offline',
    )
    .option('--replace', 'replace the current root; it signs the change, so partners accept the new root automatically')
    .option('--lost', 'replace a root that is lost or stolen; each partner must confirm the new one')
    .action(async (flags: RootFlags) => {
      const change = new Change(folderOf(root))
      const setup = change.folder.setup()
      const card = setup.trust.card(setup.id) as Card
      const old = rootOf(card)
      if (old && !flags.replace && !flags.lost)
        throw new Refusal(
          'invalid-field',
          `${card.id} has the root ${rootId(old)}. To change that, pass --replace or --lost.`,
        )
      if (flags.command && !flags.publicKey)
        throw invalidField('--command', 'needs the --public-key of the root that it signs with.')
      const { root: fresh, file } = flags.publicKey ? { root: readPublicKey(flags.publicKey) } : newRoot(change)
      if (card.keys.some(({ public_key }) => public_key === fresh))
        throw invalidField('--public-key', 'is on the card already. A root must be a new key.')

      const kept = card.keys.map((each) => (isRoot(each) ? { revoked_at: isoTime(Date.now()), ...each } : each))
      change.putCard({ ...card, keys: [rootEntry(fresh, setup.signer(Date.now()).location), ...kept] })
      if (flags.command ?? setup.config.root_command) change.toml.setAtTop({ root_command: flags.command ?? '' })
      const last = await lastSigned(root, setup)
      const isHandedOver = old !== undefined && !flags.lost
      change.last = isHandedOver ? await handOver(change, setup, old, last) : last
      await change.apply()
      print(
        `${card.id} has the root ${rootId(fresh)}${file ? `, in ${file}` : ''}.`,
        isHandedOver ? 'Partners get the change automatically.' : CONFIRM,
      )
    })
  withExample(
    root,
    'stampgate key root',
    'stampgate key root --replace --public-key root.pub --command ./sign-with-kms.sh',
  )

  const sign = withUrlFlag(key.command('sign'))
    .description("sign the gateway's current cards with the root key; needed only if the root is offline")
    .option('-o, --out <file>', 'for an offline root: write the text that it must sign')
    .option('--signature <file>', 'for an offline root: import its signature of that text')
    .action(async (flags: { out?: string; signature?: string }) => {
      const change = new Change(folderOf(sign))
      const setup = change.folder.setup()
      if (!rootOf(setup.trust.card(setup.id)))
        throw new Refusal('no-root', 'The gateway has no root. Run `stampgate key root`.')
      change.last = await lastSigned(sign, setup)
      const draft = draftCards(ownBundle(setup), change.last)
      if (flags.out) {
        writeWhole(flags.out, Buffer.from(textToSign(draft)).toString())
        return print(
          `Wrote ${flags.out}. Have root ${rootId(draft.root)} sign it, and pass the result to \`stampgate key sign --signature FILE\`.`,
        )
      }
      const { signature: file } = flags
      if (file) change.putDocument(inFile(file, () => withSignature(draft, readFileSync(file))))
      else if (!(await change.sign())) throw cannotSign('The root is offline. Run `stampgate key sign --out FILE`.')
      await change.apply()
      print(`Signed version ${draft.version} of the cards. Partners get the change automatically.`)
    })
  withExample(sign, 'stampgate key sign --out to-sign.txt', 'stampgate key sign --signature signature.bin')
}

/** Makes a root in secrets/. `root` is its public key. */
export function newRoot(change: KeyChange): { root: string; file?: string } {
  const key = generateKey()
  const usual = join(change.folder.secretsDir, 'root.pem')
  const file = existsSync(usual) ? usual.replace(/pem$/, `${key.keyId}.pem`) : usual
  change.putSecret(file, key.pem())
  return { root: key.publicKey, file }
}

/** A folder from a backup may lack the latest version, which the gateway then gets back from a partner. */
async function lastSigned(command: Command, setup: Setup): Promise<SignedDocument | undefined> {
  const held = (await heldBy(command, setup)).of({ type: 'cards', id: setup.id })?.document
  return held && held.version > (setup.ownDocument?.version ?? 0) ? held : setup.ownDocument
}

/** The old root's last version, which names the new root. */
function handOver(change: Change, { config }: Setup, old: string, last?: SignedDocument): Promise<SignedDocument> {
  const signer = signerOfRoot(change, old, config.root_command)
  if (signer) return signed(draftCards(ownBundle(change.preview()), last, old), signer)
  throw cannotSign(
    'The private key of the current root is not in this folder, so nothing was changed. Put it in secrets/ for this step, or pass --lost.',
  )
}

function readPublicKey(file: string): string {
  const bytes = inFile(file, () => readFileSync(file))
  const text = bytes
    .toString()
    .replace(/^\ufeff/, '')
    .trim()
  const decoded = Buffer.from(text, 'base64')
  const found = [
    () => createPublicKey(text),
    ...[bytes, decoded].map((key) => () => createPublicKey({ key, format: 'der', type: 'spki' })),
  ]
    .map(rawEd25519)
    .find(Boolean)
  // PKCS#11 gives a key in hex, after two bytes of DER.
  const [, point] = /^(?:0420)?([0-9a-f]{64})$/i.exec(text) ?? []
  const checked = text.includes('PRIVATE KEY')
    ? undefined
    : publicKey.safeParse(found ?? (point ? Buffer.from(point, 'hex').toString('base64') : text)).data
  if (checked) return checked
  throw new Refusal(
    'invalid-key',
    `${file} holds no public Ed25519 key. For a private key, \`openssl pkey -in root.pem -pubout\` prints it.`,
  )
}

function rawEd25519(read: () => ReturnType<typeof createPublicKey>): string | undefined {
  try {
    const { crv, x = '' } = read().export({ format: 'jwk' })
    return crv === 'Ed25519' ? Buffer.from(x, 'base64url').toString('base64') : undefined
  } catch {
    return undefined
  }
}
