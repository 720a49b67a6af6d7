// The troubles that are about particular envelopes. Each card lists the first few, with links to their traces.
import { html } from 'hono/html'
import { sum } from '../base/collections.js'
import { plural } from '../base/text.js'
import type { CallFailure } from '../evidence/call-failure.js'
import { callInWords, outcomeOfFailure } from '../evidence/call-outcome.js'
import { expiredIn, LATEST_KEPT, type Outcome } from '../gateway/commit/outcomes.js'
import { INCIDENTS_LISTED } from '../gateway/operations/incidents.js'
import type { Named } from '../gateway/operations/latest.js'
import { erasuresIn, type OpenErasure } from '../gateway/operations/open-erasures.js'
import type { PeerStatus } from '../gateway/operations/status.js'
import {
  type Context,
  envelopeRow,
  type Found,
  type Html,
  linkTo,
  name,
  type Row,
  reason,
  table,
  text,
  time,
} from './html.js'

export function ofCalls({ incidents, status }: Context): Found {
  const calls = incidents
    .flatMap(({ failed: { entries, envelopes } }) =>
      entries.flatMap((entry) => (entry.type === 'call-failed' ? { entry, request: envelopes[entry.digest] } : [])),
    )
    .sort((a, b) => b.entry.at.localeCompare(a.entry.at))
  const holderOf = ({ entry, request }: (typeof calls)[number]): string => lastHolder(entry, status.gateway, request)
  const [holder, ...otherHolders] = new Set(calls.map(holderOf))
  const isCut = incidents.some(({ failed }) => failed.entries.length === LATEST_KEPT)
  const rows = calls.map(({ entry, request }) =>
    envelopeRow(
      entry.hash,
      request ?? 1,
      time(entry.at),
      name(holderOf({ entry, request })),
      text(callInWords(outcomeOfFailure(entry, request?.streamed))),
    ),
  )
  return [
    calls.length > 0 && {
      tone: 'warn',
      subject: `${isCut ? 'At least ' : ''}${plural(calls.length, 'call')}`,
      state: `failed in the last hour${otherHolders.length === 0 ? `, last held by ${holder}` : ''}`,
      ofMany: 'runs of failed calls',
      detail: listed(['Failed', 'Last held by', 'What happened'], rows, 'failed'),
    },
  ]
}

/** The last party that is known to have had the request or its reply. */
function lastHolder({ by, leg, stage, to }: CallFailure, self: string, request?: Named): string {
  if (leg === 'reply' || !stage || stage === 'queued') return by
  if (to) return stage === 'taken' ? to : by
  return (by === self ? request?.calledPeer : undefined) ?? `the service behind ${by}`
}

export function ofExpiries({ incidents, status }: Context): Found {
  const count = sum(status.traffic.map((slot) => slot.expired))
  const rows = incidents
    .flatMap(({ expired: { entries, envelopes } }) => entries.map((entry) => ({ entry, envelopes })))
    .sort((a, b) => b.entry.at.localeCompare(a.entry.at))
    .flatMap(({ entry, envelopes }) =>
      (entry.type === 'erased' ? expiredIn(entry).slice(0, INCIDENTS_LISTED + 1) : []).map(({ digest, peers }) =>
        envelopeRow(entry.hash + digest, envelopes[digest] ?? 1, time(entry.at), name(peers.join(', '))),
      ),
    )
  return [
    count > 0 && {
      tone: 'warn',
      subject: plural(count, 'envelope'),
      state: 'expired undelivered in the last hour',
      ofMany: 'expiries',
      detail: html`<p>Their content is erased, so only their publishers can send them again.</p>${listed(['Expired', 'For'], rows, 'expired')}`,
    },
  ]
}

/** An erasure that has had no answer is trouble only once it is `patienceMs` old. */
export function ofErasures({ shards, now }: Context, peer: PeerStatus, patienceMs: number): Found {
  const parts = shards.flatMap(({ peers }) => peers.get(peer.id) ?? [])
  const unable = erasuresIn(parts, true).oldest
  const overdue = erasuresIn(parts, false).oldest.filter(({ askedAt }) => now - askedAt > patienceMs)
  const detailOf = (some: OpenErasure[]): Html => {
    const rows = some.map((each) =>
      envelopeRow(
        each.digest,
        each,
        time(each.askedAt),
        each.code ? reason(each.code) : 'Its trace says who has yet to answer.',
      ),
    )
    return html`<p>The data may still be there. The gateway keeps asking.</p>${listed(['Asked', 'Why'], rows, 'erased')}`
  }
  return [
    peer.erasures_unconfirmed > 0 && {
      tone: 'warn',
      subject: peer.id,
      state: `cannot confirm ${plural(peer.erasures_unconfirmed, 'erasure')}`,
      ofMany: 'peers cannot confirm erasures',
      detail: detailOf(unable),
    },
    overdue.length > 0 && {
      tone: 'warn',
      subject: peer.id,
      state: `has yet to confirm ${plural(peer.erasures_pending, 'erasure')}`,
      ofMany: 'peers have yet to confirm erasures',
      detail: detailOf(overdue),
    },
  ]
}

/** Partners send again what they had sent, but nobody else knows what the gateway's own hubs had published. */
export function ofLostHistory({ incidents }: Context): Found[number] {
  const losses = incidents.flatMap(({ lostHistory }) => lostHistory ?? [])
  if (losses.length === 0) return undefined
  const [since, at] = [Math.min(...losses.map((loss) => loss.since)), Math.max(...losses.map((loss) => loss.at))]
  return {
    tone: 'warn',
    subject: 'The gateway',
    state: 'has lost history from its store',
    ofMany: 'losses of history',
    detail: html`<p>The store was restored or replaced, and may lack what happened ${since > 0 ? html`between ${time(since)} and` : 'before'} ${time(at)}. Partners send their envelopes again. Your hubs must publish again any envelopes of that time that have not arrived.</p>
<p class="dim">This is shown for three days.</p>`,
  }
}

function listed(heads: string[], rows: Row[], outcome: Outcome): Html {
  const more = html`<p class="row"><a href="${linkTo('decisions', { outcome })}">List more of them</a></p>`
  return html`${rows.length > 0 && table(['Message', 'Topic', ...heads, ''], rows.slice(0, INCIDENTS_LISTED))}${rows.length > INCIDENTS_LISTED && more}`
}
