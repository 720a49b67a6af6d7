// data/ is a small tmpfs, mounted in a namespace that only the test's own processes see.
import { spawnSync } from 'node:child_process'
import { appendFileSync, mkdirSync, mkdtempSync, readdirSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { audit, ledgerOf } from '../support/audit.js'
import { formsOfText, foundIn } from '../support/data-folder.js'
import { eventually, launch, printed, range, scratch } from '../support/environment.js'
import { bytesOf, fetchPayload, hashOf, MiB, publishParts, putFile, putPart, smallFile } from '../support/files.js'
import { route, TestGateway } from '../support/gateway.js'
import { gatewayParty, hub, unsigned } from '../support/parties.js'

const MARK = 'FILLS-A-DISK'
const MOUNT = ['--mount', 'sh', '-c', 'mount -t tmpfs -o size=120m tmpfs "$0" && echo mounted && exec sleep "$1"']

function canMount({ unshare }) {
  const dir = mkdtempSync(join(tmpdir(), 'stampgate-test-'))
  const { status } = spawnSync('unshare', [...unshare, ...MOUNT, dir, '0'])
  rmSync(dir, { recursive: true })
  return status === 0
}

/** In a user namespace, which needs no root, or else as root. Many containers forbid both, so this may skip in CI too. */
const WAY = [
  { unshare: ['--map-root-user'], nsenter: ['--user', '--preserve-credentials'] },
  { unshare: [], nsenter: [] },
].find(canMount)

/** A running gateway, and the path by which the test reaches its data/. */
async function onSmallDisk(settings) {
  const config = {
    retention: '0s',
    peers: { ...hub('acme.hub', 'DE'), ...hub('acme.reader', 'DE') },
    routes: [route('acme.hub', 'acme.reader')],
    ...settings,
  }
  const gateway = await TestGateway.make(gatewayParty('acme', 'EU'), config, [], 'process')
  const { dataDir } = gateway.folder
  mkdirSync(dataDir, { mode: 0o700 })
  const holder = launch('unshare', [...WAY.unshare, ...MOUNT, dataDir, '600'])
  await printed(holder, (text) => text.includes('mounted'))
  gateway.under = ['nsenter', `--target=${holder.child.pid}`, '--mount', ...WAY.nsenter]
  return { gateway: await gateway.start(), disk: `/proc/${holder.child.pid}/root${dataDir}` }
}

const sized = (bytes) => unsigned(MARK.repeat(bytes / MARK.length))

/** Posts ever smaller envelopes, each size until it is refused. Returns the ids of those accepted. */
async function postUntilRefused(gateway) {
  const ids = []
  for (const bytes of [900_000, 30_000, 120])
    for (;;) {
      const envelope = sized(bytes)
      const { status, body, headers } = await gateway.post('acme.hub', envelope)
      if (status === 200) ids.push(envelope.meta.message_id)
      else {
        expect([status, headers.has('retry-after')]).toEqual([503, true])
        expect(body.code).toMatch(/^store-(full|unavailable)$/)
        break
      }
    }
  return ids
}

function fillWith(file) {
  const block = Buffer.alloc(1_048_576, 1)
  expect(() => range(200).forEach(() => void appendFileSync(file, block))).toThrow('ENOSPC')
}

/** One is delivered as the disk stands, and the rest after the gateway has been killed, stopped and started. */
async function expectDrained(gateway, disk, ids) {
  const take = async (count) =>
    (await gateway.receive('acme.reader', count, { name: 'n' })).map(({ meta }) => meta.message_id)
  expect(await take(1)).toEqual(ids.slice(0, 1))
  await gateway.expectPeer('acme.reader', { delivered: 1 }, 10_000)
  await gateway.stop('SIGKILL')
  await gateway.resume()
  expect(await gateway.stop()).toBe(0)
  await gateway.resume()
  expect(await take(ids.length - 1)).toEqual(ids.slice(1))
  await gateway.expectPeer('acme.reader', { delivered: ids.length, backlog: 0 }, 10_000)
  await eventually(() => expect(foundIn(disk, formsOfText(MARK))).toEqual([]))
}

async function expectRecovered(gateway) {
  await eventually(async () => expect((await gateway.post('acme.hub', sized(900_000))).status).toBe(200))
  expect((await audit([gateway.self], await ledgerOf(gateway))).faults).toEqual([])
}

describe.skipIf(!WAY)('on a full disk only admission stops, and it recovers unasked (needs the right to mount)', () => {
  test('when admission has filled it', async () => {
    const { gateway, disk } = await onSmallDisk()
    const ids = await postUntilRefused(gateway)
    expect(ids.length).toBeGreaterThan(10)
    await expectDrained(gateway, disk, ids)
    await expectRecovered(gateway)
  })

  test('when another file has filled it', async () => {
    const { gateway, disk } = await onSmallDisk()
    const before = range(500).map(() => sized(6000))
    await gateway.send('acme.hub', before, 100)
    fillWith(join(disk, 'other'))
    const ids = [...before.map(({ meta }) => meta.message_id), ...(await postUntilRefused(gateway))]
    await expectDrained(gateway, disk, ids)
    rmSync(join(disk, 'other'))
    await expectRecovered(gateway)
  })

  test('for files, which leave room for envelopes and leave nothing behind', async () => {
    const { gateway, disk } = await onSmallDisk()
    const folders = () => readdirSync(join(disk, 'files')).filter((name) => name.length > 36)
    const [kept, broken] = [1, 2].map((seed) => smallFile(undefined, { seed }))
    const digest = await publishParts(gateway, kept)
    const large = bytesOf(60 * MiB)
    for (const body of [large, new Blob([large]).stream()]) {
      const { result, body: problem } = await putFile(gateway, body)
      expect(result ?? problem).toMatchObject({ code: 'store-full' })
    }
    await eventually(() => expect(folders()).toHaveLength(1))
    await expectRecovered(gateway)

    const { upload } = (await gateway.post('acme.hub', broken.envelope)).result
    fillWith(join(disk, 'other'))
    expect((await putPart(gateway, upload, 0, broken.parts[0])).body.code).toBe('store-full')
    await eventually(async () =>
      expect(hashOf((await fetchPayload(gateway, 'acme.reader', digest)).bytes)).toBe(hashOf(kept.bytes)),
    )
    rmSync(join(disk, 'other'))
    await publishParts(gateway, broken)
  })

  test('for the envelope of a file whose parts are elsewhere', async () => {
    const { gateway, disk } = await onSmallDisk({ files: scratch() })
    fillWith(join(disk, 'other'))
    await postUntilRefused(gateway)
    await eventually(async () =>
      expect((await gateway.post('acme.hub', smallFile(2 * MiB).envelope)).body.code).toBe('store-full'),
    )
  })
})
