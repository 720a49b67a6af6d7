import { existsSync } from 'node:fs'
import { Command, InvalidArgumentError } from 'commander'
import { Refusal } from '../base/refusal.js'
import { readWitnessKey } from '../evidence/note.js'
import { NOT_A_WITNESS_KEY } from '../node/audit.js'
import { type CheckOptions, checkFiles, clearOutputs } from './check-files.js'
import { asIdentity, asResidency, asTopicPatterns, repeated, VERSION, withPeriodFlags } from './options.js'
import { withExample } from './terminal.js'

type Flags = Omit<CheckOptions, 'csv'> & { csv?: string | true; witness?: string[]; file?: string[]; period?: unknown }

function addWitness(key: string, earlier?: string[]): string[] {
  if (!readWitnessKey(key.trim())) throw new InvalidArgumentError(`It ${NOT_A_WITNESS_KEY}`)
  return repeated(key, earlier)
}

export function createVerifyProgram(): Command {
  const program = withPeriodFlags(new Command('verify-chain'))
    .description(
      'Checks envelopes, proofs, checkpoints and ledger exports offline. Exits with 0 if every check passes, 1 for a forgery or a forbidden release, 2 if it could not run or read a file, and 3 if nothing failed but the evidence falls short.',
    )
    .version(VERSION)
    .exitOverride()
    .argument(
      '[files...]',
      'JSON, JSON Lines, subscription frames, .pb, checkpoints or exports, gzipped or not; - is standard input',
    )
    .option('--keys <dir>', 'the folder of public cards (default: keys, unless there is --directory)')
    .option('--directory <file>', "take the members' roots from a federation's directory")
    .option('--json', 'print one line of JSON for each record')
    .option('--quiet', 'print only failures and the verdict')
    .option('--strict', 'exit with 1 unless all three answers are yes')
    .option('--recipient <id>', "require that each envelope's last stamp is addressed to this identity", asIdentity)
    .option(
      '--file <file>',
      'confirm that this saved file is the payload of one of the envelopes; may be repeated',
      repeated,
    )
    .option(
      '--age-key <file>',
      'open sealed envelopes with these age keys, printing no plaintext; may be repeated',
      repeated,
    )
    .option(
      '--witness <key>',
      "count this public witness's cosignatures, given its verifier key; may be repeated",
      addWitness,
    )
    .option('--protobuf', 'read protobuf, whatever the file is called')
    .option('--report <file.html>', 'write a report for a reader who is not an engineer')
    .option('--csv [file.csv]', 'write one row for each decision, to standard output if no file is named')
    .option('--record <file.csv>', 'write the record of processing: who sent what to whom, for each purpose')
    .option('--residency <places>', 'count only envelopes that must stay inside these, as in EU or CH,EU', asResidency)
    .option('--topic <patterns>', 'count only these topics', asTopicPatterns)
    .action(async (named: string[], { csv, witness, file: payloads, period: _, ...options }: Flags) => {
      // The argument after --csv or --report may be an evidence file, which must never be overwritten.
      const isInput = typeof csv === 'string' && !/\.csv$/i.test(csv) && (csv !== '-' || named.length === 0)
      const files = isInput ? [csv, ...named] : named
      if (options.report && existsSync(options.report) && !/\.html?$/i.test(options.report))
        throw new Refusal('invalid-field', `--report would write over ${options.report}. Name an .html file after it.`)
      if (options.record && existsSync(options.record) && !/\.csv$/i.test(options.record))
        throw new Refusal('invalid-field', `--record would write over ${options.record}. Name a .csv file after it.`)
      const keys = options.keys ?? (options.directory ? undefined : 'keys')
      const checkOptions = { ...options, keys, payloads, witnesses: witness, csv: csv === true || isInput ? '-' : csv }
      clearOutputs(checkOptions, [...files, ...(payloads ?? [])])
      if ((options.since ?? Number.NaN) >= (options.until ?? Number.NaN))
        throw new Refusal('invalid-field', '--until is not after --since. Swap them.')
      if (files.length === 0)
        throw new Refusal('invalid-field', 'There is nothing to check. Name a file, or - for standard input.')
      process.exitCode = await checkFiles(files, checkOptions)
    })

  return withExample(
    program,
    'verify-chain --keys keys envelope.json',
    'verify-chain --keys keys envelope.json proof.json --file scan.dcm',
    'verify-chain --keys keys acme.jsonl globex.jsonl --residency EU --period 2026-Q4 --report q4.html --record q4.csv',
  )
}
