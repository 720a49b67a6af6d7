// The report's building blocks. `html` escapes every value that is put into it.
import { html } from 'hono/html'
import { reasonInWords } from '../words.js'

export type Html = ReturnType<typeof html>

/** A piece of the page. A generator is read only as the page is written, so a long list is never in memory. */
export type Part = Html | false | undefined | Iterable<Part>

/** A section has an entry in the contents. */
export interface Section {
  id: string
  title: string
  body: Part
}

export function* textOf(part: Part): Generator<string> {
  if (part instanceof String) yield String(part)
  else if (part) for (const each of part as Iterable<Part>) yield* textOf(each)
}

/** On a phone each row becomes a block, labelled by `heads`. A row that is a string is a heading for the rows below. */
export function* table(heads: string[], rows: Iterable<unknown[] | string>, style = ''): Generator<Html> {
  yield html`<table class="${style}"><thead><tr>${heads.map((head) => html`<th>${head}</th>`)}</tr></thead><tbody>`
  for (const cells of rows)
    yield typeof cells === 'string'
      ? html`<tr class="group"><th colspan="${heads.length}">${cells}</th></tr>`
      : html`<tr>${cells.map((cell, column) => html`<td data-head="${heads[column]}"><div>${cell}</div></td>`)}</tr>\n`
  yield html`</tbody></table>`
}

/** A table under a heading, or nothing if it has no rows. */
export function titledTable(title: string, heads: string[], rows: unknown[][], after?: Part): Part {
  return rows.length > 0 && [html`<h3>${title}</h3>`, table(heads, rows), after]
}

export function list(items: unknown[]): Html {
  return html`<ul>${items.map((item) => html`<li>${item}</li>`)}</ul>`
}

export function because(code: string): Html {
  return html`${reasonInWords(code)} <small>(${code})</small>`
}
