import type { Command } from 'commander'
import { describeDuration } from '../../base/quantities.js'
import { Refusal } from '../../base/refusal.js'
import { purpose } from '../../config/schema.js'
import { peerNamed } from '../../config/setup.js'
import { matchesTopic, patternsOverlap } from '../../envelope/topic.js'
import { loosensLabel } from '../../sovereignty/policy.js'
import { type Label, labelFor } from '../../terms/terms.js'
import { Change } from '../change.js'
import { folderOf } from '../folder.js'
import { asTopicPatterns, needsPolicy, type PolicyFlags, policyFrom, reader, withPolicyFlags } from '../options.js'
import { print, withExample } from '../terminal.js'

type LabelFlags = PolicyFlags & Pick<Label, 'topics' | 'sealed' | 'purpose'> & { requireDataSubject?: true }

export function addLabel(program: Command): void {
  const example =
    "stampgate label add acme.hub --topics 'trades.>' --classification internal --residency EU --model-class frontier-ok --ttl 1d"
  const label = withExample(program.command('label').description("give a hub's topics a policy"), example)
  const command = label
    .command('add')
    .description('set the default policy for topics of a peer, which is also the loosest that it may use')
    .argument('<peer>')
    .requiredOption(
      '--topics <patterns>',
      'the topics to label; this label takes priority over a wider one, and over a looser one that it overlaps',
      asTopicPatterns,
    )
    .option('--sealed', 'refuse envelopes on these topics that are not sealed')
    .option('--require-data-subject', 'refuse envelopes on these topics that do not say whom they are about')
    .option('--purpose <text>', "why this data is sent, for an audit's record of processing", reader(purpose))
    .action(async (name: string, flags: LabelFlags) => {
      const change = new Change(folderOf(command))
      const { id, labels } = peerNamed(change.folder.setup(), name)
      const policy = policyFrom(flags)
      if (!policy) throw needsPolicy()
      const taken = flags.topics.find((pattern) => labels.some(({ topics }) => topics.includes(pattern)))
      if (taken)
        throw new Refusal(
          'invalid-field',
          `${id} has a label for ${taken} already. Change that one in stampgate.toml, or use \`stampgate label remove\` first.`,
        )
      const added = {
        topics: flags.topics,
        ...policy,
        sealed: flags.sealed,
        require_data_subject: flags.requireDataSubject,
        purpose: flags.purpose,
      }
      const place = labels.findIndex((each) => wouldHide(each, added))
      change.toml.append(`[[peers."${id}".labels]]`, added, place)
      await change.apply()
      print(`Labelled ${flags.topics.join(', ')} from ${id}: ${describe(added)}.`)
    })
  withExample(withPolicyFlags(command), example)
  addRemove(label)
}

/**
 * The first matching label applies. An earlier label that is looser may stay ahead only if its topics are narrower,
 * because then it is a deliberate exception.
 */
function wouldHide(earlier: Label, added: Label): boolean {
  if (added.topics.some((pattern) => matchesTopic(earlier.topics, pattern))) return true
  const crosses = (pattern: string): boolean =>
    !matchesTopic(added.topics, pattern) && added.topics.some((other) => patternsOverlap(pattern, other))
  const isLooser =
    (added.sealed && !earlier.sealed) ||
    (added.require_data_subject && !earlier.require_data_subject) ||
    loosensLabel({ ...earlier, expires_at: 0 }, earlier.ttl_seconds, added) !== undefined
  return isLooser && earlier.topics.some(crosses)
}

function addRemove(label: Command): void {
  const command = label
    .command('remove')
    .description("remove topics from a peer's labels, and show which policy then applies")
    .argument('<peer>')
    .requiredOption('--topics <patterns>', 'the patterns, exactly as they were added', asTopicPatterns)
    .action(async (name: string, { topics }: { topics: string[] }) => {
      const change = new Change(folderOf(command))
      const id = name.trim().toLowerCase()
      // Read only the configuration, because a faulty label keeps the whole setup from loading.
      const { labels } = change.folder.config().peers[id] ?? peerNamed(change.folder.setup(), name)
      const present = labels.flatMap((each) => each.topics)
      if (topics.length === 0 || topics.some((pattern) => !present.includes(pattern)))
        throw new Refusal(
          'invalid-field',
          present.length > 0
            ? `The labels of ${id} are for ${present.join(', ')}. Give --topics from among those.`
            : `${id} has no labels.`,
        )
      for (const [index, each] of labels.entries()) {
        const kept = each.topics.filter((pattern) => !topics.includes(pattern))
        if (kept.length < each.topics.length) change.toml.setTopics(['peers', id, 'labels'], index, kept)
      }
      await change.apply()
      const peer = peerNamed(change.folder.setup(), id)
      for (const pattern of topics) {
        const wider = labelFor(peer, pattern)
        const now = wider
          ? `It now has the label for ${wider.topics.join(', ')}: ${describe(wider)}.`
          : 'Where no other label matches, publishers now state their own policy.'
        print(`Removed the label for ${pattern} from ${id}. ${now}`)
      }
    })
  withExample(command, "stampgate label remove acme.hub --topics 'trades.>'")
}

function describe(label: Label): string {
  const { classification, residency, model_class, ttl_seconds } = label
  return `${classification}, residency ${residency}, models ${model_class}, ttl ${describeDuration(ttl_seconds)}${label.sealed ? ', sealed only' : ''}${label.require_data_subject ? ', with a data subject' : ''}${label.purpose ? `, for "${label.purpose}"` : ''}`
}
