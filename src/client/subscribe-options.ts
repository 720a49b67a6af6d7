import { invalidField, type Refusal, refuseUnknown } from '../base/refusal.js'
import type { ErasureNotice, HubNotice, SubjectNotice } from '../evidence/erasure.js'

export interface SubscribeOptions {
  /** Topic patterns. Default: all. */
  topics?: string[]
  /** A delivery's `cursor`, `start` (the default) or `now`. */
  after?: string
  /** The gateway remembers what was acknowledged under this name, and resumes there. */
  name?: string
  /** Whether to take requests from routes for calls. Each goes to one subscriber, once. Default: true. */
  calls?: boolean
  /**
   * Only looks: the gateway records no delivery, and sends no calls and no erasure notices. With `name`, it starts at
   * that name's position and leaves the name as it is.
   */
  peek?: boolean
  signal?: AbortSignal
  /** The backlog of every shard has been handed over. */
  onLive?(): void
  /** Envelopes expired, were erased or were barred before they could be read. */
  onGap?(count: number): void
  /** An envelope failed verification or cannot be opened, and is skipped. Without this handler, the iterator throws. */
  onRefused?(refusal: Refusal): void
  /** An envelope has a key that the cards lack, and the subscription waits until they have it. Throw to end it. */
  onUnknownKey?(refusal: Refusal): void
  /** The connection was lost, and is being made again. */
  onDrop?(reason: Refusal): void
  /** An envelope that we took has been erased, and our copies should go too. It is repeated until this has returned. */
  onErased?(notice: ErasureNotice): void | Promise<void>
  /** A person whose data we took or published has been erased. It is repeated until this has returned. */
  onErasedSubject?(notice: SubjectNotice): void | Promise<void>
}

/** Runs the handler for this kind of notice. Returns whether there is one. */
export async function handleNotice(
  options: Pick<SubscribeOptions, 'onErased' | 'onErasedSubject'>,
  notice: HubNotice,
): Promise<boolean> {
  await ('type' in notice ? options.onErasedSubject?.(notice) : options.onErased?.(notice))
  return ('type' in notice ? options.onErasedSubject : options.onErased) !== undefined
}

const HANDLERS = ['onLive', 'onGap', 'onRefused', 'onUnknownKey', 'onDrop', 'onErased', 'onErasedSubject'] as const

export function checkOptions(options: SubscribeOptions): void {
  checkCommonOptions(options, ['after', 'name', 'calls', 'peek'], HANDLERS)
  if (typeof (options.peek ?? false) !== 'boolean') throw invalidField('peek', 'must be true or false.')
}

/** The checks that `subscribe` and `work` share. `others` are the further options that the caller checks itself. */
export function checkCommonOptions<Options extends { topics?: string[] }>(
  options: Options,
  others: readonly (keyof Options & string)[],
  handlers: readonly (keyof Options & string)[],
): void {
  refuseUnknown(options, ['topics', ...others, 'signal', ...handlers], 'the options')
  for (const name of handlers)
    if (options[name] && typeof options[name] !== 'function') throw invalidField(name, 'must be a function.')
  if (!Array.isArray(options.topics ?? []))
    throw invalidField('topics', "must be a list of patterns, such as ['trades.>'].")
}
