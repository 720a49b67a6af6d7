// The settings of stampgate.toml, each on its own. setup.ts checks how they fit together.
import * as z from 'zod'
import { isObject, type JsonObject } from '../base/json.js'
import {
  foldNames,
  parseWith,
  settings,
  typedHash,
  typedIdentity,
  typedIdentityPattern,
  typedPlace,
  typedWord,
} from '../chain/schema.js'
import { unsafeUrl } from '../client/http.js'
import { MAX_SHARDS } from '../client/protocol.js'
import { CLASSIFICATIONS, MAX_TTL_SECONDS, MODEL_CLASSES, MODELS } from '../sovereignty/policy.js'
import { nats, text, topics } from './nats-settings.js'

const SECONDS = { s: 1, m: 60, h: 3600, d: 86_400, w: 604_800 }
const BYTES = { b: 1, kb: 1e3, mb: 1e6, gb: 1e9, tb: 1e12, kib: 2 ** 10, mib: 2 ** 20, gib: 2 ** 30, tib: 2 ** 40 }

/** `"7d"` in seconds, or NaN. A bare number is seconds. */
export function parseDuration(value: unknown): number {
  return measure(value, SECONDS)
}

function measure(value: unknown, units: Record<string, number>): number {
  const [, amount, unit] = /^(\d{1,15}(?:\.\d+)?) ?([a-z]*)$/.exec(String(value).trim().toLowerCase()) ?? []
  return Number(amount) * (unit ? (units[unit] ?? Number.NaN) : 1)
}

function quantity(units: Record<string, number>, advice: string): z.ZodType<number> {
  return z.preprocess((value) => measure(value, units), z.number(advice))
}

const duration = quantity(SECONDS, 'must be a duration such as "90s", "15m", "12h" or "7d".')
const size = quantity(BYTES, 'must be a size such as "500MB" or "16GiB".')
const url = z
  .string()
  .trim()
  .refine((value) => !unsafeUrl(value), { error: ({ input }) => unsafeUrl(String(input)) })

const address = z.string().transform((value, context) => {
  const [, host, port] = /^\[?([^\s/]+?)\]?:(\d{1,5})$/.exec(value.trim().toLowerCase()) ?? []
  if (host && Number(port) <= 65_535) return { host, port: Number(port) }
  context.addIssue({ code: 'custom', message: 'must be a host and a port, such as "127.0.0.1:8787".' })
  return z.NEVER
})

const peerLimits = {
  peer_bytes: size.optional(),
  refusals_per_second: z.number().positive().optional(),
  sockets: z.int().min(1).optional(),
  subscription_names: z.int().min(1).optional(),
}

const label = settings({
  topics,
  classification: typedWord(CLASSIFICATIONS),
  residency: typedPlace,
  model_class: typedWord(MODEL_CLASSES),
  ttl_seconds: z.int().min(1).max(MAX_TTL_SECONDS),
})

const peer = settings(
  {
    location: typedPlace,
    clearance: typedWord(CLASSIFICATIONS).default('public'),
    model: typedWord(MODELS).default('frontier'),
    token_sha256: typedHash.optional(),
    gateway: z.boolean().optional(),
    labels: z.array(label).default([]),
    push_to: url.optional(),
    pull_from: url.optional(),
    webhook: url.optional(),
    nats: nats.optional(),
    disclose_actor: z.boolean().default(false),
    import: topics.optional(),
    limits: settings(peerLimits).optional(),
  },
  unquotedName,
)

/** In TOML, `[peers.acme.hub]` is a table `hub` inside a peer `acme`. */
function unquotedName(given: JsonObject, name: string): string | undefined {
  const isNested = given.location === undefined && isObject(given[name])
  return isNested ? 'A name with a dot needs quotes, as in [peers."acme.hub"].' : undefined
}

const route = settings({
  from: typedIdentity,
  to: typedIdentity,
  topics,
  origins: z.array(typedIdentityPattern).min(1).optional(),
})

const config = settings({
  id: typedIdentity,
  listen: address.prefault('127.0.0.1:8787'),
  tls: settings({ cert: text, key: text }).optional(),
  behind_proxy: z.boolean().default(false),
  retention: duration.prefault('7d'),
  shards: z.int().min(1).max(MAX_SHARDS).default(1),
  edge_residency: typedWord(['regional-services', 'storage-only']).optional(),
  limits: settings({ store_bytes: size.optional(), ...peerLimits }).optional(),
  peers: z.preprocess(foldNames, z.record(typedIdentity, peer)).default({}),
  routes: z.array(route).default([]),
})

export type Config = z.output<typeof config>
export type PeerConfig = z.output<typeof peer>
export type { NatsConfig } from './nats-settings.js'

export function readConfig(value: unknown): Config {
  return parseWith(config, value)
}
