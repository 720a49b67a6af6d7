// What hubs and gateways do that break the rules. None of it may harm anyone else.
import { attempt } from '../../src/base/refusal.js'
import { signJwt } from '../../src/chain/jwt.js'
import { withAttributes } from '../../src/envelope/attributes.js'
import { readCheckpoint, signCheckpoint } from '../../src/evidence/checkpoint.js'
import { writeNote } from '../../src/evidence/note.js'
import { signStatement } from '../../src/evidence/statement.js'
import { attributesOf, type Envelope, stamp } from '../../src/index.js'
import type { Way } from '../model/flow.js'
import { numbersIn } from '../model/payload.js'
import type { Gateway, Replica } from '../parties/gateway.js'
import { SPY, sha256 } from '../parties/keys.js'
import { Subscriber } from '../parties/recipients.js'
import { roleOf } from '../plan.js'
import { readFiles, writeFiles } from '../runtime/disk.js'
import type { Packet } from '../runtime/network.js'
import { Process } from '../runtime/scheduler.js'
import type { World } from '../world.js'
import { type Action, recentEvent, type Scene, someTime } from './action.js'
import { comeBack, goDown, onSqlite } from './losses.js'

export const DISHONESTY: Record<string, Action> = {
  'hub-reposts': { weight: 2, run: repostAsHub },
  'hub-erases': { weight: 1, run: eraseAsHub },
  'gateway-reposts': { weight: 1, run: repostAsGateway },
  'gateway-erases': { weight: 1, run: eraseAsGateway },
  'gateway-adds-reader': { weight: 2, run: addReader },
  'gateway-forks': { weight: 0.5, run: forkLedger },
  'gateway-rolls-back': { weight: 1, run: (scene) => onSqlite(scene, rollBack) },
}

/** Without its stamps an envelope has the same digest, and the hub may erase what it has published itself. */
async function repostAsHub({ world, gateway }: Scene): Promise<void> {
  const hub = readerAt(world, gateway)
  const { message, envelope } = hub?.received.at(-1) ?? {}
  if (!hub || !message || !envelope) return
  world.inject('hub-reposts', `${hub.id} posts envelope ${message.number} back as its own, and erases that copy`)
  message.copiedAt.add(gateway.id)
  await hub.post('POST', '/v1/envelopes', envelope)
  await hub.post('POST', '/v1/envelopes', asOwn(world, hub, envelope))
  await hub.post('DELETE', `/v1/envelopes/${message.digest}`)
}

/** A hub that has a card must sign what it publishes, which it cannot do once the envelope has expired. */
function asOwn({ keys, readerOf }: World, { id, gateway }: Subscriber, envelope: Envelope): object {
  const unsigned = { ...envelope, signed_by: undefined }
  const to = { id: gateway, location: readerOf(gateway).location }
  return keys.cards.has(id) ? attempt(() => stamp(unsigned, keys.signer(id), to)) : unsigned
}

async function eraseAsHub(scene: Scene): Promise<void> {
  const [hub, message] = [readerAt(scene.world, scene.gateway), recentEvent(scene)]
  if (!hub || !message) return
  scene.world.inject('hub-erases', `${hub.id} asks to erase envelope ${message.number}, which is not its own`)
  await hub.post('DELETE', `/v1/envelopes/${message.digest}`)
}

/** It keeps the envelope that a partner sends it next, and later posts that back, with and without the stamps. */
async function repostAsGateway({ world, gateway, stir }: Scene): Promise<void> {
  let kept: Packet | undefined
  const keep = (packet: Packet): void => {
    const isFromPartner = packet.to.party === gateway.id && packet.from.party.endsWith('.gateway')
    const isPartOfFile = /^\/v1\/parts\/|\/payload$/.test(packet.url.pathname)
    if (isFromPartner && !isPartOfFile && numbersIn(packet.body).size > 0) kept ??= packet
  }
  world.network.tamperers.add(keep)
  await stir()
  await world.sleep(1000 + someTime(world) / 4)
  world.network.tamperers.delete(keep)
  if (!kept) return
  const partner = kept.from.party
  const [line = ''] = kept.body.toString().split('\n')
  world.inject(
    'gateway-reposts',
    `${gateway.id} posts envelope ${[...numbersIn(Buffer.from(line))]} back to ${partner}`,
  )
  for (const body of [line, JSON.stringify({ ...JSON.parse(line), signed_by: undefined })])
    await postAs(world, gateway, partner, '/v1/envelopes', () => body)
}

/** It asks a partner that did not get the envelope by way of it, or asks for an envelope that does not exist. */
async function eraseAsGateway({ world, gateway }: Scene): Promise<void> {
  const { random, history, keys } = world
  const partner = random.pick(world.partnersOf(gateway)).id
  const victims = history.events.filter(
    ({ flow }) => !flow.way.includes(gateway.id) || isAfter(flow, gateway.id, partner),
  )
  const victim = random.chance(0.7) ? victims.at(-1) : undefined
  const request = {
    digest: victim?.digest ?? sha256(String(random.fraction())).toString('hex'),
    message_id: victim?.id ?? 'made\u2028up',
    topic: victim?.topic ?? 'news.made-up',
    to: partner,
  }
  const what = victim ? `envelope ${victim.number}` : 'a made-up envelope'
  world.inject('gateway-erases', `${gateway.id} asks ${partner} to erase ${what}, with no right to`)
  const sign = (): object => signStatement('erasure', request, keys.signer(gateway.id), Date.now())
  await postAs(world, gateway, partner, '/v1/erasures', () => JSON.stringify({ requests: [sign()] }))
}

/** A gateway that signs for a hub can change the envelope first. Here it adds a name to the list of readers. */
async function addReader({ world, gateway, stir }: Scene): Promise<void> {
  const add = (packet: Packet): void => {
    const { from, to, body } = packet
    if (to.party !== gateway.id || roleOf(from.party) !== 'app' || packet.url.pathname !== '/v1/envelopes') return
    const envelope: Envelope = JSON.parse(body.toString())
    const attributes = attributesOf(envelope)
    const message = world.history.envelopes.find(({ id }) => id === envelope.meta.message_id)
    if (!message || envelope.signed_by || !attributes.sealed_for || attributes.sealed_for.includes(SPY)) return
    world.inject('gateway-adds-reader', `${gateway.id} adds ${SPY} to the readers of envelope ${message.number}`)
    message.isForged = true
    const forged = withAttributes(envelope, { ...attributes, sealed_for: `${attributes.sealed_for},${SPY}` })
    packet.body = Buffer.from(JSON.stringify(forged))
  }
  world.network.tamperers.add(add)
  await stir()
  await world.sleep(someTime(world))
  world.network.tamperers.delete(add)
}

/** It floods a witness with made-up ledgers, and then offers a second history under the real ledger's name. */
async function forkLedger({ world, gateway }: Scene): Promise<void> {
  const { history, keys, random } = world
  const witness = random.pick(world.partnersOf(gateway)).id
  const notes = (await gateway.admin('GET', '/admin/checkpoints')).body.toString().match(/"[^"]*\\n\\n— [^"]*"/g) ?? []
  const real = notes.map((note) => JSON.parse(note) as string).find((note) => note.includes(`— ${witness} `))
  const name = real && readCheckpoint(real)
  if (!name) return
  world.inject('gateway-forks', `${gateway.id} offers ${witness} made-up ledgers, and then a fork of its own`)
  const offer = (seed: string, first: number): Promise<number | undefined> =>
    postAs(world, gateway, witness, '/v1/witness/add-checkpoint', () => {
      const head = { size: 1, root: sha256(seed).toString('hex') }
      return `old 0\n\n${writeNote(signCheckpoint({ ...name, seed, first }, head, keys.signer(gateway.id)))}`
    })
  for (let count = 0; count < 17; count++) await offer(sha256(String(random.fraction())).toString('hex', 0, 8), 1)
  const status = await offer(name.seed, name.first)
  if (status === 200 && !history.losses.some((loss) => loss.gateway === witness))
    history.violate(3, `${witness} cosigned a second history of the ledger ${name.origin}`)
}

/** It puts its whole folder back, so nothing at the gateway shows the loss, and it tells nobody. */
async function rollBack(scene: Scene, replica: Replica): Promise<void> {
  const { world, gateway } = scene
  const [since, files] = [world.history.now(), readFiles(replica.folder.dir)]
  world.history.tell(`the whole folder of ${gateway.id} is copied`)
  await scene.interlude(4)
  await goDown(scene, replica, { since, withJournal: true, isHidden: true })
  world.inject('gateway-rolls-back', `the whole folder of ${gateway.id} is put back, without a record`)
  world.history.hasDishonestGateway = true
  writeFiles(replica.folder.dir, files)
  gateway.writeFolders()
  await comeBack(scene, replica)
}

function isAfter({ way }: Way, gateway: string, partner: string): boolean {
  return way.includes(partner) && way.indexOf(gateway) > way.indexOf(partner)
}

function readerAt({ recipients }: World, { id }: Gateway): Subscriber | undefined {
  const hub = recipients.find((each) => each.id === id.replace('gateway', 'reader'))
  return hub instanceof Subscriber ? hub : undefined
}

/** From a program of the operator's that has the gateway's key. Returns the status of the answer. */
export function postAs(world: World, { id, replicas }: Gateway, partner: string, path: string, body: () => string) {
  world.history.hasDishonestGateway = true
  const clock = { offset: Math.max(...replicas.map(({ skewMs }) => skewMs)) }
  return world.scheduler.inside(new Process('rogue', clock), async () => {
    const headers = {
      authorization: `Bearer ${signJwt(world.keys.signer(id), partner)}`,
      'content-type': 'application/json',
    }
    const sending = world.network.fetch(`https://${partner}${path}`, { method: 'POST', headers, body: body() })
    return (await sending.catch(() => undefined))?.status
  })
}
