// The half of admission that needs no store: decode, label, sign for a hub, and verify.

import { sha256 } from '#primitives'
import { inRuns } from '../../base/collections.js'
import { canonical } from '../../base/json.js'
import { attempt, invalidField, Refusal, type RefusalJson } from '../../base/refusal.js'
import type { Turns } from '../../base/turns.js'
import type { Signer } from '../../chain/signer.js'
import { type CheckSignatures, countSigned, type Verdict, verifyChain } from '../../chain/verify.js'
import type { Peer, Setup } from '../../config/setup.js'
import { TRACE_CONTEXT, withAttributes } from '../../envelope/attributes.js'
import { CALL_SECONDS, callRoleOf, underLabel } from '../../envelope/call.js'
import { dataSubjectsOf, tooManySubjects, unerasable, withDataSubjects } from '../../envelope/data-subjects.js'
import { type AnyEnvelope, decode, type Encoding } from '../../envelope/decode.js'
import { fileTooLarge, readManifest } from '../../envelope/file.js'
import type { Message } from '../../envelope/message.js'
import { falseSeal, isSealed } from '../../envelope/sealed.js'
import { salted } from '../../envelope/stamped/compose.js'
import { readEnvelope, withPolicy } from '../../envelope/stamped/rules.js'
import { contentHash, vouch } from '../../envelope/stamped/signing.js'
import type { Envelope } from '../../envelope/stamped/types.js'
import type { Sovereignty } from '../../sovereignty/policy.js'
import type { About, InheritedPolicy } from '../../store/records.js'
import { mistypedTopic, queryInTopic } from '../../terms/slips.js'
import { labelFor, labelPolicyFor, memberRemoved } from '../../terms/terms.js'
import type { Inheritance } from '../erasure/subject-index.js'
import { hashOfSubject } from '../erasure/subject-key.js'
import type { FileState } from '../files/uploads.js'
import type { Runtime } from '../runtime.js'

/** One envelope as it was submitted. It is plain data, so that it can be passed to another Durable Object. */
export interface Submission {
  /** Its index in the batch. */
  index: number
  body: Uint8Array | string
  encoding: Encoding
  /** When a broker received it. */
  heardAt?: number
  /** Its id is an idempotency key. A retry counts as a duplicate even though its time and trace context differ. */
  timeless?: boolean
  /** For a call's request without a policy: the fields that the caller set. The label supplies the rest. */
  policy?: Partial<Sovereignty>
  /** For a call's request: its sender takes a reply of several pieces, and so does every party before it. */
  streams?: boolean
  /** For an unsigned derivative whose publisher named no ttl: when its parent expires, in decimal nanoseconds. */
  endsByNs?: string
  /** The policy of its parent, where another shard holds that. */
  parent?: InheritedPolicy
  /** The data subjects of its parent. */
  inherits?: Inheritance
  /** A file whose parts are not known yet. It is checked, and begins an upload, but is never admitted. */
  isTrial?: boolean
  /** The ticket of an upload in which this gateway has stored every part of the file itself. */
  upload?: string
  /** The API or a connector has already refused it, and admission only records that. */
  refusal?: RefusalJson
}

export interface Inspected {
  message: Message<AnyEnvelope>
  verdict: Verdict
  /** For an unsigned envelope, a hash of what was submitted. It identifies a retry. */
  fingerprint?: string
  /** As in its submission. */
  timeless?: boolean
  /** Present if it is authentic and has data subjects. */
  about?: About
  /** The gateway should have copied its parent's data subjects into it, but has only their hashes. */
  lacksParentsIds?: boolean
  file?: FileState
}

/** What all envelopes of one batch share. */
export interface Context {
  setup: Setup
  peer: Peer
  signer: Signer
  now: number
}

interface Opened {
  message: Message<AnyEnvelope>
  /** Whether this gateway has just made its only stamp, on behalf of a hub. */
  vouched?: boolean
  fingerprint?: string
}

/** The prefix of the message ids that the gateway derives from a CloudEvent's source and id. */
export const EVENT_ID = 'cloudevent.'

/** How much is decoded before other requests get a turn. */
const SLICE = { envelopes: 64, bytes: 262_144 }

/**
 * Fewer envelopes are quicker to verify on this thread. Larger ones would be copied to the other thread once per stamp.
 */
const WORTH_HANDING_OVER = { envelopes: 8, bytes: 65_536 }

const NO_TRACE = Object.fromEntries(
  TRACE_CONTEXT.flatMap((name) => [name, `ce-${name}`]).map((name) => [name, undefined]),
)

export function inspect(context: Context, submission: Submission): Inspected | Refusal {
  return verify(context, submission, open(context, submission))
}

/** Inspects a batch. Another core, if there is one, checks one slice's signatures while the next slice is decoded. */
export async function inspectAll(
  context: Context,
  submissions: Submission[],
  decoding: Turns,
  { nextTurn, checkSignatures }: Pick<Runtime, 'nextTurn' | 'checkSignatures'>,
): Promise<(Inspected | Refusal)[]> {
  if (submissions.length === 1) return submissions.map((each) => inspect(context, each))
  const slices: Promise<(Inspected | Refusal)[]>[] = []
  const weightOf = ({ body }: Submission): number => Math.max(body.length, SLICE.bytes / SLICE.envelopes)
  const runs = inRuns(submissions, SLICE.bytes, weightOf)
  const read = async (): Promise<void> => {
    for (const run of runs) {
      if (slices.length > 0) await nextTurn()
      const slice = inspectSlice(context, run, checkSignatures)
      // An error is thrown below, and must not count as an unhandled rejection until then.
      slice.catch(() => undefined)
      slices.push(slice)
    }
  }
  // Batches are decoded one at a time. If they interleaved they would finish together, and the other core would be idle
  // during their commit.
  await (runs.length > 1 ? decoding.take(read) : read())
  return (await Promise.all(slices)).flat()
}

async function inspectSlice(
  context: Context,
  submissions: Submission[],
  checkSignatures?: CheckSignatures,
): Promise<(Inspected | Refusal)[]> {
  if (!checkSignatures || submissions.length < WORTH_HANDING_OVER.envelopes)
    return submissions.map((each) => inspect(context, each))
  const opened = submissions.map((submission) => ({ submission, read: open(context, submission) }))
  const chains = opened.map(({ submission, read }) =>
    read instanceof Refusal || read.vouched || submission.body.length > WORTH_HANDING_OVER.bytes
      ? undefined
      : read.message,
  )
  const signed = await countSigned(chains, context.setup.trust, checkSignatures)
  return opened.map(({ submission, read }, index) => verify(context, submission, read, signed[index]))
}

function open(
  { setup, peer, signer, now }: Context,
  { body, encoding, timeless, policy, endsByNs, inherits, refusal }: Submission,
): Opened | Refusal {
  if (refusal) return Refusal.from(refusal)
  return attempt(() => {
    const decoded = decode(body, encoding, setup.trust)
    if (!('unsigned' in decoded)) return { message: decoded }
    if (!peer.vouched || setup.trust.card(peer.id))
      throw new Refusal(
        'chain-empty',
        `The envelope has no stamp, and this gateway does not sign for ${peer.id}. Sign it with your own key.`,
      )
    const tagged = withDataSubjects(decoded.unsigned, inherits?.ids ?? [], peer.id)
    const message = vouch(endingBy(endsByNs, labelled(tagged, peer, now, policy)), peer, signer, now)
    return { message, vouched: true, fingerprint: fingerprintOf(decoded.unsigned, timeless) }
  })
}

function verify(
  { setup, peer, signer, now }: Context,
  { heardAt, inherits, timeless }: Submission,
  opened: Opened | Refusal,
  signed = 0,
): Inspected | Refusal {
  if (opened instanceof Refusal) return opened
  const { message, vouched, fingerprint } = opened
  const receiver = {
    id: setup.id,
    location: signer.location,
    now,
    sender: peer.id,
    senderIsGateway: peer.gateway,
    forwards: true,
    heardAt,
  }
  const verdict = verifyChain(message, setup.trust, { receiver, alreadySigned: vouched ? 1 : signed })
  verdict.fault ??=
    removedSigner(setup, message) ??
    mistypedTopic(peer.labels, message) ??
    fileFault(message, setup, peer) ??
    falseSeal(message.envelope)
  const ids = verdict.authentic ? dataSubjectsOf(message.envelope as Envelope) : []
  const excess = tooManySubjects(ids)
  verdict.fault ??= excess ?? (peer.gateway || message.derivedFrom ? undefined : unerasable(ids, peer.id, setup.trust))
  if (!verdict.authentic || excess || !(ids.length > 0 || inherits)) return { message, fingerprint, timeless, verdict }
  const named = [...ids, ...(inherits?.ids ?? [])].map((id) => hashOfSubject(setup, id))
  const subjects = [...new Set([...named, ...(inherits?.hashes ?? [])])]
  const lacksParentsIds = vouched && inherits?.isContentGone && subjects.some((hash) => !named.includes(hash))
  // A publisher that dates an envelope ahead must not get it past an erasure.
  const publishedAt = Math.min(message.publishedAt ?? now, message.hops[0]?.at ?? now)
  const about = { subjects, publishedAt, purpose: labelFor(peer, message.topic)?.purpose }
  return { message, fingerprint, timeless, verdict, about, lacksParentsIds }
}

function fileFault({ envelope }: Message, setup: Setup, peer: Peer): Refusal | undefined {
  const manifest = readManifest(envelope)
  if (!manifest || manifest instanceof Refusal) return manifest
  const { file_bytes } = setup.limits(peer)
  return manifest.size > file_bytes ? fileTooLarge(file_bytes) : undefined
}

/** A removed member must not get in by way of a partner that has not heard of the removal. */
function removedSigner({ removed }: Setup, { hops }: Message<AnyEnvelope>): Refusal | undefined {
  const signer = removed.find((id) => hops.some(({ identity, stampedBy }) => id === identity || id === stampedBy))
  return signer === undefined ? undefined : memberRemoved(signer)
}

function labelled(envelope: Envelope, peer: Peer, now: number, asked?: Partial<Sovereignty>): Envelope {
  const misplaced = !envelope.sovereignty && queryInTopic(envelope.meta.topic)
  if (misplaced) throw misplaced
  // A sealed payload is bound to its policy and its time, so neither may be changed or filled in.
  const label = isSealed(envelope) ? undefined : labelPolicyFor(peer, envelope.meta.topic)
  const role = callRoleOf({ format: 'stamped', messageId: envelope.meta.message_id })
  if (role === 'reply' && label && envelope.sovereignty) return readEnvelope(salted(underLabel(envelope, label, now)))
  const sovereignty = envelope.sovereignty ?? (role === 'request' ? policyOfCall(label, asked) : label)
  if (!sovereignty)
    throw invalidField(
      'sovereignty',
      'is missing, and no label matches the topic. Give classification, residency, model_class and ttl_seconds, or have a label added.',
    )
  // The salt comes first, because it counts towards the size limit.
  return withPolicy(salted(envelope), sovereignty)
}

/** Shortens the ttl to end with the parent. If the parent has under a second left, admission refuses the derivative. */
function endingBy(endNs: string | undefined, envelope: Envelope): Envelope {
  if (endNs === undefined) return envelope
  const own = envelope.sovereignty as Sovereignty
  const left = Number((BigInt(endNs) - BigInt(envelope.meta.published_at_ns)) / 1_000_000_000n)
  return left >= 1 && left < own.ttl_seconds ? { ...envelope, sovereignty: { ...own, ttl_seconds: left } } : envelope
}

function policyOfCall(label: Sovereignty | undefined, asked: Partial<Sovereignty> = {}): Sovereignty {
  const ttl_seconds = Math.min(CALL_SECONDS.usual, label?.ttl_seconds ?? CALL_SECONDS.usual)
  const policy = { ...label, ttl_seconds, ...asked }
  if (policy.classification && policy.residency && policy.model_class) return policy as Sovereignty
  throw invalidField(
    'sovereignty',
    'is missing, and no label matches the topic. Send Stampgate-Classification, Stampgate-Residency and Stampgate-Model-Class, or have a label added.',
  )
}

function fingerprintOf(envelope: Envelope, timeless?: boolean): string {
  const { sovereignty, derived_from } = envelope
  const content = contentHash(timeless ? withoutAttempt(envelope) : envelope)
  return sha256(canonical({ content, sovereignty, derived_from }))
}

/** Removes the fields that differ between retries of the same publish request. */
function withoutAttempt(envelope: Envelope): Envelope {
  // A CloudEvents SDK fills in the time whenever it builds the event.
  const varying = envelope.meta.message_id.startsWith(EVENT_ID) ? { ...NO_TRACE, 'ce-time': undefined } : NO_TRACE
  const untraced = envelope.unknown_fields ? withAttributes(envelope, varying) : envelope
  return { ...untraced, meta: { ...envelope.meta, published_at_ns: '' } }
}
