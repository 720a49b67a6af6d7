// The witnessing routes for partners: C2SP's `add-checkpoint`, and the other `PartnerLedgerApi` operations as JSON.
import { type Context, Hono } from 'hono'
import type * as z from 'zod'
import { decodeText } from '../base/json.js'
import { Refusal } from '../base/refusal.js'
import type { Peer } from '../config/setup.js'
import { tooLarge } from '../envelope/decode.js'
import type { Gateway } from '../gateway/gateway.js'
import { ownLedgerApi } from '../gateway/links/own-ledger-api.js'
import { MAX_REQUEST_LENGTH, OPERATIONS, type OperationName } from '../gateway/witnessing/ledger-api.js'
import type { Intake } from './intake.js'

export function witnessRoutes(
  gateway: Gateway,
  senderOf: (c: Context) => Promise<{ peer: Peer }>,
  intake: Intake,
): Hono {
  async function partner(c: Context): Promise<string> {
    const { peer } = await senderOf(c)
    if (peer.gateway) return peer.id
    throw new Refusal('forbidden', 'Only gateways witness each other. Use `stampgate ledger checkpoint`.')
  }

  const app = new Hono()
  app.post('/add-checkpoint', async (c) => {
    const peer = await partner(c)
    const rules = { peer, limit: MAX_REQUEST_LENGTH, tooLarge: () => tooLarge(MAX_REQUEST_LENGTH) }
    const { status, body } = await intake.with(c.req.raw, rules, (bytes) =>
      ownLedgerApi(gateway, peer).addCheckpoint(decodeText(bytes)),
    )
    const type = status === 409 ? 'text/x.tlog.size' : 'text/plain; charset=utf-8'
    return new Response(body, { status, headers: { 'content-type': type } })
  })
  for (const name of Object.keys(OPERATIONS) as OperationName[])
    app.post(`/${name}`, async (c) => {
      const peer = await partner(c)
      const message = await intake.json(c.req.raw, peer, OPERATIONS[name].takes as z.ZodType)
      return c.json(await ownLedgerApi(gateway, peer)[name](message as never))
    })
  return app
}
