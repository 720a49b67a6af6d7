// The decisions in the evidence, one row for each envelope and destination, as the report and the CSV show them.
import { isoTime } from '../../base/time.js'
import { matchesTopic } from '../../envelope/topic.js'
import { isInside } from '../../sovereignty/places.js'
import type { Policy } from '../../sovereignty/policy.js'
import { printable } from '../terminal.js'
import type { Casebook, Step } from './casebook.js'
import type { Outcome } from './reconcile.js'

export interface Filter {
  since?: number
  until?: number
  /** Also takes envelopes whose residency lies inside this one. */
  residency?: string
  topic?: string[]
}

const COLUMNS = [
  'time',
  'gateway',
  'gateway_location',
  'from',
  'from_location',
  'to',
  'to_location',
  'outcome',
  'code',
  'count',
  'ok',
  'message_id',
  'topic',
  'classification',
  'residency',
  'model_class',
  'digest',
] as const

export interface Row {
  time: string
  gateway: string
  gateway_location?: string
  from: string
  from_location?: string
  to?: string
  to_location?: string
  outcome: Outcome | 'refused' | 'accepted'
  code?: string
  count: number
  ok: boolean
  /** The rest is absent where a refused envelope was not authentic. */
  message_id?: string
  topic?: string
  classification?: string
  residency?: string
  model_class?: string
  digest?: string
}

interface Stored {
  id: number
  at: number
  gateway: string
  sender: string
  kind: string
  code: string | null
  failed: number
  message_id: string
  topic: string
  digest: string
  policy: string
  trail: string
  releases: string
}

type StoredRelease = [to: string, location: string, outcome: Outcome | 'replaced', code: string | null, failed: number]

export function* rowsOf(book: Casebook, filter: Filter): Generator<Row> {
  const inPeriod = (at: number): boolean =>
    at >= (filter.since ?? at) && at < (filter.until ?? Number.POSITIVE_INFINITY)
  const locations = new Map(book.parts.map(({ ledger }) => [ledger?.head?.by, ledger?.head?.location]))
  // An envelope given as a file adds no row where a ledger, or an earlier file, has the same hop.
  // Nor does a refusal of one that is sent again and again.
  const query = `SELECT id, at, gateway, sender, kind, code, failed, message_id, topic, digest, policy, trail,
      (SELECT json_group_array(json_array(peer, location, outcome, code, failed)) FROM releases WHERE arrival = a.id) AS releases
    FROM arrivals a WHERE (hash != '' OR failed OR NOT EXISTS (
      SELECT 1 FROM releases r WHERE r.signature = a.last_signature AND (+r.outcome != 'saved' OR +r.arrival < a.id)))
      AND (kind != 'refused' OR NOT EXISTS (
        SELECT 1 FROM arrivals x WHERE x.digest = a.digest AND +x.id < a.id AND +x.gateway = a.gateway AND +x.code = a.code))`
  for (const stored of book.each<Stored>(query, 'id')) {
    const { classification, residency, model_class } = JSON.parse(stored.policy) as Policy
    const { at, gateway, sender, kind, message_id, topic, digest } = stored
    if (!inPeriod(at) || !isInside(residency, filter.residency ?? 'any') || !matchesTopic(filter.topic ?? ['>'], topic))
      continue
    const places = new Map((JSON.parse(stored.trail) as Step[]).map(([identity, location]) => [identity, location]))
    const base = {
      time: isoTime(at),
      gateway,
      gateway_location: places.get(gateway) ?? locations.get(gateway),
      from: sender,
      from_location: places.get(sender),
      count: 1,
      ok: !stored.failed,
      message_id,
      topic,
      classification,
      residency,
      model_class,
      digest,
    }
    const releases = JSON.parse(stored.releases) as StoredRelease[]
    if (releases.length === 0)
      yield { ...base, outcome: kind === 'refused' ? 'refused' : 'accepted', code: stored.code ?? undefined }
    for (const [to, to_location, outcome, code, failed] of releases) {
      const arrived = (outcome === 'confirmed' || outcome === 'delivered') && !failed
      if (outcome !== 'replaced')
        yield { ...base, to, to_location, outcome, code: arrived ? undefined : (code ?? undefined), ok: !failed }
    }
  }

  if (filter.residency || filter.topic) return
  type Refused = Pick<Stored, 'at' | 'gateway' | 'sender'> & { code: string; count: number }
  for (const { at, gateway, sender, code, count } of book.each<Refused>(
    'SELECT rowid AS id, * FROM refusals WHERE 1',
    'rowid',
  ))
    if (inPeriod(at))
      yield {
        time: isoTime(at),
        gateway,
        gateway_location: locations.get(gateway),
        from: sender,
        outcome: 'refused',
        code,
        count,
        ok: true,
      }
}

export function* csvLines(rows: Iterable<Row>): Generator<string> {
  yield `${COLUMNS.join(',')}\r\n`
  for (const row of rows) yield `${COLUMNS.map((name) => cell(String(row[name as keyof Row] ?? ''))).join(',')}\r\n`
}

/** A leading apostrophe keeps a spreadsheet from running text as a formula. */
function cell(text: string): string {
  const inert = printable(text).replace(/^(?=\s*[=+\-@])/, "'")
  return /[",;]/.test(inert) ? `"${inert.replaceAll('"', '""')}"` : inert
}
