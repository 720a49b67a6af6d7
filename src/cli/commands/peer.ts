import { existsSync, rmSync } from 'node:fs'
import type { Command } from 'commander'
import { Refusal } from '../../base/refusal.js'
import { isoTime } from '../../base/time.js'
import { cardOfMember, type Member } from '../../chain/directory.js'
import { rootId } from '../../chain/document.js'
import { isListed, memberNamed } from '../../config/members.js'
import { type Bundle, isOwnHub, toTrust } from '../../config/partner-cards.js'
import { type Peer, peerNamed, type Setup } from '../../config/setup.js'
import type { PeerStatus } from '../../gateway/operations/status.js'
import { waitingFor } from '../../gateway/operations/waiting.js'
import { readBundle } from '../../node/cards.js'
import {
  addHub,
  addPartner,
  allowOverlap,
  type PeerFlags,
  refuseKnown,
  settingsFrom,
} from '../../node/peer-settings.js'
import { isBuiltAsWorker } from '../../node/revocation.js'
import { keepingHistory, vouchedInLedger } from '../../node/vouched-history.js'
import { CLASSIFICATIONS, MODELS } from '../../sovereignty/policy.js'
import { hasRules, rulesInWords } from '../../terms/route-rules.js'
import { type Admin, listeningAt, withAdmin, withUrlFlag } from '../admin.js'
import { Change } from '../change.js'
import { confirmFingerprint, withFingerprintFlags } from '../confirm-fingerprint.js'
import { describeCards } from '../describe-cards.js'
import { folderOf } from '../folder.js'
import { followedBy, heldBy } from '../held.js'
import { asIdentity, asIdentityPatterns, asPlace, asWord, withWebhookFlags } from '../options.js'
import { agrees } from '../prompt.js'
import { columns, plural, print, withExample } from '../terminal.js'
import { discard } from './discard.js'
import { deleteQueue } from './queue.js'

interface RemoveFlags {
  discard?: boolean
  url?: string
}

export function addPeer(program: Command): void {
  const peer = program
    .command('peer')
    .description('add, change, list and remove the parties that this gateway talks to')
  withExample(peer, 'stampgate peer list')

  const add = withPeerFlags(peer.command('add'))
    .description('add a partner from its card file or the directory, or with --hub add a client application')
    .argument(
      '[file-or-id]',
      'a card file that a partner or a hub made with `stampgate card`, or the identity of a member of the directory',
    )
    .option('--hub <id>', 'add this hub, and print its token unless it is a service', asIdentity)
    .option('--signs', 'with --hub: give it a key and a card instead of a token')
    .action(async (file: string | undefined, flags: PeerFlags) => {
      const change = new Change(folderOf(add))
      const { federation } = change.folder.config()
      const directory = federation && file ? (await heldBy(add, change.folder.setup())).directory : undefined
      const member =
        directory && file && !isFile(file) ? memberNamed(change.folder.setup(), directory, file) : undefined
      const bundle = bundleOf(member, file)
      if (bundle) refuseKnown(change.folder.setup(), bundle[0].id)
      if (!flags.clearance)
        throw new Refusal(
          'invalid-field',
          `Give the highest classification that this peer may receive, with --clearance ${CLASSIFICATIONS.join('|')}.`,
        )
      if (Boolean(file) === Boolean(flags.hub))
        throw new Refusal('invalid-field', "Give either a partner's card file or --hub.")
      if (!bundle) return print(...(await addHub(change, flags.hub as string, flags)))
      const pushTo = flags.pushTo ?? ((flags.pullFrom ?? flags.webhook) ? undefined : member?.url)
      const isMember = flags.member ?? (directory && isListed(directory, bundle[0]))
      const cards = addPartner(change, bundle, {
        location: member?.location,
        ...flags,
        pushTo: pushTo || undefined,
        member: isMember || undefined,
      })
      if (member && directory) {
        change.putDocument(directory)
        print(
          `The directory of ${directory.id} lists ${member.id} in ${member.location}, with root ${rootId(member.root)}.`,
        )
      } else await confirm(change, bundle, cards, flags)
      await keepHistory(add, change, cards)
      await change.apply()
      print(`Added ${bundle[0].id}. Nothing flows until there is a route: see \`stampgate route add --help\`.`)
      if (isOwnHub(change.folder.setup(), bundle))
        print('Your card file now includes this hub, so send it to your partners again.')
    })
  withExample(
    add,
    'stampgate peer add globex.gateway.card.json --clearance confidential --push-to https://gateway.globex.example',
    'stampgate peer add lab.gateway --clearance internal',
    'stampgate peer add --hub acme.billing --clearance internal',
    'stampgate peer add --hub acme.pricing --clearance internal --service http://127.0.0.1:9000/api',
  )

  const update = withPeerFlags(peer.command('update'))
    .description(
      "change a peer's settings, or import its new card file; an empty URL or file name removes that setting",
    )
    .argument('<id-or-file>')
    .action(async (target: string, flags: PeerFlags) => {
      const change = new Change(folderOf(update))
      const typedId = target.toLowerCase()
      // Write the allowance first, so that this also fixes a folder that fails to load without it.
      if (flags.allowOverlap && change.folder.config().peers[typedId]) allowOverlap(change, typedId, flags)
      const setup = change.preview()
      const bundle = !setup.peers.has(typedId) && isFile(target) ? readBundle(target) : undefined
      const { id, tls } = peerNamed(setup, bundle?.[0].id ?? target)
      const card = setup.trust.card(id)
      const offered: Bundle | undefined = bundle ?? (flags.vouchesFor && card ? [card] : undefined)
      const cards = offered && toTrust(setup, offered, flags)
      for (const each of cards ?? []) change.putCard(each)
      const settings = settingsFrom(change, id, flags, tls)
      allowOverlap(change, id, flags)
      if (Object.values(settings).some((value) => value !== undefined)) change.toml.setInPeer(id, settings)
      else if (!cards && !flags.allowOverlap)
        throw new Refusal(
          'invalid-field',
          'There is nothing to change. Give a setting, or the new card file in place of the id.',
        )
      if (bundle && cards) {
        await confirm(change, bundle, cards, flags)
        await keepHistory(update, change, cards)
      }
      await change.apply()
      print(`Updated ${id}.`)
    })
  withExample(
    update,
    'stampgate peer update globex.gateway.card.json',
    'stampgate peer update globex.gateway --clearance internal',
  )

  const list = withUrlFlag(peer.command('list')).description('show the peers and the routes')
  withExample(
    list.action(async () => print(...listing(await followedBy(list, folderOf(list).setup())))),
    'stampgate peer list',
  )

  const remove = withUrlFlag(peer.command('remove'))
    .description('remove a peer and its routes, and close its sockets; its cards stay, so that history still verifies')
    .argument('<id>')
    .option('--discard', 'discard the envelopes that wait for it, without asking')
    .action(async (name: string, flags: RemoveFlags) => {
      const change = new Change(folderOf(remove))
      const setup = change.folder.setup()
      const { id } = peerNamed(setup, name)
      const routes = setup.config.routes.flatMap(({ from, to }, index) => (from === id || to === id ? [index] : []))
      const hasStore = await confirmLoss(remove, id, flags)
      change.toml.removePeer(id, routes)
      await change.apply()
      rmSync(change.folder.tokenFile(id), { force: true })
      print(`Removed ${id} and ${plural(routes.length, 'route')}.`)
      // Discard after the removal, so that nothing more is queued for the peer.
      if (!hasStore) return
      await withAdmin(remove, async (admin) => {
        const left = await statusOf(admin, id)
        if (left && waitingFor(left).count > 0) print(await discard(admin, { peer: id }))
        for (const queue of left?.queues ?? []) print(await deleteQueue(admin, id, queue.name))
      })
    })
  withExample(remove, 'stampgate peer remove globex.gateway')
}

function bundleOf(member?: Member, file?: string): Bundle | undefined {
  if (member) return [cardOfMember(member)]
  return file === undefined ? undefined : readBundle(file)
}

function isFile(typed: string): boolean {
  return existsSync(typed) || /\.json$/i.test(typed)
}

async function statusOf(admin: Admin, id: string): Promise<PeerStatus | undefined> {
  return (await admin.status()).peers.find((peer) => peer.id === id)
}

async function canAskStore(command: Command): Promise<boolean> {
  const folder = folderOf(command)
  return Boolean(command.opts<{ url?: string }>().url ?? (await listeningAt(folder))) || folder.hasStore()
}

/**
 * Moves the start of any new key that would invalidate the stamps in our ledger. Run this after the confirmation, so that
 * it also covers envelopes that were admitted while the operator was asked.
 */
async function keepHistory(command: Command, change: Change, offered: Bundle): Promise<void> {
  const { cards, notes } = await keepingHistory(change.folder.trust(), offered, async (since) =>
    (await canAskStore(command))
      ? withAdmin(command, async (admin) =>
          vouchedInLedger(await admin.call('GET', 'ledger', { since: isoTime(since) }), since),
        )
      : undefined,
  )
  for (const card of cards) change.putCard(card)
  if (notes.length > 0) print(...notes)
}

/**
 * Throws unless the operator accepts losing the envelopes that wait for a peer. Returns whether there is a store to
 * query.
 */
async function confirmLoss(command: Command, id: string, flags: RemoveFlags): Promise<boolean> {
  const folder = folderOf(command)
  if (!(await canAskStore(command))) {
    if (!isBuiltAsWorker(folder)) return false
    throw new Refusal(
      'not-running',
      `Only the Worker knows what waits for ${id}, and nothing was changed. Pass its --url.`,
    )
  }
  const peer = await withAdmin(command, (admin) => statusOf(admin, id))
  if (!peer) return true
  const { count, words } = waitingFor(peer)
  const loss = `${words} for ${id}${peer.queues ? '' : ` (${peer.backlog} queued, ${peer.parked} parked)`}`
  if (count === 0 || flags.discard || (await agrees(`Discard ${loss}?`))) return true
  throw new Refusal(
    'not-confirmed',
    `That would lose ${loss}, so nothing was changed. Let them be delivered, or pass --discard.`,
  )
}

function withPeerFlags(command: Command): Command {
  withWebhookFlags(withUrlFlag(command))
    .option(
      '--clearance <level>',
      `the highest classification that it may receive: ${CLASSIFICATIONS.join(', ')}`,
      asWord(CLASSIFICATIONS),
    )
    .option(
      '--model <model>',
      'the AI models that it shows content to: none, local or frontier (the default)',
      asWord(MODELS),
    )
    .option('--location <place>', "default: its key's", asPlace)
    .option('--push-to <url>', 'deliver to its gateway at this URL')
    .option('--pull-from <url>', 'subscribe to its gateway at this URL')
    .option('--webhook <url>', 'post each envelope to this URL')
    .option('--service <url>', 'forward calls to the HTTP service at this URL')
    .option('--service-token-file <file>', "send the service this file's token, in place of the gateway's JWT")
    .option('--tls-ca <file>', 'trust this PEM certificate authority, and no other, for its URLs')
    .option('--tls-cert <file>', 'connect to it with this PEM client certificate')
    .option('--tls-key <file>', "that certificate's private key")
    .option(
      '--vouches-for <patterns>',
      'the identities that it may sign for; default: its own organisation only',
      asIdentityPatterns,
    )
    .option('--allow-overlap', 'let it sign for identities that this gateway or another peer also signs for')
    .option('--member', 'disconnect it if it is removed from the directory; the default for a listed peer')
    .option('--no-member', 'keep it connected even if it is removed from the directory')
  return withFingerprintFlags(command)
}

async function confirm(change: Change, offered: Bundle, cards: Bundle, flags: PeerFlags): Promise<void> {
  const { id, location, clearance, model } = peerNamed(change.preview(), offered[0].id)
  const ungranted = offered[0].vouches_for?.filter((pattern) => !cards[0].vouches_for?.includes(pattern)) ?? []
  print(
    'About to trust:',
    ...describeCards(cards),
    `${id} is in ${location}, may receive up to ${clearance}, and has model ${model}.`,
  )
  if (isOwnHub(change.preview(), offered))
    print('It is a hub of ours, so the file must come from inside your organisation.')
  if (ungranted.length > 0)
    print(`It also asks to sign for ${ungranted.join(', ')}. That is not granted; --vouches-for would grant it.`)
  await confirmFingerprint(offered, flags)
}

function listing({ peers, terms, trust }: Setup): string[] {
  const rows = [...peers.values()].map((peer) => [
    peer.id,
    kindOf(peer),
    peer.location,
    peer.clearance,
    peer.model,
    [peer.token_sha256 && 'token', ...trust.liveKeys(peer.id, Date.now()).map(({ id }) => `key ${id}`)]
      .filter(Boolean)
      .join(', ') || 'none',
    peer.links.map((kind) => kind.describe(peer)).join(', '),
  ])
  const routes = terms.routes.map(({ from, to, topics, origins, calls, ...rules }) => [
    from,
    to,
    topics.join(', '),
    origins.join(', '),
    hasRules(rules) ? `calls (${rulesInWords(rules)})` : calls ? 'calls' : 'envelopes',
  ])
  return [
    ...columns([['PEER', 'KIND', 'LOCATION', 'CLEARANCE', 'MODEL', 'CREDENTIAL', 'LINKS'], ...rows]),
    '',
    ...(routes.length > 0
      ? columns([['FROM', 'TO', 'TOPICS', 'ORIGINS', 'FOR'], ...routes])
      : ['There are no routes, so nothing flows.']),
  ]
}

function kindOf({ removed, member, gateway, links }: Peer): string {
  if (removed) return 'removed'
  if (member) return 'member'
  if (gateway) return 'gateway'
  return links.some(({ carries }) => carries === 'calls') ? 'service' : 'hub'
}
