// What to tell people when a policy bars a release: which setting is in the way, and the command that changes it.
import { Refusal } from '../base/refusal.js'
import { shellWord } from '../base/text.js'
import { isInside } from '../sovereignty/places.js'
import { CLASSIFICATIONS, MODEL_CLASSES, MODELS, type Policy } from '../sovereignty/policy.js'
import type { PeerTerms, RoutingContext } from './terms.js'

type Handling = Pick<Policy, 'classification' | 'residency' | 'model_class'>

const MODEL_USE = { none: 'shows content to no AI model', 'local-only': 'shows content only to local models' }

/**
 * The command that lets `reader` receive this policy. It changes every setting that is in the way, so that one run is
 * enough. There is none for a reader outside the residency, because no setting moves a peer.
 */
export function peerUpdateFor(policy: Handling, reader: PeerTerms): { condition: string; command: string } | undefined {
  const { classification, residency, model_class } = policy
  const highestModel = MODEL_CLASSES.indexOf(model_class)
  const changes = [
    CLASSIFICATIONS.indexOf(classification) > CLASSIFICATIONS.indexOf(reader.clearance) && {
      condition: `may see ${classification} content`,
      flag: `--clearance ${classification}`,
    },
    model_class !== 'frontier-ok' &&
      MODELS.indexOf(reader.model) > highestModel && {
        condition: MODEL_USE[model_class],
        flag: `--model ${MODELS[highestModel]}`,
      },
  ].filter((change) => change !== false)
  if (changes.length === 0 || !isInside(reader.location, residency)) return undefined
  return {
    condition: `If ${reader.id} ${changes.map(({ condition }) => condition).join(' and ')}`,
    command: `stampgate peer update ${reader.id} ${changes.map(({ flag }) => flag).join(' ')}`,
  }
}

/** The refusal for an envelope that `barrier` keeps from `reader`. An outside sender learns nothing about our peers. */
export function withheldRefusal(
  routing: RoutingContext,
  reader: PeerTerms,
  barrier: Refusal,
  isOurs: boolean,
): Refusal {
  const { code, message } = barrier
  if (!isOurs)
    return new Refusal(
      code,
      `The envelope's policy bars every destination that it is routed to. The gateway's operator can see what to change with \`${checkCommandFor(routing)}\`.`,
    )
  const update = peerUpdateFor(routing.policy, reader)
  const advice = update ? ` ${update.condition}, the gateway's operator can run \`${update.command}\`.` : ''
  return new Refusal(code, `Withheld from ${reader.id}. ${message}${advice}`)
}

function checkCommandFor({ topic, from, origin, policy }: RoutingContext): string {
  const sender = `--from ${from}${origin === from ? '' : ` --origin ${origin}`}`
  return `stampgate check --topic ${shellWord(topic)} ${sender} --classification ${policy.classification} --residency ${policy.residency} --model-class ${policy.model_class}`
}
