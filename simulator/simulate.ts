// One run, from its seed to its outcome.
import { existsSync, mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { SABOTAGE } from './actions/sabotage.js'
import type { History } from './model/history.js'
import { Random } from './model/random.js'
import { describePlan, makePlan } from './plan.js'
import { ACTIONS, calm, chooseActions, judge, storm } from './scenario.js'
import { World } from './world.js'

export interface Options {
  /** Traits and actions to switch on, beside those that the seed chooses. */
  with?: string[]
  /** Traits and actions to switch off. */
  without?: string[]
  sabotage?: string
}

export interface Outcome {
  seed: number
  setting: string[]
  history: History
  /** Each gateway's last export. */
  ledgers: Record<string, string>
  runningMs: number
  suspendedMs: number
  faults: Record<string, number>
  /** Packets that were lost or repeated. */
  mishaps: number
}

/** Every commit is synced to disk, which costs nothing on a file system in memory. */
const SCRATCH = existsSync('/dev/shm') ? '/dev/shm' : tmpdir()

export async function simulate(seed: number, options: Options): Promise<Outcome> {
  const sabotage = SABOTAGE[options.sabotage ?? '']
  const wanted = [...(options.with ?? []), ...(sabotage?.needs ?? [])]
  const plan = makePlan(seed, wanted, options.without ?? [])
  const chosen = [...chooseActions(new Random(seed, 'actions'), plan), ...wanted]
  const actions = chosen.filter((name) => name in ACTIONS && !options.without?.includes(name))
  const world = new World(seed, plan, new Set(actions), mkdtempSync(join(SCRATCH, 'stampgate-simulator-')))
  const { history, scheduler } = world
  const ledgers: Outcome['ledgers'] = {}

  // On a real machine either of these would end the gateway's process.
  const onError = (error: unknown): void =>
    history.violate(2, `an error in ${scheduler.current.party} was not caught: ${(error as Error)?.stack ?? error}`)
  process.on('uncaughtException', onError).on('unhandledRejection', onError)
  try {
    await scheduler.run(async () => {
      await world.start()
      await sabotage?.apply(world)
      await storm(world)
      await calm(world)
      await judge(world)
      for (const gateway of world.gateways)
        ledgers[gateway.id] = (await gateway.admin('GET', '/admin/ledger')).body.toString()
    })
  } catch (error) {
    onError(error)
  } finally {
    process.off('uncaughtException', onError).off('unhandledRejection', onError)
    world.end()
    rmSync(world.dir, { recursive: true, force: true })
  }
  const { now, suspendedMs } = scheduler
  const setting = [...describePlan(plan), `Actions: ${[...world.features].join(', ')}`]
  const { faults, network } = world
  return {
    seed,
    setting,
    history,
    ledgers,
    runningMs: now - suspendedMs,
    suspendedMs,
    faults,
    mishaps: network.mishaps,
  }
}
