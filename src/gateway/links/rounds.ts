// Schedules rounds of witnessing. In a round, a witness cosigns our checkpoints, and we cosign a partner's. Relaying
// never waits for a round.

import { wait } from '../../base/clock.js'
import { ensure } from '../../base/collections.js'
import { decodeText } from '../../base/json.js'
import { latest } from '../../base/latest.js'
import { reasonOf } from '../../base/refusal.js'
import { endpoint, exchange, withNetworkAdvice, withTimeout } from '../../client/http.js'
import type { Network } from '../../client/network.js'
import type { Setup } from '../../config/setup.js'
import { GREETING_MS, RECOVERY } from '../../evidence/greeting.js'
import { MAX_NOTE_LENGTH } from '../../evidence/note.js'
import type { Gateway } from '../gateway.js'
import type { PartnerApi, Witness } from '../partner/api.js'
import type { Runtime } from '../runtime.js'
import {
  askOnce,
  continueSearch,
  haveWitnessed,
  type Progress,
  passNotices,
  Runs,
  tellHistory,
} from '../witnessing/exchange.js'
import { NO_ANSWER } from '../witnessing/status.js'
import { ownApi } from './own-api.js'

/** A round with a partner starts after a greeting, so this is a little less than the time between two greetings. */
const ROUND_MS = 0.75 * GREETING_MS
/** Hurried rounds are at least this far apart, which keeps them within what a witness accepts. */
const MIN_INTERVAL_MS = 2000
const TIMEOUT_MS = { witness: 10_000, operator: 3000 }

export interface RoundsOptions extends Pick<Runtime, 'clock'> {
  network: Network
  setup(): Setup
  gateway(): Gateway
}

interface Round {
  partner?: { api: PartnerApi; runs: Runs; recovers: boolean }
  /** How far the history has been sent for our recovery from a restore, and for the partner's. */
  progress: Record<'ours' | 'theirs', Progress>
  /** How many starts of the partner we have seen, and how many of them a complete round has followed. */
  starts: number
  checkedStarts: number
  /** Whether the next round must cosign all that is new, even if there has been no traffic with this partner. */
  isUrgent?: boolean
  /** By `Clock.elapsed`. */
  dueAt: number
  running?: Promise<void>
  hurry?: () => Promise<void>
}

export class Rounds {
  readonly #rounds = new Map<string, Round>()
  #stopping = new AbortController()

  constructor(private readonly options: RoundsOptions) {}

  /** Milliseconds until `tick` must be called. */
  get dueIn(): number {
    const times = [...this.#rounds.values()].flatMap(({ partner, dueAt }) => (partner ? [] : dueAt))
    return Math.min(...times) - this.options.clock.elapsed()
  }

  /** Keeps the rounds with these partners and with the public witnesses. Without `partners`, it stops all rounds. */
  keep(partners?: string[]): void {
    const witnesses = partners ? [...this.options.setup().witnesses.keys()] : []
    for (const id of this.#rounds.keys()) if (!partners?.includes(id)) this.#rounds.delete(id)
    for (const id of witnesses) this.#rounds.set(id, newRound())
    if (partners) return
    this.#stopping.abort()
    this.#stopping = new AbortController()
  }

  /** Starts a round if one is due. A partner that has restarted may have another store, so its round starts at once. */
  greeted(peer: string, api: PartnerApi, run: string, features: string[] = []): void {
    const round = ensure(this.#rounds, peer, newRound)
    const runs = round.partner?.runs ?? new Runs()
    round.partner = { api, runs, recovers: features.includes(RECOVERY) }
    if (!runs.has(run)) Object.assign(round, { starts: round.starts + 1, dueAt: 0 })
    runs.add(run)
    if (round.dueAt <= this.options.clock.elapsed()) void this.#start(peer, round)
  }

  /**
   * Starts another round soon, during a recovery or after an erasure. Once both ledgers are cosigned past an erasure,
   * the checkpoint shows a gateway that it has lost the erasure, even if it has lost its journal too.
   */
  hurry(peer: string): void {
    const round = this.#rounds.get(peer)
    if (!round?.partner) return
    round.isUrgent = true
    round.hurry ??= latest(async () => {
      await round.running
      if (this.#rounds.get(peer) !== round) return
      await this.#start(peer, round)
      await wait(this.options.clock, MIN_INTERVAL_MS)
    })
    void round.hurry()
  }

  tick(): void {
    for (const [id, round] of this.#rounds)
      if (!round.partner && round.dueAt <= this.options.clock.elapsed()) void this.#start(id, round)
  }

  /** Runs a round with every witness now, for an operator who wants a cosigned checkpoint. It waits only briefly. */
  async now(): Promise<void> {
    const all = [...this.#rounds].map(async ([id, round]) => {
      round.isUrgent = true
      await round.running
      await this.#start(id, round)
    })
    if (all.length > 0) await Promise.race([Promise.all(all), wait(this.options.clock, TIMEOUT_MS.operator)])
  }

  /** Never rejects. The link reports an unreachable partner, and the status shows a witness's refusal. */
  #start(id: string, round: Round): Promise<void> {
    round.dueAt = this.options.clock.elapsed() + ROUND_MS
    if (round.running) return round.running
    const { isUrgent = false } = round
    round.isUrgent = false
    round.running = this.#run(id, round, isUrgent)
      .catch(() => {
        round.isUrgent ||= isUrgent
      })
      .finally(() => {
        round.running = undefined
      })
    return round.running
  }

  async #run(id: string, round: Round, isUrgent: boolean): Promise<void> {
    const [partner, { starts }] = [round.partner?.api, round]
    const own = ownApi(this.options.gateway(), id)
    if (!partner) return void (await haveWitnessed(own, this.#publicWitness(id), {}))
    const [again, recovers] = [starts > round.checkedStarts, round.partner?.recovers ?? false]
    const routine = !again && !isUrgent
    // The partner's ledger goes first, because its checkpoint shows whether we must send anything again.
    const theirs = await haveWitnessed(partner, own, { again, routine, recovers: true })
    // Probe each shard for lost envelopes. A shard with nothing to send would otherwise never ask.
    for (let shard = 0; again && shard < this.options.setup().config.shards; shard++)
      await askOnce(own, partner, { shard, probe: true })
    const ours = await haveWitnessed(own, partner, { again, routine, recovers })
    round.checkedStarts = starts
    const isOurRecoveryPending = recovers && (await tellHistory(partner, own, ours, round.progress.ours))
    if ((await tellHistory(own, partner, theirs, round.progress.theirs)) || isOurRecoveryPending) this.hurry(id)
    for (const shard of ours.searches) await continueSearch(own, partner, shard)
    for (const shard of theirs.searches) await continueSearch(partner, own, shard)
    await Promise.all([passNotices(partner, own, theirs), passNotices(own, partner, ours)])
  }

  #publicWitness(id: string): Witness {
    const { network, clock, setup } = this.options
    const url = endpoint(setup().witnesses.get(id)?.url ?? '', '/add-checkpoint')
    const outer = this.#stopping.signal
    return {
      async addCheckpoint(body) {
        const call = (signal: AbortSignal) =>
          exchange(network, url, { method: 'POST', headers: {}, body, signal }, MAX_NOTE_LENGTH)
        try {
          const answer = await withTimeout(call, outer, clock, TIMEOUT_MS.witness)
          return { status: answer.status, body: decodeText(answer.body ?? new Uint8Array()) }
        } catch (error) {
          outer.throwIfAborted()
          return { status: NO_ANSWER, body: withNetworkAdvice(reasonOf(error)) }
        }
      },
    }
  }
}

function newRound(): Round {
  return { starts: 0, checkedStarts: 0, dueAt: 0, progress: { ours: {}, theirs: {} } }
}
