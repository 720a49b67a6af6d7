import type { Command } from 'commander'
import { Change, peerNamed } from '../change.js'
import { asIdentity, asIdentityPatterns, asTopicPatterns, folderOf } from '../options.js'
import { say, withExample } from '../terminal.js'

interface RouteFlags {
  from: string
  to: string
  topics: string[]
  origins?: string[]
}

export function addRoute(program: Command): void {
  const example = "stampgate route add --from acme.hub --to globex.gateway --topics 'trades.>'"
  const command = withExample(
    program.command('route').description('say which topics flow between which peers'),
    example,
  )
    .command('add')
    .description('let topics flow from one peer to another, where their policy allows')
    .requiredOption('--from <peer>', 'the peer that sends', asIdentity)
    .requiredOption('--to <peer>', 'the peer that receives', asIdentity)
    .requiredOption('--topics <patterns>', '* is one token, and a final > is one or more', asTopicPatterns)
    .option(
      '--origins <patterns>',
      'who the first stamp may be by; default: the sender, and those it vouches for',
      asIdentityPatterns,
    )
    .action(async ({ from, to, topics, origins }: RouteFlags) => {
      const change = new Change(folderOf(command))
      const setup = change.folder.setup()
      const route = { from: peerNamed(setup, from).id, to: peerNamed(setup, to).id, topics, origins }
      if (!setup.config.routes.some((each) => JSON.stringify(each) === JSON.stringify(route)))
        change.toml.append('[[routes]]', route)
      await change.apply()
      say(`${topics.join(', ')} now flows from ${from} to ${to}.`)
    })
  withExample(command, example)
}
