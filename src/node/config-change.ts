import { randomBytes } from 'node:crypto'
import { statSync } from 'node:fs'
import { sha256 } from '#primitives'
import type { Setup } from '../config/setup.js'
import { TomlText } from '../config/toml-edit.js'
import { writeWhole } from './files.js'
import type { Folder } from './folder.js'
import { KeyChange } from './key-change.js'

/** A change to a gateway's stampgate.toml, cards and secrets. They are validated together before any file is written. */
export class ConfigChange extends KeyChange {
  readonly toml: TomlText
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

  override async apply(): Promise<void> {
    this.write()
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
