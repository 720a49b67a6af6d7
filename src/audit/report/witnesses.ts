import { html } from 'hono/html'
import { printable } from '../../base/text.js'
import { timeInWords } from '../period.js'
import { NOT_VOUCHED, reachInWords, restInWords, type Witnessed } from '../witnessed.js'
import { type Html, section, table } from './html.js'

export function witnesses(ledgers: Witnessed[]): Html | undefined {
  const rows = ledgers.flatMap(rowsOf)
  const all = ledgers.flatMap((ledger) => ledger.witnesses)
  const uncounted = new Set(all.filter(({ vouched }) => !vouched).map(({ by }) => printable(by)))
  return section('Who has witnessed each ledger', ledgers.length, () => [
    html`<p class="dim">A witness has signed for a ledger as it stood, so that its owner cannot change that part unnoticed.</p>`,
    rows.length > 0 && table(['Witness', 'First signed', 'Up to'], rows),
    [...uncounted].map((by) => html`<p>Where ${by} does not count, ${NOT_VOUCHED}.</p>`),
    ledgers.flatMap(restInWords).map((sentence) => html`<p>${sentence}</p>`),
  ])
}

/** An A4 page has room for only three columns without wrapping a date. */
function rowsOf({ gateway, shards, witnesses: own }: Witnessed): (unknown[] | string)[] {
  const rows = own.map((witness) => [
    printable(witness.by),
    timeInWords(witness.since),
    html`${witness.vouched ? timeInWords(witness.until) : 'Does not count'}<br>${reachInWords(witness, shards)}`,
  ])
  return rows.length > 0 ? [`The ledger of ${gateway}`, ...rows] : []
}
