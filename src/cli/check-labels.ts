// Compares labels with routes. A label is the loosest policy that a peer may use, so a release that the label bars is
// barred for every envelope on those topics.
import { shellWord } from '../base/text.js'
import type { Setup } from '../config/setup.js'
import { sampleTopics } from '../envelope/topic.js'
import { isInside } from '../sovereignty/places.js'
import { tidyResidency } from '../sovereignty/residency.js'
import { peerUpdateFor } from '../terms/advice.js'
import { type Label, labelFor, type PeerTerms, type Terms } from '../terms/terms.js'

type Route = Pick<Terms['routes'][number], 'from' | 'to' | 'topics'> & { calls?: boolean }

/** One direction of a route: whose label applies, and who must be allowed to receive what has that label. */
interface Leg {
  owner: PeerTerms
  readers: PeerTerms[]
}

export interface BlockedRoute {
  /** Whether the whole route is blocked. If some of its topics flow, the operator may intend to block the others. */
  isWhole: boolean
  message: string
}

/** The reasons why envelopes cannot take a route, with one entry for each label that blocks them. */
export function blockedOn(setup: Setup, route: Route): BlockedRoute[] {
  const [from, to] = [setup.peer(route.from), setup.peer(route.to)]
  // A reply is at least as strict as its request, so the caller's own label must allow the caller too.
  const legs: Leg[] = route.calls
    ? [
        { owner: from, readers: [to, from] },
        { owner: to, readers: [from] },
      ]
    : [{ owner: from, readers: [to] }]
  const labelled = legs.flatMap(({ owner }) => owner.labels.flatMap(({ topics }) => topics))
  const obstacles = route.topics
    .flatMap((pattern) => sampleTopics(pattern, labelled))
    .map((topic) => legs.map((leg) => obstacleOn(setup, leg, topic)).filter((each) => each !== undefined))
  const isWhole = obstacles.every((each) => each.length > 0)
  const name = `the route ${route.calls ? 'for calls ' : ''}from ${from.id} to ${to.id} for ${route.topics.join(', ')}`
  return [...new Set(obstacles.flat())].map((obstacle) => ({
    isWhole,
    message: `${isWhole ? 'Nothing can' : 'Some topics cannot'} flow on ${name}. ${obstacle}`,
  }))
}

function obstacleOn({ id, trust }: Setup, { owner, readers }: Leg, topic: string): string | undefined {
  const label = labelFor(owner, topic)
  if (!label) return undefined
  const subject = `The label of ${owner.id} for ${label.topics.join(', ')}`
  const gateways = trust.liveKeys(id, Date.now()).map(({ location }) => ({ id, location }))
  const outside = [...readers, owner, ...gateways].filter(({ location }) => !isInside(location, label.residency))
  if (outside[0])
    return `${subject} must stay inside ${label.residency}, and ${outside[0].id} is in ${outside[0].location}. If the content may go there, run ${relabel(owner, label, outside)}.`
  const updates = readers.flatMap((reader) => {
    const update = peerUpdateFor(label, reader)
    if (!update) return []
    return `${reader.id} has clearance ${reader.clearance} and model ${reader.model}. ${update.condition}, run \`${update.command}\`.`
  })
  if (updates.length === 0) return undefined
  return `${subject} is ${label.classification} and ${label.model_class}, but ${updates.join(' Also, ')}`
}

/** The commands that replace a label with one whose residency includes these places. */
function relabel({ id }: PeerTerms, label: Label, places: { location: string }[]): string {
  const locations = places.map(({ location }) => location)
  const residency = locations.includes('any') ? 'any' : tidyResidency([label.residency, ...locations].join())
  const which = `${id} --topics ${shellWord(label.topics.join())}`
  const policy = `--classification ${label.classification} --residency ${residency} --model-class ${label.model_class} --ttl ${label.ttl_seconds}`
  const subject = label.require_data_subject ? ' --require-data-subject' : ''
  const purpose = label.purpose ? ` --purpose ${shellWord(label.purpose)}` : ''
  return `\`stampgate label remove ${which}\` and then \`stampgate label add ${which} ${policy}${label.sealed ? ' --sealed' : ''}${subject}${purpose}\``
}
