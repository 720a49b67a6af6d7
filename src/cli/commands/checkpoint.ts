import type { Command } from 'commander'
import type { ShownCheckpoint } from '../../gateway/witnessing/own-log.js'
import { withAdmin, withUrlFlag } from '../admin.js'
import { plural, print, printError, withExample } from '../terminal.js'

export function addCheckpoint(ledger: Command): void {
  const command = withUrlFlag(ledger.command('checkpoint'))
    .description("print the ledger's signed checkpoint, with its cosignatures")
    .option('--keys', 'print the verifier keys instead, which a public witness or another program needs')
    .option('--json', 'print JSON')
    .action(async ({ keys, json }: { keys?: boolean; json?: boolean }) => {
      const { checkpoints } = await withAdmin(command, (admin) =>
        admin.json<{ checkpoints: ShownCheckpoint[] }>('GET', 'checkpoints'),
      )
      if (json) return print(JSON.stringify(checkpoints))
      if (keys) return print(...checkpoints.map(({ witness_key }) => witness_key))
      print(
        ...checkpoints
          .map(({ note }) => note)
          .join('\n')
          .trimEnd()
          .split('\n'),
      )
      printError(...checkpoints.flatMap(caveatOf))
    })
  withExample(command, 'stampgate ledger checkpoint > acme.checkpoint')
}

function caveatOf({ note, cosigned_by, later_entries }: ShownCheckpoint): string[] {
  const [origin] = note.split('\n')
  if (cosigned_by.length === 0)
    return [`Nobody has cosigned this checkpoint of ${origin}. \`stampgate status\` shows the witnesses.`]
  return later_entries > 0
    ? [`${origin} has ${plural(later_entries, 'later entry', 'later entries')}, not yet cosigned.`]
    : []
}
