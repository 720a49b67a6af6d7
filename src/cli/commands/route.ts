import type { Command } from 'commander'
import { Refusal } from '../../base/refusal.js'
import { matchesTopic } from '../../envelope/topic.js'
import { Change, peerNamed } from '../change.js'
import { folderOf } from '../folder.js'
import { asIdentity, asIdentityPatterns, asTopicPatterns } from '../options.js'
import { print, withExample } from '../terminal.js'

interface RouteFlags {
  from: string
  to: string
  topics: string[]
  origins?: string[]
}

export function addRoute(program: Command): void {
  const example = "stampgate route add --from acme.hub --to globex.gateway --topics 'trades.>'"
  const route = withExample(program.command('route').description('say which topics flow between which peers'), example)
  const command = route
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
      const added = { from: peerNamed(setup, from).id, to: peerNamed(setup, to).id, topics, origins }
      if (!setup.config.routes.some((each) => JSON.stringify(each) === JSON.stringify(added)))
        change.toml.append('[[routes]]', added)
      await change.apply()
      print(`${topics.join(', ')} now flows from ${from} to ${to}.`)
    })
  withExample(command, example)
  addRemove(route)
}

function addRemove(route: Command): void {
  const command = route
    .command('remove')
    .description('stop topics flowing from one peer to another, also those that are queued')
    .requiredOption('--from <peer>', 'the peer that sends', asIdentity)
    .requiredOption('--to <peer>', 'the peer that receives', asIdentity)
    .option('--topics <patterns>', 'as `stampgate peer list` shows them; default: all', asTopicPatterns)
    .action(async ({ from, to, topics }: Omit<RouteFlags, 'topics'> & { topics?: string[] }) => {
      const change = new Change(folderOf(command))
      const routes = [...change.folder.config().routes.entries()].filter(
        ([, each]) => each.from === from && each.to === to,
      )
      const present = [...new Set(routes.flatMap(([, each]) => each.topics))]
      const going = topics ?? present
      if (going.length === 0 || going.some((pattern) => !present.includes(pattern)))
        throw new Refusal(
          'invalid-field',
          present.length > 0
            ? `The routes from ${from} to ${to} are for ${present.join(', ')}. Give --topics from among those.`
            : `There is no route from ${from} to ${to}. See \`stampgate peer list\`.`,
        )
      for (const [index, each] of routes) {
        const kept = each.topics.filter((pattern) => !going.includes(pattern))
        if (kept.length < each.topics.length) change.toml.setTopics(['routes'], index, kept)
      }
      await change.apply()
      const left = present.filter((pattern) => !going.includes(pattern))
      const still = going.filter((pattern) => matchesTopic(left, pattern))
      print(
        `Removed ${going.join(', ')} from the routes from ${from} to ${to}.`,
        ...(left.length > 0
          ? [`What remains is ${left.join(', ')}${still.length > 0 ? `, so ${still.join(', ')} still flows` : ''}.`]
          : []),
      )
    })
  withExample(command, "stampgate route remove --from acme.hub --to globex.gateway --topics 'trades.>'")
}
