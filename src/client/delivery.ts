// How subscribers and workers verify an envelope, and what they are handed for it.

import { attempt, Refusal } from '../base/refusal.js'
import type { Trust } from '../chain/trust.js'
import { verifyChain } from '../chain/verify.js'
import { type Attributes, attributesOf } from '../envelope/attributes.js'
import { type CallRequest, type ReplyDraft, requestIn } from '../envelope/call.js'
import { type AnyEnvelope, decode, signed } from '../envelope/decode.js'
import { FORMATS, type TaggedEnvelope } from '../envelope/formats.js'
import type { Message } from '../envelope/message.js'
import { isSealed, readersOf } from '../envelope/sealed.js'
import { type Opened, plainCall } from '../envelope/sealing.js'
import type { Envelope } from '../envelope/stamped/types.js'
import type { Policy } from '../sovereignty/policy.js'
import type { Sealer } from './sealer.js'

/** A verified envelope. A sealed one stays sealed in `envelope`, so that forwarding it gives nothing away. */
export type Received = TaggedEnvelope & {
  topic: string
  digest: string
  messageId: string
  /** The identity of the first stamp. */
  origin: string
  /** `expires_at` is in milliseconds since 1970. In a format without a ttl, it is `Number.MAX_SAFE_INTEGER`. */
  policy: Policy
  /** Opened, if it was sealed. A Myelin payload comes as the bytes of its JSON. */
  payload: Uint8Array
  /** The type of `payload`. */
  payloadType: string
  /** Its readers, if it was sealed. If the first stamp has `stamped_by`, only that gateway has signed for this list. */
  sealedFor?: string[]
  attributes: Attributes
}

export type Delivery = Received & {
  /** Pass it as `after` to resume behind this envelope. */
  cursor: string
  /** Asking for the next delivery does this too. Call it before leaving the loop, or this one comes again. */
  ack(): void
  /** Present if it is the request of a call, whose body is the payload. */
  request?: CallRequest
  /** Aborts if the call ends before it has been answered in full, as when its caller hangs up. */
  readonly signal: AbortSignal
  /** Answers a call, and resolves once all of the body has gone. It throws if the reply is refused, or if this is no request. */
  reply(answer: ReplyDraft | Response): Promise<void>
}

export type Verified = Message<AnyEnvelope>

/**
 * Verifies an envelope that our gateway has handed over, or returns its fault. A client that does not know its own `id`
 * takes it from the gateway's stamp.
 */
export function verifyReceived(text: string, trust: Trust, gateway: string, id?: string): Verified | Refusal {
  return attempt(() => {
    const message = signed(decode(text, 'json', trust))
    const receiver = {
      id: id ?? message.hops.at(-1)?.to ?? '',
      now: Date.now(),
      sender: gateway,
      senderIsGateway: true,
      forwards: false,
    }
    return verifyChain(message, trust, { receiver }).fault ?? message
  })
}

/** Whether the envelope has merely outlived its ttl on the way to us. */
export function isLate({ code, stamp }: Refusal): boolean {
  return code === 'expired' && stamp === undefined
}

/** What a verified envelope holds, or the reason why it cannot be handed over. */
export async function contentOf(
  message: Verified,
  isCall: boolean,
  sealer: Sealer,
): Promise<(Received & Pick<Delivery, 'request'>) | Refusal> {
  const { format, topic, digest, messageId, policy, hops } = message
  const envelope = message.envelope as Envelope
  const opened = FORMATS[format].maySeal && isSealed(envelope) ? await open(envelope, sealer) : undefined
  if (opened instanceof Refusal) return opened
  const request = isCall ? attempt(() => requestIn(opened ? plainCall(envelope, opened) : envelope)) : undefined
  if (request instanceof Refusal) return request
  const { payload, payload_type } = opened ?? FORMATS[format].payloadOf(envelope)
  return {
    format,
    envelope,
    topic,
    digest,
    messageId,
    origin: hops[0]?.identity ?? '',
    policy,
    payload,
    payloadType: payload_type,
    attributes: attributesOf(envelope),
    ...(opened && { sealedFor: readersOf(envelope) }),
    ...(request && { request }),
  } as Received
}

/** If the keys cannot be read, this throws. That is not the envelope's fault, so the envelope must not be skipped. */
function open(envelope: Envelope, sealer: Sealer): Promise<Opened | Refusal> {
  return sealer
    .open(envelope, sealer.ageKeys())
    .catch((error: unknown) => (error instanceof Refusal ? error : Promise.reject(error)))
}
