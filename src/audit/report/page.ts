// One self-contained page for someone who is not an engineer. The answers come first, and long lists come last.
import { html, raw } from 'hono/html'
import { type Answers, openPoints } from '../answers.js'
import type { Finding } from '../finding.js'
import type { Selection } from '../selection.js'
import type { Summary } from '../summary/summary.js'
import type { Tally } from '../tally.js'
import type { Witnessed } from '../witnessed.js'
import { answerSections, recordSection } from './answer-sections.js'
import { caseSections, failureSection, noticeSection, operatorSection } from './cases.js'
import { firstScreen, OPEN_SHOWN, titleOf } from './first-screen.js'
import { list, type Section, textOf } from './html.js'
import { limits, WORDS } from './limits.js'
import { type Sources, sources } from './sources.js'
import { STYLE } from './style.js'
import { witnesses } from './witnesses.js'

export interface Report extends Sources {
  answers: Answers
  tally: Tally
  summary: Summary
  selection: Selection
  witnessed: Witnessed[]
  findings: Iterable<Finding>
  madeAt: number
}

export function reportPage(report: Report): Iterable<string> {
  const sections = sectionsOf(report).filter((section) => section !== false)
  return textOf([
    html`<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>${titleOf(report)}</title><style>${raw(STYLE)}</style><main>${firstScreen(report)}
<nav><h2>Contents</h2><ol>${sections.map(({ id, title }) => html`<li><a href="#${id}">${title}</a></li>`)}</ol></nav>`,
    sections.map(({ id, title, body }, index) => [
      html`\n<section id="${id}"><h2>${index + 1}. ${title}</h2>`,
      body,
      html`</section>`,
    ]),
    html`</main></html>`,
  ])
}

/** Evidence that cannot be relied on gives no answers and no figures. */
function sectionsOf(report: Report): (Section | false)[] {
  const { answers, tally, summary, findings } = report
  const open = openPoints(answers)
  const settling = open.length > OPEN_SHOWN && {
    id: 'open',
    title: 'What would settle the open points',
    body: list(open),
  }
  if (tally.obstacle) return [settling, failureSection(findings, tally), sources(report), WORDS]
  return [
    failureSection(findings, tally),
    settling,
    ...answerSections(answers, summary),
    recordSection(summary),
    witnesses(report.witnessed, report.evidence.trust),
    noticeSection(findings, tally),
    limits(report),
    sources(report),
    WORDS,
    ...caseSections(summary),
    operatorSection(summary),
  ]
}
