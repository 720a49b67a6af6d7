// Parses TOML. Its errors name invisible characters that an editor does not show.
import { parse, TomlError } from 'smol-toml'
import { Refusal } from '../base/refusal.js'

type Table = Record<string, unknown>

const ODD_SPACE = /(?! )[\p{Zs}\p{Cf}]/u

export function parseToml(text: string): Table {
  try {
    return parse(text)
  } catch (error) {
    if (!(error instanceof TomlError)) throw error
    throw new Refusal('malformed', explain(error, text))
  }
}

/** An odd space inside quotes is valid TOML, and makes `read` refuse a value that looks right. */
export function readToml<T>(text: string, read: (table: Table) => T): T {
  const table = parseToml(text)
  try {
    return read(table)
  } catch (error) {
    const odd = text.split('\n').map(oddSpaceIn).find(Boolean)
    throw error instanceof Refusal && odd ? new Refusal(error.code, `${error.message} ${odd}`, error) : error
  }
}

function explain({ line, column, message }: TomlError, text: string): string {
  if (/\r(?!\n)/.test(text)) return 'Its lines end in CR alone, which TOML does not allow. Save it with LF or CRLF.'
  const typed = text.split('\n')[line - 1] ?? ''
  // The rest of the parser's message quotes the file, which may hold a password.
  const cause = message.split('\n')[0]?.replace('Invalid TOML document: ', '') ?? ''
  return (
    oddSpaceIn(typed, line - 1) ??
    `Line ${line}, column ${column} is not valid TOML: ${cause}. ${adviceOn(typed, cause)}`
  )
}

function adviceOn(line: string, cause: string): string {
  if (/redefine|already/.test(cause)) return 'Keep one of the two.'
  if (line.trimStart().startsWith('```')) return 'Remove this Markdown fence.'
  return 'Write each setting as name = value, with text in straight quotes.'
}

/** Describes the first odd space on a line. Comments may contain any character. */
function oddSpaceIn(line: string, index: number): string | undefined {
  const settings = /^(?:[^"'#]|"[^"]*"?|'[^']*'?)*/.exec(line)?.[0] ?? ''
  const found = ODD_SPACE.exec(settings)
  if (!found) return undefined
  const code = (found[0].codePointAt(0) ?? 0).toString(16).toUpperCase().padStart(4, '0')
  const name = ['00A0', '202F'].includes(code) ? 'a no-break space' : 'an invisible character or an unusual space'
  return `Line ${index + 1}, column ${found.index + 1} has ${name} (U+${code}). Delete it, or type a plain space.`
}
