// What a reader sees before scrolling. It uses no technical term that it does not explain.
import { html } from 'hono/html'
import { number, plural } from '../../base/text.js'
import { type Answers, openPoints } from '../answers.js'
import { EVERY_QUESTION, QUESTIONS, type Question, whereIs } from '../finding.js'
import { hasEnd, periodInWords, timeInWords } from '../period.js'
import type { Ledgers } from '../reconcile/ledgers.js'
import type { Selection } from '../selection.js'
import type { Tally } from '../tally.js'
import { type Witnessed, witnessingInBrief } from '../witnessed.js'
import { placeName, some } from '../words.js'
import { type Html, list } from './html.js'

interface FirstScreen {
  answers: Answers
  tally: Tally
  ledgers: Ledgers
  selection: Selection
  witnessed: Witnessed[]
  madeAt: number
}

const TITLE = 'Audit of data transfers'
export const OPEN_SHOWN = 3
const TONES = { yes: 'good', no: 'bad', 'not-shown': 'mixed' }

export function titleOf({ ledgers }: FirstScreen): string {
  return [TITLE, some(ledgers.all.map(({ gateway }) => gateway))].filter(Boolean).join(': ')
}

export function firstScreen(report: FirstScreen): Html {
  const { tally, answers, witnessed, ledgers } = report
  const [tone, verdict] = verdictOf(report)
  const open: unknown[] = openPoints(answers)
  const more = open.splice(OPEN_SHOWN).length
  if (more > 0) open.push(html`<a href="#open">And ${number(more)} more</a>`)
  const witnessing = tally.failed > 0 ? [] : witnessingInBrief(witnessed, ledgers.period)
  return html`<header>${heading(report)}<div class="verdict ${tone}"><h2>${verdict}</h2>
${tally.obstacle ? html`<p>No question can be answered from these files.</p>` : [failures(tally), ...EVERY_QUESTION.map((question) => answerTo(question, answers))]}
${open.length > 0 && html`<h3>What to do next</h3>${list(open)}`}</div>
${witnessing.map((line) => html`<p class="dim">${line}</p>`)}</header>`
}

function heading({ ledgers, selection: { residency, topic }, tally, madeAt }: FirstScreen): Html {
  const { period, all } = ledgers
  const kinds = [residency && `that must stay inside ${placeName(residency)}`, topic && `about ${topic.join(', ')}`]
  const facts = {
    Parties: all.map(({ gateway }) => gateway).join(', '),
    Period: hasEnd(period) && periodInWords(period),
    Covers: kinds.some(Boolean) && `only messages ${kinds.filter(Boolean).join(' and ')}`,
    Date: `${timeInWords(madeAt)}, with ${plural(tally.records, 'record')} checked`,
  }
  return html`<h1>${TITLE}</h1><dl>${Object.entries(facts).map(([name, fact]) => fact && html`<dt>${name}</dt><dd>${fact}</dd>`)}</dl>
<p class="dim">Each party's data passes its gateway, a server that keeps signed records. An export is a copy of those.</p>`
}

function verdictOf({ tally: { obstacle, failed, shortfalls }, answers }: FirstScreen): [tone: string, words: string] {
  const given = Object.values(answers).map(({ answer }) => answer)
  if (obstacle)
    return ['bad', obstacle === 'altered' ? 'The evidence was altered' : 'Some signatures cannot be checked']
  if (failed > 0) return ['bad', `The audit failed: ${plural(failed, 'finding')}`]
  const noes = ['', 'one of the', 'two of the', 'all'][given.filter((each) => each === 'no').length]
  if (noes) return ['bad', `No to ${noes} three questions`]
  if (shortfalls > 0 || given.includes('not-shown')) return ['mixed', 'The evidence does not answer every question']
  return ['good', 'Yes to all three questions']
}

function failures({ firstFailure }: Tally): Html | undefined {
  const where = firstFailure?.file && ` ${whereIs(firstFailure)} has the first finding.`
  return (
    firstFailure &&
    html`<p>Records are forged, contradict each other, or show that a rule was broken.${where} <a href="#failures">See what failed</a></p>`
  )
}

function answerTo(question: Question, answers: Answers): Html {
  const { answer, headline, brief } = answers[question]
  return html`<div class="answer ${TONES[answer]}"><h3><a href="#${question}">${QUESTIONS[question]}</a></h3>
<p><b>${headline}.</b> ${brief}</p></div>`
}
