// Downloads a file. It yields a part only when that matches its hash in the manifest, and resumes after a failure.

import { sha256 } from '#primitives'
import { ChunkReader, type Chunks, chunksOf, unlessStalled } from '../base/bytes.js'
import { systemClock } from '../base/clock.js'
import { Refusal } from '../base/refusal.js'
import { type Manifest, partFault, spanOfPart } from '../envelope/file.js'
import { CALL_TIMEOUT_MS, endpoint, readAnswer, retryableFailureOf } from './http.js'
import type { Address } from './inbox.js'
import { type TransferOptions, TransferRetry } from './resume.js'

export interface Download extends TransferOptions {
  digest: string
  manifest: Manifest
  /** The offset of the first byte. */
  from: number
}

export async function* download(address: Address, { digest, manifest, from, signal, onDrop }: Download): Chunks {
  const retry = new TransferRetry(address.url, { signal, onDrop })
  for (let index = Math.floor(from / manifest.part_size); index < manifest.parts.length; ) {
    const reader = new ChunkReader(bytesFrom(address, digest, index * manifest.part_size, signal))
    try {
      for (; index < manifest.parts.length; index++) {
        const [start, end] = spanOfPart(manifest, index)
        const part = await reader.bytes(end - start)
        const fault = partFault(manifest, index, { size: part.length, hash: sha256(part) })
        if (fault) throw notThePart(index, fault)
        retry.progressed()
        yield part.subarray(Math.max(from - start, 0))
      }
    } catch (error) {
      // A gateway can only break the connection in the middle of a response. The next request gets its reason.
      await retry.after(error)
    } finally {
      await reader.close()
    }
  }
}

async function* bytesFrom({ url, network, token }: Address, digest: string, from: number, outer?: AbortSignal): Chunks {
  const abort = new AbortController()
  const signal = AbortSignal.any(outer ? [outer, abort.signal] : [abort.signal])
  async function* body(): Chunks {
    const headers = { authorization: `Bearer ${await token()}`, ...(from > 0 && { range: `bytes=${from}-` }) }
    const target = endpoint(url, `/v1/envelopes/${digest}/payload`)
    const response = await network.fetch(target, { headers, signal, redirect: 'manual' })
    if (response.status !== (from > 0 ? 206 : 200)) throw retryableFailureOf(response, await readAnswer(response))
    yield* chunksOf(response.body)
  }
  const stalled = (): Refusal => new Refusal('timeout', 'The gateway stopped sending the file.', { retryAfter: 0 })
  try {
    yield* unlessStalled(body(), systemClock, CALL_TIMEOUT_MS, stalled)
  } finally {
    abort.abort()
  }
}

function notThePart(index: number, { code }: Refusal): Refusal {
  return code === 'part-short'
    ? new Refusal(code, `The download ends inside part ${index}. Check any proxy on the way.`, { retryAfter: 0 })
    : new Refusal(code, `Part ${index} does not match its hash in the envelope. Tell the gateway's operator.`)
}
