// Has our checkpoints cosigned by partners and public witnesses, and cosigns the partners'. Relaying never waits for it.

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
import type { Runtime } from '../runtime.js'
import { askOnce, goOnSearching, haveWitnessed, type Progress, Runs, tellHistory } from '../witnessing/exchange.js'
import type { PartnerLedgerApi, Witness } from '../witnessing/ledger-api.js'
import { NO_ANSWER } from '../witnessing/status.js'
import { ownLedgerApi } from './own-ledger-api.js'

/** A partner's round follows a greeting, so this is a little less than the time between two. */
const ROUND_MS = 0.75 * GREETING_MS
/** Hurried rounds are at least this far apart, which keeps them within what a witness accepts. */
const HURRIED_MS = 2000
const PATIENCE_MS = { witness: 10_000, operator: 3000 }

export interface RoundsOptions extends Pick<Runtime, 'clock'> {
  network: Network
  setup(): Setup
  gateway(): Gateway
}

interface Round {
  partner?: { api: PartnerLedgerApi; runs: Runs; recovers: boolean }
  /** Of our recovery from a restore, and of the partner's. */
  progress: Record<'ours' | 'theirs', Progress>
  /** Counts a partner's starts, and those that a whole round has followed. */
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

  /** Goes on with these partners and the public witnesses or, without the list, with nobody. */
  keep(partners?: string[]): void {
    const witnesses = partners ? [...this.options.setup().witnesses.keys()] : []
    for (const id of this.#rounds.keys()) if (!partners?.includes(id)) this.#rounds.delete(id)
    for (const id of witnesses) this.#rounds.set(id, newRound())
    if (partners) return
    this.#stopping.abort()
    this.#stopping = new AbortController()
  }

  /** A partner that has started anew may have another store, so that round is at once. */
  greeted(peer: string, api: PartnerLedgerApi, run: string, features: string[] = []): void {
    const round = ensure(this.#rounds, peer, newRound)
    const runs = round.partner?.runs ?? new Runs()
    round.partner = { api, runs, recovers: features.includes(RECOVERY) }
    if (!runs.has(run)) Object.assign(round, { starts: round.starts + 1, dueAt: 0 })
    runs.add(run)
    if (round.dueAt <= this.options.clock.elapsed()) void this.#start(peer, round)
  }

  /**
   * Has another round soon, during a recovery or after an erasure. Once both ledgers are cosigned past an erasure, a gateway
   * that loses it is shown that it has, even if it has lost its journal too.
   */
  hurry(peer: string): void {
    const round = this.#rounds.get(peer)
    if (!round?.partner) return
    round.isUrgent = true
    round.hurry ??= latest(async () => {
      await round.running
      if (this.#rounds.get(peer) !== round) return
      await this.#start(peer, round)
      await wait(this.options.clock, HURRIED_MS)
    })
    void round.hurry()
  }

  tick(): void {
    for (const [id, round] of this.#rounds)
      if (!round.partner && round.dueAt <= this.options.clock.elapsed()) void this.#start(id, round)
  }

  /** For an operator who wants a cosigned checkpoint, and will wait a moment for it. */
  async now(): Promise<void> {
    const all = [...this.#rounds].map(async ([id, round]) => {
      round.isUrgent = true
      await round.running
      await this.#start(id, round)
    })
    if (all.length > 0) await Promise.race([Promise.all(all), wait(this.options.clock, PATIENCE_MS.operator)])
  }

  /** It never rejects: a partner that is away is its link's to report, and a witness's trouble is in the status. */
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
    const own = ownLedgerApi(this.options.gateway(), id)
    if (!partner) return void (await haveWitnessed(own, this.#publicWitness(id), {}))
    const [again, recovers] = [starts > round.checkedStarts, round.partner?.recovers ?? false]
    const routine = !again && !isUrgent
    // Theirs first, since that is what shows a loss that we must make good.
    const theirs = await haveWitnessed(partner, own, { again, routine, recovers: true })
    // A shard with nothing to send has no other cause to compare notes.
    for (let shard = 0; again && shard < this.options.setup().config.shards; shard++)
      await askOnce(own, partner, { shard, probe: true })
    const ours = await haveWitnessed(own, partner, { again, routine, recovers })
    round.checkedStarts = starts
    const areOursOpen = recovers && (await tellHistory(partner, own, ours, round.progress.ours))
    if ((await tellHistory(own, partner, theirs, round.progress.theirs)) || areOursOpen) this.hurry(id)
    for (const shard of ours.searches) await goOnSearching(own, partner, shard)
    for (const shard of theirs.searches) await goOnSearching(partner, own, shard)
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
          const answer = await withTimeout(call, outer, clock, PATIENCE_MS.witness)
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
