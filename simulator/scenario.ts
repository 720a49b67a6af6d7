// The course of a run: a storm of work and faults, a calm in which everything must settle, and then the verdicts.

import type { Action, Scene } from './actions/action.js'
import { DISHONESTY } from './actions/dishonest.js'
import { FAULTS } from './actions/faults.js'
import { LOSSES } from './actions/losses.js'
import { PEOPLE_DISHONESTY, PEOPLE_WORKLOAD } from './actions/people.js'
import { QUEUE_WORKLOAD } from './actions/queues.js'
import { TRUST } from './actions/trust.js'
import { WORKLOAD } from './actions/workload.js'
import { checkAttempts, stillTrying } from './checks/attempts.js'
import { audit } from './checks/audit.js'
import { checkContent, ERASE_WITHIN_MS, eraseBy, openErasures, storedAt } from './checks/content.js'
import { checkDeliveries, type Missing, missingAtConsumers, missingDeliveries } from './checks/delivery.js'
import { checkExpiries } from './checks/expiries.js'
import { strayFolders } from './checks/files.js'
import { checkOperators } from './checks/operators.js'
import { checkPeople, openPersonErasures } from './checks/people.js'
import { checkQueues } from './checks/queues.js'
import { checkTraces } from './checks/reports.js'
import { checkHeld, lagging } from './checks/trust.js'
import { mayBeParked } from './model/excuses.js'
import { pathTo } from './model/flow.js'
import type { Random } from './model/random.js'
import type { Gateway } from './parties/gateway.js'
import { type Plan, roleOf } from './plan.js'
import type { World } from './world.js'

export const ACTIONS: Record<string, Action> = {
  ...WORKLOAD,
  ...QUEUE_WORKLOAD,
  ...FAULTS,
  ...LOSSES,
  ...DISHONESTY,
  ...PEOPLE_WORKLOAD,
  ...PEOPLE_DISHONESTY,
  ...TRUST,
}

/** Longer than any of the product's timeouts and pauses between tries, one after the other. */
const PATIENCE_MS = 600_000

/**
 * Swarm testing: each seed switches on only some actions. With all of them on, each would be rare, and the limits of
 * the promises would excuse most of what goes wrong.
 */
export function chooseActions(random: Random, { traits, pool, webhooks }: Plan): string[] {
  const some = (actions: object, shares: number[]): string[] => {
    const share = random.pick(shares)
    return Object.keys(actions).filter(() => random.chance(share))
  }
  return [
    'publish',
    ...some({ call: true, 'publisher-erases': true }, [0.75]),
    ...some(WORKLOAD, [0.15, 0.3, 0.6]),
    ...some(FAULTS, [0.1, 0.25, 0.5]),
    ...some(LOSSES, [0, 0.25, 0.5]),
    ...some(DISHONESTY, [0, 0, 0.3]),
    ...(pool || webhooks.concurrency ? ['burst'] : []),
    ...(pool && random.chance(0.3) ? ['delete-queue'] : []),
    ...(traits.has('subjects') ? ['erase-person', ...some(PEOPLE_DISHONESTY, [0.3])] : []),
    ...(traits.has('roots') ? ['rotate', ...some({ 'stolen-key': true }, [0.4])] : []),
    ...(traits.has('directory') ? some(TRUST, [0.6]) : []),
  ]
}

export async function storm(world: World): Promise<void> {
  const { random, gateways } = world
  const busiest = world.gateway(random.pick(world.plan.flows[0]?.way ?? []))
  const paceMs = random.pick([100, 1000, 4000])
  for (let steps = random.between(8, 24); steps > 0; steps--) {
    begin(world, random.chance(0.4) ? busiest : random.pick(gateways), [...world.features])
    await world.sleep(paceMs * -Math.log(1 - random.fraction()))
  }
  if (!(await eventually(world, () => world.tasks.size === 0, 3 * PATIENCE_MS)))
    world.history.violate(2, `these never came to an end: ${[...world.tasks].map(({ name }) => name).join(', ')}`)
}

/** Picks one of the named actions by weight, and starts it. */
function begin(world: World, gateway: Gateway, names: string[]): void {
  const { random } = world
  const weightOf = (name: string): number => ACTIONS[name]?.weight ?? 0
  let left = random.fraction() * names.reduce((sum, name) => sum + weightOf(name), 0)
  const name = names.find((each) => {
    left -= weightOf(each)
    return left < 0
  }) as string
  const only = (wanted: (name: string) => boolean): string[] => [...world.features].filter(wanted)
  const scene: Scene = {
    world,
    gateway,
    async stir() {
      begin(
        world,
        gateway,
        only((each) => /^(publish|call|publisher-erases)$/.test(each)),
      )
      await world.sleep(random.pick([15, 60, 250]) * random.fraction())
    },
    async interlude(most) {
      for (let count = random.between(0, most + 1); count > 0; count--) {
        const near = random.chance(0.7) ? gateway : random.pick(world.partnersOf(gateway))
        begin(
          world,
          near,
          only((each) => each in WORKLOAD || each in QUEUE_WORKLOAD || each in PEOPLE_WORKLOAD || each in FAULTS),
        )
        await world.sleep(random.pick([50, 500, 3000]) * random.fraction())
      }
    },
  }
  world.spawn(`${name} at ${gateway.id}`, async () => ACTIONS[name]?.run(scene))
}

/** Once faults stop, everything that can arrive does, and new work goes through. */
export async function calm(world: World): Promise<void> {
  const { history } = world
  world.isCalm = true
  history.tell('the faults have stopped')
  let probing = world.publishers.length
  for (const publisher of world.publishers)
    void publisher.publish(true).then(({ number, digest }) => {
      if (!digest) history.violate(2, `envelope ${number} was refused after the faults had stopped`)
      probing--
    })
  const isSettled = async (): Promise<boolean> => {
    const missing = [...missingDeliveries(world), ...missingAtConsumers(world)]
    const waiting = missing.filter((each) => each.reasons.length === 0 && !isPoisonous(world, each))
    for (const each of waiting) await redrive(world, each)
    return probing === 0 && waiting.length === 0 && !isErasing(world)
  }
  // A partner that lacked a new card is asked to erase again only hourly, or when the operator reloads the settings.
  const hasNewCards = [...world.keys.secrets.values()].some((keys) => keys.length > 1)
  if (hasNewCards && !(await eventually(world, isSettled, PATIENCE_MS / 4)) && isErasing(world))
    for (const gateway of world.gateways) await gateway.reload()
  if ((await eventually(world, isSettled)) && (world.plan.pool || world.plan.webhooks.maxAttempts)) {
    await awaitLastAttempts(world)
    history.tell('the hubs no longer fail on poison')
    for (const message of history.envelopes) message.isPoison = false
    await eventually(world, isSettled)
  }
  if (probing > 0) history.violate(2, 'a gateway accepts nothing, though the faults have stopped')
  if (!(await eventually(world, async () => (await lagging(world)).length === 0)))
    for (const late of await lagging(world)) history.violate(2, late)
  await probeCalls(world)
  await awaitErasure(world)
  if (world.plan.traits.has('files')) await awaitSweep(world)
}

function isErasing(world: World): boolean {
  return openErasures(world).length + openPersonErasures(world).length > 0
}

function isPoisonous({ plan }: World, { message, party }: Missing): boolean {
  const mayFail = roleOf(party) === 'pool' || (roleOf(party) === 'hook' && plan.webhooks.maxAttempts !== undefined)
  return message.isPoison === true && mayFail
}

/** Redrives one envelope at each gateway where it may be parked. A queue parks it only at the last gateway of its way. */
async function redrive(world: World, { message, party }: Missing): Promise<void> {
  const isInQueue = world.history.queues.some((queue) => queue.terms.hub === party && queue.mayHaveParked(message))
  const whole = pathTo(message.flow, party)
  const path = mayBeParked(world.history, message, party) ? whole : isInQueue ? whole.slice(-2) : []
  for (const [index, peer] of path.slice(1).entries()) {
    const from = world.history.now()
    const query = `peer=${peer}&digest=${message.digest}`
    const { status, body } = await world.gateway(path[index]).admin('POST', `/admin/redrive?${query}`)
    if (status === 409 || (status === 200 && JSON.parse(body.toString()).redriven === 0)) continue
    message.redrives.push({ peer, from, until: world.history.now() })
    world.history.detail(`${path[index]} redrives envelope ${message.number} for ${peer}`)
  }
}

/** Everything else has arrived by now, so only poison can be left, and its attempts must end. */
async function awaitLastAttempts(world: World): Promise<void> {
  if (await eventually(world, async () => (await stillTrying(world)).length === 0)) return
  for (const consumer of await stillTrying(world))
    world.history.violate(2, `the attempts for ${consumer} do not end, though the faults have stopped`)
}

async function probeCalls(world: World): Promise<void> {
  // Clocks of different organisations take their difference off a call's time. Those of replicas must not.
  const seconds = world.plan.traits.has('skewed-clocks') ? 120 : 30
  for (const caller of world.callers) {
    let failure: string | undefined
    const succeeds = async (): Promise<boolean> => {
      for (const path of ['work', 'work', 'work', ...(world.plan.traits.has('streams') ? ['stream', 'endless'] : [])]) {
        failure = await caller.call(seconds, path)
        if (failure) return world.sleep(20_000).then(() => false)
      }
      return true
    }
    if (!(await eventually(world, succeeds, PATIENCE_MS / 4)))
      world.history.violate(2, `the calls of ${caller.id} fail as ${failure}, though the faults have stopped`)
  }
}

/** Waits for content that falls due soon to be gone, or to be overdue. */
async function awaitErasure(world: World): Promise<void> {
  const { history } = world
  const horizon = history.now() + 2 * ERASE_WITHIN_MS
  const isAwaited = (gateway: Gateway): boolean =>
    storedAt(world, gateway)
      .map((message) => eraseBy(world, message, gateway.id))
      .some((time) => time >= history.now() && time < horizon)
  await eventually(world, () => !world.gateways.some(isAwaited))
}

async function awaitSweep(world: World): Promise<void> {
  for (const gateway of world.gateways)
    if (!(await eventually(world, async () => (await strayFolders(world, gateway)) <= 0, ERASE_WITHIN_MS)))
      world.history.violate(4, `the bucket of ${gateway.id} holds parts of a file that is gone`)
}

export async function judge(world: World): Promise<void> {
  checkDeliveries(world)
  checkQueues(world)
  checkAttempts(world)
  checkContent(world)
  await checkPeople(world)
  for (const gateway of world.gateways) {
    if (world.plan.traits.has('roots')) await checkHeld(world, gateway)
    const passing = world.history.events.filter(({ flow }) => flow.way.includes(gateway.id))
    const eventful = passing.filter(
      (each) => each.erasures.length + each.copiedAt.size > 0 || world.random.chance(0.15),
    )
    for (const message of eventful) await checkTraces(world, gateway, message)
  }
  await audit(world, 'whole')
  if (world.features.has('audit')) await audit(world, 'any')
  for (const gateway of world.gateways) await checkOperators(world, gateway)
  await checkExpiries(world)
}

/** Returns whether the condition came true in time. Time in which the machines are suspended does not count. */
async function eventually(world: World, holds: () => boolean | Promise<boolean>, ms = PATIENCE_MS): Promise<boolean> {
  const running = (): number => world.scheduler.now - world.scheduler.suspendedMs
  const start = running()
  for (; !(await holds()); await world.sleep(500 + (running() - start) / 8)) if (running() - start > ms) return false
  return true
}
