// A hub that publishes as a good client does: one batch at a time, sent again unchanged until it is answered.
import type { Planned } from '../simulator/model/book.js'
import { payloadFor } from '../simulator/model/payload.js'
import { tokenOf } from './federation.js'
import type { System } from './system.js'

const BATCH = 500
const PAUSE_MS = 100
/** Shorter than a long freeze, so that a call which was given up on can still be committed after its retry. */
const TIMEOUT_MS = 3000

/** `released` says how many of the run's envelopes may have been published by now. */
export async function publish(system: System, publisher: string, released: () => number): Promise<void> {
  const { book, workspace } = system
  for (let next = 0; next < book.envelopes.length; ) {
    const batch: number[] = []
    for (const end = released(); next < end && batch.length < BATCH; next++)
      if (book.envelopes[next]?.publisher === publisher) batch.push(next)
    if (batch.length > 0) {
      const lines = batch.map((number) => lineOf(number, book.envelopes[number] as Planned))
      const results = await post(system, publisher, lines.join('\n'))
      for (const [index, number] of batch.entries()) {
        const result = results[index]
        if (result?.status !== 'accepted' && result?.status !== 'duplicate')
          throw new Error(`Envelope ${number} of ${publisher} was not accepted: ${JSON.stringify(result)}`)
        book.accept(number)
      }
    }
    if (batch.length < BATCH) await workspace.sleep(PAUSE_MS)
  }
}

function lineOf(number: number, { publisher, topic, policy }: Planned): string {
  return JSON.stringify({
    meta: {
      message_id: `soak-${number}`,
      topic,
      publisher_instance_id: publisher,
      published_at_ns: `${Date.now()}000000`,
    },
    payload_type: 'text/plain',
    payload: btoa(payloadFor(number)),
    sovereignty: { ...policy, ttl_seconds: 86_400 },
  })
}

async function post(system: System, publisher: string, body: string): Promise<{ status: string }[]> {
  const url = `${system.organisationOf(publisher).url}/v1/envelopes`
  const headers = { authorization: `Bearer ${tokenOf(publisher)}`, 'content-type': 'application/x-ndjson' }
  for (let tries = 0; ; tries++) {
    const signal = AbortSignal.timeout(TIMEOUT_MS + 500 * tries)
    const response = await fetch(url, { method: 'POST', headers, body, signal }).catch(() => undefined)
    const text = await response?.text().catch(() => undefined)
    if (response && text !== undefined) {
      if (response.ok) return JSON.parse(text).results
      if (response.status < 500 && response.status !== 408 && response.status !== 429)
        throw new Error(`A batch of ${publisher} was turned away with ${response.status}: ${text}`)
    }
    system.workspace.log('publishers', `${new Date().toISOString()} ${publisher} ${response?.status} ${text?.trim()}\n`)
    await system.workspace.sleep(1000 * Number(response?.headers.get('retry-after') ?? 0.2))
  }
}
