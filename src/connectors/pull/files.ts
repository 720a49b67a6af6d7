// Admits a file that a partner offers over a pull link, and fetches the parts that this gateway lacks.

import type { ByteRange, Chunks } from '../../base/bytes.js'
import { chunksOf, unlessStalled } from '../../base/bytes.js'
import { Refusal } from '../../base/refusal.js'
import { endpoint, linkFailureOf, readAnswer } from '../../client/http.js'
import type { BatchAnswer } from '../../client/protocol.js'
import { isPending } from '../../client/protocol.js'
import type { Receipt } from '../../evidence/receipt.js'
import { STALL_MS } from '../../gateway/files/room.js'
import type { LinkContext } from '../../gateway/links/connector.js'
import { jwtFor } from '../credential.js'

/** Returns the receipts for the envelope. It throws if the file should be offered again later. */
export async function admitFile(
  context: LinkContext,
  url: string,
  admit: () => Promise<BatchAnswer>,
  signal: AbortSignal,
): Promise<Receipt[]> {
  let answer = await admit()
  const { upload, lacking = [], digest = '' } = answer.results[0] ?? {}
  if (upload) {
    const incoming = context.upload(upload)
    for (const [first, last] of runsOf(lacking))
      await incoming.putRun(first, last, (range) => fetchRange(context, url, digest, range, signal))
    answer = await admit()
  }
  const [result] = answer.results
  if (result?.code && isPending(result))
    throw Refusal.from({ ...result, code: result.code, message: result.message ?? '' })
  return answer.receipts
}

async function* fetchRange(
  context: LinkContext,
  url: string,
  digest: string,
  [from, to]: ByteRange,
  outer: AbortSignal,
): Chunks {
  const { network, clock } = context
  const abort = new AbortController()
  const headers = { authorization: `Bearer ${jwtFor(context)}`, range: `bytes=${from}-${to - 1}` }
  const signal = AbortSignal.any([outer, abort.signal])
  async function* body(): Chunks {
    const response = await network.fetch(endpoint(url, `/v1/envelopes/${digest}/payload`), {
      headers,
      signal,
      redirect: 'manual',
    })
    if (response.status !== 206) throw linkFailureOf(response, await readAnswer(response))
    yield* chunksOf(response.body)
  }
  try {
    yield* unlessStalled(body(), clock, STALL_MS, () => new Refusal('timeout', 'The partner stopped sending the file.'))
  } finally {
    abort.abort()
  }
}

/** Groups ascending numbers into runs without gaps. */
function runsOf(indexes: number[]): [first: number, last: number][] {
  const runs: [number, number][] = []
  for (const index of indexes) {
    const last = runs.at(-1)
    if (last?.[1] === index - 1) last[1] = index
    else runs.push([index, index])
  }
  return runs
}
