// One line of the journal of erasures.

import * as z from 'zod'
import { escaped } from '../base/text.js'
import { hash } from '../chain/schema.js'
import { erasureRequestSchema } from '../evidence/erasure.js'
import { operatorSchema } from '../evidence/operator.js'
import { subjectRequestSchema } from '../evidence/subject-request.js'
import type { JournalLine } from '../store/cluster.js'

/** Room for an envelope that went to thousands of peers. */
export const MAX_LINE_BYTES = 4 * 1_048_576

const name = z.string()
const operator = operatorSchema.optional().catch(undefined)

/** This is as lenient as possible, because an invalid line stops the gateway. Unknown members are dropped. */
const lineSchema = z.union([
  z.object({
    digest: hash,
    message_id: name,
    topic: name,
    origin: name.optional(),
    expires_at: z.number(),
    passed_to: z.array(name),
    by: name.optional(),
    operator,
    request: erasureRequestSchema.optional(),
    subject_request: subjectRequestSchema.optional(),
  }),
  z.object({
    digest: hash,
    subject_request: subjectRequestSchema,
    encrypted: name,
    by: name,
    operator,
    passed_to: z.array(name),
  }),
  z.object(erasureRequestSchema.shape),
])

/** A string, which may break off at the end of the line. */
const STRING = /"(?:[^"\\]|\\.)*(?:"|\\?$)/gs
/**
 * Matches the start of a line once its strings are removed: one unclosed object, perhaps with other objects inside.
 */
const UNCLOSED = /^(\{[\d:,[\]]*(\{[\d:,[\]]*\}?[\d:,[\]]*){0,3})?$/

export function readLine(text: string): JournalLine | undefined {
  try {
    return lineSchema.safeParse(JSON.parse(text)).data
  } catch {
    return undefined
  }
}

/** Some programs end a line at these characters, so they are escaped. */
export function writeLine(line: JournalLine): string {
  return `${JSON.stringify(line).replace(/[\u0085\u2028\u2029]/g, escaped)}\n`
}

/**
 * Whether the text is a line that a crash cut short, perhaps followed by zeros. Such an erasure was never committed.
 */
export function isCutShort(text: string): boolean {
  const zeros = text.indexOf('\0')
  if (zeros >= 0 && /[^\0]/.test(text.slice(zeros))) return false
  return UNCLOSED.test((zeros < 0 ? text : text.slice(0, zeros)).replace(STRING, ''))
}

/** Lines with the same key have the same effect. */
export function keyOf(line: JournalLine): string {
  return [
    line.digest,
    'encrypted' in line ? 'subject' : line.origin,
    ...('passed_to' in line ? line.passed_to.toSorted() : ['from', line.by, line.through]),
  ].join(' ')
}
