// What a seed decides before the run starts: the organisations, their links and flows, and which features are on.
import { gatewayOf, type Way } from './model/flow.js'
import type { Reader } from './model/policy.js'
import { Random } from './model/random.js'
import { addPool, describePool, type Pool } from './pools.js'

/** Features that shape the federation or its traffic, with the share of seeds that has each. */
const FIRST_TRAITS = {
  calls: 0.5,
  sealing: 0.3,
  'tight-policies': 0.6,
  'policy-headers': 0.3,
  cloudevents: 0.2,
  redirects: 0.3,
  'short-ttl': 0.35,
  'short-retention': 0.15,
  'slow-hubs': 0.5,
  shards: 0.15,
  replicas: 0.25,
  'fast-replica': 0.4,
  'skewed-clocks': 0.35,
}

/** Each of these has a random sequence of its own. So a seed without the trait runs as if the trait did not exist. */
const SEPARATE_TRAITS = {
  queues: 0.33,
  'webhook-keys': 0.12,
  'webhook-attempts': 0.12,
  streams: 0.6,
  subjects: 0.3,
  files: 0.3,
  roots: 0.3,
  directory: 0.2,
  'unwritable-journal': 0.3,
}

export const TRAITS = { ...FIRST_TRAITS, ...SEPARATE_TRAITS }

export type Trait = keyof typeof TRAITS

export interface Flow extends Way {
  kind: 'events' | 'calls'
  /** It publishes or calls, with a key of its own if `signs`, and otherwise with a token. */
  publisher: string
  signs: boolean
  topics: string[]
}

export interface Site {
  gateway: string
  shards: number
  /** How far ahead the clock of each replica is. A gateway on SQLite has one. */
  skewsMs: number[]
}

export interface Plan {
  traits: Set<Trait>
  sites: Site[]
  readers: Map<string, Reader>
  links: { from: string; to: string; by: 'push' | 'pull' }[]
  flows: Flow[]
  pool?: Pool
  /** The settings of every webhook. */
  webhooks: { concurrency?: number; maxAttempts?: number }
}

const NAMES = ['acme', 'globex', 'initech', 'hooli', 'wonka']

/** A hub's name says how it receives. */
export function roleOf(party: string): string {
  return party.replace(/^.*\.|\d+$/g, '')
}

export function hasOneShard({ sites }: Plan, id: string): boolean {
  return sites.some(({ gateway, shards }) => gateway === id && shards === 1)
}

export function makePlan(seed: number, wanted: string[], unwanted: string[]): Plan {
  const random = new Random(seed, 'plan')
  const isDrawn = (trait: Trait): boolean =>
    (trait in SEPARATE_TRAITS ? new Random(seed, `trait ${trait}`) : random).chance(TRAITS[trait])
  const all = Object.keys(TRAITS) as Trait[]
  const traits = new Set(all.filter((trait) => (isDrawn(trait) || wanted.includes(trait)) && !unwanted.includes(trait)))
  if (traits.has('directory')) traits.add('roots')
  const gateways = NAMES.slice(0, random.pick([3, 3, 3, 3, 4, 4, 5])).map((name) => `${name}.gateway`)
  const replicated = traits.has('replicas') ? random.pick(gateways) : undefined
  const sites = gateways.map((gateway): Site => {
    const skew = traits.has('skewed-clocks') ? random.pick([0, 0, 900, -4000, 60_000]) : 0
    const second = traits.has('fast-replica') ? 45_000 : 0
    const shards = traits.has('shards') ? random.pick([1, 2]) : 1
    return { gateway, shards, skewsMs: gateway === replicated ? random.shuffled([0, second]) : [skew] }
  })
  const flows = makeFlows(random, gateways, traits)
  const [links, readers] = [makeLinks(random, flows), makeReaders(random, flows)]
  const pool = traits.has('queues') ? addPool(new Random(seed, 'pool'), { flows, readers }) : undefined
  const webhooks = {
    concurrency: traits.has('webhook-keys') ? new Random(seed, 'webhook keys').pick([2, 8]) : undefined,
    maxAttempts: traits.has('webhook-attempts') ? new Random(seed, 'webhook attempts').pick([1, 2, 4]) : undefined,
  }
  return { traits, sites, flows, links, readers, pool, webhooks }
}

/** The first flow crosses a gateway in between. Further ones are added until every gateway takes part. */
function makeFlows(random: Random, gateways: string[], traits: Set<Trait>): Flow[] {
  const flows: Flow[] = []
  const add = (kind: Flow['kind'], way: string[]): void => {
    const hubAt = (gateway: string | undefined, name: string): string => `${gateway?.split('.')[0]}.${name}`
    const recipientsAt = (gateway: string): string[] => {
      const names =
        gateway === way.at(-1) ? ['reader', 'hook', 'reader hook'] : ['', '', 'reader', 'hook', 'reader hook']
      return (random.pick(names).match(/\w+/g) ?? []).map((name) => hubAt(gateway, name))
    }
    const index = flows.length
    flows.push({
      kind,
      way,
      publisher: hubAt(way[0], `app${index}`),
      signs: random.chance(0.4),
      topics: kind === 'calls' ? [`tools.t${index}`] : [`news.f${index}.a`, `news.f${index}.b`],
      hubs:
        kind === 'calls'
          ? [hubAt(way.at(-1), `${random.pick(['service', 'service', 'worker'])}${index}`)]
          : way.flatMap(recipientsAt),
    })
  }
  const someWay = (lengths: number[]): string[] => random.shuffled(gateways).slice(0, random.pick(lengths))
  add('events', someWay([3]))
  if (traits.has('calls')) add('calls', someWay([2, 2, 3]))
  for (const gateway of gateways)
    if (!flows.some(({ way }) => way.includes(gateway)))
      add('events', random.shuffled([gateway, random.pick(flows[0]?.way ?? [])]))
  if (random.chance(0.5)) add('events', someWay([1, 2, 2, 3]))
  return flows
}

function makeLinks(random: Random, flows: Flow[]): Plan['links'] {
  const links = new Map<string, Plan['links'][number]>()
  for (const { kind, way } of flows) {
    for (const stops of kind === 'calls' ? [way, way.toReversed()] : [way])
      for (const [index, to] of stops.slice(1).entries()) {
        const from = stops[index] as string
        links.set(`${from} ${to}`, { from, to, by: random.pick(['push', 'pull']) })
      }
  }
  return [...links.values()]
}

function makeReaders(random: Random, flows: Flow[]): Plan['readers'] {
  const readers = new Map<string, Reader>()
  const any = (): Reader => ({
    location: random.pick(['DE', 'DE', 'FR', 'US']),
    clearance: random.pick(['restricted', 'restricted', 'confidential', 'internal']),
    model: random.pick(['none', 'none', 'local', 'frontier']),
  })
  for (const gateway of flows.flatMap(({ way }) => way)) readers.set(gateway, any())
  for (const { publisher, hubs } of flows)
    for (const hub of [publisher, ...hubs])
      readers.set(hub, { ...any(), location: (readers.get(gatewayOf(hub)) as Reader).location })
  return readers
}

export function describePlan({ traits, sites, links, flows, pool, webhooks }: Plan): string[] {
  const notes = ({ shards, skewsMs }: Site): string =>
    `${shards} shard(s), ${skewsMs.length} replica(s), clocks off by ${skewsMs.join(' and ')} ms`
  return [
    `Traits: ${[...traits].join(', ') || 'none'}`,
    ...sites.map((site) => `${site.gateway}: ${notes(site)}`),
    `Links: ${links.map(({ from, to, by }) => `${from} to ${to} by ${by}`).join(', ')}`,
    ...flows.map(
      ({ publisher, signs, kind, way, hubs }) =>
        `${publisher} (${signs ? 'key' : 'token'}) sends ${kind} via ${way.join(', ')} to ${hubs.join(', ')}`,
    ),
    ...(pool ? describePool(pool) : []),
    ...(webhooks.concurrency ? [`Webhooks take ${webhooks.concurrency} requests at once`] : []),
    ...(webhooks.maxAttempts ? [`Webhooks have ${webhooks.maxAttempts} attempt(s)`] : []),
  ]
}
