import * as z from 'zod'
import { typedWord } from '../../chain/schema.js'
import { text, url } from '../../config/values.js'

const WEBHOOK_FORMATS = ['envelope', 'cloudevents'] as const
const MAX_WEBHOOK_CONCURRENCY = 64
const MAX_WEBHOOK_ATTEMPTS = 1000

export const webhookSettings = {
  webhook: url.optional(),
  webhook_format: typedWord(WEBHOOK_FORMATS).optional(),
  webhook_secret_file: text.optional(),
  webhook_concurrency: z.int().min(1).max(MAX_WEBHOOK_CONCURRENCY).optional(),
  webhook_max_attempts: z.int().min(1).max(MAX_WEBHOOK_ATTEMPTS).optional(),
}

export type WebhookSettings = z.output<z.ZodObject<typeof webhookSettings>> & { webhook: string }

export interface WebhookPlan {
  url: string
  format: (typeof WEBHOOK_FORMATS)[number]
  /** In base64. Every request is signed with each secret. */
  secrets: string[]
  concurrency: number
  maxAttempts?: number
}
