// The settings that say who may operate the gateway.

import * as z from 'zod'
import { invalidField } from '../base/refusal.js'
import { foldNames, settings, typedHash, typedWord } from '../chain/schema.js'
import { text, url } from './values.js'

/** Each role may do all that the roles before it may. */
export const ROLES = ['viewer', 'auditor', 'operator'] as const
export type Role = (typeof ROLES)[number]

export const operatorName = z
  .string()
  .trim()
  .toLowerCase()
  .regex(/^[\p{L}\p{N}][\p{L}\p{N}._@+-]{0,63}$/u, 'must be at most 64 letters, digits and . _ @ + -, such as "alice".')

const operator = settings({ role: typedWord(ROLES), token_sha256: typedHash }, (given, name) =>
  given.role === undefined && typeof given[name] === 'object'
    ? 'A name with a dot needs quotes, as in [operators."alice.meyer"].'
    : undefined,
)

const claimValues = z.array(text).optional()

const login = settings({
  issuer: text,
  audience: text,
  jwks_url: url,
  header: text.regex(/^[\w-]+$/, 'must be the name of a header, such as "Authorization".').default('Authorization'),
  name_claim: text.default('email'),
  roles_claim: text.default('groups'),
  roles: settings({ viewer: claimValues, auditor: claimValues, operator: claimValues }).refine(
    (roles) => Object.values(roles).flat().length > 0,
    'gives nobody a role. Write, for example, { operator = ["gateway-admins"] }.',
  ),
})

export const operatorSettings = {
  operators: z.preprocess(foldNames, z.record(operatorName, operator)).optional(),
  operator_login: login.optional(),
}

export type LoginSettings = z.output<typeof login>

export interface NamedOperator {
  name: string
  role: Role
}

/**
 * The named operators by the hashes of their tokens. A token that two share could not say who acted, so this throws for
 * one. `otherHolder` names whoever else has a token.
 */
export function operatorsByToken(
  operators: Record<string, z.output<typeof operator>>,
  otherHolder: (hash: string) => string | undefined,
): Map<string, NamedOperator> {
  const byToken = new Map<string, NamedOperator>()
  for (const [name, { role, token_sha256: hash }] of Object.entries(operators)) {
    const other = byToken.get(hash)?.name ?? otherHolder(hash)
    if (other)
      throw invalidField(
        `operators."${name}".token_sha256`,
        `is also that of ${other}. Remove this operator, and add it again with \`stampgate operator add\`.`,
      )
    byToken.set(hash, { name, role })
  }
  return byToken
}
