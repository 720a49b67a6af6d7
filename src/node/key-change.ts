// Changes the cards and secrets of a folder. This works in a hub's folder too, which has no stampgate.toml.

import { existsSync, mkdirSync } from 'node:fs'
import { join } from 'node:path'
import { isoTime } from '../base/time.js'
import { type Card, type CardKey, readCard } from '../chain/cards.js'
import type { SignedDocument } from '../chain/document.js'
import { generateKey, type PrivateKey, readPrivateKeys } from '../chain/signer.js'
import { Trust } from '../chain/trust.js'
import { generateAgeKey } from '../envelope/age.js'
import { CARD_FILES, cardsIn } from './cards.js'
import { fileName, listFiles, writeWhole } from './files.js'
import type { Folder } from './folder.js'
import { keepDocument } from './signed-files.js'

export interface NewKey {
  entry: CardKey
  keyId: string
  file: string
}

export class KeyChange {
  protected readonly cards = new Map<string, Card>()
  protected readonly documents: SignedDocument[] = []
  readonly #secrets = new Map<string, string>()

  constructor(readonly folder: Folder) {}

  putCard(card: Card): void {
    this.cards.set(card.id, card)
  }

  putDocument(document: SignedDocument): void {
    this.documents.push(document)
  }

  putSecret(file: string, text: string): void {
    this.#secrets.set(file, text)
  }

  /** The private keys that the folder would have after the change. */
  privateKeys(): PrivateKey[] {
    const fresh = [...this.#secrets].flatMap(([file, text]) => (file.endsWith('.pem') ? readPrivateKeys(text) : []))
    return [...this.folder.privateKeys(), ...fresh]
  }

  /** Makes a key for `id`, and returns its entry for the card. */
  newKey(id: string, location: string, from: number): NewKey {
    const key = generateKey()
    const file = join(this.folder.secretsDir, `${fileName(id)}.${key.keyId}.pem`)
    this.putSecret(file, key.pem())
    return { entry: { public_key: key.publicKey, location, not_before: isoTime(from) }, keyId: key.keyId, file }
  }

  /** The new key, with an age key beside it. */
  async withAgeKey(key: NewKey, postQuantum: boolean): Promise<NewKey> {
    const { secret, recipient } = await generateAgeKey({ postQuantum })
    this.putSecret(key.file.replace(/pem$/, 'agekey'), `# public key: ${recipient}\n${secret}\n`)
    return { ...key, entry: { ...key.entry, age_recipient: recipient } }
  }

  /** The cards as they would be after the change. Throws if a card is invalid. */
  trust(): Trust {
    const { folder, cards } = this
    const kept = existsSync(folder.keysDir) ? folder.trust().cards.filter(({ id }) => !cards.has(id)) : []
    return new Trust([...kept, ...cards.values()])
  }

  async apply(): Promise<void> {
    this.trust()
    this.writeKeys()
  }

  /** Writes secrets first, so that no card names a key that is missing. */
  protected writeKeys(): void {
    const { folder } = this
    mkdirSync(folder.keysDir, { recursive: true })
    mkdirSync(folder.secretsDir, { recursive: true, mode: 0o700 })
    for (const [file, text] of this.#secrets) writeWhole(file, text, 0o600)
    for (const document of this.documents) keepDocument(folder.keysDir, document)
    for (const card of this.cards.values()) writeCard(folder, card)
  }
}

/** Replaces the card in every file that has it, or starts a file for it. */
function writeCard(folder: Folder, card: Card): void {
  const holders = listFiles(folder.keysDir, CARD_FILES).filter((file) =>
    cardsIn(file).some((each) => readCard(each).id === card.id),
  )
  const own = join(folder.keysDir, `${fileName(card.id)}.json`)
  for (const file of holders.length > 0 ? holders : [own]) {
    const cards = existsSync(file) ? cardsIn(file).filter((each) => readCard(each).id !== card.id) : []
    writeWhole(file, `${JSON.stringify(cards.length > 0 ? [card, ...cards] : card, null, 2)}\n`)
  }
}
