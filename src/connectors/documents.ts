// Exchanges signed documents over a link, so that both gateways have the newest version of each.
import { addIfNew } from '../base/collections.js'
import { type Swap, swapId, tagOf } from '../chain/document.js'
import { rootOf } from '../chain/roots.js'
import { DOCUMENTS_PATH, swapIn } from '../client/documents.js'
import { endpoint, exchange, withTimeout } from '../client/http.js'
import type { Answered } from '../client/network.js'
import { retryDelay } from '../gateway/delivery/retry.js'
import type { CallContext } from '../gateway/links/connector.js'
import { jwtFor } from './credential.js'

/** Bounds the work that a partner can cause in one swap. A later swap continues it. */
const MAX_ROUNDS = 16

interface Swapped {
  /** Whether either side sent a document. */
  hasSent: boolean
  /** The tag of the process that gave the last answer. With replicas, another process may have sent the greeting. */
  theirTag?: string
}

/** The times are by `Clock.elapsed`. */
interface LastSwap {
  tags: string
  /** When the first swap under these tags began. */
  since: number
  retryAt: number
  done: Promise<Swapped>
}

const lastSwaps = new WeakMap<CallContext, LastSwap>()

/**
 * Swaps documents, unless an earlier swap has shown that there is nothing to send under the present tags. `theirTag` is
 * from the partner's greeting. Resolves with whether either side sent a document. It never rejects, because the link may
 * work without the newer documents.
 */
export async function catchUp(
  context: CallContext,
  url: string,
  theirTag: unknown,
  signal?: AbortSignal,
): Promise<boolean> {
  const { documents, clock } = context
  if (typeof theirTag !== 'string' || documents.tag() === undefined) return false
  const tags = `${theirTag} ${documents.tag()}`
  const last = lastSwaps.get(context)
  if (last?.tags === tags && clock.elapsed() < last.retryAt) return last.done.then(() => false)
  const next: LastSwap = {
    tags,
    since: last?.tags === tags ? last.since : clock.elapsed(),
    retryAt: Number.POSITIVE_INFINITY,
    done: swap(context, url, signal).catch(() => ({ hasSent: false })),
  }
  lastSwaps.set(context, next)
  const swapped = await next.done
  // A document that was sent may yet be lost in a crash, so only a swap that finds nothing to send is final.
  if (swapped.hasSent || swapped.theirTag !== theirTag)
    next.retryAt = clock.elapsed() + retryDelay('documents', clock.elapsed() - next.since)
  return swapped.hasSent
}

/**
 * Hands our own signed cards to a partner that does not accept our key, and so would refuse a swap. Returns whether the
 * partner has looked at them.
 */
export async function introduce(context: CallContext, url: string, signal?: AbortSignal): Promise<boolean> {
  const { id, trust } = context.setup()
  const root = rootOf(trust.card(id))
  const have = root ? { [swapId({ type: 'cards', id }, root)]: { version: 0 } } : {}
  const [own] = (await context.documents.offer(have)).documents
  const answer = own && (await send(context, url, 'PUT', own, signal).catch(() => undefined))
  return answer?.status === 204
}

async function swap(context: CallContext, url: string, signal?: AbortSignal): Promise<Swapped> {
  const { documents, peer } = context
  /**
   * The signatures of the documents sent so far. Without this, a document that either side refuses would be offered for
   * ever.
   */
  const seen = new Set<string>()
  const unseen = (offered: Swap): Swap['documents'] =>
    offered.documents.filter(({ signature }) => addIfNew(seen, signature))
  let ours = await documents.offer({})
  for (let round = 0; round < MAX_ROUNDS; round++) {
    const theirs = swapIn(await send(context, url, 'POST', ours, signal))
    const received = unseen(theirs)
    await documents.take(received, peer)
    const offered = await documents.offer(theirs.have)
    ours = { have: offered.have, documents: unseen(offered) }
    if (received.length + ours.documents.length === 0) return { hasSent: round > 0, theirTag: tagOf(theirs.have) }
  }
  throw new RangeError('The swap has not ended.')
}

function send(
  context: CallContext,
  url: string,
  method: 'POST' | 'PUT',
  body: object,
  outer?: AbortSignal,
): Promise<Answered> {
  const headers = {
    'content-type': 'application/json',
    ...(method === 'POST' && { authorization: `Bearer ${jwtFor(context)}` }),
  }
  const call = (signal: AbortSignal): Promise<Answered> =>
    exchange(context.network, endpoint(url, DOCUMENTS_PATH), { method, headers, body: JSON.stringify(body), signal })
  return withTimeout(call, outer, context.clock)
}
