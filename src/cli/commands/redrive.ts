import type { Command } from 'commander'
import { isoTimeIfAny } from '../../base/time.js'
import { withAdmin, withUrlFlag } from '../admin.js'
import { asIdentity, asTime } from '../options.js'
import { plural, print, withExample } from '../terminal.js'

export function addRedrive(program: Command): void {
  const command = withUrlFlag(program.command('redrive'))
    .description('send parked (dead-lettered) envelopes again')
    .option('--peer <id>', 'only those for this peer', asIdentity)
    .option('--digest <digest>', 'only this envelope')
    .option('--since <time>', 'also replay envelopes that were delivered since this time and are still stored', asTime)
    .action(async ({ peer, digest, since }: { peer?: string; digest?: string; since?: number }) => {
      const query = { peer, digest: digest?.toLowerCase(), since: isoTimeIfAny(since) }
      const { redriven } = await withAdmin(command, (admin) =>
        admin.json<{ redriven: number }>('POST', 'redrive', query),
      )
      print(`Queued ${plural(redriven, 'envelope')} again.`)
    })
  withExample(command, 'stampgate redrive --peer globex.gateway')
}
