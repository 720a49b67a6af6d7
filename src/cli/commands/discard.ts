import { type Command, Option } from 'commander'
import { Refusal } from '../../base/refusal.js'
import type { Status } from '../../gateway/operations/status.js'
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
    .description('give up envelopes that wait for a peer; the ledger records that, and their content is erased')
    .requiredOption('--peer <id>', 'the peer that will not get them', asIdentity)
    .option('--digest <digest>', 'only this envelope')
    .addOption(new Option('--queued', 'only those that are queued').conflicts('parked'))
    .option('--parked', 'only those that are parked')
    .option('--yes', 'on a terminal, do not ask')
    .action(({ peer, digest, queued, parked, yes }: DiscardFlags) =>
      withAdmin(command, async (admin) => {
        const state = queued ? 'queued' : parked ? 'parked' : undefined
        const waiting = await waitingFor(admin, peer)
        const count = state ? waiting[state] : waiting.queued + waiting.parked
        const asks = !yes && !digest && count > 0 && process.stdin.isTTY
        if (asks && !(await agrees(`Discard ${plural(count, 'envelope')} for ${peer}? This cannot be undone.`)))
          throw new Refusal('not-confirmed', 'Nothing was changed.')
        // More envelopes may have arrived while the operator was being asked.
        const as_of = asks ? waiting.asOf : undefined
        print(await discard(admin, { peer, digest: digest?.toLowerCase(), state, as_of }))
      }),
    )
  withExample(command, 'stampgate discard --peer globex.gateway --parked')
}

export async function waitingFor(
  admin: Admin,
  peer: string,
): Promise<{ queued: number; parked: number; asOf: string }> {
  const { peers, ledger_heads } = await admin.json<Status>('GET', 'status')
  const found = peers.find(({ id }) => id === peer)
  return { queued: found?.backlog ?? 0, parked: found?.parked ?? 0, asOf: ledger_heads.join() }
}

/** Returns what to tell the operator. */
export async function discard(
  admin: Admin,
  which: { peer: string; digest?: string; state?: string; as_of?: string },
): Promise<string> {
  const { discarded } = await admin.json<{ discarded: number }>('POST', 'discard', which)
  return `Discarded ${plural(discarded, 'envelope')} for ${which.peer}.`
}
