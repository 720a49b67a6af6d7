// `npm run simulate -- --seed 7`, or `npm run simulate -- --seeds 1-2000`
import { randomInt } from 'node:crypto'
import { mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { Command, InvalidArgumentError, Option } from 'commander'
import { SABOTAGE } from './actions/sabotage.js'
import { TRAITS } from './plan.js'
import { details, summary, Totals } from './report.js'
import { ACTIONS } from './scenario.js'
import { type Options, type Outcome, simulate } from './simulate.js'

function asSeed(text: string): number {
  if (/^\d{1,9}$/.test(text)) return Number(text)
  throw new InvalidArgumentError('A seed is a whole number of at most nine digits.')
}

function asSeeds(text: string): number[] {
  return text.split(',').flatMap((part) => {
    const [first = 0, last = first, ...rest] = part.split('-').map(asSeed)
    if (last < first || last - first >= 1e6 || rest.length > 0)
      throw new InvalidArgumentError('Give seeds or rising ranges of at most a million, as in 1-200,417.')
    return Array.from({ length: last - first + 1 }, (_, index) => first + index)
  })
}

function among(known: string[]): (text: string) => string[] {
  return (text) => {
    if (text.split(',').every((name) => known.includes(name))) return text.split(',')
    throw new InvalidArgumentError(`Choose from ${known.join(', ')}.`)
  }
}

function save(dir: string, { seed, ledgers }: Outcome): void {
  mkdirSync(dir, { recursive: true })
  for (const [gateway, text] of Object.entries(ledgers)) writeFileSync(join(dir, `${seed}-${gateway}.jsonl`), text)
}

const features = Object.keys({ ...TRAITS, ...ACTIONS })
const options = new Command('npm run simulate --')
  .description('Runs a federation on virtual time, under faults. Exits with 1 if a promise is broken.')
  .addOption(
    new Option('--seed <number>', 'run one seed; by default a random one').argParser(asSeed).conflicts('seeds'),
  )
  .option('--seeds <list>', 'run many, as in 1-2000, and print a line for each that fails', asSeeds)
  .option('--with <names>', 'also switch on these traits and actions', among(features))
  .option(
    '--without <names>',
    'switch off these traits and actions',
    among(features.filter((name) => name !== 'publish')),
  )
  .addOption(new Option('--sabotage <harm>', 'do harm that must fail the run').choices(Object.keys(SABOTAGE)))
  .option('--verbose', "print the whole history, with the gateways' logs")
  .option('--exports <dir>', "save each gateway's ledger there, as SEED-GATEWAY.jsonl")
  .parse()
  .opts<Options & { seed?: number; seeds?: number[]; verbose?: true; exports?: string }>()

const totals = new Totals()
for (const seed of options.seeds ?? [options.seed ?? randomInt(1e9)]) {
  const outcome = await simulate(seed, options)
  totals.add(outcome)
  if (options.exports) save(options.exports, outcome)
  if (!options.seeds || options.verbose) console.log(details(outcome, options.verbose ?? false).join('\n'))
  if (!options.seeds || totals.failed.includes(seed)) console.log(summary(outcome))
}
if (options.seeds) console.log(totals.lines().join('\n'))
process.exitCode = totals.failed.length > 0 ? 1 : 0
