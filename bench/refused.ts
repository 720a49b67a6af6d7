// Memory under batches that are small as text and huge once parsed, and that are refused in the end.
import { randomUUID } from 'node:crypto'
import { type Figure, whole } from './measure.js'
import { call, FILLER, Rig } from './rig.js'

const BATCHES = 8

/** A well-formed Myelin envelope of 1 MB, by someone whom the gateway does not know. */
function myelin(): string {
  const at = new Date().toISOString()
  return JSON.stringify({
    id: randomUUID(),
    source: 'acme.trading.booker',
    type: 'trades.filled',
    timestamp: at,
    sovereignty: {
      classification: 'federated',
      data_residency: 'EU',
      max_hop: 3,
      frontier_ok: true,
      model_class: 'any',
    },
    payload: { items: Array(333_000).fill({}) },
    signed_by: [{ method: 'ed25519', identity: 'did:mf:stack.acme.trading', at, signature: `${'A'.repeat(86)}==` }],
  })
}

export async function refusedMemory(): Promise<Figure[]> {
  const rig = await (await Rig.receiver()).start()
  const bodies = Array.from({ length: BATCHES }, () => Array.from({ length: 8 }, myelin).join('\n'))
  const answers = await Promise.all(
    bodies.map((body) => call(`${rig.url}/v1/envelopes`, FILLER, 'application/x-ndjson', body)),
  )
  const results = answers.flatMap((answer) => (JSON.parse(String(answer)) as { results: { code?: string }[] }).results)
  const codes = new Set(results.map(({ code }) => code))
  if (codes.has(undefined)) throw new Error('An envelope was not refused.')
  const peak = rig.peakMegabytes()
  return [
    [
      `Memory under ${BATCHES} batches of 8 MB at once, of Myelin payloads that hold \`[{},{},…]\``,
      `${whole(peak)} MB, refused as ${[...codes].join(' and ')}`,
      'under 400 MB',
      peak < 400,
    ],
  ]
}
