// A federation's directory, on every runtime and store.
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { draftDocument, textToSign } from '../../src/chain/document.js'
import { signJwt } from '../../src/chain/jwt.js'
import { generateKey, readPrivateKeys } from '../../src/chain/signer.js'
import { ledgerOf } from '../support/audit.js'
import { about, eraseSubject, expectStates } from '../support/data-subjects.js'
import { eventually, range, verifyChain } from '../support/environment.js'
import { federation, organisation, payloads, startAll } from '../support/federation.js'

const asPartner = (from, to) => ({ token: signJwt(from.folder.setup().signer(Date.now()), to.id) })

/** acme sends to globex, and globex to initech. Only globex runs on the runtime under test. */
async function members() {
  const gateways = [
    await organisation('acme', 'node'),
    await organisation('globex'),
    await organisation('initech', 'node'),
  ]
  const [acme, globex, initech] = gateways
  const office = await federation(gateways)
  for (const [from, to] of [
    [acme, globex],
    [globex, initech],
  ]) {
    await from.run('peer', 'add', to.id, '--clearance', 'internal')
    await to.run('peer', 'add', from.id, '--clearance', 'internal')
    await from.route(from.hub.id, to.id)
    await to.route(from.id, to.hub.id)
  }
  await startAll(gateways)
  return { acme, globex, initech, office }
}

test('a removed member is cut off wherever the directory gets to, what waits is parked, and its history verifies', async () => {
  const { acme, globex, initech, office } = await members()
  await globex.publish('before')
  expect(await payloads(initech.hubClient(), 1)).toEqual(['before'])
  await globex.expectPeer(initech.id, { backlog: 0 })
  await initech.stop()
  await globex.publish('waiting')

  await office.run('federation', 'remove', initech.id)
  await office.run('federation', 'sign')
  await acme.does('join', office.file)
  await globex.expectPeer(initech.id, { state: 'removed', backlog: 0, parked_by_code: { 'member-removed': 1 } })
  await eventually(async () =>
    expect((await globex.post(asPartner(initech, globex), [])).body).toMatchObject({ code: 'member-removed' }),
  )
  await initech.resume()
  await initech.expectPeer(globex.id, { state: 'down', received: 1 })
  await acme.publish('still')
  expect(await payloads(globex.hubClient(), 1)).toEqual(['still'])

  const versions = (await ledgerOf(globex)).flatMap(({ document }) =>
    document?.type === 'directory' ? document.version : [],
  )
  expect(versions).toEqual([1, 2])
  const exports = await Promise.all([acme, globex, initech].map((gateway) => gateway.exportTo()))
  const { stdout, stderr } = await verifyChain('--directory', office.file, ...exports)
  expect(stdout).toMatch(/Keys that signed: \w+ of acme.gateway, \w+ of globex.gateway, \w+ of initech.gateway/)
  expect([stdout.match(/^FAIL.*\n.*/gm), stderr]).toEqual([null, expect.stringContaining(office.fingerprint)])
})

test("an older version, a fork, another signer and a claim on another's names are refused by name, and 5,000 members fit", async () => {
  const { acme, globex, initech, office } = await members()
  const [key] = readPrivateKeys(readFileSync(join(office.dir, 'secrets/federation.pem'), 'utf8'))
  const first = JSON.parse(readFileSync(office.file, 'utf8'))
  const version = (number, more, previous, signer = key) => {
    const body = { ...first.body, previous, members: [...first.body.members, ...more] }
    const draft = draftDocument({ type: 'directory', id: first.id, version: number, root: signer.publicKey }, body)
    return { ...draft, signature: signer.sign(textToSign(draft)) }
  }
  const hand = (document) =>
    globex.call(asPartner(acme, globex), '/v1/documents', {
      method: 'POST',
      body: JSON.stringify({ have: {}, documents: [document] }),
    })
  const member = (id) => ({ id, root: key.publicKey, location: 'DE', url: `https://gateway.${id}.example` })
  const greetingSize = async () => JSON.stringify((await globex.post(asPartner(acme, globex), [])).body).length
  await globex.holds(acme.id, 1)
  const small = await greetingSize()

  const large = version(
    2,
    range(4997).map((index) => member(`hospital-${index}.gateway`)),
    first.sha256,
  )
  expect((await hand(large)).status).toBe(200)
  await initech.holds(first.id, 2)
  expect(await greetingSize()).toBe(small)

  for (const [document, code, words] of [
    [version(2, [], first.sha256), 'document-forked', 'Version 2 of the directory of test-net contradicts'],
    [
      version(3, [], large.sha256, generateKey()),
      'wrong-signer',
      'Version 3 of the directory of test-net is signed by root',
    ],
    [version(3, [member('globex.rival')], large.sha256), 'overlap', 'globex.rival claims the names of globex.gateway'],
  ]) {
    await hand(document)
    expect((await globex.problems())[code]).toContain(words)
  }
  await hand(first)
  await hand(version(3, [], first.sha256))
  await eventually(() =>
    expect(globex.logs).toContainEqual(
      expect.objectContaining({ event: 'document-refused', code: 'older-version', from: acme.id }),
    ),
  )
  expect(await globex.versionOf(first.id)).toBe(2)

  const forks = (await ledgerOf(globex)).filter(({ type }) => type === 'document-forked')
  expect(forks).toMatchObject([{ held: { sha256: large.sha256 }, shown: { version: 2 } }])
  await globex.stop()
  await globex.resume()
  expect([await globex.versionOf(first.id), Object.keys(await globex.problems())]).toEqual([
    2,
    ['document-forked', 'overlap'],
  ])
  const { stdout } = await verifyChain('--directory', office.file, await globex.exportTo())
  expect(stdout).toContain('document-forked: Version 2 of the directory of test-net contradicts')
})

test('an erasure does not wait for a removed member, and reaches it when it is listed again', async () => {
  const { globex, initech, office } = await members()
  await globex.send(globex.hub, [about('P1')])
  await globex.expectPeer(initech.id, { delivered: 1 })
  const publish = async (...change) => {
    await office.run('federation', ...change)
    await office.run('federation', 'sign')
    await globex.does('join', office.file)
  }
  await publish('remove', initech.id)
  await globex.expectPeer(initech.id, { state: 'removed' })
  const request = await eraseSubject(globex, 'P1')
  await expectStates(globex, request, { [initech.id]: 'unable member-removed' })

  await publish('add', (await initech.card()).file, '--yes')
  await expectStates(globex, request, { [initech.id]: 'confirmed' })
})
