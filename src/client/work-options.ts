import { invalidField, type Refusal } from '../base/refusal.js'
import type { ErasureNotice, SubjectNotice } from '../evidence/erasure.js'
import type { Received } from './delivery.js'
import { PULL, QUEUE_NAME } from './queue-protocol.js'
import { checkCommonOptions } from './subscribe-options.js'

/** A verified envelope that is leased to this worker. */
export type Job = Received & {
  /** Counts from 1, across all workers. */
  attempt: number
  /** Aborts if the lease is lost, the envelope is erased or the worker is closed. */
  signal: AbortSignal
}

export type JobHandler = (job: Job) => unknown

export interface WorkOptions {
  /** Topic patterns. The queue's first pull fixes them. Default: all. */
  topics?: string[]
  /** How often an envelope is tried before it is parked. The queue's first pull fixes this. Default: 5. */
  maxAttempts?: number
  /** How many handlers may run at once. Default: 1. */
  concurrency?: number
  /** The most envelopes to fetch ahead. The worker fetches ahead only while its handlers are quick. Default: 100. */
  prefetch?: number
  /** How many seconds pass before another worker gets the envelopes of one that has crashed. Default: 30. */
  lease?: number
  /** Drains after this many envelopes have been handled with success, and fetches no more than that. */
  count?: number
  /** Drains once the queue has nothing ready. It does not wait for retries that are not due yet. */
  untilEmpty?: boolean
  /** Drains the worker. */
  signal?: AbortSignal
  /** The handler threw, or `onErased` did. The gateway offers the envelope or the notice again later. */
  onError?(error: unknown, job?: Job): void
  /** An envelope failed verification or cannot be opened, and is parked. */
  onRefused?(refusal: Refusal, digest: string): void
  /** An envelope has a key that the cards lack, and waits until they have it. Throw to end the worker. */
  onUnknownKey?(refusal: Refusal): void
  /** A request to the gateway failed, and will be made again. */
  onDrop?(reason: Refusal): void
  /** An envelope that this queue was given has been erased. One worker is told, until this has returned. */
  onErased?(notice: ErasureNotice): void | Promise<void>
  /** A person whose data the hub took or published has been erased. One worker is told, until this has returned. */
  onErasedSubject?(notice: SubjectNotice): void | Promise<void>
}

const HANDLERS = ['onError', 'onRefused', 'onUnknownKey', 'onDrop', 'onErased', 'onErasedSubject'] as const

export const WORK_LIMITS = {
  maxAttempts: PULL.max_attempts,
  concurrency: PULL.max,
  prefetch: { least: 0, usual: 100, most: PULL.max.most },
  lease: PULL.lease,
  count: { least: 1, most: Number.MAX_SAFE_INTEGER },
}

export function checkWork(queue: string, handler: JobHandler, options: WorkOptions): void {
  if (typeof queue !== 'string' || !QUEUE_NAME.test(queue))
    throw invalidField('queue', 'must be 1 to 128 letters, digits, dots, underscores or hyphens, and not only dots.')
  if (typeof handler !== 'function') throw invalidField('handler', 'must be a function.')
  const numbers = Object.keys(WORK_LIMITS) as (keyof typeof WORK_LIMITS)[]
  checkCommonOptions(options, [...numbers, 'untilEmpty'], HANDLERS)
  for (const name of numbers) {
    const [value, { least, most }] = [options[name], WORK_LIMITS[name]]
    if (value !== undefined && !(Number.isInteger(value) && value >= least && value <= most))
      throw invalidField(name, `must be a whole number from ${least} to ${most}.`)
  }
}
