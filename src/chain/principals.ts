// Works out which Myelin principals stand behind identity patterns, from the cards or else from the names.
import { matchesIdentity } from './identity.js'
import type { Trust } from './trust.js'

/** Identity patterns, and the principals behind them. */
export interface Coverage {
  patterns: string[]
  principals: Set<string>
}

const NAMED_PRINCIPAL = /^(?:did:mf:(?:agent|stack|principal|hub)\.([^.*]+)(?:\.|$)|([^.:*]+)\.)/
const WHOLE_CLASSES = ['agent', 'stack', 'principal', 'hub'].map((name) => `did:mf:${name}.`)

export function coverageOf(claims: string[], trust: Trust): Coverage {
  const patterns = claims.filter(isSpecific)
  const named = patterns
    .filter((pattern) => !trust.keys(pattern).some((key) => key.myelinPrincipal))
    .flatMap((pattern) => NAMED_PRINCIPAL.exec(pattern)?.slice(1).find(Boolean) ?? [])
  return { patterns, principals: new Set([...principalsOnCards(patterns, trust), ...named]) }
}

export function principalsOnCards(claims: string[], trust: Trust): string[] {
  const patterns = claims.filter(isSpecific)
  return trust.cards
    .filter(({ id }) => matchesIdentity(patterns, id))
    .flatMap(({ id }) => trust.keys(id).flatMap((key) => key.myelinPrincipal ?? []))
}

/** False for a pattern such as `*` or `did:mf:agent.*`, which matches everybody and so identifies no principal. */
function isSpecific(pattern: string): boolean {
  return !WHOLE_CLASSES.some((prefix) => matchesIdentity([pattern], prefix))
}
