// Splits a streamed file into records. The file may be JSON Lines, a JSON array, multi-line JSON or signed notes.
import { isSpace } from '../../base/json.js'
import { Refusal } from '../../base/refusal.js'
import { MAX_ENCODED_BYTES, tooLarge } from '../../envelope/decode.js'
import { readOrigin } from '../../evidence/checkpoint.js'
import { MAX_NOTE_LENGTH } from '../../evidence/note.js'

const LIMIT = MAX_ENCODED_BYTES.json
const PEEK_BYTES = 65_536
const [NEWLINE, QUOTE, COMMA, BACKSLASH] = [0x0a, 0x22, 0x2c, 0x5c]
const [OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT] = [0x5b, 0x5d, 0x7b, 0x7d]

export interface RawRecord {
  /** Where it starts, from 1. */
  line: number
  bytes: Buffer | Refusal
  /** True for a signed note, which is not JSON. */
  isNote?: boolean
}

/** Yields the records that each chunk completes. Throws if the file starts as neither JSON nor a signed note. */
export async function* records(chunks: AsyncIterable<Buffer>): AsyncGenerator<RawRecord[]> {
  let start = Buffer.alloc(0)
  let splitter: Splitter | undefined
  const begin = (): RawRecord[] => {
    const bytes = start.subarray(start.subarray(0, 3).toString() === '\ufeff' ? 3 : 0)
    if (!isNotes(bytes) && !isJsonText(bytes)) throw notJson()
    splitter = isNotes(bytes) ? new Notes() : isSpreadOut(bytes) ? new Values() : new Lines()
    return splitter.push(bytes)
  }
  for await (const chunk of chunks) {
    if (splitter) yield splitter.push(chunk)
    else {
      start = Buffer.concat([start, chunk])
      if (start.length >= PEEK_BYTES || (firstLines(start).length > 2 && isJsonText(start))) yield begin()
    }
  }
  if (!splitter) yield begin()
  yield (splitter as Splitter | undefined)?.end() ?? []
}

/** It is enough that any line starts like a record, because the first line may be damaged. */
function isJsonText(start: Buffer): boolean {
  const text = start.toString('latin1')
  // UTF-16 and archives have a zero byte early on, and rich text starts with a brace and a backslash.
  return !start.subarray(0, 128).includes(0) && (/^\s*([[{](?!\\)|$)/.test(text) || text.includes('\n{"'))
}

function isNotes(start: Buffer): boolean {
  return readOrigin(firstLines(start.subarray(0, 1024))[0] ?? '') !== undefined
}

function notJson(): Refusal {
  return new Refusal(
    'file-unreadable',
    'It is not JSON in UTF-8. Give an export, an envelope, a proof or a checkpoint as it was written: unpack an archive, save UTF-16 as UTF-8, and name protobuf .pb. A payload goes after --file.',
  )
}

/** Whether values span lines. If the second line starts a new record, an incomplete first line is taken as damaged. */
function isSpreadOut(start: Buffer): boolean {
  const [first = '', second] = firstLines(start)
  return (
    first.startsWith('[') ||
    /^[[{]\s*$/.test(second ?? '') ||
    (first.startsWith('{') && Boolean(second) && !second?.startsWith('{'))
  )
}

function firstLines(start: Buffer): string[] {
  return start
    .toString('latin1')
    .split('\n')
    .map((line) => line.trim())
    .filter(Boolean)
    .slice(0, 3)
}

abstract class Splitter {
  protected line = 1
  #parts: Buffer[] = []
  #size = 0

  abstract push(chunk: Buffer): RawRecord[]
  abstract end(): RawRecord[]

  /** Past the limit, bytes are counted and not kept. */
  protected keep(part: Buffer): void {
    this.#size += part.length
    if (this.#size <= LIMIT) this.#parts.push(part)
  }

  protected take(line: number): RawRecord[] {
    const bytes = this.#size > LIMIT ? tooLarge(LIMIT) : Buffer.concat(this.#parts)
    this.#parts = []
    this.#size = 0
    return bytes instanceof Buffer && bytes.every(isSpace) ? [] : [{ line, bytes }]
  }
}

class Lines extends Splitter {
  push(chunk: Buffer): RawRecord[] {
    const found: RawRecord[] = []
    let start = 0
    for (let end = chunk.indexOf(NEWLINE); end >= 0; end = chunk.indexOf(NEWLINE, start)) {
      this.keep(chunk.subarray(start, end))
      found.push(...this.take(this.line++))
      start = end + 1
    }
    this.keep(chunk.subarray(start))
    return found
  }

  end(): RawRecord[] {
    return this.take(this.line)
  }
}

/**
 * A note is its text, an empty line and its signatures. The first other line after a signature starts the next note.
 */
class Notes extends Lines {
  #note?: { line: number; text: string; isSigned: boolean }

  override push(chunk: Buffer): RawRecord[] {
    return super.push(chunk).flatMap((line) => this.#add(line))
  }

  override end(): RawRecord[] {
    return [...super.end().flatMap((line) => this.#add(line)), ...this.#close()]
  }

  #add({ line, bytes }: RawRecord): RawRecord[] {
    if (bytes instanceof Refusal) return [{ line, bytes }]
    const text = bytes.toString().trim()
    const isSignature = text.startsWith('— ')
    const closed = this.#note?.isSigned && !isSignature ? this.#close() : []
    this.#note ??= { line, text: '', isSigned: false }
    if (this.#note.text.length <= MAX_NOTE_LENGTH)
      this.#note.text += `${isSignature && !this.#note.isSigned ? '\n' : ''}${text}\n`
    this.#note.isSigned = isSignature
    return closed
  }

  #close(): RawRecord[] {
    const note = this.#note
    this.#note = undefined
    return note ? [{ line: note.line, bytes: Buffer.from(note.text), isNote: true }] : []
  }
}

/** Splits out each top-level value, or each member of a top-level array. It finds their ends, and validates nothing. */
class Values extends Splitter {
  #startLine?: number
  #depth = 0
  #inArray = false
  #inString = false
  #escaped = false

  push(chunk: Buffer): RawRecord[] {
    const found: RawRecord[] = []
    let start = 0
    for (let i = 0; i < chunk.length; i++) {
      const byte = chunk[i] as number
      if (this.#startLine === undefined && !this.#isPunctuation(byte)) {
        this.#startLine = this.line
        start = i
      }
      if (this.#startLine !== undefined && this.#endsValue(byte)) {
        this.keep(chunk.subarray(start, i + 1))
        found.push(...this.take(this.#startLine))
        this.#startLine = undefined
      }
      if (byte === NEWLINE) this.line++
    }
    if (this.#startLine !== undefined) this.keep(chunk.subarray(start))
    return found
  }

  end(): RawRecord[] {
    if (this.#startLine !== undefined) return this.take(this.#startLine)
    return this.#inArray
      ? [{ line: this.line, bytes: new Refusal('malformed', 'The array is cut off. Get the whole file.') }]
      : []
  }

  #isPunctuation(byte: number): boolean {
    if (byte !== (this.#inArray ? CLOSE_ARRAY : OPEN_ARRAY)) return isSpace(byte) || (this.#inArray && byte === COMMA)
    this.#inArray = !this.#inArray
    return true
  }

  #endsValue(byte: number): boolean {
    if (this.#inString) {
      this.#inString = byte !== NEWLINE && (this.#escaped || byte !== QUOTE)
      this.#escaped = !this.#escaped && byte === BACKSLASH
    } else if (byte === QUOTE) this.#inString = true
    else if (byte === OPEN_OBJECT || byte === OPEN_ARRAY) this.#depth++
    else if (byte === CLOSE_OBJECT || byte === CLOSE_ARRAY) {
      this.#depth = Math.max(this.#depth - 1, 0)
      return this.#depth === 0
    }
    return this.#depth === 0 && !this.#inString && (byte === NEWLINE || byte === COMMA)
  }
}
