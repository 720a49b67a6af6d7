// The routes by which a hub calls a service.

import { type Context, Hono } from 'hono'
import { utf8 } from '#primitives'
import { statusOf } from '../base/codes.js'
import { readParameters } from '../base/parameters.js'
import { attempt, invalidField, Refusal } from '../base/refusal.js'
import type { Trust } from '../chain/trust.js'
import { type BatchAnswer, PIECES_TYPE } from '../client/protocol.js'
import { CALL_HEADERS, callRoleOf } from '../envelope/call.js'
import { DATA_SUBJECT_HEADER } from '../envelope/data-subjects.js'
import { decode, MAX_ENCODED_BYTES } from '../envelope/decode.js'
import type { PartList } from '../envelope/file.js'
import { streamOf } from '../envelope/pieces.js'
import { policyInHeaders, refuseUnknownHeaders } from '../envelope/policy-headers.js'
import { contentOf } from '../envelope/stamped/signing.js'
import type { Envelope, MessageMeta } from '../envelope/stamped/types.js'
import type { Submission } from '../gateway/admission/inspect.js'
import type { OpenCallsApi, ReadPiece } from '../gateway/calls/open-calls.js'
import { CommitInDoubt } from '../gateway/commit/writer.js'
import type { Gateway } from '../gateway/gateway.js'
import type { Log } from '../gateway/log.js'
import { admitBody } from './files.js'
import { type Intake, limitedTo } from './intake.js'
import type { AppOptions, Authenticate, Caller } from './options.js'
import { plainFailure, plainResponse, requestOf, rpcIdIn, UNBUFFERED } from './plain-call.js'
import { asRefusal, problem, problemDocument, withHeaders } from './problem.js'
import type { Connection } from './reply-reader.js'
import { ReplyReader } from './reply-reader.js'

/** One of the two forms in which a hub can make a call. */
interface CallForm {
  /** Whether the caller takes a reply of several pieces. */
  streams: boolean
  /** Whether the caller may send the same request again, which the gateway then recognises as a duplicate. */
  repeats: boolean
  /** The `Stampgate-` headers that `admit` uses. */
  headers?: string[]
  /** Reads the request, turns it into a submission with `submissionOf`, and admits that. */
  admit(caller: Caller, submissionOf: (meta: MessageMeta, body: Submission['body']) => Submission): Promise<BatchAnswer>
  present(first: ReadPiece, reader: ReplyReader): Response
  presentFailure(refusal: Refusal): Response
}

export function callRoutes(
  gateway: Gateway,
  authenticate: Authenticate,
  intake: Intake,
  { log, now }: AppOptions,
): Hono {
  async function hubOf(c: Context): Promise<Caller> {
    const sender = await authenticate(c, true)
    if (!sender.peer.gateway) return sender
    throw new Refusal('forbidden', 'Only a hub can make a call here. A gateway forwards calls with POST /v1/envelopes.')
  }

  /** Admits the request, and then waits for its reply. The body's memory reservation is released before that wait. */
  async function call(
    c: Context,
    { streams, repeats, headers, admit, present, presentFailure }: CallForm,
  ): Promise<Response> {
    const request = c.req.raw
    const callHeaders: Record<string, string> = {}
    const inDoubt = (cause: Refusal): Refusal => (repeats ? cause : unknownAfter(cause))
    const answer = async (): Promise<Response> => {
      const { bearer, peer } = await hubOf(c)
      let topic = ''
      const { results, receipts } = await admit({ bearer, peer }, (meta, body) => {
        topic = meta.topic
        callHeaders[CALL_HEADERS.id] = meta.message_id
        return { index: 0, body, encoding: 'json', policy: policyInHeaders(request.headers, headers), streams }
      }).catch((error: unknown) => {
        const refusal = asRefusal(error, log)
        throw refusal instanceof CommitInDoubt || refusal.code === 'internal' ? inDoubt(refusal) : refusal
      })
      const [result, digest, at] = [results[0], results[0]?.digest ?? '', receipts[0]?.at ?? '']
      // The caller puts the parts that its file lacks, and sends the request again.
      if (result?.upload && repeats) return c.json({ results, receipts }, 409)
      if (result?.code) throw Refusal.from({ ...result, code: result.code, message: result.message ?? '' })
      callHeaders[CALL_HEADERS.digest] = digest
      const asked = { bearer, digest, askedAt: repeats ? Date.parse(at) : undefined }
      const reader = new ReplyReader(gateway.shardFor(topic).calls, asked, request.signal, c.env ?? {})
      // A client on release 0.2.0 expects its call to outlast a lost connection for as long as it keeps trying.
      const first = await reader.first(streams || !repeats).catch((error: unknown) => {
        const refusal = asRefusal(error, log)
        throw [401, 404, 503].includes(statusOf(refusal.code)) ? inDoubt(refusal) : refusal
      })
      const response = attempt(() => present(first, reader))
      if (!(response instanceof Refusal)) return response
      reader.abandon()
      throw response
    }
    const response = await answer().catch((error: unknown) => {
      const refusal = asRefusal(error, log)
      callHeaders[CALL_HEADERS.error] = refusal.code
      return presentFailure(refusal)
    })
    return withHeaders(response, callHeaders)
  }

  function callsFor(c: Context): { calls: OpenCallsApi; digest: string; read: number } {
    const { topic, read = '0' } = readParameters(new URL(c.req.url).search, ['topic', 'read'])
    if (!topic) throw invalidField('topic', "is missing. Give the request's topic.")
    if (!/^\d{1,16}$/.test(read)) throw invalidField('read', 'must be a whole number of pieces.')
    return { calls: gateway.shardFor(topic).calls, digest: c.req.param('digest') ?? '', read: Number(read) }
  }

  return new Hono()
    .all('/call/*', (c) => {
      const streams = !(c.env as Connection | undefined)?.hidesBreaks
      let rpcId: unknown
      return call(c, {
        streams,
        repeats: false,
        headers: [DATA_SUBJECT_HEADER],
        admit(caller, submissionOf) {
          const submissionFor = async (payload: Uint8Array | PartList): Promise<Submission> => {
            const envelope = requestOf(c.req.raw, payload, caller.peer, await now(), streams)
            if (c.req.header('accept')?.includes('text/event-stream') && payload instanceof Uint8Array)
              rpcId = rpcIdIn(payload)
            return submissionOf(envelope.meta, contentOf(envelope).text)
          }
          return admitBody(c.req.raw, intake, { gateway, submissionFor, ...caller })
        },
        present: (first, reader) => plainResponse(first, reader, c.req.raw),
        presentFailure: (refusal) => plainFailure(refusal, rpcId),
      })
    })
    .post('/calls', (c) =>
      call(c, {
        streams: c.req.header('accept')?.includes(PIECES_TYPE) ?? false,
        repeats: true,
        admit({ bearer, peer }, submissionOf) {
          return intake.with(c.req.raw, limitedTo(MAX_ENCODED_BYTES.json, peer.id), async (body) =>
            gateway.admit(bearer, [submissionOf(metaOfRequest(body, c.req.raw.headers, gateway.setup.trust), body)]),
          )
        },
        present: (first, reader) => piecesResponse(first, reader, log),
        presentFailure: problem,
      }),
    )
    .get('/calls/:digest', async (c) => {
      const { bearer } = await hubOf(c)
      const { calls, digest, read } = callsFor(c)
      return c.json(await intake.with(c.req.raw, limitedTo(0, bearer.id), () => calls.progress(bearer, digest, read)))
    })
    .delete('/calls/:digest', async (c) => {
      const { bearer } = await hubOf(c)
      const { calls, digest } = callsFor(c)
      await calls.end(bearer, digest, 'reply-broken')
      return c.body(null, 204)
    })
}

/** Throws unless the envelope is a call's request. */
function metaOfRequest(body: Uint8Array, headers: Headers, trust: Trust): MessageMeta {
  const decoded = decode(body, 'json', trust)
  const { meta, sovereignty } = ('unsigned' in decoded ? decoded.unsigned : decoded.envelope) as Partial<Envelope>
  const messageId = meta?.message_id ?? ''
  if (!meta || !/^[!-~]+$/.test(messageId) || callRoleOf({ format: 'stamped', messageId }) !== 'request')
    throw invalidField(
      'meta.message_id',
      'must be "stampgate.request." and then ASCII. Post other envelopes to /v1/envelopes.',
    )
  if (sovereignty) refuseUnknownHeaders(headers, [], 'This envelope has its own policy. Change that.')
  return meta
}

/** The reply's envelopes, one on each line. If the reply breaks off, a problem document follows. */
function piecesResponse(first: ReadPiece, reader: ReplyReader, log: Log): Response {
  if (first.isLast) return new Response(first.text, { headers: { 'content-type': 'application/json' } })
  async function* lines(): AsyncGenerator<Uint8Array> {
    try {
      for await (const piece of reader.pieces(first)) yield utf8(`${piece}\n`)
    } catch (error) {
      yield utf8(`${JSON.stringify(problemDocument(asRefusal(error, log)))}\n`)
    }
  }
  const headers = new Headers([['content-type', PIECES_TYPE], [...UNBUFFERED]])
  return new Response(streamOf({ chunks: lines(), cancel: reader.cancel }), { headers })
}

/** Retrying a plain HTTP request makes a new call. So once it may have been admitted, no error may invite a retry. */
function unknownAfter({ code }: Refusal): Refusal {
  return new Refusal(
    'outcome-unknown',
    `The gateway lost track of the call (${code}). The service may or may not have acted on the request.`,
  )
}
