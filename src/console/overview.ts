// The main view: problems, figures, peers, queues, files, streams, witnesses, keys, replicas and the latest decisions.

import { html } from 'hono/html'
import { number, plural } from '../base/text.js'
import type { HeldVersion } from '../gateway/documents/documents.js'
import type { Activity } from '../gateway/operations/activity.js'
import { linkWords, type PeerStatus } from '../gateway/operations/status.js'
import type { WitnessStatus } from '../gateway/witnessing/status.js'
import { decisions } from './decisions.js'
import { figures } from './figures.js'
import {
  ago,
  backlog,
  type Context,
  type Html,
  mark,
  name,
  prose,
  section,
  type Tone,
  type Trouble,
  table,
} from './html.js'
import { directory, keys } from './keys.js'
import { parkedFor } from './parked.js'
import { queues } from './queues.js'
import { files, streams } from './transit.js'
import { peersInShort, troublesIn } from './trouble.js'

const PEER_TONES: Record<PeerStatus['state'], Tone> = { down: 'bad', removed: 'warn', up: 'good', unknown: 'idle' }

const WITNESS_TONES: Partial<Record<WitnessStatus['state'], Tone>> = { current: 'good', refused: 'bad' }

/** `shards` is empty if the store cannot be read. */
export function overview(context: Context, shards: Activity[], held: HeldVersion[]): Html {
  const troubles = troublesIn(context)
  const cards = troubles.map((trouble) => card(context, trouble, shards))
  return html`${cards.length > 0 && section('Needs attention', cards)}${figures(context.status)}
${peers(context, troubles)}${queues(context)}${files(context)}${streams(context)}${witnesses(context)}${keys(context, held)}${directory(context, held)}${replicas(context)}${decisions(shards.map(({ latest }) => latest))}`
}

function card(
  context: Context,
  { tone, subject, state, ofMany, detail, waitingFor, queue }: Trouble,
  shards: Activity[],
): Html {
  return html`<article class="card ${tone}" data-key="${subject} ${ofMany}"><h3><span>${subject}</span> ${state}</h3>
<div>${detail}</div>${waitingFor && parkedFor(context, waitingFor, shards, queue)}</article>`
}

function peers({ status, now }: Context, troubles: Trouble[]): Html {
  const troubled = [...new Set(troubles.map(({ subject }) => subject))]
  const rankOf = ({ id }: PeerStatus): number => (troubled.includes(id) ? troubled.indexOf(id) : troubled.length)
  const rows = status.peers
    .toSorted((a, b) => rankOf(a) - rankOf(b) || a.id.localeCompare(b.id, 'en', { numeric: true }))
    .map((peer) => ({
      key: peer.id,
      cells: [
        html`${name(peer.id)} <span class="dim">${peer.location}</span>${notesOn(peer).map((note) => html`<div class="dim">${note}</div>`)}`,
        mark(PEER_TONES[peer.state], peer.state),
        linkWords(peer),
        ago(peer.last_contact, now),
        peer.received,
        peer.delivered,
        backlog(peer.backlog, peer.oldest_age_seconds),
        peer.parked,
        peer.expired_undelivered,
        peer.calls_in_flight,
      ],
    }))
  const heads = [
    'Peer',
    'State',
    'Links',
    'Contact',
    '#Received',
    '#Delivered',
    '#Queued',
    '#Parked',
    '#Expired',
    '#Calls',
  ]
  const body = rows.length > 0 ? table(heads, rows) : html`<p>Add one with <code>stampgate peer add</code>.</p>`
  return section('Peers', html`<p class="dim">${peersInShort(status)}</p>${body}`)
}

function notesOn({
  dropped,
  dropped_inexact,
  discarded,
  erasures_pending,
  erasures_unconfirmed,
}: PeerStatus): string[] {
  return [
    dropped > 0 && `${dropped_inexact ? 'about ' : ''}${plural(dropped, 'message')} lost at the broker`,
    discarded > 0 && `${number(discarded)} discarded, or cancelled by an erasure`,
    erasures_pending > 0 && `${plural(erasures_pending, 'erasure')} awaiting its answer`,
    erasures_unconfirmed > 0 && `${plural(erasures_unconfirmed, 'erasure')} that it cannot confirm`,
  ].filter((note) => note !== false)
}

function witnesses({ status, now }: Context): Html | false {
  const rows = status.witnesses.map(({ id, state, cosigned_at, entries_behind, error }) => ({
    key: id,
    cells: [
      html`${name(id)}${error && html`<div class="dim">${prose(error)}</div>`}`,
      mark(WITNESS_TONES[state] ?? 'idle', state),
      ago(cosigned_at, now),
      entries_behind,
    ],
  }))
  const about = html`<p class="dim">A witness cosigns this gateway's ledger, so that its history cannot be changed unseen.</p>`
  return (
    rows.length > 0 &&
    section('Witnesses', html`${about}${table(['Witness', 'State', 'Cosigned', '#Entries behind'], rows)}`)
  )
}

function replicas({ status }: Context): Html | undefined {
  const rows = status.replicas?.map(({ id, state, leads, answering, sockets }) => ({
    key: id,
    cells: [
      name(id),
      mark(state === 'ready' ? 'good' : 'warn', state),
      sockets,
      [leads && 'runs the links', answering && 'gave this answer'].filter(Boolean).join(', '),
    ],
  }))
  return rows && section('Replicas', table(['Replica', 'State', '#Sockets', 'Role'], rows))
}
