import { expect, test } from 'vitest'
import { Intake, STRANGERS } from '../../src/api/intake.js'
import { systemClock } from '../../src/base/clock.js'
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

test('strangers that stall give way to another stranger', async () => {
  const intake = new Intake(2 * DECLARED, systemClock)
  const put = (body) => {
    const init = { method: 'PUT', headers: { 'content-length': String(DECLARED) }, body, duplex: 'half' }
    const rules = { peer: STRANGERS, limit: DECLARED, tooLarge: () => tooLarge(DECLARED) }
    return intake
      .with(new Request('http://127.0.0.1/', init), rules, async ({ length }) => length)
      .catch(({ code }) => code)
  }
  const stalled = put(new ReadableStream())
  expect(await put(new Uint8Array(DECLARED))).toBe(DECLARED)
  expect(await stalled).toBe('timeout')
})
