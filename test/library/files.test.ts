import fc from 'fast-check'
import { expect, test } from 'vitest'
import { rangeIn } from '../../src/api/files.js'
import { allOf } from '../../src/base/bytes.js'
import { Refusal } from '../../src/base/refusal.js'
import { readS3Address } from '../../src/config/bucket-address.js'
import { readManifest } from '../../src/envelope/file.js'
import { encryptPart, readPart } from '../../src/store/parts.js'
import { bytesOf, smallFile } from '../support/files.js'

const RUNS = { seed: 25, numRuns: 200 }
const FILE = { id: 'a', key: '07'.repeat(32) }

async function* inPieces(bytes, size) {
  for (let at = 0; at < bytes.length; at += size) yield bytes.subarray(at, at + size)
}

const bucketWith = (stored) => ({ get: async (_, from) => inPieces(stored.subarray(from), 70_001) })
const whole = async (chunks) => Buffer.from(await allOf(chunks))

test('a Range header selects the bytes that it names, or none', () => {
  const offset = fc.option(fc.nat(30), { nil: '' })
  const property = fc.property(offset, offset, fc.nat(20), (first, last, size) => {
    const named = [...Array(size).keys()].filter((at) =>
      first === '' ? at >= size - last : at >= first && (last === '' || at <= last),
    )
    const range = rangeIn(`bytes=${first}-${last}`, size)
    if ((first === '' && last === '') || (first !== '' && last !== '' && last < first)) expect(range).toBeUndefined()
    else expect(range).toEqual(named.length > 0 ? [named[0], named.at(-1) + 1] : expect.any(Refusal))
  })
  fc.assert(property, RUNS)
})

test('a stored part reads back from any offset, and any changed or missing byte is noticed', async () => {
  const bytes = bytesOf(600_000)
  const stored = Buffer.concat((await encryptPart(FILE, 3, inPieces(bytes, 9999))).chunks)
  const read = (from, copy = stored, name = 3) =>
    whole(readPart(bucketWith(copy), FILE, name, { from, size: bytes.length }))
  const damaged = { code: 'content-damaged' }
  const property = fc.asyncProperty(fc.nat(bytes.length - 1), async (at) => {
    expect((await read(at)).equals(bytes.subarray(at))).toBe(true)
    await expect(read(0, Buffer.from(stored).fill(stored[at] ^ 1, at, at + 1))).rejects.toMatchObject(damaged)
    await expect(read(0, stored.subarray(0, at))).rejects.toMatchObject(damaged)
  })
  await fc.assert(property, { ...RUNS, numRuns: 30, examples: [[262_144], [262_172]] })
  await expect(read(0, stored, 4)).rejects.toMatchObject(damaged)
})

test('a part that arrives in tiny pieces is not held as that many', async () => {
  const bytes = bytesOf(300_000)
  const { chunks } = await encryptPart(FILE, 0, inPieces(bytes, 50))
  expect(chunks.length).toBeLessThan(200)
  expect((await whole(readPart(bucketWith(Buffer.concat(chunks)), FILE, 0))).equals(bytes)).toBe(true)
})

test('a manifest with any other value for a member is valid or refused, and never throws', () => {
  const { envelope } = smallFile()
  const manifest = JSON.parse(atob(envelope.payload))
  const member = fc.constantFrom('size', 'part_size', 'parts', 'payload_type', 'name')
  const property = fc.property(member, fc.jsonValue(), (name, value) => {
    const payload = Buffer.from(JSON.stringify({ ...manifest, [name]: value })).toString('base64')
    const read = readManifest({ ...envelope, payload })
    if (read instanceof Refusal) expect(read.path).toBe('payload')
    else expect(read.parts).toHaveLength(Math.ceil(read.size / read.part_size))
  })
  fc.assert(property, RUNS)
})

test.each([
  ['s3://acme-files', "needs the bucket's region"],
  ['s3://key:secret@acme-files?region=eu-west-1', 'secrets/s3.env'],
  ['s3://acme-files?region=eu-west-1&endpoint=http://s3.example', 'must use https'],
  ['s3://acme-files?regoin=eu-west-1', 'regoin'],
  ['https://acme-files.s3.amazonaws.com', 's3://acme-files'],
])('files = "%s" is refused', (setting, advice) => {
  expect(readS3Address(setting)).toContain(advice)
})
