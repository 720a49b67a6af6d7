import fc from 'fast-check'
import { expect, test } from 'vitest'
import { collectAtMost } from '../../src/client/http.js'
import { afterInterim } from '../../src/client/interim.js'

async function read(text, pieceSize = 100) {
  async function* pieces() {
    for (let at = 0; at < text.length; at += pieceSize) yield Buffer.from(text.slice(at, at + pieceSize))
  }
  const { status, headers, chunks } = await afterInterim(pieces(), 'GET')
  return [status, headers.get('x-final'), Buffer.from(await collectAtMost(chunks, 10_000)).toString()]
}

const HEAD = 'HTTP/1.1 103 Early Hints\r\nx-final: no\r\n\r\nHTTP/1.1 201 Created\r\nX-Final: yes\r\n'
const part = fc.string({ unit: fc.constantFrom('a', '0', '\r', '\n'), minLength: 1, maxLength: 40 })

test('the final response is read whole however it is split, and never when it is cut short', async () => {
  const property = fc.asyncProperty(
    fc.array(part),
    fc.integer({ min: 1, max: 50 }),
    fc.nat(),
    async (parts, size, cut) => {
      const body = parts.join('')
      const chunks = parts.map((each) => `${each.length.toString(16)};a=b\r\n${each}\r\n`).join('')
      const framed = [
        `content-length: ${body.length}\r\n\r\n${body}`,
        `transfer-encoding: chunked\r\n\r\n${chunks}0\r\n`,
      ]
      for (const rest of [...framed, `\r\n${body}`]) expect(await read(HEAD + rest, size)).toEqual([201, 'yes', body])
      for (const rest of framed)
        await expect(read(HEAD + rest.slice(0, cut % rest.length), size)).rejects.toThrow(/closed/)
    },
  )
  await fc.assert(property, { seed: 1, numRuns: 100 })
})

test.each([
  ['SSH-2.0\r\n', 'reply-invalid'],
  [`${HEAD}content-length: 1\r\ncontent-length: 2\r\n\r\nab`, 'reply-invalid'],
  [`${HEAD}transfer-encoding: chunked\r\n\r\n1\r\nab\r\n0\r\n`, 'reply-invalid'],
  [`${HEAD}no colon\r\n\r\n`, 'reply-invalid'],
  [`${HEAD}x: ${'x'.repeat(70_000)}`, 'reply-too-large'],
  ['HTTP/1.1 100 Continue\r\n\r\n'.repeat(3000), 'reply-too-large'],
])('bad response %# is refused', async (text, code) => {
  await expect(read(text)).rejects.toMatchObject({ code })
})
