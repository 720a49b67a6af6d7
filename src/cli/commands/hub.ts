// A hub's own folder, which keeps its keys from every gateway.
import { existsSync } from 'node:fs'
import type { Command } from 'commander'
import { stringify } from 'smol-toml'
import { Refusal } from '../../base/refusal.js'
import type { Card } from '../../chain/cards.js'
import { fingerprint } from '../../chain/fingerprint.js'
import { requireSafeUrl } from '../../client/http.js'
import { type Grant, toTrustAtHub } from '../../config/partner-cards.js'
import { TomlText } from '../../config/toml-edit.js'
import { readBundle } from '../../node/cards.js'
import { readText, writeWhole } from '../../node/files.js'
import { FirstHand } from '../../node/first-hand.js'
import type { Folder } from '../../node/folder.js'
import { KeyChange } from '../../node/key-change.js'
import { confirmFingerprint, type FingerprintFlags, withFingerprintFlags } from '../confirm-fingerprint.js'
import { describeCards } from '../describe-cards.js'
import { commandFor, folderOf } from '../folder.js'
import { asIdentity, asIdentityPatterns, asPlace } from '../options.js'
import { print, withExample } from '../terminal.js'
import { ignoreInGit } from './init.js'

interface HubOptions {
  id: string
  location: string
  postQuantum?: boolean
}

export function addHub(program: Command): void {
  const example = 'stampgate --dir desk hub init --id acme.desk --location DE'
  const hub = withExample(
    program.command('hub').description('manage the folder of a hub that has its own keys, for sealed envelopes'),
    example,
  )

  const init = hub
    .command('init')
    .description('make a hub in the folder: its signing key, its age key and its card')
    .requiredOption('--id <id>', "the hub's identity, such as acme.desk", asIdentity)
    .requiredOption('--location <place>', 'where it runs: a country code such as DE, or EU, EEA or any', asPlace)
    .option('--post-quantum', 'make a hybrid age key, which not every age tool reads yet')
    .action(async (options: HubOptions) => {
      const folder = folderOf(init)
      const card = await initHub(folder, options)
      const stampgate = commandFor(folder)
      print(
        `Made ${options.id}, located in ${options.location}, in ${folder.dir}`,
        `Fingerprint: ${fingerprint([card])}`,
        `Keep a copy of ${folder.secretsDir}: nothing that is sealed for this hub can be read without it.`,
        '',
        'Next:',
        `  ${stampgate} card --out hub.card.json    # your gateway takes this with \`peer add\``,
        `  ${stampgate} hub trust OUR-GATEWAY.card.json --url https://OUR-GATEWAY`,
        `  ${stampgate} hub trust THEIR.card.json`,
      )
    })
  withExample(init, example)

  const trust = hub
    .command('trust')
    .description("trust a new or updated card file: your gateway's, a partner's or another hub's")
    .argument('<file>', 'made with `stampgate card`')
    .option('--url <url>', "mark the file as that of this hub's own gateway, which runs at this URL")
    .option(
      '--vouches-for <patterns>',
      'the identities that it may sign for; default: its own organisation only',
      asIdentityPatterns,
    )
    .action(async (file: string, flags: Grant & FingerprintFlags & { url?: string }) => {
      const change = new KeyChange(folderOf(trust))
      const { id } = change.folder.hub()
      if (flags.url !== undefined) requireSafeUrl('--url', flags.url)
      const bundle = readBundle(file)
      if (bundle[0].id === id)
        throw new Refusal(
          'overlap',
          `That is the card of ${id} itself. Give the card file of a gateway or another hub.`,
        )
      const firstHand = new FirstHand(change.folder, bundle)
      const offered = toTrustAtHub(id, change.trust(), bundle, flags)
      const cards = offered.map((card) => firstHand.withOwnersKeysOnly(card, change.trust()))
      for (const card of cards) change.putCard(card)
      print('About to trust:', ...describeCards(cards))
      for (const card of cards.filter(({ keys }, index) => keys.length !== offered[index]?.keys.length))
        print(
          `Left out a key for ${card.id}, because the card file from ${card.id} did not have that key. If ${card.id} has rotated its key, trust its new card file.`,
        )
      await confirmFingerprint(bundle, flags)
      await change.apply()
      firstHand.save()
      if (flags.url) setGateway(change.folder, bundle[0].id, flags.url)
      print(`Trusted ${cards.map((card) => card.id).join(', ')}.`)
    })
  withExample(withFingerprintFlags(trust), 'stampgate hub trust acme.card.json --url https://gateway.acme.example')
}

export async function initHub(folder: Folder, { id, location, postQuantum = false }: HubOptions): Promise<Card> {
  if (existsSync(folder.configFile) || existsSync(folder.adminTokenFile))
    throw new Refusal(
      'folder-in-use',
      `${folder.dir} holds a gateway, which must not have a hub's keys. Pass another --dir.`,
    )
  const change = new KeyChange(folder)
  if (folder.isHub() || change.trust().card(id))
    throw new Refusal(
      'folder-in-use',
      `${folder.dir} holds a hub already, and nothing was changed. Pass another --dir.`,
    )
  const { entry } = await change.withAgeKey(change.newKey(id, location, Date.now()), postQuantum)
  const card = { id, keys: [entry] }
  change.putCard(card)
  await change.apply()
  writeWhole(folder.hubFile, stringify({ id }))
  ignoreInGit(folder, ['secrets/'])
  return card
}

export function setGateway({ hubFile }: Folder, gateway: string, url: string): void {
  const toml = new TomlText(readText(hubFile))
  toml.setAtTop({ gateway, url })
  writeWhole(hubFile, String(toml))
}
