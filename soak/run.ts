// A run from its first envelope to its verdicts.
import { type Check, copied, leaked, lost, reordered } from '../simulator/model/checks.js'
import { searchForCopies, verifyChain } from './evidence.js'
import { KINDS } from './faults.js'
import { FLOWS, RECIPIENTS } from './federation.js'
import { publish } from './publish.js'
import { SABOTAGE } from './sabotage.js'
import { Schedule } from './schedule.js'
import type { System } from './system.js'

export interface Options {
  seed: number
  envelopes: number
  faults: number
  sabotage?: string
}

/** Longer than the longest delay between retries, which is a minute. */
const QUIET_MS = 75_000

export function report(line: string): void {
  console.log(`[${(performance.now() / 1000).toFixed(0).padStart(3)} s] ${line}`)
}

export async function run(system: System, options: Options): Promise<Check[]> {
  const { book } = system
  await system.start()
  report('Three organisations are running.')
  await publishThroughFaults(system, options)
  await drain(system)
  const audit = await verifyChain(system)
  await Promise.all([...system.replicas, ...system.singles].map((server) => server.end('SIGTERM')))
  const searched = await searchForCopies(system)
  return [lost(book), reordered(book, Object.keys(RECIPIENTS)), leaked(book), copied(book, searched), audit]
}

async function publishThroughFaults(system: System, { seed, faults, sabotage }: Options): Promise<void> {
  const { book, workspace } = system
  const schedule = new Schedule(system, seed, faults)
  const progress = (): string => `${book.accepted.size} envelopes accepted, ${schedule.struck.length} faults`
  const watch = setInterval(() => {
    report(`${progress()}, ${lost(book).failures.length} arrivals outstanding.`)
    if (performance.now() - book.advancedAt > QUIET_MS) workspace.abort(new Error('Nothing moves any more.'))
  }, 30_000)
  const harm = sabotage ? SABOTAGE[sabotage]?.(system) : undefined
  await Promise.all([
    schedule.run(),
    harm && schedule.inTurn('sabotage', harm).then(() => report(`Sabotage is done: ${sabotage}.`), workspace.abort),
    ...FLOWS.map(({ publisher }) => publish(system, publisher, schedule.released).catch(workspace.abort)),
  ])
  clearInterval(watch)
  workspace.signal.throwIfAborted()
  const counts = KINDS.map((kind) => `${schedule.struck.filter((each) => each === kind).length} ${kind}`)
  report(`${progress()}: ${counts.join(', ')}.`)
}

/** Waits until all has arrived and been acknowledged, or nothing moves. Nothing is redriven or restarted to help. */
async function drain({ book, organisations, workspace }: System): Promise<void> {
  book.advancedAt = performance.now()
  for (; performance.now() - book.advancedAt < QUIET_MS; await workspace.sleep(500)) {
    const statuses = await Promise.all(organisations.map(({ servers }) => servers[0].status()))
    const isIdle = statuses.every((status) => status?.peers.every(({ backlog, parked }) => backlog + parked === 0))
    if (isIdle && lost(book).failures.length === 0) return report('The queues are empty.')
  }
  for (const { id, servers } of organisations)
    workspace.log('status', `${id} ${JSON.stringify(await servers[0].status())}\n`)
  report(`Nothing has arrived for ${QUIET_MS / 1000} s.`)
}
