// Adds thousands of envelopes to the Node store of 0.1.0, row for row as that release writes them. They are really
// signed and chained, so the ledger still passes an audit.
import Database from 'libsql'
import { sha256 } from '#primitives'
import { canonical } from '../../src/base/json.js'
import { openStamped } from '../../src/envelope/stamped/signing.js'
import { createEnvelope } from '../../src/index.js'
import { unsaltedHashes } from './data-folder.js'
import { range } from './environment.js'
import { stamped } from './parties.js'

const FROM = { id: 'acme.hub', location: 'DE' }
const TO = { id: 'acme.late', location: 'DE' }
const BLOCK = 100

/** In the payload of each envelope that is added. */
export const GROWN_MARK = 'MORE-CONTENT'

const keyOf = (hash) => Number.parseInt(hash.slice(0, 12), 16)
const footprint = (size) => 489 + Math.ceil((size + 32) / 4092) * 4092

class OldTables {
  constructor(file) {
    this.database = new Database(file)
    this.database.exec('PRAGMA secure_delete = ON; BEGIN')
    this.head = JSON.parse(this.#value('SELECT line FROM ledger ORDER BY seq DESC'))
    this.terms = JSON.parse(this.#value('SELECT line FROM terms ORDER BY seq DESC')).hash
    this.at = Date.parse(this.head.at) + 1
    this.position = this.#value(`SELECT value FROM counters WHERE name = 'tail ${TO.id}'`)
  }

  #statements = new Map()

  #value(query) {
    return this.database.prepare(query).raw().all()[0][0]
  }

  run(query, ...values) {
    if (!this.#statements.has(query)) this.#statements.set(query, this.database.prepare(query))
    this.#statements.get(query).run(values)
  }

  insert(table, row) {
    const names = Object.keys(row)
    this.run(`INSERT INTO ${table} (${names}) VALUES (${names.map(() => '?')})`, ...Object.values(row))
  }

  count(name, amount) {
    this.run(
      'INSERT INTO counters VALUES (?, ?) ON CONFLICT DO UPDATE SET value = value + excluded.value',
      name,
      amount,
    )
  }

  append(fields) {
    const entry = { ...fields, seq: this.head.seq + 1, prev: this.head.hash, at: new Date(this.at).toISOString() }
    const text = canonical(entry)
    this.head = { ...entry, hash: sha256(text) }
    this.insert('ledger', { seq: entry.seq, at: this.at, line: `${text.slice(0, -1)},"hash":"${this.head.hash}"}` })
    return this.head
  }
}

function admit(tables, self, sovereignty, id) {
  const { at } = tables
  const meta = { message_id: id, published_at_ns: `${at}000000` }
  const sent = createEnvelope({ topic: 'late.grown', payload: GROWN_MARK.repeat(20), sovereignty, meta })
  const released = stamped(stamped(sent, self, self, { at, vouched: FROM }), self, TO, { at })
  const { signed_by: stamps, ...content } = released
  const { digest, headerText, policy } = openStamped(released)
  const { seq, hash } = tables.append({
    type: 'admitted',
    terms: tables.terms,
    from: FROM.id,
    withheld: [],
    format: 'stamped',
    digest,
    header: JSON.parse(headerText),
    signed_by: [stamps[0]],
    releases: [{ to: TO.id, stamp: stamps[1] }],
  })
  const body = JSON.stringify(content)
  const [fingerprint] = unsaltedHashes(sent)
  tables.insert('envelopes', {
    id: seq,
    id_key: keyOf(sha256(id)),
    digest_key: keyOf(digest),
    message_id: id,
    origin: FROM.id,
    signer: self.id,
    digest,
    fingerprint,
    format: 'stamped',
    topic: sent.meta.topic,
    policy: JSON.stringify(policy),
    expires_at: policy.expires_at,
    arrivals: JSON.stringify([{ from: FROM.id, path: FROM.id, entry: seq, withheld: [] }]),
    charged_to: FROM.id,
    size: body.length,
  })
  const stored = footprint(body.length)
  tables.run('INSERT INTO contents VALUES (?, zeroblob(?), ?)', seq, stored - body.length - 24, body)
  tables.insert('feeds', {
    peer: TO.id,
    position: ++tables.position,
    tag: hash.slice(0, 10),
    envelope: seq,
    entry: seq,
    sender: FROM.id,
    queued_at: at,
    state: 'queued',
    key_id: self.keyId,
    to_location: TO.location,
    signature: stamps[1].signature,
    stamps: stamps.map((each) => canonical(each)).join(','),
  })
  for (const name of ['decision accepted', `tail ${TO.id}`]) tables.count(name, 1)
  tables.count(`stored ${FROM.id}`, stored)
  return { id, seq, digest, fingerprint, stored, sent, released, state: 'queued' }
}

function deliver(tables, block) {
  const { seq } = tables.append({
    type: 'delivered',
    to: TO.id,
    via: 'socket',
    digests: block.map(({ digest }) => digest),
  })
  for (const each of block) {
    const set = "state = 'delivered', settled_at = ?, evidence = ?"
    tables.run(`UPDATE feeds SET ${set} WHERE envelope = ?`, tables.at, seq, each.seq)
    tables.run('UPDATE envelopes SET done_at = ? WHERE id = ?', tables.at, each.seq)
    each.state = 'delivered'
  }
  tables.count(`delivered ${TO.id}`, block.length)
}

function erase(tables, block) {
  tables.append({
    type: 'erased',
    envelopes: block.map(({ digest }) => ({ digest, reason: 'retention', undelivered: [] })),
  })
  for (const each of block) {
    tables.run('DELETE FROM contents WHERE id = ?', each.seq)
    tables.run('UPDATE envelopes SET size = 0, erased_at = ? WHERE id = ?', tables.at, each.seq)
    tables.run('UPDATE feeds SET stamps = NULL WHERE envelope = ?', each.seq)
    tables.count(`stored ${FROM.id}`, -each.stored)
    each.state = 'erased'
  }
}

/** Adds blocks for acme.late that are in turn queued, delivered and erased. Returns their envelopes and ledger lines. */
export function growOldStore({ gateway, policy }, count) {
  const tables = new OldTables(gateway.folder.storeFile(0))
  const first = tables.head.seq + 1
  const envelopes = range(count / BLOCK).flatMap((number) => {
    const block = range(BLOCK, number * BLOCK).map((index) => admit(tables, gateway.self, policy, `grown-${index}`))
    if (number % 3 > 0) deliver(tables, block)
    if (number % 3 > 1) erase(tables, block)
    return block
  })
  const lines = tables.database.prepare('SELECT line FROM ledger WHERE seq >= ?').raw().all([first]).flat()
  tables.database.exec('COMMIT')
  tables.database.close()
  return { envelopes, lines }
}
