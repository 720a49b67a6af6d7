// `check --topic`: who would receive an envelope, and why the others would not.
import { invalidField } from '../base/refusal.js'
import { nanoseconds } from '../base/time.js'
import { isTopic } from '../envelope/topic.js'
import type { Setup } from '../gateway/setup.js'
import { outsideResidency } from '../sovereignty/decide.js'
import { loosensLabel, policyOf } from '../sovereignty/policy.js'
import { mistypedTopic } from '../terms/slips.js'
import { labelFor, releaseBarrier } from '../terms/terms.js'
import { peerNamed } from './change.js'
import { needsPolicy, type PolicyFlags, policyFrom } from './options.js'
import { columns, policyLine } from './terminal.js'

export interface ExplainFlags extends PolicyFlags {
  from?: string
  origin?: string
}

export function explain(setup: Setup, topic: string, flags: ExplainFlags): string[] {
  if (!isTopic(topic)) throw invalidField('--topic', 'must be one topic, such as trades.executed, and not a pattern.')
  const routed = [...setup.peers.values()].filter(({ id }) => setup.terms.routes.some(({ from }) => from === id))
  const senders = flags.from ? [peerNamed(setup, flags.from)] : routed
  if (senders.length === 0) return ['There are no routes, so nobody would receive it.']
  const now = Date.now()
  const known = senders.filter((sender) => flags.classification || labelFor(sender, topic))
  if (known.length === 0) throw needsPolicy()
  return known.flatMap((sender) => {
    const label = labelFor(sender, topic)
    // The ttl bars nobody at the moment of publishing, so it need not be given.
    const sovereignty = policyFrom({ ...flags, ttl: flags.ttl ?? label?.ttl_seconds ?? 3600 }, label)
    if (!sovereignty) throw needsPolicy()
    const policy = policyOf(sovereignty, nanoseconds(now))
    const heading = `${topic} from ${sender.id}: ${policyLine(policy)}`
    const refusal =
      outsideResidency(policy, sender.location) ??
      outsideResidency(policy, setup.signer(now).location) ??
      mistypedTopic(sender.labels, { topic, policy, ttlSeconds: sovereignty.ttl_seconds }) ??
      (label && loosensLabel(policy, sovereignty.ttl_seconds, label))
    if (refusal) return [heading, `  It would be refused on arrival. ${refusal.code}: ${refusal.message}`]
    const format = sender.bus === 'myelin' ? 'myelin' : 'stamped'
    const rows = [...setup.peers.keys()]
      .filter((to) => to !== sender.id)
      .map((to) => {
        const barrier = releaseBarrier(
          setup.terms,
          { from: sender.id, origin: flags.origin ?? sender.id, format, topic, policy },
          to,
          now,
        )
        return barrier
          ? ['no', to, `${barrier.code}: ${barrier.message.split('. ')[0]}.`]
          : ['yes', to, 'would receive it']
      })
    return [heading, ...columns(rows, '  ')]
  })
}
