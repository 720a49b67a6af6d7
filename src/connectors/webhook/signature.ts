// Signs requests as Standard Webhooks specifies: HMAC-SHA256 over the request's id, time and body.
import { concatBytes } from '@noble/hashes/utils.js'
import { fromBase64, toBase64, utf8 } from '#primitives'
import { Refusal } from '../../base/refusal.js'
import type { ReadFile } from '../../gateway/links/connector.js'

const MIN_SECRET_BYTES = 16
const HMAC = { name: 'HMAC', hash: 'SHA-256' }

/** A file has one secret, or during a rotation one on each line. */
export function readSecrets(file: string, readFile: ReadFile): string[] {
  const lines = readFile(file).trim().split(/\s+/)
  const secrets = lines.map((line) => line.replace(/^whsec_/, ''))
  if (secrets.every((secret) => /^[A-Za-z0-9+/]+={0,2}$/.test(secret) && fromBase64(secret).length >= MIN_SECRET_BYTES))
    return secrets
  throw new Refusal(
    'invalid-key',
    `${file}: A webhook secret is whsec_ and then at least ${MIN_SECRET_BYTES} bytes in base64, alone on its line. Make one with: echo "whsec_$(openssl rand -base64 32)"`,
  )
}

export async function signatureHeaders(
  secrets: string[],
  id: string,
  now: number,
  body: Uint8Array | string,
): Promise<Record<string, string>> {
  if (secrets.length === 0) return {}
  const timestamp = String(Math.floor(now / 1000))
  const signed = concatBytes(utf8(`${id}.${timestamp}.`), typeof body === 'string' ? utf8(body) : body)
  const sign = async (secret: string): Promise<string> => {
    const key = await crypto.subtle.importKey('raw', new Uint8Array(fromBase64(secret)), HMAC, false, ['sign'])
    return `v1,${toBase64(new Uint8Array(await crypto.subtle.sign(HMAC, key, signed)))}`
  }
  const signatures = await Promise.all(secrets.map(sign))
  return { 'webhook-id': id, 'webhook-timestamp': timestamp, 'webhook-signature': signatures.join(' ') }
}
