import { isPattern, NOT_A_PATTERN } from '../../envelope/topic.js'
import { clip, invalidField, Refusal } from '../../sovereignty/refusal.js'

export const MAX_QUERY_LENGTH = 2048

export interface SubscribeQuery {
  topics?: string[]
  after: string
  name?: string
}

/** A query's parameters. A misspelt or repeated one is refused, since ignoring it could widen what was asked for. */
export function readParameters<Name extends string>(
  search: string,
  names: readonly Name[],
): Partial<Record<Name, string>> {
  const found: Partial<Record<Name, string>> = {}
  for (const [given, value] of new URLSearchParams(search)) {
    const name = names.find((each) => each === given)
    if (!name) throw invalidField(clip(given), `is not a parameter of this call. It takes ${names.join(', ')}.`)
    if (name in found) throw invalidField(name, 'is given twice. Keep one.')
    found[name] = value
  }
  return found
}

export function readSubscribeQuery(search: string, shards: number): SubscribeQuery {
  if (search.length > MAX_QUERY_LENGTH)
    throw invalidField('topics', `makes the query longer than ${MAX_QUERY_LENGTH} characters. Use wildcards.`)
  const { topics, after, name } = readParameters(search, ['topics', 'after', 'name', 'shard'])
  const patterns = topics?.split(',').map((pattern) => pattern.trim())
  if (patterns && !patterns.every(isPattern)) throw invalidField('topics', NOT_A_PATTERN)
  if (name !== undefined && !/^[^\p{Cc}]{1,255}$/u.test(name))
    throw invalidField('name', 'must be 1 to 255 characters, none of them a control character.')
  if (shardIn(search, shards) === undefined)
    throw new Refusal(
      'shard-required',
      `This gateway has ${shards} shard(s). Open one socket for each, with shard=0 to shard=${shards - 1}.`,
      {
        path: 'shard',
      },
    )
  return { topics: patterns, after: after ?? 'start', name }
}

/** The shard that a query names, or undefined if it must name one and does not. */
export function shardIn(search: string, shards: number): number | undefined {
  const text = new URLSearchParams(search).get('shard') ?? (shards === 1 ? '0' : '')
  return /^\d{1,3}$/.test(text) && Number(text) < shards ? Number(text) : undefined
}
