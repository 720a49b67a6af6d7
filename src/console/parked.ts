// The views of parked envelopes: what each cause means for the operator, and the envelopes parked for that cause.
import { html } from 'hono/html'
import { number, plural } from '../base/text.js'
import { remedyFor } from '../evidence/reasons.js'
import { RECOVERING } from '../gateway/commit/items.js'
import { FEATURE_UNSUPPORTED } from '../gateway/delivery/transfers.js'
import type { Activity, PageQuery } from '../gateway/operations/activity.js'
import {
  type Counted,
  causesInQueue,
  isSameCause,
  type Listed,
  PAGE_ROWS,
  type ParkedEnvelope,
} from '../gateway/operations/parked.js'
import { causesAt, type PeerStatus } from '../gateway/operations/status.js'
import type { QueueStatus } from '../gateway/queues/status.js'
import { NEVER } from '../sovereignty/policy.js'
import { actionsOnCause, actionsOnOne, actionsOnRemoved } from './actions.js'
import { type Context, facts, type Html, linkTo, name, prose, reason, span, table, time, traceLink } from './html.js'
import { queryFor } from './query.js'

const TOPICS_NAMED = 3

type Placed = ParkedEnvelope & { shard: number }

function causesIn(peer: PeerStatus, queue?: QueueStatus): Counted[] {
  return queue ? causesInQueue(peer.id, queue.name, queue.parked_by_code) : causesAt(peer)
}

/** The body of the card of a peer, or of one of its queues, in the overview. */
export function parkedFor(context: Context, peer: PeerStatus, shards: Activity[], queue?: QueueStatus): Html {
  const causes = causesIn(peer, queue).map((cause) => {
    const list = html`<a href="${pageLink(cause, [])}">List ${cause.count === 1 ? 'it' : `all ${number(cause.count)}`}</a>`
    return html`<div class="cause" data-key="${cause.code} ${String(cause.retries)}">${explained(context, cause, oldestFirst(shards, cause), list)}${actionsOnCause(context, peer, cause)}</div>`
  })
  return html`${causes}${peer.state === 'removed' && !queue && actionsOnRemoved(context, peer)}`
}

export function parkedView(context: Context, query: PageQuery, shards: Activity[]): Html {
  const peer = context.status.peers.find(({ id }) => id === query.peer)
  const queue = peer?.queues?.find((each) => each.name === query.queue)
  const cause = peer && causesIn(peer, queue).find((each) => isSameCause(each, query))
  const heading = html`<h2>Parked for ${query.queue && html`queue ${name(query.queue)} of `}${name(query.peer)}</h2>`
  if (!cause) return html`${heading}<p>Nothing is parked for this cause now: ${reason(query.code)}</p>`

  const found = oldestFirst(shards, cause)
  const shown = found.slice(0, PAGE_ROWS)
  const rows = shown.map((envelope) => ({
    key: `${envelope.shard} ${envelope.position}`,
    cells: [
      name(envelope.messageId),
      name(envelope.topic),
      time(envelope.queuedAt),
      envelope.keptUntil < NEVER ? time(envelope.keptUntil) : 'no ttl',
      html`<div class="row">${traceLink(envelope.messageId)}${context.mayAct && actionsOnOne(context, peer, envelope, cause)}</div>`,
    ],
  }))
  const after = shards.map(
    (_, shard) => shown.findLast((each) => each.shard === shard)?.position ?? query.after[shard] ?? 0,
  )
  const isFirst = !query.after.some(Boolean)
  return html`${heading}<div class="card warn">${explained(context, cause, isFirst ? found : shown, '', isFirst)}${actionsOnCause(context, peer, cause)}</div>
${table(['Message', 'Topic', 'Queued', 'Expires', ''], rows)}
<p class="row" data-key="pages"><span class="dim">${number(shown.length)} of ${number(cause.count)}, oldest first.</span>
${!isFirst && html`<a data-key="first" href="${pageLink(cause, [])}">First page</a>`}
${found.length > shown.length && html`<a data-key="next" href="${pageLink(cause, after)}">Next page</a>`}</p>`
}

/** Each shard's envelopes keep their order, so that a page ends at one position in each. */
function oldestFirst(shards: Activity[], cause: Listed): Placed[] {
  const placed = shards.flatMap(({ parked }, shard) => {
    let rank = 0
    return (parked.find((page) => isSameCause(page, cause))?.envelopes ?? []).map((envelope) => {
      rank = Math.max(rank, envelope.queuedAt)
      return { ...envelope, shard, rank }
    })
  })
  return placed.sort((a, b) => a.rank - b.rank)
}

function pageLink(cause: Listed, after: number[]): string {
  return linkTo('parked', { ...queryFor(cause), after: after.join() })
}

/** `seen` holds the envelopes that have been read, which may be only some of them. */
function explained({ now, setup }: Context, cause: Counted, seen: Placed[], link: unknown, isOldest = true): Html {
  const stoppers = new Set(seen.map(({ stoppedBy }) => stoppedBy))
  const stoppedBy = stoppers.size === 1 ? seen[0]?.stoppedBy : undefined
  const retries = retriesOf(cause, setup.peers.get(cause.peer)?.gateway)
  return html`<p><b>${plural(cause.count, 'envelope')}:</b> ${reason(cause.code)} ${link}</p>${facts({
    Topics: topicsOf(seen, cause.count),
    'Stopped by': seen.length > 0 && !cause.queue && stopper(cause, stoppedBy),
    'What to do': prose(advice(cause, stoppedBy, retries !== undefined)),
    Retries: retries ? `Yes. ${retries}` : 'No. They wait for a redrive.',
    Until: until(cause, seen.slice(0, PAGE_ROWS), isOldest ? 'the oldest' : 'these', now),
  })}`
}

/** Says when the gateway sends the envelopes again by itself. Returns undefined if they wait for an operator. */
function retriesOf({ code, retries }: Listed, isPartner = false): string | undefined {
  if (retries) return 'The link retries automatically, at least once a minute while it is up, and keeps their order.'
  if (code === RECOVERING) return 'They are sent automatically, in order, once the partners have answered.'
  if (code === FEATURE_UNSUPPORTED && isPartner) return 'They are sent automatically once the partner takes files.'
  return undefined
}

function topicsOf(seen: Placed[], count: number): Html | false {
  const topics = [...new Set(seen.map(({ topic }) => topic))]
  const more = topics.length > TOPICS_NAMED ? ', and others' : seen.length < count && ', and perhaps others'
  const named = topics.slice(0, TOPICS_NAMED).map((topic, index) => html`${index > 0 && ', '}${name(topic)}`)
  return topics.length > 0 && html`${named}${more}`
}

function stopper({ peer, code }: Listed, stoppedBy: ParkedEnvelope['stoppedBy']): Html | string {
  if (code === 'proxy-limit') return html`A proxy in front of ${name(peer)}`
  if (stoppedBy === 'peer') return html`${name(peer)}, which refused`
  if (stoppedBy === 'gateway') return 'This gateway, before sending'
  return html`${name(peer)} or this gateway. The ledger's entries differ, or have been pruned.`
}

function advice({ code, queue }: Listed, stoppedBy: ParkedEnvelope['stoppedBy'], isRetried: boolean): string {
  if (code === 'content-damaged') return 'Discard each, have it published again under a new id, and check the disk.'
  const general =
    stoppedBy === 'gateway' ? "Correct this gateway's settings" : "Ask the peer's operator to fix the cause"
  const remedy = queue
    ? (remedyFor(code, 'gateway') ?? remedyFor(code, 'peer') ?? "Look for the cause in the workers' logs, and fix it")
    : ((stoppedBy && remedyFor(code, stoppedBy)) ?? general)
  return isRetried ? `${remedy}.` : `${remedy}, then redrive. If it cannot be fixed, discard.`
}

function until({ count }: Counted, seen: Placed[], which: string, now: number): Html | string | undefined {
  if (seen.length === 0) return undefined
  const first = Math.min(...seen.map(({ keptUntil }) => keptUntil))
  const among = seen.length < count ? ` of ${which} ${seen.length}` : ''
  if (first >= NEVER) return `None${among} has a ttl.`
  return html`${count === 1 ? 'It' : `The first${among}`} expires at ${time(first)}, in ${span(first - now)}, and is then erased undelivered.`
}
