// Who operated a gateway, as its ledger records it.

import * as z from 'zod'

export const MAX_NAME_LENGTH = 255

const name = z.string().min(1).max(MAX_NAME_LENGTH)

export const operatorSchema = z.strictObject({
  name,
  /** How the gateway knows the name. `unauthenticated` is for the system user who ran a command on a stopped gateway. */
  via: z.enum(['token', 'login', 'admin-token', 'unauthenticated']),
  /** For a login whose name is not its `sub` claim: that claim, which outlasts a change of name. */
  sub: name.optional(),
})

export type Operator = z.output<typeof operatorSchema>

export function operatorInWords({ name, via }: Operator): string {
  if (via === 'admin-token') return 'someone with the shared admin token'
  if (via === 'unauthenticated') return `the system user ${name} (unauthenticated)`
  return `${name} (${via === 'token' ? 'personal token' : 'login'})`
}
