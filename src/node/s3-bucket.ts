// A bucket on a server that speaks S3.

import { AwsV4Signer } from 'aws4fetch'
import type { Chunks } from '../base/bytes.js'
import { chunksOf, inLanes, joined, unlessStalled } from '../base/bytes.js'
import { systemClock, wait } from '../base/clock.js'
import { Refusal, reasonOf } from '../base/refusal.js'
import { backoff, CALL_TIMEOUT_MS, withTimeout } from '../client/http.js'
import type { S3Address } from '../config/bucket-address.js'
import type { Bucket } from '../store/bucket.js'
import { networkFor } from './network.js'

export interface S3Credentials {
  accessKeyId: string
  secretAccessKey: string
  sessionToken?: string
}

const ATTEMPTS = 3

export class S3Bucket implements Bucket {
  readonly #network = networkFor()
  readonly #signingKeys = new Map<string, ArrayBuffer>()

  /** `credentials` is called for each request, so that they can be replaced while the gateway runs. */
  constructor(
    private readonly address: S3Address,
    private readonly credentials: () => S3Credentials,
  ) {}

  async put(name: string, chunks: Uint8Array[]): Promise<void> {
    await this.#request('PUT', this.#urlOf(name), joined(chunks))
  }

  /** A download may stall for as long as its reader does, so only the wait for each chunk is limited. */
  async get(name: string, from: number): Promise<Chunks | undefined> {
    const response = await this.#send('GET', this.#urlOf(name), from > 0 ? { range: `bytes=${from}-` } : {})
    if (response.ok) return this.#bodyOf(response)
    const failure = await failureIn(response)
    if (failure !== 'NoSuchKey' && failure !== 'InvalidRange') throw unavailable(failure)
    return undefined
  }

  async folders(prefix: string): Promise<string[]> {
    return (await this.#list(prefix, /<CommonPrefixes>\s*<Prefix>([^<]*)\/</g)).map((name) => prefix + name)
  }

  names(folder: string): Promise<string[]> {
    return this.#list(`${folder}/`, /<Key>([^<]*)</g)
  }

  async remove(folder: string): Promise<void> {
    await inLanes(
      await this.names(folder),
      16,
      async (name) => void (await this.#request('DELETE', this.#urlOf(`${folder}/${name}`))),
    )
  }

  /** What follows `prefix` in each name. Our names have no character that XML escapes. */
  async #list(prefix: string, pattern: RegExp): Promise<string[]> {
    const [names, whole] = [[] as string[], this.address.prefix + prefix]
    for (let token: string | undefined = ''; token !== undefined; ) {
      const url = new URL(this.address.url)
      const query = { 'list-type': '2', delimiter: '/', prefix: whole, ...(token && { 'continuation-token': token }) }
      url.search = String(new URLSearchParams(query))
      const page: string = await this.#request('GET', url)
      if (!page.includes('<ListBucketResult')) throw unavailable('an answer that is no listing')
      for (const [, name = ''] of page.matchAll(pattern)) names.push(name.slice(whole.length))
      token = /<NextContinuationToken>([^<]+)</.exec(page)?.[1]
    }
    return names
  }

  #urlOf(name: string): URL {
    return new URL(this.address.prefix + name, this.address.url)
  }

  async *#bodyOf({ body }: Response): Chunks {
    try {
      yield* unlessStalled(chunksOf(body), systemClock, CALL_TIMEOUT_MS, () => new Error('it stopped sending'))
    } catch (error) {
      throw unavailable(reasonOf(error))
    } finally {
      body?.cancel().catch(() => undefined)
    }
  }

  /** Returns the answer's text. */
  async #request(method: string, url: URL, body?: Uint8Array): Promise<string> {
    const response = await this.#send(method, url, {}, body)
    if (response.ok) return response.text()
    const failure = await failureIn(response)
    if (method === 'DELETE' && failure === 'NoSuchKey') return ''
    throw unavailable(failure)
  }

  /** S3 expects its clients to repeat a request that fails with a server's error. */
  async #send(method: string, url: URL, headers: Record<string, string>, body?: Uint8Array): Promise<Response> {
    const { region } = this.address
    const asked = {
      method,
      url: url.href,
      headers,
      region,
      service: 's3',
      cache: this.#signingKeys,
      ...this.credentials(),
    }
    for (let attempts = 1; ; attempts++) {
      const signed = await new AwsV4Signer(asked).sign()
      const send = (signal: AbortSignal): Promise<Response> =>
        this.#network.fetch(signed.url, {
          method,
          headers: signed.headers,
          body: body as BodyInit,
          redirect: 'manual',
          signal,
        })
      const outcome = await withTimeout(send).catch((error: unknown) => unavailable(reasonOf(error)))
      if (outcome instanceof Refusal && attempts === ATTEMPTS) throw outcome
      if (!(outcome instanceof Refusal)) {
        if (outcome.status < 500 || attempts === ATTEMPTS) return outcome
        await outcome.body?.cancel()
      }
      await wait(systemClock, backoff(attempts))
    }
  }
}

/** The server's code for a failure. Its message is left out, because it may quote the request. */
async function failureIn(response: Response): Promise<string> {
  return /<Code>(\w{1,64})</.exec(await response.text().catch(() => ''))?.[1] ?? `HTTP ${response.status}`
}

function unavailable(cause: string): Refusal {
  const advice = 'Try again. If it lasts, its operator must check the setting `files` and secrets/s3.env.'
  return new Refusal('files-unavailable', `The gateway's bucket cannot be used (${cause}). ${advice}`, {
    retryAfter: 5,
  })
}
