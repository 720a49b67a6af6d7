// What two linked gateways do with each other's ledgers. Each is an `PartnerLedgerApi`, so it is all one which of them dials.

import { type Clock, wait } from '../../base/clock.js'
import { sizeIn, type WitnessAnswer } from '../../evidence/witness-protocol.js'
import { COMPLETE, type Completeness } from '../recovery/protocol.js'
import type { Gives, PartnerLedgerApi, Takes, Witness } from './ledger-api.js'

/** A Worker's invocation has only so many calls. The next round goes on from there. */
const PAGES_A_ROUND = 100
/** A partner whose history is incomplete is asked again soon this often, and then once a round. */
const QUICK_TRIES = 30
const COMPARING = { tries: 3, pauseMs: 500 }

/** The runs of a partner's that have been dealt with. Each replica has its own, and they may answer in turn. */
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
  /** Those that are searching for what the witness has lost. */
  searches: number[]
  /** Those that have been restored, and wait for the witness's history. */
  restores: { shard: number; restore: string; since: number }[]
}

/** How far a restored gateway has been told its partner's history. */
export interface Progress {
  restores?: string
  next?: Pick<Takes<'history'>, 'shard' | 'after'>
  /** That of the pass which is under way, as of its first page. */
  completeness?: Completeness
  /** The depth of the last whole pass, and how often the partner has been asked for a deeper one. */
  told?: number
  tries?: number
}

/**
 * Has each shard's checkpoint cosigned. `again` follows a start, after which the log may have another store. A partner
 * that `recovers` then first shows what it has cosigned before, so that the log can tell.
 */
export async function haveWitnessed(
  log: PartnerLedgerApi,
  witness: Witness & Partial<Pick<PartnerLedgerApi, 'held'>>,
  { again, routine, recovers }: Pick<Takes<'offer'>, 'again' | 'routine' | 'recovers'>,
): Promise<Needs> {
  async function offer(query: Takes<'offer'>): Promise<Gives<'offer'> & { answer?: WitnessAnswer }> {
    const offered = await log.offer({ ...query, recovers })
    return offered.request ? { ...offered, answer: await witness.addCheckpoint(offered.request) } : offered
  }

  const needs: Needs = { searches: [], restores: [] }
  for (let shard = 0, count = 1; shard < count; shard++) {
    const held = again && recovers ? (await witness.held?.({ shard }))?.checkpoint : undefined
    const first = await offer({ shard, again, routine, held })
    const old = first.answer && sizeIn(first.answer)
    const { shards, searching, recovery, request, news, answer } =
      old === undefined ? first : await offer({ shard, old })
    if (request && answer && (news || answer.status !== 200)) await log.cosignature({ shard, request, ...answer })
    if (searching) needs.searches.push(shard)
    if (recovery) needs.restores.push({ shard, ...recovery })
    count = shards
  }
  return needs
}

/**
 * Tells a restored gateway what has passed between it and its partner. The next round goes on from `progress`. Returns
 * whether that round is worth having soon.
 */
export async function tellHistory(
  partner: PartnerLedgerApi,
  restored: PartnerLedgerApi,
  { restores }: Needs,
  progress: Progress,
): Promise<boolean> {
  if (restores.length === 0) return false
  // A page that was given before another restore may have been lost in it.
  if (progress.restores !== JSON.stringify(restores))
    Object.assign(progress, { restores: JSON.stringify(restores), next: undefined, told: undefined, tries: 0 })
  const since = Math.min(...restores.map((each) => each.since))
  for (let pages = 0; pages < PAGES_A_ROUND; pages++) {
    const {
      history,
      next,
      completeness: latest,
    } = await partner.history({ shard: 0, after: 0, ...progress.next, since })
    const completeness = (progress.next && progress.completeness) || latest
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

/** Puts what a receiver that has just started has lost back in line, ahead of anything new. It throws if it cannot. */
export async function compareNotes(
  sender: PartnerLedgerApi,
  receiver: PartnerLedgerApi,
  shard: number,
  clock: Clock,
): Promise<void> {
  for (let tries = 1; ; tries++) {
    try {
      for (let probe = true; await askOnce(sender, receiver, { shard, probe }); probe = false);
      return
    } catch (error) {
      if (tries === COMPARING.tries) throw error
      await wait(clock, COMPARING.pauseMs)
    }
  }
}

export async function goOnSearching(
  sender: PartnerLedgerApi,
  receiver: PartnerLedgerApi,
  shard: number,
): Promise<void> {
  for (let pages = 0; pages < PAGES_A_ROUND; pages++)
    if ((await askOnce(sender, receiver, { shard, probe: false })) === undefined) return
}

/** Returns whether the next question is urgent, or undefined if there is no search. */
export async function askOnce(
  sender: PartnerLedgerApi,
  receiver: PartnerLedgerApi,
  which: Takes<'question'>,
): Promise<boolean | undefined> {
  const { envelopes, page } = await sender.question(which)
  const { positions } = envelopes.length > 0 ? await receiver.lacking({ envelopes }) : { positions: [] }
  if (!page && positions.length === 0) return undefined
  return (await sender.answer({ shard: which.shard, page, positions })).urgent
}
