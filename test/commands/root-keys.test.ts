// Where a root key can be kept, how it is replaced, and what it may not change.

import { execFileSync } from 'node:child_process'
import { cpSync, existsSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test, vi } from 'vitest'
import { cardKeyId } from '../../src/chain/cards.js'
import { rootId, textToSign } from '../../src/chain/document.js'
import { signJwt } from '../../src/chain/jwt.js'
import { rootEntry } from '../../src/chain/roots.js'
import { generateKey } from '../../src/chain/signer.js'
import { TomlText } from '../../src/config/toml-edit.js'
import { Gateway } from '../../src/gateway/gateway.js'
import { withCarriedCards } from '../../src/node/audit-trust.js'
import { loadCards } from '../../src/node/cards.js'
import { Folder } from '../../src/node/folder.js'
import { draftCards } from '../../src/node/root.js'
import { Service } from '../../src/node/service.js'
import { keepDocument } from '../../src/node/signed-files.js'
import { Sqlite } from '../../src/node/sqlite.js'
import { readFact } from '../../src/store/sqlite/facts.js'
import { audit } from '../support/audit.js'
import {
  eventually,
  freePort,
  launch,
  needed,
  program,
  ROOT,
  requireProgram,
  scratch,
  sleep,
  stampgate,
  verifyChain,
  verifyChainWith,
} from '../support/environment.js'
import { chain, fails, organisation, payloads, startAll } from '../support/federation.js'
import { oldStore } from '../support/old-store.js'
import { party } from '../support/parties.js'
import { newDatabase, ownPostgres, sql } from '../support/postgres.js'
import { DAY, eventsOf } from '../support/scenario.js'
import { useRealTime } from '../support/time.js'

const SOFTHSM = '/usr/lib/softhsm/libsofthsm2.so'

const pair = async () => chain([await organisation('acme'), await organisation('globex')])
const ownDatabase = async () => newDatabase((await ownPostgres()).url)
const accepts = async (receiver, signer) =>
  (await receiver.post({ token: signJwt(signer, receiver.id) }, [])).status === 200
const signerOf = ({ folder }) => folder.setup().signer(Date.now())

function set({ folder }, settings) {
  writeFileSync(folder.configFile, String(new TomlText(folder.configText()).setAtTop(settings)))
}

async function confirms(partner, owner) {
  const { file, fingerprint } = await owner.card()
  await partner.run('peer', 'update', file, '--fingerprint', fingerprint)
}

const rootKeyOf = ({ folder }) => folder.privateKeys().find((key) => key.publicKey === folder.setup().ownDocument.root)
const cardOf = ({ folder, id }) => folder.trust().card(id)
const hand = (receiver, document) =>
  receiver.call(undefined, '/v1/documents', { method: 'PUT', body: JSON.stringify(document) })

/** A version that no command would make. */
function handMade(root, version, ...cards) {
  const draft = { ...draftCards(cards, undefined, root.publicKey), version }
  return { ...draft, signature: root.sign(textToSign(draft)) }
}

test.each([
  ['runs', () => undefined, () => []],
  ['is stopped', (gateway) => gateway.stop(), () => []],
  ['is stopped, on PostgreSQL', (gateway) => gateway.stop(), async () => ['--store', await ownDatabase()]],
])(
  'a rotation keeps valid what was signed under a clock that was ahead, while the gateway %s',
  async (_, prepare, flags) => {
    const acme = await organisation('acme', 'node', ...(await flags()))
    await acme.run('peer', 'add', '--hub', 'acme.desk', '--clearance', 'internal')
    await acme.route(acme.hub.id, 'acme.desk')
    await acme.resume()
    for (const step of [DAY / 48, -DAY / 48]) {
      acme.clock.step(step)
      await acme.admin('clock/confirm', { method: 'POST' })
      await acme.publish(`after a step of ${step}`)
    }
    await prepare(acme)
    const printed = await acme.run('key', 'rotate', '--now')
    const file = join(scratch(), 'ledger.jsonl')
    await acme.run('ledger', 'export', '--out', file)
    expect((await audit(acme.folder.trust(), readFileSync(file, 'utf8'))).faults).toEqual([])
    expect(printed).toContain('The old key stays valid past')
  },
)

test("a rotation does not convert an earlier release's store, which that release could then no longer open", async () => {
  const { folder } = (await oldStore({ release: '0.2.0' })).gateway
  const schemaVersion = () => {
    const file = new Sqlite(folder.storeFile(0))
    const version = readFact(file, 'schema_version')
    file.close()
    return version
  }
  const { code, stderr } = await stampgate(folder.dir, 'key', 'rotate')
  expect([code, stderr, schemaVersion()]).toEqual([0, '', 2])
})

test('a rotation makes no tables in a new database', async () => {
  const store = await ownDatabase()
  const { folder } = await organisation('acme', 'node', '--store', store)
  expect((await stampgate(folder.dir, 'key', 'rotate')).stderr).not.toContain('Warning')
  const schema = new URL(store).searchParams.get('schema')
  expect(sql(store, `SELECT count(*) FROM pg_tables WHERE schemaname = '${schema}'`)).toEqual([['0']])
})

test('a rotation warns of a database that is away, and still rotates', async () => {
  useRealTime()
  const { folder } = await organisation('acme', 'node', '--store', `postgres://acme@127.0.0.1:${await freePort()}/acme`)
  const { code, stderr } = await stampgate(folder.dir, 'key', 'rotate', '--now')
  expect([code, stderr]).toEqual([0, expect.stringContaining('ECONNREFUSED')])
  expect(folder.trust().keys('acme.gateway')).toHaveLength(2)
})

test('rotate_every rotates unattended, and a root that cannot sign leaves the key in use and raises an alert', async () => {
  const [acme, globex] = await pair()
  const file = join(acme.folder.keysDir, `${acme.id}.json`)
  const card = JSON.parse(readFileSync(file, 'utf8'))
  card.keys[1].not_before = new Date(Date.now() - 29 * DAY + 5000).toISOString()
  writeFileSync(file, JSON.stringify(card))
  await acme.run('key', 'sign')
  set(acme, { rotate_every: '30d' })
  const [root, away] = [join(acme.folder.secretsDir, 'root.pem'), join(scratch(), 'root.pem')]
  renameSync(root, away)
  await startAll([acme, globex])
  expect(await acme.problems()).toEqual({})

  await sleep(6000)
  expect(acme.folder.trust().keys(acme.id)).toHaveLength(1)
  const metrics = await acme.call({ token: acme.folder.adminToken() }, '/metrics')
  expect(metrics.body).toMatch(/problem\{.*code="rotation-failed".*\} 1/)
  await acme.publish('goes on')
  expect(await payloads(globex.hubClient(), 1)).toEqual(['goes on'])

  renameSync(away, root)
  await globex.holds(acme.id, 3)
  await acme.admin('reload', { method: 'POST' })
  expect([await acme.problems(), eventsOf(acme, 'key-rotated').length]).toEqual([{}, 1])
  const next = acme.folder.setup().signer(Date.now() + DAY)
  expect(next.keyId).not.toBe(signerOf(acme).keyId)
  expect(await globex.run('key', 'list')).toContain(next.keyId)
})

test.skipIf(!(needed('SoftHSM', existsSync(SOFTHSM)) && program('pkcs11-tool')))(
  'a root in SoftHSM takes over from the one in secrets/, and whatever its command prints is verified',
  async () => {
    useRealTime()
    const dir = scratch()
    writeFileSync(join(dir, 'softhsm2.conf'), `directories.tokendir = ${dir}\n`)
    const env = {
      SOFTHSM2_CONF: join(dir, 'softhsm2.conf'),
      PKCS11_MODULE: SOFTHSM,
      PKCS11_TOKEN: 'gateway',
      PKCS11_KEY_ID: '01',
      PKCS11_PIN: '123456',
    }
    for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value)
    onTestFinished(() => vi.unstubAllEnvs())
    const tool = (...args) => execFileSync('pkcs11-tool', ['--module', SOFTHSM, ...args], { stdio: 'pipe' }).toString()
    tool(
      '--init-token',
      '--label',
      'gateway',
      '--so-pin',
      '654321',
      '--init-pin',
      '--pin',
      '123456',
      '--login',
      '--login-type',
      'so',
    )
    const generate = (id) =>
      tool(
        '--token-label',
        'gateway',
        '--login',
        '--pin',
        '123456',
        '--keypairgen',
        '--key-type',
        'EC:edwards25519',
        '--id',
        id,
      )
    writeFileSync(join(dir, 'root.pub'), /EC_POINT: +(\w+)/.exec(generate('01'))[1])
    generate('02')

    const [acme, globex] = await pair()
    const command = `${join(ROOT, 'examples/root-command/pkcs11.sh')} 2>/dev/null`
    await acme.run('key', 'root', '--replace', '--public-key', join(dir, 'root.pub'), '--command', command)
    rmSync(join(acme.folder.secretsDir, 'root.pem'))
    await acme.run('key', 'rotate', '--now')
    await startAll([acme, globex])
    await acme.publish('by the module')
    expect(await payloads(globex.hubClient(), 1)).toEqual(['by the module'])

    const before = acme.folder.trust().cards
    vi.stubEnv('PKCS11_KEY_ID', '02')
    expect(await fails(acme.folder.dir, 'root-unavailable', 'key', 'rotate')).toContain('is not that of root')
    for (const [root_command, cause] of [
      ['exit 3', 'status 3'],
      ['echo hello', 'not an Ed25519 signature'],
      ['yes 2>/dev/null', 'more than a signature'],
    ]) {
      set(acme, { root_command })
      expect(await fails(acme.folder.dir, 'root-unavailable', 'key', 'rotate')).toContain(cause)
    }
    expect(acme.folder.trust().cards).toEqual(before)
    const stolen = signerOf(acme)
    expect(
      await fails(acme.folder.dir, 'root-unavailable', 'key', 'revoke', stolen.keyId, '--at', new Date().toISOString()),
    ).toContain('is revoked here')
    expect([signerOf(acme).keyId === stolen.keyId, Object.keys(await acme.problems())]).toEqual([
      false,
      ['cards-unsigned'],
    ])
  },
)

test('an offline root signs by file, with OpenSSL', async () => {
  const openssl = requireProgram('openssl')
  const [acme, globex] = await pair()
  await startAll([acme, globex])
  const [root, text, signature] = ['root.pem', 'text', 'signature'].map((name) => join(scratch(), name))
  renameSync(join(acme.folder.secretsDir, 'root.pem'), root)
  await fails(acme.folder.dir, 'root-unavailable', 'key', 'rotate', '--now')
  expect((await stampgate(acme.folder.dir, 'key', 'rotate')).stderr).toContain('key sign --out')
  expect(Object.keys(await acme.problems())).toEqual(['cards-unsigned'])
  await acme.run('key', 'sign', '--out', text)
  expect(readFileSync(text, 'utf8')).toMatch(/^stampgate-cards-v1\nacme.gateway\n2\n[0-9a-f]{64}\n$/)
  execFileSync(openssl, ['pkeyutl', '-sign', '-rawin', '-inkey', root, '-in', text, '-out', signature])
  await acme.run('key', 'sign', '--signature', signature)
  await globex.holds(acme.id, 2)
  expect(await acme.problems()).toEqual({})
  await fails(acme.folder.dir, 'root-unavailable', 'key', 'sign', '--signature', signature)
})

test('a partner follows two changes of root that it has missed, and so does an audit', async () => {
  const [acme, globex] = await pair()
  const firstDay = globex.copyOfCards()
  for (const args of [
    ['root', '--replace'],
    ['root', '--replace'],
    ['rotate', '--now'],
  ])
    await acme.run('key', ...args)
  await startAll([acme, globex])
  await acme.publish('under the third root')
  expect(await payloads(globex.hubClient(), 1)).toEqual(['under the third root'])
  await acme.expectPeer(globex.id, { backlog: 0 })
  const [file, pipe] = [await globex.exportTo(), join(scratch(), 'pipe')]
  expect(
    await verifyChainWith({ input: readFileSync(file) }, '--keys', firstDay, await acme.exportTo(), '-'),
  ).toMatchObject({ code: 0 })
  execFileSync('mkfifo', [pipe])
  launch('cp', [file, pipe])
  expect(await verifyChain('--keys', firstDay, await acme.exportTo(), pipe)).toMatchObject({
    code: 0,
  })
})

test("after a root is stolen, a partner's confirmation of the new one removes what the thief has added", async () => {
  const [acme, globex] = await pair()
  await globex.resume()
  const thief = await organisation('thief')
  for (const name of ['stampgate.toml', 'keys', 'secrets']) {
    rmSync(join(thief.folder.dir, name), { recursive: true })
    cpSync(join(acme.folder.dir, name), join(thief.folder.dir, name), { recursive: true })
  }
  const publish = async (...args) => {
    await thief.run('key', ...args)
    await globex.call(undefined, '/v1/documents', {
      method: 'PUT',
      body: JSON.stringify(thief.folder.setup().ownDocument),
    })
    return accepts(globex, signerOf(thief))
  }
  await publish('root', '--replace')
  expect(await publish('rotate', '--now')).toBe(true)
  const thiefsRoot = [
    ...(await globex.run('key', 'list')).matchAll(/acme.gateway.*\n(?: {4}.*\n)*? {4}root (\w+)\n/g),
  ][0][1]
  await globex.run('key', 'revoke', thiefsRoot)
  const taken = signerOf(thief)
  expect([await publish('rotate', '--now'), await accepts(globex, taken)]).toEqual([false, true])

  const old = signerOf(acme)
  await acme.run('key', 'root', '--lost')
  await acme.run('key', 'revoke', old.keyId)
  await confirms(globex, acme)
  expect([await accepts(globex, taken), await accepts(globex, old), await publish('rotate', '--now')]).toEqual([
    false,
    false,
    false,
  ])
  await acme.run('key', 'rotate', '--now')
  await acme.resume()
  await acme.publish('ours again')
  expect(await payloads(globex.hubClient(), 1)).toEqual(['ours again'])
})

test('a signed version widens neither the location nor the names, and its revocation counts all the same', async () => {
  const [acme, globex] = await pair()
  await startAll([acme, globex])
  const old = signerOf(acme)
  const file = join(acme.folder.keysDir, `${acme.id}.json`)
  writeFileSync(file, readFileSync(file, 'utf8').replace('"acme.*"', '"acme.*", "hooli.*"'))
  await acme.run('peer', 'add', '--hub', 'hooli.desk', '--signs', '--clearance', 'public')
  await acme.run('key', 'rotate', '--now', '--location', 'US')
  await acme.run('key', 'revoke', old.keyId)
  await globex.holds(acme.id, 4)
  expect(Object.keys(await globex.problems()).sort()).toEqual(['location-mismatch', 'untrusted-hub'])
  expect(await globex.run('key', 'list')).not.toContain('hooli')
  expect([await accepts(globex, old), await accepts(globex, signerOf(acme))]).toEqual([false, false])
  await globex.run('peer', 'update', acme.id, '--location', 'any')
  expect(await accepts(globex, signerOf(acme))).toBe(true)
})

test('a folder from a backup learns its own newest version, and signs the next', async () => {
  const [acme, globex] = await pair()
  const backup = scratch()
  cpSync(acme.folder.dir, backup, { recursive: true })
  await startAll([acme, globex])
  for (const _ of [2, 3]) await acme.run('key', 'rotate', '--in', '7d')
  await globex.holds(acme.id, 3)
  await acme.stop()
  rmSync(acme.folder.dir, { recursive: true })
  cpSync(backup, acme.folder.dir, { recursive: true })
  await acme.resume()
  await eventually(async () => expect((await acme.problems())['cards-unsigned']).toContain('which this folder lacks'))
  await acme.run('key', 'rotate', '--now')
  await globex.holds(acme.id, 4)
  expect(await accepts(globex, signerOf(acme))).toBe(true)
})

test("a Worker's scheduled run gives a shard the documents that only shard 0 holds", async () => {
  const [acme, globex] = await pair()
  const copy = new Folder(scratch())
  cpSync(globex.folder.dir, copy.dir, { recursive: true })
  const services = [await Service.open(globex.folder, () => {}), await Service.open(copy, () => {})]
  onTestFinished(() => Promise.all(services.map((service) => service.stop())))
  await acme.run('key', 'rotate', '--now')
  await services[0].gateway.takeDocuments([acme.folder.setup().ownDocument])
  const keysAtSecond = () => services[1].gateway.setup.trust.keys(acme.id).length
  expect(keysAtSecond()).toBe(1)
  await new Gateway(
    undefined,
    services.map(({ gateway }) => gateway.shard(0)),
  ).levelDocuments()
  expect(keysAtSecond()).toBe(2)
})

test("a version that clashes with the gateway's settings still revokes", async () => {
  const [acme, globex] = await pair()
  const edge = '\n[peers."acme.edge"]\nlocation = "EU"\nclearance = "public"\ngateway = true\n'
  writeFileSync(globex.folder.configFile, globex.folder.configText() + edge)
  await globex.resume()
  const stolen = signerOf(acme)
  await acme.run('key', 'revoke', stolen.keyId, '--at', new Date().toISOString())
  await hand(globex, acme.folder.setup().ownDocument)
  expect(await accepts(globex, stolen)).toBe(false)
  await acme.run('peer', 'add', '--hub', 'acme.edge', '--signs', '--clearance', 'public')
  await hand(globex, acme.folder.setup().ownDocument)
  expect([Object.keys(await globex.problems()), await accepts(globex, stolen)]).toEqual([['overlap'], false])
})

test('a version that only its own gateway has exported does not void the stamps that a partner accepted', async () => {
  const [acme, globex] = await pair()
  const firstDay = globex.copyOfCards()
  await startAll([acme, globex])
  await globex.holds(acme.id, 1)
  const [root, key] = cardOf(acme).keys
  await acme.run('key', 'rotate', '--in', '1h')
  await globex.holds(acme.id, 2)
  await sleep(1000)
  const before = new Date().toISOString()
  await sleep(1000)
  await acme.publish('denied later')
  expect(await payloads(globex.hubClient(), 1)).toEqual(['denied later'])
  await sleep(1000)
  const honest = await globex.exportTo()
  for (const version of [1, 2, 3]) {
    const document = handMade(rootKeyOf(acme), version, {
      ...cardOf(acme),
      keys: [root, { ...key, not_after: before }],
    })
    const opening = { type: 'export', gateway: acme.id, documents: [{ document, at: before }] }
    const files = [{ name: 'acme', stream: [Buffer.from(`${JSON.stringify(opening)}\n`)] }, honest]
    const { trust } = await withCarriedCards(loadCards(firstDay), files)
    expect(trust.key(acme.id, cardKeyId(key)).notAfter).toBeGreaterThan(Date.parse(before) + 1500)
  }
})

test.each(['the pinned root', "the thief's root"])(
  'once a partner has revoked %s, it follows no root that the thief has named',
  async (which) => {
    const [acme, globex] = await pair()
    await globex.resume()
    const [stolen, own, signer] = [rootKeyOf(acme), generateKey(), party(acme.id, 'EU')]
    const card = { ...cardOf(acme), keys: [...cardOf(acme).keys, rootEntry(own.publicKey, 'EU')] }
    await hand(globex, handMade(stolen, 2, card))
    await globex.run('key', 'revoke', rootId((which === 'the pinned root' ? stolen : own).publicKey))
    for (const root of [own, stolen])
      await hand(globex, handMade(root, 3, { ...card, keys: [...card.keys, ...signer.card.keys] }))
    expect([await globex.versionOf(acme.id), await accepts(globex, signer)]).toEqual([2, false])
  },
)

test('a partner that lists our key as its root does not keep us from revoking that key', async () => {
  const [acme, globex] = await pair()
  const stolen = signerOf(globex)
  const keys = [rootEntry(stolen.publicKey, 'EU'), ...cardOf(acme).keys]
  keepDocument(globex.folder.keysDir, handMade(rootKeyOf(acme), 2, { ...cardOf(acme), keys }))
  await globex.run('key', 'revoke', stolen.keyId, '--at', new Date().toISOString())
  expect(globex.folder.trust().isWithdrawn(globex.id, stolen.keyId)).toBe(true)
})
