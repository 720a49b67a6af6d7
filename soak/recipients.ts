// The hubs that receive. Each notes in the book what it is handed.
import { once } from 'node:events'
import { createServer } from 'node:http'
import type { AddressInfo } from 'node:net'
import { join } from 'node:path'
import { json } from 'node:stream/consumers'
import { Client, loadCards } from '../dist/node/index.js'
import type { Book } from '../simulator/model/book.js'
import { numberOf } from '../simulator/model/payload.js'
import { tokenOf, WEBHOOK } from './federation.js'
import type { Organisation } from './organisation.js'

/** The library's own subscription, which verifies each envelope and reconnects unasked. It must never throw. */
export async function subscribe(
  book: Book,
  hub: string,
  { id, url, folder }: Organisation,
  signal: AbortSignal,
): Promise<void> {
  const client = new Client({ url, gateway: id, cards: loadCards(join(folder, 'keys')), token: tokenOf(hub) })
  try {
    for await (const { payload } of client.subscribe({ name: 'soak', signal })) book.arrive(hub, numberOf(payload))
  } catch (cause) {
    throw new Error(`The subscription of ${hub} ended.`, { cause })
  }
}

/** Returns its port. */
export async function startWebhook(book: Book, signal: AbortSignal): Promise<number> {
  const server = createServer(async (request, response) => {
    // A call that breaks off delivers nothing.
    const envelope = (await json(request).catch(() => undefined)) as { payload: string } | undefined
    if (envelope) book.arrive(WEBHOOK, numberOf(Buffer.from(envelope.payload, 'base64')))
    response.writeHead(envelope ? 204 : 503).end()
  })
  await once(server.listen({ port: 0, host: '127.0.0.1', signal }), 'listening')
  return (server.address() as AddressInfo).port
}
