import { readParameters } from '../../base/parameters.js'
import { invalidField, Refusal } from '../../base/refusal.js'
import { readTopicsParameter } from '../../envelope/topic.js'

export const MAX_QUERY_LENGTH = 2048

export interface SubscribeQuery {
  topics?: string[]
  after: string
  name?: string
  erasures: boolean
  subjects: boolean
  peek: boolean
}

export function readSubscribeQuery(search: string, shards: number): SubscribeQuery {
  if (search.length > MAX_QUERY_LENGTH)
    throw invalidField('topics', `makes the query longer than ${MAX_QUERY_LENGTH} characters. Use wildcards.`)
  const given = readParameters(search, ['topics', 'after', 'name', 'shard', 'erasures', 'subjects', 'peek'])
  const { topics, after, name } = given
  const patterns = readTopicsParameter(topics)
  if (name !== undefined && !/^[^\p{Cc}]{1,255}$/u.test(name))
    throw invalidField('name', 'must be 1 to 255 characters, none of them a control character.')
  const [erasures, peek] = [readFlag('erasures', given.erasures), readFlag('peek', given.peek)]
  const subjects = readFlag('subjects', given.subjects)
  if (shardIn(search, shards) === undefined)
    throw new Refusal(
      'shard-required',
      `This gateway has ${shards} shard(s). Open one socket for each, with shard=0 to shard=${shards - 1}.`,
      { path: 'shard' },
    )
  return { topics: patterns, after: after ?? 'start', name, erasures, subjects, peek }
}

function readFlag(name: string, text = 'false'): boolean {
  if (text !== 'true' && text !== 'false') throw invalidField(name, 'must be true or false.')
  return text === 'true'
}

/** The shard that a query names, or undefined if it must name one and does not. */
export function shardIn(search: string, shards: number): number | undefined {
  const text = new URLSearchParams(search).get('shard') ?? (shards === 1 ? '0' : '')
  return /^\d{1,3}$/.test(text) && Number(text) < shards ? Number(text) : undefined
}
