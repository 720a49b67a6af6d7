import { createHmac } from 'node:crypto'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { StoreKey } from '../../src/store/store-key.js'

test("a store key's hash is the first half of an HMAC-SHA-256", () => {
  const texts = fc.array(fc.string({ unit: 'binary', size: 'medium' }))
  const property = fc.property(fc.uint8Array({ minLength: 32, maxLength: 32 }), texts, (secret, all) => {
    const key = new StoreKey(Buffer.from(secret).toString('base64'))
    for (const text of all)
      expect(key.hash(text)).toBe(createHmac('sha256', secret).update(`hash\0${text}`).digest('hex').slice(0, 32))
  })
  fc.assert(property, { seed: 1 })
})
