import { randomBytes } from 'node:crypto'
import { statSync } from 'node:fs'
import { sha256 } from '#primitives'
import { canonical } from '../base/json.js'
import { attempt } from '../base/refusal.js'
import type { SignedDocument } from '../chain/document.js'
import { rootOf } from '../chain/roots.js'
import { unsignedCards } from '../config/followed.js'
import { ownBundle } from '../config/partner-cards.js'
import { Setup } from '../config/setup.js'
import { TomlText } from '../config/toml-edit.js'
import { writeWhole } from './files.js'
import type { Folder } from './folder.js'
import { KeyChange } from './key-change.js'
import { undeployed } from './revocation.js'
import { draftCards, signed, signerOfRoot } from './root.js'

/** A change to a gateway's stampgate.toml, cards and secrets. They are validated together before any file is written. */
export class ConfigChange extends KeyChange {
  readonly toml: TomlText
  /** The latest signed version of the gateway's cards, if that is not the one in the folder. */
  last?: SignedDocument
  /** False for a revocation whose date is not final yet, since partners keep the first date that they see. */
  signs = true
  protected readonly before: string

  /** `text` is the configuration to start from, for a folder that has none yet. */
  constructor(folder: Folder, text?: string) {
    super(folder)
    this.toml = new TomlText(text ?? folder.configText())
    this.before = text ? '' : String(this.toml)
  }

  /** Makes a token for a peer, keeps a copy for the commands, and returns it with the hash for the configuration. */
  newToken(peer: string): { token: string; token_sha256: string } {
    const token = randomToken()
    this.putSecret(this.folder.tokenFile(peer), `${token}\n`)
    return { token, token_sha256: sha256(token) }
  }

  /** The setup as it would be after the change. Throws if that setup is invalid. */
  preview(): Setup {
    return this.folder.setup(String(this.toml), this.trust())
  }

  /** Has the root sign the next version of the gateway's cards. Returns false if there is no root at hand. */
  async sign(): Promise<boolean> {
    const setup = this.preview()
    const root = rootOf(setup.trust.card(setup.id))
    const signer = root && signerOfRoot(this, root, setup.config.root_command)
    if (signer) this.putDocument(await signed(draftCards(ownBundle(setup), this.last ?? setup.ownDocument), signer))
    return Boolean(signer)
  }

  override async apply(): Promise<void> {
    await this.signIfChanged()
    this.write()
  }

  /** Signs before anything is written, so that a root which fails changes nothing. Returns false if the root is offline. */
  protected async signIfChanged(): Promise<boolean> {
    if (!this.signs || this.documents.some(({ type }) => type === 'cards') || undeployed(this.folder).length > 0)
      return true
    const [after, before] = [this.preview(), this.before ? attempt(() => this.folder.setup()) : undefined]
    const isSame = before instanceof Setup && canonical(ownBundle(before)) === canonical(ownBundle(after))
    return isSame || !unsignedCards(after, after.ownDocument) || this.sign()
  }

  /** Writes each file before the files that refer to it, so that the folder is valid at every step. */
  protected write(): Setup {
    const { folder } = this
    const setup = this.preview()
    this.writeKeys()
    if (String(this.toml) !== this.before)
      writeWhole(folder.configFile, String(this.toml), statSync(folder.configFile, { throwIfNoEntry: false })?.mode)
    return setup
  }
}

export function randomToken(): string {
  return `sg_${randomBytes(32).toString('base64url')}`
}
