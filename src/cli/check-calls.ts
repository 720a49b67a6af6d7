// `check` for calls. A request and its reply go opposite ways, so a partner needs a link in each direction.

import { hasDeliveryLink, type Peer, type Setup } from '../config/setup.js'
import { askLinks } from '../connectors/partner.js'
import type { CallContext } from '../gateway/links/connector.js'
import type { PeerStatus, Status } from '../gateway/operations/status.js'

/** Whether envelopes can go to a partner, and come from it. Undefined where that cannot be told. */
interface Ways {
  out?: boolean
  in?: boolean
}

type Finding = [verdict: 'ok  ' | 'note' | 'FAIL', words: string]

/** A row for each peer at an end of a route for calls, if there is anything to say. Only those in `reached` are asked. */
export async function checkCalls(setup: Setup, reached: CallContext[], status?: Status): Promise<string[][]> {
  const routes = setup.terms.routes.filter(({ calls }) => calls)
  const rows = [...setup.peers.values()].map(async (peer) => {
    const isAsked = routes.some(({ to }) => to === peer.id)
    if (!isAsked && !(peer.gateway && routes.some(({ from }) => from === peer.id))) return []
    const seen = status?.peers.find(({ id }) => id === peer.id)
    const context = reached.find((each) => each.peer === peer.id)
    const findings = peer.gateway
      ? aboutPartner(setup.id, peer.id, await waysOf(peer, context, seen), isAsked)
      : aboutHub(setup, peer, seen)
    return findings.map(([verdict, words]) => [verdict, peer.id, 'calls', words])
  })
  return (await Promise.all(rows)).flat()
}

async function waysOf(peer: Peer, context?: CallContext, seen?: PeerStatus): Promise<Ways> {
  const { push_to, pull_from } = peer as { push_to?: string; pull_from?: string }
  const url = push_to ?? pull_from
  if (!url) return seen ? waysSeen(seen) : {}
  const ours = { out: push_to ? true : undefined, in: pull_from ? true : undefined }
  if (!context) return ours
  return askLinks(context, url).then(
    (theirs) => ({ out: ours.out ?? theirs.includes('pull'), in: ours.in ?? theirs.includes('push') }),
    // The link's own row says why.
    () => ours,
  )
}

/** A link that only pulls greets us too, so beside a socket only what has arrived shows that the partner pushes. */
function waysSeen({ links, sockets, received }: PeerStatus): Ways {
  const isCalling = links.some(({ via, state }) => via === 'inbound' && state === 'up')
  return { out: sockets > 0, in: isCalling || received > 0 || undefined }
}

function aboutPartner(self: string, id: string, ways: Ways, isAsked: boolean): Finding[] {
  if (ways.out && ways.in) return [['ok  ', 'requests have a way there, and replies a way back']]
  const directions = [
    {
      has: ways.out,
      isThere: isAsked,
      neither: 'we do not push to it, and it does not pull from us',
      ours: '--push-to',
      theirs: '--pull-from',
    },
    {
      has: ways.in,
      isThere: !isAsked,
      neither: 'we do not pull from it, and it does not push to us',
      ours: '--pull-from',
      theirs: '--push-to',
    },
  ]
  return directions.flatMap(({ has, isThere, neither, ours, theirs }): Finding[] => {
    if (has) return []
    const [what, way] = isThere ? ['A request', 'way there'] : ['A reply', 'way back']
    const step = `Run \`stampgate peer update ${id} ${ours} URL\`, or have it run \`stampgate peer update ${self} ${theirs} URL\`.`
    return has === false
      ? [['FAIL', `${what} has no ${way}: ${neither}. ${step}`]]
      : [
          [
            'note',
            `Cannot tell from here whether ${what.toLowerCase()} has a ${way}. It needs ${theirs} at the partner: have it run \`stampgate check\`.`,
          ],
        ]
  })
}

/** A service has a row of its own. Any other hub answers as a subscriber. */
function aboutHub({ id: self, trust }: Setup, hub: Peer, seen?: PeerStatus): Finding[] {
  if (hasDeliveryLink(hub)) return []
  const { id, vouched } = hub
  if (!vouched && !trust.card(id))
    return [['FAIL', `It has no key, so it cannot reply. Add it to vouches_for on the card of ${self}.`]]
  return seen?.sockets === 0
    ? [['note', 'It has no subscriber now, so a call would wait for one until its timeout.']]
    : []
}
