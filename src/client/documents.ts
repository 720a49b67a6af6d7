// Signed documents over HTTP: as a file at a URL, and in a swap with a gateway.
import { type Clock, systemClock } from '../base/clock.js'
import { decodeText, parseJson } from '../base/json.js'
import { Refusal } from '../base/refusal.js'
import { MAX_SWAP_BYTES, readDocument, type SignedDocument, type Swap, swapSchema } from '../chain/document.js'
import { parseWith } from '../chain/schema.js'
import { endpoint, exchange, failureOf, linkFailureOf, objectIn, withTimeout } from './http.js'
import type { Answered, Network } from './network.js'

export const DOCUMENTS_PATH = '/v1/documents'

/** A client waits for its swap before it goes on, and only ever gets cards. */
const CLIENT_TIMEOUT_MS = 3000

export function fileTooLarge(): Refusal {
  return new Refusal('document-too-large', `It is over ${MAX_SWAP_BYTES} bytes, so it cannot be a signed document.`)
}

export async function fetchDocument(
  network: Network,
  url: string,
  clock: Clock = systemClock,
  outer?: AbortSignal,
): Promise<SignedDocument> {
  const get = (signal: AbortSignal): Promise<Answered> =>
    exchange(network, new URL(url), { method: 'GET', headers: {}, signal }, MAX_SWAP_BYTES)
  const answer = await withTimeout(get, outer, clock)
  if (answer.status !== 200) throw failureOf(answer)
  if (!answer.body) throw fileTooLarge()
  return readDocument(parseJson(decodeText(answer.body)).value)
}

/** Asks a gateway for the documents that are newer than `have`. */
export async function askForDocuments(
  network: Network,
  url: string,
  token: string,
  have: Swap['have'],
): Promise<SignedDocument[]> {
  const headers = { authorization: `Bearer ${token}`, 'content-type': 'application/json' }
  const post = (signal: AbortSignal): Promise<Answered> =>
    exchange(network, endpoint(url, DOCUMENTS_PATH), {
      method: 'POST',
      headers,
      body: JSON.stringify({ have }),
      signal,
    })
  return swapIn(await withTimeout(post, undefined, systemClock, CLIENT_TIMEOUT_MS)).documents
}

export function swapIn(answer: Answered): Swap {
  const body = objectIn(answer.body)
  if (answer.status !== 200) throw linkFailureOf(answer, body)
  return parseWith(swapSchema, body)
}
