// One call's way in: check the limits, inspect, commit, answer.

import { Refusal } from '../../base/refusal.js'
import { SKEW_MS } from '../../base/time.js'
import type { Bearer } from '../../chain/jwt.js'
import type { BatchAnswer, Result } from '../../client/protocol.js'
import { trailTexts } from '../../evidence/entry.js'
import type { ReceiptEntry } from '../../evidence/receipt.js'
import { signStatement } from '../../evidence/statement.js'
import type { Policy } from '../../sovereignty/policy.js'
import { stillEntitled } from '../auth.js'
import type { Core } from '../runtime.js'
import type { Peer } from '../setup.js'
import { type Call, type Inspected, inspect, inspectAll, type Submission } from './inspect.js'
import { type Outcome, route } from './route.js'

/** A peer may run this many seconds ahead of its rate of refusals. */
const BURST_SECONDS = 10

interface Decided {
  submission: Submission
  inspected?: Inspected
  outcome: Outcome
}

export class Admission {
  readonly #allowances = new Map<string, { left: number; at: number }>()
  #bytesInHand = 0

  constructor(private readonly core: Core) {}

  async admit(bearer: Bearer, submissions: Submission[]): Promise<BatchAnswer> {
    if (this.#bytesInHand > this.core.runtime.memoryBudget)
      throw new Refusal('busy', 'The gateway has too much in hand. Try again in a moment.', { retryAfter: 1 })
    const bytes = submissions.reduce((sum, { body }) => sum + body.length, 0)
    this.#bytesInHand += bytes
    try {
      return await this.#admit(bearer, submissions)
    } finally {
      this.#bytesInHand -= bytes
    }
  }

  async #admit(bearer: Bearer, submissions: Submission[]): Promise<BatchAnswer> {
    const { store } = this.core
    const first = this.#openCall(bearer, store.now())
    const inspections = await inspectAll(first, submissions)

    // A parent in this same batch may be on record only after its derivative is decided.
    const policies = new Map<string | undefined, Policy>()
    for (const each of inspections)
      if (!(each instanceof Refusal)) policies.set(each.message.digest, each.message.policy)

    const { value, head } = await store.commit((now) => {
      const call = this.#openCall(bearer, now)
      // A reload or a switch of key in the meantime voids what was checked before it.
      const stillGood = call.setup === first.setup && call.signer.keyId === first.signer.keyId
      const decided = submissions.map((submission, index): Decided => {
        const inspected = (stillGood && inspections[index]) || inspect(call, submission)
        if (inspected instanceof Refusal) return { submission, outcome: { status: 'refused', refusal: inspected } }
        return {
          submission,
          inspected,
          outcome: route(call, inspected, submission.parent ?? policies.get(inspected.message.derivedFrom)),
        }
      })
      this.#recordOutcomes(call, decided)
      return { call, decided }
    })

    const { call, decided } = value
    const receipt = { from: call.peer.id, ledger_head: head.hash, entries: decided.map(receiptEntry) }
    return {
      results: decided.map((each) => resultFor(call.peer, each)),
      receipts: [signStatement('receipt', receipt, call.signer, call.now)],
    }
  }

  /** Throws if the whole call must be turned away. Delivery and erasure go on regardless. */
  #openCall(bearer: Bearer, now: number): Call {
    const { setup, store } = this.core
    const peer = stillEntitled(setup, bearer)
    const limits = setup.limits(peer)
    if (now > Date.now() + SKEW_MS)
      throw new Refusal(
        'clock-behind',
        "The gateway's clock is over 300 s behind its ledger. Try again once it is set right.",
        { retryAfter: 5 },
      )
    if (store.sql.usedBytes() >= limits.store_bytes)
      throw new Refusal(
        'store-full',
        "The gateway's store is full. Try again once content has been erased or the limit raised.",
        { retryAfter: 5 },
      )
    if (store.counters.get('stored', peer.id) >= limits.peer_bytes)
      throw new Refusal(
        'peer-store-full',
        `${peer.id} has reached its limit of ${limits.peer_bytes} stored bytes. Try again later.`,
        { retryAfter: 5 },
      )
    return { core: this.core, setup, peer, signer: setup.signer(now), now }
  }

  /** Past its rate a peer's refusals share one entry, and a call with nothing else in it is turned away unrecorded. */
  #recordOutcomes({ peer, now }: Call, decided: Decided[]): void {
    const { store, runtime } = this.core
    const allowance = this.#allowanceOf(peer)
    if (allowance.left < 1 && decided.every(({ outcome }) => outcome.status === 'refused'))
      throw new Refusal(
        'too-many-refusals',
        'Too many of your envelopes have been refused. Mend them, and slow down.',
        { retryAfter: 1 },
      )

    const all: Record<string, number> = {}
    const folded: Record<string, number> = {}
    for (const { submission, inspected, outcome } of decided) {
      store.counters.add('decision', outcome.status === 'refused' ? `refused ${outcome.refusal.code}` : outcome.status)
      if (outcome.status !== 'refused') continue
      const { code } = outcome.refusal
      all[code] = (all[code] ?? 0) + 1
      if (allowance.left < 1) {
        folded[code] = (folded[code] ?? 0) + 1
        continue
      }
      allowance.left--
      // What is not authentic is anyone's words, and stays out of the ledger.
      const trail = inspected?.verdict.authentic ? inspected.message : undefined
      const fields = { from: peer.id, code, size: submission.body.length, withheld: outcome.withheld }
      const { seq } = store.ledger.append(now, 'refused', fields, trail && trailTexts(trail))
      if (trail) store.ledger.noteRefusal(seq, trail)
    }
    if (Object.keys(folded).length > 0) store.ledger.append(now, 'refused-many', { from: peer.id, codes: folded })
    if (Object.keys(all).length > 0) runtime.log('warn', 'refused', { peer: peer.id, codes: all })
  }

  #allowanceOf(peer: Peer): { left: number } {
    const rate = this.core.setup.limits(peer).refusals_per_second
    const most = Math.max(rate * BURST_SECONDS, 1)
    const now = Date.now()
    const { left, at } = this.#allowances.get(peer.id) ?? { left: most, at: now }
    const allowance = { left: Math.min(most, left + (Math.max(now - at, 0) / 1000) * rate), at: now }
    this.#allowances.set(peer.id, allowance)
    return allowance
  }
}

function resultFor(sender: Peer, { inspected, outcome }: Decided): Result {
  if (outcome.status !== 'refused') return sender.vouched ? outcome : { status: outcome.status, digest: outcome.digest }
  const withheld = sender.vouched && outcome.withheld?.length ? outcome.withheld : undefined
  return { status: 'refused', ...outcome.refusal.toJSON(), digest: inspected?.message.digest, withheld }
}

function receiptEntry({ submission, inspected, outcome }: Decided): ReceiptEntry {
  const { status } = outcome
  const digest = status === 'refused' ? inspected?.message.digest : outcome.digest
  // An unsigned repeat was stamped afresh, and that stamp was then thrown away.
  const last = digest === inspected?.message.digest ? inspected?.message.hops.at(-1) : undefined
  const code = status === 'refused' ? outcome.refusal.code : undefined
  return { index: submission.index, status, code, digest, last_signature: last?.signature }
}
