// What hubs and operators do in the ordinary course of things.
import type { Status } from '../../src/gateway/operations/status.js'
import { audit } from '../checks/audit.js'
import { checkFiles, mayNotKnow } from '../checks/content.js'
import { checkTraces } from '../checks/reports.js'
import { nextFrom } from '../model/flow.js'
import { type Erasure, FOREVER, type Message } from '../model/history.js'
import type { Gateway } from '../parties/gateway.js'
import type { Override } from '../parties/settings.js'
import { EPOCH } from '../runtime/scheduler.js'
import type { World } from '../world.js'
import { type Action, recentEvent, type Scene, seconds, someTime } from './action.js'

export const WORKLOAD: Record<string, Action> = {
  publish: { weight: 10, run: publish },
  call: { weight: 4, run: call },
  'publisher-erases': { weight: 4, run: eraseAsPublisher },
  'operator-erases': { weight: 2, run: eraseAsOperator },
  discard: { weight: 1, run: discard },
  redrive: { weight: 1, run: redrive },
  'change-settings': { weight: 1, run: restrict },
  rotate: { weight: 0.5, run: rotate },
  revoke: { weight: 0.3, run: revoke },
  prune: { weight: 0.5, run: prune },
  audit: { weight: 0.5, run: ({ world }) => audit(world, 'any') },
  inspect: { weight: 1, run: inspect },
}

async function publish({ world, gateway }: Scene): Promise<void> {
  const near = world.publishers.filter(({ flow }) => flow.way.includes(gateway.id))
  const publisher = world.random.pick(near.length > 0 ? near : world.publishers)
  await Promise.all(Array.from({ length: world.random.pick([1, 1, 1, 1, 3]) }, () => publisher.publish()))
}

async function call({ world }: Scene): Promise<void> {
  const { random, callers, plan } = world
  const usual = plan.traits.has('streams') && random.chance(0.6) ? 'stream' : 'work'
  const path = plan.traits.has('redirects') && random.chance(0.3) ? 'moved' : usual
  await callers[0]?.call(random.pick([5, 30, 30, 120]), path)
}

async function eraseAsPublisher(scene: Scene): Promise<void> {
  const message = recentEvent(scene)
  const publisher = scene.world.publishers.find(({ id }) => id === message?.publisher)
  if (message && publisher)
    await erase(scene.world, message, publisher.id, publisher.gateway, () => publisher.erase(message.digest as string))
}

async function eraseAsOperator(scene: Scene): Promise<void> {
  const { world, gateway } = scene
  const message = recentEvent(scene)
  if (!message) return
  await erase(world, message, `the operator of ${gateway.id}`, gateway.id, async () => {
    for (let which = `digest=${message.digest}`; ; await world.sleep(1500)) {
      const { status } = await gateway.admin('POST', `/admin/erase?${which}`)
      // A dishonest hub's copy has the same digest, and the gateway asks which of the two is meant.
      if (status === 409) which = `digest=${message.digest}&origin=${message.publisher}`
      if (status === 200 || status === 404) return status === 200
    }
  })
}

async function erase(
  world: World,
  message: Message,
  asker: string,
  gateway: string,
  ask: () => Promise<boolean>,
): Promise<void> {
  const { history } = world
  const erasure: Erasure = { isByPublisher: asker === message.publisher, gateway, askedAt: history.now() }
  message.erasures.push(erasure)
  history.tell(`${asker} asks to erase envelope ${message.number}`)
  if (await ask()) {
    erasure.doneAt = history.now()
    if (!message.erasedAt.has(gateway)) message.erasedAt.set(gateway, erasure.doneAt)
    return history.detail(`${gateway} has erased envelope ${message.number}`)
  }
  history.detail(`${gateway} does not know envelope ${message.number}`)
  if (gateway === message.flow.way[0] && !mayNotKnow(world, message, erasure))
    history.violate(5, `${gateway} answered not-found when ${asker} asked to erase envelope ${message.number}`)
}

async function discard(scene: Scene): Promise<void> {
  const { world, gateway } = scene
  const message = recentEvent(scene)
  if (!message) return
  const peer = world.random.pick(nextFrom(message.flow, gateway.id))
  message.discardedFor.add(peer)
  const answer = await gateway.json<{ discarded: number }>(
    'POST',
    `/admin/discard?peer=${peer}&digest=${message.digest}`,
  )
  if (answer?.discarded !== 0) world.history.tell(`${gateway.id} discards envelope ${message.number} for ${peer}`)
  else if (!world.history.story.some(({ text }) => text.endsWith(`envelope ${message.number} for ${peer}`)))
    message.discardedFor.delete(peer)
}

async function redrive(scene: Scene): Promise<void> {
  const { world, gateway } = scene
  const message = recentEvent(scene)
  if (!message) return
  const peer = world.random.pick(nextFrom(message.flow, gateway.id))
  const since = world.random.chance(0.5) ? `&since=${new Date(EPOCH + message.madeAt).toISOString()}` : ''
  world.history.tell(`${gateway.id} redrives for ${peer}${since && ', also what was delivered'}`)
  await world.history.during('redrive', gateway.id, () => gateway.admin('POST', `/admin/redrive?peer=${peer}${since}`))
}

/** Removes a route, or lowers a peer's clearance, and puts it back later. */
async function restrict({ world, gateway, stir }: Scene): Promise<void> {
  const { random, history, plan } = world
  const flow = random.pick(plan.flows.filter(({ way }) => way.includes(gateway.id)))
  const peer = random.pick(nextFrom(flow, gateway.id))
  const override: Override = random.pick([
    { peer, withoutRouteOf: flow },
    { peer, settings: { clearance: 'public' } },
  ])
  const applies = (message: Message): boolean =>
    override.settings ? message.policy.classification !== 'public' : message.flow === flow && message.kind !== 'reply'
  await stir()
  history.tell(
    `${gateway.id} ${override.settings ? 'lowers the clearance of' : `drops the route of ${flow.publisher} to`} ${peer}`,
  )
  await history.during('restriction', gateway.id, async (episode) => {
    const bars = { peer, dropsRoute: !override.settings, applies, from: FOREVER, until: FOREVER }
    episode.bars = bars
    gateway.overrides.push(override)
    await gateway.reload()
    bars.from = history.now()
    await world.sleep(someTime(world))
    bars.until = history.now()
    gateway.overrides.splice(gateway.overrides.indexOf(override), 1)
    await gateway.reload()
  })
  history.tell(`${gateway.id} has its old settings for ${peer} again`)
}

async function rotate({ world, gateway }: Scene): Promise<void> {
  const inMs = world.random.pick([0, 10_000])
  world.history.tell(`${gateway.id} rotates its key in ${seconds(inMs)}`)
  await rotateKey(world, gateway, inMs)
  await sendCard(world, gateway)
}

/** As `stampgate key revoke` does: the key is replaced at once, and the revocation is dated a little later. */
export async function revoke({ world, gateway, stir }: Scene): Promise<void> {
  const { history, keys } = world
  await stir()
  await gateway.exclusively(async () => {
    history.tell(`${gateway.id} revokes its key`)
    await history.during('revocation', gateway.id, async () => {
      await rotateKey(world, gateway, 0)
      await world.sleep(history.skewMs + 12_000)
      await changeCard(world, gateway, () => keys.revoke(gateway.id, latestTimeAt(gateway)))
      await sendCard(world, gateway)
    })
  })
}

/** The real command opens the store of a stopped gateway. Here the operator waits until the gateway answers. */
async function rotateKey(world: World, gateway: Gateway, inMs: number): Promise<void> {
  const status = await gateway.json<Status>('GET', '/admin/status')
  if (!status) return world.sleep(1000).then(() => rotateKey(world, gateway, inMs))
  const at = latestTimeAt(gateway) + inMs
  await changeCard(world, gateway, () => world.keys.rotate(gateway.id, at, status.postdated_to))
}

/** By the replica whose clock is furthest ahead, leaving out any jump. */
function latestTimeAt({ replicas }: Gateway): number {
  return Date.now() + Math.max(...replicas.map(({ skewMs }) => skewMs))
}

async function changeCard(world: World, gateway: Gateway, change: () => void): Promise<void> {
  change()
  await takeCard(world, gateway, gateway.id)
}

/** With a root, nobody does anything. */
async function sendCard(world: World, owner: Gateway): Promise<void> {
  if (world.plan.traits.has('roots')) return
  const others = world.gateways.filter((each) => each !== owner)
  await Promise.all(others.map((each) => world.sleep(someTime(world) / 4).then(() => takeCard(world, each, owner.id))))
}

function takeCard({ keys, history }: World, gateway: Gateway, id: string): Promise<void> {
  history.detail(`${gateway.id} takes the card of ${id}`)
  for (const card of [keys.cards.get(id) ?? []].flat()) gateway.cards.set(id, card)
  return gateway.reload()
}

/** Archives the ledger so far, and drops those entries from the store. */
async function prune({ world, gateway }: Scene): Promise<void> {
  const { status, body } = await gateway.admin('GET', '/admin/ledger')
  if (status !== 200) return
  world.history.tell(`${gateway.id} archives and prunes its ledger`)
  gateway.archives.push(body)
  const heads = body.toString().match(/^\{"type":"head".*/gm) ?? []
  for (const head of heads) await gateway.admin('POST', '/admin/prune', { body: head })
}

async function inspect(scene: Scene): Promise<void> {
  const message = recentEvent(scene)
  checkFiles(scene.world, scene.gateway)
  if (message) await checkTraces(scene.world, scene.gateway, message)
}
