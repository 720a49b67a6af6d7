// The half of admission that needs no store: decode, label, sign for a hub, and verify.
import { sha256 } from '#primitives'
import { canonical } from '../../chain/json.js'
import type { Signer } from '../../chain/signer.js'
import { type Verdict, verifyChain } from '../../chain/verify.js'
import { type AnyEnvelope, decode, type Encoding } from '../../envelope/decode.js'
import type { Message } from '../../envelope/message.js'
import { salted } from '../../envelope/stamped/compose.js'
import { readEnvelope } from '../../envelope/stamped/rules.js'
import { contentHash, makeStamp, openStamped, type Vouched } from '../../envelope/stamped/signing.js'
import type { Envelope } from '../../envelope/stamped/types.js'
import { labelFor } from '../../evidence/terms.js'
import type { Policy } from '../../sovereignty/policy.js'
import { attempt, invalidField, Refusal, type RefusalJson } from '../../sovereignty/refusal.js'
import type { Peer, Setup } from '../setup.js'

/** One envelope as it was handed in. It is plain data, so that it can cross to another Durable Object. */
export interface Submission {
  /** Its place in the batch. */
  index: number
  body: Uint8Array | string
  encoding: Encoding
  /** When a broker took it in. */
  heardAt?: number
  /** Its id is an idempotency key, so a retry has a later time and is still the same. */
  timeless?: boolean
  /** The policy of its parent, where another shard holds that. */
  parent?: Policy
  /** Whoever took it in has refused it already, and wants that recorded. */
  refusal?: RefusalJson
}

export interface Inspected {
  message: Message<AnyEnvelope>
  verdict: Verdict
  /** Of an unsigned envelope, as it was sent. */
  fingerprint?: string
}

export function inspect(
  submission: Submission,
  peer: Peer,
  setup: Setup,
  signer: Signer,
  now: number,
): Inspected | Refusal {
  if (submission.refusal) return Refusal.from(submission.refusal)
  return attempt(() => {
    const { body, encoding, heardAt, timeless } = submission
    const receiver = {
      id: setup.id,
      location: signer.location,
      now,
      sender: peer.id,
      senderIsGateway: peer.gateway,
      forwards: true,
      heardAt,
    }
    const decoded = decode(body, encoding, setup.trust)
    if (!('unsigned' in decoded)) return { message: decoded, verdict: verifyChain(decoded, setup.trust, { receiver }) }

    if (!peer.vouched || setup.trust.card(peer.id))
      throw new Refusal(
        'chain-empty',
        `The envelope has no stamp, and this gateway does not sign for ${peer.id}. Sign it with your own key.`,
      )
    const message = vouch(labelled(decoded.unsigned, peer), peer, signer, now)
    const verdict = verifyChain(message, setup.trust, { receiver, alreadySigned: 1 })
    return { message, verdict, fingerprint: fingerprintOf(decoded.unsigned, timeless) }
  })
}

/** The envelope with stamp 0 alone, signed by the gateway for a hub that has no key. */
export function vouch(envelope: Envelope, hub: Vouched, signer: Signer, now: number): Message<Envelope> {
  const bare = { ...envelope, signed_by: undefined }
  const first = makeStamp(openStamped(bare), signer, { at: now, to: signer.id, toLocation: signer.location }, hub)
  return openStamped({ ...bare, signed_by: [first] })
}

function labelled(envelope: Envelope, peer: Peer): Envelope {
  const label = labelFor(peer, envelope.meta.topic)
  const sovereignty = envelope.sovereignty ?? (label && { ...label, topics: undefined })
  if (!sovereignty)
    throw invalidField(
      'sovereignty',
      'is missing, and no label matches the topic. Give classification, residency, model_class and ttl_seconds, or have a label added.',
    )
  // Read again, because the label and the salt count towards the size limit.
  return readEnvelope(salted({ ...envelope, sovereignty }))
}

function fingerprintOf(envelope: Envelope, timeless?: boolean): string {
  const { meta, sovereignty, derived_from } = envelope
  const content = contentHash(timeless ? { ...envelope, meta: { ...meta, published_at_ns: '' } } : envelope)
  return sha256(canonical({ content, sovereignty, derived_from }))
}
