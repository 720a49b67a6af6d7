// Changing a gateway's folder: everything is checked together first, and a running gateway follows at once.

import { randomBytes } from 'node:crypto'
import { existsSync, statSync } from 'node:fs'
import { sha256 } from '#primitives'
import { Refusal } from '../base/refusal.js'
import { revocationsOf } from '../chain/revocations.js'
import { Trust } from '../chain/trust.js'
import type { Peer, Setup } from '../config/setup.js'
import { writeWhole } from '../node/files.js'
import type { Folder } from '../node/folder.js'
import { parseToml } from '../node/toml.js'
import { StoreKey } from '../store/store-key.js'
import { Admin } from './admin.js'
import { KeyChange } from './key-change.js'
import { printError } from './terminal.js'
import { TomlText } from './toml-edit.js'

export class Change extends KeyChange {
  readonly toml: TomlText
  readonly #before: string

  /** `text` is the configuration to start from, for a folder that has none yet. */
  constructor(folder: Folder, text?: string) {
    super(folder)
    this.toml = new TomlText(text ?? folder.configText())
    this.#before = text ? '' : String(this.toml)
  }

  /** Makes a token for a peer, keeps a copy for the commands, and returns it with the hash for the configuration. */
  newToken(peer: string): { token: string; token_sha256: string } {
    const token = randomToken()
    this.putSecret(this.folder.tokenFile(peer), `${token}\n`)
    return { token, token_sha256: sha256(token) }
  }

  /** The setup as it would be. Throws if that is not sound. */
  preview(): Setup {
    return this.folder.setup(String(this.toml), this.trust())
  }

  /** Each file goes before those that refer to it, so the folder is sound at every step. */
  override async apply(): Promise<void> {
    const { folder } = this
    const { config } = this.preview()
    this.writeKeys()
    if (String(this.toml) !== this.#before)
      writeWhole(folder.configFile, String(this.toml), statSync(folder.configFile, { throwIfNoEntry: false })?.mode)

    if (parseToml(this.#before).store && (String(this.toml) !== this.#before || this.cards.size > 0))
      printError(
        'Copy stampgate.toml, keys/ and secrets/ to every other replica: once this is in force, they answer settings-differ until they have it.',
      )

    const url = folder.runningAt()
    await (url && Admin.at(url, folder).call('POST', 'reload').catch(unlessAbsent))
    const revocations = revocationsOf(new Trust(this.cards.values()))
    if (!config.store || Object.keys(revocations).length === 0) return
    const { recordRevocations } = await import('../node/postgres-stores.js')
    await recordRevocations(folder, config, revocations).catch((error: Refusal) => {
      const advice = 'The folder has the revocation, but replicas elsewhere do not. Run this command again.'
      throw new Refusal(error.code, `${error.message} ${advice}`)
    })
  }
}

/** For cards and keys alone, in a gateway's folder or a hub's. */
export function keyChangeIn(folder: Folder): KeyChange {
  return folder.isHub() ? new KeyChange(folder) : new Change(folder)
}

export function randomToken(): string {
  return `sg_${randomBytes(32).toString('base64url')}`
}

/** For a folder that was made before there were store keys. */
export function ensureStoreKey({ storeKeyFile }: Folder, key: string = StoreKey.generate()): void {
  if (existsSync(storeKeyFile)) return
  writeWhole(storeKeyFile, `${key}\n`, 0o600)
  printError(`Made ${storeKeyFile}. Keep a copy: the stored content cannot be read without it.`)
}

export function peerNamed({ peers }: Setup, id: string): Peer {
  const peer = peers.get(id.trim().toLowerCase())
  if (peer) return peer
  throw new Refusal(
    'invalid-field',
    `${id} is not a peer. ${peers.size > 0 ? `The peers are ${[...peers.keys()].join(', ')}.` : 'Add it first.'}`,
  )
}

/** A gateway that has gone or is going, or a Worker, has nothing to reload. */
function unlessAbsent(error: Refusal): void {
  if (!['unreachable', 'stopping', 'not-found'].includes(error.code)) throw error
}
