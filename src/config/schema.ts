// Validates each setting of stampgate.toml separately. setup.ts checks how the settings fit together.

import * as z from 'zod'
import { isObject, type JsonObject } from '../base/json.js'
import { type Measured, parseDuration, parseSize } from '../base/quantities.js'
import { textOf } from '../base/refusal.js'
import { publicKey } from '../chain/cards.js'
import {
  foldNames,
  parseWith,
  settings,
  typedHash,
  typedIdentity,
  typedIdentityPattern,
  typedPlace,
  typedResidency,
  typedWord,
} from '../chain/schema.js'
import { MAX_SHARDS } from '../client/protocol.js'
import { MAX_PARTS, PART_BYTES } from '../envelope/file.js'
import { isPattern, NOT_A_PATTERN } from '../envelope/topic.js'
import { readWitnessKey } from '../evidence/note.js'
import { CLASSIFICATIONS, MAX_TTL_SECONDS, MODEL_CLASSES, MODELS } from '../sovereignty/policy.js'
import { readAddress } from '../store/postgres/address.js'
import { isPathRule, isToolRule, NOT_A_PATH_RULE, NOT_A_TOOL_RULE } from '../terms/route-rules.js'
import { MAX_PURPOSE_LENGTH, type PeerTerms } from '../terms/terms.js'
import { isS3, readS3Address } from './bucket-address.js'
import { operatorSettings } from './operators.js'
import { text, url } from './values.js'

function quantity(parse: (text: string) => Measured): z.ZodType<number> {
  return z.unknown().transform((value, context) => {
    const measured = parse(textOf(value))
    if (typeof measured === 'number') return measured
    context.addIssue({ code: 'custom', message: measured })
    return z.NEVER
  })
}

const duration = quantity(parseDuration)
const size = quantity(parseSize)
export const topics = z.array(z.string().trim().refine(isPattern, NOT_A_PATTERN)).min(1)

const MAX_WITNESSES = 15

export const NOT_AN_ADDRESS = 'must be a host and a port, such as "127.0.0.1:8787".'

export function parseAddress(value: string): { host: string; port: number } | undefined {
  const [, host, port] = /^\[?([^\s/]+?)\]?:(\d{1,5})$/.exec(value.trim().toLowerCase()) ?? []
  return host && Number(port) <= 65_535 ? { host, port: Number(port) } : undefined
}

const address = z.string().transform((value, context) => {
  const parsed = parseAddress(value)
  if (!parsed) context.addIssue({ code: 'custom', message: NOT_AN_ADDRESS })
  return parsed ?? z.NEVER
})

const store = text.superRefine((value, context) => {
  const read = readAddress(value)
  if (typeof read === 'string') context.addIssue({ code: 'custom', message: read })
})

const files = text.superRefine((value, context) => {
  const read = isS3(value) ? readS3Address(value) : undefined
  if (typeof read === 'string') context.addIssue({ code: 'custom', message: read })
  if (value.startsWith('~'))
    context.addIssue({ code: 'custom', message: 'begins with ~, which only a shell expands. Give the whole path.' })
})

const peerLimits = {
  peer_bytes: size.optional(),
  file_bytes: size.refine((bytes) => bytes <= MAX_PARTS * PART_BYTES.usual, 'must be at most 58GiB.').optional(),
  uploads: z.int().min(1).optional(),
  refusals_per_second: z.number().positive().optional(),
  calls: z.int().min(1).optional(),
  sockets: z.int().min(1).optional(),
  subscription_names: z.int().min(1).optional(),
  queues: z.int().min(1).optional(),
  waiting_pulls: z.int().min(1).optional(),
  leases: z.int().min(1).optional(),
}

/** An audit groups by this text, so two spellings that look the same are made the same. */
export const purpose = z
  .string()
  .transform((typed) => typed.normalize().replace(/\s+/g, ' ').trim())
  .refine(
    (tidy) => tidy.length > 0 && tidy.length <= MAX_PURPOSE_LENGTH && !/[\p{Cc}\p{Cs}]/u.test(tidy),
    `must be text of 1 to ${MAX_PURPOSE_LENGTH} characters, such as "Laboratory diagnostics".`,
  )

/** False is left out, so that it does not change the terms. */
const flag = z
  .boolean()
  .transform((wanted) => wanted || undefined)
  .optional()

const label = settings({
  topics,
  classification: typedWord(CLASSIFICATIONS),
  residency: typedResidency,
  model_class: typedWord(MODEL_CLASSES),
  ttl_seconds: z.int().min(1).max(MAX_TTL_SECONDS),
  sealed: flag,
  require_data_subject: flag,
  purpose: purpose.optional(),
})

const peerTls = settings({ ca: text.optional(), cert: text.optional(), key: text.optional() }).refine(
  ({ cert, key }) => Boolean(cert) === Boolean(key),
  'needs both cert and key, or neither.',
)

const peer = {
  location: typedPlace,
  clearance: typedWord(CLASSIFICATIONS).default('public'),
  model: typedWord(MODELS).default('frontier'),
  token_sha256: typedHash.optional(),
  gateway: z.boolean().optional(),
  member: z.boolean().optional(),
  labels: z.array(label).default([]),
  tls: peerTls.optional(),
  limits: settings(peerLimits).optional(),
}

/** In TOML, `[peers.acme.hub]` is a table `hub` inside a peer `acme`. */
function unquotedName(given: JsonObject, name: string): string | undefined {
  const isNested = given.location === undefined && isObject(given[name])
  return isNested ? 'A name with a dot needs quotes, as in [peers."acme.hub"].' : undefined
}

export const pathRule = z.string().trim().refine(isPathRule, NOT_A_PATH_RULE)
export const toolRule = z.string().trim().refine(isToolRule, NOT_A_TOOL_RULE)

const route = settings({
  from: typedIdentity,
  to: typedIdentity,
  topics,
  origins: z.array(typedIdentityPattern).min(1).optional(),
  calls: z.boolean().optional(),
  paths: z.array(pathRule).min(1).optional(),
  tools: z.array(toolRule).min(1).optional(),
  resources: z.boolean().optional(),
  prompts: z.boolean().optional(),
})

const NOT_A_WITNESS_KEY =
  "must be the witness's Ed25519 verifier key for cosignatures, whole: its name, + and 8 hex digits, + and 44 characters that begin with B."

const witness = settings({ url, key: text.refine((key) => readWitnessKey(key) !== undefined, NOT_A_WITNESS_KEY) })

const config = {
  id: typedIdentity,
  listen: address.prefault('127.0.0.1:8787'),
  admin_listen: address.optional(),
  tls: settings({ cert: text, key: text }).optional(),
  behind_proxy: z.boolean().default(false),
  allow_overlap: z.array(typedIdentity).default([]),
  store: store.optional(),
  store_password_file: text.optional(),
  files: files.optional(),
  retention: duration.prefault('7d'),
  root_command: text.optional(),
  rotate_every: duration.refine((seconds) => seconds >= 86_400, 'must be at least 1d.').optional(),
  federation: settings({ name: typedIdentity, root: publicKey, url: url.optional() }).optional(),
  shards: z.int().min(1).max(MAX_SHARDS).default(1),
  edge_residency: typedWord(['regional-services', 'storage-only']).optional(),
  limits: settings({ store_bytes: size.optional(), ...peerLimits }).optional(),
  ...operatorSettings,
  routes: z.array(route).default([]),
  witnesses: z.array(witness).max(MAX_WITNESSES).default([]),
}

/** The settings of one kind of link. connector.ts has the rest of a connector's interface. */
export interface LinkKind<Settings = unknown> {
  /** Its name in the status, the log and the metrics. */
  via: string
  /** The settings that it adds to a peer's table, and the setting among them whose presence creates a link. */
  settings: z.ZodRawShape
  setting: string
  /** Whether the gateway delivers through this link. A peer has at most one such link. */
  delivers: boolean
  /** Set if the link delivers only calls or only envelopes. */
  carries?: 'calls' | 'envelopes'
  /** Whether the far end is a gateway, which signs a receipt for what it accepts. */
  reachesGateway: boolean
  needsNode?: boolean
  /** Set if the far end cannot fetch a file, so that its envelope would be of no use there. */
  refusesFiles?: boolean
  /** The kind of bus at the far end, which limits what may be released there. */
  bus?(settings: Settings): PeerTerms['bus']
  /** Why the settings do not suit this peer or this gateway, as the end of a sentence. */
  problem?(settings: Settings, status: { self: string; hasCard: boolean; vouched: boolean }): string | undefined
  /** For `peer list`. */
  describe(settings: Settings): string
}

export type PeerConfig = z.output<z.ZodObject<typeof peer>> & { links: LinkKind[] }
export type Config = z.output<z.ZodObject<typeof config>> & { peers: Record<string, PeerConfig> }

export function readConfig(value: unknown, kinds: LinkKind[]): Config {
  const shape: typeof peer = Object.assign({}, peer, ...kinds.map((kind) => kind.settings))
  const linked = settings(shape, unquotedName).transform((given) => ({
    ...given,
    links: kinds.filter(({ setting }) => (given as JsonObject)[setting] !== undefined),
  }))
  const peers = z.preprocess(foldNames, z.record(typedIdentity, linked)).default({})
  return parseWith(settings({ ...config, peers }), value)
}
