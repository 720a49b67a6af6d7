// Writes CSV that is safe to open in a spreadsheet.
import { visible } from './words.js'

/** The letters that a number, a date or a time can contain: month names, AM and PM, and E, T or Z after a digit. */
const NUMERIC_WORDS = /(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*|\b[ap]m\b|(?<=\d)([ap]m|[etz])/gi

export function* csvLines<Row>(columns: (keyof Row & string)[], rows: Iterable<Row>): Generator<string> {
  yield `${columns.join(',')}\r\n`
  for (const row of rows) yield `${columns.map((name) => cell(String(row[name] ?? ''))).join(',')}\r\n`
}

/**
 * A leading apostrophe keeps a spreadsheet from running text as a formula. Where the list separator is a semicolon, as in
 * Germany, Excel begins a cell at each semicolon, even inside our quotes.
 */
function cell(text: string): string {
  const inert = visible(text).replace(/(?<=^|;)(?=[\s"]*[=+\-@])/g, "'")
  return /[",;]/.test(inert) ? `"${inert.replaceAll('"', '""')}"` : inert
}

/** Adds an apostrophe to text that a spreadsheet would turn into a number, a date or a truth value. */
export function keptAsText(text: string): string {
  const isNumeric = /\d/.test(text) && !/\p{L}/u.test(text.replace(NUMERIC_WORDS, ''))
  return isNumeric || /^(true|false|#.*)$/i.test(text) ? `'${text}` : text
}
