import type { Command } from 'commander'
import { Change, peerNamed } from '../change.js'
import {
  asIdentity,
  asIdentityPatterns,
  asTopicPatterns,
  folderOf,
  needsPolicy,
  type PolicyFlags,
  policyFrom,
  withPolicyFlags,
} from '../options.js'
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

export function addLabel(program: Command): void {
  const example =
    "stampgate label add acme.hub --topics 'trades.>' --classification internal --residency EU --model-class frontier-ok --ttl 1d"
  const command = withExample(program.command('label').description("give a hub's topics a policy"), example)
    .command('add')
    .description('set the default policy for topics of a peer, which is also the loosest that it may use')
    .argument('<peer>')
    .requiredOption('--topics <patterns>', 'the first label that matches applies', asTopicPatterns)
    .action(async (name: string, flags: PolicyFlags & { topics: string[] }) => {
      const change = new Change(folderOf(command))
      const { id } = peerNamed(change.folder.setup(), name)
      const policy = policyFrom(flags)
      if (!policy) throw needsPolicy()
      change.toml.append(`[[peers."${id}".labels]]`, { topics: flags.topics, ...policy })
      await change.apply()
      say(`Labelled ${flags.topics.join(', ')} from ${id}.`)
    })
  withExample(withPolicyFlags(command), example)
}
