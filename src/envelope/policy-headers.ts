// The HTTP headers that state a policy.
import { clip, invalidField } from '../base/refusal.js'
import type { Sovereignty } from '../sovereignty/policy.js'

export const POLICY_HEADERS = {
  classification: 'stampgate-classification',
  residency: 'stampgate-residency',
  model_class: 'stampgate-model-class',
  ttl_seconds: 'stampgate-timeout',
}

const FIELDS = Object.entries(POLICY_HEADERS)
const NAMES = Object.values(POLICY_HEADERS)
const ADVICE = `The policy headers are ${NAMES.join(', ')}. The last is the ttl.`

/** A misspelt header that was ignored would leave the policy looser than its sender meant. */
export function refuseUnknownHeaders(headers: Headers, known: string[], advice: string): void {
  headers.forEach((_, name) => {
    if (/^(x[-_])?stampgate[-_]/.test(name) && !known.includes(name))
      throw invalidField(clip(name, 64), `is not a header that can be used here. ${advice}`)
  })
}

/**
 * The policy fields in the headers, not yet validated. Throws for any other `Stampgate-` header not listed in `others`.
 */
export function policyInHeaders(headers: Headers, others: string[] = []): Partial<Sovereignty> {
  refuseUnknownHeaders(
    headers,
    [...NAMES, ...others],
    others.length > 0 ? `${ADVICE} Also allowed: ${others.join(', ')}.` : ADVICE,
  )
  const policy: Record<string, string> = {}
  for (const [field, name] of FIELDS) {
    const value = headers.get(name)
    if (value !== null) policy[field] = value
  }
  if (policy.ttl_seconds === undefined) return policy
  if (!/^0*[1-9]\d{0,8}$/.test(policy.ttl_seconds))
    throw invalidField('Stampgate-Timeout', 'must be a whole number of seconds, from 1.')
  return { ...policy, ttl_seconds: Number(policy.ttl_seconds) }
}
