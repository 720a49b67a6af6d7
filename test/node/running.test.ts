import { once } from 'node:events'
import { appendFileSync, readFileSync, writeFileSync } from 'node:fs'
import { connect, createServer } from 'node:net'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { runningAt } from '../../src/node/running.js'
import { Service } from '../../src/node/service.js'
import { Sqlite } from '../../src/node/sqlite.js'
import { writeFact } from '../../src/store/sqlite/facts.js'
import { audit, ledgerOf } from '../support/audit.js'
import { certificate } from '../support/certificate.js'
import { eventually, execute, jsonLines, range, requireProgram, shippedBin, stampgate } from '../support/environment.js'
import { single, TestGateway, unstartedPair } from '../support/gateway.js'
import { gatewayParty, textOf, tokenOf, unsigned } from '../support/parties.js'

test('an edit takes effect unasked, and a bad one leaves the old in force', async () => {
  const gateway = await single({}, [], 'process')
  const { run } = gateway.running
  appendFileSync(gateway.folder.configFile, '\n[[routes]]\nfrom = "acme.reader"\nto = "acme.hub"\ntopics = [">"]\n')
  await eventually(async () => expect((await gateway.post('acme.reader', unsigned())).status).toBe(200))
  appendFileSync(gateway.folder.configFile, 'topic = 1\n')
  await eventually(() =>
    expect(jsonLines(run.stdout).at(-1)).toMatchObject({ level: 'error', event: 'reload-refused' }),
  )
  expect((await gateway.post('acme.reader', unsigned())).status).toBe(200)
})

test('a second process on the same data is refused, and the first runs on', async () => {
  const gateway = await single({}, [], 'process')
  expect(await stampgate(gateway.folder.dir, 'serve')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('in use by another process'),
  })
  expect((await stampgate(gateway.folder.dir, 'status')).stdout).toContain('acme.reader')
})

test('a graceful stop tells subscribers, exits with 0, and leaves a store that commands can read', async () => {
  const gateway = await single({}, [], 'process')
  await gateway.send('acme.hub', [unsigned('', { meta: { message_id: 'm' } })])
  const socket = await gateway.socket('acme.reader')
  expect([await gateway.stop(), await socket.closed, socket.frames.at(-1).code]).toEqual([0, 1001, 'stopping'])
  expect((await stampgate(gateway.folder.dir, 'trace', 'm')).stdout).toContain('acme.reader: queued')
})

test.each(['push', 'pull'])('%s works over TLS, and only with a certificate that is trusted', async (link) => {
  const tls = certificate()
  const { acme, globex } = await unstartedPair({ link, runtimes: ['process', 'process'] })
  const [caller, called, setting] = link === 'push' ? [acme, globex, 'push_to'] : [globex, acme, 'pull_from']
  called.config.tls = tls
  caller.config.peers[called.id][setting] = called.url.replace('http', 'https')
  await Promise.all([acme.start(), globex.start()])
  called.url = runningAt(called.folder)
  await acme.send('acme.hub', [unsigned('private')])
  await caller.expectPeer(called.id, { links: [{ state: 'down', error: expect.stringContaining('self-signed') }] })
  await caller.stop()
  caller.env = { NODE_EXTRA_CA_CERTS: tls.cert }
  await caller.resume()
  expect((await globex.receive('globex.hub', 1)).map(textOf)).toEqual(['private'])
})

test('idle and half-sent connections do not starve the others, and are closed', async () => {
  const gateway = await single({}, [], 'process')
  const subscriber = await gateway.socket('acme.reader')
  const idle = range(1300).map(() =>
    connect(gateway.port, '127.0.0.1')
      .on('error', () => undefined)
      .resume(),
  )
  onTestFinished(() => idle.map((socket) => socket.destroy()))
  await Promise.all(idle.map((socket) => once(socket, 'connect')))
  for (const socket of idle.slice(-300)) socket.write('POST /v1/envelopes HTTP/1.1\r\nHost: a')
  await gateway.send('acme.hub', [unsigned()])
  await subscriber.next('envelope')
  await eventually(() => expect(idle.filter(({ closed }) => !closed)).toHaveLength(0))
})

test('a call that offers an upgrade to HTTP/2 is served as an ordinary one', async () => {
  const gateway = await single()
  const headers = ['Content-Type: application/json', `Authorization: Bearer ${tokenOf('acme.hub')}`].flatMap(
    (header) => ['-H', header],
  )
  const { stdout } = await execute(requireProgram('curl'), [
    '-s',
    '--http2',
    ...headers,
    '-d',
    JSON.stringify(unsigned()),
    `${gateway.url}/v1/envelopes`,
  ])
  expect(JSON.parse(stdout).results[0].status).toBe('accepted')
})

test('an immediate rotation under load leaves no stamp outside its key', async () => {
  const gateway = await single({}, [], 'process')
  await gateway.send('acme.hub', [unsigned()])
  let rotated = false
  void stampgate(gateway.folder.dir, 'key', 'rotate', '--now').then(() => (rotated = true))
  while (!rotated) await gateway.send('acme.hub', [unsigned()])
  await gateway.send('acme.hub', [unsigned()])
  const ledger = await ledgerOf(gateway)
  expect(new Set(ledger.flatMap(({ releases = [] }) => releases.map(({ stamp }) => stamp.key_id))).size).toBe(2)
  expect((await audit(gateway.folder.trust(), ledger)).faults).toEqual([])
})

test('a store of a later release, or of another gateway, is refused', async () => {
  const gateway = await single()
  await gateway.stop()
  gateway.self = gatewayParty('other', 'EU')
  await expect(gateway.start()).rejects.toMatchObject({ code: 'wrong-store' })
  const sql = new Sqlite(gateway.folder.storeFile(0))
  writeFact(sql, 'schema_version', 99)
  sql.close()
  await expect(gateway.resume()).rejects.toMatchObject({ code: 'store-too-new' })
})

async function folderWith(toml) {
  const { folder } = (await TestGateway.make(gatewayParty('acme', 'DE'), {}, [gatewayParty('globex', 'FR')])).write()
  writeFileSync(folder.configFile, `id = "acme.gateway"\n${toml}`)
  return folder
}

const GLOBEX = '[peers."globex.gateway"]\nlocation = "FR"\n'

test.each([
  ['retension = "7d"', /retension is not a setting here\. Did you mean retention\?/],
  ['retention = "a week"', /retention must be a duration/],
  [`${GLOBEX}clearence = "public"`, /globex\.gateway\.clearence .* Did you mean clearance\?/],
  [`${GLOBEX}clearance = "confidental"`, /Did you mean confidential\?/],
  [`${GLOBEX}push_to = "http://gateway.globex.example"`, /push_to must use https/],
  ['[peers.a]\nlocation = "UK"', /Write GB/],
  ['[peers.a]\nclearance = "public"', /peers\.a\.location is missing/],
  ['[peers.acme.hub]\nlocation = "DE"', /\[peers\."acme\.hub"\]/],
  ['[peers."globex.gateway"]\nlocation = "DE"', /bound to FR/],
  [
    `${GLOBEX}[[routes]]\nfrom = "globex.gatway"\nto = "b"\ntopics = [">"]`,
    /routes\.0\.from .* Did you mean globex\.gateway\?/,
  ],
  ['listen = “127.0.0.1:1”', /Line 2/],
  ['listen = "0.0.0.0:8787"', /listen is beyond loopback/],
])('a wrong setting is named with its file: %s', async (toml, message) => {
  const folder = await folderWith(toml)
  const check = () => folder.checkListen(folder.setup().config)
  expect(check).toThrow(message)
  expect(check).toThrow(folder.configFile)
})

test('a configuration and a card saved on Windows, in another letter case, read as clean ones', async () => {
  const clean = `${GLOBEX}clearance = "internal"\n`
  const folder = await folderWith(clean)
  const { terms } = folder.setup()
  const card = join(folder.keysDir, 'globex.gateway.json')
  writeFileSync(
    card,
    `\ufeff${readFileSync(card, 'utf8').replace('"FR"', '" fr"').replace('"id":"globex', '\r\n"ID":"Globex')}`,
  )
  writeFileSync(folder.configFile, `\ufeffID = "Acme.Gateway"\r\n${clean.toUpperCase().replaceAll('\n', '\r\n')}`)
  expect(folder.setup().terms).toEqual(terms)
  await (await Service.open(folder, () => undefined)).stop()
})

test('a command says so if the other side closes its connection at once', async () => {
  const server = createServer((socket) => socket.destroy()).listen(0, '127.0.0.1')
  onTestFinished(() => void server.close())
  await once(server, 'listening')
  const args = [shippedBin('stampgate'), 'status', '--url', `http://127.0.0.1:${server.address().port}`]
  const env = { ...process.env, STAMPGATE_ADMIN_TOKEN: 'any' }
  expect(await execute(process.execPath, args, { env })).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('Nothing answers at'),
  })
})
