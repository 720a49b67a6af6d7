// The table of the latest ledger entries that matter to an operator.

import { html } from 'hono/html'
import { callRoleOf } from '../envelope/call.js'
import { readTrail } from '../envelope/decode.js'
import { callInWords, outcomeOfFailure, sizeInWords } from '../evidence/call-outcome.js'
import type { Entry, EntryOf } from '../evidence/entry.js'
import { operatorInWords } from '../evidence/operator.js'
import { expiredIn, LATEST_KEPT, OUTCOMES, type Outcome } from '../gateway/commit/outcomes.js'
import { digestsIn, type Latest, type Named } from '../gateway/operations/latest.js'
import { oncePerErasure } from '../gateway/operations/open-erasures.js'
import { requesterInWords } from '../gateway/operations/trace-words.js'
import { envelopeRow, type Html, linkTo, mark, name, reason, type Tone, table, text, time } from './html.js'

/** A decision on one envelope, or on several, in which case `subject` is their number. */
interface Decision {
  subject: Named | number
  outcome: Html
}

/** `shards` is empty if the store cannot be read. */
export function decisions(shards: Latest[], only?: Outcome): Html {
  const envelopes: Latest['envelopes'] = Object.assign({}, ...shards.map((shard) => shard.envelopes))
  const entries = shards.flatMap((shard) => shard.entries).sort((a, b) => b.at.localeCompare(a.at))
  const failed = new Set(entries.flatMap((entry) => (entry.type === 'call-failed' ? entry.digest : [])))
  // A request to erase a person has entries in each shard, and another whenever it is passed on. The oldest is shown.
  const erasures = new Set(
    oncePerErasure(entries.filter(isOfErasure).reverse(), (entry) =>
      entry.type === 'erasure-asked' ? entry.by : `${entry.to} ${entry.code}`,
    ),
  )
  const rows = entries
    // A call that has failed is one row, so that its request does not look like a success.
    .filter((entry) => entry.type !== 'admitted' || !failed.has(entry.digest))
    .filter((entry) => !isOfErasure(entry) || erasures.has(entry))
    .flatMap((entry) =>
      decisionsIn(entry, envelopes).map(({ subject, outcome }) =>
        envelopeRow(entry.hash, subject, time(entry.at), outcome),
      ),
    )
  const body =
    rows.length > 0
      ? table(['Message', 'Topic', 'Time', 'Decision', ''], rows.slice(0, LATEST_KEPT))
      : html`<p class="dim">${shards.length > 0 ? 'None to show.' : 'The store cannot be read now.'}</p>`
  const filters = [undefined, ...OUTCOMES].map(
    (outcome) =>
      html`<a href="${linkTo('decisions', outcome ? { outcome } : {})}" aria-current="${String(outcome === only)}">${outcome ?? 'all'}</a>`,
  )
  return html`<section data-key="decisions" data-pauses><h2>Latest decisions</h2><nav class="row filters" aria-label="Outcome">${filters}</nav>${body}</section>`
}

function isOfErasure(entry: Entry): entry is EntryOf<'erasure-asked' | 'erasure-unconfirmed'> {
  return entry.type === 'erasure-asked' || entry.type === 'erasure-unconfirmed'
}

function decisionsIn(entry: Entry, envelopes: Latest['envelopes']): Decision[] {
  const known = envelopes[digestsIn(entry)[0] ?? '']
  const subject = known ?? ('digests' in entry ? entry.digests.length : 1)
  const one = (tone: Tone, word: string, rest: unknown): Decision[] => [{ subject, outcome: line(tone, word, rest) }]
  switch (entry.type) {
    case 'admitted':
    case 'refused':
      return [onArrival(entry, known?.messageId)]
    case 'streamed':
      return one('idle', 'streamed', text(sizeInWords(entry)))
    case 'refused-many':
      return Object.entries(entry.codes).map(([code, count]) => ({
        subject: count,
        outcome: refusal(entry.from, code),
      }))
    case 'call-failed': {
      const words = text(callInWords(outcomeOfFailure(entry, known?.streamed)))
      return entry.code === 'cancelled' ? one('idle', 'call cancelled', words) : one('bad', 'call failed', words)
    }
    case 'parked':
    case 'withheld':
      return one('warn', entry.type, html`for ${text(entry.to)}: ${reason(entry.code)}`)
    case 'redriven':
    case 'discarded':
      return one(
        'idle',
        entry.type,
        text(`for ${entry.to}${entry.operator ? ` by ${operatorInWords(entry.operator)}` : ''}`),
      )
    case 'lost':
      return one('bad', 'lost', html`by ${text(entry.to)}, and this gateway no longer has it to send again`)
    case 'erasure-asked':
      return one('idle', 'erased', text(`on request of ${requesterInWords(entry)}`))
    case 'erasure-unconfirmed':
      return one('warn', 'erasure unconfirmed', html`by ${text(entry.to)}: ${reason(entry.code)}`)
    case 'erased':
      return expiredIn(entry)
        .slice(0, LATEST_KEPT)
        .map(({ digest, peers }) => ({
          subject: envelopes[digest] ?? 1,
          outcome: line('bad', 'expired', html`before ${text(peers.join(' and '))} had confirmed it`),
        }))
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
          html`${kind}from ${text(from)} for ${text(entry.releases.map(({ to }) => to).join(', ') || 'no new destination')}`,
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
