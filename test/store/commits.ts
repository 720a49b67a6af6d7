// Commits as a gateway would make them.

import { sha256 } from '#primitives'
import { NEVER } from '../../src/sovereignty/policy.js'
import { NEW_PEER } from '../../src/store/state.js'
import { Changes } from '../../src/store/store.js'
import { addLeaf } from '../../src/store/tree.js'

export const digestOf = (id) => sha256(`digest ${id}`)
export const contentOf = (id, text = '') => ({ body: JSON.stringify({ id, text }), chain: `{"stamp":${id}}` })

export class Commit extends Changes {
  #before

  /** The commit that follows this snapshot. */
  constructor(snapshot, at = 1000) {
    super({ ...snapshot.shard, version: snapshot.shard.version + 1, aliveAt: at }, at)
    this.#before = snapshot
  }

  /** Adds a ledger line, and returns its number. */
  entry(type = 'delivered', text = '') {
    const seq = this.shard.head.seq + 1
    const line = JSON.stringify({ type, seq, text })
    this.shard.head = { seq, at: this.at, hash: sha256(line) }
    this.lines.push(line)
    addLeaf(this, this.shard.head, type === 'restored')
    if (type === 'terms') this.termsLines.set(seq, line)
    return seq
  }

  refuse(members = {}) {
    const id = this.entry('refused')
    const policy = { classification: 'internal', residency: 'EU', model_class: 'none', expires_at: NEVER }
    const { expires_at = NEVER, ...rest } = members
    const record = { status: 'refused', id, messageId: `m-${id}`, digest: digestOf(id), ...rest }
    return this.record({ ...record, policy: { ...policy, expires_at } })
  }

  /** An envelope with its content, queued for each of `to`. */
  admit({ to = [], text, ...members } = {}) {
    const { id, ...decided } = this.refuse(members)
    this.contents.set(id, contentOf(id, text))
    for (const peer of to) this.queue(peer, id)
    const arrivals = [{ from: 'acme.hub', path: 'acme.hub', entry: id, withheld: [] }]
    const names = { origin: 'acme.hub', signer: 'acme.gateway', format: 'stamped', topic: 'trades' }
    return this.record({ id, ...names, arrivals, size: 100, queued: 1, parked: 0, ...decided, status: 'accepted' })
  }

  queue(peer, envelope) {
    const state = this.peers.get(peer) ?? this.#before.peers.get(peer) ?? NEW_PEER
    const position = state.tail + 1
    this.peers.set(peer, { ...state, tail: position })
    const stamp = {
      keyId: 'key',
      toLocation: 'DE',
      signature: `signature ${position}`,
      stamp: { at: this.at, location: 'DE' },
    }
    const place = { peer, position, tag: `tag ${envelope}`, envelope, entry: envelope }
    return this.item({ ...place, sender: 'acme.hub', state: 'queued', queuedAt: this.at, ...stamp })
  }

  erase(record) {
    this.contents.set(record.id, undefined)
    return this.record({ ...record, size: 0, erasedAt: this.at })
  }

  record(record) {
    this.records.set(record.id, record)
    return record
  }

  item(item) {
    this.putItem(item)
    return item
  }

  name(peer, name, offset) {
    this.putConsumer(peer, name, offset === undefined ? undefined : { name, offset, sent: [{ from: 0, to: offset }] })
  }

  pruneThrough(seq) {
    this.shard.floor = { seq, at: this.at, hash: sha256(String(seq)) }
    this.dropLinesThrough = seq
  }
}

/** Commits what `edit` adds, and returns what it returns. */
export async function write(store, edit, at) {
  const commit = new Commit(await store.snapshot(), at)
  const value = edit(commit)
  await store.commit(commit)
  return value
}
