// What thieves and a directory's signer do, in seeds whose gateways have root keys.

import { type SignedDocument, textToSign } from '../../src/chain/document.js'
import { signJwt } from '../../src/chain/jwt.js'
import { rootEntry } from '../../src/chain/roots.js'
import { type Card, generateKey, type PrivateKey } from '../../src/index.js'
import { draftCards } from '../../src/node/root.js'
import { checkHeld, heldAt } from '../checks/trust.js'
import { FOREVER } from '../model/history.js'
import type { Directory } from '../parties/directory.js'
import type { Gateway } from '../parties/gateway.js'
import { rootKeyOf, sha256 } from '../parties/keys.js'
import { Process } from '../runtime/scheduler.js'
import type { World } from '../world.js'
import { type Action, type Scene, someTime } from './action.js'
import { revoke } from './workload.js'

export const TRUST: Record<string, Action> = {
  'stolen-key': { weight: 1, run: stealKey },
  'directory-cheats': { weight: 1.5, run: withDirectory(cheat) },
  'directory-swaps-root': { weight: 1, run: withDirectory(swapRoot) },
  'member-removed': { weight: 0.7, run: withDirectory(removeMember) },
}

const THIEF = generateKey(sha256('thief'))

function withDirectory(run: (scene: Scene, directory: Directory) => Promise<void>): Action['run'] {
  return async (scene) => scene.world.directory && run(scene, scene.world.directory)
}

/** The thief tries to add a key and a root, and after the revocation to undo that and to go on using the key. */
async function stealKey(scene: Scene): Promise<void> {
  const { world, gateway } = scene
  const { keys, history } = world
  const before = keys.documents.get(gateway.id)
  if (!before) return
  const stolen = keys.secrets.get(gateway.id)?.[0] as PrivateKey
  const partner = world.random.pick(world.partnersOf(gateway))
  const card = keys.cards.get(gateway.id) as Card
  const handOver = async (): Promise<void> => {
    const forged = [stolen, THIEF, ...(keys.isRootStolen ? [rootKeyOf(gateway.id)] : [])].map((key) =>
      forgedCards(card, before, key),
    )
    for (const document of [...forged, { ...before, version: 1000 }, before]) {
      await send(world, gateway, partner, 'PUT', document)
      await send(world, gateway, partner, 'POST', { have: {}, documents: [document] }, stolen)
    }
    await checkHeld(world, partner)
  }
  world.inject(
    'stolen-key',
    `a thief has the first key of ${gateway.id}, and hands ${partner.id} cards of its own making`,
  )
  await handOver()
  await revoke(scene)
  await world.sleep(someTime(world))
  await handOver()

  const knows = async (): Promise<boolean> =>
    (await heldAt(partner))?.some(({ cards }) =>
      cards[0]?.keys.some(({ public_key, revoked_at }) => public_key === stolen.publicKey && revoked_at),
    ) ?? false
  if (partner.replicas.length > 1 || !(await knows())) return
  const { process } = partner.replicas[0] ?? {}
  const status = await send(world, gateway, partner, 'POST', { have: {} }, stolen)
  if (status === 200 && process?.isAlive && !history.losses.some((loss) => loss.gateway === partner.id))
    history.violate(1, `${partner.id} accepts a key of ${gateway.id} that it knows to be revoked`)
}

function forgedCards(card: Card, last: SignedDocument, key: PrivateKey): SignedDocument {
  const own = { ...(card.keys.at(-1) as Card['keys'][number]), public_key: generateKey(sha256('loot')).publicKey }
  const keys = [...card.keys, own, ...(key === THIEF ? [rootEntry(THIEF.publicKey, 'any')] : [])]
  const draft = draftCards([{ ...card, keys }], { ...last, root: key.publicKey, version: 1000 }, key.publicKey)
  return { ...draft, signature: key.sign(textToSign(draft)) }
}

/** A member passes on a directory that the receiver must refuse and report. */
async function cheat({ world, gateway }: Scene, directory: Directory): Promise<void> {
  const { members } = directory
  // The signer may give a removed member's names to another member.
  const listed = members.filter(({ removed_at }) => !removed_at)
  const victim = listed.find(({ id }) => id === gateway.id) ?? listed[0] ?? gateway
  const rival = { id: victim.id.replace('gateway', 'rival'), root: THIEF.publicKey, location: 'any' }
  const [what, document] = world.random.pick<[string, SignedDocument]>([
    ['another first version', directory.sign(1, members.slice(1))],
    ['a version by another signer', directory.sign(1000, members, THIEF)],
    ["a version in which a member claims another's names", directory.sign(1000, [...members, rival])],
  ])
  const partner = world.random.pick(world.partnersOf(gateway))
  world.inject('directory-cheats', `${gateway.id} hands ${partner.id} ${what} of the directory`)
  const body = { have: {}, documents: [document] }
  const status = await send(world, gateway, partner, 'POST', body, world.keys.signer(gateway.id))
  if (status === 200 && !partner.hasRefusedDocument) world.history.violate(7, `${partner.id} did not report ${what}`)
  await checkHeld(world, partner)
}

/** The signer lists a root of its own for a member, and signs cards with it. */
async function swapRoot({ world, gateway }: Scene, directory: Directory): Promise<void> {
  const partner = world.random.pick(world.partnersOf(gateway))
  world.inject('directory-swaps-root', `the directory gives ${gateway.id} another root`)
  const swapped = directory.members.map((each) => (each.id === gateway.id ? { ...each, root: THIEF.publicKey } : each))
  await partner.join(directory.publish(swapped))
  const { cards, documents } = world.keys
  const forged = forgedCards(cards.get(gateway.id) as Card, documents.get(gateway.id) as SignedDocument, THIEF)
  await send(world, gateway, partner, 'PUT', forged)
  await checkHeld(world, partner)
  await world.sleep(someTime(world))
  await partner.join(directory.publish(directory.members))
}

/** It is a restriction at every gateway, until the member is listed again and all have heard of that. */
async function removeMember({ world, gateway, stir }: Scene, directory: Directory): Promise<void> {
  const { history, gateways, random } = world
  if (directory.isMemberOut) return
  directory.isMemberOut = true
  const partner = random.pick(world.partnersOf(gateway))
  const member = directory.members.find(({ id }) => id === gateway.id) as Directory['members'][number]
  await stir()
  world.inject('member-removed', `${gateway.id} is removed from the directory, which ${partner.id} takes first`)
  const episodes = gateways.map(({ id }) => history.begin('restriction', id))
  const bars = (peer: string) => ({ peer, dropsRoute: true, applies: () => true, from: FOREVER, until: FOREVER })
  for (const episode of episodes) episode.bars = bars(gateway.id)
  episodes.push(
    ...gateways.map(({ id }) => Object.assign(history.begin('restriction', gateway.id), { bars: bars(id) })),
  )
  const certain = episodes[gateways.indexOf(partner)]?.bars ?? bars('')
  member.removed_at = new Date(Date.now()).toISOString()
  await partner.join(directory.publish(directory.members))
  certain.from = history.now()
  await world.sleep(someTime(world))
  certain.until = history.now()
  member.removed_at = undefined
  const readmitted = directory.publish(directory.members)
  for (const each of gateways) await each.join(readmitted)
  for (const episode of episodes) episode.until = history.now()
  history.tell(`${gateway.id} is a member again`)
  directory.isMemberOut = false
}

/** A request in the name of `from`, with a JWT by `key` if there is one. Returns the status of the answer. */
function send(world: World, from: Gateway, to: Gateway, method: string, body: object, key?: PrivateKey) {
  const clock = { offset: Math.max(...from.replicas.map(({ skewMs }) => skewMs)) }
  return world.scheduler.inside(new Process('rogue', clock), async () => {
    const headers = key && { authorization: `Bearer ${signJwt({ ...key, id: from.id, location: 'any' }, to.id)}` }
    const sending = world.network.fetch(`https://${to.id}/v1/documents`, {
      method,
      headers,
      body: JSON.stringify(body),
    })
    return (await sending.catch(() => undefined))?.status
  })
}
