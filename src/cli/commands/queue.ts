import type { Command } from 'commander'
import { Refusal } from '../../base/refusal.js'
import { type Admin, withAdmin, withUrlFlag } from '../admin.js'
import { asIdentity } from '../options.js'
import { agrees } from '../prompt.js'
import { plural, print, withExample } from '../terminal.js'

const EXAMPLE = 'stampgate queue delete orders --peer acme.hub'

export function addQueue(program: Command): void {
  const group = withExample(program.command('queue').description("delete a hub's work queue"), EXAMPLE)
  const command = withUrlFlag(group.command('delete'))
    .description("delete a work queue; unacknowledged envelopes stay in the hub's feed")
    .argument('<name>', "the queue's name, as `stampgate status` shows it")
    .requiredOption('--peer <id>', 'the hub that it belongs to', asIdentity)
    .option('--yes', 'do not ask')
    .action((name: string, { peer, yes }: { peer: string; yes?: boolean }) =>
      withAdmin(command, async (admin) => {
        const { peers } = await admin.status()
        const hub = peers.find(({ id }) => id === peer)
        if (!hub) throw new Refusal('not-found', `There is no peer ${peer}. \`stampgate status\` lists the peers.`)
        const { queues = [] } = hub
        const queue = queues.find((each) => each.name === name)
        if (!queue) {
          const others = queues.map((each) => each.name).join(', ')
          const hint = others ? `It has ${others}.` : '`stampgate status` lists the queues.'
          throw new Refusal('not-found', `${peer} has no queue ${name}. ${hint}`)
        }
        const { depth, parked } = queue
        const what = `the queue ${name} of ${peer}, with ${plural(depth + parked, 'envelope')} (${depth} queued, ${parked} parked)`
        if (!yes && !(await agrees(`Delete ${what}?`)))
          throw new Refusal('not-confirmed', `Nothing was changed. To delete ${what}, pass --yes.`)
        print(await deleteQueue(admin, peer, name))
      }),
    )
  withExample(command, EXAMPLE)
}

/** Returns what to tell the operator. */
export async function deleteQueue(admin: Admin, hub: string, name: string): Promise<string> {
  await admin.call('DELETE', `queues/${encodeURIComponent(hub)}/${name}`)
  return `Deleted the queue ${name} of ${hub}.`
}
