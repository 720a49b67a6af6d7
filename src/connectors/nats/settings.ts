import * as z from 'zod'
import { settings, typedWord } from '../../chain/schema.js'
import { topics } from '../../config/schema.js'
import type { Peer } from '../../config/setup.js'
import { text } from '../../config/values.js'
import { BUSES } from '../../envelope/formats.js'

const nats = settings({
  kind: typedWord(BUSES),
  servers: z.array(text.regex(/^[^@]*$/, 'must not hold credentials. Use user and password_file.')).min(1),
  stream: text.optional(),
  domain: text.regex(/^[^\s.*>]+$/, 'must be the name of a JetStream domain, such as "hub".').optional(),
  subjects: topics.optional(),
  credentials_file: text.optional(),
  nkey_file: text.optional(),
  token_file: text.optional(),
  user: text.optional(),
  password: z.string().optional(),
  password_file: text.optional(),
  allow_plaintext: z.boolean().default(false),
  inbox_prefix: text.optional(),
  tls: settings({ ca: text.optional(), cert: text.optional(), key: text.optional() }).optional(),
})
  .refine(({ domain, stream }) => !domain || stream, { path: ['domain'], error: 'is for JetStream. Set stream too.' })
  .refine(
    ({ nkey_file, token_file, user, credentials_file }) =>
      [nkey_file, token_file, user ?? credentials_file].filter(Boolean).length <= 1,
    { error: 'has two logins. Keep one of user, token_file, nkey_file and credentials_file.' },
  )

export type NatsConfig = z.output<typeof nats>

export const natsSettings = {
  nats: nats.optional(),
  disclose_actor: z.boolean().default(false),
  import: topics.optional(),
}

export type NatsSettings = z.output<z.ZodObject<typeof natsSettings>> & { nats: NatsConfig }
export type Hub = Peer & NatsSettings
