import { appendFileSync, existsSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { type Command, Option } from 'commander'
import { Refusal } from '../../base/refusal.js'
import { IDENTITY, organisationOf } from '../../chain/identity.js'
import { rootEntry } from '../../chain/roots.js'
import { randomToken } from '../../node/config-change.js'
import { readText } from '../../node/files.js'
import type { Folder } from '../../node/folder.js'
import { MODELS } from '../../sovereignty/policy.js'
import { StoreKey } from '../../store/store-key.js'
import { Change } from '../change.js'
import { commandFor, folderOf } from '../folder.js'
import { asCount, asIdentity, asIdentityPatterns, asPlace, asWord } from '../options.js'
import { print, withExample } from '../terminal.js'
import { newRoot } from './key-root.js'

export interface InitOptions {
  id: string
  location: string
  listen?: string
  vouchesFor?: string[]
  hub?: string
  hubLocation?: string
  hubModel?: string
  behindProxy?: boolean
  tlsCert?: string
  tlsKey?: string
  edgeResidency?: string
  shards?: number
  store?: string
  storePasswordFile?: string
}

export function addInit(program: Command): void {
  const command = program
    .command('init')
    .description('make a gateway in the folder: its keys, its card, its settings, and a first hub with a token')
    .requiredOption('--id <id>', "the gateway's identity, such as acme.gateway", asIdentity)
    .requiredOption('--location <place>', 'where it runs: a country code such as DE, or EU, EEA or any', asPlace)
    .option('--listen <host:port>', 'where it listens (default: 127.0.0.1:8787)')
    .option('--tls-cert <file>', 'serve TLS with this PEM certificate')
    .option('--tls-key <file>', "that certificate's private key")
    .option('--behind-proxy', 'allow listening beyond loopback, because a proxy in front ends TLS')
    .option(
      '--vouches-for <patterns>',
      'the hubs that it may sign for (default: its own organisation, such as acme.*)',
      asIdentityPatterns,
    )
    .option('--hub <id>', "the first hub's identity (default: such as acme.hub)", asIdentity)
    .option('--hub-location <place>', "where that hub runs (default: the gateway's location)", asPlace)
    .option(
      '--hub-model <model>',
      'the AI models that the hub shows content to: none, local or frontier (the default)',
      asWord(MODELS),
    )
    // Only a Worker needs these two, so `worker --help` describes them.
    .addOption(
      new Option('--edge-residency <kind>').argParser(asWord(['regional-services', 'storage-only'])).hideHelp(),
    )
    .addOption(new Option('--shards <count>').argParser(asCount).hideHelp())
    .option('--store <url>', 'a PostgreSQL database, for replicas (default: SQLite in data/)')
    .option('--store-password-file <file>', "that database's password (default: PGPASSWORD)")
    .action(async (options: InitOptions) => {
      const folder = folderOf(command)
      const hub = await init(folder, options)
      const stampgate = commandFor(folder)
      print(
        `Made ${options.id}, located in ${options.location}, in ${folder.dir}`,
        ...(hub
          ? [`Its first hub is ${hub.id}, with the token ${hub.token}`, `(kept in ${folder.tokenFile(hub.id)})`]
          : []),
        '',
        'Next:',
        `  ${stampgate} card --out our.card.json    # send this to your partner`,
        `  ${stampgate} peer add THEIR.card.json --clearance internal --push-to https://THEIR-GATEWAY`,
        `  ${stampgate} route add --from ${hub?.id ?? 'HUB'} --to THEIR.gateway --topics 'trades.>'`,
        `  ${stampgate} serve`,
      )
    })
  withExample(command, 'stampgate init --id acme.gateway --location DE')
}

/** Returns the first hub. There is none if the gateway vouches for no name that a hub could have. */
export async function init(folder: Folder, options: InitOptions): Promise<{ id: string; token: string } | undefined> {
  const { id, location, listen = '127.0.0.1:8787', behindProxy, tlsCert, tlsKey, edgeResidency, shards } = options
  if (
    existsSync(folder.configFile) ||
    existsSync(folder.adminTokenFile) ||
    (existsSync(folder.keysDir) && folder.trust().card(id))
  )
    throw new Refusal(
      'folder-in-use',
      `${folder.dir} holds a gateway already, and nothing was changed. Pass --dir to make another.`,
    )
  if (folder.isHub())
    throw new Refusal(
      'folder-in-use',
      `${folder.dir} holds a hub's keys, which no gateway may have. Pass another --dir.`,
    )
  const vouches_for = options.vouchesFor ?? [organisationOf(id) ?? []].flat()
  if (vouches_for.length === 0)
    throw new Refusal(
      'invalid-field',
      `${id} does not show an organisation. Name the hubs that it signs for, with --vouches-for.`,
    )

  if (Boolean(tlsCert) !== Boolean(tlsKey)) throw new Refusal('invalid-field', 'Give both --tls-cert and --tls-key.')

  const settings = [
    `id = "${id}"`,
    `listen = ${JSON.stringify(listen)}`,
    behindProxy && 'behind_proxy = true',
    tlsCert &&
      tlsKey &&
      `tls = { cert = ${JSON.stringify(folder.settingFor(tlsCert))}, key = ${JSON.stringify(folder.settingFor(tlsKey))} }`,
    'retention = "7d"  # content is kept this long after its last delivery, and never past its ttl',
    edgeResidency && `edge_residency = "${edgeResidency}"`,
    shards && `shards = ${shards}`,
    options.store && `store = ${JSON.stringify(options.store)}`,
    options.storePasswordFile &&
      `store_password_file = ${JSON.stringify(folder.settingFor(options.storePasswordFile))}`,
  ]
  const change = new Change(folder, settings.filter(Boolean).join('\n'))
  change.putCard({
    id,
    keys: [rootEntry(newRoot(change).root, location), change.newKey(id, location, Date.now()).entry],
    vouches_for,
  })
  for (const file of [folder.adminTokenFile, folder.readOnlyTokenFile]) change.putSecret(file, `${randomToken()}\n`)
  if (!existsSync(folder.storeKeyFile)) change.putSecret(folder.storeKeyFile, `${StoreKey.generate()}\n`)

  const hubId =
    options.hub ??
    vouches_for.map((pattern) => pattern.replace(/\*$/, 'hub')).find((name) => name !== id && IDENTITY.test(name))
  const hub = hubId ? { id: hubId, ...change.newToken(hubId) } : undefined
  if (hub)
    change.toml.append(`[peers."${hub.id}"]`, {
      location: options.hubLocation ?? location,
      clearance: 'restricted',
      model: options.hubModel ?? 'frontier',
      token_sha256: hub.token_sha256,
    })
  folder.checkListen(change.preview().config)
  await change.apply()
  // An earlier gateway's ledger head would make the new, empty ledger look as if it had lost history.
  rmSync(`${folder.journalFile}.head`, { force: true })
  ignoreInGit(folder, [
    'secrets/',
    'data/',
    '/erased.jsonl',
    '/erased.jsonl.head',
    '/erased.jsonl.signed/',
    '/worker/',
    '.wrangler/',
  ])
  return hub
}

export function ignoreInGit({ dir }: Folder, lines: string[]): void {
  const file = join(dir, '.gitignore')
  const present = existsSync(file) ? readText(file) : ''
  const missing = lines.filter((line) => !present.split(/\r?\n/).includes(line))
  if (missing.length > 0) appendFileSync(file, `${/[^\n]$/.test(present) ? '\n' : ''}${missing.join('\n')}\n`)
}
