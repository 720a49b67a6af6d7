// The envelopes that a run publishes.
import type { Planned } from '../simulator/model/book.js'
import { destinations } from '../simulator/model/flow.js'
import { mayBeIn, type Policy } from '../simulator/model/policy.js'
import type { Random } from '../simulator/model/random.js'
import { FLOWS, type Flow, gatewayOf, POLICIES, readerOf } from './federation.js'

export function planEnvelopes(random: Random, count: number): Planned[] {
  const flows = FLOWS.flatMap((flow) => Array<Planned[]>(flow.share).fill(variantsOf(flow)))
  return Array.from({ length: count }, () => random.pick(random.pick(flows)))
}

function variantsOf(flow: Flow): Planned[] {
  const { publisher, topics } = flow
  return POLICIES.flatMap(([weight, policy]) => Array<Policy>(weight).fill(policy))
    .filter((policy) => mayBeIn(policy, readerOf(gatewayOf(publisher))))
    .flatMap((policy) => topics.map((topic) => ({ publisher, topic, policy, ...destinations(flow, policy, readerOf) })))
}
