// The record of processing: for each purpose, who sent data to whom, and how long gateways kept it.
import { ensure } from '../../base/collections.js'
import { isLaterPiece } from '../../envelope/pieces.js'
import type { Place } from '../../sovereignty/places.js'
import { NEVER } from '../../sovereignty/policy.js'
import { csvLines, keptAsText } from '../csv.js'
import type { Arrival } from '../read/facts.js'
import type { Copy } from '../reconcile/copies.js'
import { type History, hasArrived, isAdmission } from '../reconcile/history.js'
import { durationInWords, placeName } from '../words.js'

/** The envelopes of one purpose and classification that went from one publisher to one recipient. */
export interface ProcessingRow {
  purpose: string
  sender: string
  sender_country: string
  recipient: string
  recipient_country: string
  classification: string
  /** How many were released to the recipient, and how many of those are shown to have arrived. */
  messages: number
  received: number
  /** The longest ttl. */
  time_limit: string
  /** The rest is about the recipient's copies. It is known only for a gateway whose ledger was given. */
  longest_kept: string
  erased?: number
  still_stored?: number
}

const COLUMNS: (keyof ProcessingRow)[] = [
  'purpose',
  'sender',
  'sender_country',
  'recipient',
  'recipient_country',
  'classification',
  'messages',
  'received',
  'time_limit',
  'longest_kept',
  'erased',
  'still_stored',
]

const UNKNOWN = 'not known'

type Key = [purpose: string, sender: string, from: Place, recipient: string, to: Place, classification: string]

interface Totals {
  messages: number
  received: number
  ttlMs?: number
  keptMs: number
  erased: number
  stored: number
}

/** `source` is the admission that brought the envelope to the recipient. It is absent if it is older than the exports. */
interface Recipient {
  source?: Arrival
  place?: Place
  hasIt: boolean
}

export class ProcessingRecord {
  readonly #totals = new Map<string, Totals>()

  add(history: History, copies: Copy[]): void {
    for (const [recipient, { source, place = '', hasIt }] of recipientsOf(history)) {
      const { header, stamps } = source ?? history.checkable ?? {}
      const { identity = UNKNOWN, location = '', at = 0 } = stamps?.[0] ?? {}
      const purpose = (source && purposeAt(source, history)) ?? ''
      const key: Key = [purpose, identity, location, recipient, place, header?.policy.classification ?? UNKNOWN]
      const totals = ensure(this.#totals, JSON.stringify(key), noTotals)
      // A streamed reply counts once, but each of its pieces that is still stored must show.
      const count = header?.callRole === 'reply' && isLaterPiece(header.messageId) ? 0 : 1
      totals.messages += count
      if (hasIt) totals.received += count
      if (header) {
        const { expires_at: end } = header.policy
        totals.ttlMs = Math.max(totals.ttlMs ?? 0, end === NEVER ? NEVER : end - (header.publishedAt ?? at))
      }
      for (const { arrival, erasedAt } of copies) {
        if (arrival.gateway !== recipient) continue
        if (erasedAt === undefined) totals.stored++
        else totals.erased += count
        totals.keptMs = Math.max(totals.keptMs, (erasedAt ?? 0) - arrival.at)
      }
    }
  }

  /** Sorted by purpose, sender and recipient. Envelopes without a purpose come last. */
  get rows(): ProcessingRow[] {
    return [...this.#totals]
      .map(([key, totals]): [Key, Totals] => [JSON.parse(key) as Key, totals])
      .sort(([a], [b]) => Number(!a[0]) - Number(!b[0]) || a.join('\n').localeCompare(b.join('\n'), 'en'))
      .map(([key, totals]) => rowOf(key, totals))
  }
}

function noTotals(): Totals {
  return { messages: 0, received: 0, keptMs: 0, erased: 0, stored: 0 }
}

/** Every gateway that admitted the envelope, and every peer that it was released to. */
function recipientsOf({ arrivals, legs }: History): Map<string, Recipient> {
  const recipients = new Map<string, Recipient>()
  for (const source of arrivals)
    if (isAdmission(source) && source.authentic && !recipients.has(source.gateway))
      recipients.set(source.gateway, { source, place: source.place, hasIt: true })
  for (const leg of legs)
    if (!recipients.get(leg.to)?.hasIt && leg.arrival?.authentic !== false)
      recipients.set(leg.to, { source: leg.arrival, place: leg.location, hasIt: hasArrived(leg) })
  return recipients
}

/**
 * The purpose that a gateway's own label gives, or else that of the nearest gateway before it. A reply may also take
 * the purpose from its caller's gateway, which comes after it.
 */
function purposeAt({ purpose, stamps, header }: Arrival, { arrivals }: History): string | undefined {
  const statedBy = (id?: string): string | undefined =>
    arrivals.find((each) => each.purpose && (id ?? each.gateway) === each.gateway)?.purpose
  return (
    purpose ??
    stamps.map(({ identity }) => statedBy(identity)).findLast(Boolean) ??
    (header.callRole === 'reply' ? statedBy() : undefined)
  )
}

function rowOf([purpose, sender, from, recipient, to, classification]: Key, totals: Totals): ProcessingRow {
  const { messages, received, ttlMs, keptMs, erased, stored } = totals
  const inWords = (ms: number): string => durationInWords(Math.round(ms / 1000) * 1000, 1)
  return {
    purpose: purpose || 'No purpose stated',
    sender,
    sender_country: placeName(from),
    recipient,
    recipient_country: placeName(to),
    classification,
    messages,
    received,
    time_limit: ttlMs === undefined ? UNKNOWN : ttlMs === NEVER ? 'none' : inWords(ttlMs),
    longest_kept: erased > 0 ? inWords(keptMs) : stored > 0 ? 'none erased yet' : UNKNOWN,
    ...(erased + stored > 0 && { erased, still_stored: stored }),
  }
}

/** Without the byte order mark, Excel does not read a file as UTF-8. */
export function recordCsv(rows: ProcessingRow[]): string[] {
  const asText = rows.map((row) => ({
    ...row,
    purpose: keptAsText(row.purpose),
    sender: keptAsText(row.sender),
    recipient: keptAsText(row.recipient),
  }))
  return ['\ufeff', ...csvLines(COLUMNS, asText)]
}
