// The views' building blocks. `html` escapes every value that is put into it, and no payload is ever passed in.

import { html } from 'hono/html'
import type { SignedIn } from '../api/operators.js'
import type { Html } from '../audit/report/html.js'
import { number, plural } from '../base/text.js'
import { isoTime, roughly } from '../base/time.js'
import type { Setup } from '../config/setup.js'
import { reasonFor } from '../evidence/reasons.js'
import type { Incidents } from '../gateway/operations/incidents.js'
import type { Named } from '../gateway/operations/latest.js'
import type { PeerStatus, ShardStatus, Status } from '../gateway/operations/status.js'
import type { QueueStatus } from '../gateway/queues/status.js'

export type { Html }

/** What every view is drawn from. */
export interface Context extends SignedIn {
  setup: Setup
  status: Status
  /** The status of each shard, which `status` sums up. Limits apply to each shard separately. */
  shards: ShardStatus[]
  /** For each shard, unless the store cannot be read. */
  incidents: Incidents[]
  now: number
  /** Whether the role may redrive and discard. */
  mayAct: boolean
}

export interface Trouble {
  tone: 'bad' | 'warn'
  /** `subject` and `state` form a sentence: "globex.gateway", "is down". */
  subject: string
  state: string
  /** The plural form, to follow a count: "peers are down". Troubles with the same text are grouped together. */
  ofMany: string
  detail?: unknown
  /** The peer whose waiting envelopes it is about. */
  waitingFor?: PeerStatus
  /** Set if it is about those in one of that peer's work queues. */
  queue?: QueueStatus
}

export type Found = (Trouble | false | undefined)[]

export type Tone = 'good' | 'warn' | 'bad' | 'idle'

/** The key identifies a row across refreshes, so that the row is updated in place. */
export interface Row {
  key: string
  cells: unknown[]
}

/** Column headings. A heading that begins with `#` marks a column of numbers. */
export type Heads = string[]

/** Control characters, whitespace other than the space, and other invisible characters. */
const UNSEEN = /((?! )[\p{Cc}\p{Cf}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])/gu

function numberOf(character: string): string {
  return `U+${character.codePointAt(0)?.toString(16).toUpperCase().padStart(4, '0')}`
}

/** Shows invisible and text-reordering characters as their code points. */
function visible(words: string): unknown[] {
  return words
    .split(UNSEEN)
    .map((part, index) => (index % 2 ? html`<span class="unseen">${numberOf(part)}</span>` : part))
}

/** Like `visible`, for places that cannot hold markup. */
export function spelt(words: string): string {
  return words.replace(UNSEEN, numberOf)
}

/** Untrusted text. It is isolated, so that right-to-left text cannot reorder what is around it. */
export function text(words: string): Html {
  return html`<bdi dir="ltr">${visible(words)}</bdi>`
}

/** An id, a topic or a digest. */
export function name(words: string): Html {
  return html`<span class="name">${text(words)}</span>`
}

/** One of the gateway's own messages, which may quote others, and marks commands with backticks. */
export function prose(message: string): Html {
  return html`${message.split(/`([^`]+)`/).map((part, index) => (index % 2 ? html`<code>${text(part)}</code>` : text(part)))}`
}

export function reason(code: string): Html {
  const words = reasonFor(code)
  return words === code ? html`<code>${text(code)}</code>` : html`${words} <span class="dim code">(${code})</span>`
}

/** A status badge: a word, with a shape and a colour that carry the same meaning. */
export function mark(tone: Tone, word: unknown): Html {
  return html`<b class="mark ${tone}">${word}</b>`
}

export function time(at: number | string): Html {
  const exact = typeof at === 'string' ? at : isoTime(at)
  return html`<time datetime="${exact}">${exact.slice(0, 10)} ${exact.slice(11, 19)} UTC</time>`
}

export function span(ms: number): string {
  const [count, unit] = roughly(ms / 1000)
  return `${number(count)}\u00a0${unit}`
}

export function ago(at: string | undefined, now: number): Html | string {
  return at ? html`<time datetime="${at}" title="${at}">${span(now - Date.parse(at))} ago</time>` : 'never'
}

/** A backlog's size, with the age of its oldest envelope. An empty backlog is the number 0. */
export function backlog(count: number, oldestSeconds: number): Html | number {
  return count && html`${number(count)} <span class="dim">for ${span(oldestSeconds * 1000)}</span>`
}

export function size(bytes: number): string {
  if (bytes < 1e5) return `${Math.ceil(bytes / 1e3)}\u00a0kB`
  const [unit, each] = bytes < 1e9 ? ['MB', 1e6] : bytes < 1e12 ? ['GB', 1e9] : ['TB', 1e12]
  return `${(bytes / each).toFixed(bytes / each < 100 ? 1 : 0)}\u00a0${unit}`
}

export function linkTo(view: 'traces' | 'parked' | 'decisions', query: Record<string, string>): string {
  return `#${view}?${new URLSearchParams(query)}`
}

/** The link goes beside the id, because the text of a link is hard to select with the mouse. */
export function traceLink(messageId: string): Html {
  return html`<a href="${linkTo('traces', { message_id: messageId })}">Trace<span class="unshown"> ${text(messageId)}</span></a>`
}

/** A row that begins with an envelope's id and topic, and ends with its link. A number stands for that many envelopes. */
export function envelopeRow(key: string, envelope: Named | number, ...cells: unknown[]): Row {
  if (typeof envelope === 'number')
    return { key, cells: [envelope > 0 ? plural(envelope, 'envelope') : 'All waiting envelopes', '', ...cells, ''] }
  const { messageId, topic } = envelope
  const named = topic === undefined ? ["A person's data", ''] : [name(messageId), name(topic)]
  return { key, cells: [...named, ...cells, traceLink(messageId)] }
}

export function section(title: string, body: unknown): Html {
  return html`<section data-key="${title}"><h2>${title}</h2>${body}</section>`
}

/** On a phone each row becomes a block with the headings as labels, and cells that are empty or 0 are hidden. */
export function table(heads: Heads, rows: Row[]): Html {
  const labels = heads.map((head) => head.replace('#', ''))
  const kindOf = (column: number): string => (heads[column]?.startsWith('#') ? 'number' : '')
  const cell = (value: unknown, column: number): Html =>
    html`<td class="${kindOf(column)}${value ? '' : ' nothing'}" data-head="${labels[column]}">${typeof value === 'number' ? number(value) : value}</td>`
  return html`<table><thead><tr>${labels.map((label, column) => html`<th scope="col" class="${kindOf(column)}">${label || html`<span class="unshown">Actions</span>`}</th>`)}</tr></thead>
<tbody>${rows.map(({ key, cells }) => html`<tr data-key="${key}">${cells.map(cell)}</tr>`)}</tbody></table>`
}

/** A definition list. Terms with an empty value are left out. */
export function facts(pairs: Record<string, unknown>): Html {
  const said = Object.entries(pairs).filter(([, value]) => value)
  return html`<dl>${said.map(([term, value]) => html`<div data-key="${term}"><dt>${term}</dt><dd>${value}</dd></div>`)}</dl>`
}
