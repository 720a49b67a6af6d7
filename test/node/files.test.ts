// Files through the library, and with each kind of recipient.
import { execFileSync } from 'node:child_process'
import { once } from 'node:events'
import { cpSync, renameSync, writeFileSync } from 'node:fs'
import { open } from 'node:fs/promises'
import { request } from 'node:http'
import { connect } from 'node:net'
import { join } from 'node:path'
import { Readable } from 'node:stream'
import { buffer } from 'node:stream/consumers'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { derive } from '../../src/index.js'
import { FolderBucket } from '../../src/node/folder-bucket.js'
import { Client } from '../../src/node/index.js'
import { eventually, mockServer, range, requireProgram, scratch, sleep } from '../support/environment.js'
import { erase } from '../support/erasure.js'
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
import { route, single, unstartedPair } from '../support/gateway.js'
import { hub, POLICY, tokenOf } from '../support/parties.js'
import { proxyTo } from '../support/proxy.js'
import { auditClean } from '../support/scenario.js'
import { draft, firstOf, sealingHubs } from '../support/sealing.js'

const LARGE = bytesOf(MiB + 1)
const SMALL_PARTS = { partSize: PART }
const read = async (received, options) => buffer(await received.open(options))

async function openFileOf(bytes) {
  const file = join(scratch(), 'scan')
  writeFileSync(file, bytes)
  const handle = await open(file)
  onTestFinished(() => handle.close())
  return handle
}

const FORMS = {
  bytes: (bytes) => bytes,
  'a Blob': (bytes) => new Blob([bytes]),
  'a web stream': (bytes) => new Blob([bytes]).stream(),
  "one of Node's streams": (bytes) => Readable.from([bytes.subarray(0, 1000), bytes.subarray(1000)]),
  'an open file': openFileOf,
}

describe('the library', () => {
  test.each(Object.keys(FORMS))('publishes %s as a file only if it is over 1 MiB', async (form) => {
    const { desk, risk, clientOf } = await sealingHubs()
    for (const bytes of [LARGE, LARGE.subarray(1), Buffer.alloc(0)]) {
      const { digest } = await clientOf(desk).publish(draft(await FORMS[form](bytes)))
      const received = await clientOf(risk).get(digest)
      expect(received.file?.size).toBe(bytes === LARGE ? bytes.length : undefined)
      expect(hashOf(await read(received))).toBe(hashOf(bytes))
    }
  })

  test('gives a subscriber and a worker the name and the type, and reads from an offset', async () => {
    const { gateway, desk, risk, clientOf } = await sealingHubs()
    const bytes = bytesOf(3 * PART)
    await clientOf(desk).publish(draft(new File([bytes], '../scan.dcm', { type: 'application/dicom' })), SMALL_PARTS)
    const jobs = []
    await clientOf(risk).work('scans', (job) => jobs.push(job), { count: 1 }).closed
    for (const received of [jobs[0], await firstOf(clientOf(risk))]) {
      expect(await received.open()).toMatchObject({ name: '../scan.dcm', payloadType: 'application/dicom' })
      expect(await read(received, { from: PART + 5 })).toEqual(bytes.subarray(PART + 5))
    }
    await auditClean(gateway)
  })

  test('publishes a derivative, and refuses a stream where it would be lost', async () => {
    const { desk, risk, clientOf } = await sealingHubs()
    const { envelope: parent, digest } = await clientOf(desk).publish(draft('order'))
    const payload = new Blob([LARGE])
    expect(() => derive(parent, { topic: 'deals.scan', payload })).toThrow('client.publish(envelope, { payload })')
    const published = await clientOf(risk).publish(derive(parent, { topic: 'deals.scan' }), { payload })
    expect(await clientOf(desk).get(published.digest)).toMatchObject({
      envelope: { derived_from: digest },
      file: { size: LARGE.length },
    })
    await expect(clientOf(desk).publish(draft(Readable.from(['text'])))).rejects.toThrow('something else than bytes')
  })

  /** Clients that reach their gateway through a proxy. */
  async function behindProxy() {
    const hubs = await sealingHubs()
    const proxy = await proxyTo(hubs.gateway.port)
    const [publisher, reader] = [hubs.desk, hubs.risk].map((who) => hubs.clientOf(who, { url: proxy.url }))
    return { ...hubs, proxy, publisher, reader, bytes: bytesOf(8 * PART) }
  }

  test('resumes an upload after the gateway was down, and sends no part twice that had arrived', async () => {
    const { gateway, proxy, publisher, reader } = await behindProxy()
    const [bytes, sent] = [bytesOf(32 * PART), []]
    let restart = Promise.resolve()
    let [hasStopped, answered] = [false, 0]
    proxy.passes = (_, chunk, cut) => {
      if (!hasStopped && chunk.includes('HTTP/1.1 204')) answered++
      const index = /^PUT \/v1\/parts\/(\d+)/.exec(chunk)?.[1]
      if (index === '30' && !hasStopped) {
        hasStopped = true
        restart = gateway
          .stop()
          .then(() => sleep(20_000))
          .then(() => gateway.resume())
        return void cut()
      }
      return !index || sent.push(Number(index))
    }
    const progress = []
    const { digest } = await publisher.publish(draft(bytes), {
      ...SMALL_PARTS,
      onProgress: (each) => progress.push(each),
    })
    await restart
    // Up to 16 parts travel side by side, and those that had no answer may be sent again.
    expect(answered).toBeGreaterThanOrEqual(15)
    expect(sent.filter((index) => index < 30).length).toBeLessThanOrEqual(30 + Math.max(31 - answered, 0))
    expect(progress.at(-1)).toEqual({ stage: 'sending', bytes: bytes.length, size: bytes.length })
    expect(await read(await reader.get(digest))).toEqual(bytes)
  })

  test('resumes a download that breaks, and yields no part that was changed on the way', async () => {
    const { proxy, publisher, reader, bytes } = await behindProxy()
    const received = await reader.get((await publisher.publish(draft(bytes), SMALL_PARTS)).digest)
    const mark = bytes.subarray(5 * PART, 5 * PART + 32)
    let cuts = 0
    proxy.passes = (_, chunk, cut) => !chunk.includes(mark) || cuts++ > 0 || void cut()
    expect(await read(received)).toEqual(bytes)
    expect(cuts).toBe(2)

    proxy.passes = (_, chunk) => !chunk.includes(mark) || chunk.fill(0, chunk.indexOf(mark), chunk.indexOf(mark) + 8)
    const chunks = []
    const reading = async () => {
      for await (const chunk of await received.open()) chunks.push(chunk)
    }
    await expect(reading()).rejects.toMatchObject({ code: 'part-wrong' })
    expect(Buffer.concat(chunks)).toEqual(bytes.subarray(0, 5 * PART))
  })

  test('tells at once of a full store, of an erasure and of an abort', async () => {
    const gateway = await single({ limits: { peer_bytes: '1MiB' } })
    const publish = (payload, options) => gateway.client('acme.hub').publish(draft(payload), options)
    await expect(publish(LARGE)).rejects.toMatchObject({ code: 'peer-store-full' })
    const abort = new AbortController()
    const onProgress = ({ stage }) => stage === 'sending' && abort.abort(new Error('Stopped.'))
    await expect(publish(bytesOf(4 * PART), { ...SMALL_PARTS, signal: abort.signal, onProgress })).rejects.toThrow(
      'Stopped.',
    )
    const { digest, envelope } = await publish(bytesOf(2 * PART), SMALL_PARTS)
    const received = await gateway.client('acme.reader').get(digest)
    await erase(gateway, envelope)
    await expect(read(received)).rejects.toMatchObject({ code: 'gone' })
  })
})

describe('a sealed file', () => {
  test('hides its name and type, and opens only for its reader', async () => {
    const { gateway, desk, risk, clientOf, settingsOf } = await sealingHubs()
    const payload = new File([LARGE], 'müller.dcm', { type: 'application/dicom' })
    const { digest, envelope } = await clientOf(desk).publish(draft(payload, { sealFor: [risk.id] }))
    expect(atob(envelope.payload)).not.toMatch(/dcm|dicom/)
    const received = await firstOf(clientOf(risk))
    const opened = await received.open()
    expect([opened.name, opened.payloadType, received.sealedFor]).toEqual([
      'müller.dcm',
      'application/dicom',
      [risk.id],
    ])
    expect(hashOf(await buffer(opened))).toBe(hashOf(LARGE))
    const withOtherKey = new Client({ ...settingsOf(risk), ageKey: desk.secret })
    await expect((await withOtherKey.get(digest)).open()).rejects.toMatchObject({ code: 'seal-unreadable' })
    await auditClean(gateway)
  })

  test("opens with Debian's age, also where only sealing takes it over 1 MiB", async () => {
    const age = requireProgram('age')
    const { gateway, desk, risk, clientOf } = await sealingHubs()
    const bytes = LARGE.subarray(1)
    const { digest } = await clientOf(desk).publish(draft(bytes, { sealFor: [risk.id] }))
    const key = join(scratch(), 'key')
    writeFileSync(key, risk.secret)
    const input = (await fetchPayload(gateway, risk, digest)).bytes
    const plain = execFileSync(age, ['-d', '-i', key], { input, maxBuffer: 2 * MiB })
    expect(hashOf(plain.subarray(plain.indexOf('\n') + 1))).toBe(hashOf(bytes))
  })
})

test('a CloudEvents webhook gets a dataref, and can fetch it while it handles the event', async () => {
  const seen = []
  const webhook = await mockServer(async ({ headers }, body, response) => {
    const { body: fetched } = await gateway.call('acme.reader', headers['ce-dataref'], {
      headers: { range: 'bytes=0-0' },
    })
    response.end(void seen.push([headers['content-type'], body.length, fetched.length]))
  })
  const gateway = await single({ peers: hub('acme.reader', 'DE', { webhook, webhook_format: 'cloudevents' }) })
  await publishParts(gateway, smallFile())
  await eventually(() => expect(seen).toEqual([['application/dicom', 0, 1]]))
})

describe('a request that publishes a file', () => {
  function put({ url }, policy, headers) {
    const all = { authorization: `Bearer ${tokenOf('acme.hub')}`, ...headers }
    const sending = request(`${url}/v1/publish/scans.ct?${new URLSearchParams({ ...POLICY, ...policy })}`, {
      method: 'PUT',
      headers: all,
    })
    onTestFinished(() => sending.destroy())
    sending.on('error', () => undefined).flushHeaders()
    return Object.assign(sending, { status: once(sending, 'response').then(([{ statusCode }]) => statusCode) })
  }

  test.each([
    [403, { residency: 'US' }, 2 ** 30],
    [413, {}, 17 * 2 ** 30],
  ])('gets %i before it has sent its body', async (status, policy, length) => {
    const sending = put(await single(), policy, { 'content-length': length, expect: '100-continue' })
    let wasAsked = false
    sending.on('continue', () => (wasAsked = true))
    expect([await sending.status, wasAsked]).toEqual([status, false])
  })

  test('may take minutes if it keeps moving', async () => {
    const sending = put(await single(), {}, { 'content-length': 2 * MiB })
    for (const _ of range(4)) {
      sending.write(Buffer.alloc(MiB / 2))
      await sleep(29_000)
    }
    expect(await sending.status).toBe(200)
  })

  test('that stalls is ended, and frees its room', async () => {
    const gateway = await single()
    const sending = put(gateway, {}, { 'content-length': 64 * MiB })
    sending.write(Buffer.alloc(5 * MiB))
    await eventually(() => expect(storedParts(gateway)).toHaveLength(2))
    expect(await sending.status).toBe(408)
    await expectNoParts(gateway)
    await gateway.expectPeer('acme.hub', { stored_bytes: 0 })
  })
})

test('a client that hangs up on a download leaves no part open', async () => {
  const gateway = await single()
  const { digest } = (await putFile(gateway, LARGE)).result
  const head = `GET /v1/envelopes/${digest}/payload HTTP/1.1\r\nhost: a\r\nauthorization: Bearer ${tokenOf('acme.reader')}`
  const opened = vi.spyOn(FolderBucket.prototype, 'get')
  onTestFinished(() => opened.mockRestore())
  const socket = connect(gateway.port, '127.0.0.1')
  socket.write(`${head}\r\n\r\n`, () => socket.destroy())
  await eventually(() => expect(opened).toHaveResolved())
  await eventually(() => expect(opened.mock.settledResults.filter(({ value }) => !value.closed)).toEqual([]))
})

test('two gateways that send each other many files at once do not wait for each other', async () => {
  const { acme, globex } = await unstartedPair({ acme: { shards: 4 }, globex: { shards: 4 } })
  const gate = { isOpen: false }
  const directions = [
    [acme, globex, 'acme.hub'],
    [globex, acme, 'globex.hub'],
  ]
  for (const [from, to, own] of directions) {
    const proxy = await proxyTo(to.port)
    proxy.passes = (_, chunk, cut) => gate.isOpen || !chunk.includes('PUT /v1/parts') || void cut()
    from.config.peers[to.id].push_to = proxy.url
    from.config.routes = [route(own, to.id), route(to.id, own)]
  }
  await Promise.all([acme.start(), globex.start()])
  for (const [from, , own] of directions)
    for (const index of range(16)) await publishParts(from, smallFile(2 * PART, { topic: `scans.t${index}` }), own)
  for (const gateway of [acme, globex]) await gateway.stop()
  gate.isOpen = true
  await Promise.all([acme.resume(), globex.resume()])
  for (const [from, to] of directions) await from.expectPeer(to.id, { delivered: 16 }, 30_000)
})

test('of two uploads that fill the disk between them, one gives way and the other finishes', async () => {
  const gateway = await single()
  const countParts = () => storedParts(gateway).filter((name) => !name.endsWith('manifest')).length
  const free = vi.spyOn(FolderBucket.prototype, 'free')
  free.mockImplementation(async () => 64 * MiB + (5.5 - countParts()) * PART)
  onTestFinished(() => free.mockRestore())
  const files = [1, 2].map((seed) => smallFile(5 * PART, { seed }))
  for (const { envelope } of files) await gateway.post('acme.hub', envelope)
  // Like a partner's link, each sender keeps offering its envelope.
  const advance = async ({ envelope, parts }) => {
    const { status, upload, lacking: [index] = [] } = (await gateway.post('acme.hub', envelope)).result
    if (upload) await putPart(gateway, upload, index, parts[index])
    return status
  }
  const advanceBoth = async () => [await advance(files[0]), await advance(files[1])]
  await eventually(async () => expect(await advanceBoth()).toContain('accepted'), 200_000, 5000)
})

test('a gateway that starts with the wrong folder of files says so, until that is put right', async () => {
  const gateway = await single()
  await publishParts(gateway, smallFile())
  for (const [files, codes] of [
    [scratch(), ['files-unavailable']],
    [gateway.folder.filesDir, []],
  ]) {
    await gateway.stop()
    gateway.config.files = files
    await gateway.start()
    await sleep(1000)
    expect((await gateway.admin('status')).problems.map(({ code }) => code)).toEqual(codes)
  }
  expect(gateway.logs.filter(({ event }) => event === 'files-unavailable')).toHaveLength(1)
})

test('a gateway notices without a restart that its files have been put back', async () => {
  const gateway = await single()
  const digest = await publishParts(gateway, smallFile())
  const problems = async () => (await gateway.admin('status')).problems.map(({ code }) => code)
  const [{ filesDir }, away] = [gateway.folder, join(scratch(), 'files')]
  renameSync(filesDir, away)
  expect(await fetchPayload(gateway, 'acme.reader', digest)).toMatchObject({ code: 'files-unavailable' })
  expect(await problems()).toEqual(['files-unavailable'])
  cpSync(away, filesDir, { recursive: true })
  await eventually(async () => expect(await problems()).toEqual([]), 120_000, 1000)
})
