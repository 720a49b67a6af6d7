import { invalidField, Refusal, refuseUnknown } from '../base/refusal.js'
import { isInside, isPlace, notAPlace, type Place, tidyPlace } from './places.js'
import {
  CLASSIFICATIONS,
  type Classification,
  MODEL_CLASSES,
  MODELS,
  type Model,
  onScale,
  type Policy,
  policyOf,
  readSovereignty,
  type Sovereignty,
} from './policy.js'

/** Whoever would hold an envelope. */
export interface Reader {
  location: Place
  /** The highest classification that it may see. Default: `public`. */
  clearance?: Classification
  /** The most capable class of model that it shows content to. Default: `frontier`. */
  model?: Model
}

export type Answer =
  { allowed: true; code?: undefined; reason: string } | { allowed: false; code: string; reason: string }

export interface Decision {
  /** May the reader see it? */
  see: Answer
  /** May it be forwarded to `options.to`, or without one, to the reader? */
  forward: Answer
  /** May the reader store it? The reason says until when. */
  store: Answer
  /** May the reader show it to its class of model? */
  model: Answer
}

export interface DecideOptions {
  to?: Reader
  /** Milliseconds since 1970. Default: the clock. */
  now?: number
}

/**
 * Answers the four questions from the envelope alone. It does not check the stamps: verify first.
 * Throws `invalid-field` for an envelope with no valid policy, which nobody may assume is public.
 */
export function decide(
  envelope: { meta: { published_at_ns: string }; sovereignty?: Sovereignty },
  reader: Reader,
  options: DecideOptions = {},
): Decision {
  refuseUnknown(options, ['to', 'now'], 'the options')
  const { to, now = Date.now() } = options
  const policy = policyOf(readSovereignty(envelope.sovereignty ?? {}, true), envelope.meta.published_at_ns)
  const me = tidyReader(reader, 'reader')
  const there = to ? tidyReader(to, 'to') : me
  const unseen = overClearance(policy, me) ?? outsideResidency(policy, me.location) ?? expiry(policy, now)
  const fits = (who: Required<Reader>): string =>
    `Clearance ${who.clearance} covers ${policy.classification}, and ${who.location} is inside ${policy.residency}.`
  return {
    see: answer(unseen, fits(me)),
    forward: answer(unseen ?? barrier(policy, there, now), `${fits(there)} Model ${there.model} is allowed.`),
    store: answer(unseen, `It may be kept in ${me.location} until ${new Date(policy.expires_at).toISOString()}.`),
    model: answer(unseen ?? overModelClass(policy, me), `Model class ${policy.model_class} allows model ${me.model}.`),
  }
}

/** The one policy function. Returns why `reader` may not receive an envelope now, or undefined if it may. */
export function barrier(policy: Policy, reader: Required<Reader>, now: number): Refusal | undefined {
  return (
    overClearance(policy, reader) ??
    outsideResidency(policy, reader.location) ??
    overModelClass(policy, reader) ??
    expiry(policy, now)
  )
}

export function outsideResidency({ residency }: Pick<Policy, 'residency'>, location: Place): Refusal | undefined {
  if (isInside(location, residency)) return undefined
  const message = `The envelope must stay inside ${residency}, and ${location} is not. Send it to a holder inside ${residency}.`
  return new Refusal('residency-violation', message)
}

export function expiry(policy: Policy, now: number): Refusal | undefined {
  if (now < policy.expires_at) return undefined
  const when = new Date(policy.expires_at).toISOString()
  return new Refusal(
    'expired',
    `The envelope expired at ${when}. Publish a new one, with a ttl that covers its journey.`,
  )
}

function overClearance({ classification }: Policy, { clearance }: Required<Reader>): Refusal | undefined {
  if (CLASSIFICATIONS.indexOf(classification) <= CLASSIFICATIONS.indexOf(clearance)) return undefined
  const message = `The envelope is ${classification}, above the clearance ${clearance}. Send it to a reader cleared for it.`
  return new Refusal('clearance-exceeded', message)
}

function overModelClass({ model_class }: Policy, { model }: Required<Reader>): Refusal | undefined {
  if (MODELS.indexOf(model) <= MODEL_CLASSES.indexOf(model_class)) return undefined
  const message = `Model class ${model_class} does not allow a ${model} model. Send it to a reader with a lower class of model.`
  return new Refusal('model-class-violation', message)
}

function tidyReader({ location, clearance = 'public', model = 'frontier' }: Reader, path: string): Required<Reader> {
  const place = tidyPlace(location ?? '')
  if (!isPlace(place)) throw invalidField(`${path}.location`, notAPlace(location ?? ''))
  return {
    location: place,
    clearance: onScale(CLASSIFICATIONS, clearance, `${path}.clearance`, true),
    model: onScale(MODELS, model, `${path}.model`, true),
  }
}

function answer(refusal: Refusal | undefined, reason: string): Answer {
  return refusal ? { allowed: false, code: refusal.code, reason: refusal.message } : { allowed: true, reason }
}
