// Moves the data of a version 1 store into the current tables. Each step is one transaction that also deletes what it
// moved. So the upgrade can be interrupted anywhere, needs little space, and leaves no second copy of content.

import { sha256 } from '#primitives'
import { inRuns } from '../../base/collections.js'
import { canonical } from '../../base/json.js'
import { readTrail } from '../../envelope/decode.js'
import { FORMATS } from '../../envelope/formats.js'
import type { Entry, LedgerPosition } from '../../evidence/entry.js'
import { NEVER } from '../../sovereignty/policy.js'
import { pairsOf } from '../lookup.js'
import { type DecisionRecord, type EnvelopeRecord, type FeedItem, PARKED_BOUND_MS } from '../records.js'
import { addTo, NEW_PEER, NEW_SHARD, noteSignedFor, type PeerState, type ShardState } from '../state.js'
import { Changes } from '../store.js'
import { addLeaf } from '../tree.js'
import type { Driver } from './driver.js'
import { readFact, writeFact } from './facts.js'
import { needsUpgrade } from './schema.js'
import { Tables } from './tables.js'

const STEP = { rows: 500, bytes: 4 * 1_048_576 }

/** Version 1's counters by peer, under their present names. It counted stored bytes in whole pages. */
const COUNTERS = ['tail', 'delivered', 'expired', 'dropped'] as const

interface OldEnvelope
  extends Pick<EnvelopeRecord, 'id' | 'digest' | 'origin' | 'signer' | 'format' | 'topic' | 'size'> {
  message_id: string
  fingerprint: string | null
  policy: string
  arrivals: string
  done_at: number | null
  erased_at: number | null
  body: string | null
}

interface OldItem
  extends Pick<FeedItem, 'peer' | 'position' | 'tag' | 'envelope' | 'entry' | 'sender' | 'state' | 'signature'> {
  queued_at: number
  replay: number
  code: string | null
  settled_at: number | null
  evidence: number | null
  retry_at: number | null
  key_id: string
  to_location: string
  stamps: string | null
}

/**
 * Yields after each step, with the rows moved so far and the total to move. `aliveAt` is when the store was last used.
 */
export function* upgrade(driver: Driver, now: number, aliveAt?: number): Generator<{ done: number; total: number }> {
  if (!needsUpgrade(driver)) return
  const tables = new Tables(driver, () => undefined)
  if (!readFact(driver, 'shard')) driver.transaction(() => tables.write(startingState(driver, tables, now, aliveAt)))
  const count = 'SELECT (SELECT count(*) FROM envelopes) + (SELECT count(*) FROM ledger) AS total'
  const total = driver.first<{ total: number }>(count)?.total ?? 0
  let done = 0
  for (const move of [moveEnvelopes, moveLedger]) {
    for (let moved = 1; moved > 0; done += moved) {
      driver.transaction(() => {
        const changes = new Changes(readFact(driver, 'shard') as ShardState, now)
        moved = move(driver, tables, changes)
        tables.keys.insert([...changes.records.values()].flatMap((record) => pairsOf(record as DecisionRecord)))
        tables.write(changes)
      })
      if (moved > 0) yield { done: done + moved, total }
    }
  }
  driver.transaction(() => {
    for (const table of ['contents', 'feeds', 'envelopes', 'refusals', 'ledger', 'counters'])
      driver.run(`DROP TABLE ${table}`)
    for (const fact of ['links', 'pruned']) writeFact(driver, fact, undefined)
  })
  driver.scrub()
}

function startingState(driver: Driver, tables: Tables, now: number, aliveAt?: number): Changes {
  const floor = readFact<LedgerPosition>(driver, 'pruned') ?? NEW_SHARD.floor
  const last = driver.first<{ at: number; line: string }>('SELECT at, line FROM ledger ORDER BY seq DESC LIMIT 1')
  const entry = last && (JSON.parse(last.line) as Entry)
  const head = entry ? { seq: entry.seq, at: last.at, hash: entry.hash } : floor
  const termsEntry = tables.ledger.termsBefore(head.seq + 1)
  const terms = termsEntry && { entry: termsEntry.hash, content: sha256(canonical(termsEntry.terms)) }
  const changes = new Changes({ ...NEW_SHARD, head, floor, terms, aliveAt, decisions: {} }, now)
  for (const { name, value } of driver.all<{ name: string; value: number }>('SELECT name, value FROM counters')) {
    const [kind, subject] = [name.slice(0, name.indexOf(' ')), name.slice(name.indexOf(' ') + 1)]
    const counter = COUNTERS.find((each) => each === kind)
    if (kind === 'decision') changes.shard.decisions[subject] = value
    else if (counter) peerIn(driver, changes, subject)[counter] = value
  }
  tables.keys.markWritten(head.seq)
  return changes
}

/** How many rows fit in one step, and the id of the last. `query` selects the `id` and `bytes` of the first rows. */
function nextStep(driver: Driver, query: string): { count: number; through: number } {
  const rows = driver.all<{ id: number; bytes: number }>(query, STEP.rows)
  const [step = []] = inRuns(rows, STEP.bytes, ({ bytes }) => bytes)
  return { count: step.length, through: step.at(-1)?.id ?? 0 }
}

function moveEnvelopes(driver: Driver, _tables: Tables, changes: Changes): number {
  const sizes = `SELECT id, size + 1024 * (SELECT count(*) FROM feeds WHERE envelope = envelopes.id) AS bytes
    FROM envelopes ORDER BY id LIMIT ?`
  const { count, through } = nextStep(driver, sizes)
  const select = 'SELECT envelopes.*, body FROM envelopes LEFT JOIN contents USING (id) WHERE id <= ?'
  for (const old of driver.all<OldEnvelope>(select, through)) {
    const record = unlessDamaged(() => recordOf(old))
    if (!record) continue
    changes.records.set(old.id, record)
    const { body } = old
    if (body && unlessDamaged(() => matchesDigest(body, record)))
      changes.contents.set(old.id, { body, chain: '', fingerprint: old.fingerprint ?? undefined })
    peerIn(driver, changes, record.arrivals[0].from).storedBytes += record.size
    for (const { from } of record.arrivals) peerIn(driver, changes, from).received++
  }
  const items = 'SELECT * FROM feeds INDEXED BY feeds_by_envelope WHERE envelope <= ? ORDER BY envelope, rowid'
  for (const old of driver.all<OldItem>(items, through)) addItem(driver, changes, itemOf(old))
  driver.run('DELETE FROM feeds WHERE envelope <= ?', through)
  for (const table of ['contents', 'envelopes']) driver.run(`DELETE FROM ${table} WHERE id <= ?`, through)
  return count
}

/**
 * Version 1 has no checksums. A value that cannot be parsed is left out, and its items are parked when they are read.
 */
function unlessDamaged<T>(read: () => T): T | undefined {
  try {
    return read()
  } catch {
    return undefined
  }
}

function matchesDigest(body: string, { format, digest }: EnvelopeRecord): boolean {
  return FORMATS[format].hasDigest(JSON.parse(body), digest)
}

function addItem(driver: Driver, changes: Changes, item: FeedItem): void {
  const { peer, state, code = '' } = item
  const record = changes.records.get(item.envelope) as EnvelopeRecord | undefined
  changes.putItem(item)
  if (record && state === 'delivered') record.delivered = true
  if (state === 'delivered') noteSignedFor(peerIn(driver, changes, peer), item)
  if (state !== 'queued' && state !== 'parked') return
  const counts = peerIn(driver, changes, peer)
  if (state === 'queued') counts.queued++
  else addTo(counts.parked, code, 1)
  if (item.retry) addTo(counts.retrying, code, 1)
  if (!record) return
  record[state]++
  addTo(counts.waitingBytes, item.sender, record.size)
  if (state === 'parked' && record.policy.expires_at === NEVER) record.parkedUntil = changes.at + PARKED_BOUND_MS
}

function moveLedger(driver: Driver, tables: Tables, changes: Changes): number {
  const sizes = 'SELECT seq AS id, length(line) AS bytes FROM ledger ORDER BY seq LIMIT ?'
  const { count, through } = nextStep(driver, sizes)
  const select = `SELECT seq, line, seq IN (SELECT seq FROM refusals WHERE seq <= ?2) AS refused
    FROM ledger WHERE seq > ?1 AND seq <= ?2 ORDER BY seq`
  const rows = driver.all<{ seq: number; line: string; refused: number }>(select, changes.shard.floor.seq, through)
  for (const { seq: id, line } of rows.filter(({ refused }) => refused)) {
    const trail = unlessDamaged(() => readTrail(JSON.parse(line), []))
    if (!trail) continue
    const { messageId, digest, policy } = trail
    changes.records.set(id, { status: 'refused', id, messageId, digest, policy })
  }
  // A line that has lost its hash to damage must still take its place in the tree.
  for (const { seq, line } of rows)
    addLeaf(changes, { seq, hash: /^"([0-9a-f]{64})"}$/.exec(line.slice(-67))?.[1] ?? sha256(line) })
  tables.ledger.write(
    rows[0]?.seq ?? 0,
    rows.map(({ line }) => line),
  )
  for (const table of ['ledger', 'refusals']) driver.run(`DELETE FROM ${table} WHERE seq <= ?`, through)
  return count
}

function peerIn(driver: Driver, changes: Changes, id: string): PeerState {
  const peer = changes.peers.get(id) ?? readFact<PeerState>(driver, `peer ${id}`) ?? structuredClone(NEW_PEER)
  changes.peers.set(id, peer)
  return peer
}

function recordOf(old: OldEnvelope): EnvelopeRecord {
  const { id, digest, origin, signer, format, topic, size } = old
  return {
    status: 'accepted',
    id,
    messageId: old.message_id,
    digest,
    policy: JSON.parse(old.policy),
    origin,
    signer,
    format,
    topic,
    arrivals: JSON.parse(old.arrivals),
    size,
    queued: 0,
    parked: 0,
    doneAt: old.done_at ?? undefined,
    erasedAt: old.erased_at ?? undefined,
  }
}

/** Version 1 kept the whole chain with each item. Our stamp is the last in the chain, and no stamp contains a brace. */
function itemOf(old: OldItem): FeedItem {
  const { peer, position, tag, envelope, sender, entry, state, signature, stamps } = old
  const ours = stamps?.lastIndexOf('{') ?? 0
  const member = (name: string): string => new RegExp(`"${name}":"([^"]*)`).exec(stamps?.slice(ours) ?? '')?.[1] ?? ''
  return {
    peer,
    position,
    tag,
    envelope,
    sender,
    entry,
    evidence: old.evidence ?? undefined,
    state,
    queuedAt: old.queued_at,
    settledAt: old.settled_at ?? undefined,
    code: old.code ?? undefined,
    retry: (state === 'parked' && old.retry_at !== null) || undefined,
    replay: old.replay === 1 || undefined,
    keyId: old.key_id,
    toLocation: old.to_location,
    signature,
    stamp:
      stamps === null ? undefined : { at: Date.parse(member('at')) || old.queued_at, location: member('location') },
    chain: stamps?.slice(0, ours - 1),
  }
}
