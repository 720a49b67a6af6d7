// The client for `publish`, `subscribe`, `download` and `call`. In a gateway's or a hub's own folder it needs no flags.

import { existsSync } from 'node:fs'
import type { Command } from 'commander'
import { Refusal } from '../base/refusal.js'
import { readPrivateKeys } from '../chain/signer.js'
import type { Trust } from '../chain/trust.js'
import { redacted } from '../client/http.js'
import type { Peer, Setup } from '../config/setup.js'
import { checkAgeKeys } from '../envelope/age.js'
import { loadCards } from '../node/cards.js'
import { Client } from '../node/client.js'
import { fileError, parseFile, readText } from '../node/files.js'
import { ageKeysIn, type Folder } from '../node/folder.js'
import { runningAt } from '../node/running.js'
import { loadedFrom } from '../node/watch.js'
import { notRunning } from './admin.js'
import { asIdentity } from './options.js'

export interface ConnectFlags {
  url?: string
  gateway?: string
  keys?: string
  as?: string
  token?: string
  key?: string
  ageKey?: string
}

type Credential = { id?: string } & ({ token: string } | { key: () => string })

export function withConnectFlags(command: Command): Command {
  return command
    .option('--as <id>', 'the hub to act as, if the folder has several', asIdentity)
    .option('--url <url>', 'the gateway; default: the one that runs in the folder')
    .option('--gateway <id>', "the gateway's identity; default: the folder's", asIdentity)
    .option('--keys <dir>', "the folder of public cards; default: the folder's")
    .option('--token <token>', 'your token; STAMPGATE_TOKEN keeps it out of the process list')
    .option('--key <file>', 'your private key, to sign with')
}

export function withAgeKeyFlag(command: Command): Command {
  return command.option('--age-key <file>', "your age keys, to open sealed envelopes; default: those of a hub's folder")
}

/**
 * Checks the age keys first, so that a mistyped key stops the command and does not look like a fault in each envelope.
 */
export async function checkOwnAgeKeys(folder: Folder, { ageKey }: ConnectFlags): Promise<void> {
  if (!ageKey && !folder.isHub()) return
  await checkAgeKeys(ageKey ? ageKeysIn(ageKey) : folder.ageKeys()).catch((error: unknown) =>
    Promise.reject(fileError(ageKey ?? folder.secretsDir, error)),
  )
}

export function connect(
  folder: Folder,
  flags: ConnectFlags,
): { client: Client; url: string; peer?: Peer; signs: boolean } {
  const hub = folder.isHub() ? folder.hub() : undefined
  const setup = hub || (flags.url && !existsSync(folder.configFile)) ? undefined : folder.setup()
  const cards = flags.keys || !setup ? loadCards(flags.keys ?? folder.keysDir) : setup.trust
  const url = flags.url ?? hub?.url ?? runningAt(folder)
  if (!url) throw hub ? noGateway() : notRunning(folder)
  const gateway =
    flags.gateway ??
    setup?.id ??
    hub?.gateway ??
    only(
      cards.cards.filter((card) => (hub ? cards.vouches(card.id, hub.id) : card.vouches_for)).map(({ id }) => id),
      `Name the gateway at that URL with --gateway${hub ? ', and add its card with `stampgate hub trust`' : ''}`,
    )
  const credential =
    hub && !flags.key && !flags.token
      ? hubCredential(folder, flags.as ?? hub.id, cards)
      : (givenCredential(flags, cards) ?? folderCredential(folder, setup, flags.as))
  const peer =
    gateway === setup?.id
      ? (setup.peers.get(credential.id ?? '') ?? ('token' in credential ? setup.holderOf(credential.token) : undefined))
      : undefined
  // Like the gateway itself, the client takes new cards from a gateway's folder only once the whole folder is valid.
  const reloadCards = cards === setup?.trust ? loadedFrom([folder.keysDir], () => folder.setup().trust) : undefined
  const client = new Client({
    url,
    gateway,
    cards,
    reloadCards,
    ...credential,
    id: credential.id ?? peer?.id,
    ageKey: ageKeysOf(folder, flags),
  })
  return { client, url: redacted(url), peer, signs: 'key' in credential }
}

function noGateway(): Refusal {
  return new Refusal(
    'invalid-field',
    "This hub does not know its gateway. Run `stampgate hub trust FILE --url URL` with the gateway's card file, or pass --url.",
  )
}

export function ageKeysOf(folder: Folder, { ageKey: file }: ConnectFlags): (() => string) | undefined {
  if (file) return () => ageKeysIn(file).join('\n')
  const read = loadedFrom([folder.secretsDir], () => folder.ageKeys().join('\n'))
  return folder.isHub() && read() ? read : undefined
}

/** Returns all private keys. The client picks a key that is on its own card, and a rotation adds a new key. */
function signingKeys(folder: Folder): () => string {
  return loadedFrom([folder.secretsDir], () =>
    folder
      .privateKeys()
      .map((secret) => secret.pem())
      .join(''),
  )
}

function hubCredential(folder: Folder, id: string, cards: Trust): Credential {
  folder.refuseEncryptedKey(id, cards)
  return { id, key: signingKeys(folder) }
}

function givenCredential(
  { as, key: file, token = process.env.STAMPGATE_TOKEN }: ConnectFlags,
  cards: Trust,
): Credential | undefined {
  if (!file) return token ? { id: as, token } : undefined
  const keyIds = parseFile(file, readPrivateKeys).map(({ keyId }) => keyId)
  const owners = cards.cards.map(({ id }) => id).filter((id) => keyIds.some((keyId) => cards.key(id, keyId)))
  return {
    id: as ?? only(owners, `One card in the keys folder must have the key in ${file}`),
    key: () => readText(file),
  }
}

function folderCredential(folder: Folder, setup: Setup | undefined, as?: string): Credential {
  const [secrets, key] = [folder.privateKeys(), signingKeys(folder)]
  const credentialOf = (id: string): Credential[] => {
    if (secrets.some(({ keyId }) => setup?.trust.key(id, keyId))) return [{ id, key }]
    return existsSync(folder.tokenFile(id)) ? [{ id, token: readText(folder.tokenFile(id)).trim() }] : []
  }
  const ids = as ? [as] : [...(setup?.peers.keys() ?? [])]
  const found = ids.flatMap(credentialOf)
  if (found.length === 0) {
    if (setup) for (const id of ids.filter((each) => setup.trust.card(each))) folder.refuseEncryptedKey(id, setup.trust)
    throw new Refusal(
      'unauthenticated',
      `${folder.secretsDir} has no token or key for ${as ?? 'any peer'}. Pass --token or --key.`,
    )
  }
  const id = only(
    found.map(({ id }) => id ?? ''),
    'This folder has credentials for several hubs. Choose one with --as',
  )
  const credential = found[0] as Credential
  if ('token' in credential && !credential.token)
    throw new Refusal(
      'unauthenticated',
      `${folder.tokenFile(id)} is empty. Put the token back, or make a new one with \`stampgate token ${id}\`.`,
    )
  return credential
}

function only(candidates: string[], advice: string): string {
  if (candidates.length === 1) return candidates[0] as string
  throw new Refusal('invalid-field', `${advice}${candidates.length > 0 ? `: ${candidates.join(' or ')}` : ''}.`)
}
