import { existsSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { type Command, Option } from 'commander'
import { describeDuration } from '../../base/quantities.js'
import { Refusal, reasonOf } from '../../base/refusal.js'
import { isoTime, isoTimeIfAny, SKEW_MS } from '../../base/time.js'
import { updatedCard } from '../../chain/card-update.js'
import { type Card, type CardKey, cardKeyId } from '../../chain/cards.js'
import { isRoot, rootOf } from '../../chain/roots.js'
import type { Trust } from '../../chain/trust.js'
import { loadCards } from '../../node/cards.js'
import type { Folder } from '../../node/folder.js'
import type { KeyChange } from '../../node/key-change.js'
import { cardToRotate, type RotateOptions, revokeKey, rotateKey } from '../../node/key-rotation.js'
import { dateByDeployment, isBuiltAsWorker, redate, SETTLE_MS } from '../../node/revocation.js'
import { signerOfRoot } from '../../node/root.js'
import { readShardStates } from '../../node/stores.js'
import { postdatedToOf } from '../../store/state.js'
import { Admin, listeningAt, withUrlFlag } from '../admin.js'
import { keyChangeIn, signRevocation } from '../change.js'
import { describeCards } from '../describe-cards.js'
import { folderOf } from '../folder.js'
import { followedBy } from '../held.js'
import { asIdentity, asPlace, asSeconds, asTime } from '../options.js'
import { print, printError, withExample } from '../terminal.js'
import { addRootCommands } from './key-root.js'

interface RotateFlags extends RotateOptions {
  in: number
  at?: number
  now?: boolean
}

/** The least time that an operator is given to sign by file before a new key is used. */
const SIGNING_OFFLINE_MS = 600_000

export function addKey(program: Command): void {
  const key = withExample(
    program.command('key').description('list, rotate and revoke keys, and manage the root that signs them'),
    'stampgate key rotate --in 7d',
  )

  const list = withUrlFlag(key.command('list')).description('show every card and its keys')
  withExample(
    list.action(async () => print(...describeCards((await newestTrust(list)).cards))),
    'stampgate key list',
  )

  const rotate = withUrlFlag(key.command('rotate'))
    .description('put a new key on the card now, and switch to it later')
    .addOption(new Option('--in <duration>', 'switch after this long').argParser(asSeconds).default(86_400, '24h'))
    .addOption(new Option('--at <time>', 'switch at this time').argParser(asTime).conflicts('in'))
    .addOption(new Option('--now', 'switch at once').conflicts(['in', 'at']))
    .option('--location <place>', 'the new location, if the gateway is moving', asPlace)
    .option('--id <id>', "rotate this hub's key, not the gateway's", asIdentity)
    .option('--post-quantum', "in a hub's folder: make a hybrid age key; default: the same kind as the last")
    .action(async (flags: RotateFlags) => {
      const change = keyChangeIn(folderOf(rotate))
      const card = cardToRotate(change.folder, flags)
      const postdatedTo = await askPostdatedTo(rotate)
      const now = Date.now()
      const at = flags.at ?? now + (flags.now ? 0 : flags.in * 1000)
      if (at < now)
        throw new Refusal(
          'invalid-field',
          '--at is in the past, which would void stamps made since. Give a later time.',
        )
      if (at < now + SIGNING_OFFLINE_MS && isRootOffline(change))
        throw new Refusal(
          'root-unavailable',
          'The root is offline, so partners would refuse the new key until you have signed. Switch later, as with --in 1h, and run `stampgate key sign` before then.',
        )
      const fresh = await rotateKey(change, card, at, { ...flags, postdatedTo })
      await change.apply()
      print(
        `${card.id} switches to key ${fresh.keyId} (${fresh.file}) at ${isoTime(at)}${flags.at || flags.now ? '' : `, in ${describeDuration(flags.in)}`}.`,
        sendCard(change.folder, flags.now ? '' : ' before then'),
      )
      if (postdatedTo && Date.parse(postdatedTo) > at + SKEW_MS)
        print(
          `The old key stays valid past ${postdatedTo}, because it may have signed that date under a clock that was ahead.`,
        )
      if (fresh.entry.age_recipient)
        print(
          card.keys.every(({ location }) => location === fresh.entry.location)
            ? 'The old age keys stay in secrets/, to read what was sealed for them.'
            : 'The old age keys stay in secrets/. Keep each of them in the location that it was made for.',
        )
    })
  withExample(rotate, 'stampgate key rotate --at 2027-02-01T09:00:00Z')

  const revoke = withUrlFlag(key.command('revoke'))
    .description("revoke a key that may have been stolen, yours or a partner's; your own is replaced at once")
    .argument('<key-id>', 'see `stampgate key list`')
    .option('--at <time>', 'when it may have been stolen; default: once the gateway has stopped using it', asTime)
    .action(async (typed: string, flags: { at?: number }) => {
      const change = keyChangeIn(folderOf(revoke), false)
      const { id, trust } = change.folder.isHub()
        ? { ...change.folder.hub(), trust: change.trust() }
        : change.folder.setup()
      const keyId = typed.trim().toLowerCase()
      const now = Date.now()
      const owners = (await newestTrust(revoke)).cards.flatMap((newest) => withKey(trust, newest, keyId, now) ?? [])
      if (owners.length === 0)
        throw new Refusal('unknown-key', `No card has the key ${keyId}. See \`stampgate key list\`.`)
      const entryOn = ({ keys }: Card): CardKey => keys.find((each) => cardKeyId(each) === keyId) as CardKey
      if (owners.some((card) => card.id === id && isRoot(entryOn(card))))
        throw new Refusal('invalid-field', 'That is our root. Replace it with `stampgate key root --lost`.')
      const isOpenDated = flags.at === undefined && owners.every((card) => !entryOn(card).revoked_at)
      const at = Math.min(flags.at ?? Number.POSITIVE_INFINITY, now + 2 * SETTLE_MS)
      const revokeOn = async (card: Card): Promise<string> => {
        const fresh = await revokeKey(change, { id, trust }, card, keyId, { at, now })
        if (isRoot(entryOn(card)) && !rootOf(card))
          return `Revoked root ${keyId} of ${card.id}, and any other root on its card. To follow it again, confirm its new card file with \`stampgate peer update FILE\`.`
        return `Revoked key ${keyId} of ${card.id}.${fresh ? ` Key ${fresh.keyId} replaces it.` : ''}${card.id === id ? ` ${sendCard(change.folder)}` : ''}`
      }
      const lines = await Promise.all(owners.map(revokeOn))
      await change.apply()
      if (isOpenDated) await settle(change.folder, keyId, at)
      if (isBuiltAsWorker(change.folder)) {
        if (isOpenDated || flags.at !== undefined) dateByDeployment(change.folder, keyId, isOpenDated)
        lines.push(
          `A deployed Worker goes on using the key until you run \`stampgate worker deploy\`. Do that first${isOpenDated ? ', since it also dates the revocation' : ''}.`,
        )
      }
      if (!change.folder.isHub()) await signRevocation(change.folder)
      print(...lines)
    })
  withExample(revoke, 'stampgate key revoke 1d5c3c9c16d1443a')
  addRootCommands(key)
}

/** An unreachable store does not stop a rotation, which may be urgent. */
async function askPostdatedTo(command: Command): Promise<string | undefined> {
  const folder = folderOf(command)
  if (folder.isHub()) return undefined
  try {
    const url = command.opts<{ url?: string }>().url ?? (await listeningAt(folder))
    if (url) return (await Admin.at(url, folder).status()).postdated_to
    const shards = folder.hasStore() ? await readShardStates(folder, folder.config()) : []
    return isoTimeIfAny(postdatedToOf(shards, Date.now()))
  } catch (error) {
    printError(`Warning: the gateway could not say whether its key has signed a future date. ${reasonOf(error)}`)
    return undefined
  }
}

function isRootOffline(change: KeyChange): boolean {
  if (change.folder.isHub()) return false
  const { id, root_command } = change.folder.config()
  const root = rootOf(change.trust().card(id))
  return root !== undefined && !signerOfRoot(change, root, root_command)
}

async function newestTrust(command: Command): Promise<Trust> {
  const folder = folderOf(command)
  return existsSync(folder.configFile) ? (await followedBy(command, folder.setup())).trust : loadCards(folder.keysDir)
}

/**
 * The card to write into the folder, if the key is on the newest version of that card. Of the keys that the folder lacks
 * it gets only this one and the roots, because the others may be a thief's. A stolen root can name further roots, so
 * revoking one that was still trusted here revokes them all.
 */
function withKey(pinned: Trust, newest: Card, keyId: string, now: number): Card | undefined {
  const known = pinned.card(newest.id)
  const key = newest.keys.find((each) => cardKeyId(each) === keyId)
  if (!key || !isRoot(key)) return key && updatedCard(known, { ...newest, keys: [key] }, 0)
  if (known?.keys.some((each) => each.public_key === key.public_key && each.revoked_at)) return known
  const roots = newest.keys.filter(isRoot).map((each) => ({ ...each, revoked_at: each.revoked_at ?? isoTime(now) }))
  return updatedCard(known, { ...newest, keys: roots }, 0)
}

function sendCard(folder: Folder, when = ''): string {
  if (folder.isHub())
    return `Run \`stampgate card\`, and have gateways take the file with \`stampgate peer update FILE\`, and hubs with \`stampgate hub trust FILE\`${when}.`
  return rootOf(folder.trust().card(folder.config().id))
    ? `Partners that have confirmed our root get the change automatically. Send our card to any other partner${when}.`
    : `Run \`stampgate card\`, and have each partner take the file with \`stampgate peer update FILE\`${when}.`
}

/** Moves the revocation's date forward if the gateway was slow to stop using the key, and waits until that date. */
async function settle(folder: Folder, keyId: string, planned: number): Promise<void> {
  const at = Math.max(planned, Date.now() + SETTLE_MS)
  if (at > planned) await redate(keyChangeIn(folder, false), [keyId], at)
  await sleep(at - Date.now())
}
