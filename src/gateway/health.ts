// Tracks each peer's health: the state of its links, its last contact, and the drift of its clock.

import { ensure } from '../base/collections.js'
import { Refusal, reasonOf } from '../base/refusal.js'
import { SKEW_MS } from '../base/time.js'
import { withNetworkAdvice } from '../client/http.js'
import type { Setup } from '../config/setup.js'
import { GREETING_MS } from '../evidence/greeting.js'
import type { Runtime } from './runtime.js'

/** Unless the runtime hibernates, a contact that changes nothing else is stored only this often. */
const SAVE_MS = 600_000

/** The last outcome of a link's sink on one shard, or of its connection. */
export interface LinkObservation {
  via: string
  at: number
  /** Absent while the link is up. */
  error?: string
  /** Since when it has been up, or down. */
  since: number
  /** Whether this is about an open connection. Such an observation holds until the next one, and never goes stale. */
  lasting?: boolean
  /** Nothing is sent before this time, as the peer asked. */
  holdUntil?: number
  /** Since when every failure may have been caused by the envelope that was sent. */
  suspectSince?: number
}

interface Outage {
  holdUntil?: number
  isSuspect?: boolean
}

export interface Seen {
  /** Keyed by `sideOf`: the shard's number for a sink, or `inlet` for a connection, and then the link's `via`. */
  links: Record<string, LinkObservation>
  contactAt?: number
  /** When the peer last made a request, and when it last had a socket. */
  calledAt?: number
  subscribedAt?: number
  /** The peer has promised its next greeting within this many milliseconds. */
  callsEvery?: number
  /** A key that it has signed with, and that is not on its card here. */
  strangeKey?: string
  /** When `strangeKey` was last set or cleared. */
  keySeenAt?: number
  /** The peer's clock minus ours, in milliseconds. */
  drift?: number
}

export interface HealthOptions extends Pick<Runtime, 'clock' | 'log' | 'hibernates'> {
  /** A partner's clock has been seen to read `time`. */
  sawTime(partner: string, time: number, signed: boolean): void
  setup(): Setup
  /** A store that cannot be written must not stop a link, so this never fails. */
  save(seen: Record<string, Seen>): void
}

export class Health {
  readonly #seen: Map<string, Seen>
  #savedAt: number

  constructor(
    stored: Record<string, Seen>,
    private readonly options: HealthOptions,
  ) {
    this.#seen = new Map(Object.entries(structuredClone(stored)))
    this.#savedAt = Math.max(0, ...[...this.#seen.values()].map(({ contactAt = 0 }) => contactAt))
    // An earlier process's observations are out of date, except for a `Retry-After`. After hibernation, only those
    // about connections are.
    for (const { links } of this.#seen.values())
      for (const [side, { lasting, holdUntil }] of Object.entries(links))
        if (lasting || !(options.hibernates || holdUntil)) delete links[side]
  }

  get all(): Record<string, Seen> {
    return structuredClone(Object.fromEntries(this.#seen))
  }

  of(peer: string): PeerHealth {
    return new PeerHealth(peer, this.#seenOf(peer), this.options, (isNew) => this.#changed(isNew))
  }

  /** Merges in what another replica has seen more recently. Observations of links are not shared between replicas. */
  learn(theirs: Record<string, Seen>): void {
    for (const [peer, { links: _, strangeKey, keySeenAt = 0, ...contact }] of Object.entries(theirs)) {
      const ours = this.#seenOf(peer)
      if (keySeenAt > (ours.keySeenAt ?? 0)) Object.assign(ours, { strangeKey, keySeenAt })
      if ((contact.contactAt ?? 0) > (ours.contactAt ?? 0)) Object.assign(ours, contact)
    }
  }

  /**
   * Moves future times back to now. A time that was noted while the clock was ahead would otherwise count as recent for
   * too long.
   */
  dateNoLaterThanNow(): void {
    const now = this.options.clock.now()
    for (const seen of this.#seen.values()) {
      for (const time of ['contactAt', 'calledAt', 'subscribedAt', 'keySeenAt'] as const)
        seen[time] &&= Math.min(seen[time], now)
      for (const [side, observation] of Object.entries(seen.links))
        if (observation.at > now && !observation.lasting) delete seen.links[side]
    }
  }

  save(): void {
    this.#savedAt = this.options.clock.now()
    this.options.save(this.all)
  }

  #seenOf(peer: string): Seen {
    return ensure(this.#seen, peer, () => ({ links: {} }))
  }

  #changed(isNew: boolean): void {
    const { clock, hibernates } = this.options
    if (isNew || Math.abs(clock.now() - this.#savedAt) > (hibernates ? GREETING_MS / 4 : SAVE_MS)) this.save()
  }
}

export class PeerHealth {
  constructor(
    private readonly peer: string,
    private readonly seen: Seen,
    private readonly options: HealthOptions,
    private readonly changed: (isNew: boolean) => void,
  ) {}

  observation(via: string, shard?: number): LinkObservation | undefined {
    return this.seen.links[sideOf(via, shard)]
  }

  /** Give `shard` for a sink. Without it, this is about a connection that stays open. */
  up(via: string, shard?: number): void {
    this.seen.contactAt = this.options.clock.now()
    this.#observe(via, shard, {})
  }

  /** `failure` must hold none of the peer's own text. */
  down(via: string, failure: unknown, shard?: number, outage: Outage = {}): void {
    const error = `${failure instanceof Refusal ? failure.code : 'unreachable'}: ${withNetworkAdvice(reasonOf(failure))}`
    this.#observe(via, shard, { error, ...outage })
  }

  /** The link has been removed, or replaced by one to somewhere else. */
  forget(via: string): void {
    for (const [side, observation] of Object.entries(this.seen.links))
      if (observation.via === via) delete this.seen.links[side]
  }

  /**
   * The peer has made an authenticated request. `signedAt` is the time in its JWT, and `callsEvery` is how soon it
   * promises to greet again.
   */
  called(signedAt?: number, callsEvery?: number): void {
    const { seen } = this
    const isNew = seen.calledAt === undefined || (callsEvery ?? seen.callsEvery) !== seen.callsEvery
    seen.contactAt = seen.calledAt = this.options.clock.now()
    seen.callsEvery = callsEvery ?? seen.callsEvery
    this.#sawJwt(signedAt)
    this.changed(isNew)
  }

  /** One of its sockets had a frame this long ago. Frames are too frequent to be stored. */
  heard(agoMs = 0): void {
    const [now, { contactAt = 0 }] = [this.options.clock.now(), this.seen]
    // A time in the future is from a clock that has since been set back.
    this.seen.contactAt = Math.max(contactAt > now ? 0 : contactAt, Math.floor(now - agoMs))
  }

  /** One of its sockets has closed, which is no contact if the peer has gone silent. */
  unsubscribed(): void {
    this.seen.subscribedAt = this.options.clock.now()
    this.changed(false)
  }

  /** The peer has opened a socket. */
  subscribed(signedAt?: number): void {
    this.#sawJwt(signedAt)
    const isNew = this.seen.subscribedAt === undefined
    this.seen.contactAt = this.seen.subscribedAt = this.options.clock.now()
    this.changed(isNew)
  }

  /** The peer's clock read `theirs` at some moment between `from` and now, by our clock. */
  sawClock(theirs: number, signed: boolean, from: number = this.options.clock.now()): void {
    if (Number.isNaN(theirs)) return
    this.seen.drift = theirs - Math.min(Math.max(theirs, from), this.options.clock.now())
    if (this.#isPartner) this.options.sawTime(this.peer, theirs, signed)
  }

  /** The partner has answered a greeting with a statement, signed by a key on its card. */
  greeted(): void {
    const isNew = this.seen.strangeKey !== undefined
    Object.assign(this.seen, { strangeKey: undefined, keySeenAt: this.options.clock.now() })
    this.changed(isNew)
  }

  /** Notes the key of a statement or a receipt, and throws if it is not on the card. */
  signedWith(keyId: string): void {
    if (this.options.setup().trust.key(this.peer, keyId)) return
    const isNew = this.seen.strangeKey !== keyId
    Object.assign(this.seen, { strangeKey: keyId, keySeenAt: this.options.clock.now() })
    this.changed(isNew)
    this.checkCard()
  }

  /** Throws if the peer has signed with a key that is not on its card, since that key's location is unknown. */
  checkCard(): void {
    const { strangeKey } = this.seen
    if (strangeKey === undefined || this.options.setup().trust.key(this.peer, strangeKey)) return
    throw new Refusal('unknown-key', notOnCard(this.peer, strangeKey), { retryAfter: 0 })
  }

  /** A JWT may be minutes old, so it can confirm that our clock is roughly right, but cannot measure drift. */
  #sawJwt(signedAt?: number): void {
    const { clock, sawTime } = this.options
    if (signedAt !== undefined && this.#isPartner && Math.abs(signedAt - clock.now()) <= SKEW_MS)
      sawTime(this.peer, signedAt, true)
  }

  get #isPartner(): boolean {
    return this.options.setup().peers.get(this.peer)?.gateway ?? false
  }

  #observe(via: string, shard: number | undefined, { error, holdUntil, isSuspect }: Outage & { error?: string }): void {
    const { clock, log } = this.options
    const before = this.observation(via, shard)
    const at = clock.now()
    const since = before && Boolean(before.error) === Boolean(error) ? Math.min(before.since, at) : at
    const suspectSince = isSuspect ? (before?.suspectSince ?? at) : undefined
    this.seen.links[sideOf(via, shard)] = {
      via,
      at,
      error,
      since,
      lasting: shard === undefined,
      holdUntil,
      suspectSince,
    }
    // Some errors contain a time. A change in the digits alone does not make an error new.
    const isNew = !before || before.error?.replace(/\d/g, '') !== error?.replace(/\d/g, '')
    if (isNew) log(error ? 'warn' : 'info', error ? 'link-down' : 'link-up', { peer: this.peer, via, error })
    this.changed(isNew || holdUntil !== undefined || suspectSince !== before?.suspectSince)
  }
}

export function notOnCard(peer: string, keyId: string): string {
  return `${peer} signs with key ${keyId}, which is not on its card here, so its place is not confirmed and nothing is sent. Unless its root signs that key, take its new card with \`stampgate peer update FILE\`.`
}

function sideOf(via: string, shard?: number): string {
  return `${shard ?? 'inlet'} ${via}`
}
