// Payloads that say which envelope they are, and can be found in any stream of bytes.

/** The mark and the number are each a multiple of three bytes long, so that each has a base64 of its own. */
const MARK = Buffer.from('SOAK-PAYLOAD')
const DIGITS = 9
const TAG_BYTES = MARK.length + DIGITS

/** Begins every partition key. A key is content, so no log or export may hold it. */
export const KEY_MARK = 'SOAK-KEY-'

const FORMS = (['latin1', 'base64', 'hex'] as const).map((encoding) => ({
  encoding,
  mark: Buffer.from(MARK.toString(encoding)),
  length: Buffer.alloc(TAG_BYTES).toString(encoding).length,
}))

/** The space shifts each tag by one byte, so base64 keeps one in three whole wherever the payload begins. */
export function payloadFor(number: number): string {
  return `${MARK}${String(number).padStart(DIGITS, '0')} `.repeat(number % 500 === 499 ? 1000 : 4 + (number % 16))
}

export const PART_BYTES = 4096

/** A file of two to five parts, each of which holds the number. Its name is the payload that a small envelope would have. */
export function fileFor(number: number): Buffer {
  return Buffer.alloc(PART_BYTES * (1 + (number % 4)) + 100, payloadFor(number))
}

/** The envelope that this is the payload or the manifest of, or NaN if even one byte is not as it was published. */
export function numberOf(payload: Uint8Array): number {
  const whole = Buffer.from(payload).toString('latin1')
  const text = /^\{"size":\d+,.*"name":"([^"]*)"/.exec(whole)?.[1] ?? whole
  const number = Number(text.slice(MARK.length, TAG_BYTES))
  return number >= 0 && text === payloadFor(number) ? number : Number.NaN
}

/** Returns a function to feed one stream to. It reports each payload there in plain, base64 or hex, perhaps often. */
export function payloadFinder(found: (number: number) => void): (chunk: Buffer) => void {
  let tail = Buffer.alloc(0)
  return (chunk) => {
    const bytes = Buffer.concat([tail, chunk])
    for (const { encoding, mark, length } of FORMS) {
      const last = bytes.length - length
      for (let at = bytes.indexOf(mark); at >= 0 && at <= last; at = bytes.indexOf(mark, at + length)) {
        const digits = Buffer.from(bytes.toString('latin1', at + mark.length, at + length), encoding).toString()
        if (digits.length === DIGITS && /^\d+$/.test(digits)) found(Number(digits))
      }
    }
    tail = bytes.subarray(-2 * TAG_BYTES)
  }
}

/** The envelopes whose payloads are anywhere in these bytes. */
export function numbersIn(bytes: Buffer): Set<number> {
  const numbers = new Set<number>()
  payloadFinder((number) => numbers.add(number))(bytes)
  return numbers
}
