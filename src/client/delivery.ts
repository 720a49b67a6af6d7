// How subscribers and workers verify an envelope, and what they are handed for it.

import { ChunkReader, chunksIn, streamOf } from '../base/bytes.js'
import { attempt, invalidField, Refusal, refuseUnknown } from '../base/refusal.js'
import type { Trust } from '../chain/trust.js'
import { verifyChain } from '../chain/verify.js'
import { type Attributes, attributesOf } from '../envelope/attributes.js'
import { type CallRequest, type ReplyDraft, requestIn } from '../envelope/call.js'
import { type AnyEnvelope, decode, signed } from '../envelope/decode.js'
import { type Manifest, readManifest } from '../envelope/file.js'
import { FORMATS, type TaggedEnvelope } from '../envelope/formats.js'
import type { Message } from '../envelope/message.js'
import { isSealed, readersOf } from '../envelope/sealed.js'
import { type Opened, plainCall } from '../envelope/sealing.js'
import type { Envelope } from '../envelope/stamped/types.js'
import type { Policy } from '../sovereignty/policy.js'
import { download } from './download.js'
import type { Address } from './inbox.js'
import type { TransferOptions } from './resume.js'
import type { Sealer } from './sealer.js'

/** A verified envelope. If it is sealed, `envelope` stays sealed, so that forwarding it reveals no plaintext. */
export type Received = TaggedEnvelope & {
  topic: string
  digest: string
  messageId: string
  /** The identity of the first stamp. */
  origin: string
  /** `expires_at` is in milliseconds since 1970. In a format without a ttl, it is `Number.MAX_SAFE_INTEGER`. */
  policy: Policy
  /** Opened, if it was sealed. A Myelin payload comes as the bytes of its JSON. For a file, this is its manifest. */
  payload: Uint8Array
  /** The type of `payload`. */
  payloadType: string
  /** Its readers, if it was sealed. If the first stamp has `stamped_by`, only that gateway has signed for this list. */
  sealedFor?: string[]
  attributes: Attributes
  /** Present if the payload is too large for its envelope. A sealed file's own type and name come from `open`. */
  file?: Manifest
  /** The payload as a stream, whatever its size. A file is downloaded, and each part is verified before it is read. */
  open(options?: OpenOptions): Promise<PayloadStream>
}

export interface OpenOptions extends TransferOptions {
  /** Leaves a sealed file sealed. */
  raw?: boolean
  /** The number of bytes to skip. A sealed file needs `raw` for this. */
  from?: number
}

export type PayloadStream = ReadableStream<Uint8Array> & { payloadType: string; name?: string }

type ReadContext = Address & { sealer: Sealer }

export type Delivery = Received & {
  /** Pass it as `after` to resume behind this envelope. */
  cursor: string
  /**
   * Asking for the next delivery also acknowledges this one. Call `ack` before leaving the loop, or this one is sent
   * again.
   */
  ack(): void
  /** Present if it is the request of a call, whose body is the payload. A body over 1 MiB is a `file`. */
  request?: CallRequest
  /** Aborts if the call ends before it has been answered in full, as when its caller hangs up. */
  readonly signal: AbortSignal
  /** Answers a call, and resolves once all of the body has gone. It throws if the reply is refused, or if this is no request. */
  reply(answer: ReplyDraft | Response): Promise<void>
}

export type Verified = Message<AnyEnvelope>

/**
 * Verifies an envelope that our gateway has handed over. A client that does not know its own `id` takes it from the
 * gateway's stamp.
 */
export function verifyReceived(text: string, trust: Trust, gateway: string, id?: string): Verified {
  const message = signed(decode(text, 'json', trust))
  const receiver = {
    id: id ?? message.hops.at(-1)?.to ?? '',
    now: Date.now(),
    sender: gateway,
    senderIsGateway: true,
    forwards: false,
  }
  const { fault } = verifyChain(message, trust, { receiver })
  if (fault) throw fault
  return message
}

/** Whether the only fault is that the envelope expired on its way to us. */
export function isLate({ code, stamp }: Refusal): boolean {
  return code === 'expired' && stamp === undefined
}

/** What a verified envelope holds, or the reason why it cannot be handed over. */
export async function contentOf(
  message: Verified,
  isCall: boolean,
  context: ReadContext,
): Promise<(Received & Pick<Delivery, 'request'>) | Refusal> {
  const { format, topic, digest, messageId, policy, hops } = message
  const envelope = message.envelope as Envelope
  const file = readManifest(envelope)
  if (file instanceof Refusal) return file
  const sealed = FORMATS[format].maySeal && isSealed(envelope)
  const opened = sealed && !file ? await unseal(envelope, context.sealer) : undefined
  if (opened instanceof Refusal) return opened
  const head = isCall && sealed && file ? await headOfFile(message, file, context) : opened
  if (head instanceof Refusal) return head
  const request = isCall ? attempt(() => requestIn(head ? plainCall(envelope, head) : envelope)) : undefined
  if (request instanceof Refusal) return request
  const { payload, payload_type } = opened ?? FORMATS[format].payloadOf(envelope)
  const content = {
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
    ...(sealed && { sealedFor: readersOf(envelope) }),
    ...(file && { file }),
    open: (options = {}) => openPayload(content, options, context),
    ...(request && { request }),
  } as Received
  return content
}

async function openPayload(received: Received, options: OpenOptions, context: ReadContext): Promise<PayloadStream> {
  refuseUnknown(options, ['raw', 'from', 'signal', 'onDrop'], 'the options')
  const [{ file: manifest, digest, payload, payloadType }, { raw, from = 0, signal, onDrop }] = [received, options]
  const isOpened = manifest && received.sealedFor && !raw
  if (!Number.isSafeInteger(from) || from < 0 || (from > 0 && isOpened))
    throw invalidField('from', 'must be a number of bytes. A sealed file can be opened only from its start.')
  if (!manifest) return Object.assign(streamOf(chunksIn(payload.subarray(from))), { payloadType })
  const stored = download(context, { digest, manifest, from, signal, onDrop })
  const { chunks, payload_type, name } = isOpened
    ? await context.sealer.openFile(received.envelope as Envelope, stored)
    : { ...manifest, chunks: stored }
  return Object.assign(streamOf(chunks), { payloadType: payload_type, name })
}

/** A sealed request has its method, path and headers before its body. This reads those, and the body's first byte. */
async function headOfFile(
  { envelope, digest }: Verified,
  manifest: Manifest,
  context: ReadContext,
): Promise<Opened | Refusal> {
  try {
    const stored = download(context, { digest, manifest, from: 0 })
    const { chunks, ...head } = await context.sealer.openFile(envelope as Envelope, stored)
    const reader = new ChunkReader(chunks)
    return { ...head, payload: await reader.bytes(1).finally(() => reader.close()) }
  } catch (error) {
    if (error instanceof Refusal) return error
    throw error
  }
}

/** If the keys cannot be read, this throws. That is not the envelope's fault, so the envelope must not be skipped. */
function unseal(envelope: Envelope, sealer: Sealer): Promise<Opened | Refusal> {
  return sealer
    .open(envelope, sealer.ageKeys())
    .catch((error: unknown) => (error instanceof Refusal ? error : Promise.reject(error)))
}
