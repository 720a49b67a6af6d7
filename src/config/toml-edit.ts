// Edits to stampgate.toml that touch only the lines they must, so that comments and layout stay.
import { stringify } from 'smol-toml'
import { isObject } from '../base/json.js'
import { attempt, Refusal } from '../base/refusal.js'
import { parseToml } from './toml.js'

type Inline = Record<string, string | undefined>
export type Values = Record<string, string | number | boolean | string[] | Inline | undefined>

interface Table {
  path: string[]
  /** Its header line, and the lines up to the next header. */
  lines: string[]
}

export class TomlText {
  readonly #newline: string
  readonly #tables: Table[] = [{ path: [], lines: [] }]

  constructor(text: string) {
    this.#newline = text.includes('\r\n') ? '\r\n' : '\n'
    for (const line of text.trimEnd().split(/\r?\n/)) {
      const header = /^\s*\[/.test(line) && attempt(() => parseToml(line))
      if (header && !(header instanceof Refusal)) this.#tables.push({ path: pathOf(header), lines: [] })
      this.#tables.at(-1)?.lines.push(line)
    }
  }

  toString(): string {
    return [...this.#tables.flatMap(({ lines }) => lines), ''].join(this.#newline)
  }

  /**
   * Adds a table at the end. With `before`, inserts it before the table at that index among those with the same header.
   */
  append(header: string, values: Values, before = -1): this {
    const path = pathOf(parseToml(header))
    const lines = [
      header,
      ...Object.entries(values).flatMap(([name, value]) => (value === undefined ? [] : [statement(name, value)])),
    ]
    const next = this.#tablesAt(path)[before]
    if (!next) {
      this.#tables.push({ path, lines: ['', ...lines] })
      return this
    }
    // A comment just above that table is about it, and stays with it.
    const place = this.#tables.indexOf(next)
    const above = this.#tables[place - 1]?.lines ?? []
    const comments = above.splice(above.findLastIndex((line) => !/^\s*#/.test(line)) + 1)
    this.#tables.splice(place, 0, { path, lines: [...lines, '', ...comments] })
    return this
  }

  /** Sets values ahead of the first table. */
  setAtTop(values: Values): this {
    setIn(this.#tables[0] as Table, values)
    return this
  }

  /** Sets values in a peer's table. An empty string removes the setting. */
  setInPeer(peer: string, values: Values): this {
    setIn(this.#namedTable('peers', peer), values)
    for (const [name, value] of Object.entries(values))
      if (value !== undefined) for (const table of this.#tablesAt(['peers', peer, name])) empty(table)
    return this
  }

  /** Sets values in the table at `index` under `path`. */
  setInTable(path: string[], index: number, values: Values): this {
    setIn(this.#listed(path, index), values)
    return this
  }

  /** Sets the topics of the route or label at `index` under `path`. An empty list removes that route or label. */
  setTopics(path: string[], index: number, topics: string[]): this {
    const table = this.#listed(path, index)
    if (topics.length > 0) setIn(table, { topics })
    else empty(table)
    return this
  }

  /** Removes a peer's tables, and the routes at these indexes. */
  removePeer(peer: string, routes: number[]): this {
    this.removeNamed('peers', peer)
    for (const route of routes) this.setTopics(['routes'], route, [])
    return this
  }

  /** Removes a table such as `[operators.alice]`, and those below it. */
  removeNamed(kind: string, name: string): this {
    this.#namedTable(kind, name)
    for (const table of this.#tables) if (table.path[0] === kind && table.path[1] === name) empty(table)
    return this
  }

  #tablesAt(path: string[]): Table[] {
    return this.#tables.filter((table) => table.path.join('\n') === path.join('\n'))
  }

  #listed(path: string[], index: number): Table {
    const table = this.#tablesAt(path)[index]
    if (table) return table
    throw new Refusal(
      'cannot-edit',
      `The settings have their ${path.at(-1)} inline, not under [[…]] lines. Make this change in the file itself.`,
    )
  }

  #namedTable(kind: string, name: string): Table {
    const table = this.#tables.find(({ path }) => path.length === 2 && path[0] === kind && path[1] === name)
    if (table) return table
    throw new Refusal(
      'cannot-edit',
      `stampgate.toml has no line [${kind}."${name}"] to edit under. Make this change in the file itself.`,
    )
  }
}

function setIn({ lines }: Table, values: Values): void {
  for (const [name, value] of Object.entries(values)) {
    if (value === undefined) continue
    const index = lines.findIndex((line) => new RegExp(`^\\s*["']?${name}["']?\\s*=`, 'i').test(line))
    const comment = commentOn(lines[index] ?? '')
    const replacement = value === '' ? comment.trimStart() : statement(name, value) + comment
    const place = index >= 0 ? index : lines.findLastIndex(isStatement) + 1
    lines.splice(place, index >= 0 ? lengthOfStatement(lines.slice(index)) : 0, ...(replacement ? [replacement] : []))
  }
}

/** How many of these lines the first statement takes, since a list may run over several. */
function lengthOfStatement(lines: string[]): number {
  const isWhole = (count: number): boolean =>
    !(attempt(() => parseToml(lines.slice(0, count).join('\n'))) instanceof Refusal)
  return lines.findIndex((_, index) => isWhole(index + 1)) + 1
}

/** Removes a table's statements. Lines that are only comments stay. */
function empty(table: Table): void {
  table.lines = table.lines.some((line) => /^\s*#/.test(line)) ? table.lines.filter((line) => !isStatement(line)) : []
}

function pathOf(value: unknown): string[] {
  const [name, inner] = (isObject(value) && Object.entries(value)[0]) || []
  return name === undefined ? [] : [name.trim().toLowerCase(), ...pathOf(inner)]
}

function statement(name: string, value: Values[string]): string {
  if (isObject(value)) {
    const members = Object.entries(value).flatMap(([key, text]) => (text ? [statement(key, String(text))] : []))
    return `${name} = { ${members.join(', ')} }`
  }
  return stringify({ [name]: value })
    .trim()
    .replace(/= \[ (.*) \]$/, '= [$1]')
}

function isStatement(line: string): boolean {
  return /^\s*[^\s#]/.test(line)
}

function commentOn(line: string): string {
  return /^(?:"(?:[^"\\]|\\.)*"|'[^']*'|[^#"'])*?(\s*#.*)$/.exec(line)?.[1] ?? ''
}
