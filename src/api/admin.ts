// The operator's routes, under the admin token. The commands use these routes, so they work on both runtimes.

import { type Context, Hono } from 'hono'
import * as z from 'zod'
import { utf8 } from '#primitives'
import type { Chunks } from '../base/bytes.js'
import { decodeText, parseJson } from '../base/json.js'
import { readParameters } from '../base/parameters.js'
import { invalidField, Refusal, reasonOf } from '../base/refusal.js'
import { isoTime, parseTime } from '../base/time.js'
import { HASH, parseWith } from '../chain/schema.js'
import { readAtMost } from '../client/http.js'
import type { Role } from '../config/operators.js'
import { headSchema } from '../evidence/export.js'
import type { Discard } from '../gateway/delivery/backlog.js'
import type { Gateway } from '../gateway/gateway.js'
import type { ExportQuery } from '../gateway/operations/export.js'
import { metrics } from './metrics.js'
import { authorise, type SignedIn } from './operators.js'
import type { AppOptions } from './options.js'
import { responseBody } from './problem.js'

/** The paths that a lower role than `operator` may use. */
const LOWEST_ROLES: Record<string, Role> = {
  '/metrics': 'viewer',
  '/admin/status': 'viewer',
  '/admin/trace': 'viewer',
  '/admin/checkpoints': 'viewer',
  '/admin/documents': 'viewer',
  '/admin/ledger': 'auditor',
}

/** The id of a data subject comes in a body, because proxies log URLs. */
const subjectQuery = z.strictObject({ data_subject: z.string() })
const subjectErasure = subjectQuery.extend({ dry_run: z.boolean().optional(), force: z.boolean().optional() })

export function adminRoutes(gateway: Gateway, options: AppOptions): Hono<{ Variables: SignedIn }> {
  const { reload, backup, log } = options
  const app = new Hono<{ Variables: SignedIn }>()
  for (const path of ['/admin/*', '/metrics']) {
    app.use(path, async (c, next) => {
      const { operator, role } = await authorise(gateway, options, c, LOWEST_ROLES[c.req.path] ?? 'operator')
      c.set('operator', operator)
      c.set('role', role)
      return next()
    })
  }

  app.get('/metrics', async (c) =>
    c.text(metrics(await gateway.status()), 200, { 'content-type': 'text/plain; version=0.0.4; charset=utf-8' }),
  )
  app.get('/admin/status', async (c) => c.json(await gateway.status()))

  app.get('/admin/trace', async (c) => {
    const { message_id, inclusion } = parameters(c, ['message_id', 'inclusion'])
    if (!message_id) throw invalidField('message_id', 'is missing. Add it.')
    return c.json({
      traces: await gateway.trace({ messageId: message_id, isProven: inclusion === 'true' }),
      request: HASH.test(message_id) ? await gateway.dataSubjects.request(message_id) : undefined,
    })
  })

  app.post('/admin/data-subjects/trace', async (c) =>
    c.json(await gateway.dataSubjects.trace((await bodyOf(c, subjectQuery)).data_subject)),
  )

  app.post('/admin/data-subjects/erase', async (c) => {
    const { data_subject, dry_run: isDryRun, force: isForced } = await bodyOf(c, subjectErasure)
    return c.json(await gateway.dataSubjects.erase(data_subject, c.var.operator, { isDryRun, isForced }))
  })

  app.get('/admin/documents', async (c) => c.json({ held: await gateway.shard(0).documents.held() }))

  app.get('/admin/checkpoints', async (c) => c.json({ checkpoints: await gateway.checkpoints() }))

  app.post('/admin/redrive', async (c) => {
    const { peer, digest, since } = parameters(c, ['peer', 'digest', 'since'])
    return c.json({
      redriven: await gateway.redrive({
        peer,
        digest: digest?.toLowerCase(),
        since: timeIn('since', since),
        operator: c.var.operator,
      }),
    })
  })

  app.post('/admin/discard', async (c) => {
    const { peer, digest, state, as_of } = parameters(c, ['peer', 'digest', 'state', 'as_of'])
    if (!peer) throw invalidField('peer', 'is missing. Say whose envelopes to discard.')
    if (state !== undefined && state !== 'queued' && state !== 'parked')
      throw invalidField('state', 'must be queued or parked. Without it, both are discarded.')
    if (as_of !== undefined && !/^\d{1,15}(,\d{1,15})*$/.test(as_of))
      throw invalidField('as_of', 'must be the ledger_heads of a status, such as 1200,1350.')
    const which: Discard = { peer, digest: digest?.toLowerCase(), state, operator: c.var.operator }
    return c.json({ discarded: await gateway.discard(which, as_of?.split(',').map(Number)) })
  })

  app.delete('/admin/queues/:peer/:name', async (c) => {
    await gateway.queue({ id: c.req.param('peer') }, c.req.param('name')).delete(c.var.operator)
    return c.body(null, 204)
  })

  app.post('/admin/erase', async (c) => {
    const { message_id, digest, origin } = parameters(c, ['message_id', 'digest', 'origin'])
    if (!message_id && !digest) throw invalidField('message_id', 'is missing. Name the envelope by that, or by digest.')
    const query = { messageId: message_id || undefined, digest: digest?.toLowerCase() || undefined, origin }
    return c.json({ erased: await gateway.eraseChosen({ ...query, operator: c.var.operator }) })
  })

  app.post('/admin/clock/confirm', async (c) => {
    const [set_back_from] = (await gateway.each((shard) => shard.confirmClock(c.var.operator)))
      .filter(Boolean)
      .sort()
      .reverse()
    return c.json({ time: isoTime(gateway.clock.now()), set_back_from })
  })

  app.get('/admin/ledger', async (c) => {
    const { since, until, ties } = parameters(c, ['since', 'until', 'ties'])
    const period = { since: timeIn('since', since), until: timeIn('until', until) }
    if ((period.since ?? Number.NaN) >= (period.until ?? Number.NaN))
      throw invalidField('until', 'is not after since. Swap them.')
    const { operator, role } = c.var
    // A full or damaged store cannot be written, and an operator must export its ledger to mend it.
    const unrecorded = (error: unknown): void => {
      if (role !== 'operator') throw error
      log('warn', 'export-not-recorded', { ...operator, error: reasonOf(error) })
    }
    const lines = await gateway.exportLedger({ ...period, ties: tiesIn(ties) }, operator, unrecorded)
    return c.body(responseBody(bytesOf(lines)), 200, { 'content-type': 'application/x-ndjson' })
  })

  app.get('/admin/backup', (c) => {
    if (!backup)
      throw new Refusal('not-found', 'Only a store in data/ is backed up this way. For PostgreSQL, use pg_dump.')
    return c.body(responseBody(backup()), 200, { 'content-type': 'application/octet-stream' })
  })

  app.post('/admin/prune', async (c) =>
    c.json({ pruned: await gateway.prune(await bodyOf(c, headSchema), c.var.operator) }),
  )

  app.post('/admin/reload', async (c) => {
    if (!reload) throw new Refusal('not-found', 'A Worker has no folder to read again. Build and deploy it.')
    await reload()
    return c.json({ reloaded: true })
  })
  return app
}

async function* bytesOf(chunks: AsyncIterable<string | Uint8Array>): Chunks {
  for await (const chunk of chunks) yield typeof chunk === 'string' ? utf8(chunk) : chunk
}

async function bodyOf<Body>(c: Context, schema: z.ZodType<Body>): Promise<Body> {
  if (new URL(c.req.url).search)
    throw invalidField('query', 'is not read here. Send the parameters as JSON in the body.')
  const body = (await readAtMost(c.req.raw.body, 16_384)) ?? new Uint8Array()
  return parseWith(schema, parseJson(decodeText(body)).value)
}

function parameters<Name extends string>(c: Context, names: Name[]): Partial<Record<Name, string>> {
  return readParameters(new URL(c.req.url).search, names)
}

function tiesIn(text?: string): ExportQuery['ties'] {
  return text?.split(',').map((tie) => {
    const [, shard, seq] = /^(\d{1,3}):(\d{1,15})$/.exec(tie) ?? []
    if (seq === undefined) throw invalidField('ties', 'must be shards with entry numbers, such as 0:1200,1:1350.')
    return { shard: Number(shard), seq: Number(seq) }
  })
}

function timeIn(name: string, text: string | undefined): number | undefined {
  if (text !== undefined && Number.isNaN(parseTime(text)))
    throw invalidField(name, 'must be a time such as 2026-12-31T09:30:00Z.')
  return text === undefined ? undefined : parseTime(text)
}
