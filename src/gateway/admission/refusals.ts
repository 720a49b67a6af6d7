// Records a batch's decisions. Refusals are rate limited, and a retry that is refused again is not recorded again.

import type { Clock } from '../../base/clock.js'
import { Refusal } from '../../base/refusal.js'
import type { Peer } from '../../config/setup.js'
import { falseSeal, isSealed } from '../../envelope/sealed.js'
import { trailTexts } from '../../evidence/entry.js'
import { isMendable } from '../../evidence/receipt.js'
import { addTo } from '../../store/state.js'
import { Allowances } from '../allowance.js'
import type { Transaction } from '../commit/transaction.js'
import type { Log } from '../log.js'
import { inheritedPolicyOf, type Outcome } from './admit.js'
import type { Inspected, Submission } from './inspect.js'

/** A link retries only the first envelope of each retry group, so a batch's first refusals are the ones to remember. */
const REMEMBERED = { perBatch: 32, inAll: 512 }

const FIELD = /^((meta|sovereignty)\.[a-z_]{1,24}|payload_type|derived_from)$/

export interface Decided {
  submission: Submission
  inspected?: Inspected
  outcome: Outcome
}

type Refused = Decided & { outcome: { status: 'refused' } }

export class RefusalLog {
  readonly #allowances: Allowances

  constructor(
    clock: Clock,
    private readonly log: Log,
  ) {
    this.#allowances = new Allowances(clock)
  }

  /**
   * Above a peer's rate limit, its refusals share one entry. A batch of only new refusals is then rejected unrecorded.
   */
  async record(tx: Transaction, peer: Peer, decided: Decided[]): Promise<void> {
    const refused = decided.filter(
      (each): each is Refused => each.outcome.status === 'refused' && !each.outcome.pending,
    )
    const known = refused.length > 0 ? ((await tx.note<string[]>(`refused ${peer.id}`)) ?? []) : []
    const news = refused.filter((each) => !known.includes(markOf(each) ?? '') && !isStillUnrouted(tx, each))
    const allowance = this.#allowances.of(peer.id, tx.setup.limits(peer).refusals_per_second)
    if (allowance.left < 1 && news.length === decided.length && !news.some(({ outcome }) => outcome.endsCall))
      throw new Refusal(
        'too-many-refusals',
        'Too many of your envelopes have been refused. Fix the cause, and slow down.',
        {
          retryAfter: 1,
        },
      )

    for (const { outcome } of decided) if (outcome.status !== 'refused') tx.countDecision(outcome.status)
    if (news.length === 0) return
    const all: Record<string, number> = {}
    const folded: Record<string, number> = {}
    for (const each of news) {
      const { code } = each.outcome.refusal
      tx.countDecision(`refused ${code}`)
      addTo(all, code, 1)
      if (allowance.left < 1) addTo(folded, code, 1)
      else {
        allowance.left--
        appendRefusal(tx, peer, each)
      }
    }
    if (Object.keys(folded).length > 0) tx.append('refused-many', { from: peer.id, codes: folded })
    const marks = news.flatMap((each) => markOf(each) ?? []).slice(0, REMEMBERED.perBatch)
    if (marks.length > 0) tx.change().notes.set(`refused ${peer.id}`, [...known, ...marks].slice(-REMEMBERED.inAll))
    this.log('warn', 'refused', { peer: peer.id, codes: all, fields: peer.gateway ? undefined : fieldsAtFault(news) })
  }
}

/**
 * A hub on a bus gets no answer, so the log names the fields to fix. Only known field names are logged, because any
 * other path may quote a payload.
 */
function fieldsAtFault(refused: Refused[]): string[] | undefined {
  const paths = refused.flatMap(({ outcome }) => outcome.refusal.path?.match(FIELD)?.[0] ?? [])
  return paths.length > 0 ? [...new Set(paths)].slice(0, 8) : undefined
}

/**
 * The key by which a retry of this refusal is recognised. It uses the signature, which reveals nothing of the content.
 */
function markOf({ inspected, outcome: { refusal } }: Refused): string | undefined {
  const last = inspected?.fingerprint ? undefined : inspected?.message.hops.at(-1)
  return last && isMendable(refusal.code) ? `${refusal.code} ${last.signature.slice(0, 16)}` : undefined
}

/**
 * Recognises a retried `no-route` by its record. Each topic has its own retry group, so there may be too many for
 * marks.
 */
function isStillUnrouted(tx: Transaction, { inspected, outcome }: Refused): boolean {
  if (!inspected || inspected.fingerprint || outcome.refusal.code !== 'no-route') return false
  const { messageId, digest } = inspected.message
  return tx.withMessageId(messageId).some((record) => record.status === 'refused' && record.digest === digest)
}

function appendRefusal(tx: Transaction, peer: Peer, { submission, inspected, outcome }: Refused): void {
  // Anyone could have written an envelope that is not authentic, so its header stays out of the ledger.
  const trail = inspected?.verdict.authentic ? inspected.message : undefined
  const sealed = trail && isSealed(trail.envelope) && !falseSeal(trail.envelope) ? (true as const) : undefined
  const fields = {
    sealed,
    from: peer.id,
    code: outcome.refusal.code,
    size: submission.body.length,
    withheld: outcome.withheld,
    refused_by: outcome.refusedBy,
  }
  const { seq: id } = tx.append('refused', fields, trail && trailTexts(trail))
  if (trail)
    tx.addRecord({
      status: 'refused',
      id,
      messageId: trail.messageId,
      digest: trail.digest,
      policy: inheritedPolicyOf(trail),
      ...(inspected?.about && { about: inspected.about, from: peer.id, topic: trail.topic }),
    })
}
