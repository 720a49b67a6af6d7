// Files over plain HTTP: publishing, fetching, and their way between gateways.
import { readFileSync, writeFileSync } from 'node:fs'
import { describe, expect, inject, test } from 'vitest'
import { ledgerOf } from '../support/audit.js'
import { foundIn } from '../support/data-folder.js'
import { eventually, sleep } from '../support/environment.js'
import { erase, traceOf } from '../support/erasure.js'
import {
  bytesOf,
  expectNoParts,
  fetchPayload,
  hashOf,
  MiB,
  PART,
  publishParts,
  putFile,
  putPart,
  smallFile,
  storedParts,
} from '../support/files.js'
import { pair, partner, route, single, TestGateway, unstartedPair } from '../support/gateway.js'
import { gatewayParty, hub, unsigned } from '../support/parties.js'
import { proxyTo } from '../support/proxy.js'
import { queueAt } from '../support/queue.js'
import { auditClean, DAY } from '../support/scenario.js'
import { copyStore } from '../support/witnessing.js'

const isWorker = inject('runtime') === 'workerd'
const idsOf = (envelopes) => envelopes.map(({ meta }) => meta.message_id)

describe('one request publishes a file', () => {
  test.each(['with', 'without'])('%s a declared length', async (declared) => {
    const gateway = await single()
    const bytes = bytesOf(4 * MiB + 12_345)
    const body = declared === 'with' ? bytes : new Blob([bytes]).stream()
    const { result } = await putFile(gateway, body, { name: '../é\n.dcm' }, { 'content-type': 'application/dicom' })
    expect(result).toMatchObject({ status: 'accepted', released: ['acme.reader'] })
    const { envelope } = await (await gateway.socket('acme.reader')).next('envelope')
    expect(envelope.payload_type).toBe('stampgate.v1.File')
    expect(JSON.parse(atob(envelope.payload))).toMatchObject({
      size: bytes.length,
      payload_type: 'application/dicom',
      part_size: 4 * MiB,
      parts: [hashOf(bytes.subarray(0, 4 * MiB)), hashOf(bytes.subarray(4 * MiB))],
    })
    const fetched = await fetchPayload(gateway, 'acme.reader', result.digest)
    expect(hashOf(fetched.bytes)).toBe(hashOf(bytes))
    expect(Object.fromEntries(fetched.headers)).toMatchObject({
      'content-type': 'application/dicom',
      'content-length': String(bytes.length),
      'content-disposition': "attachment; filename*=UTF-8''.._%C3%A9_.dcm",
    })
    expect(foundIn(gateway.folder.dataDir, [bytes.subarray(100, 132)])).toEqual([])
  })

  test('a small body without a length stays in its envelope, and is fetched in the same way', async () => {
    const gateway = await single()
    const { result } = await putFile(gateway, new Blob(['hello']).stream(), {}, { 'content-type': 'text/plain' })
    expect(await gateway.receive('acme.reader', 1)).toMatchObject([{ payload_type: 'text/plain' }])
    expect(String((await fetchPayload(gateway, 'acme.reader', result.digest, { range: 'bytes=1-' })).bytes)).toBe(
      'ello',
    )
  })

  test('sent twice under one key, it is a duplicate, and under other bytes a conflict', async () => {
    const gateway = await single()
    const put = async (seed) =>
      (await putFile(gateway, bytesOf(MiB + 1, seed), {}, { 'idempotency-key': 'scan-1' })).result
    const first = await put(1)
    const kept = storedParts(gateway)
    expect(await put(1)).toMatchObject({ status: 'duplicate', digest: first.digest })
    expect(await put(2)).toMatchObject({ code: 'id-conflict' })
    await eventually(() => expect(storedParts(gateway)).toEqual(kept))
  })

  test.each([
    ['file_bytes', 'file-too-large'],
    ['peer_bytes', 'peer-store-full'],
    ['store_bytes', 'store-full'],
  ])('past %s it is refused, and nothing is left', async (limit, code) => {
    const gateway = await single({ limits: { peer_bytes: '1GiB', [limit]: '2MiB' } })
    const bytes = bytesOf(2 * MiB + 1)
    for (const body of [bytes, new Blob([bytes]).stream()]) {
      const { result, body: problem } = await putFile(gateway, body)
      expect(result ?? problem).toMatchObject({ code })
    }
    await expectNoParts(gateway)
    expect(await gateway.peer('acme.hub')).toMatchObject({ stored_bytes: 0 })
  })
})

describe('a file in parts', () => {
  test('resumes after a restart, and refuses each bad part by name', async () => {
    const gateway = await single()
    const { envelope, parts, bytes } = smallFile()
    const { upload, lacking } = (await gateway.post('acme.hub', envelope)).result
    expect(lacking).toEqual([0, 1, 2, 3])
    const codeOf = async (...args) => (await putPart(gateway, upload, ...args)).body.code
    expect(await codeOf(1, parts[1])).toBeUndefined()
    expect(await codeOf(1, parts[1])).toBe('part-repeated')
    expect(await codeOf(0, parts[2])).toBe('part-wrong')
    expect(await codeOf(3, parts[2])).toBe('part-wrong')
    expect(await codeOf(0, parts[0].subarray(1))).toBe('part-short')
    expect(await codeOf(4, parts[0])).toBe('part-surplus')
    expect(await codeOf(0, parts[0], 'acme.reader')).toBe('unknown-upload')
    expect(await gateway.peer('acme.reader')).toMatchObject({ backlog: 0 })

    await gateway.stop()
    await gateway.resume()
    expect((await gateway.post('acme.hub', envelope)).result).toMatchObject({ upload, lacking: [0, 2, 3] })
    const digest = await publishParts(gateway, { envelope, parts })
    expect((await fetchPayload(gateway, 'acme.reader', digest)).bytes).toEqual(bytes)
    expect((await gateway.post('acme.hub', envelope)).result).toMatchObject({ status: 'duplicate', digest })
    await auditClean(gateway)
  })

  test('that the policy bars begins no upload', async () => {
    const gateway = await single()
    const { result } = await gateway.post('acme.hub', smallFile(PART, { residency: 'US' }).envelope)
    expect(result).toMatchObject({ code: 'residency-violation' })
    expect(result.upload).toBeUndefined()
    expect(storedParts(gateway)).toEqual([])
  })

  test.skipIf(isWorker)('that has stalled gives its room to another, and is swept', async () => {
    const gateway = await single({ limits: { uploads: 1 } })
    const [stalled, next] = [1, 2].map((seed) => smallFile(2 * PART, { seed, ttl_seconds: 86_400 }))
    const { upload } = (await gateway.post('acme.hub', stalled.envelope)).result
    await putPart(gateway, upload, 0, stalled.parts[0])
    expect((await gateway.post('acme.hub', next.envelope)).result).toMatchObject({ code: 'too-many-uploads' })
    gateway.clock.pass(61_000)
    expect((await gateway.post('acme.hub', next.envelope)).result).toMatchObject({ code: 'parts-missing' })
    expect((await putPart(gateway, upload, 1, stalled.parts[1])).body.code).toBe('unknown-upload')
    gateway.clock.pass(3_601_000)
    await expectNoParts(gateway)
  })

  test('that is refused in the end leaves no parts', async () => {
    const gateway = await single()
    const { envelope, parts } = smallFile()
    await putPart(gateway, (await gateway.post('acme.hub', envelope)).result.upload, 0, parts[0])
    await gateway.change((config) => (config.limits = { file_bytes: '8KiB' }))
    expect((await gateway.post('acme.hub', envelope)).result).toMatchObject({ code: 'file-too-large' })
    expect(await gateway.peer('acme.hub')).toMatchObject({ stored_bytes: 0 })
    await expectNoParts(gateway)
  })
})

describe.skipIf(isWorker)('a stalled upload', () => {
  async function stalled(size, limits) {
    const others = { peers: hub('acme.other', 'DE'), routes: [route('acme.other', 'acme.reader')] }
    const gateway = await single({ ...others, limits })
    const { envelope, parts } = smallFile(size)
    await putPart(gateway, (await gateway.post('acme.hub', envelope)).result.upload, 0, parts[0])
    gateway.clock.pass(61_000)
    const isKept = async () => !(await gateway.post('acme.hub', envelope)).result.lacking.includes(0)
    return { gateway, isKept }
  }

  test('is kept if its room is of no use to the sender that lacks room', async () => {
    const { gateway, isKept } = await stalled(2 * PART, { uploads: 1, peer_bytes: '20KiB' })
    const codeOf = async (who, size) => (await gateway.post(who, smallFile(size, { seed: 2 }).envelope)).result.code
    expect(await codeOf('acme.other', 6 * PART)).toBe('peer-store-full')
    expect(await codeOf('acme.other', PART)).toBe('parts-missing')
    expect(await codeOf('acme.other', 3 * PART)).toBe('too-many-uploads')
    expect(await codeOf('acme.hub', 6 * PART)).toBe('peer-store-full')
    expect(await isKept()).toBe(true)
  })

  test('gives its room to envelopes', async () => {
    const { gateway } = await stalled(4 * PART, { peer_bytes: '20KiB' })
    await gateway.send('acme.hub', [unsigned('x'.repeat(PART))])
    await eventually(async () => expect((await gateway.post('acme.hub', unsigned())).status).toBe(200))
    await expectNoParts(gateway)
  })

  test('gives its room to a stream that grows', async () => {
    const { gateway } = await stalled(MiB, { peer_bytes: '3MiB' })
    const { result } = await putFile(gateway, new Blob([bytesOf(2 * MiB + 1)]).stream())
    expect(result).toMatchObject({ status: 'accepted' })
  })
})

describe('fetching', () => {
  test('serves ranges, and the trace says how much the hub has had', async () => {
    const gateway = await single({ peers: hub('acme.other', 'DE') })
    const file = smallFile()
    const digest = await publishParts(gateway, file)
    const fetchRange = (range) => fetchPayload(gateway, 'acme.reader', digest, { range })
    const fetched = async () => (await traceOf(gateway, file.envelope)).destinations[0].fetched
    expect(await fetched()).toBe('none')
    expect(await fetchRange('bytes=4000-8999')).toMatchObject({ status: 206, bytes: file.bytes.subarray(4000, 9000) })
    expect(await fetchRange('bytes=-10')).toMatchObject({ status: 206, bytes: file.bytes.subarray(-10) })
    expect(await fetchRange('bytes=99999-')).toMatchObject({ status: 416, code: 'range-invalid' })
    expect(await fetched()).toBe('part')
    for (const range of ['bytes=0-3999', 'bytes=9000-']) await fetchRange(range)
    expect(await fetched()).toBe('all')
    for (const who of ['acme.other', 'acme.hub']) expect((await fetchPayload(gateway, who, digest)).status).toBe(404)
    await auditClean(gateway)
  })

  test('repeats the release decision', async () => {
    const gateway = await single()
    const digest = await publishParts(gateway, smallFile())
    await gateway.change(({ peers }) => (peers['acme.reader'].location = 'US'))
    expect(await fetchPayload(gateway, 'acme.reader', digest)).toMatchObject({
      status: 403,
      code: 'residency-violation',
    })
    expect((await ledgerOf(gateway)).filter(({ type }) => type === 'fetched')).toEqual([])
  })

  test('works for as long as a queue has the envelope, even if the feed has discarded it', async () => {
    const gateway = await single()
    const [file, queue, failing] = [smallFile(), queueAt(gateway), queueAt(gateway, 'failing')]
    await queue.pull()
    const digest = await publishParts(gateway, file)
    const operate = (action) => gateway.admin(action, { method: 'POST' })
    await failing.park(await failing.take())
    await operate('discard?peer=acme.reader&state=queued')
    await operate('redrive?peer=acme.reader')
    expect(await failing.take()).toMatchObject([{ digest }])
    expect(await fetchPayload(gateway, 'acme.reader', digest)).toMatchObject({ status: 200, bytes: file.bytes })
    await operate('discard?peer=acme.reader')
    expect(await fetchPayload(gateway, 'acme.reader', digest)).toMatchObject({ code: 'gone' })
  })

  test('reports a file that is found damaged after its envelope was acknowledged', async () => {
    const gateway = await single()
    await gateway.socket('acme.reader', '', { acks: true })
    const digest = await publishParts(gateway, smallFile())
    await gateway.expectPeer('acme.reader', { delivered: 1 })
    for (const part of storedParts(gateway)) writeFileSync(part, readFileSync(part).fill(0, 50, 60))
    expect(await fetchPayload(gateway, 'acme.reader', digest)).toMatchObject({ code: 'content-damaged' })
    const problems = async () => (await gateway.admin('status')).problems
    expect(await problems()).toEqual([{ code: 'content-damaged', message: expect.stringContaining(digest) }])
    expect((await fetch(`${gateway.url}/readyz`)).status).toBe(200)
    if (inject('runtime') !== 'node' || inject('store') === 'postgres') return
    await gateway.stop().then(() => gateway.resume())
    expect(await problems()).toHaveLength(1)
    gateway.clock.pass(3 * DAY)
    await eventually(async () => expect(await problems()).toEqual([]), 60_000)
  })

  test.each(['discarded', 'erased'])('stops reporting a damaged file once it is %s', async (ending) => {
    const gateway = await single({ peers: hub('acme.other', 'DE'), routes: [route('acme.hub', 'acme.other')] })
    await queueAt(gateway).pull()
    const file = smallFile()
    const digest = await publishParts(gateway, file)
    for (const part of storedParts(gateway)) writeFileSync(part, readFileSync(part).fill(0, 50, 60))
    await fetchPayload(gateway, 'acme.reader', digest)
    const problems = async () => (await gateway.admin('status')).problems
    const discardFor = (peer) => gateway.admin(`discard?peer=${peer}`, { method: 'POST' })
    await discardFor('acme.other')
    expect(await problems()).toMatchObject([{ code: 'content-damaged' }])
    await (ending === 'erased' ? erase(gateway, file.envelope) : discardFor('acme.reader'))
    expect(await problems()).toEqual([])
  })

  test('never hands over a damaged part', async () => {
    const gateway = await single()
    const file = smallFile()
    const digest = await publishParts(gateway, file)
    for (const part of storedParts(gateway)) writeFileSync(part, readFileSync(part).fill(0, 50, 60))
    expect(await fetchPayload(gateway, 'acme.reader', digest)).toMatchObject({ code: 'content-damaged' })
    await gateway.expectPeer('acme.reader', { parked_by_code: { 'content-damaged': 1 } })
    expect((await gateway.post('acme.hub', file.envelope)).result).toMatchObject({ code: 'id-conflict' })
  })
})

describe.each(['push', 'pull'])('over a %s link', (link) => {
  test('a file keeps its place in its topic, and an erasure removes its parts at both gateways', async () => {
    const { acme, globex } = await unstartedPair({ link })
    await acme.start()
    const [before, after] = [0, 1].map(() => unsigned('', { topic: 'scans.ct' }))
    const files = [1, 2].map((seed) => smallFile(5 * PART, { seed }))
    await acme.send('acme.hub', [before])
    const digests = [await publishParts(acme, files[0]), await publishParts(acme, files[1])]
    await acme.send('acme.hub', [after])
    await globex.start()
    await acme.expectPeer(globex.id, { delivered: 4, backlog: 0, parked: 0 })
    const socket = await globex.socket('globex.hub', '', { acks: true })
    await socket.next('envelope', 4)
    const expected = [before, ...files.map(({ envelope }) => envelope), after]
    expect(idsOf(socket.of('envelope').map(({ envelope }) => envelope))).toEqual(idsOf(expected))
    expect((await fetchPayload(globex, 'globex.hub', digests[1])).bytes).toEqual(files[1].bytes)
    expect((await globex.peer(acme.id)).stored_bytes).toBeGreaterThan(10 * PART)
    await auditClean(acme, globex)

    for (const { envelope } of files) await erase(acme, envelope)
    await Promise.all([acme, globex].map(expectNoParts))
    expect(await fetchPayload(globex, 'globex.hub', digests[0])).toMatchObject({ status: 410, code: 'gone' })
  })

  test('a file waits for an earlier envelope that the partner has lost', async () => {
    const { acme, globex } = await pair({ link })
    const putBack = await copyStore(globex)
    await globex.resume()
    const [lost, file] = [unsigned('', { topic: 'scans.ct' }), smallFile()]
    await acme.send('acme.hub', [lost])
    await acme.expectPeer(globex.id, { delivered: 1 })
    await globex.stop()
    await putBack()
    await publishParts(acme, file)
    await globex.resume()
    // A gateway closes its sockets when it learns of its loss, so the hub connects after that.
    await globex.expectPeer('globex.hub', { backlog: 2 })
    expect(idsOf(await globex.receive('globex.hub', 2))).toEqual(idsOf([lost, file.envelope]))
  })

  /** The link passes two and a half parts of a file, and then no more of them until `open` is called. */
  async function stuckTransfer() {
    const { acme, globex } = await unstartedPair({ link })
    const proxy = await proxyTo((link === 'push' ? globex : acme).port)
    if (link === 'push') acme.config.peers[globex.id].push_to = proxy.url
    else globex.config.peers[acme.id].pull_from = proxy.url
    const file = smallFile(8 * PART)
    const isClosed = { now: true }
    const sent = []
    proxy.passes = (_, chunk, cut) => {
      const indexes = file.parts.flatMap((part, index) => (chunk.includes(part.subarray(0, 32)) ? index : []))
      if (isClosed.now && indexes.some((index) => index >= 3)) return void cut()
      sent.push(...indexes)
      return true
    }
    await Promise.all([acme.start(), globex.start()])
    const digest = await publishParts(acme, file)
    await eventually(() => expect(storedParts(globex).length).toBeGreaterThanOrEqual(4))
    return { acme, globex, file, digest, sent, open: () => (isClosed.now = false) }
  }

  test('a transfer delays only its own topic, and resumes after a restart of both sides', async () => {
    const { acme, globex, file, digest, sent, open } = await stuckTransfer()
    const [behind, beside] = [unsigned('', { topic: 'scans.ct' }), unsigned()]
    await acme.send('acme.hub', [behind, beside])
    expect(idsOf(await globex.receive('globex.hub', 1))).toEqual(idsOf([beside]))
    await acme.expectPeer(globex.id, { delivered: 1, backlog: 2, parked: 0, files: { sending: 1 } })
    expect((await traceOf(acme, file.envelope)).destinations).toMatchObject([{ state: 'queued' }])

    for (const gateway of [acme, globex]) await gateway.stop()
    sent.length = 0
    open()
    for (const gateway of [globex, acme]) await gateway.resume()
    await acme.expectPeer(globex.id, { delivered: 3, backlog: 0 })
    expect(sent.sort()).toEqual([3, 4, 5, 6, 7])
    expect((await fetchPayload(globex, 'globex.hub', digest)).bytes).toEqual(file.bytes)
    await auditClean(acme, globex)
  })

  test('an erasure stops a transfer, and frees the envelopes behind it', async () => {
    const { acme, globex, file } = await stuckTransfer()
    const behind = unsigned('', { topic: 'scans.ct' })
    await acme.send('acme.hub', [behind])
    await erase(acme, file.envelope)
    await Promise.all([acme, globex].map(expectNoParts))
    expect(idsOf(await globex.receive('globex.hub', 1))).toEqual(idsOf([behind]))
  })
})

test('a file passes a gateway in between, by push and then by pull', async () => {
  const { acme, globex } = await unstartedPair()
  const initech = await TestGateway.make(gatewayParty('initech', 'EU'), {}, [acme.self, globex.self])
  globex.parties.push(initech.self)
  Object.assign(globex.config.peers, partner(initech.self))
  globex.config.routes = [route(acme.id, initech.id)]
  initech.config = {
    peers: { ...hub('initech.hub', 'FR'), ...partner(globex.self, { pull_from: globex.url }) },
    routes: [route(globex.id, 'initech.hub', ['>'], ['acme.*'])],
  }
  await Promise.all([acme, globex, initech].map((gateway) => gateway.start()))
  const file = smallFile()
  const digest = await publishParts(acme, file)
  await globex.expectPeer(initech.id, { delivered: 1 })
  expect((await fetchPayload(initech, 'initech.hub', digest)).bytes).toEqual(file.bytes)
  await auditClean(acme, globex, initech)
})

test('the ttl removes every part', async () => {
  const { acme, globex } = await pair()
  const digest = await publishParts(acme, smallFile(PART, { ttl_seconds: 4 }))
  await sleep(4000)
  expect((await fetchPayload(acme, globex.self, digest)).status).toBe(410)
  await Promise.all([acme, globex].map(expectNoParts))
})

test("a partner's file_bytes parks a file, and the rest flow on", async () => {
  const { acme, globex } = await pair({ globex: { limits: { file_bytes: '8KiB' } } })
  await publishParts(acme, smallFile())
  await acme.send('acme.hub', [unsigned()])
  await acme.expectPeer(globex.id, { delivered: 1, parked_by_code: { 'file-too-large': 1 } })
  expect(storedParts(globex)).toEqual([])
})
