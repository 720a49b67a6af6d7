// Who may have what. It uses nothing of the product's, so that a mistake there is not made here too.

const CLEARANCES = ['public', 'internal', 'confidential', 'restricted'] as const
const PLACES = { any: ['DE', 'FR', 'US'], EU: ['DE', 'FR'], DE: ['DE'], US: ['US'] }
const MODELS = { none: ['none'], 'local-only': ['none', 'local'], 'frontier-ok': ['none', 'local', 'frontier'] }

export interface Policy {
  classification: (typeof CLEARANCES)[number]
  residency: keyof typeof PLACES
  model_class: keyof typeof MODELS
}

export interface Reader {
  location: 'DE' | 'FR' | 'US'
  clearance: (typeof CLEARANCES)[number]
  model: 'none' | 'local' | 'frontier'
}

export function mayBeIn({ residency }: Policy, { location }: Reader): boolean {
  return PLACES[residency].includes(location)
}

export function allows(policy: Policy, reader: Reader): boolean {
  return (
    mayBeIn(policy, reader) &&
    CLEARANCES.indexOf(policy.classification) <= CLEARANCES.indexOf(reader.clearance) &&
    MODELS[policy.model_class].includes(reader.model)
  )
}
