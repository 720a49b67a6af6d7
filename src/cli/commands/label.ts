import type { Command } from 'commander'
import { Change, peerNamed } from '../change.js'
import { asTopicPatterns, folderOf, needsPolicy, type PolicyFlags, policyFrom, withPolicyFlags } from '../options.js'
import { say, withExample } from '../terminal.js'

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
