// What only several entries, or several organisations' ledgers, can show.

import { Refusal } from '../../base/refusal.js'
import { isoTime } from '../../base/time.js'
import { isInside } from '../../sovereignty/places.js'
import { loosensParent, type Policy } from '../../sovereignty/policy.js'
import type { Casebook, Step } from './casebook.js'
import { BEGINNING, type Coverage } from './coverage.js'
import type { Finding, Subject } from './finding.js'

/** What became of a release. `confirmed` has the recipient's signature; `delivered` only the sender's word. */
export type Outcome = 'confirmed' | 'delivered' | 'pending' | 'parked' | 'withheld' | 'expired' | 'saved'

const INDEXES = {
  entries: ['hash'],
  arrivals: ['digest'],
  releases: ['arrival', 'signature'],
  answers: ['signature'],
  outcomes: ['digest'],
  replaced: ['signature'],
  sightings: ['signature'],
}

const ARRIVAL = 'a.id AS arrival, a.part, a.line, a.gateway, a.digest, a.message_id, a.topic, a.policy, a.trail'
const covered = (gateway: string, at: string, also = ''): string =>
  `EXISTS (SELECT 1 FROM coverage c WHERE c.gateway = ${gateway} AND c.since <= ${at} AND ${at} < c.until ${also})`
const admittedBy = (gateway: string, digest: string, also = ''): string =>
  `EXISTS (SELECT 1 FROM arrivals x WHERE x.digest = ${digest} AND +x.gateway = ${gateway} AND +x.kind = 'admitted' ${also})`

interface Located {
  part: number
  line: number
}

export interface ArrivalRow extends Located {
  arrival: number
  gateway: string
  digest: string
  message_id: string
  topic: string
  policy: string
  trail: string
}

export function* reconcile(book: Casebook, coverage: Coverage[]): Generator<Finding> {
  prepare(book, coverage)
  for (const { gateway, missingShards } of coverage) {
    if (missingShards.length === 0) continue
    const message = `The export of ${gateway} lacks shard ${missingShards.join(', ')}, so some topics are not in it. Ask for the whole export.`
    yield { kind: 'reconciliation', authentic: true, fault: new Refusal('shard-missing', message) }
  }
  yield* forks(book)
  dropOverlaps(book)
  decideOutcomes(book)
  yield* rewrites(book)
  yield* unadmitted(book)
  yield* unrecorded(book)
  yield* unreleased(book)
  yield* receivedAbroad(book)
  yield* loosenedDerivatives(book)
  yield* unwitnessed(book)
  yield* undelivered(book)
  yield* expiredFromBefore(book)
}

function subjectOf({ digest, message_id, topic, policy, trail }: ArrivalRow): Subject {
  const hops = (JSON.parse(trail) as Step[]).map(([identity, location, at]) => ({ identity, location, at }))
  return { digest, messageId: message_id, topic, policy: JSON.parse(policy) as Policy, hops }
}

function prepare(book: Casebook, coverage: Coverage[]): void {
  book.sql.run('CREATE TABLE coverage (gateway, since INT, until INT)')
  book.sql.run('CREATE TABLE parts (id INTEGER PRIMARY KEY, gateway, shard INT, sound INT)')
  for (const { gateway, spans } of coverage)
    for (const [since, until] of spans) book.insert('coverage', { gateway, since, until })
  for (const [id, { ledger }] of book.parts.entries()) {
    if (!ledger?.opening) continue
    const { gateway, shard, first_seq, prev } = ledger.opening
    const sound = Number(ledger.soundHead !== undefined && !ledger.headKeyRevoked)
    book.insert('parts', { id, gateway, shard, sound })
    // A receipt given early in the range may name the entry just before it.
    book.insert('entries', { part: id, seq: first_seq - 1, hash: prev })
  }
  for (const [table, names] of Object.entries(INDEXES)) for (const name of names) book.index(table, name)
}

function hasOverlaps({ sql }: Casebook): boolean {
  return sql.all('SELECT 1 FROM parts GROUP BY gateway, shard HAVING count(*) > 1').length > 0
}

/** Two exports of one ledger that disagree on an entry. */
function* forks(book: Casebook): Generator<Finding> {
  const query = `SELECT gateway, min(seq) AS seq FROM (
    SELECT gateway, seq FROM entries e JOIN parts p ON p.id = e.part GROUP BY gateway, shard, seq HAVING min(hash) != max(hash)) GROUP BY gateway`
  for (const { gateway, seq } of hasOverlaps(book) ? book.sql.all<{ gateway: string; seq: number }>(query) : []) {
    const message = `Two exports of ${gateway} differ from entry ${seq} on: its ledger was rewritten or restored. Ask it why.`
    yield { kind: 'reconciliation', authentic: false, fault: new Refusal('ledger-rewritten', message) }
  }
}

/** An entry that is in two exports counts once. */
function dropOverlaps(book: Casebook): void {
  if (!hasOverlaps(book)) return
  book.sql.run("DELETE FROM arrivals WHERE hash != '' AND id NOT IN (SELECT min(id) FROM arrivals GROUP BY hash)")
  book.sql.run('DELETE FROM releases WHERE arrival NOT IN (SELECT id FROM arrivals)')
  book.sql.run('DELETE FROM refusals WHERE rowid NOT IN (SELECT min(rowid) FROM refusals GROUP BY hash, code)')
}

function decideOutcomes({ sql }: Casebook): void {
  const ofRelease = 'FROM outcomes o WHERE o.digest = a.digest AND +o.gateway = a.gateway AND +o.peer = releases.peer'
  sql.run(`UPDATE releases SET (outcome, code) = (SELECT CASE
      WHEN EXISTS (SELECT 1 FROM answers w WHERE w.signature = releases.signature AND +w.issuer = releases.peer AND +w.status != 'refused')
        OR ${admittedBy('releases.peer', 'a.digest', 'AND +x.last_signature = releases.signature')} THEN 'confirmed'
      WHEN releases.signature IN (SELECT signature FROM replaced) THEN 'replaced'
      ELSE coalesce((SELECT outcome ${ofRelease} ORDER BY outcome = 'delivered' DESC, outcome = 'expired' DESC, o.rowid DESC), 'pending') END,
      coalesce(releases.code, (SELECT o.code ${ofRelease} AND o.code IS NOT NULL ORDER BY o.rowid DESC))
    FROM arrivals a WHERE a.id = releases.arrival) WHERE outcome IS NULL`)
}

/** A receipt names its issuer's ledger head, which must still be in that ledger. */
function* rewrites(book: Casebook): Generator<Finding> {
  const query = `SELECT r.rowid AS id, * FROM receipts r WHERE ${covered('r.issuer', 'r.at')} AND NOT EXISTS (
    SELECT 1 FROM entries e JOIN parts p ON p.id = e.part WHERE e.hash = r.ledger_head AND +p.gateway = r.issuer)`
  for (const row of book.each<Located & { issuer: string; at: number }>(query, 'r.rowid'))
    yield failure(
      book,
      row,
      'ledger-rewritten',
      `On ${isoTime(row.at)} ${row.issuer} signed for a ledger head that its export does not hold: its ledger was rewritten or restored since. Ask it why.`,
    )
}

/** The first admission of a duplicate may be of any age, so only a ledger that is whole must hold it. */
function* unadmitted(book: Casebook): Generator<Finding> {
  const query = `SELECT w.rowid AS id, * FROM answers w WHERE (
    status = 'accepted' AND ${covered('w.issuer', 'w.at')} AND NOT ${admittedBy('w.issuer', 'w.digest', 'AND +x.last_signature = w.signature')}
    OR status = 'duplicate' AND ${covered('w.issuer', 'w.at', `AND c.since = ${BEGINNING}`)} AND NOT ${admittedBy('w.issuer', 'w.digest')})`
  for (const row of book.each<Located & { issuer: string; digest: string }>(query, 'w.rowid')) {
    const [sent] = book.sql.all<ArrivalRow>(`SELECT ${ARRIVAL} FROM arrivals a WHERE digest = ? LIMIT 1`, row.digest)
    const message = `${row.issuer} gave a receipt for an envelope that its ledger does not admit. Ask it what became of ${row.digest}.`
    yield { ...failure(book, row, 'receipt-unadmitted', message), about: sent && subjectOf(sent) }
  }
}

/** A gateway's stamp in someone's hands, or a receipt for one, with no release in that gateway's ledger. */
function* unrecorded(book: Casebook): Generator<Finding> {
  const noRelease = (signature: string): string =>
    `NOT EXISTS (SELECT 1 FROM releases r WHERE r.signature = ${signature} AND +r.outcome != 'saved')`
  const stamps = `SELECT a.id, a.last_signer, ${ARRIVAL} FROM arrivals a
    WHERE hops > 1 AND NOT failed AND ${covered('a.last_signer', 'a.last_at')} AND ${noRelease('a.last_signature')}`
  for (const row of book.each<ArrivalRow & { last_signer: string }>(stamps, 'a.id'))
    yield failure(
      book,
      row,
      'release-unrecorded',
      `${row.last_signer} signed this hop, and its ledger does not record it. Ask it why.`,
    )
  const answers = `SELECT w.rowid AS id, * FROM answers w WHERE status != 'refused'
    AND ${covered('w.gateway', 'w.at', `AND c.since = ${BEGINNING}`)} AND ${noRelease('w.signature')}`
  for (const row of book.each<Located & { gateway: string; digest: string }>(answers, 'w.rowid'))
    yield failure(
      book,
      row,
      'release-unrecorded',
      `${row.gateway} holds a receipt for ${row.digest}, and no release of it. Ask it why.`,
    )
}

/** A delivery to someone whom the ledger never released it to. The release must be there if the first admission is. */
function* unreleased(book: Casebook): Generator<Finding> {
  const query = `SELECT o.rowid AS id, * FROM outcomes o WHERE +outcome = 'delivered' AND NOT EXISTS (
      SELECT 1 FROM arrivals a JOIN releases r ON r.arrival = a.id
      WHERE a.digest = o.digest AND +a.gateway = o.gateway AND +r.peer = o.peer AND +r.signature IS NOT NULL)
    AND (${covered('o.gateway', 'o.at', `AND c.since = ${BEGINNING}`)} OR ${admittedBy('o.gateway', 'o.digest', 'AND x.code IS NULL')})`
  for (const row of book.each<Located & { gateway: string; peer: string; digest: string }>(query, 'o.rowid'))
    yield failure(
      book,
      row,
      'release-unrecorded',
      `${row.gateway} delivered ${row.digest} to ${row.peer}, and records no release to it. Ask it why.`,
    )
}

/** A stamp says where its recipient was meant to be. The receipt says where it was. */
function* receivedAbroad(book: Casebook): Generator<Finding> {
  const query = `SELECT w.rowid AS id, w.issuer, w.location, r.id AS release, ${ARRIVAL}
    FROM answers w CROSS JOIN releases r ON r.signature = w.signature CROSS JOIN arrivals a ON a.id = r.arrival
    WHERE +r.location != w.location`
  for (const row of book.each<ArrivalRow & { issuer: string; location: string; release: number }>(query, 'w.rowid')) {
    const { residency } = JSON.parse(row.policy) as Policy
    if (isInside(row.location, residency)) continue
    book.sql.run('UPDATE releases SET location = ? WHERE id = ?', row.location, row.release)
    yield failure(
      book,
      row,
      'residency-violation',
      `${row.issuer} signed for it in ${row.location}, outside the residency ${residency}.`,
    )
  }
}

function* loosenedDerivatives(book: Casebook): Generator<Finding> {
  const query = `SELECT a.id, ${ARRIVAL}, (SELECT policy FROM arrivals p WHERE p.digest = a.parent) AS parent_policy
    FROM arrivals a WHERE parent IS NOT NULL AND kind != 'refused' AND NOT failed`
  for (const row of book.each<ArrivalRow & { parent_policy: string | null }>(query, 'a.id')) {
    const loosened =
      row.parent_policy && loosensParent(JSON.parse(row.policy) as Policy, JSON.parse(row.parent_policy) as Policy)
    if (loosened) yield failure(book, row, loosened.code, `This derivative's ${loosened.message}`)
  }
}

/** A revoked key's stamp stands if another party's receipt or ledger had it before the revocation. */
function* unwitnessed(book: Casebook): Generator<Finding> {
  const query = `SELECT k.rowid AS id, k.stamp, k.key_id, ${ARRIVAL},
      k.signer = a.gateway AND a.at < k.revoked_at AND (SELECT sound FROM parts WHERE id = a.part) AS own_word,
      EXISTS (SELECT 1 FROM answers w WHERE w.signature = k.cover AND +w.status != 'refused') AS receipted,
      (SELECT outcome FROM releases r WHERE r.signature = k.cover) AS outcome
    FROM claims k JOIN arrivals a ON a.id = k.arrival
    WHERE NOT EXISTS (SELECT 1 FROM answers w WHERE w.signature = k.cover AND +w.issuer != k.signer AND +w.at < k.revoked_at)
      AND NOT EXISTS (SELECT 1 FROM sightings s JOIN parts p ON p.id = s.part
        WHERE s.signature = k.signature AND +s.witness != k.signer AND +s.at < k.revoked_at AND p.sound)`
  type Row = ArrivalRow & { stamp: number; key_id: string; own_word: number; receipted: number; outcome: string | null }
  for (const row of book.each<Row>(query, 'k.rowid')) {
    const problem = `Stamp ${row.stamp} uses revoked key ${row.key_id}, and no other party's receipt or ledger has it before the revocation.`
    // The gateway has signed for it again with a good key, and nobody else was asked to rely on it.
    if (!row.own_word || row.receipted || row.outcome === 'confirmed')
      yield failure(book, row, 'key-revoked', `${problem} Add their export, if there is one.`, row.stamp)
    else if (row.outcome === 'delivered')
      yield notice(book, row, 'own-word', `${problem} It stands on the gateway's own word.`)
  }
}

function* undelivered(book: Casebook): Generator<Finding> {
  const query = `SELECT r.id, r.peer, r.outcome, r.code, ${ARRIVAL} FROM releases r JOIN arrivals a ON a.id = r.arrival
    WHERE +r.outcome IN ('pending', 'parked', 'expired')`
  for (const row of book.each<ArrivalRow & { peer: string; outcome: Outcome; code: string | null }>(query, 'r.id')) {
    const state = {
      pending: 'has no receipt yet',
      parked: 'is parked after a refusal there',
      expired: 'expired undelivered',
    }
    yield notice(
      book,
      row,
      row.outcome,
      `It was released to ${row.peer}, and ${state[row.outcome as keyof typeof state]}${row.code ? ` (${row.code})` : ''}.`,
    )
  }
}

/** Otherwise a loss across the edge of two periods would show in neither. */
function* expiredFromBefore(book: Casebook): Generator<Finding> {
  const query = `SELECT o.rowid AS id, * FROM outcomes o WHERE +outcome = 'expired' AND NOT ${admittedBy('o.gateway', 'o.digest')}`
  for (const row of book.each<Located & { peer: string; digest: string }>(query, 'o.rowid'))
    yield notice(
      book,
      row,
      'expired-earlier',
      `${row.digest} was released to ${row.peer} before this export begins, and expired undelivered.`,
    )
}

function failure(book: Casebook, row: Located | ArrivalRow, code: string, message: string, stamp?: number): Finding {
  if ('arrival' in row)
    book.sql.run(
      'UPDATE releases SET failed = 1, code = coalesce(code, ?) WHERE arrival = ? AND signature IS NOT NULL',
      code,
      row.arrival,
    )
  return {
    ...locate(book, row),
    authentic: code === 'policy-loosened' || code === 'residency-violation',
    fault: new Refusal(code, message, { stamp }),
  }
}

function notice(book: Casebook, row: Located | ArrivalRow, code: string, message: string): Finding {
  return { ...locate(book, row), authentic: true, notice: new Refusal(code, message) }
}

function locate(book: Casebook, row: Located | ArrivalRow): Omit<Finding, 'authentic'> {
  return {
    kind: 'reconciliation',
    file: book.parts[row.part]?.file,
    line: row.line,
    about: 'trail' in row ? subjectOf(row) : undefined,
  }
}
