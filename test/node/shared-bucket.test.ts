// Two copies of one store use the same bucket, as in a restore drill.
import { cpSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { eventually, scratch, sleep, stampgate } from '../support/environment.js'
import { erase } from '../support/erasure.js'
import { expectServed, foldersIn, publishLasting } from '../support/files.js'
import { single } from '../support/gateway.js'
import { replicaOf } from '../support/replicas.js'
import { hasS3, s3Server } from '../support/s3.js'
import { DAY } from '../support/scenario.js'

const HOUR = DAY / 24

async function restoreInto(copy, original) {
  const file = join(scratch(), 'acme.backup')
  await stampgate(original.folder.dir, 'backup', '--out', file)
  expect(await stampgate(copy.folder.dir, 'restore', file)).toMatchObject({ code: 0 })
  return file
}

async function copyFolderInto(copy, original) {
  await original.stop()
  cpSync(original.folder.dataDir, copy.folder.dataDir, { recursive: true })
  await original.resume()
}

/** Each gateway searches the bucket, one after the other. A search that is under way ends first. */
async function pass(ms, ...gateways) {
  await sleep(1000)
  for (const gateway of gateways) {
    gateway.clock.pass(ms)
    await sleep(5000)
  }
}

describe.each([
  ['`restore`', restoreInto],
  ['copying the folder', copyFolderInto],
])('with a copy made by %s', (_, copyInto) => {
  async function drill() {
    const bucket = scratch()
    const original = await single({ files: bucket })
    const shared = [await publishLasting(original, 1), await publishLasting(original, 2)]
    const copy = (await replicaOf(original)).write()
    await copyInto(copy, original)
    return { bucket, original, copy, shared }
  }

  test('neither gateway deletes a file that the other has taken since', async () => {
    const { original, copy } = await drill()
    const first = await publishLasting(original, 3)
    const second = await publishLasting(await copy.resume(), 4)
    await pass(2 * HOUR, original, copy)
    await expectServed(original, first)
    await expectServed(copy, second)
  })

  test('a file that both have is deleted only when both have erased it', async () => {
    const { bucket, original, copy, shared } = await drill()
    await erase(await copy.resume(), shared[0].envelope)
    // The copy writes its first keep list just after its start.
    await sleep(1000)
    await erase(original, shared[1].envelope)
    await pass(2 * HOUR, original, copy)
    await expectServed(original, shared[0])
    await expectServed(copy, shared[1])
    await erase(original, shared[0].envelope)
    await erase(copy, shared[1].envelope)
    await pass(2 * HOUR, original, copy, original)
    expect(foldersIn(bucket)).toEqual([])
  })

  test('a file that only one has is deleted at once', async () => {
    const { bucket, original, copy } = await drill()
    await copy.resume()
    for (const gateway of [original, copy]) await erase(gateway, (await publishLasting(gateway, 3)).envelope)
    await eventually(() => expect(foldersIn(bucket)).toHaveLength(2))
  })

  test('what only the original needed is deleted a week after it has gone', async () => {
    const { bucket, original, copy, shared } = await drill()
    await publishLasting(original, 3)
    await original.stop()
    await erase(await copy.resume(), shared[0].envelope)
    await pass(6 * DAY, copy)
    expect(foldersIn(bucket)).toHaveLength(3)
    await pass(2 * DAY, copy)
    expect(foldersIn(bucket)).toHaveLength(1)
    await expectServed(copy, shared[1])
  })
})

test('a restore that erases a file again leaves it to the original', async () => {
  const original = await single({ files: scratch() })
  const file = await publishLasting(original, 1)
  const copy = (await replicaOf(original)).write()
  const backup = join(scratch(), 'acme.backup')
  await stampgate(original.folder.dir, 'backup', '--out', backup)
  await stampgate(copy.folder.dir, 'restore', backup)
  await erase(await copy.resume(), file.envelope)
  await copy.stop()
  expect((await stampgate(copy.folder.dir, 'restore', backup, '--yes')).stdout).toContain('erased again: 1 erasure')
  await expectServed(original, file)
})

test('a gateway that restarts does not take itself for another copy', async () => {
  const bucket = scratch()
  const original = await single({ files: bucket })
  const file = await publishLasting(original, 1)
  const copy = (await replicaOf(original)).write()
  await restoreInto(copy, original)
  await erase(await copy.resume(), file.envelope)
  await pass(2 * HOUR, copy)
  await original.stop()
  await erase(await original.resume(), file.envelope)
  await eventually(() => expect(foldersIn(bucket)).toEqual([]))
})

test.skipIf(!hasS3())('two copies share a bucket on S3, and a backup takes no keep list along', async () => {
  const s3 = await s3Server()
  const original = await single()
  await original.stop()
  s3.writeCredentials(original.folder)
  original.config.files = s3.files
  await original.write().resume()
  const shared = await publishLasting(original, 1)
  const copy = (await replicaOf(original)).write()
  s3.writeCredentials(copy.folder)
  const backup = await restoreInto(copy, original)
  expect(readFileSync(backup, 'latin1')).not.toContain('keep-')
  const own = [await publishLasting(original, 2), await publishLasting(await copy.resume(), 3)]
  await erase(copy, shared.envelope)
  // Each searches the bucket when it starts.
  for (const gateway of [original, copy]) {
    await gateway.stop()
    expect((await stampgate(gateway.folder.dir, 'check')).stdout).toMatch(/ok +files +s3/)
    await gateway.resume()
  }
  await sleep(2000)
  for (const file of [shared, own[0]]) await expectServed(original, file)
  await expectServed(copy, own[1])
  for (const { envelope } of [shared, own[0]]) await erase(original, envelope)
  await erase(copy, own[1].envelope)
  await eventually(async () => expect(await s3.parts()).toEqual([]))
})
