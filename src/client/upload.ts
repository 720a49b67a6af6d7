// Publishes a file. It posts the envelope, puts the parts that the gateway lacks, and posts the envelope again.

import { systemClock } from '../base/clock.js'
import { sum } from '../base/collections.js'
import { invalidField, Refusal, reasonOf } from '../base/refusal.js'
import { spanOfPart } from '../envelope/file.js'
import { failureOf } from './http.js'
import type { Address } from './inbox.js'
import { PartUploader } from './part-uploader.js'
import type { Prepared, PublishOptions } from './prepare.js'
import { type BatchAnswer, isPending } from './protocol.js'
import { TransferRetry } from './resume.js'

/** Returns what the last `post` returned. The gateway has then admitted the file, or has refused it for good. */
export async function upload<Posted extends BatchAnswer>(
  { manifest, source }: NonNullable<Prepared['file']>,
  post: () => Promise<Posted>,
  { url, network, token }: Address,
  { signal, onProgress, onDrop }: PublishOptions,
): Promise<Posted> {
  const uploader = new PartUploader({ url, network, token, clock: systemClock, failureOf })
  const retry = new TransferRetry(url, { signal, onDrop })
  const { size } = manifest
  let [bytes, most] = [0, 0]

  function advanceTo(sent: number): void {
    bytes = sent
    if (bytes > most) retry.progressed()
    most = Math.max(most, bytes)
    onProgress?.({ stage: 'sending', bytes, size })
  }

  async function withPart(index: number, use: (part: Uint8Array) => Promise<void>): Promise<void> {
    const part = await source.read(spanOfPart(manifest, index)).catch(unreadable)
    await use(part)
    advanceTo(bytes + part.length)
  }

  for (let hasSentAll = false; ; ) {
    try {
      const startedAt = systemClock.elapsed()
      const posted = await post()
      const [result] = posted.results
      if (!result?.code || !isPending(result)) return posted
      const refusal = Refusal.from({ message: '', retry_after: 0, ...result, code: result.code })
      if (!result.lacking || hasSentAll) throw refusal
      advanceTo(size - sum(result.lacking.map((index) => spanOfPart(manifest, index)).map(([from, to]) => to - from)))
      const roundTripMs = systemClock.elapsed() - startedAt
      await uploader.upload({ count: manifest.parts.length, withPart }, result, roundTripMs, signal)
      hasSentAll = true
    } catch (error) {
      hasSentAll = false
      await retry.after(error)
    }
  }
}

/** Any other error would be taken for a failure of the network, and retried. */
function unreadable(error: unknown): never {
  throw error instanceof Refusal
    ? error
    : invalidField('payload', `can no longer be read (${reasonOf(error)}). Send it again.`)
}
