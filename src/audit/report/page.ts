// One self-contained page for someone who is not an engineer. What went wrong comes before what went right.
import { html, raw } from 'hono/html'
import { number, plural, printable } from '../../base/text.js'
import { reasonFor } from '../../evidence/reasons.js'
import { isInside } from '../../sovereignty/places.js'
import { type Answers, callsInWords } from '../answers.js'
import { EVERY_QUESTION, type Finding, QUESTIONS, type Question, type Reason } from '../finding.js'
import { isEmpty, periodInWords, timeInWords } from '../period.js'
import type { Selection } from '../selection.js'
import { CALL_WORDS } from '../summary/calls.js'
import type { Examples } from '../summary/counts.js'
import type { Summary } from '../summary/summary.js'
import type { Tally } from '../tally.js'
import type { Witnessed } from '../witnessed.js'
import { flowChart } from './flows.js'
import { andMore, type Html, placeName, section, table } from './html.js'
import { type Sources, sources } from './sources.js'
import { STYLE } from './style.js'
import { witnesses } from './witnesses.js'

export interface Report extends Sources {
  answers: Answers
  tally: Tally
  summary: Summary
  selection: Selection
  witnessed: Witnessed[]
}

/** How many open points are listed under an answer. */
const OPEN_SHOWN = 4

const TONES = { yes: 'good', no: 'bad', 'not-shown': 'mixed' }

export function reportPage(report: Report): string {
  const { tally } = report
  const failures = section('What failed', tally.failed, () => findings(tally.failures, tally.failed))
  const body = tally.obstacle
    ? [obstacle(tally), tally.obstacle === 'altered' && failures]
    : [verdict(report), failures, ...details(report)]
  return String(html`<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Stampgate audit report</title><style>${raw(STYLE)}</style>
${body}${sources(report)}${!tally.obstacle && limits(report)}</html>`)
}

/** Evidence that cannot be relied on gives no answers and no figures. */
function obstacle({ obstacle: kind, altered, failures }: Tally): Html {
  if (kind === 'altered')
    return html`<section class="verdict bad"><h1>The evidence was altered</h1>
${[...altered.values()].map((finding) => html`<p><b>${whereIs(finding)}</b> is not what its gateway signed. ${printable(finding.fault?.message ?? '')}</p>`)}
<p>No question can be answered until you have the original.</p></section>`
  const messages = new Set(failures.map(({ fault }) => printable(fault?.message ?? '')))
  return html`<section class="verdict mixed"><h1>A card is missing</h1>
<p>Some signatures cannot be checked, because their signer's card is absent or out of date. By itself that is no sign of tampering.</p>
<ul>${[...messages].slice(0, 5).map((message) => html`<li>${message}</li>`)}</ul>
<p>No question can be answered until you add the card and check again.</p></section>`
}

function verdict(report: Report): Html {
  const { tally, answers } = report
  const [tone, title] = titleOf(
    tally,
    Object.values(answers).map(({ answer }) => answer),
  )
  const said = new Set<string>()
  const answerTo = (question: Question): Html => {
    const { answer, headline, text, open } = answers[question]
    const fresh = open.filter((each) => !said.has(each) && said.add(each))
    return html`<div class="answer ${TONES[answer]}"><h2>${QUESTIONS[question]}</h2>
<p><b>${headline}.</b> ${text}${fresh.length < open.length && ' The reasons above apply here too.'}</p>
${fresh.length > 0 && html`<ul>${fresh.slice(0, OPEN_SHOWN).map((each) => html`<li>${each}</li>`)}${fresh.length > OPEN_SHOWN && html`<li>And ${number(fresh.length - OPEN_SHOWN)} more, under "What would settle it".</li>`}</ul>`}</div>`
  }
  const [first] = tally.failures
  return html`<section class="verdict ${tone}"><h1>${title}</h1>${first && html`<p>${printable(first.fault?.message ?? '')}</p>`}
${EVERY_QUESTION.map(answerTo)}</section><p class="dim">${scope(report)}</p>`
}

function titleOf({ failed, shortfalls }: Tally, answers: string[]): [tone: string, title: string] {
  if (failed > 0) return ['bad', `The audit failed: ${plural(failed, 'finding')}`]
  if (shortfalls > 0) return ['mixed', 'Nothing failed, but the evidence falls short']
  if (answers.includes('no')) return ['mixed', 'The evidence is genuine, and not every answer is yes']
  return answers.includes('not-shown')
    ? ['mixed', 'Nothing failed, but not everything is shown']
    : ['good', 'Yes to all three questions']
}

function scope({ ledgers, selection: { residency, topic }, tally, files }: Report): string {
  const kinds = [
    residency && `that must stay inside ${placeName(residency)}`,
    topic && `on ${topic.join(', ')}`,
  ].filter(Boolean)
  return [
    ledgers.all.length > 0 && !isEmpty(ledgers.period) && `The answers hold ${periodInWords(ledgers.period)}.`,
    kinds.length > 0 && `Only envelopes ${kinds.join(' and ')} are counted.`,
    `All ${plural(tally.records, 'record')} in ${plural(files.length, 'file')} were checked.`,
  ]
    .filter(Boolean)
    .join(' ')
}

function details({ answers, summary, tally, witnessed }: Report): (Html | undefined)[] {
  const { deliveries, copies, erasures } = summary
  const open = [...new Set(Object.values(answers).flatMap((answer) => answer.open))]
  const [waiting, places, flows] = [deliveries.waiting.entries, summary.places.entries, flowChart(summary)]
  return [
    section('What was lost', deliveries.losses.count, () => envelopes(deliveries.losses, 'Lost on', 'What happened')),
    section('What was kept too long', copies.late.count, () => envelopes(copies.late, 'Due on', 'Where', '--json')),
    section('Erasures on request that are not complete', erasures.open.count, () =>
      envelopes(erasures.open, 'Asked on', 'What is open', '--json'),
    ),
    section('What is still waiting', waiting.length, () =>
      table(
        ['From', 'To', 'Envelopes', 'State'],
        waiting.map(([[gateway, to, state, code], count]) => [
          gateway,
          to,
          number(count),
          [state, code && html`: ${because(code)}`],
        ]),
      ),
    ),
    section(
      'What would settle it',
      open.length > OPEN_SHOWN ? open.length : 0,
      () => html`<ul>${open.map((each) => html`<li>${each}</li>`)}</ul>`,
    ),
    witnesses(witnessed),
    section('Where envelopes went', flows.length, () => flows),
    calls(summary),
    section('Places, by residency', places.length, () =>
      table(
        ['Must stay in', 'Held in or sent to', 'Envelopes', 'Allowed'],
        places.map(([[residency, place], count]) => [
          residency === 'any' ? 'no restriction' : placeName(residency),
          placeName(place),
          number(count),
          isInside(place, residency) ? 'Yes' : html`<b class="bad">No</b>`,
        ]),
      ),
    ),
    stopped(summary),
    section('Worth knowing', tally.otherNoticed, () => findings(tally.otherNotices, tally.otherNoticed)),
  ]
}

function calls({ calls: { counts, byCaller, answered, unanswered } }: Summary): Html | undefined {
  const rows = byCaller.entries.map(([[caller, state, code], count]) => [
    caller || 'asked before this evidence begins',
    number(count),
    [CALL_WORDS[state], code && html`: ${because(code)}`],
  ])
  return section('Calls', rows.length, () => [
    html`<p>${callsInWords(counts)}</p>${table(['Asker', 'Calls', 'Outcome'], rows)}`,
    unanswered.count > 0 &&
      html`<h3>Requests whose asker has no whole reply</h3>${envelopes(unanswered, 'Asked on', 'Why')}`,
    answered.count > 0 && html`<h3>Requests with their replies</h3>${envelopes(answered, 'Asked on', 'Reply')}`,
  ])
}

function stopped({ stops }: Summary): Html | undefined {
  const named = [...stops.named].sort(([a], [b]) => a.localeCompare(b, 'en', { numeric: true })).map(([, stop]) => stop)
  const unnamed = stops.unnamed.entries
  return section('What was stopped, and why', named.length + unnamed.length, () => [
    named.map(
      ({ action, gateway, code, envelopes: own }) =>
        html`<h3>${gateway} ${action} ${plural(own.count, 'envelope')}: ${because(code)}</h3>${envelopes(own, 'When', action === 'refused' ? 'Sent by' : 'Withheld from')}`,
    ),
    unnamed.length > 0 &&
      html`<h3>Refused without a name</h3><p class="dim">A ledger does not name what it could not verify, so these count attempts.</p>${table(
        ['Gateway', 'From', 'Attempts', 'Why'],
        unnamed.map(([[gateway, from, code], count]) => [gateway, from, number(count), because(code)]),
      )}`,
  ])
}

function envelopes({ earliest, count }: Examples, timeHead: string, detailHead: string, flag = '--csv'): Html {
  const rows = earliest.map(({ header, digest, at, detail }) => [
    header ? html`<code>${printable(header.messageId)}</code>` : html`digest <code>${digest}</code>`,
    printable(header?.topic ?? 'sent before this evidence begins'),
    timeInWords(at),
    detail,
  ])
  return html`${table(['Message', 'Topic', timeHead, detailHead], rows)}${andMore(count, rows.length, flag)}`
}

function because(code: string): Html {
  const reason = reasonFor(code)
  return html`${reason.charAt(0).toLowerCase() + reason.slice(1)} <small>(${code})</small>`
}

function findings(shown: Finding[], total: number): Html {
  const articles = shown.map((finding) => {
    const { about } = finding
    const { code, message, stamp } = (finding.fault ?? finding.notice) as Reason<string>
    const hops = about?.hops.map(
      ({ identity, location, at, to, toLocation }, index) =>
        html`<li class="${index === stamp && 'bad'}">${identity} held it in ${placeName(location)} on ${timeInWords(at)}${to && ` and addressed it to ${to} in ${placeName(toLocation)}`}</li>`,
    )
    return html`<article><p><b>${printable(message)}</b><br><small>${whereIs(finding)} (${code})</small></p>
${about && html`<p>Message <code>${printable(about.messageId)}</code> on ${printable(about.topic)}, ${about.policy.classification}, residency ${placeName(about.policy.residency)}</p><ol start="0">${hops}</ol>`}</article>`
  })
  return html`${articles}${andMore(total, shown.length, '--json')}`
}

function whereIs({ file = '', line }: Finding): string {
  return printable(line ? `Line ${line} of ${file}` : file)
}

function limits({ ledgers, summary, evidence: { uncheckable } }: Report): Html {
  return html`<h2>What this evidence proves</h2><p>It shows where gateways handed each envelope. Where there is no finding:</p><ul>
<li>Each hop was signed by the party named, at the place that its key is registered for, and the policy did not change on the way.</li>
<li>Each ledger is as its gateway signed it, and agrees with what its partners hold, in the period stated.</li>
<li>Each ledger agrees with every checkpoint of it that these files have and that its exports reach.</li>
<li>Each release obeyed the envelope's policy and the gateway's own terms of that day.</li>
<li>Each gateway released a call's request once, and each piece of at most one reply to it, to its asker alone.</li></ul>
<h2>What it does not prove</h2><ul>
<li>That a machine is where it says it is. Locations are declared and agreed, not measured. A hub without a key is vouched for by its gateway.</li>
<li>What a recipient did with the content, or that nothing was sent by other means than these gateways.</li>
<li>That the policy suited the content, or that erased content has no copy elsewhere. An erasure is the gateway's own word, and is checked only for envelopes of which these files hold an admission.</li>
<li>That a gateway told the whole truth where no other party's ledger can be set against it.${ledgers.all.length < 2 && ' Fewer than two ledgers were given, so none could be.'}</li>
${summary.sealed.envelopes > 0 && html`<li>That an envelope was sealed, beyond the word of every ledger that has it, unless it was given as a file. Sealing hides the payload, and not the topic or the attributes.</li>`}
<li>That a witnessed ledger is complete. A witness sees only hashes, and a gateway can send something without writing it down.</li>
<li>That the cards belong to who they name.</li>
${uncheckable > 0 && html`<li>That the stamps in ${plural(uncheckable, 'Myelin entry', 'Myelin entries')} are genuine. They sign the content, which no ledger keeps.</li>`}</ul>`
}
