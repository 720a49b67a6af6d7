import type { Command } from 'commander'
import { Refusal } from '../../base/refusal.js'
import { pathRule, toolRule } from '../../config/schema.js'
import { peerNamed, type Setup } from '../../config/setup.js'
import { matchesTopic, patternsOverlap } from '../../envelope/topic.js'
import type { RouteRules } from '../../terms/route-rules.js'
import { hasRules, rulesInWords } from '../../terms/route-rules.js'
import { Change } from '../change.js'
import { blockedOn } from '../check-labels.js'
import { folderOf } from '../folder.js'
import { asIdentity, asIdentityPatterns, asTopicPatterns, commaList, reader } from '../options.js'
import { print, withExample } from '../terminal.js'

interface RouteFlags extends RouteRules {
  from: string
  to: string
  topics: string[]
  origins?: string[]
  calls?: boolean
}

type AddFlags = Omit<RouteFlags, 'from' | 'to'> & { from: string[]; to: string[] }

export function addRoute(program: Command): void {
  const example = "stampgate route add --from acme.hub --to globex.gateway --topics 'trades.>'"
  const route = withExample(
    program.command('route').description('add and remove routes, which allow topics to flow between peers'),
    example,
  )
  const command = route
    .command('add')
    .description('let topics flow from one peer to another, where their policy allows')
    .requiredOption('--from <peers>', 'the peer that sends, or several with commas', commaList(asIdentity))
    .requiredOption('--to <peers>', 'the peer that receives, or several with commas', commaList(asIdentity))
    .requiredOption(
      '--topics <patterns>',
      "topic patterns, such as 'trades.>'; * matches one token, and a final > one or more",
      asTopicPatterns,
    )
    .option(
      '--origins <patterns>',
      'the original publishers to allow; default: the sender and the hubs that it vouches for',
      asIdentityPatterns,
    )
    .option('--calls', 'allow calls and their replies, and no other envelopes')
    .option(
      '--paths <rules>',
      "with --calls: only these methods and paths, as in 'GET /results/*'",
      commaList(reader(pathRule)),
    )
    .option(
      '--tools <names>',
      "with --calls: only these tools of an MCP server, as in 'get_result,list_*'",
      commaList(reader(toolRule)),
    )
    .option('--resources', "with --tools: also allow the server's resources")
    .option('--prompts', "with --tools: also allow the server's prompts")
    .action(async ({ from, to, topics, origins, calls, paths, tools, resources, prompts }: AddFlags) => {
      const change = new Change(folderOf(command))
      const setup = change.folder.setup()
      const peers = (names: string[]): string[] => [...new Set(names.map((name) => peerNamed(setup, name).id))]
      const terms = { topics, origins, calls, paths, tools, resources, prompts }
      const routes = peers(from).flatMap((sender) => peers(to).map((id) => ({ from: sender, to: id, ...terms })))
      for (const added of routes)
        if (!setup.config.routes.some((each) => JSON.stringify(each) === JSON.stringify(added)))
          change.toml.append('[[routes]]', added)
      await change.apply()
      print(...routes.flatMap((added) => describeAdded(setup, added)))
    })
  withExample(
    command,
    example,
    'stampgate route add --from acme.hub --to globex.gateway --topics pricing --calls',
    "stampgate route add --from acme.gateway --to globex.lab --topics lab --calls --tools 'get_result,list_*'",
  )
  addRemove(route)
}

function describeAdded(setup: Setup, added: RouteFlags): string[] {
  const { from, to, topics, calls } = added
  const blocked = blockedOn(setup, added)
  const flowing = calls
    ? `${from} may now call ${topics.join(', ')} at ${to}. \`stampgate check\` says if replies have a way back.`
    : `${topics.join(', ')} now ${flowOf(topics)} from ${from} to ${to}.`
  return [
    blocked.some(({ isWhole }) => isWhole) ? 'Added the route.' : flowing,
    ...blocked.map(({ message }) => message),
    ...(hasRules(added) ? [`This route allows only: ${rulesInWords(added)}.`, ...widerThan(setup, added)] : []),
  ]
}

function flowOf(topics: string[]): string {
  return topics.length === 1 ? 'flows' : 'flow'
}

/** A request needs only one route that allows it, so a route without rules undoes the rules of another. */
function widerThan({ terms }: Setup, { from, to, topics }: RouteFlags): string[] {
  const overlaps = (pattern: string): boolean => topics.some((own) => patternsOverlap(own, pattern))
  return terms.routes
    .filter(
      (each) => each.calls && each.from === from && each.to === to && !hasRules(each) && each.topics.some(overlaps),
    )
    .map(
      (each) =>
        `But the route for ${each.topics.join(', ')} still allows every request. To limit it, run \`stampgate route remove\`, and then add this route again.`,
    )
}

function addRemove(route: Command): void {
  const command = route
    .command('remove')
    .description('remove topics from a route; envelopes that are queued under it are parked')
    .requiredOption('--from <peer>', 'the peer that sends', asIdentity)
    .requiredOption('--to <peer>', 'the peer that receives', asIdentity)
    .option('--topics <patterns>', 'as `stampgate peer list` shows them; default: all', asTopicPatterns)
    .option('--calls', 'change only the routes for calls; default: both kinds')
    .option('--no-calls', 'change only the routes that are not for calls')
    .action(async ({ from, to, topics, calls }: Omit<RouteFlags, 'topics'> & { topics?: string[] }) => {
      const change = new Change(folderOf(command))
      const routes = [...change.folder.config().routes.entries()].filter(
        ([, each]) => each.from === from && each.to === to && (calls === undefined || calls === Boolean(each.calls)),
      )
      const which = `${calls === undefined ? '' : calls ? 'for calls ' : 'for envelopes '}from ${from} to ${to}`
      const present = [...new Set(routes.flatMap(([, each]) => each.topics))]
      const going = topics ?? present
      if (going.length === 0 || going.some((pattern) => !present.includes(pattern)))
        throw new Refusal(
          'invalid-field',
          present.length > 0
            ? `The routes ${which} are for ${present.join(', ')}. Give --topics from among those.`
            : `There is no route ${which}. See \`stampgate peer list\`.`,
        )
      for (const [index, each] of routes) {
        const kept = each.topics.filter((pattern) => !going.includes(pattern))
        if (kept.length < each.topics.length) change.toml.setTopics(['routes'], index, kept)
      }
      await change.apply()
      const left = present.filter((pattern) => !going.includes(pattern))
      const still = going.filter((pattern) => matchesTopic(left, pattern))
      print(
        `Removed ${going.join(', ')} from the routes ${which}.`,
        ...(left.length > 0
          ? [
              `What remains is ${left.join(', ')}${still.length > 0 ? `, so ${still.join(', ')} still ${flowOf(still)}` : ''}.`,
            ]
          : []),
      )
    })
  withExample(command, "stampgate route remove --from acme.hub --to globex.gateway --topics 'trades.>'")
}
