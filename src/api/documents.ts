// The routes by which partners and hubs swap signed documents with this gateway.

import { Hono } from 'hono'
import { documentSchema, MAX_BODY_BYTES, MAX_SWAP_BYTES, swapSchema } from '../chain/document.js'
import { rootOf } from '../chain/roots.js'
import { DOCUMENTS_PATH } from '../client/documents.js'
import type { Gateway } from '../gateway/gateway.js'
import { type Intake, STRANGERS } from './intake.js'
import type { Authenticate } from './options.js'

export function documentRoutes(gateway: Gateway, authenticate: Authenticate, intake: Intake): Hono {
  const app = new Hono()
  app.post(DOCUMENTS_PATH, async (c) => {
    const { peer } = await authenticate(c, false)
    const { have, documents } = await intake.json(c.req.raw, peer.id, swapSchema, MAX_SWAP_BYTES)
    if (peer.gateway) await gateway.takeDocuments(documents, peer.id)
    return c.json(await gateway.shard(0).documents.offer(have))
  })

  // A partner whose new key we lack has no credential that we accept, so its root's signature stands in for one. The
  // answer is always the same, so that a stranger cannot discover our partners.
  app.put(DOCUMENTS_PATH, async (c) => {
    const document = await intake.json(c.req.raw, STRANGERS, documentSchema, MAX_BODY_BYTES.cards + 1024)
    if (document.type === 'cards' && rootOf(gateway.setup.trust.card(document.id)))
      await gateway.takeDocuments([document])
    return c.body(null, 204)
  })
  return app
}
