// The work that is measured: a 1 KiB payload that arrives with two stamps and leaves with three.
import { randomBytes, randomUUID } from 'node:crypto'
import {
  type Card,
  createEnvelope,
  type Envelope,
  generateKey,
  type Signer,
  type Sovereignty,
  stamp,
} from '../dist/index.js'

export interface Party extends Signer {
  card: Card
}

export const POLICY: Sovereignty = {
  classification: 'internal',
  residency: 'EU',
  model_class: 'frontier-ok',
  ttl_seconds: 86_400,
}

export function party(id: string, vouches_for?: string[]): Party {
  const key = generateKey()
  const card = {
    id,
    keys: [{ public_key: key.publicKey, location: 'EU', not_before: '2020-01-01T00:00:00.000Z' }],
    vouches_for,
  }
  return { ...key, id, location: 'EU', card }
}

export const HUB = party('acme.hub')
export const ACME = party('acme.gateway', ['acme.*'])
export const GLOBEX = party('globex.gateway', ['globex.*'])
export const CARDS: Card[] = [HUB.card, ACME.card, GLOBEX.card]

export function plain(bytes = 1024, ttl_seconds: number = POLICY.ttl_seconds): Envelope {
  return createEnvelope({
    topic: 'trades.executed',
    payload: randomBytes(bytes),
    sovereignty: { ...POLICY, ttl_seconds },
  })
}

export function oneStamp(): Envelope {
  return stamp(plain(), HUB, ACME)
}

export function twoStamps(): Envelope {
  return stamp(oneStamp(), ACME, GLOBEX)
}

export function batches(count: number, make: () => Envelope, size = 500): Buffer[] {
  return Array.from({ length: count / size }, () =>
    Buffer.from(Array.from({ length: size }, () => JSON.stringify(make())).join('\n')),
  )
}

/** Batches of unsigned envelopes like `model`, each with its own id and payload. They are made as text, when asked for. */
export function* copies(count: number, model: Envelope = plain()): Generator<Buffer> {
  const [size, bytes] = [1000, Buffer.byteLength(model.payload ?? '', 'base64')]
  const rest = JSON.stringify({ ...model, payload: undefined }).slice(1)
  const [beforeId, afterId] = rest.split(model.meta.message_id)
  for (let made = 0; made < count; made += size) {
    const random = randomBytes(size * bytes)
    const line = (_: unknown, index: number): string =>
      `{"payload":"${random.toString('base64', index * bytes, (index + 1) * bytes)}",${beforeId}${randomUUID()}${afterId}`
    yield Buffer.from(Array.from({ length: Math.min(size, count - made) }, line).join('\n'), 'latin1')
  }
}
