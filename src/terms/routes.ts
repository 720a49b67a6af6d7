// A trie that finds the routes for a topic. Lookup time does not grow with the number of routes that do not match.
import { ensure } from '../base/collections.js'
import { matchesIdentity } from '../chain/identity.js'

/** How many lookups are cached. Each envelope repeats its lookup for each of its destinations. */
const MAX_CACHED = 4096

export interface Route {
  from: string
  to: string
  topics: string[]
  origins: string[]
}

/** A node of the trie. `*` and `>` are edges like any other token. */
interface Node {
  next: Map<string, Node>
  /** The indexes of the routes with a pattern that ends here. */
  routes: number[]
}

export class RouteTable<Each extends Route = Route> {
  /** The first edge from the root is the sender's identity. */
  readonly #root: Node = { next: new Map(), routes: [] }
  readonly #cache = new Map<string, ReadonlySet<string>>()

  constructor(private readonly routes: Each[]) {
    for (const [index, { from, topics }] of routes.entries())
      for (const pattern of topics) [from, ...pattern.split('.')].reduce(stepOrAdd, this.#root).routes.push(index)
  }

  /** The routes that match, in their configured order, ignoring `origins`. */
  routesFor(from: string, topic: string): Each[] {
    const found: number[][] = []
    let nodes = [this.#root.next.get(from) ?? []].flat()
    for (const token of topic.split('.')) {
      for (const { next } of nodes) found.push(next.get('>')?.routes ?? [])
      nodes = nodes.flatMap(({ next }) => [...new Set([next.get(token) ?? [], next.get('*') ?? []].flat())])
    }
    const indexes = new Set([...found.flat(), ...nodes.flatMap(({ routes }) => routes)])
    return [...indexes].sort((a, b) => a - b).map((index) => this.routes[index] as Each)
  }

  /** The peers that the matching routes lead to, for this origin. */
  destinations(from: string, origin: string, topic: string): ReadonlySet<string> {
    const cacheKey = `${from} ${origin} ${topic}`
    let answer = this.#cache.get(cacheKey)
    if (answer) return answer
    const routes = this.routesFor(from, topic).filter(({ origins }) => matchesIdentity(origins, origin))
    answer = new Set(routes.map(({ to }) => to))
    if (this.#cache.size >= MAX_CACHED) this.#cache.clear()
    this.#cache.set(cacheKey, answer)
    return answer
  }
}

function stepOrAdd({ next }: Node, token: string): Node {
  return ensure(next, token, () => ({ next: new Map(), routes: [] }))
}
