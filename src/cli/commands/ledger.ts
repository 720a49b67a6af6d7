import { existsSync } from 'node:fs'
import { pipeline } from 'node:stream/promises'
import type { Command } from 'commander'
import { type Finding, fileAndLine } from '../../audit/finding.js'
import type { Period } from '../../audit/period.js'
import { records } from '../../audit/read/records.js'
import { decodeText, parseJson } from '../../base/json.js'
import { invalidField, Refusal } from '../../base/refusal.js'
import { isoTimeIfAny } from '../../base/time.js'
import { parseWith } from '../../chain/schema.js'
import type { Trust } from '../../chain/trust.js'
import { type Head, type Opening, openingSchema } from '../../evidence/export.js'
import { inputOf } from '../../node/audit-input.js'
import { fileError } from '../../node/files.js'
import { writeChecked } from '../../node/temporary.js'
import { type Admin, withAdmin, withUrlFlag } from '../admin.js'
import { folderOf } from '../folder.js'
import { asSeconds, withPeriodFlags } from '../options.js'
import { Progress } from '../progress.js'
import { plural, print, printError, withExample } from '../terminal.js'
import { addCheckpoint } from './checkpoint.js'

const HEAD_MARK = '\n{"type":"head"'

interface ExportFlags extends Partial<Period> {
  out?: string
  /** In seconds. */
  margin?: number
  tie?: string[]
}

export function addLedger(program: Command): void {
  const ledger = withExample(
    program.command('ledger').description('export and prune the ledger, and show its checkpoint'),
    'stampgate ledger export --out acme.jsonl',
  )

  const exporting = withPeriodFlags(withUrlFlag(ledger.command('export')))
    .description('write the ledger as JSON Lines with a signed head, for verify-chain')
    .option('-o, --out <file>', 'default: standard output')
    .option('--margin <duration>', 'also export this much before and after the period, such as 7d', asSeconds)
    .option(
      '--tie <export...>',
      'prove that the ledger continues these earlier exports; this is automatic for the last 32',
    )
    .action(async ({ out, since, until, margin = 0, tie = [] }: ExportFlags) => {
      const ties: Head[] = []
      for (const file of tie) ties.push(...(await soundHeads(file, folderOf(exporting).trust(), 'exported')))
      const widened = { since: since && Math.max(since - margin * 1000, 0), until: until && until + margin * 1000 }
      await withAdmin(exporting, (admin) => exportLedger(admin, { ...widened, ties }, out))
      if (out) printError(`Wrote ${out}`)
      if (until !== undefined && until > Date.now())
        printError('The period has not ended, so this export stops at the present. Export again once it has ended.')
    })
  withExample(exporting, 'stampgate ledger export --period 2026-Q4 --out acme-q4.jsonl')

  addCheckpoint(ledger)

  const prune = withUrlFlag(ledger.command('prune'))
    .description('drop the oldest entries, after checking that an export holds them; keep that export')
    .argument('<export>', 'an export that starts where the ledger does')
    .action(async (file: string) => {
      const heads = await soundHeads(file, folderOf(prune).trust(), 'pruned')
      let count = 0
      await withAdmin(prune, async (admin) => {
        for (const head of heads) count += (await admin.json<{ pruned: number }>('POST', 'prune', {}, head)).pruned
      })
      print(
        count === 0
          ? 'Those entries have been pruned already.'
          : `Pruned ${plural(count, 'entry', 'entries')}. ${file} is now their only record: keep it.`,
      )
    })
  withExample(prune, 'stampgate ledger export --until 2026-12-31 --out 2026.jsonl && stampgate ledger prune 2026.jsonl')
}

export async function exportLedger(
  admin: Admin,
  { since, until, ties = [] }: Partial<Period> & { ties?: Head[] },
  out?: string,
): Promise<void> {
  const { gateway, shards, ledger_entries } = await admin.status()
  const stranger = ties.find(({ by }) => by !== gateway)
  if (stranger) throw invalidField('--tie', `is an export of ${stranger.by}. Give one of ${gateway}.`)
  const query = {
    since: isoTimeIfAny(since),
    until: isoTimeIfAny(until),
    ties: ties.map(({ shard, last_seq }) => `${shard}:${last_seq}`).join() || undefined,
  }
  // Ask witnesses to cosign the latest entries. The export goes ahead even if that fails.
  if ((until ?? Number.POSITIVE_INFINITY) > Date.now()) await admin.json('GET', 'checkpoints').catch(() => undefined)
  const response = await admin.call('GET', 'ledger', query)
  const progress = new Progress('Exporting', ledger_entries, 'entries')
  async function* checked(): AsyncGenerator<Uint8Array> {
    let heads = 0
    let tail = ''
    for await (const chunk of response.body ?? []) {
      const text = tail + Buffer.from(chunk).toString('latin1')
      heads += text.split(HEAD_MARK).length - 1
      tail = text.slice(1 - HEAD_MARK.length)
      progress.advance(text.split('\n').length - tail.split('\n').length)
      yield chunk
    }
    if (heads !== shards || !tail.endsWith('\n'))
      throw new Refusal('head-missing', 'The export was interrupted. Export again.')
  }
  try {
    if (!out) return await pipeline(checked(), process.stdout, { end: false })
    await writeChecked(out, checked(), (temporary) => refuseToLose(out, temporary))
  } catch (error) {
    throw fileError(out ?? 'standard output', error)
  } finally {
    progress.clear()
  }
}

/** Refuses to overwrite an export that begins earlier, because it may be the only record of pruned entries. */
async function refuseToLose(existing: string, replacement: string): Promise<void> {
  const old = existsSync(existing) ? await openingOf(existing) : undefined
  const fresh = await openingOf(replacement)
  if (old && (old.gateway !== fresh?.gateway || old.first_seq < fresh.first_seq))
    throw new Refusal(
      'file-error',
      'The file holds an export with entries that the new export lacks, so it was left alone. Name another file.',
    )
}

/** Undefined if the file is not an export. */
async function openingOf(file: string): Promise<Opening | undefined> {
  let opening: Opening | undefined
  try {
    await inputOf(file).read(async (chunks) => {
      for await (const [first] of records(chunks)) {
        if (!first) continue
        if (!(first.bytes instanceof Refusal))
          opening = parseWith(openingSchema, parseJson(decodeText(first.bytes)).value)
        return
      }
    })
  } catch (error) {
    if (!(error instanceof Refusal) || error.code === 'file-error') throw error
  }
  return opening
}

/** The signed heads of an export. It checks only that the file is unaltered, and does not judge what the entries say. */
async function soundHeads(file: string, trust: Trust, undone: string): Promise<Head[]> {
  const { Evidence } = await import('../../audit/read/evidence.js')
  const { Reader } = await import('../../audit/read/reader.js')
  const { AuditTools } = await import('../../node/audit.js')
  const tools = new AuditTools()
  const evidence = new Evidence(trust, tools.scratch)
  let damage: Finding | undefined
  const reader = new Reader(evidence, tools.checkSignatures, (finding) => {
    if (finding.breaksExport) damage ??= finding
  })
  try {
    await inputOf(file).read(async (chunks) => void (await reader.read(file, chunks)))
  } finally {
    tools.close()
    await tools.stopThread()
  }
  const heads = evidence.parts.flatMap((part) => part.export?.signed?.head ?? [])
  if (heads.length > 0 && !damage) return heads
  const cause = damage ? `${fileAndLine(damage)}: ${damage.fault?.message}` : `${file} is not a ledger export.`
  throw new Refusal('export-mismatch', `${cause} Nothing was ${undone}.`)
}
