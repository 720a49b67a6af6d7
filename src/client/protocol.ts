// The messages between a gateway and its clients and partners, apart from envelopes.

import * as z from 'zod'
import type { RefusalJson } from '../base/refusal.js'
import { listOf } from '../chain/schema.js'
import { failureNotice, readNotices } from '../evidence/call-failure.js'
import type { Withheld } from '../evidence/entry.js'
import { erasureNotice, subjectNotice } from '../evidence/erasure.js'
import { features, type Greeting, storeToken } from '../evidence/greeting.js'
import { code, type Receipt } from '../evidence/receipt.js'

export const MAX_BATCH = { envelopes: 1000, bytes: 8 * 1_048_576 }

/** The most that a socket may have unacknowledged. */
export const WINDOW = { envelopes: 1024, bytes: 8 * 1_048_576 }

export const MAX_SHARDS = 256

/** Exact texts, so that a sleeping Durable Object can answer without waking. */
export const PING = '{"type":"ping"}'
export const PONG = '{"type":"pong"}'

/** With these a sender keeps several batches in flight, and the receiver still commits them in order. */
export const PIPELINE = { depth: 'stampgate-pipeline', batch: 'stampgate-batch', after: 'stampgate-after' }

/**
 * Names the store that a batch is meant for. Any other store refuses the batch's envelopes, and any call requests in it
 * that the store does not already have.
 */
export const FOR_STORE = 'stampgate-store'

/** On a partner's batch: the replies to the call requests in it may have several pieces. */
export const MAY_STREAM = 'stampgate-streams'

/** A caller of `/v1/calls` that accepts this type takes a reply of several pieces, one on each line. */
export const PIECES_TYPE = 'application/x-ndjson'

/** In a request that puts a part of a file, this header has the `upload` of a result. */
export const UPLOAD = 'stampgate-upload'

export interface Result extends Partial<RefusalJson> {
  status: 'accepted' | 'duplicate' | 'refused'
  digest?: string
  released?: string[]
  withheld?: Withheld[]
  /** With the code `parts-missing`: the ticket of the upload, and the indexes of the parts to put. */
  upload?: string
  lacking?: number[]
}

/** Whether a file has been neither admitted nor refused for good. The gateway lacks parts of it, or has no room for it now. */
export function isPending({ code, retry_after }: Pick<Result, 'code' | 'retry_after'>): boolean {
  return code === 'parts-missing' || retry_after !== undefined
}

export interface BatchAnswer {
  results: Result[]
  receipts: Receipt[]
  /** In the answer to an empty batch. */
  statement?: Greeting
  /** With the statement: the links that the gateway has to the requester, by their `via`. */
  links?: string[]
}

/** With `store`, a partner admits a call's request only if its store is still that one. With `streams`, the reply may have several pieces. */
const offer = { cursor: z.string(), store: z.string().optional(), streams: z.boolean().optional() }

export const gatewayFrame = z.discriminatedUnion('type', [
  z.object({
    type: z.literal('hello'),
    gateway: z.string(),
    peer: z.string().optional(),
    shards: z.int().min(1).max(MAX_SHARDS).default(1),
    /** Where this socket starts, so that a subscriber that asked for `now` can resume before it has read anything. */
    cursor: z.string().optional(),
    time: z.string().optional(),
    /** Always true. Release 0.2.0 asks for calls only if it is there. */
    calls: z.boolean().optional(),
  }),
  z.object({ type: z.literal('envelope'), cursor: z.string() }),
  z.object({ type: z.literal('call'), ...offer }),
  readNotices.extend({ type: z.literal('call-read') }),
  /** A file for a partner that pulls. The partner answers with `taken`. */
  z.object({ type: z.literal('file'), ...offer }),
  z.object({ type: z.literal('call-failed'), failure: failureNotice }),
  erasureNotice.extend({ type: z.literal('erased'), cursor: z.string() }),
  subjectNotice.extend({ cursor: z.string() }),
  /** Only a pull link acts on it. */
  z.object({ type: z.literal('erase'), requests: z.array(z.unknown()) }),
  z.object({ type: z.literal('live') }),
  z.object({ type: z.literal('gap'), count: z.number() }),
  z.object({ type: z.literal('error'), code: z.string(), message: z.string(), retry_after: z.number().optional() }),
])

export const subscriberFrame = z.discriminatedUnion('type', [
  /** With `erasures`, the subscriber promises to answer `erased` frames, and with `subjects`, `erased-subject` frames. */
  z.object({
    type: z.literal('auth'),
    token: z.string(),
    erasures: z.boolean().optional(),
    subjects: z.boolean().optional(),
  }),
  z.object({
    type: z.literal('ack'),
    cursor: z.string(),
    /** Also acknowledges what earlier sockets were sent after this cursor, since their last acks may have been lost. */
    since: z.string().optional(),
    /** Envelopes up to `cursor` that never reached the user. With `since`, earlier refusals are repeated. */
    refused: listOf(z.object({ cursor: z.string(), code })).optional(),
    /** A puller on release 0.2.0 sends a single receipt here, in place of `receipts`. */
    receipt: z.unknown().optional(),
    receipts: z.array(z.unknown()).optional(),
  }),
  /** Asks for calls, and gives the subscriber's features. A partner that pulls also gives its store, as in a greeting. */
  z.object({ type: z.literal('calls'), features: features.optional(), store: storeToken.optional() }),
  z.object({
    type: z.literal('taken'),
    cursor: z.string(),
    code: code.optional(),
    receipts: z.array(z.unknown()).optional(),
  }),
  /** The notice with this cursor has been acted on. Until then it comes again on each connection. */
  z.object({ type: z.literal('told'), cursor: z.string() }),
  z.object({ type: z.literal('erasure-answers'), answers: z.array(z.unknown()) }),
  z.object({ type: z.literal('ping') }),
  z.object({ type: z.literal('pong') }),
])

export type GatewayFrame = z.output<typeof gatewayFrame>
export type SubscriberFrame = z.output<typeof subscriberFrame>
export type Ack = Extract<SubscriberFrame, { type: 'ack' }>
export type Taken = Extract<SubscriberFrame, { type: 'taken' }>
