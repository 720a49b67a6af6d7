import type { Command } from 'commander'
import { Refusal } from '../../base/refusal.js'
import { directoryIn, expiryOf, type Member } from '../../chain/directory.js'
import { checkDocument, type SignedDocument, titleOf } from '../../chain/document.js'
import { Holdings } from '../../chain/holdings.js'
import { fetchDocument } from '../../client/documents.js'
import { redacted, requireSafeUrl, unreachable } from '../../client/http.js'
import { hasRoot, isListed, rootChanged } from '../../config/members.js'
import type { Setup } from '../../config/setup.js'
import { fileError } from '../../node/files.js'
import { networkFor } from '../../node/network.js'
import { readDocumentFile } from '../../node/signed-files.js'
import { withUrlFlag } from '../admin.js'
import { Change } from '../change.js'
import { confirmFingerprint, type FingerprintFlags, withFingerprintFlags } from '../confirm-fingerprint.js'
import { folderOf } from '../folder.js'
import { heldBy } from '../held.js'
import { plural, print, withExample } from '../terminal.js'

const URL_START = /^[a-z]+:\/\//i

export function addJoin(program: Command): void {
  const command = withFingerprintFlags(withUrlFlag(program.command('join')))
    .description("trust a federation's directory, or import a newer version of it")
    .argument('<file-or-url>', 'its directory.json; if you give a URL, the gateway polls it for newer versions')
    .option('--new-signer', 'switch from the current federation or signer to this one')
    .action(async (source: string, flags: FingerprintFlags & { newSigner?: boolean }) => {
      const change = new Change(folderOf(command))
      const setup = change.folder.setup()
      const document = URL_START.test(source) ? await download(source) : readDocumentFile(source)
      if (document.type !== 'directory') throw new Refusal('document-invalid', `${titleOf(document)} is no directory.`)
      const offered = { name: document.id, root: document.root }
      const joined = flags.newSigner ? undefined : setup.config.federation
      const holdings = joined ? await heldBy(command, setup) : new Holdings(setup.trust, offered)
      checkDocument(document, joined?.root ?? offered.root)
      holdings.take(document, Date.now())
      const expiry = expiryOf(document, Date.now())
      if (expiry && !joined) throw expiry

      const { members } = directoryIn(document)
      const current = [...members.values()].filter(({ removed_at }) => !removed_at)
      const peers = [...setup.peers.values()].filter(
        ({ id, member }) => member === undefined && isListed(document, setup.trust.card(id)),
      )
      print(`${titleOf(document)} has ${plural(current.length, 'member')}.`, ...ownEntry(setup, members.get(setup.id)))
      if (!joined || flags.fingerprint) await confirmFingerprint(offered, flags)
      change.toml.setAtTop({ federation: { ...offered, url: URL_START.test(source) ? source : joined?.url } })
      for (const { id } of peers) change.toml.setInPeer(id, { member: true })
      // A member of the federation before would otherwise count as removed from this one.
      for (const { id, member } of joined ? [] : setup.peers.values())
        if (member && !isListed(document, setup.trust.card(id))) change.toml.setInPeer(id, { member: '' })
      change.putDocument(document)
      await change.apply()
      print(
        joined
          ? `The gateway has version ${document.version}, and hands it to its partners.`
          : `Joined ${document.id}. Connect to a member with \`stampgate peer add ID --clearance …\` and a route.`,
      )
    })
  withExample(command, "stampgate join https://health-net.example/directory.json --fingerprint '5923 0469 …'")
}

async function download(url: string): Promise<SignedDocument> {
  requireSafeUrl('The URL', url)
  return fetchDocument(networkFor(), url).catch((error: unknown) => {
    throw error instanceof Refusal ? fileError(redacted(url), error) : unreachable(url, error)
  })
}

function ownEntry(setup: Setup, member: Member | undefined): string[] {
  if (!member || member.removed_at) return [`${setup.id} is not among them. Send its card to the directory's signer.`]
  if (hasRoot(setup.trust.card(setup.id), member)) return []
  throw rootChanged(member, true)
}
