// Publishing and fetching files over plain HTTP, and looking at a gateway's bucket.
import { createCipheriv, createHash } from 'node:crypto'
import { existsSync, readdirSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { expect } from 'vitest'
import { createEnvelope } from '../../src/envelope/stamped/compose.js'
import { eventually, range } from './environment.js'
import { POLICY } from './parties.js'

export const MiB = 1_048_576
export const PART = 4096
export const hashOf = (bytes) => createHash('sha256').update(bytes).digest('hex')

/** Bytes that do not repeat, and are the same for the same seed. */
export const bytesOf = (size, seed = 1) =>
  createCipheriv('aes-128-ctr', Buffer.alloc(16, seed), Buffer.alloc(16)).update(Buffer.alloc(size))

/** An unsigned envelope for a file of small parts. */
export function smallFile(size = 3 * PART + 100, { topic = 'scans.ct', seed, name, meta, ...policy } = {}) {
  const bytes = bytesOf(size, seed)
  const parts = range(Math.ceil(size / PART)).map((index) => bytes.subarray(index * PART, (index + 1) * PART))
  const payload = { size, payload_type: 'application/dicom', name, part_size: PART, parts: parts.map(hashOf) }
  const sovereignty = { ...POLICY, ...policy }
  return {
    bytes,
    parts,
    envelope: createEnvelope({ topic, payload, payload_type: 'stampgate.v1.File', meta, sovereignty }),
  }
}

export const putPart = (gateway, upload, index, body, who = 'acme.hub') =>
  gateway.call(who, `/v1/parts/${index}`, { method: 'PUT', headers: { 'stampgate-upload': upload }, body })

/** Posts the envelope, puts the parts that the gateway lacks, and posts it again. Returns its digest. */
export async function publishParts(gateway, { envelope, parts }, who = 'acme.hub') {
  const { result: first } = await gateway.post(who, envelope)
  expect(first).toMatchObject({ code: 'parts-missing' })
  for (const index of first.lacking)
    expect((await putPart(gateway, first.upload, index, parts[index], who)).status).toBe(204)
  const { result } = await gateway.post(who, envelope)
  expect(result).toMatchObject({ status: 'accepted' })
  return result.digest
}

export function putFile(gateway, body, query = {}, headers = {}) {
  const path = `/v1/publish/scans.ct?${new URLSearchParams({ ...POLICY, ...query })}`
  return gateway.call('acme.hub', path, { method: 'PUT', body, headers, duplex: 'half' })
}

export async function fetchPayload(gateway, who, digest, headers = {}) {
  const response = await fetch(`${gateway.url}/v1/envelopes/${digest}/payload`, {
    headers: { authorization: `Bearer ${gateway.credential(who)}`, connection: 'close', ...headers },
  })
  const bytes = Buffer.from(await response.arrayBuffer())
  return { status: response.status, headers: response.headers, bytes, ...(!response.ok && JSON.parse(bytes)) }
}

/** The stored parts and manifests, as paths. Miniflare's bucket has no names, so there they are recognised by their size. */
export function storedParts({ folder, runtime }) {
  const dir = runtime === 'workerd' ? join(folder.dataDir, 'r2/FILES/blobs') : folder.filesDir
  const names = existsSync(dir) ? readdirSync(dir, { recursive: true }).sort() : []
  const isPart = (stats) => stats?.isFile() && stats.size > `marker-${crypto.randomUUID()}`.length
  return names.map((name) => join(dir, name)).filter((file) => isPart(statSync(file, { throwIfNoEntry: false })))
}

export const expectNoParts = (gateway) => eventually(() => expect(storedParts(gateway)).toEqual([]), 60_000, 500)

/** Publishes a small file that lasts for 30 days. */
export async function publishLasting(gateway, seed) {
  const file = smallFile(2 * PART, { seed, ttl_seconds: 30 * 86_400 })
  return { ...file, digest: await publishParts(gateway, file) }
}

export async function expectServed(gateway, { digest, bytes }) {
  const fetched = await fetchPayload(gateway, 'acme.reader', digest)
  expect([fetched.code, hashOf(fetched.bytes)]).toEqual([undefined, hashOf(bytes)])
}

/** The folders of files in a bucket that is a folder. */
export const foldersIn = (bucket) => readdirSync(bucket).filter((name) => existsSync(join(bucket, name, 'manifest')))
