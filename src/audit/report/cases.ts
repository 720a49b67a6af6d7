// The lists that name each finding and each envelope that met trouble. They are read from disk as they are written.

import { html } from 'hono/html'
import { number } from '../../base/text.js'
import { operatorInWords } from '../../evidence/operator.js'
import { type Finding, type Reason, whereIs } from '../finding.js'
import { timeInWords } from '../period.js'
import type { Cases } from '../summary/counts.js'
import type { Summary } from '../summary/summary.js'
import { isOtherNotice, type Tally } from '../tally.js'
import { placeName, visible } from '../words.js'
import { type Html, type Part, type Section, table } from './html.js'

/** The rest of a longer list starts folded, so that the page opens quickly and does not fill a printer. */
const UNFOLDED = { rows: 500, findings: 20 }

export function caseSections({ deliveries, copies, erasures, stops, calls }: Summary): (Section | false)[] {
  const section = (id: string, title: string, cases: Cases, ...heads: string[]): Section | false =>
    cases.count > 0 && {
      id,
      title,
      body: folded(rowsOf(cases), cases.count, UNFOLDED.rows, (rows) =>
        table(['Message', 'Topic', ...heads], rows, 'cases'),
      ),
    }
  return [
    section('incomplete', 'Erasures on request that are not complete', erasures.open, 'Asked on', 'What is open'),
    section('late', 'Copies that were kept too long', copies.late, 'Due on', 'Where'),
    section('lost', 'Messages that were lost', deliveries.losses, 'Lost on', 'What happened'),
    section('stopped', 'Messages that gateways stopped', stops.cases, 'When', 'What happened'),
    section('unanswered', 'Requests that got no whole reply', calls.unanswered, 'Asked on', 'Why'),
    section('answered', 'Examples of requests with their replies', calls.answered, 'Asked on', 'Reply'),
  ]
}

function* rowsOf(cases: Cases): Generator<unknown[]> {
  for (const { messageId, topic, digest, at, detail } of cases)
    yield [
      messageId === undefined ? html`digest <code>${digest}</code>` : html`<code>${visible(messageId)}</code>`,
      visible(topic ?? 'sent before this evidence begins'),
      timeInWords(at),
      visible(detail),
    ]
}

export function operatorSection({ operators: { actions } }: Summary): Section | false {
  const { count } = actions
  function* rows(): Generator<unknown[]> {
    for (const { at, gateway, operator, words } of actions)
      yield [timeInWords(at), gateway, visible(operatorInWords(operator)), visible(words)]
  }
  const body = [
    html`<p class="dim">Each name is as that gateway recorded it. Nobody checked a name that is marked as unauthenticated.</p>`,
    folded(rows(), count, UNFOLDED.rows, (some) => table(['When', 'Gateway', 'Who', 'What'], some)),
  ]
  return count > 0 && { id: 'operators', title: 'What operators did', body }
}

export function failureSection(findings: Iterable<Finding>, { failed }: Tally): Section | false {
  const body = articles(findings, ({ fault }) => fault)
  return (
    failed > 0 && { id: 'failures', title: 'What failed', body: folded(body, failed, UNFOLDED.findings, (all) => all) }
  )
}

export function noticeSection(findings: Iterable<Finding>, { otherNoticed: count }: Tally): Section | false {
  const body = articles(findings, ({ notice }) => (isOtherNotice(notice) ? notice : undefined))
  return (
    count > 0 && { id: 'notes', title: 'Worth knowing', body: folded(body, count, UNFOLDED.findings, (all) => all) }
  )
}

function* articles(
  findings: Iterable<Finding>,
  reasonOf: (finding: Finding) => Reason<string> | undefined,
): Generator<Html> {
  for (const finding of findings) {
    const [{ about }, reason] = [finding, reasonOf(finding)]
    if (!reason) continue
    const hops = about?.hops.map(
      ({ identity, location, at, to, toLocation }, index) =>
        html`<li class="${index === reason.stamp && 'bad'}">${identity} held it in ${placeName(location)} on ${timeInWords(at)}${to && ` and addressed it to ${to} in ${placeName(toLocation)}`}</li>`,
    )
    yield html`<article><p><b>${visible(reason.message)}</b><br><small>${whereIs(finding)} (${reason.code})</small></p>
${about && html`<p>Message <code>${visible(about.messageId)}</code> on ${visible(about.topic)}, ${about.policy.classification}, residency ${placeName(about.policy.residency)}</p><ol start="0">${hops}</ol>`}</article>`
  }
}

function* folded<Item>(
  items: Generator<Item>,
  count: number,
  most: number,
  show: (items: Iterable<Item>) => Part,
): Generator<Part> {
  yield show(Array.from({ length: Math.min(count, most) }, () => items.next().value))
  if (count <= most) return
  const summary = `${number(count - most)} more are in this file. Open this list to read, search or print them.`
  yield [html`<details><summary>${summary}</summary>`, show(items), html`</details>`]
}
