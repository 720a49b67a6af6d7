// A chart of where envelopes went, with one bar for each sender and recipient. It is plain HTML, so it fits any width.
import { html } from 'hono/html'
import { groupBy, sum } from '../../base/collections.js'
import { number } from '../../base/text.js'
import type { FlowKind } from '../summary/flows.js'
import type { Summary } from '../summary/summary.js'
import { placeName } from '../words.js'
import type { Html } from './html.js'

const KINDS: [FlowKind, words: string][] = [
  ['failed', 'failed a check'],
  ['lost', 'lost'],
  ['arrived', 'arrived'],
  ['waiting', 'waiting'],
  ['withheld', 'withheld'],
  ['cancelled', 'cancelled by an erasure'],
  ['untaken', 'not delivered, in calls that failed'],
  ['unknown', 'may have arrived, in calls that failed'],
]

interface Flow {
  sender: string
  recipient: Html
  counts: Map<FlowKind, number>
  total: number
}

export function flowChart(summary: Summary): Html[] {
  const flows = flowsOf(summary)
  const most = flows.reduce((largest, { total }) => Math.max(largest, total), 0)
  return [...groupBy(flows, ({ sender }) => sender)].map(
    ([sender, own]) => html`<h3>From ${sender}</h3>${own.map((flow) => bar(flow, most))}`,
  )
}

function flowsOf({ flows }: Summary): Flow[] {
  return [...groupBy(flows.entries, ([key]) => key.slice(0, 4).join(' ')).values()].map((kinds) => {
    const [from, fromPlace, to, toPlace] = kinds[0]?.[0] ?? []
    return {
      sender: `${from}, ${placeName(fromPlace)}`,
      recipient: html`to ${to || 'a recipient that is not named'}<span class="dim">, ${placeName(toPlace)}</span>`,
      counts: new Map(kinds.map(([key, count]) => [key[4], count])),
      total: sum(kinds.map(([, count]) => count)),
    }
  })
}

function bar({ recipient, counts }: Flow, most: number): Html {
  const parts = KINDS.map(([kind, words]) => ({ kind, words, count: counts.get(kind) ?? 0 })).filter(
    ({ count }) => count > 0,
  )
  const segments = parts.map(
    ({ kind, count }) => html`<i class="${kind}" style="width:${((100 * count) / most).toFixed(1)}%"></i>`,
  )
  const key = parts.map(
    ({ kind, words, count }) => html`<span><i class="${kind}"></i>${number(count)} ${words}</span> `,
  )
  return html`<div class="flow"><div>${recipient}</div><div class="bar" aria-hidden="true">${segments}</div>
<div class="key">${key}</div></div>`
}
