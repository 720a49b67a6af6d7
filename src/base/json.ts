// Signed JSON must mean the same to every reader. JSON.parse does the parsing, and a separate scan finds the duplicate
// keys and rounded numbers that it would hide.
import canonicalize from 'canonicalize'
import { clip, Refusal } from './refusal.js'

export type JsonObject = Record<string, unknown>

interface ParsedJson {
  value: unknown
  /** The text of each number that a double may not hold exactly. */
  longNumbers: string[]
}

export const MAX_DEPTH = 64

/**
 * More items than any valid envelope has. The limit bounds memory, since a parsed item is many times its text's size.
 */
const MAX_ITEMS = 524_288

const NUMBER = /-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?/y
const TOKEN = /[ \t\r\n]*(true|false|null|[-\d][-+.\deE]*|[[\]{},:"]|)/y
const decoder = new TextDecoder('utf-8', { fatal: true })

export function isObject(value: unknown): value is JsonObject {
  return typeof value === 'object' && value !== null && !Array.isArray(value)
}

export function isSpace(byte: number | undefined): boolean {
  return byte === 0x0a || byte === 0x0d || byte === 0x20 || byte === 0x09
}

/** Bytes as text, without a leading byte-order mark. */
export function decodeText(bytes: Uint8Array): string {
  try {
    return decoder.decode(bytes)
  } catch {
    throw new Refusal('malformed', 'The text is not valid UTF-8. Save or send it as UTF-8.')
  }
}

export function parseJson(text: string, maxDepth: number = MAX_DEPTH): ParsedJson {
  const { members, longNumbers } = scan(text, maxDepth)
  let value: unknown
  try {
    value = JSON.parse(text)
  } catch (error) {
    if (!text.trim()) throw new Refusal('malformed', 'It is empty. Give it the JSON that it should hold.')
    // The parser's own message quotes the text, which may be a payload.
    const position = /position (\d+)/.exec(String(error))?.[1]
    throw notJson(text, position ? Number(position) : strayToken(text))
  }
  if (countMembers(value) !== members) throw duplicateKey(findRepeat(text))
  return { value, longNumbers }
}

export function duplicateKey(path: string): Refusal {
  return new Refusal('duplicate-key', `${path} appears twice, so readers could disagree on it. Keep one.`, { path })
}

/**
 * Canonical JSON (RFC 8785). A value whose members are already sorted, as in ledger lines, needs only JSON.stringify.
 */
export function canonical(value: unknown): string {
  if (isInOrder(value)) return JSON.stringify(value)
  try {
    return canonicalize(value) as string
  } catch {
    throw new Refusal('non-finite-number', 'A number is too large for a double. Write it as a string.')
  }
}

const order = { given: [] as string[], sorted: [] as string[] }

/** RFC 8785 of an object whose names are plain ASCII and whose values are canonical text already. */
export function joinCanonical(members: Record<string, string | undefined>): string {
  const given = Object.keys(members)
  // The entries of a batch have the same names, so the last order is reused.
  if (given.length !== order.given.length || given.some((name, index) => name !== order.given[index]))
    Object.assign(order, { given, sorted: given.toSorted() })
  let text = ''
  for (const name of order.sorted)
    if (members[name] !== undefined) text += `${text ? ',"' : '"'}${name}":${members[name]}`
  return `{${text}}`
}

/** The exact integer that a JSON number spells. Undefined if it is not a number, has a fraction or exceeds 10^400. */
export function exactInteger(literal: string): bigint | undefined {
  const [, sign, whole, fraction = '', exponent = '0'] =
    /^(-?)(\d+)(?:\.(\d+))?(?:[eE]([+-]?\d+))?$/.exec(literal) ?? []
  if (whole === undefined) return undefined
  const digits = whole + fraction
  const first = digits.search(/[1-9]/)
  if (first < 0) return 0n
  const point = whole.length + Number(exponent)
  if (point <= first || point - first > 400 || /[1-9]/.test(digits.slice(point))) return undefined
  return BigInt(sign + digits.slice(first, point).padEnd(point - first, '0'))
}

/** The text of an object's member `name`, untouched, where its value is an object or, in compact JSON, a string. `text` must be valid JSON. */
export function memberText(text: string, name: string): string | undefined {
  let depth = 0
  let lastString = ''
  let start = -1
  for (let i = 0; i < text.length; i++) {
    const char = text[i]
    if (char === '"') {
      const end = endOfString(text, i)
      if (depth === 1 && lastString === name && text[i - 1] === ':') return text.slice(i, end + 1)
      if (depth === 1) lastString = text.slice(i + 1, end)
      i = end
    } else if (char === '{' || char === '[') {
      if (depth++ === 1 && lastString === name) start = i
    } else if ((char === '}' || char === ']') && --depth === 1 && start >= 0) return text.slice(start, i + 1)
  }
  return undefined
}

function notJson(text: string, position: number): Refusal {
  const before = text.slice(0, position)
  const hasTrailingComma = /[\]}]/.test(text.charAt(position)) && before.trimEnd().endsWith(',')
  const index = hasTrailingComma ? before.lastIndexOf(',') : position
  let [line, lineStart] = [1, 0]
  for (let end = text.indexOf('\n'); end >= 0 && end < index; end = text.indexOf('\n', end + 1)) {
    line++
    lineStart = end + 1
  }
  const where = `character ${index + 1}${line > 1 ? ` (line ${line}, column ${index - lineStart + 1})` : ''}`
  const advice = hasTrailingComma
    ? 'Remove the comma after the last item.'
    : 'Check that it is whole and correctly quoted.'
  return new Refusal('malformed', `The text is not valid JSON near ${where}. ${advice}`)
}

/**
 * The position where a value should begin but does not. JSON.parse reports a position for every error except this one.
 */
function strayToken(text: string): number {
  for (let index = 0, previous = ':'; ; ) {
    TOKEN.lastIndex = index
    const [match = '', token = ''] = TOKEN.exec(text) ?? []
    const start = index + match.length - token.length
    const needsValue = previous === ',' || previous === ':' || (previous === '[' && token !== ']')
    if (!token || (needsValue && ',:]}'.includes(token))) return start
    index = token === '"' ? Math.min(endOfString(text, start) + 1, text.length) : start + token.length
    previous = token
  }
}

/** The index of the quote that closes the string opened at `start`, or the text's length. */
function endOfString(text: string, start: number): number {
  for (let end = text.indexOf('"', start + 1); end >= 0; end = text.indexOf('"', end + 1)) {
    let slashes = 0
    while (text[end - 1 - slashes] === '\\') slashes++
    if (slashes % 2 === 0) return end
  }
  return text.length
}

function isInOrder(value: unknown): boolean {
  if (typeof value !== 'object' || value === null) return typeof value !== 'number' || Number.isFinite(value)
  if (Array.isArray(value)) return value.every(isInOrder)
  let previous = ''
  for (const name in value) {
    const member = (value as JsonObject)[name]
    if (member === undefined) continue
    if (name < previous || !isInOrder(member)) return false
    previous = name
  }
  return true
}

function scan(text: string, maxDepth: number): { members: number; longNumbers: string[] } {
  const longNumbers: string[] = []
  let members = 0
  let items = 0
  let depth = 0
  for (let i = 0; i < text.length; i++) {
    const char = text[i] as string
    if (char === '"') i = endOfString(text, i)
    else if (char === ':') members++
    else if (char === ',' && ++items > MAX_ITEMS)
      throw new Refusal('envelope-too-large', `The JSON has over ${MAX_ITEMS} items. Send less.`)
    else if (char === '}' || char === ']') depth--
    else if (char === '{' || char === '[') {
      if (++depth > maxDepth) throw new Refusal('malformed', `The JSON nests past ${MAX_DEPTH} levels. Flatten it.`)
    } else if (char === '-' || (char >= '0' && char <= '9')) {
      NUMBER.lastIndex = i
      const literal = NUMBER.exec(text)?.[0] ?? char
      if (literal.length > 15 || /e/i.test(literal)) longNumbers.push(literal)
      i += literal.length - 1
    }
  }
  return { members, longNumbers }
}

/** Counts the members that survived parsing, and refuses lone surrogates on the way. */
function countMembers(value: unknown): number {
  if (typeof value === 'string' && !value.isWellFormed())
    throw new Refusal('malformed', 'A string holds a lone surrogate, which is not Unicode text. Remove or pair it.')
  if (typeof value !== 'object' || value === null) return 0
  let members = 0
  if (Array.isArray(value)) for (const item of value) members += countMembers(item)
  else for (const name in value) members += 1 + countMembers(name) + countMembers((value as JsonObject)[name])
  return members
}

function findRepeat(text: string): string {
  const open: { names: Set<string>; step: string | number }[] = []
  let lastString = ''
  for (let i = 0; i < text.length; i++) {
    const char = text[i]
    const inner = open.at(-1)
    if (char === '"') {
      const end = endOfString(text, i)
      lastString = text.slice(i, end + 1)
      i = end
    } else if (char === '{' || char === '[') open.push({ names: new Set(), step: char === '[' ? 0 : '' })
    else if (char === '}' || char === ']') open.pop()
    else if (char === ',' && typeof inner?.step === 'number') inner.step++
    else if (char === ':' && inner) {
      inner.step = JSON.parse(lastString) as string
      if (inner.names.has(inner.step)) break
      inner.names.add(inner.step)
    }
  }
  return clip(open.map(({ step }) => step).join('.'), 200)
}
