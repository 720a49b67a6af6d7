// What a store must answer, in the plainest way: maps in memory, and a scan for every question.
import { deadlineOf, holdsContent } from '../../src/store/records.js'
import { NEW_SHARD } from '../../src/store/state.js'

const put = (map, key, value) => (value === undefined ? map.delete(key) : map.set(key, value))
const inOrder = (map) => [...map].sort(([a], [b]) => a - b).map(([, value]) => value)
const among = (map, keys) => new Map(keys.flatMap((key) => (map?.has(key) ? [[key, map.get(key)]] : [])))
const within = (maps, key) => maps.get(key) ?? maps.set(key, new Map()).get(key)
const dueAt = (record, retentionMs) =>
  Math.min(deadlineOf(record), (record.doneAt ?? Number.POSITIVE_INFINITY) + retentionMs)

export class Model {
  shard = NEW_SHARD
  peers = new Map()
  #records = new Map()
  #contents = new Map()
  #feeds = new Map()
  #lines = []
  #terms = new Map()
  #consumers = new Map()
  #aliases = new Map()
  #notes = new Map()

  commit(given) {
    const changes = structuredClone(given)
    this.shard = changes.shard
    this.#lines.push(...changes.lines)
    const pairs = [
      [this.peers, changes.peers],
      [this.#records, changes.records],
      [this.#contents, changes.contents],
      [this.#terms, changes.termsLines],
      [this.#notes, changes.notes],
      ...[...changes.items].map(([peer, items]) => [within(this.#feeds, peer), items]),
      ...[...changes.consumers].map(([peer, own]) => [within(this.#consumers, peer), own]),
      ...changes.aliases.map(({ hub, alias, id }) => [within(this.#aliases, hub), [[alias, id]]]),
    ]
    for (const [map, entries] of pairs) for (const [key, value] of entries) put(map, key, value)
    for (const feed of this.#feeds.values())
      for (const { envelope, position } of feed.values()) if (!this.#records.has(envelope)) feed.delete(position)
  }

  snapshot() {
    return { shard: this.shard, peers: this.peers }
  }

  records(which) {
    if (Array.isArray(which)) return [...among(this.#records, which).values()]
    return inOrder(this.#records)
      .filter(({ id }) => id > which.after)
      .slice(0, which.most)
  }

  find({ messageIds = [], digests = [] }) {
    return inOrder(this.#records).filter((each) => messageIds.includes(each.messageId) || digests.includes(each.digest))
  }

  contents(ids) {
    return among(this.#contents, ids)
  }

  dueForErasure(now, retentionMs) {
    return inOrder(this.#records).filter((record) => holdsContent(record) && dueAt(record, retentionMs) <= now)
  }

  nextErasure(retentionMs) {
    return Math.min(...[...this.#records.values()].filter(holdsContent).map((record) => dueAt(record, retentionMs)))
  }

  items(peer, which) {
    if (Array.isArray(which)) return [...among(this.#feeds.get(peer), which).values()]
    return inOrder(within(this.#feeds, peer))
      .filter(({ position, state }) => position > which.after && state === (which.state ?? state))
      .slice(0, which.most)
  }

  itemsOf(envelopes) {
    return [...this.#feeds.values()].flatMap(inOrder).filter(({ envelope }) => envelopes.includes(envelope))
  }

  /** Only for lines above the floor. */
  lines(first, last) {
    return this.#lines.slice(first - 1, last)
  }

  termsBefore(seq) {
    return inOrder(this.#terms)
      .map((line) => JSON.parse(line))
      .findLast((entry) => entry.seq < seq)
  }

  consumers(peer, name) {
    return [...within(this.#consumers, peer).values()].filter((each) => each.name === (name ?? each.name))
  }

  aliases(hub, aliases) {
    return among(this.#aliases.get(hub), aliases)
  }

  note(name) {
    return this.#notes.get(name)
  }
}
