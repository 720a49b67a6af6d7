import { lstatSync, mkdirSync, readFileSync, renameSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { listeningAt } from '../../src/cli/admin.js'
import { Change } from '../../src/cli/change.js'
import { init } from '../../src/cli/commands/init.js'
import { build } from '../../src/cli/commands/worker.js'
import { toTrust } from '../../src/config/partner-cards.js'
import { parseToml } from '../../src/config/toml.js'
import { loadCards } from '../../src/node/cards.js'
import { Folder } from '../../src/node/folder.js'
import { addHub, addPartner } from '../../src/node/peer-settings.js'
import { announce } from '../../src/node/running.js'
import { certificate } from '../support/certificate.js'
import {
  bin,
  eventually,
  execute,
  freePort,
  jsonLines,
  launch,
  mockServer,
  ROOT,
  scratch,
  shippedBin,
  sleep,
  stampgate,
  verifyChain,
} from '../support/environment.js'
import { pair, single } from '../support/gateway.js'
import { gatewayParty, POLICY, party, textOf, unsigned } from '../support/parties.js'

async function fresh(options) {
  const folder = new Folder(scratch())
  await init(folder, { id: 'acme.gateway', location: 'EU', edgeResidency: 'storage-only', ...options })
  return folder
}

async function run({ dir }, ...args) {
  const result = await stampgate(dir, ...args)
  expect(result, args.join(' ')).toMatchObject({ code: 0 })
  return result.stdout
}

function cardFile(...cards) {
  const file = join(scratch(), 'card.json')
  writeFileSync(file, JSON.stringify(cards))
  return file
}

test('without a terminal a card is trusted only with its fingerprint or --yes', async () => {
  const folder = await fresh()
  const file = cardFile(gatewayParty('globex', 'FR').card)
  const add = ['peer', 'add', file, '--clearance', 'public']
  const unasked = await stampgate(folder.dir, ...add)
  expect([unasked.code, unasked.stderr, folder.trust().cards.length]).toEqual([
    1,
    expect.stringContaining('--fingerprint'),
    1,
  ])
  await run(folder, ...add, '--fingerprint', /Fingerprint: (.*)/.exec(unasked.stdout)[1])
  const update = await stampgate(folder.dir, 'peer', 'update', cardFile(gatewayParty('globex', 'FR').card))
  expect([update.code, folder.trust().keys('globex.gateway').length]).toEqual([1, 1])
})

test('no update voids what a key has signed', async () => {
  const folder = await fresh()
  const globex = party('globex.gateway', 'FR', { vouches_for: ['globex.*'], myelin_principal: 'globex' }).card
  const desk = party('globex.desk', 'FR', { vouches_for: ['globex.desk.*'] }).card
  const change = new Change(folder)
  addPartner(change, [globex, desk], { clearance: 'public' })
  await change.apply()
  const [key] = globex.keys
  const updated = (...keys) => toTrust(folder.setup(), [{ ...globex, keys }], {})[0].keys[0]
  for (const edit of [
    { not_before: '2030-01-01T00:00:00Z' },
    { not_before: '2001-01-01T00:00:00Z' },
    { myelin_profile: 'rfc-0004' },
    { myelin_principal: 'x' },
  ])
    expect(updated({ ...key, ...edit })).toEqual(key)
  expect(updated(...gatewayParty('globex', 'FR').card.keys)).toEqual(key)
  const before = Date.now()
  expect(Date.parse(updated({ ...key, not_after: '2020-01-02T00:00:00Z' }).not_after)).toBeGreaterThanOrEqual(before)
  expect(toTrust(folder.setup(), [globex, { ...desk, vouches_for: undefined }], {})[1]).toEqual(desk)
})

test('--allow-overlap is written down and outlives the peer, and an auditor loads the cards without it', async () => {
  const folder = await fresh()
  const file = cardFile(party('acme.edge', 'FR', { vouches_for: ['acme.*'] }).card)
  await run(folder, 'peer', 'add', file, '--clearance', 'public', '--yes', '--allow-overlap')
  writeFileSync(folder.configFile, folder.configText().replace('allow_overlap = ["acme.edge"]\n', ''))
  expect(() => folder.setup()).toThrow('allow_overlap = ["acme.edge"]')
  expect(loadCards(folder.keysDir).cards).toHaveLength(2)
  await run(folder, 'peer', 'update', 'acme.edge', '--allow-overlap')
  await run(folder, 'peer', 'remove', 'acme.edge')
  expect(folder.setup().config.allow_overlap).toEqual(['acme.edge'])
})

test("two organisations' hubs share a gateway, with a token or with a key", async () => {
  const folder = await fresh({ id: 'bridge.gateway', vouchesFor: ['acme.hub', 'globex.hub'] })
  await addHub(new Change(folder), 'globex.hub', { clearance: 'internal' })
  await addHub(new Change(folder), 'initech.hub', { clearance: 'internal', signs: true })
  expect([...folder.setup().peers.keys()]).toEqual(['acme.hub', 'globex.hub', 'initech.hub'])
})

test("a peer's tls is checked, changed member by member, and refused for a Worker", async () => {
  const [folder, ours, theirs] = [await fresh(), certificate(), certificate()]
  const update = ['peer', 'update', 'acme.hub']
  await run(folder, ...update, '--tls-ca', theirs.cert, '--tls-cert', ours.cert, '--tls-key', ours.key)
  expect((await stampgate(folder.dir, ...update, '--tls-key', theirs.key)).stderr).toContain('a key that fits')
  expect(() => folder.tlsOf({ id: 'a', tls: { ca: theirs.key } })).toThrow('PEM certificates')
  await run(folder, ...update, '--tls-ca', '')
  expect(folder.config().peers['acme.hub'].tls).toEqual(ours)
  expect(() => build(folder)).toThrow('tls cannot run on a Worker')
})

test('routes and labels are removed pattern by pattern, through a linked file', async () => {
  const folder = await fresh()
  await addHub(new Change(folder), 'acme.reader', { clearance: 'internal' })
  const change = new Change(folder)
  change.toml.append('[[peers."acme.hub".labels]]', { topics: ['hr.salary'], ...POLICY })
  change.toml.append('[[peers."acme.hub".labels]]', { topics: ['hr.>'], ...POLICY, residency: 'any', ttl_seconds: 360 })
  const route = '[[routes]]\nfrom = "acme.hub"\nto = "acme.reader"\ntopics = [\n  "a.b",\n  "a.>",\n]\n'
  writeFileSync(folder.configFile, `${change.toml}${route}`)
  const linked = [folder.configFile, join(folder.keysDir, 'acme.gateway.json')]
  for (const file of linked) {
    const real = join(scratch(), 'real')
    renameSync(file, real)
    symlinkSync(real, file)
  }
  const remove = ['route', 'remove', '--from', 'acme.hub', '--to', 'acme.reader']
  expect((await stampgate(folder.dir, ...remove, '--topics', 'a.c')).stderr).toContain('are for a.b, a.>')
  expect(await run(folder, ...remove, '--topics', 'a.b')).toContain('a.b still flows')
  expect(folder.config().routes).toMatchObject([{ topics: ['a.>'] }])
  await run(folder, ...remove)
  expect(await run(folder, 'label', 'remove', 'acme.hub', '--topics', 'hr.salary')).toMatch(
    /hr\.>: .*any.*ttl 6 minutes/,
  )
  expect(await run(folder, 'key', 'rotate', '--in', '6m')).toContain('in 6 minutes')
  expect(folder.config()).toMatchObject({ routes: [], peers: { 'acme.hub': { labels: [{ topics: ['hr.>'] }] } } })
  expect(linked.map((file) => lstatSync(file).isSymbolicLink())).toEqual([true, true])
  expect(folder.trust().keys('acme.gateway')).toHaveLength(2)
})

test('a pid that now belongs to another process is not taken for the gateway', async () => {
  const folder = await fresh()
  mkdirSync(folder.dataDir)
  const url = await mockServer((_, __, response) => response.end())
  announce(folder, url)
  const announced = JSON.parse(readFileSync(folder.addressFile, 'utf8'))
  const found = (edit) => {
    writeFileSync(folder.addressFile, JSON.stringify({ ...announced, ...edit }))
    return listeningAt(folder)
  }
  expect(await found({})).toBe(url)
  expect(await found({ started: undefined, url: `http://127.0.0.1:${await freePort()}` })).toBeUndefined()
  if (process.platform === 'linux') expect(await found({ pid: process.ppid })).toBeUndefined()
})

test('a revocation under load is dated after every stamp that the key made, and after their witnesses', async () => {
  const { acme, globex } = await pair()
  let revoked = false
  const revoking = run(acme.folder, 'key', 'revoke', acme.self.keyId).finally(() => (revoked = true))
  const receipts = []
  while (!revoked) {
    receipts.push(...(await acme.post('acme.hub', unsigned())).body.receipts)
    await sleep(10)
  }
  await revoking
  const trust = acme.folder.trust()
  const old = receipts.filter(({ key_id }) => key_id === acme.self.keyId)
  expect(old.length).toBeLessThan(receipts.length)
  expect(Date.parse(old.at(-1).at)).toBeLessThan(trust.key(acme.id, acme.self.keyId).revokedAt)
  // The partner takes the new card, and only then reads what came under the old key and the new.
  await run(globex.folder, 'peer', 'update', cardFile(trust.card(acme.id)), '--yes')
  const client = globex.client('globex.hub', [globex.self, { card: trust.card(acme.id) }])
  let count = 0
  for await (const _ of client.subscribe({ signal: AbortSignal.timeout(20_000) }))
    if (++count === receipts.length) break
  expect(count).toBe(receipts.length)
  const audit = await verifyChain('--keys', globex.folder.keysDir, await acme.exportTo(), await globex.exportTo())
  expect(audit, audit.stdout).toMatchObject({ code: 0 })
})

test('a running subscribe carries on through a rotation, and publish shows its ttl and refuses a slip', async () => {
  const gateway = await single()
  const { folder } = gateway
  const as = (hub) => ['--token', gateway.credential(hub)]
  const subscriber = launch(process.execPath, [
    bin('stampgate'),
    '--dir',
    folder.dir,
    'subscribe',
    '--count',
    '2',
    ...as('acme.reader'),
  ])
  await gateway.send('acme.hub', [unsigned('before')])
  await eventually(() => expect(subscriber.stdout).toContain('envelope'))
  await run(folder, 'key', 'rotate', '--now')
  const policy = ['--classification', 'internal', '--residency', 'EU', '--model-class', 'none', '--ttl']
  const publish = (...args) => stampgate(folder.dir, 'publish', ...args, ...as('acme.hub'))
  const results = await Promise.all([
    publish('a', 'after', ...policy, '6m'),
    publish('a', 'x', ...policy, '6M'),
    publish('a?residency=DE', 'x'),
  ])
  expect(results.map(({ stdout, stderr }) => stdout + stderr)).toEqual(
    ['expires in 6 minutes', 'minutes or months', 'would not count as policy'].map((text) =>
      expect.stringContaining(text),
    ),
  )
  expect(await subscriber.exited).toBe(0)
  expect(jsonLines(subscriber.stdout).map(({ envelope }) => textOf(envelope))).toEqual(['before', 'after'])
})

test("a Worker's revocation is dated by the deployment, and its settings gain what they lack", async () => {
  const folder = await fresh()
  const settings = join(folder.dir, 'wrangler.toml')
  writeFileSync(
    settings,
    '# mine\nname = "x"\ncompatibility_flags = [\n  "nodejs_compat",\n]\n\n[triggers]\ncrons = []\n',
  )
  build(folder)
  const { compatibility_flags, observability } = parseToml(readFileSync(join(ROOT, 'wrangler.toml'), 'utf8'))
  expect(parseToml(readFileSync(settings, 'utf8'))).toEqual({
    name: 'x',
    triggers: { crons: [] },
    compatibility_flags,
    observability,
  })

  // A Wrangler that deploys nothing, and succeeds.
  const wrangler = join(folder.dir, 'node_modules/wrangler')
  mkdirSync(join(wrangler, 'bin'), { recursive: true })
  writeFileSync(join(wrangler, 'package.json'), '{}')
  writeFileSync(join(wrangler, 'bin/wrangler.js'), '')
  const [{ id }] = folder.trust().keys('acme.gateway')
  const revokedAt = () => folder.trust().key('acme.gateway', id).revokedAt
  expect(await run(folder, 'key', 'revoke', id)).toContain('until you run `stampgate worker deploy`')
  await run(folder, 'worker', 'deploy', '--', '--dry-run')
  expect(revokedAt()).toBeLessThanOrEqual(Date.now() + 1)
  await run(folder, 'worker', 'deploy')
  const dated = revokedAt()
  expect(dated).toBeGreaterThan(Date.now())
  await run(folder, 'worker', 'deploy')
  expect(revokedAt()).toBe(dated)
})

test('a deployment fails if Wrangler is killed', async () => {
  const folder = await fresh()
  const wrangler = join(folder.dir, 'node_modules/wrangler')
  mkdirSync(join(wrangler, 'bin'), { recursive: true })
  writeFileSync(join(wrangler, 'package.json'), '{}')
  writeFileSync(join(wrangler, 'bin/wrangler.js'), "process.kill(process.pid, 'SIGKILL')")
  expect(await stampgate(folder.dir, 'worker', 'deploy')).toMatchObject({ code: 1 })
})

test("both commands work where libsodium's binary cannot be loaded", async () => {
  const dir = scratch()
  const hook = join(dir, 'old-glibc.cjs')
  writeFileSync(
    hook,
    `const { dlopen } = process
    process.dlopen = (module, file, ...rest) => {
      if (!file.includes('sodium')) return dlopen(module, file, ...rest)
      console.error('no sodium')
      throw Object.assign(new Error("version GLIBC_2.33 not found"), { code: 'ERR_DLOPEN_FAILED' })
    }`,
  )
  const node = (name, ...args) =>
    execute(process.execPath, ['--require', hook, shippedBin(name), ...args], { env: { TMPDIR: dir } })
  const gateway = await single()
  await gateway.send('acme.hub', [unsigned()])
  const results = await Promise.all([
    node('stampgate', 'demo', '--once'),
    node('verify-chain', '--keys', gateway.folder.keysDir, await gateway.exportTo()),
  ])
  for (const result of results) expect(result).toMatchObject({ code: 0, stderr: expect.stringContaining('no sodium') })
})
