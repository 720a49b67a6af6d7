// Verifies a JWT from the organisation's own login. The gateway has no login flow: a proxy or the user brings the JWT.

import type { JWTPayload } from 'jose'
import { JOSEError, JWKSNoMatchingKey, JWTClaimValidationFailed, JWTExpired } from 'jose/errors'
import { createRemoteJWKSet, customFetch, type FetchImplementation } from 'jose/jwks/remote'
import { jwtVerify } from 'jose/jwt/verify'
import { isObject } from '../base/json.js'
import { quote, Refusal, reasonOf } from '../base/refusal.js'
import { isoTime } from '../base/time.js'
import { unauthenticated } from '../chain/jwt.js'
import { exchange } from '../client/http.js'
import type { Network } from '../client/network.js'
import { type LoginSettings, ROLES, type Role } from '../config/operators.js'
import { MAX_NAME_LENGTH, type Operator } from '../evidence/operator.js'

/** A key that the provider withdraws works for at most `cacheMaxAge`. An unknown key is looked up after the cooldown. */
const KEY_SET = { cacheMaxAge: 300_000, cooldownDuration: 2000, timeoutDuration: 5000 }
const MAX_KEY_SET_BYTES = 1_048_576
const TOLERANCE_SECONDS = 60

export class Login {
  readonly #keys: ReturnType<typeof createRemoteJWKSet>

  constructor(
    readonly settings: LoginSettings,
    network: Network,
  ) {
    const fetchKeys: FetchImplementation = async (url, { signal }) => {
      const asked = { method: 'GET', headers: { accept: 'application/json', 'user-agent': 'stampgate' }, signal }
      const { status, body } = await exchange(network, new URL(url), asked, MAX_KEY_SET_BYTES)
      if (status === 200 && body) return new Response(body as BodyInit)
      throw new Error(status === 200 ? 'The answer is over 1 MiB.' : `The answer has the status ${status}.`)
    }
    this.#keys = createRemoteJWKSet(new URL(settings.jwks_url), { ...KEY_SET, [customFetch]: fetchKeys })
  }

  async verify(jwt: string, now: number): Promise<{ operator: Operator; role: Role }> {
    const { name_claim, roles_claim, roles } = this.settings
    const claims = await this.#claimsOf(jwt, now)
    const [sub, name = sub] = [claims.sub, claimIn(claims, name_claim)].map(asName)
    if (!name)
      throw unauthenticated(`The JWT has no name in ${name_claim} or sub. Correct name_claim in [operator_login].`)
    const values = [claimIn(claims, roles_claim)].flat()
    const role = ROLES.findLast((each) => roles[each]?.some((value) => values.includes(value)))
    if (!role)
      throw new Refusal(
        'forbidden',
        `${quote(name)} is signed in, but the claim ${roles_claim} gives no role on this gateway. Ask for a role, or correct roles in [operator_login].`,
      )
    return { operator: { name, via: 'login', sub: sub === name ? undefined : sub }, role }
  }

  async #claimsOf(jwt: string, now: number): Promise<JWTPayload> {
    const { issuer, audience, jwks_url } = this.settings
    // The key set has only public keys, and refuses the algorithms `none` and HMAC.
    const keyFor = (...token: Parameters<ReturnType<typeof createRemoteJWKSet>>): Promise<CryptoKey> =>
      this.#keys(...token).catch((error: unknown) => {
        if (this.#keys.fresh && error instanceof JOSEError) throw error
        throw new Refusal(
          'login-unavailable',
          `The login's keys cannot be read from ${jwks_url}. ${reasonOf(error).replace(/\.?$/, '.')} Try again, or use a token.`,
          { retryAfter: 5 },
        )
      })
    const rules = { issuer, audience, requiredClaims: ['exp'], clockTolerance: TOLERANCE_SECONDS }
    try {
      return (await jwtVerify(jwt, keyFor, { ...rules, currentDate: new Date(now) })).payload
    } catch (error) {
      throw error instanceof Refusal ? error : unauthenticated(this.#whyInvalid(error, now))
    }
  }

  #whyInvalid(error: unknown, now: number): string {
    const { issuer, audience } = this.settings
    const clock = `This gateway's clock reads ${isoTime(now)}.`
    if (error instanceof JWTExpired) return `The JWT has expired. Sign in again. ${clock}`
    if (error instanceof JWKSNoMatchingKey) return `The JWT is signed by no current key of ${issuer}. Sign in again.`
    if (!(error instanceof JWTClaimValidationFailed)) return `The JWT is not signed by ${issuer}. Sign in there.`
    if (error.claim === 'aud') return `The JWT is for another audience. Get one whose aud is ${audience}.`
    if (error.claim === 'iss') return `The JWT is from another issuer. Get one whose iss is ${issuer}.`
    return `The JWT's claim ${error.claim} is missing or not valid now. Sign in again. ${clock}`
  }
}

/** `name` may be a path, such as realm_access.roles. Anyone can claim an address that the provider has not verified. */
function claimIn(claims: JWTPayload, name: string): unknown {
  if (name === 'email' && String(claims.email_verified) === 'false') return undefined
  const member = (value: unknown, key: string): unknown =>
    isObject(value) && Object.hasOwn(value, key) ? value[key] : undefined
  return member(claims, name) ?? name.split('.').reduce(member, claims)
}

function asName(claim: unknown): string | undefined {
  const isName = typeof claim === 'string' && claim.length <= MAX_NAME_LENGTH && /^[^\p{Cc}\p{Cs}]+$/u.test(claim)
  return isName ? claim : undefined
}
