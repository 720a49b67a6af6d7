// `npm run soak -- --seed 7 --envelopes 200000 --faults 200`
import { randomInt } from 'node:crypto'
import { rmSync } from 'node:fs'
import { Command, InvalidArgumentError, Option } from 'commander'
import { POSTGRES } from '../bench/postgres-server.js'
import { Book } from '../simulator/model/book.js'
import { Random } from '../simulator/model/random.js'
import { NGINX } from './balancer.js'
import { Cluster } from './cluster.js'
import { planEnvelopes } from './envelopes.js'
import { KINDS } from './faults.js'
import { type Options, report, run } from './run.js'
import { SABOTAGE } from './sabotage.js'
import { System } from './system.js'
import { Workspace } from './workspace.js'

function atLeast(least: number): (text: string) => number {
  return (text) => {
    if (/^\d{1,9}$/.test(text) && Number(text) >= least) return Number(text)
    throw new InvalidArgumentError(`Give a whole number from ${least}, in at most nine digits.`)
  }
}

const program = new Command('npm run soak --')
  .description(
    'Publishes through three organisations under faults. Exits with 1 if anything is lost, reordered or leaked.',
  )
  .option('--seed <number>', 'decides the envelopes and the faults', atLeast(0), randomInt(1e9))
  .option('--envelopes <count>', 'how many to publish', atLeast(1), 5000)
  .option('--faults <count>', 'about one a second; the default is one of each kind', atLeast(0), KINDS.length)
  .addOption(
    new Option('--sabotage [harm]', 'do harm that must fail the run').choices(Object.keys(SABOTAGE)).preset('loss'),
  )
  .option('--keep', 'keep the folders, logs and exports, as after a failure')
  .parse()
const options = program.opts<Options & { keep?: true }>()
if (!POSTGRES || !NGINX)
  program.error('The run needs PostgreSQL and nginx. On Debian: apt install postgresql nginx-light')

report(`Seed ${options.seed}, ${options.envelopes} envelopes, ${options.faults} faults.`)
const book = new Book(planEnvelopes(new Random(options.seed, 'envelopes'), options.envelopes))
const workspace = new Workspace()
for (const event of ['SIGINT', 'SIGTERM', 'SIGHUP', 'uncaughtException']) process.on(event, workspace.abort)

let postgres: Cluster | undefined
let hasPassed = false
try {
  postgres = await Cluster.start()
  const checks = await run(new System(workspace, postgres, book), options)
  workspace.signal.throwIfAborted()
  for (const { name, among, failures } of checks) {
    report(`${name}: ${failures.length} ${failures.length === 1 ? 'failure' : 'failures'} in ${among}`)
    for (const failure of failures.slice(0, 5)) console.log(`    ${failure}`)
    for (const failure of failures) workspace.log('failures', `${failure}\n`)
  }
  hasPassed = checks.every(({ failures }) => failures.length === 0)
} catch (error) {
  console.error('The run broke off:', workspace.signal.reason ?? error)
} finally {
  await workspace.close()
  await postgres?.stop('SIGQUIT')
}

if (hasPassed && !options.keep) {
  await postgres?.remove()
  rmSync(workspace.dir, { recursive: true })
} else report(`The logs are in ${workspace.logs}, and the database is in ${postgres?.dir}.`)
report(`${hasPassed ? 'Passed' : 'FAILED'}, with seed ${options.seed}.`)
process.exit(hasPassed ? 0 : 1)
