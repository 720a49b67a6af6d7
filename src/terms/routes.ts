// Finds the routes that a topic takes, in a time that does not grow with those that it does not.
import { matchesIdentity } from '../chain/identity.js'

/** How many answers are remembered, since each envelope asks once more for each of its destinations. */
const REMEMBERED = 4096

export interface Route {
  from: string
  to: string
  topics: string[]
  origins: string[]
}

/** A step into the patterns. `*` and `>` are steps like any other token. */
interface Node {
  next: Map<string, Node>
  /** The indexes of the routes with a pattern that ends here. */
  routes: number[]
}

export class RouteTable {
  /** Its first step is the sender. */
  readonly #root: Node = { next: new Map(), routes: [] }
  readonly #answers = new Map<string, ReadonlySet<string>>()

  constructor(private readonly routes: Route[]) {
    for (const [index, { from, topics }] of routes.entries())
      for (const pattern of topics) [from, ...pattern.split('.')].reduce(stepOrAdd, this.#root).routes.push(index)
  }

  /** In their order, whatever their origins. */
  routesFor(from: string, topic: string): Route[] {
    const found: number[][] = []
    let nodes = [this.#root.next.get(from) ?? []].flat()
    for (const token of topic.split('.')) {
      for (const { next } of nodes) found.push(next.get('>')?.routes ?? [])
      nodes = nodes.flatMap(({ next }) => [...new Set([next.get(token) ?? [], next.get('*') ?? []].flat())])
    }
    const indexes = new Set([...found.flat(), ...nodes.flatMap(({ routes }) => routes)])
    return [...indexes].sort((a, b) => a - b).map((index) => this.routes[index] as Route)
  }

  /** The peers that those routes lead to, for this origin. */
  destinations(from: string, origin: string, topic: string): ReadonlySet<string> {
    const question = `${from} ${origin} ${topic}`
    let answer = this.#answers.get(question)
    if (answer) return answer
    const routes = this.routesFor(from, topic).filter(({ origins }) => matchesIdentity(origins, origin))
    answer = new Set(routes.map(({ to }) => to))
    if (this.#answers.size >= REMEMBERED) this.#answers.clear()
    this.#answers.set(question, answer)
    return answer
  }
}

function stepOrAdd({ next }: Node, token: string): Node {
  const node = next.get(token) ?? { next: new Map(), routes: [] }
  next.set(token, node)
  return node
}
