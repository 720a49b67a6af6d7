// The totals behind each of the three answers, and the record of processing.
import { html } from 'hono/html'
import { groupBy } from '../../base/collections.js'
import { number } from '../../base/text.js'
import { isInside } from '../../sovereignty/places.js'
import { type Answers, callsInWords } from '../answers.js'
import { EVERY_QUESTION, type Question } from '../finding.js'
import { CALL_WORDS } from '../summary/calls.js'
import type { ProcessingRow } from '../summary/processing.js'
import type { Summary } from '../summary/summary.js'
import { listed, placeName, visible } from '../words.js'
import { flowChart } from './flows.js'
import { because, type Html, type Part, type Section, table, titledTable } from './html.js'

const SECTIONS: Record<Question, [title: string, totals: (summary: Summary) => Part]> = {
  stayed: ['Where data went', stayed],
  arrived: ['What arrived, and what did not', arrived],
  erased: ['What was erased', erased],
}

const OUTSTANDING_WORDS = { pending: 'has not confirmed', unable: 'cannot confirm', untold: 'has not been told' }

export function answerSections(answers: Answers, summary: Summary): Section[] {
  return EVERY_QUESTION.map((id) => {
    const [[title, totals], { headline, text }] = [SECTIONS[id], answers[id]]
    return { id, title, body: [html`<p><b>${headline}.</b> ${text}</p>`, totals(summary)] }
  })
}

function stayed(summary: Summary): Part {
  const places = summary.places.entries.map(([[residency, place], count]) => [
    residency === 'any' ? 'no restriction' : placeName(residency),
    placeName(place),
    number(count),
    isInside(place, residency) ? 'Yes' : html`<b class="bad">No</b>`,
  ])
  return [
    titledTable('Countries', ['Must stay in', 'Held in or sent to', 'Messages', 'Allowed'], places),
    flowChart(summary),
  ]
}

function arrived({ deliveries, calls, stops }: Summary): Part {
  const heads = ['Sender', 'Recipient', 'Messages', 'Cause']
  const byCaller = calls.byCaller.entries.map(([[caller, state, code], count]) => [
    caller || 'asked before this evidence begins',
    number(count),
    [CALL_WORDS[state], code && html`: ${because(code)}`],
  ])
  return [
    titledTable(
      'What was lost',
      heads,
      deliveries.lost.entries.map(([[, from, to, cause], count]) => [from, to, number(count), cause]),
      seeEach('lost', 'lost message'),
    ),
    titledTable(
      'What is still waiting',
      heads,
      deliveries.waiting.entries.map(([[from, to, state], count]) => [from, to, number(count), state]),
    ),
    titledTable(
      'What gateways stopped',
      ['Gateway', 'Action', 'Messages', 'Cause'],
      stops.named.entries.map(([[gateway, action, code], count]) => [gateway, action, number(count), because(code)]),
      seeEach('stopped', 'stopped message'),
    ),
    titledTable(
      'What gateways refused because they could not verify it',
      ['Gateway', 'Sender', 'Attempts', 'Cause'],
      stops.unnamed.entries.map(([[gateway, from, code], count]) => [gateway, from, number(count), because(code)]),
      html`<p class="dim">A gateway does not name a message that it could not verify, so these are counts of attempts.</p>`,
    ),
    titledTable(
      'Requests to services',
      ['Sender', 'Requests', 'Outcome'],
      byCaller,
      html`<p>${callsInWords(calls.counts)}</p>`,
    ),
  ]
}

function erased({ copies, erasures }: Summary): Part {
  return [
    titledTable(
      'What was kept too long',
      ['Gateway', 'Copies'],
      copies.lateBy.entries.map(([[gateway], count]) => [gateway, number(count)]),
      seeEach('late', 'such copy'),
    ),
    titledTable(
      'Who has yet to complete an erasure',
      ['Party', 'Erasures', 'State'],
      erasures.outstanding.entries.map(([[state, party], count]) => [party, number(count), OUTSTANDING_WORDS[state]]),
    ),
    erasures.open.count > 0 && seeEach('incomplete', 'erasure that is not complete'),
  ]
}

function seeEach(id: string, what: string): Html {
  return html`<p><a href="#${id}">Each ${what}</a> is listed at the end of this report.</p>`
}

export function recordSection({ processing: { rows } }: Summary): Section | false {
  const grouped = [...groupBy(rows, ({ purpose }) => purpose)].flatMap(([purpose, own]) => [
    visible(purpose),
    ...own.map(recordCells),
  ])
  const body = [
    html`<p class="dim">These are the facts for Article 30 of the GDPR that gateways know. Each gateway on a message's way counts as a recipient.
The time limit binds gateways. They cannot know how long an application keeps what it received.</p>`,
    table(['Sender', 'Recipient', 'Classification', 'Messages', 'Kept'], grouped),
  ]
  return rows.length > 0 && { id: 'record', title: 'Record of processing, by purpose', body }
}

function recordCells(row: ProcessingRow): unknown[] {
  const { messages, received, longest_kept, erased = 0, still_stored = 0 } = row
  const twoLines = (first: string, second: string): Html => html`${first}<br><span class="dim">${second}</span>`
  return [
    twoLines(row.sender, row.sender_country),
    twoLines(row.recipient, row.recipient_country),
    row.classification,
    twoLines(`${number(received)} received`, received < messages ? `of ${number(messages)} sent` : ''),
    twoLines(
      listed([erased, `erased within ${longest_kept}`], [still_stored, 'still stored']) || longest_kept,
      `time limit: ${row.time_limit}`,
    ),
  ]
}
