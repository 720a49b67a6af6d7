// Decides who sent a request to the admin API or the console, and whether that person may make it.

import type { Context } from 'hono'
import { sha256 } from '#primitives'
import { Refusal } from '../base/refusal.js'
import { JWT_SHAPE, unauthenticated } from '../chain/jwt.js'
import { type LoginSettings, ROLES, type Role } from '../config/operators.js'
import type { Setup } from '../config/setup.js'
import type { Operator } from '../evidence/operator.js'
import { bearerToken } from '../gateway/auth.js'
import type { Gateway } from '../gateway/gateway.js'
import { Login } from './login.js'
import type { AppOptions } from './options.js'

export interface SignedIn {
  operator: Operator
  role: Role
}

const ADMIN: SignedIn = { operator: { name: 'admin.token', via: 'admin-token' }, role: 'operator' }
const READ_ONLY: SignedIn = { operator: { name: 'readonly.token', via: 'token' }, role: 'viewer' }

const RIGHTS = { viewer: 'can only watch', auditor: 'can only watch, and export the ledger' }

/** A reload makes new settings, and so reads the provider's keys again. */
const logins = new WeakMap<LoginSettings, Login>()

/** Throws unless the sender has the role `needed`, or a higher one. */
export async function authorise(gateway: Gateway, options: AppOptions, c: Context, needed: Role): Promise<SignedIn> {
  const { headers } = c.req.raw
  const signedIn = await authenticate(gateway, options, headers)
  const { role, operator: proven } = signedIn
  if (isForgeable(headers, proven))
    throw new Refusal(
      'forbidden',
      'A page on another site may have sent this request. Use the console, or add the header "X-Requested-With: stampgate".',
    )
  // A replica with outdated settings may still list an operator who has been removed.
  if (signedIn !== ADMIN && signedIn !== READ_ONLY) await options.confirm?.()?.catch(throwIfOutdated)
  options.onAuthenticated?.(c.env, gateway.setup.id)
  if (role !== 'operator' && ROLES.indexOf(role) < ROLES.indexOf(needed))
    throw new Refusal('forbidden', `${proven.name} ${RIGHTS[role]}. This needs the role ${needed}.`)
  const operator = options.commandUser?.() ?? proven
  if (needed !== 'viewer')
    options.log('info', 'operator-request', { ...operator, method: c.req.method, path: c.req.path })
  return { operator, role }
}

/** A token that the sender chose comes first, so that the admin token also works through a proxy that adds a JWT. */
async function authenticate({ setup, clock }: Gateway, { network }: AppOptions, headers: Headers): Promise<SignedIn> {
  const settings = setup.config.operator_login
  const [authorization, added] = ['authorization', settings?.header].map((name) => name && headers.get(name))
  const chosen = withoutScheme(authorization)
  const known = chosen !== authorization && holderOf(setup, sha256(chosen))
  if (known) return known
  const jwt = [withoutScheme(added), chosen].find((each) => JWT_SHAPE.test(each))
  if (!settings || !jwt) throw unknownToken(setup, bearerToken(authorization ?? undefined))
  const login = logins.get(settings) ?? new Login(settings, network)
  logins.set(settings, login)
  return login.verify(jwt, clock.now())
}

function withoutScheme(header?: string | null): string {
  return header?.replace(/^Bearer +/i, '') ?? ''
}

function holderOf({ adminTokenHash, readOnlyTokenHash, operators }: Setup, hash: string): SignedIn | undefined {
  if (hash === adminTokenHash) return ADMIN
  if (hash === readOnlyTokenHash) return READ_ONLY
  const named = operators.get(hash)
  return named && { operator: { name: named.name, via: 'token' }, role: named.role }
}

function unknownToken(setup: Setup, token: string): Refusal {
  const whose = setup.holderOf(token) ? "a peer's token, and " : ''
  const advice = setup.config.operator_login
    ? 'Use your own token, or a JWT from your login, such as its ID token. An opaque access token does not work.'
    : JWT_SHAPE.test(token)
      ? 'A JWT works only once stampgate.toml has [operator_login].'
      : 'Use your own from `stampgate operator add`, or the one in secrets/admin.token.'
  return unauthenticated(`That is ${whose}not the admin token or an operator's token. ${advice}`)
}

/**
 * Whether another site may have made a browser send this request. A proxy turns the browser's cookie into a credential,
 * whichever page asks. A browser that does not say who asked must send a custom header, which another site cannot add.
 */
function isForgeable(headers: Headers, { via }: Operator): boolean {
  const site = headers.get('sec-fetch-site')
  if (site) return site !== 'same-origin' && site !== 'none'
  const isBrowser = headers.has('origin') || (via === 'login' && headers.get('user-agent')?.startsWith('Mozilla/'))
  return Boolean(isBrowser) && !headers.has('x-requested-with')
}

/** Ignores every other error, because the status must still be shown while the database is down. */
function throwIfOutdated(error: Refusal): void {
  if (error.code === 'settings-differ') throw error
}
