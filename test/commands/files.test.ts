import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { parseToml } from '../../src/config/toml.js'
import {
  execute,
  jsonLines,
  requireProgram,
  scratch,
  stampgate,
  stampgateWith,
  verifyChainWith,
} from '../support/environment.js'
import { erase } from '../support/erasure.js'
import {
  bytesOf,
  expectNoParts,
  fetchPayload,
  hashOf,
  MiB,
  PART,
  publishParts,
  smallFile,
  storedParts,
} from '../support/files.js'
import { single, TestGateway } from '../support/gateway.js'
import { gatewayParty, POLICY, tokenOf } from '../support/parties.js'
import { proxyTo } from '../support/proxy.js'
import { auditClean } from '../support/scenario.js'
import { draft, sealingHubs } from '../support/sealing.js'

const FLAGS = '--classification internal --residency EU --model-class frontier-ok --ttl 1h'.split(' ')
const SCAN = bytesOf(MiB + 1)

/** Runs commands in an empty folder, as the holder of these flags. */
function desk({ folder }, ...credential) {
  const cwd = scratch()
  return {
    cwd,
    file: (name) => readFileSync(join(cwd, name)),
    write: (name, bytes) => writeFileSync(join(cwd, name), bytes),
    run: (...args) => stampgateWith({ cwd }, folder.dir, ...args, ...credential),
    verify: (...args) => verifyChainWith({ cwd }, '--keys', folder.keysDir, ...args),
  }
}

const as = (gateway, hub) => desk(gateway, '--token', tokenOf(hub))

test('a file is published, downloaded, traced and confirmed against its proof', async () => {
  const gateway = await single()
  const [sender, reader] = [as(gateway, 'acme.hub'), as(gateway, 'acme.reader')]
  sender.write('scan.dcm', SCAN)
  const name = '../../\x1b[2Jscan.dcm'
  const { stdout } = await sender.run('publish', 'scans.ct', '--file', 'scan.dcm', '--name', name, '--json', ...FLAGS)
  const { digest } = JSON.parse(stdout)
  const [line] = jsonLines((await reader.run('subscribe', '--count', 1)).stdout)
  expect(line.file).toEqual({ digest, size: SCAN.length, payload_type: 'application/octet-stream', name })
  const trace = () => stampgateWith(reader, gateway.folder.dir, 'trace', digest, '--proof', 'proof.json')
  expect((await trace()).stdout).toContain('The hub has not fetched the file.')

  const saved = await reader.run('download', digest, '--envelope', 'scan.json')
  expect([saved.code, saved.stderr.includes('\x1b')]).toEqual([0, false])
  expect(readdirSync(reader.cwd).sort()).toEqual([digest, 'proof.json', 'scan.json'].sort())
  expect(hashOf(reader.file(digest))).toBe(hashOf(SCAN))
  expect((await reader.run('download', digest)).stderr).toContain('--force')
  expect((await trace()).stdout).toContain('The hub has fetched the whole file.')

  const verify = (...evidence) => reader.verify(...evidence, '--file', digest)
  expect(await verify('scan.json', 'proof.json')).toMatchObject({
    code: 0,
    stdout: expect.stringContaining(`are the payload of the envelope ${digest}`),
  })
  expect(await verify('proof.json')).toMatchObject({ code: 1, stdout: expect.stringContaining('Give its envelope') })
  reader.write(digest, Buffer.from(SCAN).fill(0, 500, 504))
  expect(await verify('scan.json', 'proof.json')).toMatchObject({
    code: 1,
    stdout: expect.stringContaining('It differs'),
  })
})

test('publish takes a large standard input, and names a file that it cannot read', async () => {
  const gateway = await single()
  const publish = (around, ...args) =>
    stampgateWith(around, gateway.folder.dir, 'publish', 'scans.ct', '--token', tokenOf('acme.hub'), ...FLAGS, ...args)
  const { digest } = JSON.parse((await publish({ input: SCAN }, '--json')).stdout)
  expect(hashOf((await fetchPayload(gateway, 'acme.reader', digest)).bytes)).toBe(hashOf(SCAN))
  expect((await publish({}, '--file', 'absent.dcm')).stderr).toContain('absent.dcm: It does not exist.')
  expect((await publish({}, '--file', scratch())).stderr).toContain('It is a folder.')
})

test('publish explains a forgotten --file, a name that is not sent and a repeated run', async () => {
  const sender = as(await single(), 'acme.hub')
  sender.write('note.txt', 'small')
  const publish = async (...args) => (await sender.run('publish', 'scans.ct', ...args, ...FLAGS)).stderr
  expect(await publish('note.txt', '--name', 'a.txt')).toMatch(/use --file.*--name was not sent/s)
  expect(await publish('--file', 'note.txt', '--message-id', 'once')).toBe('')
  expect(await publish('--file', 'note.txt', '--message-id', 'once')).toContain('even of the same payload')
})

test('download --envelope replaces no other file without --force', async () => {
  const gateway = await single()
  const [digest, reader] = [await publishParts(gateway, smallFile()), as(gateway, 'acme.reader')]
  const download = (file, ...args) => reader.run('download', digest, file, '--envelope', ...args)
  reader.write('scan.json', 'earlier')
  expect((await download('scan', 'scan.json')).stderr).toContain('scan.json exists')
  expect((await download('scan', './scan')).stderr).toContain('the same file')
  expect((await download('absent/scan', 'new.json')).stderr).toContain('There is no folder absent.')
  expect([readdirSync(reader.cwd), String(reader.file('scan.json'))]).toEqual([['scan.json'], 'earlier'])
  expect(await download('scan', 'scan.json', '--force')).toMatchObject({ code: 0 })
  expect(await download('again', 'scan.json')).toMatchObject({ code: 0 })
})

test('a transfer that breaks says why it waits', async () => {
  const gateway = await single()
  const [proxy, sender, reader] = [await proxyTo(gateway.port), as(gateway, 'acme.hub'), as(gateway, 'acme.reader')]
  function breakOnce(request) {
    let breaks = 1
    proxy.passes = (_, chunk, cut) => !(request.test(chunk) && breaks-- > 0 && cut())
  }
  sender.write('scan', SCAN)
  const retried = { code: 0, stderr: expect.stringContaining('Trying again.') }
  breakOnce(/^PUT /)
  const sent = await sender.run('publish', 'scans.ct', '--file', 'scan', '--json', '--url', proxy.url, ...FLAGS)
  expect(sent).toMatchObject(retried)
  breakOnce(/^GET \S+\/payload/)
  expect(await reader.run('download', JSON.parse(sent.stdout).digest, '--url', proxy.url)).toMatchObject(retried)
})

test('a folder for files that begins with ~ is refused', async () => {
  const { folder } = (await TestGateway.make(gatewayParty('acme', 'DE'), { files: '~/files' })).write()
  expect((await stampgate(folder.dir, 'check')).stderr).toContain('files begins with ~')
})

test('download goes on after the last sound part of an earlier run', async () => {
  const gateway = await single()
  const file = smallFile(5 * PART)
  const [digest, proxy, reader] = [
    await publishParts(gateway, file),
    await proxyTo(gateway.port),
    as(gateway, 'acme.reader'),
  ]
  const ranges = []
  proxy.passes = (_, chunk) => ranges.push(...(/\nrange: (\S+)/.exec(chunk)?.slice(1) ?? [])) >= 0
  reader.write('scan.part', Buffer.from(file.bytes.subarray(0, 3.5 * PART)).fill(0, 2 * PART, 2 * PART + 4))
  expect(await reader.run('download', digest, 'scan', '--url', proxy.url)).toMatchObject({ code: 0 })
  expect([reader.file('scan'), ranges, readdirSync(reader.cwd)]).toEqual([file.bytes, [`bytes=${2 * PART}-`], ['scan']])
})

test('a sealed file is saved opened or raw, and verify-chain opens the raw one', async () => {
  const { gateway, desk: author, risk, clientOf } = await sealingHubs()
  const { digest } = await clientOf(author).publish(draft(SCAN, { sealFor: [risk.id] }))
  const reader = desk(gateway, '--key', 'key.pem')
  reader.write('key.pem', risk.pem())
  reader.write('age.key', risk.secret)
  expect((await reader.run('download', digest, 'scan')).stderr).toContain('--age-key')
  await reader.run('download', digest, 'scan', '--age-key', 'age.key')
  expect(hashOf(reader.file('scan'))).toBe(hashOf(SCAN))
  await reader.run('download', digest, 'scan.age', '--raw', '--envelope', 'scan.json')
  expect((await reader.verify('scan.json', '--file', 'scan')).stdout).toContain('--raw')
  expect(await reader.verify('scan.json', '--file', 'scan.age', '--age-key', 'age.key')).toMatchObject({
    code: 0,
    stdout: expect.stringContaining(`SHA-256 ${hashOf(SCAN)}`),
  })
  expect(readdirSync(reader.cwd).filter((name) => /part|opening/.test(name))).toEqual([])
})

test('--exec streams a file, and a command never sees the end of one that broke off', async () => {
  const gateway = await single()
  const [sound, damaged] = [smallFile(40 * PART, { name: '$(id).dcm' }), smallFile(3 * PART, { seed: 2 })]
  await publishParts(gateway, sound)
  const earlier = storedParts(gateway)
  await publishParts(gateway, damaged)
  rmSync(storedParts(gateway).find((part) => !earlier.includes(part) && part.endsWith('/2')))
  const reader = as(gateway, 'acme.reader')
  const { code, stderr } = await reader.run(
    'subscribe',
    '--payload',
    '--exec',
    'cat >draft && mv draft "done-$STAMPGATE_FILE_NAME"',
  )
  expect([code, stderr]).toEqual([1, expect.stringContaining('content-damaged')])
  expect(readdirSync(reader.cwd).filter((name) => name !== 'draft')).toEqual(['done-$(id).dcm'])
  expect(reader.file('done-$(id).dcm')).toEqual(sound.bytes)
})

test('curl -T publishes a file, from disk and from a pipe', async () => {
  const curl = requireProgram('curl')
  const gateway = await single()
  const file = join(scratch(), 'scan.dcm')
  writeFileSync(file, SCAN)
  const target = [
    `${gateway.url}/v1/publish/scans.ct?${new URLSearchParams(POLICY)}`,
    '-H',
    `Authorization: Bearer ${tokenOf('acme.hub')}`,
  ]
  for (const source of [file, '-']) {
    const { stdout } = await execute(curl, ['-sT', source, ...target], { input: SCAN })
    expect(hashOf((await fetchPayload(gateway, 'acme.reader', JSON.parse(stdout).results[0].digest)).bytes)).toBe(
      hashOf(SCAN),
    )
  }
})

test('a backup has the files, and a restore brings back none that was erased since', async () => {
  const gateway = await single()
  const [kept, erased] = [1, 2].map((seed) => smallFile(2 * PART, { seed }))
  const digests = [await publishParts(gateway, kept), await publishParts(gateway, erased)]
  const backup = join(scratch(), 'acme.backup')
  await stampgate(gateway.folder.dir, 'backup', '--out', backup)
  await erase(gateway, erased.envelope)
  await gateway.stop()
  rmSync(gateway.folder.dataDir, { recursive: true })
  expect(await stampgate(gateway.folder.dir, 'restore', backup, '--yes')).toMatchObject({ code: 0 })
  await gateway.resume()
  expect((await fetchPayload(gateway, 'acme.reader', digests[0])).bytes).toEqual(kept.bytes)
  expect((await fetchPayload(gateway, 'acme.reader', digests[1])).status).toBe(410)
  await erase(gateway, kept.envelope)
  await expectNoParts(gateway)
  await auditClean(gateway)
})

test("worker build puts the bucket in the gateway's jurisdiction, and refuses one that may be elsewhere", async () => {
  const { folder } = (await TestGateway.make(gatewayParty('acme', 'EU'), { edge_residency: 'storage-only' })).write()
  const settings = join(folder.dir, 'wrangler.toml')
  const build = async (text) => {
    if (text) writeFileSync(settings, text)
    const { stderr } = await stampgate(folder.dir, 'worker', 'build')
    return { stderr, buckets: existsSync(settings) && parseToml(readFileSync(settings, 'utf8')).r2_buckets }
  }
  for (const text of ['', '[[r2_buckets]]\nbinding = "FILES"\n'])
    expect((await build(text)).buckets).toEqual([{ binding: 'FILES', jurisdiction: 'eu' }])
  expect((await build('[[r2_buckets]]\nbinding = "FILES"\nbucket_name = "old"\n')).stderr).toContain(
    'jurisdiction = "eu"',
  )
})
