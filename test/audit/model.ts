// A small model of a gateway, which writes real ledgers at any times that a test likes.
import { sha256 } from '#primitives'
import { canonical } from '../../src/base/json.js'
import { isoTime, SKEW_MS } from '../../src/base/time.js'
import { generateKey } from '../../src/chain/signer.js'
import { openStamped } from '../../src/envelope/stamped/signing.js'
import { chainEntry, GENESIS, needsWitness, trailTexts } from '../../src/evidence/entry.js'
import { cosignatureOn, writeNote } from '../../src/evidence/note.js'
import { signStatement } from '../../src/evidence/statement.js'
import { isInside } from '../../src/sovereignty/places.js'
import { destinations, peerIn, releaseBarrier } from '../../src/terms/terms.js'
import { stamped, unsigned } from '../support/parties.js'
import { ModelTree } from './model-tree.js'

export const [SECOND, MINUTE, HOUR, DAY] = [1000, 60_000, 3_600_000, 86_400_000]
export const START = Date.parse('2026-03-01T00:00:00Z')

export class World {
  now = START
  gateways = []
  published = 0

  gateway(name, location, options) {
    this.gateways.push(new ModelGateway(this, name, location, options))
    return this.gateways.at(-1)
  }

  /** Lets time pass. Each gateway erases what falls due, when it does. */
  pass(ms) {
    const end = this.now + ms
    while (this.now < end) {
      const due = this.gateways.map((gateway) => gateway.nextErasure() - gateway.skew)
      this.now = Math.max(this.now + 1, Math.min(end, ...due))
      for (const gateway of this.gateways) gateway.eraseDue()
    }
  }

  /** Every gateway's whole ledger, a moment from now. */
  exports() {
    this.pass(SECOND)
    return this.gateways.map((gateway) => gateway.export())
  }
}

/** acme.hub (DE) → acme.gateway (DE) → globex.gateway (FR) → globex.hub (FR). */
export function twoOrganisations({ acme: first, globex: second } = {}) {
  const world = new World()
  const [acme, globex] = [world.gateway('acme', 'DE', first), world.gateway('globex', 'FR', second)]
  acme.link(globex)
  world.pass(HOUR)
  /** Sends one envelope all the way. */
  const relay = (policy) => {
    const digest = acme.publish(policy)
    acme.push(globex)
    globex.deliver(globex.hub)
    world.pass(SECOND)
    return digest
  }
  return { world, acme, globex, relay, parties: world.gateways }
}

/** One envelope has gone from acme through globex to initech, and no hub has had it. */
export function sentThroughThree() {
  const { world, acme, globex, parties } = twoOrganisations()
  const initech = world.gateway('initech', 'NL')
  globex.link(initech)
  initech.learn(acme)
  globex.route(acme.id, initech.id)
  const digest = acme.publish()
  acme.push(globex)
  globex.push(initech)
  return { world, acme, globex, initech, parties, digest }
}

class ModelGateway {
  entries = []
  pruned = 0
  /** What it knows of each envelope, by digest, and one row for each release. */
  held = new Map()
  queue = []
  /** The partners' keys that it has heard of, and whether it knows them to be revoked. */
  known = new Map()
  secrets = []
  erases = true
  /** Of its exports. Release 0.1.0 wrote 1, and kept no tree. */
  version = 2
  treeBegins = 1
  /** The last entries of its exports so far, and for each partner the last checkpoint that it cosigned. */
  ends = []
  cosigned = new Map()

  constructor(world, name, location, { skew = 0, retention = 7 * DAY, edge } = {}) {
    Object.assign(this, { world, skew, id: `${name}.gateway`, hub: `${name}.hub` })
    this.card = { id: this.id, keys: [], vouches_for: [`${name}.*`] }
    this.terms = { peers: [], routes: [], retention_seconds: retention / 1000, edge_residency: edge, cards_sha256: '' }
    this.addKey(location, START - DAY)
    this.place(this.hub, location)
  }

  get now() {
    return Math.max(this.world.now + this.skew, this.last.at)
  }

  get last() {
    const entry = this.entries.at(-1)
    return entry ? { seq: entry.seq, hash: entry.hash, at: Date.parse(entry.at) } : { seq: 0, at: 0, hash: GENESIS }
  }

  get signer() {
    return this.secrets.findLast(({ key }) => !key.revoked_at && Date.parse(key.not_before) <= this.now)
  }

  write(type, fields, texts, at = this.now) {
    this.entries.push(JSON.parse(chainEntry(this.last, at, type, fields, texts).line))
  }

  change(edit) {
    // Terms are indexed once, so they are replaced and never edited.
    const terms = structuredClone(this.terms)
    edit(terms)
    this.terms = terms
    this.write('terms', { terms: this.terms })
    this.termsHash = this.last.hash
  }

  /** Adds a peer, or moves one. */
  place(id, location, gateway = false) {
    this.change(({ peers }) => {
      const known = peers.find((peer) => peer.id === id)
      if (known) known.location = location
      else peers.push({ id, location, clearance: 'restricted', model: 'none', gateway, labels: [] })
    })
  }

  route(from, to) {
    this.change(({ routes }) => routes.push({ from, to, topics: ['>'], origins: ['*'] }))
  }

  link(receiver) {
    this.learn(receiver)
    receiver.learn(this)
    this.route(this.hub, receiver.id)
    receiver.route(this.id, receiver.hub)
  }

  /** Takes a partner's card, and places it somewhere that holds all its live keys. */
  learn(partner) {
    for (const { keyId, key } of partner.secrets) this.known.set(keyId, Boolean(key.revoked_at))
    const isLive = ({ revoked_at, not_after }) => !revoked_at && !(Date.parse(not_after) <= this.now)
    const places = partner.card.keys.filter(isLive).map(({ location }) => location)
    const holdsAll = (place) => places.every((each) => isInside(each, place))
    this.place(partner.id, [places[0], 'EU', 'any'].find(holdsAll), true)
  }

  addKey(location, at) {
    const secret = generateKey()
    const key = { public_key: secret.publicKey, location, not_before: isoTime(at) }
    this.card.keys.push(key)
    this.secrets.push({ ...secret, id: this.id, location, key })
  }

  rotate(location = this.signer.location, delay = 0) {
    const end = isoTime(this.now + delay + SKEW_MS)
    for (const key of this.card.keys) if (!(key.not_after <= end)) key.not_after = end
    this.addKey(location, this.now + delay)
  }

  revoke() {
    this.world.pass(1)
    const { key, location } = this.signer
    key.revoked_at = isoTime(this.now)
    this.addKey(location, this.now)
  }

  resetClock(skew) {
    this.skew = skew
    this.write('clock-reset', { confirmed_by: this.id }, undefined, this.world.now + skew)
  }

  /** Returns the digest. */
  publish(policy, id = `m-${++this.world.published}`) {
    const meta = { message_id: id, published_at_ns: `${this.now}000000` }
    const envelope = this.vouch(unsigned('hello', { ...policy, meta }))
    return this.admit(envelope, this.hub).digest
  }

  vouch(envelope, location = peerIn(this.terms, this.hub).location) {
    const vouched = { id: this.hub, location }
    return stamped({ ...envelope, signed_by: undefined }, this.signer, this.signer, { at: this.now, vouched })
  }

  /** Returns the receipt's entry. */
  admit(envelope, from) {
    const message = openStamped(envelope)
    const { digest, hops, policy, topic, format } = message
    const answer = (status, code) => ({ index: 0, status, code, digest, last_signature: hops.at(-1).signature })
    const refuse = (code, texts, withheld) => {
      this.write('refused', { from, code, size: 100, withheld }, texts)
      return answer('refused', code)
    }
    const foreign = hops.filter(({ identity, stampedBy }) => (stampedBy ?? identity) !== this.id)
    if (foreign.some(({ keyId }) => !this.known.has(keyId))) return refuse('unknown-key')
    if (foreign.some(({ keyId }) => this.known.get(keyId))) return refuse('key-revoked')
    if (this.held.has(digest)) return answer('duplicate')
    if (hops.some(({ at }) => at > this.now + SKEW_MS)) return refuse('clock-skew', trailTexts(message))
    if (!isInside(this.signer.location, policy.residency)) return refuse('residency-violation', trailTexts(message))

    const routing = { from, origin: hops[0].identity, format, topic, policy }
    const routed = destinations(this.terms, routing).filter((to) => !hops.some(({ identity }) => identity === to))
    const barriers = routed.map((peer) => ({ peer, code: releaseBarrier(this.terms, routing, peer, this.now)?.code }))
    const withheld = barriers.filter(({ code }) => code)
    if (withheld.length === routed.length) return refuse(withheld[0]?.code ?? 'no-route', trailTexts(message), withheld)

    const rows = barriers.flatMap(({ peer, code }) => (code ? [] : { to: peer, digest, routing, state: 'queued' }))
    const releases = rows.map((row) => this.stamp(row, envelope))
    this.write('admitted', { terms: this.termsHash, from, withheld }, trailTexts(message, releases))
    this.queue.push(...rows)
    this.held.set(digest, { expiresAt: policy.expires_at })
    return answer('accepted')
  }

  stamp(row, arrived) {
    row.envelope = stamped(arrived, this.signer, peerIn(this.terms, row.to), { at: this.now })
    return { to: row.to, stamp: canonical(row.envelope.signed_by.at(-1)) }
  }

  /** The rows that may go to a peer now. On the way it withholds and restamps, as a reader of a feed does. */
  feed(to, states = ['queued']) {
    return this.queue.filter((row) => {
      if (row.to !== to || !states.includes(row.state) || this.held.get(row.digest).erased) return false
      const [origin, ours] = [row.envelope.signed_by[0], row.envelope.signed_by.at(-1)]
      const isRevoked = ({ key_id }) => this.secrets.some(({ keyId, key }) => keyId === key_id && key.revoked_at)
      const isStale = isRevoked(ours) || ours.to_location !== peerIn(this.terms, to).location
      const cannotStamp = isStale && !isInside(this.signer.location, row.routing.policy.residency)
      const code = releaseBarrier(this.terms, row.routing, to, this.now)?.code ?? (cannotStamp && 'residency-violation')
      if (code && code !== 'expired' && row.state === 'queued') this.settle(row, 'withheld', { code })
      if (code || !isStale) return !code

      const arrived = { ...row.envelope, signed_by: row.envelope.signed_by.slice(0, -1) }
      const again = isRevoked(origin) ? this.vouch(arrived, origin.location) : arrived
      const fields = { terms: this.termsHash, from: row.routing.from, replaces: ours.signature }
      this.write('restamped', fields, trailTexts(openStamped(again), [this.stamp(row, again)]))
      return true
    })
  }

  /** With `answered` false, the receipts are lost on the way back. */
  push(receiver, { answered = true } = {}) {
    for (const row of this.feed(receiver.id)) {
      const entry = receiver.admit(row.envelope, this.id)
      const body = { from: this.id, ledger_head: receiver.last.hash, entries: [entry] }
      const receipt = signStatement('receipt', body, receiver.signer, receiver.now)
      if (!answered || this.known.get(receipt.key_id) !== false) continue
      this.write('receipt', { receipt })
      if (entry.status === 'refused') this.settle(row, 'parked', { code: entry.code })
      else this.moveTo(row, 'delivered')
    }
  }

  deliver(hub) {
    for (const row of this.feed(hub)) this.settle(row, 'delivered', { via: 'socket' })
  }

  /** `states` with `delivered` makes it a replay. */
  redrive(to, states = ['parked', 'withheld']) {
    for (const row of this.rowsFor(to, states)) this.settle(row, 'redriven', {}, 'queued')
  }

  discard(to) {
    for (const row of this.rowsFor(to, ['queued', 'parked', 'withheld'])) this.settle(row, 'discarded')
  }

  rowsFor(to, states) {
    return this.queue.filter((row) => row.to === to && states.includes(row.state) && !this.held.get(row.digest).erased)
  }

  settle(row, type, fields = {}, state = type) {
    this.write(type, { to: row.to, digests: [row.digest], ...fields })
    this.moveTo(row, state)
  }

  moveTo(row, state) {
    row.state = state
    row.arrived ||= state === 'delivered'
    this.held.get(row.digest).doneAt = this.waitingFor(row.digest).length > 0 ? undefined : this.now
  }

  waitingFor(digest) {
    return this.queue.filter((row) => row.digest === digest && !['delivered', 'discarded'].includes(row.state))
  }

  dueAt({ expiresAt, doneAt = Number.POSITIVE_INFINITY, erased }) {
    if (erased || !this.erases) return Number.POSITIVE_INFINITY
    return Math.min(expiresAt, doneAt + this.terms.retention_seconds * 1000)
  }

  nextErasure() {
    return Math.min(...[...this.held.values()].map((copy) => this.dueAt(copy)))
  }

  eraseDue() {
    for (const [digest, copy] of this.held) {
      if (this.dueAt(copy) > this.now) continue
      copy.erased = true
      const undelivered = this.waitingFor(digest).flatMap(({ to, arrived }) => (arrived ? [] : to))
      const reason = copy.expiresAt <= this.now ? 'expiry' : 'retention'
      this.write('erased', { envelopes: [{ digest, reason, undelivered }] })
    }
  }

  /** Of its ledger to the last entry that is not about witnessing. */
  checkpoint() {
    const { seq } = this.entries.findLast(({ type }) => needsWitness(type))
    const tree = new ModelTree(this, seq)
    return tree.checkpoint(tree.sizeAt(seq))
  }

  /** Cosigns a partner's checkpoint, and both record that. Returns it with the cosignature. */
  witness(log) {
    const [held, shown] = [this.cosigned.get(log.id), log.checkpoint()]
    if (held && held.origin !== shown.origin) {
      const finding = shown.first > 1 ? 'restored' : 'replaced'
      this.write('diverged', { peer: log.id, finding, held: writeNote(held), shown: writeNote(shown) })
    }
    shown.signatures.push(cosignatureOn(shown.text, this.id, this.signer, this.now))
    this.cosigned.set(log.id, shown)
    this.write('cosigned', { log: log.id, checkpoint: writeNote(shown) })
    log.write('witnessed', { by: this.id, checkpoint: writeNote(shown) })
    return shown
  }

  backup() {
    const { entries, pruned, held, queue, terms, termsHash, ends, cosigned } = this
    return { at: this.now, store: structuredClone({ entries, pruned, held, queue, terms, termsHash, ends, cosigned }) }
  }

  /** With `isReadable` false the present store is gone, and cannot say where it ended. */
  restore(backup, { isReadable = true } = {}) {
    const [{ seq, hash }, { terms }] = [this.last, this]
    this.putBack(backup)
    const lost = isReadable ? { through_seq: seq, through_hash: hash } : undefined
    this.write('restored', { backup_at: isoTime(backup.at), kept_through: this.last.seq, lost })
    // The settings are no part of the store.
    if (canonical(terms) !== canonical(this.terms)) this.change((old) => Object.assign(old, terms))
    this.eraseDue()
  }

  putBack({ store }) {
    Object.assign(this, structuredClone(store))
  }

  /** Records what a partner had signed for and now lacks, and queues again what is still held. */
  resendTo(receiver) {
    const isLost = ({ to, state, digest }) => to === receiver.id && state === 'delivered' && !receiver.held.has(digest)
    for (const row of this.queue.filter(isLost)) {
      this.write('lost', { to: row.to, digests: [row.digest] })
      if (this.held.get(row.digest).erased) continue
      row.arrived = false
      this.settle(row, 'redriven', {}, 'queued')
    }
  }

  /** Returns the export that is then the only record of what was dropped. */
  prune() {
    const archive = this.export()
    this.pruned = this.entries.length
    this.write('pruned', { through_seq: this.last.seq, through_hash: this.last.hash })
    return archive
  }

  export(period = {}) {
    const dates = this.entries.map(({ at }, index) => {
      const resets = this.entries.slice(index).filter(({ type }) => type === 'clock-reset')
      return Math.min(Date.parse(at), ...resets.map((reset) => Date.parse(reset.at)))
    })
    const countBefore = (time) => Math.max(this.pruned, dates.filter((date) => date < time).length)
    const skipped = countBefore(period.since)
    const inPeriod = period.until === undefined ? dates.length : Math.max(skipped, countBefore(period.until))
    const through = inPeriod + Number(this.entries[inPeriod]?.type === 'restored')
    const since = this.pruned > 0 ? Math.max(period.since ?? 0, dates[this.pruned - 1] + 1) : period.since
    const until = Math.min(period.until ?? this.now, this.now)
    const hashAt = (seq) => this.entries[seq - 1]?.hash ?? GENESIS

    const range = {
      shard: 0,
      since: since && isoTime(Math.min(since, until)),
      until: isoTime(until),
      first_seq: skipped + 1,
    }
    const terms = this.entries.slice(0, skipped).findLast(({ type }) => type === 'terms')
    const { id: gateway, version, treeBegins } = this
    const opening = { type: 'export', version, gateway, shards: 1, ...range, prev: hashAt(skipped), terms }
    if (version > 1 && skipped >= treeBegins) opening.tree = new ModelTree(this, skipped).through(skipped)
    if (version > 1 && through >= treeBegins) {
      this.ends = [...this.ends, through].slice(-32)
      Object.assign(opening, new ModelTree(this, through).tiedTo(this.ends))
    }
    const head = {
      type: 'head',
      opening: sha256(canonical(opening)),
      ...range,
      last_seq: through,
      hash: hashAt(through),
    }
    const records = [
      opening,
      ...this.entries.slice(skipped, through),
      signStatement('head', head, this.signer, this.now),
    ]
    return JSON.parse(JSON.stringify(records))
  }
}
