// One self-contained page for someone who is not an engineer. `html` escapes every value.
import { html, raw } from 'hono/html'
import { reasonFor } from '../../evidence/reasons.js'
import { isInside } from '../../sovereignty/places.js'
import { plural, policyLine, printable } from '../terminal.js'
import { type Coverage, when } from './coverage.js'
import { type Finding, placeOf } from './finding.js'
import { flowPicture, placeName } from './flows.js'
import type { Filter } from './rows.js'
import type { Summary, Tally } from './summary.js'

type Html = ReturnType<typeof html>

export interface Case {
  tally: Tally
  summary: Summary
  coverage: Coverage[]
  gaps: string[]
  filter: Filter
  files: string[]
  uncheckable: number
}

const STYLE = `
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 880px; margin: 32px auto; padding: 0 20px }
h1 { font-size: 26px; margin: 0 } h2 { font-size: 19px; margin: 36px 0 8px } dt { font-weight: 600; margin-top: 12px } dd { margin: 0 }
.verdict { border-left: 8px solid #1a7f45; background: #eef8f1; padding: 18px 24px } .verdict.bad { border-color: #c8372d; background: #fdf0ef }
.verdict.mixed { border-color: #a86b00; background: #fdf6e7 }
table { width: 100%; border-collapse: collapse } th { font-size: 14px; color: #5b6675; font-weight: 500 }
th, td { text-align: left; padding: 6px 12px 6px 0; border-bottom: 1px solid #dde2e8; max-width: 24em; overflow-wrap: break-word }
article { border: 1px solid #dde2e8; border-radius: 6px; padding: 4px 16px; margin: 10px 0; break-inside: avoid; overflow-wrap: anywhere }
small, .dim { color: #5b6675 } b.bad, li.bad { color: #c8372d }
svg { width: 100%; font-size: 14px } svg rect { fill: #f4f6f9; stroke: #b9c2cd } svg path { fill: none; opacity: .75 } svg .side { fill: #5b6675 }
path.sent { stroke: #2f6fb5 } path.failed { stroke: #c8372d } path.withheld { stroke: #a86b00; stroke-dasharray: 6 5 }
text.sent { fill: #2f6fb5 } text.failed { fill: #c8372d } text.withheld { fill: #a86b00 }`

export function reportPage(evidence: Case): string {
  const { tally, summary } = evidence
  return String(html`<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Stampgate audit report</title><style>${raw(STYLE)}</style>
${verdict(evidence)}
<p class="dim">${scope(evidence)}</p>
<h2>Where data went</h2>${flowPicture(summary)}
<h2>Releases by residency and destination</h2>
${table(
  ['Must stay in', 'Released to', 'Located in', 'Released', 'Arrived', 'Allowed there'],
  summary.releases.entries
    .toSorted(([a], [b]) => (a.join() < b.join() ? -1 : 1))
    .map(([[residency, to, location], count]) => [
      residency === 'any' ? 'no restriction' : placeName(residency),
      to || 'not stated',
      placeName(location),
      number(count),
      number(summary.arrivals.get(residency, to, location)),
      !location ? 'unknown' : isInside(location, residency) ? 'Yes' : html`<b class="bad">No</b>`,
    ]),
)}
<h2>What was stopped, and why</h2>
${table(
  ['Gateway', 'What it did', 'Why', 'Envelopes'],
  summary.stops.entries.map(([[action, code, gateway, party], count]) => [
    gateway,
    action === 'refused' ? `Refused from ${party}` : `Withheld from ${party}`,
    html`${reasonFor(code)} <small>(${code})</small>`,
    number(count),
  ]),
)}
<h2>Findings</h2>${findings(tally.failures, tally.failed)}
${tally.noticed > 0 && html`<h2>Worth knowing</h2>${findings(tally.notices, tally.noticed)}`}
${limits(evidence)}</html>`)
}

/** Losses come first. */
const OUTCOMES = [
  ['expired', 'expired before delivery'],
  ['parked', 'refused by the recipient and set aside'],
  ['pending', 'still on the way'],
  ['confirmed', "confirmed by the recipient's signature"],
  ['delivered', 'taken by a hub that gives no receipt'],
  ['saved', 'given here as a file'],
] as const

function verdict({ tally, summary: { released, abroad, outcomes }, gaps }: Case): Html {
  const failed = tally.failed > 0
  const refusedAbroad = tally.noticeCodes.get('refused-abroad') > 0
  const lostEarlier = tally.noticeCodes.get('expired-earlier')
  const lost = lostEarlier + outcomes.get('expired') > 0
  const waiting = outcomes.get('parked') + outcomes.get('pending') > 0
  const yes = failed || gaps.length > 0 ? 'As far as this evidence shows, yes' : 'Yes'

  const kept =
    released > 0
      ? `none of the ${plural(released, 'release')} went outside the envelope's residency.`
      : 'nothing was released in this selection.'
  const stayed =
    abroad > 0
      ? `No: ${plural(abroad, 'release')} involved a place outside the envelope's residency.`
      : refusedAbroad
        ? `Not all of it: a gateway refused data that had been outside its residency already (see "Worth knowing"). Beyond that, ${kept}`
        : `${yes}: ${kept}`
  const counts = [
    lostEarlier > 0 && `${number(lostEarlier)} released before this evidence begins expired before delivery`,
    ...OUTCOMES.map(([outcome, words]) => outcomes.get(outcome) > 0 && `${number(outcomes.get(outcome))} ${words}`),
  ].filter(Boolean)
  const arrived = `${lost ? 'No' : waiting ? 'Not yet' : yes}: ${counts.join('; ') || 'nothing was sent'}.`

  const [mood, title] = failed
    ? ['bad', `The check failed: ${plural(tally.failed, 'finding')}`]
    : lost || refusedAbroad || gaps.length > 0 || outcomes.get('parked') > 0
      ? ['mixed', 'No check failed, but read the answers']
      : ['good', 'The evidence passes every check']
  return html`<section class="verdict ${mood}"><h1>${title}</h1><dl>
<dt>Did data stay where its policy requires?</dt><dd>${stayed}</dd>
<dt>Did everything that was sent arrive?</dt><dd>${arrived}</dd>
${gaps.length > 0 && html`<dt>What is missing?</dt>${gaps.map((gap) => html`<dd>${gap}</dd>`)}`}</dl></section>`
}

function scope({ tally, coverage, filter, files }: Case): string {
  const ledgers = coverage.map(({ gateway, spans }) => {
    const periods = spans.map(([since, until]) => `from ${when(since)} to ${when(until)}`)
    return `The ledger of ${gateway} is ${periods.length > 0 ? `whole ${periods.join(', and ')}` : 'not whole for any period'}.`
  })
  const selection = [
    filter.since !== undefined && `from ${when(filter.since)}`,
    filter.until !== undefined && `before ${when(filter.until)}`,
    filter.residency && `with a residency inside ${filter.residency}`,
    filter.topic && `on topics ${filter.topic.join(', ')}`,
  ].filter(Boolean)
  const selected =
    selection.length > 0
      ? `The answers, picture and tables count only envelopes ${selection.join(', ')}. Findings cover all the evidence.`
      : ''
  return [
    `${plural(tally.records, 'record')} in ${plural(files.length, 'file')} were checked.`,
    ...ledgers,
    selected,
  ].join(' ')
}

function findings(shown: Finding[], total: number): Html {
  if (total === 0) return html`<p>None.</p>`
  const articles = shown.map((finding) => {
    const { about, fault = finding.notice } = finding
    const hops = about?.hops.map(
      (
        hop,
        index,
      ) => html`<li class="${index === fault?.stamp && 'bad'}">${hop.identity} held it in ${placeName(hop.location ?? '')} on ${when(hop.at)}
${hop.to && ` and handed it to ${hop.to} in ${placeName(hop.toLocation ?? '')}`}</li>`,
    )
    return html`<article><p><b>${printable(fault?.message ?? '')}</b><br><small>${fault?.code} ${printable(placeOf(finding))}</small></p>
${about && html`<p>Message ${printable(about.messageId)} on ${printable(about.topic)}<br><small>${policyLine(about.policy)}</small></p><ol start="0">${hops}</ol>`}</article>`
  })
  return html`${articles}${total > shown.length && html`<p>And ${number(total - shown.length)} more. <code>verify-chain --json</code> lists them all.</p>`}`
}

function limits({ coverage, uncheckable }: Case): Html {
  return html`<h2>What this evidence proves</h2><p>Where there is no finding:</p><ul>
<li>Each hop was signed by the party named, at the place that its key is registered for, and the policy did not change on the way.</li>
<li>Each ledger is as its gateway signed it, with nothing changed, added or removed in the period stated.</li>
<li>Each release obeyed the envelope's policy and the gateway's own terms of that day.</li>
<li>Each confirmed delivery carries the recipient's signature.</li></ul>
<h2>What it does not prove</h2><ul>
<li>That a machine is where it says it is. Locations are declared and agreed, not measured. A hub without a key is vouched for by its gateway.</li>
<li>What a recipient did with the content, or that nothing was sent by other means than these gateways.</li>
<li>That the policy suited the content, or that erased content has no copy elsewhere. The evidence holds no content.</li>
<li>That a gateway told the whole truth where no other party's ledger can be set against it.${coverage.length < 2 && ' Fewer than two ledgers were given, so none could be.'}</li>
<li>That the cards belong to who they name. Compare their fingerprints with their owners.</li>
${uncheckable > 0 && html`<li>That the stamps in ${plural(uncheckable, 'Myelin entry', 'Myelin entries')} are genuine. They sign the content, which no ledger keeps.</li>`}</ul>`
}

function table(heads: string[], rows: unknown[][]): Html {
  if (rows.length === 0) return html`<p>None.</p>`
  return html`<table><tr>${heads.map((head) => html`<th>${head}</th>`)}</tr>
${rows.map((cells) => html`<tr>${cells.map((cell) => html`<td>${cell}</td>`)}</tr>`)}</table>`
}

function number(count: number): string {
  return count.toLocaleString('en')
}
