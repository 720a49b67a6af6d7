import { lstatSync, statSync } from 'node:fs'
import type { Command } from 'commander'
import { invalidField, Refusal } from '../../base/refusal.js'
import { megabytes } from '../../base/text.js'
import { fileError } from '../../node/files.js'
import type { Loss } from '../../node/restore.js'
import { writeChecked } from '../../node/temporary.js'
import { type Admin, showStoreEvents, withAdmin, withUrlFlag } from '../admin.js'
import { folderOf } from '../folder.js'
import { agrees } from '../prompt.js'
import { plural, print, withExample } from '../terminal.js'

export function addBackup(program: Command): void {
  const command = withUrlFlag(program.command('backup'))
    .description(
      'copy the store in data/ and the journal of erasures to one file; this also works while the gateway runs',
    )
    .requiredOption('-o, --out <file>', 'the backup file; it holds content, so keep it where the residency allows')
    .action(async ({ out }: { out: string }) => {
      await withAdmin(command, (admin) => backUp(admin, out))
      print(`Wrote ${out}, ${megabytes(statSync(out).size)}. Back up the keys, secrets and settings separately.`)
    })
  withExample(command, 'stampgate backup --out acme.backup')
}

export function addRestore(program: Command): void {
  const command = program
    .command('restore')
    .description("replace a stopped gateway's store with a backup, and record that in the ledger")
    .argument('[file]', 'from `stampgate backup`')
    .option('--yes', 'discard whatever is newer than the backup, without asking')
    .option('--record', 'only record that the store has been restored by other means, such as pg_restore')
    .action(async (file: string | undefined, { yes, record }: { yes?: boolean; record?: boolean }) => {
      const folder = folderOf(command)
      if (Boolean(file) === Boolean(record)) throw new Refusal('invalid-field', 'Give either a backup or --record.')
      if (file && folder.config().store)
        throw invalidField(
          'store',
          'names a database. Restore that with pg_restore, then run `stampgate restore --record`.',
        )
      const { recordEarlierRestore, restore } = await import('../../node/restore.js')
      const { at, erasures } = file
        ? await restore(folder, file, async (loss) => (yes ? undefined : confirmLoss(loss)), showStoreEvents)
        : await recordEarlierRestore(folder, showStoreEvents)
      print(
        at ? `Restored the backup of ${at}, and recorded that in the ledger.` : 'The restore is on record.',
        erasures > 0
          ? `Everything that ${folder.journalFile} lists has been erased again: ${plural(erasures, 'erasure')}.`
          : `The journal lists no erasures. If anything was erased on request after the backup, copy the newest journal to ${folder.journalFile} before you start the gateway.`,
        'Start the gateway. Its partners will then report which envelopes were erased, and resend the envelopes that it lost.',
      )
    })
  withExample(command, 'stampgate restore acme.backup')
}

async function backUp(admin: Admin, out: string): Promise<void> {
  const { isBackup, readBackup } = await import('../../node/backup.js')
  const found = lstatSync(out, { throwIfNoEntry: false })
  if (found && !found.isFile())
    throw new Refusal(
      'file-error',
      `${out} is not a regular file, and was left alone. Name a regular file, or a new one.`,
    )
  if (found?.size && !isBackup(out))
    throw new Refusal('file-error', `${out} is not a backup, and was left alone. Name another file.`)
  const { body } = await admin.call('GET', 'backup')
  try {
    await writeChecked(out, body ?? [], (draft) => readBackup(draft), 0o600)
  } catch (error) {
    if ((error as NodeJS.ErrnoException).syscall) throw fileError(out, error)
    throw new Refusal(
      'backup-failed',
      `The backup was interrupted, and ${out} was left alone. Try again when the gateway is less busy.`,
    )
  }
}

async function confirmLoss({ entries, unreadable }: Loss): Promise<void> {
  const known = `${plural(entries, 'ledger entry', 'ledger entries')} that the backup lacks, and any envelopes among them`
  const unknown = `an unknown number of entries and envelopes in ${unreadable.join(', ')}, which cannot be read`
  const loss = [entries > 0 && known, unreadable.length > 0 && unknown].filter(Boolean).join(', and ')
  if (await agrees(`Give up ${loss}?`)) return
  const keep = unreadable.length > 0 ? 'Keep a copy of data/' : 'Keep the entries with `stampgate ledger export`'
  throw new Refusal('not-confirmed', `The present store has ${loss}, so nothing was changed. ${keep}, then pass --yes.`)
}
