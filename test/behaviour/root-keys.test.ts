// Partners, their hubs and auditors follow a gateway's root, on every runtime and store.
import { readdirSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { textToSign } from '../../src/chain/document.js'
import { signJwt } from '../../src/chain/jwt.js'
import { rootEntry } from '../../src/chain/roots.js'
import { generateKey } from '../../src/chain/signer.js'
import { Client, loadCards } from '../../src/node/index.js'
import { draftCards } from '../../src/node/root.js'
import { ledgerOf } from '../support/audit.js'
import { eventually, verifyChain } from '../support/environment.js'
import { chain, organisation, payloads, startAll } from '../support/federation.js'
import { POLICY } from '../support/parties.js'

const verdictOn = async (keys, ...files) => {
  const { stdout } = await verifyChain('--keys', keys, ...files)
  return stdout.match(/^FAIL.*\n.*/gm) ?? []
}

test.each(['push', 'pull'])(
  'over %s links, a chain follows a rotation, a new hub and a revocation with no command, and so do a client and an audit',
  async (link) => {
    const [acme, globex, initech] = await chain(
      [await organisation('acme', 'node'), await organisation('globex'), await organisation('initech')],
      link,
    )
    const [firstDay, reader] = [initech.copyOfCards(), initech.hubClient()]
    await startAll([acme, globex, initech])
    await acme.publish('first')
    expect(await payloads(reader, 1)).toEqual(['first'])

    await acme.does('key', 'rotate', '--now')
    await globex.does('key', 'rotate', '--now')
    await acme.publish('rotated')
    expect(await payloads(reader, 1)).toEqual(['rotated'])

    await acme.does('peer', 'add', '--hub', 'acme.desk', '--signs', '--clearance', 'internal')
    await acme.route('acme.desk', globex.id)
    const key = acme.folder
      .privateKeys()
      .map((each) => each.pem())
      .join('')
    const cards = loadCards(acme.folder.keysDir)
    const desk = new Client({ url: acme.url, gateway: acme.id, cards, id: 'acme.desk', key })
    await desk.publish({ topic: 'trades.executed', payload: 'signed', sovereignty: POLICY })
    expect(await payloads(reader, 1)).toEqual(['signed'])

    await acme.expectPeer(globex.id, { backlog: 0, parked: 0 })
    await globex.expectPeer(initech.id, { backlog: 0, parked: 0 })
    const stolen = acme.folder.setup().signer(Date.now())
    const greets = async () => (await globex.post({ token: signJwt(stolen, globex.id) }, [])).status
    expect(await greets()).toBe(200)
    await acme.does('key', 'revoke', stolen.keyId)
    await acme.publish('revoked')
    expect(await payloads(reader, 1)).toEqual(['revoked'])
    await eventually(async () => expect(await greets()).toBe(401))

    const recorded = (await ledgerOf(initech)).filter(
      ({ type, document }) => type === 'document' && document.id === acme.id,
    )
    expect(recorded.at(-1).document.version).toBe(4)
    const exports = await Promise.all([initech, globex, acme].map((gateway) => gateway.exportTo()))
    expect(await verdictOn(firstDay, ...exports)).toEqual([])
    for (const gateway of [acme, globex, initech]) expect(await gateway.problems()).toEqual({})
  },
)

test('a subscriber with onRefused skips nothing while its gateway cannot be asked for the new key', async () => {
  const [acme, globex] = await chain([await organisation('acme', 'node'), await organisation('globex')])
  const reader = globex.hubClient()
  await startAll([acme, globex])
  await acme.does('key', 'rotate', '--now')
  await acme.publish('rotated')

  const { network } = reader
  const stop = new AbortController()
  const seen = []
  reader.network = { ...network, request: () => Promise.reject(new Error('ECONNREFUSED')) }
  const options = {
    signal: stop.signal,
    onRefused: ({ code }) => stop.abort(seen.push(code)),
    onUnknownKey: () => Object.assign(reader, { network }) && seen.push('waits'),
  }
  for await (const delivery of reader.subscribe(options))
    stop.abort(seen.push(Buffer.from(delivery.payload).toString()))
  expect(seen).toEqual(['waits', 'rotated'])
})

test('a partner that was away through three rotations and one of its own catches up, and keeps that in its store', async () => {
  const [acme, globex] = await chain([
    await organisation('acme', 'node'),
    await organisation('globex', undefined, '--shards', 2),
  ])
  const firstDay = globex.copyOfCards()
  await acme.resume()
  for (const text of ['one', 'two', 'three']) {
    await acme.does('key', 'rotate', '--now')
    await acme.publish(text)
  }
  await globex.does('key', 'rotate', '--now')
  await globex.resume()
  expect(await payloads(globex.hubClient(), 3)).toEqual(['one', 'two', 'three'])

  await acme.stop()
  const whole = await ledgerOf(globex)
  for (const head of whole.filter(({ type }) => type === 'head'))
    await globex.admin('prune', { method: 'POST', body: JSON.stringify(head) })
  await globex.stop()
  // As in a read-only container, the folder has no copy.
  for (const name of readdirSync(globex.folder.keysDir).filter((each) => /^acme.*signed$/.test(each)))
    rmSync(join(globex.folder.keysDir, name))
  await globex.resume()
  const token = signJwt(acme.folder.setup().signer(Date.now()), globex.id)
  expect((await globex.post({ token }, [])).status).toBe(200)
  expect(await verdictOn(firstDay, await globex.exportTo())).toEqual([])
})

test('a stolen signing key cannot add a key or a root, undo a revocation, or roll the cards back', async () => {
  const [acme, globex] = await chain([await organisation('acme', 'node'), await organisation('globex')])
  await startAll([acme, globex])
  const setup = acme.folder.setup()
  const [stolen, card, first, own] = [
    setup.signer(Date.now()),
    setup.trust.card(acme.id),
    setup.ownDocument,
    generateKey(),
  ]
  const forged = (key, ...keys) => {
    const draft = draftCards(
      [{ ...card, keys: [...card.keys, ...keys] }],
      { ...first, root: key.publicKey, version: 50 },
      key.publicKey,
    )
    return { ...draft, signature: key.sign(textToSign(draft)) }
  }
  const added = forged(stolen, { ...card.keys[1], public_key: own.publicKey })
  const attempts = [
    added,
    forged(own, rootEntry(own.publicKey, 'EU')),
    { ...added, root: first.root },
    { ...first, version: 50 },
    { ...first, body: added.body },
    first,
  ]
  const thief = { token: signJwt(stolen, globex.id) }
  const tryAll = async () => {
    for (const document of attempts) {
      expect(
        (await globex.call(undefined, '/v1/documents', { method: 'PUT', body: JSON.stringify(document) })).status,
      ).toBe(204)
      await globex.call(thief, '/v1/documents', {
        method: 'POST',
        body: JSON.stringify({ have: {}, documents: [document] }),
      })
    }
    expect((await globex.post({ token: signJwt({ ...own, id: acme.id }, globex.id) }, [])).status).toBe(401)
  }
  await globex.holds(acme.id, 1)
  await globex.call(thief, '/v1/documents', { method: 'POST', body: JSON.stringify({ have: {}, documents: [added] }) })
  expect((await globex.problems())['wrong-signer']).toMatch(
    /Version 51 of the cards of acme.gateway .* came from acme.gateway/,
  )
  await tryAll()
  expect(await globex.versionOf(acme.id)).toBe(1)

  await acme.does('key', 'revoke', stolen.keyId)
  await globex.holds(acme.id, 2)
  await tryAll()
  expect([await globex.versionOf(acme.id), (await globex.post(thief, [])).status]).toEqual([2, 401])
})
