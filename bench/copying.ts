// Plain HTTP transfers of large bodies.
import { createHash } from 'node:crypto'
import { once } from 'node:events'
import { createWriteStream } from 'node:fs'
import { get, type IncomingMessage, request } from 'node:http'
import { text } from 'node:stream/consumers'
import { pipeline } from 'node:stream/promises'

type Body = AsyncIterable<Buffer> | Iterable<Buffer>

/** Writes and syncs a file, and returns its hash. */
export async function save(body: Body, file: string): Promise<string> {
  const hash = createHash('sha256')
  async function* hashed(): AsyncGenerator<Buffer> {
    for await (const chunk of body) yield hash.update(chunk) && chunk
  }
  await pipeline(hashed(), createWriteStream(file, { flush: true, highWaterMark: 1_048_576 }))
  return hash.digest('hex')
}

export async function put(url: string, headers: Record<string, string | number>, body: Body): Promise<string> {
  const sending = request(url, { method: 'PUT', headers })
  const [[response]] = await Promise.all([once(sending, 'response'), pipeline(body, sending)])
  return text(await succeeded(response))
}

export async function download(url: string, token: string): Promise<IncomingMessage> {
  const [response] = await once(get(url, { headers: { authorization: `Bearer ${token}` } }), 'response')
  return succeeded(response)
}

async function succeeded(response: IncomingMessage): Promise<IncomingMessage> {
  if (response.statusCode !== 200) throw new Error(await text(response))
  return response
}
