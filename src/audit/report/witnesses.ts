import { html } from 'hono/html'
import { printable } from '../../base/text.js'
import type { Trust } from '../../chain/trust.js'
import { timeInWords } from '../period.js'
import { lateInWords, NOT_VOUCHED, reachInWords, unwitnessedInWords, type Witnessed } from '../witnessed.js'
import { type Section, table } from './html.js'

export function witnesses(ledgers: Witnessed[], trust: Trust): Section | false {
  // A partner that is outside the audit has no card here. It is worth naming only if no other witness counts.
  const shown = ledgers.map((ledger) => {
    const anyCounts = ledger.witnesses.some(({ vouched }) => vouched)
    return {
      ...ledger,
      witnesses: ledger.witnesses.filter(({ by, vouched }) => vouched || !anyCounts || trust.card(by)),
    }
  })
  const rows = shown.flatMap(rowsOf)
  const all = shown.flatMap((ledger) => ledger.witnesses)
  const uncounted = new Set(all.filter(({ vouched }) => !vouched).map(({ by }) => printable(by)))
  const body = [
    html`<p class="dim">A witness has countersigned a ledger as it stood, so that its owner cannot change that part unnoticed.</p>`,
    rows.length > 0 && table(['Witness', 'First signed', 'Up to'], rows),
    [...uncounted].map((by) => html`<p>Where ${by} does not count, ${NOT_VOUCHED}.</p>`),
    ledgers.flatMap((each) => [...lateInWords(each), ...unwitnessedInWords(each)]).map((line) => html`<p>${line}</p>`),
  ]
  return ledgers.length > 0 && { id: 'witnesses', title: 'Who has countersigned the records', body }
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
