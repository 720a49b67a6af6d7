// Which shards a partner's erasure requests go to.
import type { ErasureAnswer, ErasureRequest } from '../../evidence/erasure.js'

interface ErasingShard {
  policies(digests: string[]): Promise<Map<string, unknown>>
  /** One answer for each request, or none for one that the partner must make again later. */
  takeErasures(from: string, requests: ErasureRequest[], isRecalled?: boolean): Promise<(ErasureAnswer | undefined)[]>
}

/** A request's topic is only the asker's word. So one for an envelope that no shard has yet bars it in all of them. */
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
    const given = part.length > 0 ? await shard.takeErasures(from, part, isRecalled) : []
    for (const [place, request] of part.entries()) answers.get(request)?.push(given[place])
  }
  await Promise.all(shards.map(ask))
  return [...answers.values()].flatMap((given) => given.reduce(leastReassuring) ?? [])
}

/** The envelope may have come to one shard meanwhile. That one then refuses, has passed it on, or erased it later. */
function leastReassuring(one?: ErasureAnswer, other?: ErasureAnswer): ErasureAnswer | undefined {
  if (!one || !other) return undefined
  const [[ones], [others]] = [one.confirmations, other.confirmations]
  if (!ones || !others) return ones ? other : one
  const more = Object.values(ones.onward).flat().length - Object.values(others.onward).flat().length
  return more > 0 || (more === 0 && ones.erased_at > others.erased_at) ? one : other
}
