export const IDENTITY = /^[a-z0-9][a-z0-9._:-]{0,254}$/

/** An identity, or a prefix of one that ends in `*`. */
export const IDENTITY_PATTERN = /^([a-z0-9][a-z0-9._:-]{0,254}\*?|\*)$/

export const NOT_AN_IDENTITY = 'must be an identity such as acme.gateway: lower-case letters, digits and . _ : -'

export function matchesIdentity(patterns: readonly string[], identity: string): boolean {
  return patterns.some((pattern) =>
    pattern.endsWith('*') ? identity.startsWith(pattern.slice(0, -1)) : identity === pattern,
  )
}

/** Whether some identity matches both patterns. */
export function overlaps(a: string, b: string): boolean {
  return matchesIdentity([a], b) || matchesIdentity([b], a)
}

/** The pattern for an identity's own organisation: `acme.*` for `acme.gateway`. A DID does not show one. */
export function organisationOf(identity: string): string | undefined {
  const dot = identity.indexOf('.')
  return dot < 0 || identity.includes(':') ? undefined : `${identity.slice(0, dot)}.*`
}
