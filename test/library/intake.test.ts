import { expect, test } from 'vitest'
import { Intake } from '../../src/api/intake.js'
import { tooLarge } from '../../src/envelope/decode.js'
import { TestClock } from '../support/clock.js'

const DECLARED = 2_000_000

function lengthRead(sent) {
  const headers = { 'content-length': String(DECLARED) }
  const request = new Request('http://127.0.0.1/', { method: 'POST', headers, body: new Uint8Array(sent) })
  const rules = { peer: 'acme.writer', limit: DECLARED, tooLarge: () => tooLarge(DECLARED) }
  return new Intake(4 * DECLARED, new TestClock()).with(request, rules, async (body) => body.length)
}

test('a large body is neither padded nor cut to the length that it declared', async () => {
  expect(await lengthRead(DECLARED)).toBe(DECLARED)
  for (const sent of [0, DECLARED - 1, DECLARED + 1])
    await expect(lengthRead(sent)).rejects.toMatchObject({ code: 'malformed' })
})
