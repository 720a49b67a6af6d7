// A gateway's folder: stampgate.toml, keys/, secrets/ and data/. A hub's has hub.toml, keys/ and secrets/.

import { X509Certificate } from 'node:crypto'
import { existsSync, statSync } from 'node:fs'
import { basename, isAbsolute, join, relative, resolve, sep } from 'node:path'
import { createSecureContext } from 'node:tls'
import * as z from 'zod'
import { attempt, invalidField, Refusal, reasonOf } from '../base/refusal.js'
import { parseWith, settings, typedIdentity } from '../chain/schema.js'
import {
  currentSigner,
  encryptedKeyAdvice,
  holdsEncryptedKey,
  type PrivateKey,
  readPrivateKeys,
} from '../chain/signer.js'
import type { Trust } from '../chain/trust.js'
import { isLoopback } from '../client/http.js'
import { type Config, readConfig } from '../config/schema.js'
import { Setup } from '../config/setup.js'
import { readToml } from '../config/toml.js'
import { CONNECTORS } from '../connectors/all.js'
import { readAgeKeys } from '../envelope/age.js'
import type { PeerTransports } from '../gateway/links/links.js'
import { StoreKey } from '../store/store-key.js'
import { readCards } from './cards.js'
import type { Tls } from './dial.js'
import { fileError, fileName, inFile, listFiles, parseFile, readText, writeWhole } from './files.js'
import { networkFor } from './network.js'
import { documentsIn } from './signed-files.js'

const KEY_FILES = /\.(pem|key)$/i

const AGE_KEY_FILES = /\.agekey$/i

const hubSettings = settings({
  id: typedIdentity,
  gateway: typedIdentity.optional(),
  url: z.string().trim().optional(),
})

export type HubSettings = z.output<typeof hubSettings>

export class Folder {
  readonly configFile: string
  readonly hubFile: string
  readonly keysDir: string
  readonly secretsDir: string
  readonly dataDir: string
  /** Where the parts of files are kept, unless the setting `files` names another place. */
  readonly filesDir: string
  readonly s3CredentialsFile: string
  readonly adminTokenFile: string
  readonly readOnlyTokenFile: string
  readonly storeKeyFile: string
  readonly addressFile: string
  /** The erasure journal. It is outside data/, so that it survives when data/ is lost or replaced by an older copy. */
  readonly journalFile: string
  /** Where a replica copies the signed documents that it holds. Like the journal, they outlast a restore. */
  readonly replicaDocumentsDir: string
  /** This file exists once the store in data/ has been moved to PostgreSQL. */
  readonly movedFile: string
  /** This file exists once this folder's gateway has had tables in a database. */
  readonly databaseMarker: string
  /** Where a backup is unpacked before it takes the store's place. */
  readonly restoringDir: string

  /** `overrides` take the place of those settings in the file. */
  constructor(
    readonly dir: string,
    private readonly overrides: object = {},
  ) {
    this.configFile = join(dir, 'stampgate.toml')
    this.hubFile = join(dir, 'hub.toml')
    this.keysDir = join(dir, 'keys')
    this.secretsDir = join(dir, 'secrets')
    this.dataDir = join(dir, 'data')
    this.filesDir = join(this.dataDir, 'files')
    this.s3CredentialsFile = join(this.secretsDir, 's3.env')
    this.journalFile = process.env.STAMPGATE_JOURNAL || join(dir, 'erased.jsonl')
    this.replicaDocumentsDir = `${this.journalFile}.signed`
    this.adminTokenFile = join(this.secretsDir, 'admin.token')
    this.readOnlyTokenFile = join(this.secretsDir, 'readonly.token')
    this.storeKeyFile = join(this.secretsDir, 'store.key')
    this.movedFile = join(this.dataDir, 'moved.txt')
    this.databaseMarker = join(this.dataDir, 'postgres.made')
    this.restoringDir = join(this.dataDir, 'restoring')
    this.addressFile = join(this.dataDir, 'running.json')
  }

  storeFile(shard: number): string {
    return join(this.dataDir, `shard-${shard}.db`)
  }

  tokenFile(peer: string): string {
    return join(this.secretsDir, `${fileName(peer)}.token`)
  }

  /** A path from the configuration, which is relative to the folder. */
  path(setting: string): string {
    return resolve(this.dir, setting)
  }

  /**
   * Turns a typed path into a setting. A path inside the folder stays relative, so that a copy of the folder works
   * anywhere.
   */
  settingFor(typed: string): string {
    const inside = relative(this.dir, typed)
    return inside.split(sep)[0] === '..' || isAbsolute(inside) ? resolve(typed) : inside.replaceAll(sep, '/')
  }

  configText(): string {
    if (existsSync(this.configFile)) return readText(this.configFile)
    if (this.isHub())
      throw new Refusal(
        'no-folder',
        `${this.dir} is a hub's folder, and this command is for a gateway's. Pass --dir. A hub takes cards with \`stampgate hub trust\`.`,
      )
    throw new Refusal(
      'no-folder',
      `There is no ${this.configFile}. Pass --dir, or make a gateway with \`stampgate init --id acme.gateway --location DE\`.`,
    )
  }

  config(text: string = this.configText()): Config {
    return inFile(this.configFile, () =>
      readToml(text, (table) => readConfig({ ...table, ...this.overrides }, CONNECTORS)),
    )
  }

  /** When the settings or cards were last written or moved here, even if a copy preserved older modification times. */
  changedAt(): number {
    const paths = [this.configFile, this.keysDir, ...listFiles(this.keysDir, /./)]
    return Math.max(...paths.map((path) => statSync(path, { throwIfNoEntry: false })?.ctimeMs ?? 0))
  }

  isHub(): boolean {
    return existsSync(this.hubFile) && !existsSync(this.configFile)
  }

  hub(): HubSettings {
    if (!this.isHub())
      throw new Refusal(
        'no-folder',
        `${this.dir} is not a hub's folder. Pass --dir, or make one with \`stampgate hub init --id acme.desk --location DE\`.`,
      )
    const hub = parseFile(this.hubFile, (text) => readToml(text, (table) => parseWith(hubSettings, table)))
    if (this.trust().card(hub.id)) return hub
    const problem = `is ${hub.id}, which has no card in keys/. Put its card back, or correct the id.`
    throw fileError(this.hubFile, invalidField('id', problem))
  }

  /** The hub's age keys. Retired keys are included, because envelopes that were sealed for them may still arrive. */
  ageKeys(): string[] {
    return this.#secretFiles(AGE_KEY_FILES).flatMap(ageKeysIn)
  }

  /** The cards as the operator has confirmed them, without what their roots have signed since. */
  trust(): Trust {
    return readCards(this.keysDir)
  }

  /** The Ed25519 keys among the PEM files. Those files may also include a TLS key. */
  privateKeys(): PrivateKey[] {
    return this.#secretFiles(KEY_FILES).flatMap((file) => {
      const text = readText(file)
      const keys = attempt(() => readPrivateKeys(text))
      return keys instanceof Refusal ? [] : keys
    })
  }

  /** Throws if `id` has no signing key here and an encrypted key file may be the reason. */
  refuseEncryptedKey(id: string, trust: Trust): void {
    const file = this.#encryptedKeyFile()
    if (file && attempt(() => currentSigner(id, this.privateKeys(), trust, Date.now())) instanceof Refusal)
      throw new Refusal('no-signing-key', encryptedKeyAdvice(file))
  }

  #encryptedKeyFile(): string | undefined {
    return this.#secretFiles(KEY_FILES).find((file) => holdsEncryptedKey(readText(file)))
  }

  #secretFiles(ending: RegExp): string[] {
    return existsSync(this.secretsDir) ? listFiles(this.secretsDir, ending) : []
  }

  adminToken(): string | undefined {
    return tokenIn(this.adminTokenFile)
  }

  readOnlyToken(): string | undefined {
    return tokenIn(this.readOnlyTokenFile)
  }

  storeKey(): StoreKey {
    const file = this.storeKeyFile
    const text = tokenIn(file)
    if (text !== undefined) return inFile(file, () => new StoreKey(text))
    throw new Refusal(
      'no-store-key',
      `There is no ${file}, which the store's content is encrypted under. Copy it from another replica or from your backup. Only for a new store, make one with \`openssl rand -base64 32\`.`,
    )
  }

  /** Makes the store key if the folder has none, as in a folder from an earlier release. Returns whether it did. */
  ensureStoreKey(key?: string): boolean {
    if (existsSync(this.storeKeyFile)) return false
    writeWhole(this.storeKeyFile, `${key ?? StoreKey.generate()}\n`, 0o600)
    return true
  }

  /** Whether a store exists already, so that opening it would not create one. */
  hasStore(): boolean {
    return this.config().store !== undefined || existsSync(this.storeFile(0))
  }

  /** Reads and checks the whole folder. `text` and `trust` replace what is on disk, so that an edit can be tried first. */
  setup(text?: string, trust?: Trust, now: number = Date.now()): Setup {
    const config = this.config(text)
    const cards = trust ?? this.trust()
    const encrypted = this.#encryptedKeyFile()
    // The store key may be missing. On SQLite only data subjects need it, and that feature reports its absence.
    const storeKey = attempt(() => this.storeKey())
    const secrets = {
      storeKey: storeKey instanceof Refusal ? undefined : storeKey,
      keys: this.privateKeys(),
      adminToken: this.adminToken(),
      readOnlyToken: this.readOnlyToken(),
      // Senders see the reason why the gateway cannot sign, so this leaves out the path.
      encryptedKeyFile: encrypted && basename(encrypted),
    }
    const documents = documentsIn(this.keysDir)
    return inFile(this.configFile, () => new Setup(config, cards, secrets, now, { documents }))
  }

  /** How links reach peers from here. */
  get reach(): PeerTransports {
    const readFile = (file: string): string => readText(this.path(file))
    return { connectors: CONNECTORS, readFile, tlsOf: (peer) => this.tlsOf(peer), networkFor }
  }

  /** Reads the files that a peer's `tls` names, for `networkFor`. Throws if a file is invalid. */
  tlsOf({ id, tls = {} }: { id: string; tls?: Tls }): Tls {
    const read = (file?: string): string | undefined => file && readText(this.path(file))
    const pem = { ca: read(tls.ca), cert: read(tls.cert), key: read(tls.key) }
    try {
      for (const certificate of [pem.ca, pem.cert]) if (certificate !== undefined) new X509Certificate(certificate)
      if (pem.key !== undefined) createSecureContext({ cert: pem.cert, key: pem.key || 'empty' })
      return pem
    } catch (error) {
      throw invalidField(
        `peers."${id}".tls`,
        `does not name PEM certificates and a key that fits (${reasonOf(error)}). Check the files.`,
      )
    }
  }

  /** Refuses to listen where credentials and content would cross a network in the clear. */
  checkListen(config: Config): void {
    const exposed = (['listen', 'admin_listen'] as const).find((name) => !isLoopback(config[name]?.host ?? 'localhost'))
    if (!exposed || config.tls || config.behind_proxy) return
    const advice =
      'is beyond loopback. Add tls = { cert = "…", key = "…" }, or behind_proxy = true if a proxy ends TLS. For init, the flags are --tls-cert with --tls-key, and --behind-proxy.'
    throw fileError(this.configFile, invalidField(exposed, advice))
  }
}

export function ageKeysIn(file: string): string[] {
  return parseFile(file, readAgeKeys)
}

function tokenIn(file: string): string | undefined {
  return existsSync(file) ? readText(file).trim() : undefined
}
