// EdDSA JWTs over our own strict Ed25519. JOSE libraries verify through WebCrypto, which accepts small-order points.
import * as z from 'zod'
import { fromBase64, sha256, toBase64, utf8 } from '#primitives'
import { decodeText, parseJson } from '../base/json.js'
import { Refusal } from '../base/refusal.js'
import { isoTime, SKEW_MS } from '../base/time.js'
import { identity } from './schema.js'
import type { Signer } from './signer.js'
import { isCurrent, type Key, type Trust } from './trust.js'

export const JWT_SHAPE = /^ey[\w-]+\.[\w-]+\.[\w-]*$/
const LIFETIME_SECONDS = 300

export type Scope = 'subscribe'

/** Who presented a credential, and which one. */
export interface Bearer {
  id: string
  keyId?: string
  tokenHash?: string
  scope?: Scope
  /** What the sender's clock read when it signed, in milliseconds. */
  signedAt?: number
  /** When a JWT with a scope stops being accepted. It is lent to a party without the key, whose access must end then. */
  expiresAt?: number
}

const header = z.object({ alg: z.enum(['EdDSA', 'Ed25519']), kid: z.string(), crit: z.never().optional() })
const claims = z.object({
  iss: identity,
  aud: z.union([z.string(), z.array(z.string())]),
  iat: z.number().min(0).max(8e12),
  exp: z.number(),
  nbf: z.number().optional(),
  scope: z.literal('subscribe').optional(),
})

type SignedClaims = z.output<typeof claims> & { key: Key }

/** By the token's hash. New cards make a new `Trust`, under which every token is checked again. */
const verified = new WeakMap<Trust, Map<string, SignedClaims>>()
const MAX_CACHED_TOKENS = 256

/** A token that authenticates `signer` to the gateway `audience` for five minutes. */
export function signJwt(signer: Signer, audience: string, scope?: Scope, now: number = Date.now()): string {
  const iat = Math.floor(now / 1000)
  const signed = [
    { alg: 'EdDSA', typ: 'JWT', kid: signer.keyId },
    { iss: signer.id, aud: audience, iat, exp: iat + LIFETIME_SECONDS, scope },
  ]
    .map((part) => urlSafe(toBase64(utf8(JSON.stringify(part)))))
    .join('.')
  return `${signed}.${urlSafe(signer.sign(utf8(signed)))}`
}

export function verifyJwt(token: string, trust: Trust, audience: string, now: number): Bearer {
  const { key, iss, aud, iat, exp, nbf = iat, scope } = signedClaims(token, trust, audience)
  if (!isCurrent(key, now))
    throw unauthenticated('The JWT is signed by a key that is not current. Use your current key.')
  if (![aud].flat().includes(audience))
    throw unauthenticated(`The JWT is for another gateway. Set aud to ${audience}, or check the URL.`)
  if (exp - iat > LIFETIME_SECONDS)
    throw unauthenticated(`Set the JWT's exp at most ${LIFETIME_SECONDS} s after its iat.`)
  if (Math.max(iat, nbf) * 1000 > now + SKEW_MS || exp * 1000 <= now - SKEW_MS)
    throw new UntimelyJwt(iss, iat * 1000, now)
  return { id: iss, keyId: key.id, scope, signedAt: iat * 1000, expiresAt: scope && exp * 1000 + SKEW_MS }
}

/** Checks a JWT's form and signature. A sender repeats its JWT for a while, so recent results are remembered. */
function signedClaims(token: string, trust: Trust, audience: string): SignedClaims {
  const known = verified.get(trust) ?? new Map<string, SignedClaims>()
  // Looking up the hash takes the same time however much of a guessed token is right.
  const hash = sha256(token)
  const found = known.get(hash)
  if (found) return found

  const [first = '', second = '', signature = ''] = token.split('.')
  const { kid } = readPart(header, first, 'The JWT header needs alg EdDSA and a kid.')
  const read = readPart(claims, second, 'The JWT needs iss, aud, iat and exp, and no scope but "subscribe".')
  const key = trust.key(read.iss, kid)
  // An unknown key and a bad signature get the same answer, so that a stranger cannot discover the cards.
  if (!key?.verify(utf8(`${first}.${second}`), `${signature.replaceAll('-', '+').replaceAll('_', '/')}==`))
    throw unauthenticated(
      `The JWT is not signed by a key that ${audience} knows. Check the URL, and send its operator your current card.`,
    )
  const signed = Object.assign(read, { key })
  if (known.size >= MAX_CACHED_TOKENS) known.clear()
  verified.set(trust, known.set(hash, signed))
  return signed
}

/** The refusal of a JWT that is valid except for its date. It reveals what the signer's clock read. */
export class UntimelyJwt extends Refusal {
  constructor(
    override readonly signer: string,
    readonly signedAt: number,
    now: number,
  ) {
    super(
      'unauthenticated',
      `The JWT is dated ${isoTime(signedAt)}, and this gateway's clock reads ${isoTime(now)}. Make a new one, and check the clocks.`,
    )
  }
}

export function unauthenticated(message: string): Refusal {
  return new Refusal('unauthenticated', message)
}

function readPart<T>(schema: z.ZodType<T>, part: string, advice: string): T {
  try {
    return schema.parse(parseJson(decodeText(fromBase64(part))).value)
  } catch {
    throw unauthenticated(advice)
  }
}

function urlSafe(base64: string): string {
  return base64.replaceAll('+', '-').replaceAll('/', '_').replaceAll('=', '')
}
