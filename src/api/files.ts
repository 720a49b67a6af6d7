// The routes by which payloads of any size come in and go out.

import { type Context, Hono } from 'hono'
import { sha256 } from '#primitives'
import type { ByteRange, Chunks } from '../base/bytes.js'
import { ChunkReader, chunksOf, unlessStalled } from '../base/bytes.js'
import type { Clock } from '../base/clock.js'
import { invalidField, Refusal } from '../base/refusal.js'
import { isMediaType } from '../base/text.js'
import type { BatchAnswer } from '../client/protocol.js'
import { UPLOAD } from '../client/protocol.js'
import type { Peer } from '../config/setup.js'
import type { PartList } from '../envelope/file.js'
import { fileTooLarge, PART_BYTES } from '../envelope/file.js'
import { MAX_PAYLOAD_BYTES } from '../envelope/stamped/types.js'
import type { Submission } from '../gateway/admission/inspect.js'
import type { Payload } from '../gateway/files/payload.js'
import { STALL_MS } from '../gateway/files/room.js'
import type { Gateway } from '../gateway/gateway.js'
import { brokeOff, type Intake, limitedTo } from './intake.js'
import type { AppOptions, Authenticate, Caller } from './options.js'
import { problem, responseBody, withHeaders } from './problem.js'
import type { Connection } from './reply-reader.js'
import { refuseEncoded } from './submissions.js'

/** A payload is somebody else's bytes, so a browser must never run it as a page of the gateway. */
const INERT = {
  'cache-control': 'no-store',
  'content-security-policy': 'sandbox',
  'x-content-type-options': 'nosniff',
}

export function fileRoutes(gateway: Gateway, authenticate: Authenticate, { withLength }: AppOptions): Hono {
  async function payloadFor(c: Context): Promise<{ payload: Payload; peer: Peer; digest: string }> {
    const { bearer, peer } = await authenticate(c, false)
    const digest = (c.req.param('digest') ?? '').toLowerCase()
    return { payload: await gateway.payload(bearer, digest), peer, digest }
  }

  return new Hono()
    .put('/parts/:index', async (c) => {
      const { bearer } = await authenticate(c, true)
      refuseEncoded(c.req.raw.headers)
      const index = c.req.param('index')
      if (!/^\d{1,15}$/.test(index)) throw invalidField('index', 'must be the number of a part, counted from 0.')
      await gateway.upload(bearer, c.req.header(UPLOAD) ?? '').put(Number(index), bodyOf(c.req.raw, gateway.clock))
      return c.body(null, 204)
    })
    .get('/envelopes/:digest/envelope', async (c) => {
      const { payload } = await payloadFor(c)
      return c.body(payload.released.text, 200, { ...INERT, 'content-type': 'application/json' })
    })
    .get('/envelopes/:digest/payload', async (c) => {
      const { payload, peer, digest } = await payloadFor(c)
      const { size } = payload
      const isSameVersion = (c.req.header('if-range') ?? `"${digest}"`) === `"${digest}"`
      const asked = isSameVersion ? rangeIn(c.req.header('range'), size) : undefined
      if (asked instanceof Refusal) return withHeaders(problem(asked), { 'content-range': `bytes */${size}` })
      const [from, to] = asked ?? [0, size]
      const headers = {
        ...headersOf(payload, digest),
        'content-length': String(to - from),
        ...(asked && { 'content-range': `bytes ${from}-${to - 1}/${size}` }),
      }
      const status = asked ? 206 : 200
      if (c.req.method === 'HEAD') return new Response(null, { status, headers })
      const reader = new ChunkReader(peer.gateway ? payload.read([from, to]) : payload.fetch([from, to]))
      // A failure in the first part can still be answered with its reason.
      await reader.hasMore()
      const body = responseBody(reader, c.env as Connection | undefined)
      return new Response(withLength?.(body, to - from) ?? body, { status, headers })
    })
}

interface BodyAdmission extends Caller {
  gateway: Gateway
  /** The envelope for this payload, or for a file with these parts. */
  submissionFor(payload: Uint8Array | PartList): Promise<Submission>
}

/** Admits a request's body as the payload of one envelope. A body that is too large for that becomes a file. */
export async function admitBody(request: Request, intake: Intake, admission: BodyAdmission): Promise<BatchAnswer> {
  const { gateway, bearer, peer, submissionFor } = admission
  const admit = async (payload: Uint8Array): Promise<BatchAnswer> =>
    gateway.admit(bearer, [await submissionFor(payload)])
  const rules = limitedTo(MAX_PAYLOAD_BYTES, peer.id)
  const declared = request.headers.get('content-length')
  const length = declared === null ? undefined : Number(declared)
  if (length !== undefined && length <= MAX_PAYLOAD_BYTES) return intake.with(request, rules, admit)
  const body = new ChunkReader(bodyOf(request, gateway.clock))
  const small = length === undefined ? await intake.ifSmall(body, rules, admit) : undefined
  return small ?? admitFile(admission, body, length)
}

/** An envelope with made-up hashes goes first, so that the policy and the limits are checked before the body is read. */
async function admitFile(
  { gateway, bearer, peer, submissionFor }: BodyAdmission,
  body: Chunks,
  length?: number,
): Promise<BatchAnswer> {
  const [limit, part_size] = [gateway.setup.limits(peer).file_bytes, PART_BYTES.usual]
  const size = length ?? MAX_PAYLOAD_BYTES + 1
  if (size > limit) throw fileTooLarge(limit)
  // These hashes are random, because the key of the file is derived from them and must be secret.
  const parts = Array<string>(Math.ceil(size / part_size)).fill(sha256(crypto.getRandomValues(new Uint8Array(32))))
  const trial = await gateway.admit(bearer, [{ ...(await submissionFor({ size, part_size, parts })), isTrial: true }])
  const { upload } = trial.results[0] ?? {}
  if (!upload) return trial
  const incoming = gateway.upload(bearer, upload)
  try {
    const submission = await submissionFor(await incoming.putStream(body, limit))
    return await gateway.admit(bearer, [{ ...submission, upload }])
  } finally {
    await incoming.end()
  }
}

/** A body that may take any time, as long as it keeps moving. The sender is asked for it only at the first read. */
async function* bodyOf(request: Request, clock: Clock): Chunks {
  const stalled = (): Refusal =>
    new Refusal('timeout', `No more of the body came for ${STALL_MS / 1000} s. Send it again.`)
  try {
    yield* unlessStalled(chunksOf(request.body), clock, STALL_MS, stalled)
  } catch (error) {
    throw error instanceof Refusal ? error : brokeOff()
  }
}

/** One range of bytes. As HTTP allows, a header that asks for several, or that cannot be read, is ignored. */
export function rangeIn(header: string | undefined, size: number): ByteRange | Refusal | undefined {
  const [, first, last] = /^bytes=(\d*)-(\d*)$/i.exec(header?.trim() ?? '') ?? []
  if ((!first && !last) || (first && last && Number(last) < Number(first))) return undefined
  const from = first ? Number(first) : Math.max(size - Number(last), 0)
  if (from >= size) return new Refusal('range-invalid', `The payload has ${size} bytes. Ask for a range inside it.`)
  return [from, first && last ? Math.min(Number(last) + 1, size) : size]
}

function headersOf({ type, manifest }: Payload, digest: string): Record<string, string> {
  // A browser takes the name for that of a file to save, so it must not look like a path.
  const name = manifest?.name?.replace(/[/\\\p{Cc}]/gu, '_')
  const encoded = name && encodeURIComponent(name).replace(/['()*]/g, (char) => `%${char.charCodeAt(0).toString(16)}`)
  return {
    ...INERT,
    'accept-ranges': 'bytes',
    'content-disposition': encoded ? `attachment; filename*=UTF-8''${encoded}` : 'attachment',
    'content-type': isMediaType(type) ? type : 'application/octet-stream',
    etag: `"${digest}"`,
  }
}
