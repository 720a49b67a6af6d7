import type { Command } from 'commander'
import { Refusal } from '../../base/refusal.js'
import { matchesTopic } from '../../envelope/topic.js'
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
    .requiredOption(
      '--topics <patterns>',
      'it goes ahead of any wider label, since the first match applies',
      asTopicPatterns,
    )
    .action(async (name: string, flags: PolicyFlags & { topics: string[] }) => {
      const change = new Change(folderOf(command))
      const { id, labels } = peerNamed(change.folder.setup(), name)
      const policy = policyFrom(flags)
      if (!policy) throw needsPolicy()
      const taken = flags.topics.find((pattern) => labels.some(({ topics }) => topics.includes(pattern)))
      if (taken)
        throw new Refusal(
          'invalid-field',
          `${id} has a label for ${taken} already. Change that one, in stampgate.toml.`,
        )
      // The first match applies, so it would never be reached behind a wider label.
      const wider = labels.findIndex(({ topics }) => flags.topics.some((pattern) => matchesTopic(topics, pattern)))
      change.toml.append(`[[peers."${id}".labels]]`, { topics: flags.topics, ...policy }, wider)
      await change.apply()
      say(`Labelled ${flags.topics.join(', ')} from ${id}.`)
    })
  withExample(withPolicyFlags(command), example)
}
