// The steps of witnessing and recovery between two gateways. Both sides are a `PartnerApi`, so these steps work
// whichever side makes the connection.

import { type Clock, wait } from '../../base/clock.js'
import { readRequest, sizeIn, type WitnessAnswer } from '../../evidence/witness-protocol.js'
import type { Gives, PartnerApi, Takes, Witness } from '../partner/api.js'
import { COMPLETE, type Completeness } from '../partner/history.js'

/** A Worker's invocation may make only so many requests. The next round continues where this one stopped. */
const PAGES_PER_ROUND = 100
/** A partner whose history is incomplete gets this many quick retries, and is then asked once a round. */
const QUICK_TRIES = 30
const REQUEUE_RETRY = { tries: 3, pauseMs: 500 }

/**
 * The ids of a partner's processes that we have already handled. Each replica has its own id, and they may answer in
 * turn.
 */
export class Runs {
  #latest: string[] = []

  has(run: string): boolean {
    return this.#latest.includes(run)
  }

  add(run: string): void {
    if (!this.has(run)) this.#latest = [...this.#latest.slice(-31), run]
  }
}

/** What the shards of a log still need of their witness. */
export interface Needs {
  /** The shards that are searching for envelopes that the witness has lost. */
  searches: number[]
  /** The shards that have been restored, and are waiting for the witness's history. */
  restores: { shard: number; restore: string; since: number }[]
  /** The erasure requests that the witness must fetch. */
  notices: Pick<Takes<'notices'>, 'shard' | 'state'>[]
}

/** How far a restored gateway has been told its partner's history. */
export interface Progress {
  restores?: string
  next?: Pick<Takes<'history'>, 'shard' | 'after'>
  /** The completeness that the first page of the current pass reported. */
  completeness?: Completeness
  /**
   * `told` is the depth of the last complete pass. `tries` counts how often the partner has been asked for a deeper
   * one.
   */
  told?: number
  tries?: number
}

type AnsweredOffer = Gives<'offer'> & { answer?: WitnessAnswer }
type HeldWitness = Witness & Partial<Pick<PartnerApi, 'held'>>
type Round = Pick<Takes<'offer'>, 'again' | 'routine' | 'recovers'>

/**
 * Has the witness cosign each shard's checkpoint. `again` is set after a restart, when the log may have another store.
 * With `routine`, a shard may skip a witness that it has had no traffic with.
 */
export async function haveWitnessed(log: PartnerApi, witness: HeldWitness, round: Round): Promise<Needs> {
  const needs: Needs = { searches: [], restores: [], notices: [] }
  for (let shard = 0, count = 1; shard < count; shard++) {
    const offered = await offerShard(log, witness, shard, round)
    const { shards, searching, recovery, notices = [], request, news, answer } = offered
    if (request && answer && (news || answer.status !== 200)) await log.cosignature({ shard, request, ...answer })
    if (searching) needs.searches.push(shard)
    if (recovery) needs.restores.push({ shard, ...recovery })
    needs.notices.push(...notices.map((state) => ({ shard, state })))
    count = shards
  }
  return needs
}

/**
 * A log detects a loss from the last checkpoint that the witness has cosigned, and a new cosignature replaces that
 * checkpoint. So the log is shown it first: after a restart, and whenever the log does not remember it.
 */
async function offerShard(
  log: PartnerApi,
  witness: HeldWitness,
  shard: number,
  { again, routine, recovers }: Round,
): Promise<AnsweredOffer> {
  const submit = async (offered: Gives<'offer'>): Promise<AnsweredOffer> =>
    offered.request ? { ...offered, answer: await witness.addCheckpoint(offered.request) } : offered
  const showHeld = recovers && !again ? () => offerShard(log, witness, shard, { again: true, recovers }) : undefined

  const held = again && recovers ? (await witness.held?.({ shard }))?.checkpoint : undefined
  const offered = await log.offer({ shard, again, routine, held, recovers })
  if (showHeld && offered.request && readRequest(offered.request)?.old === 0) return showHeld()
  const first = await submit(offered)
  const old = first.answer && sizeIn(first.answer)
  if (old === undefined) return first
  return showHeld ? showHeld() : submit(await log.offer({ shard, old, recovers }))
}

/**
 * Tells a restored gateway what has passed between it and its partner. The next round continues from `progress`.
 * Returns whether that round should start soon.
 */
export async function tellHistory(
  partner: PartnerApi,
  restored: PartnerApi,
  { restores }: Needs,
  progress: Progress,
): Promise<boolean> {
  if (restores.length === 0) return false
  // After another restore, start over: the pages that were already sent may have been lost.
  if (progress.restores !== JSON.stringify(restores))
    Object.assign(progress, { restores: JSON.stringify(restores), next: undefined, told: undefined, tries: 0 })
  const since = Math.min(...restores.map((each) => each.since))
  for (let pages = 0; pages < PAGES_PER_ROUND; pages++) {
    const page = await partner.history({ shard: 0, after: 0, ...progress.next, since })
    const { history, next } = page
    const completeness = (progress.next && progress.completeness) || page.completeness
    if (completeness.depth < COMPLETE && completeness.depth === progress.told) break
    await restored.recall({ history, answered: next ? [] : restores.map((each) => ({ ...each, completeness })) })
    Object.assign(progress, { next, completeness })
    if (next) continue
    progress.told = completeness.depth
    if (completeness.depth === COMPLETE) return false
    break
  }
  progress.tries = (progress.tries ?? 0) + 1
  return progress.next !== undefined || progress.tries <= QUICK_TRIES
}

/**
 * Fetches the erasure requests that `asker` cannot send by itself, delivers them to `other`, and returns the answers to
 * `asker`.
 */
export async function passNotices(asker: PartnerApi, other: PartnerApi, { notices }: Needs): Promise<void> {
  for (const which of notices) {
    let page = await asker.notices({ ...which, after: 0, answers: [] })
    for (let pages = 0; page.last !== undefined && pages < PAGES_PER_ROUND; pages++) {
      const { answers } = await other.erase({ requests: page.requests })
      page = await asker.notices({ ...which, after: page.last, answers })
    }
  }
}

/**
 * After a receiver has restarted, queues the envelopes that it has lost again, ahead of new ones. Throws if that fails.
 */
export async function requeueLost(
  sender: PartnerApi,
  receiver: PartnerApi,
  shard: number,
  clock: Clock,
): Promise<void> {
  for (let tries = 1; ; tries++) {
    try {
      for (let probe = true; await askOnce(sender, receiver, { shard, probe }); probe = false);
      return
    } catch (error) {
      if (tries === REQUEUE_RETRY.tries) throw error
      await wait(clock, REQUEUE_RETRY.pauseMs)
    }
  }
}

export async function continueSearch(sender: PartnerApi, receiver: PartnerApi, shard: number): Promise<void> {
  for (let pages = 0; pages < PAGES_PER_ROUND; pages++)
    if ((await askOnce(sender, receiver, { shard, probe: false })) === undefined) return
}

/**
 * Asks the receiver about one page of envelopes. Returns whether the next page is urgent, or undefined if there is no
 * search.
 */
export async function askOnce(
  sender: PartnerApi,
  receiver: PartnerApi,
  which: Takes<'question'>,
): Promise<boolean | undefined> {
  const { envelopes, page } = await sender.question(which)
  const { positions } = envelopes.length > 0 ? await receiver.lacking({ envelopes }) : { positions: [] }
  if (!page && positions.length === 0) return undefined
  return (await sender.answer({ shard: which.shard, page, positions })).urgent
}
