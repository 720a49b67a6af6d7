import type { Command } from 'commander'
import { Refusal } from '../../base/refusal.js'
import { isoTimeIfAny } from '../../base/time.js'
import { type Admin, withAdmin, withUrlFlag } from '../admin.js'
import { asIdentity, asTime } from '../options.js'
import { agrees } from '../prompt.js'
import { plural, print, withExample } from '../terminal.js'

interface RedriveFlags {
  peer?: string
  digest?: string
  since?: number
  yes?: boolean
}

export function addRedrive(program: Command): void {
  const command = withUrlFlag(program.command('redrive'))
    .description('send parked (dead-lettered) envelopes again')
    .option('--peer <id>', 'only those for this peer', asIdentity)
    .option('--digest <digest>', 'only this envelope')
    .option('--since <time>', 'also replay envelopes that were delivered since this time and are still stored', asTime)
    .option('--yes', 'on a terminal, do not ask during a recovery')
    .action(async ({ peer, digest, since, yes }: RedriveFlags) => {
      const query = { peer, digest: digest?.toLowerCase(), since: isoTimeIfAny(since) }
      const { redriven } = await withAdmin(command, async (admin) => {
        if (!yes && process.stdin.isTTY) await confirmIfRecovering(admin)
        return admin.json<{ redriven: number }>('POST', 'redrive', query)
      })
      print(`Queued ${plural(redriven, 'envelope')} again.`)
    })
  withExample(command, 'stampgate redrive --peer globex.gateway')
}

/** A redrive for any other cause also ends the wait that keeps a restored store from delivering erased content. */
async function confirmIfRecovering(admin: Admin): Promise<void> {
  const awaited = (await admin.status()).peers.flatMap((peer) => (peer.awaited_after_restore ? peer.id : []))
  const question = `The store has been restored, and waits for ${awaited.join(', ')} to report which envelopes were erased. A redrive may deliver erased content. Redrive anyway?`
  if (awaited.length > 0 && !(await agrees(question))) throw new Refusal('not-confirmed', 'Nothing was changed.')
}
