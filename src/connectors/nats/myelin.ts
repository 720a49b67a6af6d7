// For a Myelin hub: which subject an envelope is published on, and which refusals importing a card can fix.
import type { Refusal } from '../../base/refusal.js'
import type { Hop } from '../../chain/chain.js'
import { verifyChain } from '../../chain/verify.js'
import type { Setup } from '../../config/setup.js'
import type { Message } from '../../envelope/message.js'
import { sourceOf } from '../../envelope/myelin/rules.js'
import type { MyelinEnvelope } from '../../envelope/myelin/schema.js'
import { addresseeOf, askedSubject, subjectFit, taskSubject } from '../../envelope/myelin/task.js'
import { matchesTopic } from '../../envelope/topic.js'
import { speakersFor } from '../../terms/routing.js'
import { destinations, noRoute } from '../../terms/terms.js'
import type { Hub } from './settings.js'

/** A Myelin stamp names no key, so a signer that has changed its key shows as a wrong signature. */
const FIXED_BY_A_CARD = [
  'unknown-principal',
  'untrusted-hub',
  'key-not-valid',
  'key-revoked',
  'stamp-signature-invalid',
]

/**
 * The subject that the sender asks for is unsigned, so it is used only if the hub's `import` allows it. The default is
 * the topic.
 */
export function subjectOnHub(envelope: MyelinEnvelope, topic: string, hub: Hub, setup: Setup): string {
  const isImported = (subject?: string): subject is string => matchesTopic(hub.import ?? [], subject ?? '') && !!subject
  const asked = askedSubject(envelope)
  const addressee = addresseeOf(envelope, setup.trust)
  if (!addressee) return isImported(asked) ? asked : topic

  const fit = subjectFit(envelope, addressee)
  if (fit === 'fits' && isImported(asked)) return asked
  // A hub that imports a sender's subjects also gets that sender's tasks, but only on its own principal's task
  // subjects.
  const own = speakersFor(addressee, setup).peers.includes(hub.id) ? taskSubject(envelope, addressee) : undefined
  const { principal, stack } = sourceOf(envelope)
  if (own && [own, topic, `federated.${principal}.${stack}.${envelope.type}`].some(isImported)) return own
  return fit === 'no-task' && isImported(asked) ? asked : topic
}

/** Why this message cannot pass until its signer is imported, or is named as an origin. */
export function lacksCard(message: Message, from: string, { trust, terms }: Setup): Refusal | undefined {
  const { fault } = verifyChain(message, trust)
  if (fault) return FIXED_BY_A_CARD.includes(fault.code) ? fault : undefined
  const { format, topic, policy, hops } = message
  const routing = { from, origin: (hops[0] as Hop).identity, format, topic, policy }
  return destinations(terms, routing).length === 0 ? noRoute(routing) : undefined
}
