import { type Command, Option } from 'commander'
import { Refusal } from '../../base/refusal.js'
import { waitingFor } from '../../gateway/operations/waiting.js'
import { type Admin, withAdmin, withUrlFlag } from '../admin.js'
import { asIdentity } from '../options.js'
import { agrees } from '../prompt.js'
import { plural, print, withExample } from '../terminal.js'

interface DiscardFlags {
  peer: string
  digest?: string
  queued?: boolean
  parked?: boolean
  yes?: boolean
}

export function addDiscard(program: Command): void {
  const command = withUrlFlag(program.command('discard'))
    .description('drop undelivered envelopes for a peer; the ledger records that, and their content is erased')
    .requiredOption('--peer <id>', 'the peer that will not get them', asIdentity)
    .option('--digest <digest>', 'only this envelope')
    .addOption(new Option('--queued', 'only those that are queued').conflicts('parked'))
    .option('--parked', 'only those that are parked')
    .option('--yes', 'on a terminal, do not ask')
    .action(({ peer, digest, queued, parked, yes }: DiscardFlags) =>
      withAdmin(command, async (admin) => {
        const state = queued ? 'queued' : parked ? 'parked' : undefined
        const { peers, ledger_heads } = await admin.status()
        const found = peers.find(({ id }) => id === peer)
        const { count = 0, words } = found ? waitingFor(found, { state }) : {}
        const asks = !yes && !digest && count > 0 && process.stdin.isTTY
        if (asks && !(await agrees(`Discard ${words} for ${peer}? This cannot be undone.`)))
          throw new Refusal('not-confirmed', 'Nothing was changed.')
        // More envelopes may have arrived while the operator was being asked.
        const as_of = asks ? ledger_heads.join() : undefined
        print(await discard(admin, { peer, digest: digest?.toLowerCase(), state, as_of }))
      }),
    )
  withExample(command, 'stampgate discard --peer globex.gateway --parked')
}

/** Returns what to tell the operator. */
export async function discard(
  admin: Admin,
  which: { peer: string; digest?: string; state?: string; as_of?: string },
): Promise<string> {
  const { discarded } = await admin.json<{ discarded: number }>('POST', 'discard', which)
  return `Discarded ${plural(discarded, 'envelope')} for ${which.peer}.`
}
