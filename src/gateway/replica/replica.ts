// This process as one of several replicas on one database. Once a second it "meets" the others: it writes its own
// report to the cluster store and reads theirs. Replicas never connect to each other.

import type { Clock } from '../../base/clock.js'
import { latest } from '../../base/latest.js'
import { Refusal } from '../../base/refusal.js'
import { revocationsOf } from '../../chain/revocations.js'
import type { Setup } from '../../config/setup.js'
import { type ClusterStore, LEASE_MS, type Report, type Signal, type View } from '../../store/cluster.js'
import type { AgreedClock } from '../clock/agreed-clock.js'
import type { Cluster, ClusterStatus, Presence } from '../cluster.js'
import type { Log } from '../log.js'
import { statusOf } from './status.js'

const MEET_EVERY_MS = 1000

/** Nothing is admitted or sent while the view is older than this, as it is after the process has been frozen. */
const MAX_VIEW_AGE_MS = 3000

/** A leader stops this long before its lease ends, so that it has stopped before the next leader starts. */
const LEASE_MARGIN_MS = 1000

/**
 * Replicas load changed settings a moment apart. A replica with a problem for longer gives up its sockets and lease.
 */
const GRACE_MS = 2000

const UNANSWERED = {
  code: 'store-unavailable',
  message: 'The replica is still waiting for its store, or is recovering it.',
}

/** What a runtime supplies to make a host a replica. */
export interface Replication {
  cluster: ClusterStore
  /** The view of the cluster at startup. */
  view: View<Presence>
  id: string
  /** Must be the machine's real clock, because leases expire in the database's time. */
  clock: Clock
  /**
   * Called when the view has revoked keys that the setup still trusts. It must reload the setup with those revocations.
   */
  reload(): void
}

export interface ReplicaOptions extends Replication {
  log: Log
  agreedClock?: AgreedClock
  setup(): Setup
  presence(): Presence
  /** What `/readyz` would fail with. It may wait for a meeting, so no meeting may wait for it. */
  obstacle(): Promise<Refusal | undefined>
  /** Runs after every meeting, even a failed one, and when the lease ends. */
  met(): void
  heard(signal: Exclude<Signal, { type: 'look' }>): void
}

export class Replica implements Cluster {
  readonly isShared = true
  readonly id: string
  view: View<Presence>
  /** Meets the others now. It never rejects. */
  readonly meet = latest(() => this.#meet())
  #isJoined = false
  /** A setup that has yet to be put in force. */
  #pendingSetup?: Setup
  #failure?: Refusal
  /** Whether keys have been revoked that its setup still trusts. */
  #lacksRevocations = false
  #isClockCorrected = false
  #obstacle?: Presence['obstacle']
  /** All by `Clock.elapsed`. */
  #checkingSince?: number
  #metAt: number
  #outdatedAt = Number.NEGATIVE_INFINITY
  #leadsUntil = Number.NEGATIVE_INFINITY
  #unhealthySince?: number
  #cancelMeeting?: () => void
  #cancelLease?: () => void

  constructor(private readonly options: ReplicaOptions) {
    this.id = options.id
    this.view = options.view
    this.#metAt = options.clock.elapsed()
    this.#compareClocks(0)
    options.cluster.onSignal = (signal) => {
      if (!this.#isJoined) return
      if (signal.type === 'look') this.#refreshView()
      else options.heard(signal)
    }
  }

  /** Whether this replica holds the lease. */
  get leads(): boolean {
    return this.options.clock.elapsed() < this.#leadsUntil
  }

  /** At most how many milliseconds ago the view was taken. */
  get viewAge(): number {
    return this.options.clock.elapsed() - this.#metAt
  }

  get others(): View<Presence>['replicas'] {
    return this.view.replicas.filter(({ id }) => id !== this.id)
  }

  get instance(): string {
    return this.view.instance
  }

  get isCutOff(): boolean {
    return this.#failure !== undefined
  }

  get trouble(): Refusal | undefined {
    return this.#failure ?? this.ownTrouble
  }

  get ownTrouble(): Refusal | undefined {
    return this.#pendingSetup ? undefined : this.#differenceFrom(this.view.inForce?.hash)
  }

  /** `ownTrouble`, once it has lasted longer than `GRACE_MS`. */
  get reasonToStepAside(): Refusal | undefined {
    return this.#isUnhealthyPastGrace ? this.ownTrouble : undefined
  }

  /** Joins the cluster if necessary, and puts the setup in force as soon as the database can be reached. */
  putInForce(setup: Setup): void {
    this.#isJoined = true
    this.#pendingSetup = setup
    this.#lacksRevocations = false
    void this.meet()
  }

  async settled(): Promise<void> {
    const { clock } = this.options
    const isStale = (): boolean => this.#metAt < Math.max(clock.elapsed() - MAX_VIEW_AGE_MS, this.#outdatedAt)
    while (!this.#failure && (this.#pendingSetup || isStale())) await this.meet()
    if (this.#failure) throw this.#failure
  }

  async confirm(): Promise<void> {
    await this.settled()
    const { trouble } = this
    if (trouble) throw trouble
  }

  judge(inForce: string | undefined): Refusal | undefined {
    if (inForce !== this.view.inForce?.hash) this.#refreshView()
    return this.#differenceFrom(inForce)
  }

  isAlive(id: string): boolean {
    return this.others.some((other) => other.isAlive && other.id === id)
  }

  async status(): Promise<ClusterStatus> {
    await this.meet()
    return this.isCutOff ? { isCutOff: true, others: [] } : statusOf(this.id, this.view)
  }

  send(signal: Signal): void {
    this.options.cluster.send(signal)
  }

  /** Call it once the links have stopped, since another replica starts them at once. */
  async leave(): Promise<void> {
    if (!this.#isJoined) return
    this.#isJoined = false
    this.#cancelMeeting?.()
    this.#cancelLease?.()
    this.#leadsUntil = Number.NEGATIVE_INFINITY
    if (this.#failure) return
    // Waits for any report in flight, which would otherwise register this replica again after it has left.
    await this.meet()
    await this.options.cluster.leave(this.id).catch(() => undefined)
  }

  get #isUnhealthyPastGrace(): boolean {
    return this.#unhealthySince !== undefined && this.options.clock.elapsed() - this.#unhealthySince > GRACE_MS
  }

  #refreshView(): void {
    this.#outdatedAt = this.options.clock.elapsed()
    void this.meet()
  }

  #differenceFrom(inForce: string | undefined): Refusal | undefined {
    const isCurrent = inForce === undefined || (inForce === this.options.setup().hash && !this.#lacksRevocations)
    if (isCurrent) return undefined
    return new Refusal(
      'settings-differ',
      'Another replica has put other settings or cards in force. Try again. If this lasts, give this replica the same stampgate.toml and keys/, or reload the one whose folder is right.',
      { retryAfter: 1 },
    )
  }

  async #meet(): Promise<void> {
    const { cluster, clock, log, met } = this.options
    const [startedAt, pendingSetup] = [clock.elapsed(), this.#pendingSetup]
    const report = this.#isJoined ? this.#report(pendingSetup) : undefined
    try {
      this.view = await cluster.meet(report)
      if (this.#failure) log('info', 'database-back')
      this.#failure = undefined
      this.#metAt = startedAt
      this.#compareClocks(clock.elapsed() - startedAt)
      if (this.#pendingSetup === pendingSetup) this.#pendingSetup = undefined
      if (this.#isJoined) this.#holdLease(this.view.leader === this.id ? startedAt + LEASE_MS - LEASE_MARGIN_MS : 0)
      this.#takeRevocations()
    } catch (error) {
      this.#failure = error as Refusal
    }
    if (!this.#isJoined) return
    this.#cancelMeeting?.()
    this.#cancelMeeting = clock.after(MEET_EVERY_MS, () => void this.meet())
    met()
    if (!this.#failure) void this.#checkReadiness()
  }

  /** Finds the obstacle for the next report. A full memory budget is left out, because it passes within moments. */
  async #checkReadiness(): Promise<void> {
    const { clock, obstacle } = this.options
    if (this.#checkingSince !== undefined) {
      if (clock.elapsed() - this.#checkingSince > GRACE_MS) this.#obstacle ??= UNANSWERED
      return
    }
    this.#checkingSince = clock.elapsed()
    const found = await obstacle().catch(() => UNANSWERED)
    this.#checkingSince = undefined
    const before = this.#obstacle
    this.#obstacle = found && found.code !== 'busy' ? { code: found.code, message: found.message } : undefined
    if (this.#isJoined && this.#obstacle?.code !== before?.code) void this.meet()
  }

  #report(pendingSetup?: Setup): Report<Presence> {
    const presence = {
      ...this.options.presence(),
      obstacle: this.#obstacle,
      clockAheadMs: this.options.agreedClock?.aheadMs,
    }
    this.#unhealthySince = presence.problem ? (this.#unhealthySince ?? this.options.clock.elapsed()) : undefined
    // If no other replica is healthy, this one keeps the lease. Content must still be erased, and a partner may confirm
    // its clock.
    const isOtherHealthy = this.others.some(({ isAlive, presence }) => isAlive && !presence.problem)
    const wantsLease = !isOtherHealthy || (this.leads ? !this.#isUnhealthyPastGrace : !presence.problem)
    if (!wantsLease && this.leads) {
      this.#holdLease(0)
      this.options.met()
    }
    const putInForce = pendingSetup && {
      hash: pendingSetup.hash,
      retentionMs: pendingSetup.config.retention * 1000,
      revocations: revocationsOf(pendingSetup.trust),
    }
    return { id: this.id, presence, wantsLease, putInForce }
  }

  #compareClocks(tookMs: number): void {
    const { agreedClock, log } = this.options
    if (!agreedClock) return
    agreedClock.sawDatabase(this.view.time, tookMs)
    agreedClock.sawOthers(
      this.others.flatMap(({ isAlive, presence }) => (isAlive ? (presence.clockAheadMs ?? []) : [])),
    )
    const { correctionMs } = agreedClock
    if (correctionMs !== 0 && !this.#isClockCorrected) log('warn', 'clock-corrected', { by_ms: correctionMs })
    this.#isClockCorrected = correctionMs !== 0
  }

  #holdLease(until: number): void {
    const { clock, met } = this.options
    this.#leadsUntil = until
    this.#cancelLease?.()
    if (this.leads) this.#cancelLease = clock.after(until - clock.elapsed() + 1, met)
  }

  /**
   * Reloads to pick up new revocations. A replica whose settings differ does not, because a reload would put them in
   * force.
   */
  #takeRevocations(): void {
    const { trust, hash } = this.options.setup()
    const { revocations = {}, hash: inForce } = this.view.inForce ?? {}
    const lacked = this.#lacksRevocations
    this.#lacksRevocations = Object.keys(revocations).some(
      (name) => !trust.isWithdrawn(...(name.split(' ') as [string, string])),
    )
    if (this.#lacksRevocations && !lacked && this.#isJoined && inForce === hash) this.options.reload()
  }
}
