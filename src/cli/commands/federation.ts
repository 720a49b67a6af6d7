// The commands of a federation's signer. Its folder has the key, the list of members, and the signed directory.
import { existsSync, mkdirSync } from 'node:fs'
import { join } from 'node:path'
import { type Command, Option } from 'commander'
import * as z from 'zod'
import { parseJson } from '../../base/json.js'
import { Refusal } from '../../base/refusal.js'
import { isoTime } from '../../base/time.js'
import { directoryIn, type Federation, MAX_MEMBERS, type Member, readMembers } from '../../chain/directory.js'
import { draftDocument, rootId, textToSign } from '../../chain/document.js'
import { fingerprint } from '../../chain/fingerprint.js'
import { isRoot, rootOf } from '../../chain/roots.js'
import { identity, parseWith } from '../../chain/schema.js'
import { generateKey, type PrivateKey, readPrivateKeys } from '../../chain/signer.js'
import { requireSafeUrl } from '../../client/http.js'
import { readBundle } from '../../node/cards.js'
import { inFile, parseFile, writeWhole } from '../../node/files.js'
import type { Folder } from '../../node/folder.js'
import { documentText, readDocumentFile } from '../../node/signed-files.js'
import { confirmFingerprint, type FingerprintFlags, withFingerprintFlags } from '../confirm-fingerprint.js'
import { commandFor, folderOf } from '../folder.js'
import { asIdentity, asPlace, asSeconds } from '../options.js'
import { plural, print, withExample } from '../terminal.js'
import { ignoreInGit } from './init.js'

const SIGN_NEXT = 'Run `stampgate federation sign` to put that in the directory.'

const draft = z.strictObject({ name: identity, members: z.array(z.unknown()) })

export function addFederation(program: Command): void {
  const example = 'stampgate --dir office federation init --name health-net'
  const federation = program.command('federation').description("keep and sign a federation's directory of members")
  withExample(federation, example)

  const init = federation
    .command('init')
    .description("make the folder of the directory's signer, with its key")
    .requiredOption('--name <name>', "the federation's name, such as health-net", asIdentity)
    .action(({ name }: { name: string }) => {
      const office = new Office(folderOf(init))
      const root = office.create(name)
      print(
        `Made the federation ${name} in ${office.folder.dir}`,
        `Fingerprint: ${fingerprint({ name, root })}`,
        `Keep a copy of ${office.keyFile}: every member must join again if it is lost.`,
        '',
        'Next:',
        `  ${commandFor(office.folder)} federation add THEIR.card.json --url https://THEIR-GATEWAY`,
        `  ${commandFor(office.folder)} federation sign`,
      )
    })
  withExample(init, example)

  const add = federation
    .command('add')
    .description('add a member, or change one')
    .argument('<file>', "the member's card file, from `stampgate card`")
    .option('--url <url>', 'the URL of its gateway; leave it out if the gateway accepts no connections')
    .option('--location <place>', "default: its key's", asPlace)
    .option('--new-root', 'replace the root key that is listed for this member')
    .action(async (file: string, flags: FingerprintFlags & { url?: string; location?: string; newRoot?: boolean }) => {
      const office = new Office(folderOf(add))
      if (flags.url) requireSafeUrl('--url', flags.url)
      const bundle = readBundle(file)
      const [{ id, keys }] = bundle
      const root = rootOf(bundle[0])
      if (!root)
        throw new Refusal(
          'no-root',
          `${id} has no root key. Ask it to run \`stampgate key root\`, and to send its card again.`,
        )
      const { name, members } = office.read()
      const listed = members.get(id)?.root ?? root
      if (listed !== root && !flags.newRoot)
        throw new Refusal(
          'root-changed',
          `${id} is listed with the root ${rootId(listed)}, and this card has ${rootId(root)}. Ask the contact that you already have there whether it has changed its root. If it has, add --new-root.`,
        )
      const location = flags.location ?? (keys.findLast((key) => !isRoot(key) && !key.revoked_at) ?? keys[0])?.location
      const url = (flags.url ?? members.get(id)?.url) || undefined
      const changed = readMembers([...members.set(id, { id, root, location: location as string, url }).values()])
      print(`About to list ${id}, in ${location}${url ? `, at ${url}` : ''}.`)
      await confirmFingerprint(bundle, flags)
      office.write(name, changed)
      print(`Listed ${id}. ${SIGN_NEXT}`)
    })
  withExample(withFingerprintFlags(add), 'stampgate federation add lab.card.json --url https://gateway.lab.example')

  const remove = federation
    .command('remove')
    .description('remove a member; other members disconnect from it when they get the new directory')
    .argument('<id>', "the member's identity", asIdentity)
    .action((id: string) => {
      const office = new Office(folderOf(remove))
      const { name, members } = office.read()
      const member = members.get(id)
      if (!member || member.removed_at)
        throw new Refusal('invalid-field', `${id} is not a member. See ${office.membersFile}.`)
      office.write(name, members.set(id, { ...member, removed_at: isoTime(Date.now()) }))
      print(`Removed ${id}. ${SIGN_NEXT}`)
    })
  withExample(remove, 'stampgate federation remove lab.gateway')

  const sign = federation
    .command('sign')
    .description('write the next version of directory.json')
    .addOption(
      new Option('--expires <duration>', 'how long this version is valid')
        .argParser(asSeconds)
        .default(30 * 86_400, '30d'),
    )
    .action(({ expires }: { expires: number }) => {
      const office = new Office(folderOf(sign))
      const expires_at = isoTime(Date.now() + expires * 1000)
      const { version, count, ...signer } = office.sign(expires_at)
      print(
        `Wrote version ${version} of ${office.directoryFile}, with ${plural(count, 'member')}. It expires at ${expires_at}.`,
        `Fingerprint: ${fingerprint(signer)}`,
        'Publish it at its URL, or have any member run `stampgate join` with it. Members pass it to their partners.',
      )
    })
  withExample(sign, 'stampgate federation sign')
}

class Office {
  readonly keyFile: string
  readonly membersFile: string
  readonly directoryFile: string

  constructor(readonly folder: Folder) {
    this.keyFile = join(folder.secretsDir, 'federation.pem')
    this.membersFile = join(folder.dir, 'federation.json')
    this.directoryFile = join(folder.dir, 'directory.json')
  }

  /** Returns the signer's public key. */
  create(name: string): string {
    if ([this.keyFile, this.membersFile, this.directoryFile].some(existsSync))
      throw new Refusal(
        'folder-in-use',
        `${this.folder.dir} holds a federation already, and nothing was changed. Pass another --dir.`,
      )
    const key = generateKey()
    inFile(this.folder.dir, () => {
      mkdirSync(this.folder.dir, { recursive: true })
      mkdirSync(this.folder.secretsDir, { recursive: true, mode: 0o700 })
    })
    writeWhole(this.keyFile, key.pem(), 0o600)
    this.write(name, new Map())
    ignoreInGit(this.folder, ['secrets/'])
    return key.publicKey
  }

  read(): { name: string; members: Map<string, Member> } {
    if (!existsSync(this.membersFile))
      throw new Refusal(
        'no-folder',
        `There is no ${this.membersFile}. Pass --dir, or run \`stampgate federation init --name NAME\`.`,
      )
    return parseFile(this.membersFile, (text) => {
      const { name, members } = parseWith(draft, parseJson(text).value)
      return { name, members: readMembers(members) }
    })
  }

  write(name: string, members: Map<string, Member>): void {
    if (members.size > MAX_MEMBERS)
      throw new Refusal(
        'document-too-large',
        `A directory lists at most ${MAX_MEMBERS} members. Delete removed ones from ${this.membersFile}.`,
      )
    writeWhole(this.membersFile, `${JSON.stringify({ name, members: [...members.values()] }, null, 2)}\n`)
  }

  sign(expires_at: string): Federation & { version: number; count: number } {
    const { name, members } = this.read()
    const key = parseFile(this.keyFile, readPrivateKeys)[0] as PrivateKey
    const last = existsSync(this.directoryFile) ? readDocumentFile(this.directoryFile) : undefined
    const version = (last?.version ?? 0) + 1
    const { body, ...head } = draftDocument(
      { type: 'directory', id: name, version, root: key.publicKey },
      { previous: last?.sha256, expires_at, members: [...members.values()] },
    )
    const document = { ...head, signature: key.sign(textToSign(head)), body }
    inFile(this.membersFile, () => directoryIn(document))
    writeWhole(this.directoryFile, documentText(document))
    return {
      name,
      root: key.publicKey,
      version,
      count: [...members.values()].filter((each) => !each.removed_at).length,
    }
  }
}
