// The routes by which a partner uses `PartnerApi`: C2SP's `add-checkpoint` as text, and the other operations as JSON.

import { type Context, Hono } from 'hono'
import type * as z from 'zod'
import { decodeText } from '../base/json.js'
import { Refusal } from '../base/refusal.js'
import type { Gateway } from '../gateway/gateway.js'
import { ownApi } from '../gateway/links/own-api.js'
import { MAX_REQUEST_LENGTH, OPERATION_NAMES, OPERATIONS, type OperationName, pathOf } from '../gateway/partner/api.js'
import { type Intake, limitedTo } from './intake.js'
import type { Authenticate } from './options.js'

/** What a hub that tries one of these routes should do instead. */
const ADVICE: Partial<Record<OperationName, string>> = {
  erase: 'This is for gateways. Use DELETE /v1/envelopes/DIGEST.',
  notices: 'This is for gateways. A hub is told of erasures by its subscription, queue or webhook.',
  fail: 'Only a gateway reports a failed call. Reply with a status.',
  read: 'This is for gateways. A caller only reads its response.',
}

export function partnerRoutes(gateway: Gateway, authenticate: Authenticate, intake: Intake): Hono {
  async function partner(
    c: Context,
    advice = 'Only gateways witness each other. Use `stampgate ledger checkpoint`.',
  ): Promise<string> {
    const { peer } = await authenticate(c, true)
    if (peer.gateway) return peer.id
    throw new Refusal('forbidden', advice)
  }

  const app = new Hono()
  app.post('/v1/witness/add-checkpoint', async (c) => {
    const peer = await partner(c)
    const { status, body } = await intake.with(c.req.raw, limitedTo(MAX_REQUEST_LENGTH, peer), (bytes) =>
      ownApi(gateway, peer).addCheckpoint(decodeText(bytes)),
    )
    const type = status === 409 ? 'text/x.tlog.size' : 'text/plain; charset=utf-8'
    return new Response(body, { status, headers: { 'content-type': type } })
  })
  for (const name of OPERATION_NAMES)
    app.post(pathOf(name), async (c) => {
      const peer = await partner(c, ADVICE[name])
      const message = await intake.json(c.req.raw, peer, OPERATIONS[name].takes as z.ZodType)
      const answer = await ownApi(gateway, peer)[name](message as never)
      return answer ? c.json(answer) : c.body(null, 204)
    })
  return app
}
