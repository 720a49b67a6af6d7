// The requests and answers of work queues, for the gateway and the library alike.
import * as z from 'zod'
import type { Attributes } from '../envelope/attributes.js'
import type { HubNotice } from '../evidence/erasure.js'
import { code } from '../evidence/receipt.js'

export const QUEUE_NAME = /^(?!\.+$)[\w.-]{1,128}$/

/** The numeric parameters of a pull. `wait` and `lease` are seconds. */
export const PULL = {
  max: { least: 1, usual: 1, most: 1000 },
  wait: { least: 0, usual: 20, most: 60 },
  lease: { least: 1, usual: 30, most: 43_200 },
  max_attempts: { least: 1, usual: 5, most: 1000 },
}

const leases = z.array(z.string().max(256)).max(PULL.max.most)

/** The gateway parks envelopes as `recovering` after a restore, and holds later ones back behind them. */
const parkCode = z
  .string()
  .refine((text) => code.safeParse(text).success, 'must be 1 to 64 lower-case letters, digits, hyphens or underscores.')
  .refine((text) => text !== 'recovering', 'is reserved for the gateway. Choose another code.')

const onlyLeases = { error: 'is not understood. Send {"leases":["…"]}.' }

/** What a worker can say about its leases, and the body of each request. */
export const LEASE_ANSWERS = {
  ack: z.strictObject({ leases }, onlyLeases),
  retry: z.strictObject({ leases }, onlyLeases),
  park: z.strictObject({ leases, code: parkCode.optional() }),
  extend: z.strictObject({ leases, lease: z.number().min(PULL.lease.least).max(PULL.lease.most).optional() }),
}

export type LeaseAnswer = keyof typeof LEASE_ANSWERS

export interface LeasedMessage<Envelope = unknown> {
  lease: string
  /** Counts from 1. */
  attempt: number
  digest: string
  origin: string
  attributes: Attributes
  envelope: Envelope
}

export type LeasedErasure = HubNotice & { lease: string }

export interface Pulled<Envelope = unknown> {
  messages: LeasedMessage<Envelope>[]
  erasures: LeasedErasure[]
}

export interface LeaseResults {
  done: number
  /** `unknown-lease` means that this queue never gave the lease out. */
  ignored: { lease: string; code: 'lease-ended' | 'unknown-lease' }[]
}
