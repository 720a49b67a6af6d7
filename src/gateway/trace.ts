// What became of one envelope.
import { sha256 } from '#primitives'
import { isoTime } from '../base/time.js'
import { readTrail } from '../envelope/decode.js'
import type { Format } from '../envelope/message.js'
import type { EntryOf, Withheld } from '../evidence/entry.js'
import { FORMAT_VERSION, type Proof } from '../evidence/export.js'
import type { Policy } from '../sovereignty/policy.js'
import { arrivalsOf, type EnvelopeRow } from '../store/envelopes.js'
import type { Fate, FeedState } from '../store/feeds.js'
import type { Store } from '../store/store.js'

export interface Destination {
  peer: string
  state: FeedState
  code?: string
  at: string
  /** The chain as it was sent, with the receipt if there is one. Absent once the ledger has been pruned. */
  proof?: Proof
}

export interface Trace {
  status: 'accepted' | 'refused'
  message_id: string
  digest: string
  topic: string
  policy: Policy
  /** The peers that it came from. */
  from: string[]
  code?: string
  at?: string
  erased_at?: string
  /** The chain as it first arrived. */
  proof?: Proof
  destinations: Destination[]
  withheld: Withheld[]
}

export type TraceQuery = { messageId: string } | { digest: string }

export function trace(store: Store, query: TraceQuery): Trace[] {
  const byDigest = 'digest' in query
  const admitted = byDigest ? store.envelopes.withDigest(query.digest) : store.envelopes.withMessageId(query.messageId)
  const refused = byDigest
    ? store.ledger.refusals('digest_key', query.digest)
    : store.ledger.refusals('id_key', sha256(query.messageId))
  return [...admitted.map((row) => traceAdmitted(store, row)), ...refused.map(traceRefused)].filter((each) =>
    byDigest ? each.digest === query.digest : each.message_id === query.messageId,
  )
}

/** A parent that was refused binds its derivatives too. */
export function policyOnRecord(store: Store, digest: string): Policy | undefined {
  const refused = (): Trace | undefined =>
    store.ledger
      .refusals('digest_key', digest)
      .map(traceRefused)
      .find((each) => each.digest === digest)
  return store.envelopes.policyOf(digest) ?? refused()?.policy
}

function traceAdmitted(store: Store, row: EnvelopeRow): Trace {
  const entry = store.ledger.entry<'admitted'>(row.id)
  const arrivals = arrivalsOf(row)
  return {
    status: 'accepted',
    message_id: row.message_id,
    digest: row.digest,
    topic: row.topic,
    policy: JSON.parse(row.policy) as Policy,
    from: arrivals.map(({ from }) => from),
    at: entry?.at,
    erased_at: row.erased_at === null ? undefined : isoTime(row.erased_at),
    proof: entry && proofOf(entry),
    destinations: store.feeds.fatesOf([row.id]).map((fate) => destinationOf(store, fate)),
    withheld: arrivals.flatMap(({ withheld }) => withheld),
  }
}

function destinationOf({ ledger }: Store, fate: Fate): Destination {
  const { peer, state } = fate
  const entry = ledger.entry<'admitted' | 'restamped'>(fate.entry)
  const evidence = state === 'delivered' && fate.evidence !== null ? ledger.entry(fate.evidence) : undefined
  const proof = entry && {
    ...proofOf(entry),
    signed_by: [...entry.signed_by, entry.releases.find(({ to }) => to === peer)?.stamp],
    receipt: evidence?.type === 'receipt' ? evidence.receipt : undefined,
  }
  return { peer, state, code: fate.code ?? undefined, at: isoTime(fate.settled_at ?? fate.queued_at), proof }
}

function traceRefused(entry: EntryOf<'refused'>): Trace {
  const proof = proofOf(entry as Required<typeof entry>)
  const { messageId, digest, topic, policy } = readTrail(proof, proof.signed_by)
  const { from, code, at, withheld = [] } = entry
  return {
    status: 'refused',
    message_id: messageId,
    digest,
    topic,
    policy,
    from: [from],
    code,
    at,
    proof,
    destinations: [],
    withheld,
  }
}

function proofOf({
  format,
  digest,
  header,
  signed_by,
}: {
  format: Format
  digest: string
  header: unknown
  signed_by: unknown[]
}): Proof {
  return { type: 'proof', version: FORMAT_VERSION, format, digest, header, signed_by }
}
