// What goes wrong with networks, processes, stores and clocks. Most faults strike while work is in flight.
import { checkReadiness, checkSeenAsDown } from '../checks/reports.js'
import { Webhook } from '../parties/recipients.js'
import type { Impairment } from '../runtime/network.js'
import { type Action, type Scene, seconds, someTime } from './action.js'

export const FAULTS: Record<string, Action> = {
  'lossy-network': { weight: 2, run: (scene) => impair(scene, 'lossy-network', 'loses', { loss: 0.25 }) },
  'repeating-network': { weight: 2, run: (scene) => impair(scene, 'repeating-network', 'repeats', { repeat: 0.5 }) },
  'slow-network': { weight: 2, run: (scene) => impair(scene, 'slow-network', 'delays', { delayMs: 8000 }) },
  partition: { weight: 2, run: (scene) => impair(scene, 'partition', 'loses all', { loss: 1 }) },
  'lost-answers': { weight: 2, run: (scene) => impair(scene, 'lost-answers', 'loses', { loss: 1, onlyAnswers: true }) },
  crash: { weight: 3, run: crash },
  restart: { weight: 1, run: restart },
  freeze: { weight: 1, run: freeze },
  'hub-outage': { weight: 3, run: stopHub },
  'failing-webhook': { weight: 1, run: failWebhook },
  'failing-commits': { weight: 2, run: failCommits },
  'full-disk': { weight: 0.5, run: fillDisk },
  'database-outage': { weight: 1, run: stopDatabase },
  'stale-read': { weight: 3, run: readStale },
  'clock-jump': { weight: 0.5, run: jumpClock },
  suspension: { weight: 0.5, run: suspend },
}

async function impair({ world, gateway, stir }: Scene, kind: string, verb: string, harm: Impairment): Promise<void> {
  const { random, network, history } = world
  const ms = someTime(world)
  const sides = harm.onlyAnswers ? ['from'] : random.pick([['from'], ['to'], ['from', 'to']])
  const impairments = sides.map((side) => ({ ...harm, [side]: gateway.id, resets: random.chance(0.5) }))
  await stir()
  const what = harm.onlyAnswers ? 'answers' : 'packets'
  world.inject(kind, `the network ${verb} ${what} ${sides.join(' and ')} ${gateway.id} for ${seconds(ms)}`)
  for (const each of impairments) network.impairments.add(each)
  await history.during('network', gateway.id, async () => {
    await stir()
    await world.sleep(ms)
    for (const each of impairments) network.impairments.delete(each)
    await world.sleep(harm.delayMs ?? 0)
  })
}

/** Kills a replica in the middle of its work, and now and then once more while it starts. */
function crash({ world, gateway, stir }: Scene): Promise<void> {
  const { random } = world
  return gateway.exclusively(async () => {
    const replica = random.pick(gateway.replicas)
    const { process } = replica
    const kill = (): void => {
      if (process.isAlive) world.inject('crash', `${replica.host} crashes`)
      process.kill()
    }
    process.trap(random.between(0, 40), kill)
    await stir()
    await world.sleep(1000)
    kill()
    await world.sleep(someTime(world) / 2)
    await replica.start(random.chance(0.2) ? random.between(0, 6) : undefined)
  })
}

function restart({ world, gateway, stir }: Scene): Promise<void> {
  return gateway.exclusively(async () => {
    const replica = world.random.pick(gateway.replicas)
    await stir()
    world.inject('restart', `${replica.host} is stopped`)
    await replica.stop()
    const [since, isLong] = [world.history.now(), world.random.chance(0.15)]
    await world.sleep(isLong ? 90_000 : someTime(world) / 2)
    if (isLong && gateway.replicas.length === 1) await checkSeenAsDown(world, gateway, since)
    await replica.start()
  })
}

/** As SIGSTOP or a long pause for garbage collection does. */
async function freeze({ world, gateway, stir }: Scene): Promise<void> {
  const { process, host } = world.random.pick(gateway.replicas)
  const ms = someTime(world) / 4
  await stir()
  world.inject('freeze', `${host} freezes for ${seconds(ms)}`)
  world.scheduler.freeze(process, ms)
  await world.history.during('frozen', gateway.id, () => world.sleep(ms))
}

async function stopHub({ world, gateway, stir }: Scene): Promise<void> {
  const hub = world.random.pick(world.recipients.filter((each) => each.gateway === gateway.id))
  await stir()
  if (!hub?.process.isAlive) return
  const ms = someTime(world)
  world.inject('hub-outage', `${hub.id} is down for ${seconds(ms)}`)
  hub.process.kill()
  await stir()
  await world.history.during('down', hub.id, () => world.sleep(ms))
  hub.start()
}

async function failWebhook({ world, gateway, stir }: Scene): Promise<void> {
  const hook = world.recipients.find(({ id }) => id === gateway.id.replace('gateway', 'hook'))
  if (!(hook instanceof Webhook) || hook.failsWith) return
  const ms = someTime(world)
  hook.failsWith = world.random.pick([500, 503, 429, 422])
  world.inject('failing-webhook', `${hook.id} answers ${hook.failsWith} for ${seconds(ms)}`)
  await stir()
  await world.history.during('failing', hook.id, () => world.sleep(ms))
  hook.failsWith = undefined
}

async function failCommits({ world, gateway, stir }: Scene): Promise<void> {
  const [fails, landsAndFails] = world.random.pick([
    [0.3, 0],
    [0, 0.4],
    [0.2, 0.2],
    [1, 0],
  ] as const)
  const ms = someTime(world) / 4
  const text = `${100 * fails}% fail, and ${100 * landsAndFails}% land and report a failure`
  world.inject('failing-commits', `of the commits at ${gateway.id} in the next ${seconds(ms)}, ${text}`)
  gateway.disk.commitFaults = { fails, landsAndFails }
  await world.history.during('store', gateway.id, () => stir().then(() => world.sleep(ms)))
  gateway.disk.commitFaults = { fails: 0, landsAndFails: 0 }
}

async function fillDisk({ world, gateway, stir }: Scene): Promise<void> {
  if (gateway.disk.isFull) return
  const ms = someTime(world) / 2
  world.inject('full-disk', `the disk of ${gateway.id} is nearly full for ${seconds(ms)}`)
  gateway.disk.isFull = true
  await stir()
  await world.sleep(ms)
  await checkReadiness(world, gateway, 'its disk is full')
  gateway.disk.isFull = false
}

async function stopDatabase({ world, gateway, stir }: Scene): Promise<void> {
  const { database } = gateway.disk
  await stir()
  if (!database || database.isAway) return
  const ms = someTime(world) / 2
  world.inject('database-outage', `the database of ${gateway.id} is away for ${seconds(ms)}`)
  database.isAway = true
  await world.history.during('store', gateway.id, () => world.sleep(ms))
  if (ms > 5000) await checkReadiness(world, gateway, 'its database is away')
  database.isAway = false
}

async function readStale({ world, gateway, stir }: Scene): Promise<void> {
  const { database } = gateway.disk
  if (!database) return
  const ms = world.random.between(200, 4000)
  await gateway.exclusively(async () => {
    world.inject('stale-read', `${gateway.id} reads its feeds from a standby that is behind, for ${seconds(ms)}`)
    await world.history.during('store', gateway.id, () => Promise.all([database.readStale(ms), stir()]))
  })
}

/** The operator sets the clock right again and confirms it, as the docs say. */
function jumpClock({ world, gateway, stir }: Scene): Promise<void> {
  return gateway.exclusively(async () => {
    const { clock, host } = world.random.pick(gateway.replicas)
    const jumpMs = world.random.pick([900_000, 86_400_000, 10 * 86_400_000, -900_000, -86_400_000])
    await stir()
    world.inject('clock-jump', `the clock of ${host} jumps by ${seconds(jumpMs)}`)
    await world.history.during('clock', gateway.id, async () => {
      clock.offset += jumpMs
      await world.sleep(someTime(world) / 2)
      clock.offset -= jumpMs
      while ((await gateway.admin('POST', '/admin/clock/confirm', { host })).status !== 200) await world.sleep(1000)
    })
    world.history.tell(`the clock of ${host} is right again`)
  })
}

/** Hours or days pass at no cost, so that what has a long life can age. */
async function suspend({ world, stir }: Scene): Promise<void> {
  const ms = world.random.pick([900_000, 6 * 3_600_000, 2 * 86_400_000])
  await stir()
  if (world.scheduler.suspendedMs > 4 * 86_400_000) return
  world.inject('suspension', `every machine is suspended for ${seconds(ms)}`)
  await world.history.during('frozen', undefined, async () => world.scheduler.suspend(ms))
}
