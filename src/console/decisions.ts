// The table of the latest ledger entries that matter to an operator.

import { html } from 'hono/html'
import { groupBy } from '../base/collections.js'
import { plural } from '../base/text.js'
import { callRoleOf } from '../envelope/call.js'
import { readTrail } from '../envelope/decode.js'
import { isLaterPiece } from '../envelope/pieces.js'
import { callInWords, outcomeOfFailure, sizeInWords } from '../evidence/call-outcome.js'
import type { Entry, EntryOf } from '../evidence/entry.js'
import { operatorInWords } from '../evidence/operator.js'
import { type Activity, subjectOf } from '../gateway/operations/activity.js'
import { type Html, mark, name, type Row, reason, type Tone, table, text, time, traceLink } from './html.js'

const MAX_ROWS = 25

/** A decision on one envelope, or on several, in which case `subject` is their number. */
interface Decision {
  subject: { messageId: string; topic: string } | number
  outcome: Html
}

export function decisions(shards: Activity[]): Html {
  const subjects: Activity['subjects'] = Object.assign({}, ...shards.map((shard) => shard.subjects))
  const rows = shards
    .flatMap(({ recent }) => recent)
    .sort((a, b) => b.at.localeCompare(a.at))
    .flatMap((entry) => decisionsIn(entry, subjects).map((decision) => rowOf(entry, decision)))
  const body =
    rows.length > 0
      ? table(['Message', 'Topic', 'Time', 'Decision', ''], rows.slice(0, MAX_ROWS))
      : html`<p class="dim">${shards.length > 0 ? 'None of late.' : 'The store cannot be read now.'}</p>`
  return html`<section data-key="decisions" data-pauses><h2>Latest decisions</h2>${body}</section>`
}

function rowOf({ hash, at }: Entry, { subject, outcome }: Decision): Row {
  const cells =
    typeof subject === 'number'
      ? [plural(subject, 'envelope'), '', time(at), outcome, '']
      : [name(subject.messageId), name(subject.topic), time(at), outcome, traceLink(subject.messageId)]
  return { key: hash, cells }
}

function decisionsIn(entry: Entry, subjects: Activity['subjects']): Decision[] {
  const known = subjects[subjectOf(entry) ?? '']
  switch (entry.type) {
    case 'admitted':
    case 'refused':
      // A stream is one line for its first piece and one for its end.
      return entry.type === 'admitted' && entry.answers && isLaterPiece(readTrail(entry, []).messageId)
        ? []
        : [onArrival(entry, known?.messageId)]
    case 'streamed':
      return [{ subject: known ?? 1, outcome: line('idle', 'streamed', text(sizeInWords(entry))) }]
    case 'refused-many':
      return Object.entries(entry.codes).map(([code, count]) => ({
        subject: count,
        outcome: refusal(entry.from, code),
      }))
    case 'call-failed':
      return [{ subject: known ?? 1, outcome: line('bad', 'call failed', text(callInWords(outcomeOfFailure(entry)))) }]
    case 'parked':
    case 'withheld':
      return [
        {
          subject: known ?? entry.digests.length,
          outcome: line('warn', entry.type, html`for ${text(entry.to)}: ${reason(entry.code)}`),
        },
      ]
    case 'redriven':
    case 'discarded':
      return [
        {
          subject: known ?? entry.digests.length,
          outcome: line(
            'idle',
            entry.type,
            html`for ${text(entry.to)}${entry.operator && html` by ${text(operatorInWords(entry.operator))}`}`,
          ),
        },
      ]
    case 'lost':
      return [
        {
          subject: known ?? entry.digests.length,
          outcome: line('bad', 'lost', html`by ${text(entry.to)}, and no longer held here`),
        },
      ]
    case 'erased': {
      const expired = entry.envelopes.filter(({ reason }) => reason === 'expiry' || reason === 'parked')
      return [
        ...groupBy(
          expired.flatMap(({ undelivered }) => undelivered),
          (peer) => peer,
        ),
      ].map(([peer, { length }]) => ({
        subject: length,
        outcome: line('bad', 'expired', html`before ${text(peer)} had confirmed ${length === 1 ? 'it' : 'them'}`),
      }))
    }
    default:
      return []
  }
}

function onArrival(entry: EntryOf<'admitted' | 'refused'>, requestId?: string): Decision {
  const { format, digest, header, from } = entry
  const trail = format && digest ? readTrail({ format, digest, header }, []) : undefined
  const kind = requestId
    ? html`the reply to ${name(requestId)} `
    : trail && callRoleOf(trail) === 'request' && 'a call '
  const outcome =
    entry.type === 'refused'
      ? refusal(from, entry.code)
      : line(
          'good',
          'accepted',
          html`${kind}from ${text(from)} for ${text(entry.releases.map(({ to }) => to).join(', ') || 'nobody new')}`,
        )
  const withheld = entry.withheld?.map(({ peer, code }) =>
    line('warn', 'withheld', html`from ${text(peer)}: ${reason(code)}`),
  )
  return { subject: trail ?? 1, outcome: html`${outcome}${withheld}` }
}

function refusal(from: string, code: string): Html {
  return line('bad', 'refused', html`from ${text(from)}: ${reason(code)}`)
}

function line(tone: Tone, word: string, rest: unknown): Html {
  return html`<div>${mark(tone, word)} ${rest}</div>`
}
