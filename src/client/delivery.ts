// What a subscriber is handed for a verified envelope, and how it answers a call.

import { attempt, Refusal, refuseUnknown } from '../base/refusal.js'
import { type Attributes, attributesOf } from '../envelope/attributes.js'
import { type CallRequest, callRoleOf, createReply, draftOf, type ReplyDraft, requestIn } from '../envelope/call.js'
import type { AnyEnvelope } from '../envelope/decode.js'
import { FORMATS, type TaggedEnvelope } from '../envelope/formats.js'
import type { Message } from '../envelope/message.js'
import { isSealed, readersOf } from '../envelope/sealed.js'
import { type Opened, plainCall } from '../envelope/sealing.js'
import type { Envelope } from '../envelope/stamped/types.js'
import type { Sealer } from './sealer.js'

/** A verified envelope. A sealed one stays sealed in `envelope`, so that forwarding it gives nothing away. */
export type Delivery = TaggedEnvelope & {
  topic: string
  digest: string
  /** Opened, if it was sealed. A Myelin payload comes as the bytes of its JSON. */
  payload: Uint8Array
  /** The type of `payload`. */
  payloadType: string
  /** Its readers, if it was sealed. If the first stamp has `stamped_by`, only that gateway has signed for this list. */
  sealedFor?: string[]
  attributes: Attributes
  /** Pass it as `after` to resume behind this envelope. */
  cursor: string
  /** Asking for the next delivery does this too. Call it before leaving the loop, or this one comes again. */
  ack(): void
  /** Present if it is the request of a call, whose body is the payload. */
  request?: CallRequest
  /** Answers a call. It throws if the reply is refused, or if this is no request. */
  reply(answer: ReplyDraft | Response): Promise<void>
}

export interface ReplyContext {
  sealer: Sealer
  publish(envelope: Envelope, options: { sealFor?: string[] }): Promise<unknown>
}

type Verified = Message<AnyEnvelope>

/** A delivery without its cursor and `ack`, or the reason why the envelope cannot be delivered. */
export async function contentOf(
  message: Verified,
  isCall: boolean,
  context: ReplyContext,
): Promise<Omit<Delivery, 'cursor' | 'ack'> | Refusal> {
  const { format, topic, digest } = message
  const envelope = message.envelope as Envelope
  const opened = FORMATS[format].maySeal && isSealed(envelope) ? await open(envelope, context.sealer) : undefined
  if (opened instanceof Refusal) return opened
  const request = isCall ? attempt(() => requestIn(opened ? plainCall(envelope, opened) : envelope)) : undefined
  if (request instanceof Refusal) return request
  const { payload, payload_type } = opened ?? FORMATS[format].payloadOf(envelope)
  return {
    format,
    envelope,
    topic,
    digest,
    payload,
    payloadType: payload_type,
    attributes: attributesOf(envelope),
    ...(opened && { sealedFor: readersOf(envelope) }),
    ...(request && { request }),
    reply: (answer) => reply(message, answer, context),
  }
}

/** If the keys cannot be read, this throws. That is not the envelope's fault, so the envelope must not be skipped. */
function open(envelope: Envelope, sealer: Sealer): Promise<Opened | Refusal> {
  return sealer
    .open(envelope, sealer.ageKeys())
    .catch((error: unknown) => (error instanceof Refusal ? error : Promise.reject(error)))
}

async function reply(
  request: Verified,
  answer: ReplyDraft | Response,
  { sealer, publish }: ReplyContext,
): Promise<void> {
  if (callRoleOf(request) !== 'request')
    throw new Refusal('unexpected-reply', 'This envelope is no request. Reply only where `delivery.request` is set.')
  const draft = 'arrayBuffer' in Object(answer) ? await draftOf(answer as Response) : (answer as ReplyDraft)
  refuseUnknown(draft, ['status', 'headers', 'body', 'sovereignty'], 'a reply')
  const sealFor = isSealed(request.envelope) || sealer.sealsAll ? [request.hops[0]?.identity ?? ''] : undefined
  await publish(createReply(request.envelope as Envelope, request.digest, draft), { sealFor })
}
