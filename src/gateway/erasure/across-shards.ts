// Distributes a partner's erasure requests among the shards, and merges the shards' answers.
import type { ErasureAnswer, ErasureRequest } from '../../evidence/erasure.js'
import type { Erasing } from './erasing.js'

interface ErasingShard {
  policies(digests: string[]): Promise<Map<string, unknown>>
  erasing: Erasing
}

/**
 * The topic in a request is unverified, so it cannot choose the shard. If no shard has the envelope yet, every shard
 * gets the request and bars the envelope.
 */
export async function takeErasuresIn(
  shards: ErasingShard[],
  from: string,
  requests: ErasureRequest[],
  isRecalled?: boolean,
): Promise<ErasureAnswer[]> {
  const digests = requests.map(({ digest }) => digest)
  const known = shards.length > 1 ? await Promise.all(shards.map((shard) => shard.policies(digests))) : []
  const answers = new Map(requests.map((request) => [request, [] as (ErasureAnswer | undefined)[]]))
  const ask = async (shard: ErasingShard, index: number): Promise<void> => {
    const part = requests.filter(({ digest }) => known[index]?.has(digest) || !known.some((each) => each.has(digest)))
    const given = part.length > 0 ? await shard.erasing.takeRequests(from, part, isRecalled) : []
    for (const [place, request] of part.entries()) answers.get(request)?.push(given[place])
  }
  await Promise.all(shards.map(ask))
  return [...answers.values()].flatMap((given) => given.reduce(weakerAnswer) ?? [])
}

/**
 * Picks the answer that promises less. The envelope may have reached one shard in the meantime, and that shard then
 * refuses the request, has passed the envelope on, or has erased it later.
 */
function weakerAnswer(one?: ErasureAnswer, other?: ErasureAnswer): ErasureAnswer | undefined {
  if (!one || !other) return undefined
  const [[ones], [others]] = [one.confirmations, other.confirmations]
  if (!ones || !others) return ones ? other : one
  const more = Object.values(ones.onward).flat().length - Object.values(others.onward).flat().length
  return more > 0 || (more === 0 && ones.erased_at > others.erased_at) ? one : other
}
