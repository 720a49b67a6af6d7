// Replicas that share their files in a bucket on a real S3 server.
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { FolderBucket } from '../../src/node/folder-bucket.js'
import { eventually, scratch, sleep, stampgate } from '../support/environment.js'
import { erase } from '../support/erasure.js'
import {
  bytesOf,
  expectServed,
  fetchPayload,
  foldersIn,
  hashOf,
  MiB,
  PART,
  publishLasting,
  publishParts,
  putFile,
  putPart,
  smallFile,
  storedParts,
} from '../support/files.js'
import { single, TestGateway } from '../support/gateway.js'
import { dumpOf, postgresTool } from '../support/postgres.js'
import { replicaOf } from '../support/replicas.js'
import { hasS3, s3Server } from '../support/s3.js'

test('a replica with a folder of its own says so, and takes no part for lost', async () => {
  const gateway = await single()
  const other = await (await replicaOf(gateway)).start()
  const file = smallFile()
  const digest = await publishParts(gateway, file)
  expect(await fetchPayload(other, 'acme.reader', digest)).toMatchObject({ code: 'files-unavailable' })
  expect((await fetchPayload(gateway, 'acme.reader', digest)).bytes).toEqual(file.bytes)
  for (const replica of [other, gateway])
    expect((await replica.admin('status')).problems).toMatchObject([{ code: 'files-unavailable' }])
})

test('replicas that take their first files at the same moment both go on serving them', async () => {
  const gateway = await single({ files: scratch() })
  const other = await (await replicaOf(gateway)).start()
  const { put } = FolderBucket.prototype
  const held = []
  const slowPut = vi.spyOn(FolderBucket.prototype, 'put').mockImplementationOnce(async function (...args) {
    await new Promise((resolve) => held.push(resolve))
    return put.apply(this, args)
  })
  onTestFinished(() => slowPut.mockRestore())
  const files = [1, 2].map((seed) => smallFile(2 * PART, { seed }))
  const overtaken = other.post('acme.hub', files[0].envelope)
  await eventually(() => expect(held).toHaveLength(1))
  const digest = await publishParts(gateway, files[1])
  held[0]()
  await overtaken
  await publishParts(other, files[0])
  for (const replica of [other, gateway]) {
    expect((await fetchPayload(replica, 'acme.reader', digest)).bytes).toEqual(files[1].bytes)
    await eventually(async () => expect((await replica.admin('status')).problems).toEqual([]))
  }
})

test('replicas do not keep an erased file for each other, also after a restart', async () => {
  const bucket = scratch()
  const gateway = await single({ files: bucket })
  const other = await (await replicaOf(gateway)).start()
  const files = [await publishLasting(gateway, 1), await publishLasting(other, 2)]
  await other.stop()
  await other.resume()
  for (const { envelope } of files) await erase(other, envelope)
  await eventually(() => expect(foldersIn(bucket)).toEqual([]))
})

test('a gateway on a copy of the database deletes no file that the original needs', async () => {
  const original = await single({ files: scratch() })
  const shared = await publishLasting(original, 1)
  const copy = await TestGateway.make(original.self, original.config)
  const [from, to] = [original, copy].map(({ store }) => new URL(store).searchParams.get('schema'))
  postgresTool(
    'psql',
    copy.store,
    ['-Xq', '-v', 'ON_ERROR_STOP=1'],
    String(dumpOf(original.store)).replaceAll(from, to),
  )
  const later = await publishLasting(original, 2)
  await erase(await copy.start(), shared.envelope)
  await sleep(10_000)
  for (const file of [shared, later]) await expectServed(original, file)
})

describe.skipIf(!hasS3())('on S3', () => {
  test('`store move` takes the files along, and replicas then share them', async () => {
    const s3 = await s3Server()
    const made = await single()
    await made.stop()
    const gateway = await (await TestGateway.make(made.self, { ...made.config, store: undefined })).start()
    const { folder, store } = gateway
    const [moved, shared] = [1, 2].map((seed) => smallFile(2 * PART, { seed }))
    const digests = [await publishParts(gateway, moved)]
    await gateway.stop()
    s3.writeCredentials(folder)
    expect(await stampgate(folder.dir, 'store', 'move', '--to', store, '--files', s3.files)).toMatchObject({ code: 0 })
    expect(storedParts(gateway)).toEqual([])
    expect((await stampgate(folder.dir, 'check')).stdout).toMatch(/ok +files +s3/)

    gateway.config = { ...made.config, files: s3.files }
    const other = (await replicaOf(await gateway.start())).write()
    s3.writeCredentials(other.folder)
    await other.resume()
    await putPart(other, (await gateway.post('acme.hub', shared.envelope)).result.upload, 1, shared.parts[1])
    digests.push(await publishParts(gateway, shared))
    for (const [index, { bytes }] of [moved, shared].entries())
      expect((await fetchPayload(other, 'acme.reader', digests[index])).bytes).toEqual(bytes)
    const large = bytesOf(5 * MiB)
    const { digest } = (await putFile(other, large)).result
    const tail = await fetchPayload(gateway, 'acme.reader', digest, { range: `bytes=${3 * MiB}-` })
    expect(hashOf(tail.bytes)).toBe(hashOf(large.subarray(3 * MiB)))

    expect(await s3.parts()).toHaveLength(6)
    for (const { envelope } of [moved, shared]) await erase(other, envelope)
    await eventually(async () => expect(await s3.parts()).toHaveLength(2))

    s3.writeCredentials(folder, 'a-wrong-secret')
    expect((await stampgate(folder.dir, 'check')).stdout).toMatch(/FAIL +files +s3 .*SignatureDoesNotMatch/)
    expect(await fetchPayload(gateway, 'acme.reader', digest)).toMatchObject({ code: 'files-unavailable' })
    expect(JSON.stringify(gateway.logs)).not.toContain('-secret')
  })
})
