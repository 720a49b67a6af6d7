// The report's building blocks. `html` escapes every value that is put into it.
import { html } from 'hono/html'
import { iso31661 } from 'iso-3166/1.js'
import { number } from '../../base/text.js'
import { placesIn } from '../../sovereignty/places.js'

export type Html = ReturnType<typeof html>

const PLACE_NAMES = new Map([
  ...iso31661.map(({ alpha2, name }): [string, string] => [alpha2, name]),
  ['GB', 'United Kingdom'],
  ['NL', 'Netherlands'],
  ['US', 'United States'],
  ['EU', 'European Union'],
  ['EEA', 'European Economic Area'],
  ['any', 'anywhere'],
])

/** Names a place or a union of places. It joins with "+", because some country names contain a comma or an "and". */
export function placeName(places = ''): string {
  return placesIn(places)
    .map((place) => PLACE_NAMES.get(place) ?? 'place unknown')
    .join(' + ')
}

/** On a phone each row becomes a block, labelled by `heads`. A row that is a string is a heading for the rows below. */
export function table(heads: string[], rows: (unknown[] | string)[]): Html {
  const row = (cells: unknown[] | string): Html =>
    typeof cells === 'string'
      ? html`<tr class="group"><th colspan="${heads.length}">${cells}</th></tr>`
      : html`<tr>${cells.map((cell, column) => html`<td data-head="${heads[column]}"><div>${cell}</div></td>`)}</tr>`
  return html`<table><thead><tr>${heads.map((head) => html`<th>${head}</th>`)}</tr></thead><tbody>${rows.map(row)}</tbody></table>`
}

/** A heading and its body, or nothing if there is nothing to say. */
export function section(title: string, count: number, body: () => unknown): Html | undefined {
  return count > 0 ? html`<h2>${title}</h2>${body()}` : undefined
}

export function andMore(total: number, shown: number, flag: string): Html | undefined {
  return total > shown
    ? html`<p class="dim">And ${number(total - shown)} more. <code>verify-chain ${flag}</code> lists them all.</p>`
    : undefined
}
