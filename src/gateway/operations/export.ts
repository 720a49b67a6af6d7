import { sha256 } from '#primitives'
import type { Period } from '../../audit/period.js'
import { inRuns } from '../../base/collections.js'
import { canonical } from '../../base/json.js'
import { Refusal } from '../../base/refusal.js'
import { isoTime } from '../../base/time.js'
import type { Held } from '../../chain/holdings.js'
import type { Entry } from '../../evidence/entry.js'
import { CARRYING_VERSION, FORMAT_VERSION, type Head, needsVersion3, type Opening } from '../../evidence/export.js'
import { signStatement } from '../../evidence/statement.js'
import { entryAt, hashAt, seqFrom, timeOf } from '../../store/entries.js'
import type { ShardState } from '../../store/state.js'
import type { StoreReader } from '../../store/store.js'
import type { Writer } from '../commit/writer.js'
import { ITEMS_PER_STEP } from '../runtime.js'
import { carriedMembers, type Span } from './export-open.js'
import { rememberEnd, treeMembers } from './export-tree.js'

const PAGE_BYTES = 1_048_576
const CARDS_BYTES = 1_048_576

export interface ExportQuery extends Partial<Period> {
  /** The last entries of other exports that this one is to be tied to. */
  ties?: { shard: number; seq: number }[]
}

export interface ExportPlan {
  opening: Opening
  head: Head
}

/** Determines which entries a period covers at this moment, and signs the export's head. */
export async function planExport(
  store: StoreReader,
  writer: Writer,
  shard: number,
  { ties = [], ...period }: ExportQuery,
  held: Held[],
): Promise<ExportPlan> {
  const {
    setup,
    now,
    shard: state,
  } = await writer.submit((tx) => {
    writer.closePeriod(tx)
    return tx
  })
  const { floor, head: last } = state
  // Other entries of the same millisecond as the last pruned one may be gone with it.
  const since = floor.seq > 0 ? Math.max(period.since ?? 0, timeOf(floor.seq, floor.at, state) + 1) : period.since
  const until = Math.min(period.until ?? now, now)
  const first_seq = period.since === undefined ? floor.seq + 1 : await seqFrom(store, state, period.since)
  const next =
    period.until === undefined ? last.seq + 1 : Math.max(await seqFrom(store, state, period.until), first_seq)
  // Without this entry, a period that ends in the time which a restore lost would claim to be whole.
  const last_seq = (await entryAt(store, state, next))?.type === 'restored' ? next : next - 1
  const range = {
    shard,
    since: since === undefined ? undefined : isoTime(Math.min(since, until)),
    until: isoTime(until),
    first_seq,
  }
  const signer = setup.signer(now)
  const ends = [
    ...(await rememberEnd(writer, last_seq)),
    ...ties.flatMap((tie) => (tie.shard === shard ? tie.seq : [])),
  ]
  // After a prune, the first entries may be dated a millisecond before `since`.
  const firstAt = Date.parse((await entryAt(store, state, first_seq))?.at ?? range.until)
  const retentionMs = setup.terms.retention_seconds * 1000
  const span = { first_seq, last_seq, since: Math.min(since ?? 0, firstAt, until), until, retentionMs }
  const nextTurn = (): Promise<void> => writer.submit(() => undefined)
  const carried = { ...(await carriedMembers(store, state, span, nextTurn)), ...signedCards(held, setup.id) }
  const isVersion3 = Object.keys(carried).length > 0 || (await hasVersion3Entry(store, span, nextTurn))
  const opening: Opening = {
    type: 'export',
    version: isVersion3 ? CARRYING_VERSION : FORMAT_VERSION,
    gateway: setup.id,
    shards: setup.config.shards,
    ...range,
    prev: await requireHash(store, state, first_seq - 1),
    terms: await store.termsBefore(first_seq),
    ...(await treeMembers(store, state, { shard, first_seq, last_seq }, ends, signer)),
    ...carried,
  }
  const hash = await requireHash(store, state, last_seq)
  const head = { type: 'head' as const, opening: sha256(canonical(opening)), ...range, last_seq, hash }
  return { opening, head: signStatement('head', head, signer, now) }
}

/** Our own come first, because the opening line has room for only so many. Each is also in the entry that took it. */
function signedCards(held: Held[], self: string): Pick<Opening, 'documents'> {
  const all = held
    .filter(({ document }) => document.type === 'cards')
    .sort((a, b) => Number(b.document.id === self) - Number(a.document.id === self))
    .map(({ document, at }) => ({ document, at: isoTime(at) }))
  const [documents] = inRuns(all, CARDS_BYTES, (each) => JSON.stringify(each).length)
  return documents ? { documents } : {}
}

async function hasVersion3Entry(store: StoreReader, span: Span, nextTurn: () => Promise<void>): Promise<boolean> {
  for (let seq = span.first_seq; seq <= span.last_seq; await nextTurn()) {
    const lines = await store.lines(seq, Math.min(span.last_seq, seq + ITEMS_PER_STEP - 1), PAGE_BYTES)
    const candidates = lines.filter((line) =>
      /"(type":"(terms|document|eras|restored|kept|fetched|streamed|call-)|in_queue"|operator":|(allow|refus)ed_by"|stampgate\.reply\.\w{64}\.)/.test(
        line,
      ),
    )
    if (candidates.some((line) => needsVersion3(JSON.parse(line) as Entry))) return true
    seq += Math.max(lines.length, 1)
  }
  return false
}

async function requireHash(store: StoreReader, state: ShardState, seq: number): Promise<string> {
  return (await hashAt(store, state, seq)) ?? Promise.reject(unreadable(seq))
}

export function unreadable(seq: number): Refusal {
  return new Refusal(
    'store-damaged',
    `Entry ${seq} of the ledger cannot be read: it has just been pruned, or is damaged. Export again, or export the periods on either side of it.`,
  )
}
