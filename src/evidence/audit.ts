// Checks one shard's export, line by line and in constant memory. What takes several ledgers is left to the caller.
import { sha256 } from '#primitives'
import { canonical, type JsonObject } from '../base/json.js'
import { attempt, Refusal } from '../base/refusal.js'
import type { Hop } from '../chain/chain.js'
import { parseWith } from '../chain/schema.js'
import type { Key, Trust } from '../chain/trust.js'
import { verifyChain } from '../chain/verify.js'
import { readTrail } from '../envelope/decode.js'
import type { Trail } from '../envelope/message.js'
import { loosensLabel } from '../sovereignty/policy.js'
import { labelFor, peerIn, releaseBarrier, type Terms } from '../terms/terms.js'
import { type Entry, type EntryOf, entrySchema, GENESIS, hashOfEntry } from './entry.js'
import { type Head, headSchema, type Opening, openingSchema } from './export.js'
import { checkStatement } from './statement.js'

/** A stamp of a revoked key that nothing in its own chain witnesses. */
export interface Unwitnessed {
  index: number
  key: Key
}

/** A chain in an entry, with where each stamp was made. */
export interface CheckedChain {
  trail: Trail
  locations: (string | undefined)[]
  unwitnessed: Unwitnessed[]
  /** Whether any of its keys is revoked, which makes the entry worth keeping as a witness. */
  hasRevoked: boolean
  /** For a release: who it went to, and where the terms say that they are. */
  to?: { id: string; location?: string }
  fault?: Refusal
}

export interface CheckedLine {
  authentic: boolean
  fault?: Refusal
  /** Worth knowing, and no failure of this ledger. */
  notice?: Refusal
  entry?: Entry
  /** One for each release, or the chain as it arrived if there is none. */
  chains: CheckedChain[]
}

export class LedgerAudit {
  opening?: Opening
  head?: Head
  /** Whether every line so far is what was written, so that what the ledger lacks was never in it. */
  intact = true
  headKeyRevoked = false
  /** The other gateways that its terms take envelopes from. */
  readonly senders = new Set<string>()
  #openingHash?: string
  #last?: { seq: number; hash: string; at: string }
  #terms?: { hash: string; terms?: Terms }

  constructor(private readonly trust: Trust) {}

  /** The signed head, if every line before it is intact too. */
  get soundHead(): Head | undefined {
    return this.intact ? this.head : undefined
  }

  open(value: JsonObject): CheckedLine {
    return this.#check((line) => {
      const opening = parseWith(openingSchema, value)
      this.opening = opening
      this.#openingHash = sha256(canonical(value))
      this.#last = { seq: opening.first_seq - 1, hash: opening.prev, at: '' }
      if (opening.terms) this.#adopt(opening.terms)
      if (opening.terms && hashOfEntry(value.terms as JsonObject) !== opening.terms.hash) throw altered()
      if (opening.since === undefined && (opening.first_seq !== 1 || opening.prev !== GENESIS))
        throw broken('The export claims to be whole, but does not start at the first entry.')
      return line
    })
  }

  /** Where the terms in force place a peer. */
  locationOf(peer: string): string | undefined {
    return this.#terms?.terms && peerIn(this.#terms.terms, peer)?.location
  }

  /** A line that could not be read. The next entry is not blamed for the hole that it leaves. */
  damaged(): void {
    this.intact = false
    this.#last = undefined
  }

  /** `signed` is how many stamps of `firstChainIn(value)` have been found to be signed. */
  entry(value: JsonObject, signed = 0): CheckedLine {
    return this.#check((line) => {
      const last = this.#last
      this.#last = undefined
      const entry = parseWith(entrySchema, value)
      this.#last = entry
      if (hashOfEntry(value) !== entry.hash) throw altered()
      line.entry = entry
      if (entry.type === 'terms') this.#adopt(entry)
      this.#judge(entry, line, signed)
      if (!this.opening && this.intact) throw noOpening()
      if (last && (entry.seq !== last.seq + 1 || entry.prev !== last.hash || entry.at < last.at))
        throw broken(
          `Entry ${entry.seq} stands where entry ${last.seq + 1} should, or is not chained to the one before: lines are missing, added or out of order.`,
        )
      return line
    })
  }

  close(value: JsonObject): CheckedLine {
    return this.#check((line) => {
      const head = parseWith(headSchema, value)
      const key = checkStatement('head', head, this.trust)
      const { opening } = this
      if (!opening) throw noOpening()
      const agrees = (['shard', 'since', 'until', 'first_seq'] as const).every((name) => head[name] === opening[name])
      if (head.opening !== this.#openingHash || head.by !== opening.gateway || !agrees || head.until > head.at)
        throw broken('The opening line is not the one that the head signs for.')
      if (this.#last && (head.last_seq !== this.#last.seq || head.hash !== this.#last.hash))
        throw broken(
          `The head signs for the entries up to ${head.last_seq}, and these, up to ${this.#last.seq}, are not those.`,
        )
      if (key.revokedAt !== undefined) {
        const revoked = new Refusal(
          'key-revoked',
          `The head is signed with revoked key ${key.id}. Ask ${head.by} for a new export.`,
        )
        if (Date.parse(head.at) >= key.revokedAt) throw revoked
        // Its stamps must then stand on other parties' evidence alone.
        this.headKeyRevoked = true
        line.notice = revoked
      }
      this.head = head
      return line
    })
  }

  /** A refusal that `step` throws is damage to the ledger itself. One that it sets is about what the ledger records. */
  #check(step: (line: CheckedLine) => CheckedLine): CheckedLine {
    const line: CheckedLine = { authentic: true, chains: [] }
    const fault = attempt(() => step(line))
    if (!(fault instanceof Refusal)) return line
    this.intact = false
    return { ...line, authentic: false, fault }
  }

  #adopt(entry: EntryOf<'terms'>): void {
    this.#terms = entry
    for (const { from } of entry.terms.routes) if (peerIn(entry.terms, from)?.gateway) this.senders.add(from)
  }

  #judge(entry: Entry, line: CheckedLine, signed: number): void {
    const unreadable = attempt(() => {
      if (entry.type === 'admitted' || entry.type === 'restamped') this.#judgeAdmission(entry, line, signed)
      else if (entry.type === 'refused') this.#judgeRefusal(entry, line)
      else if (entry.type === 'receipt') this.#judgeReceipt(entry)
    })
    if (unreadable instanceof Refusal) Object.assign(line, { authentic: false, fault: unreadable })
  }

  #judgeAdmission(entry: EntryOf<'admitted' | 'restamped'>, line: CheckedLine, signed: number): void {
    const arrived = entry.signed_by.length
    if (entry.terms !== this.#terms?.hash) {
      // Said once, and not again for each entry that follows under the same terms.
      this.#terms = { hash: entry.terms }
      line.fault = new Refusal(
        'terms-missing',
        'The terms that this was decided under are not in the export. Ask for a new export.',
      )
    }
    for (const release of entry.releases.length > 0 ? entry.releases : [undefined]) {
      const trail = readTrail(entry, release ? [...entry.signed_by, release.stamp] : entry.signed_by)
      const chain = this.#verify(trail, line, line.chains.length === 0 ? signed : line.authentic ? arrived : 0)
      const terms = this.#terms.terms
      if (release)
        chain.to = { id: release.to, location: trail.hops[arrived]?.toLocation ?? this.locationOf(release.to) }
      chain.fault ??= this.#misattributed(entry, chain) ?? (terms && againstTerms(terms, entry, chain))
      line.fault ??= chain.fault
    }
  }

  /** The gateway did right to refuse, but a genuine chain that had been abroad is still news to an auditor. */
  #judgeRefusal(entry: EntryOf<'refused'>, line: CheckedLine): void {
    const { format, digest, header, signed_by } = entry
    if (!format || !digest || !signed_by) return
    const { fault } = this.#verify(readTrail({ format, digest, header }, signed_by), line, 0)
    if (!line.authentic) line.fault = fault
    else if (fault?.code === 'residency-violation')
      line.notice = new Refusal(
        'refused-abroad',
        `Refused on arrival, but it had been outside its residency already. ${fault.message}`,
      )
  }

  #judgeReceipt({ receipt, at }: EntryOf<'receipt'>): void {
    const { revokedAt, id } = checkStatement('receipt', receipt, this.trust)
    if (this.opening && receipt.from !== this.opening.gateway)
      throw new Refusal(
        'receipt-invalid',
        `The receipt was given to ${receipt.from}, not to this gateway. Ask how it came here.`,
      )
    if (revokedAt !== undefined && Date.parse(at) >= revokedAt)
      throw new Refusal(
        'key-revoked',
        `The receipt uses key ${id}, and was recorded after that was revoked. Ask ${receipt.by} to confirm it.`,
      )
  }

  #verify(trail: Trail, line: CheckedLine, alreadySigned: number): CheckedChain {
    const unwitnessed: Unwitnessed[] = []
    const verdict = verifyChain(trail, this.trust, {
      alreadySigned,
      isWitnessedElsewhere: (key, index) => unwitnessed.push({ index, key }) > 0,
    })
    const locations = trail.hops.map((hop, index) => hop.location ?? verdict.keys[index]?.location)
    const hasRevoked = verdict.keys.some((key) => key?.revokedAt !== undefined)
    const chain = { trail, locations, unwitnessed, hasRevoked, fault: verdict.fault }
    line.authentic &&= verdict.authentic
    line.chains.push(chain)
    return chain
  }

  /** The stamps must tell the same story as the entry that holds them. */
  #misattributed(entry: EntryOf<'admitted' | 'restamped'>, { trail, to }: CheckedChain): Refusal | undefined {
    const gateway = this.opening?.gateway
    const stamp = entry.signed_by.length
    const [received, ours] = [trail.hops[stamp - 1], trail.hops[stamp]]
    if (!received || (received.to !== undefined && received.identity !== entry.from))
      return new Refusal(
        'wrong-sender',
        `The entry says that ${entry.from} sent it, and the stamps do not. Ask the gateway why.`,
      )
    if (gateway && ((received.to ?? gateway) !== gateway || (ours?.identity ?? gateway) !== gateway))
      return new Refusal('wrong-recipient', `The stamps do not show ${gateway} holding it. Ask the gateway why.`)
    if (ours?.to !== undefined && ours.to !== to?.id)
      return new Refusal(
        'wrong-recipient',
        `The entry says that it went to ${to?.id}, and the stamp says ${ours.to}. Ask the gateway why.`,
        { stamp },
      )
    return undefined
  }
}

/** The chain of an admission's first release, so that its signatures can be checked ahead. `value` may be anything. */
export function firstChainIn(value: JsonObject): Trail | undefined {
  const { type, format, signed_by, releases } = value
  const stamp: unknown = Array.isArray(releases) ? releases[0]?.stamp : undefined
  if (type !== 'admitted' || format !== 'stamped' || !Array.isArray(signed_by) || !stamp) return undefined
  const trail = attempt(() => readTrail(value as EntryOf<'admitted'>, [...signed_by, stamp]))
  return trail instanceof Refusal ? undefined : trail
}

/** Decides a release again, as the gateway should have. */
function againstTerms(
  terms: Terms,
  entry: EntryOf<'admitted' | 'restamped'>,
  { trail, to }: CheckedChain,
): Refusal | undefined {
  if (!to) return undefined
  const { format, topic, policy, hops, ttlSeconds } = trail
  const stamp = hops.length - 1
  const at = Math.max(Date.parse(entry.at), (hops[stamp] as Hop).at)
  const sender = peerIn(terms, entry.from)
  const label = entry.type === 'admitted' && sender ? labelFor(sender, topic) : undefined
  const barrier =
    releaseBarrier(terms, { from: entry.from, origin: (hops[0] as Hop).identity, format, topic, policy }, to.id, at) ??
    (label && loosensLabel(policy, ttlSeconds, label))
  if (barrier)
    return new Refusal(
      barrier.code,
      `Released to ${to.id} against the terms of that day. ${barrier.message.split('. ')[0]}.`,
      { stamp },
    )
  const agreed = peerIn(terms, to.id)?.location
  if (to.location === agreed) return undefined
  return new Refusal(
    'location-mismatch',
    `The stamp places ${to.id} in ${to.location}, and the terms of that day in ${agreed}.`,
    { stamp },
  )
}

function altered(): Refusal {
  return new Refusal(
    'entry-altered',
    'The entry does not match its hash: it was changed after it was written. Get the original export.',
  )
}

function broken(problem: string): Refusal {
  return new Refusal('ledger-broken', `${problem} Get the original export.`)
}

function noOpening(): Refusal {
  return broken("The export's opening line is missing, so its start has been cut off.")
}
