import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { Webhook } from 'standardwebhooks'
import { expect, test } from 'vitest'
import { shardOf } from '../../src/envelope/shard.js'
import { derive } from '../../src/envelope/stamped/compose.js'
import { openStamped } from '../../src/envelope/stamped/signing.js'
import { signStatement } from '../../src/evidence/statement.js'
import { formsOfText, foundInStore } from '../support/data-folder.js'
import { eventually, mockServer, range, sleep } from '../support/environment.js'
import { erase, expectHolders, request, traceOf } from '../support/erasure.js'
import { pair, partner, route, single, TestGateway, unstartedPair } from '../support/gateway.js'
import { gatewayParty, hub, party, stamped, textOf, unsigned } from '../support/parties.js'
import { passOn } from '../support/proxy.js'
import { auditClean, numbered, numbersIn, reload } from '../support/scenario.js'

const [SECRET, NEIGHBOUR] = ['ONE-PERSONS-MESSAGE-1', 'ITS-NEIGHBOUR-2']

const topicOfOtherShard = ({ meta }) =>
  range(20)
    .map(String)
    .find((each) => shardOf(each, 2) !== shardOf(meta.topic, 2))

async function expectGone(gateway) {
  if (gateway.runtime === 'workerd') await gateway.stop()
  const needles = [SECRET, NEIGHBOUR].map((text) => formsOfText(text)[1])
  await eventually(() => expect(foundInStore(gateway, needles)).toEqual([needles[1]]), 30_000, 250)
  if (gateway.runtime === 'workerd') await gateway.resume()
}

/** Each has the cards of the others. */
function threeGateways() {
  const parties = ['acme', 'middle', 'globex'].map((name) => gatewayParty(name, 'EU'))
  const othersOf = (self) => parties.filter((other) => other !== self)
  return Promise.all(parties.map((self) => TestGateway.make(self, {}, othersOf(self))))
}

test.each(['push', 'pull'])(
  'an erasure crosses three gateways by %s, one down at first, and spares its neighbours',
  async (link) => {
    const all = await threeGateways()
    const [a, m, g] = all.map(({ self }) => self)
    const [acme, middle, globex] = all
    const to = ({ self, url }) => partner(self, link === 'push' && { push_to: url })
    const from = ({ self, url }) => partner(self, link === 'pull' && { pull_from: url })
    acme.config = { peers: { ...hub('acme.hub', 'DE'), ...to(middle) }, routes: [route('acme.hub', m.id)] }
    middle.config = { peers: { ...from(acme), ...to(globex) }, routes: [route(a.id, g.id)], shards: 2 }
    globex.config = {
      peers: { ...from(middle), ...hub('globex.hub', 'FR'), ...hub('globex.late', 'FR') },
      routes: ['globex.hub', 'globex.late'].map((reader) => route(m.id, reader, ['>'], ['acme.*'])),
    }
    await Promise.all(all.map((gateway) => gateway.start()))
    const sent = [NEIGHBOUR, SECRET, NEIGHBOUR].map((text) => unsigned(text))
    const [, secret] = sent
    await acme.send('acme.hub', sent)
    await globex.receive('globex.hub', 3, { name: 'n' })
    await globex.expectPeer('globex.hub', { delivered: 3 })
    await globex.stop()

    const { digest } = await traceOf(acme, secret)
    expect(await acme.client('acme.hub').erase(digest)).toMatchObject({ digest, passed_to: [m.id] })
    await expectHolders(acme, secret, [
      { peer: m.id, state: 'confirmed' },
      { peer: g.id, state: 'pending', via: m.id },
    ])
    await globex.resume()
    await expectHolders(acme, secret, [
      { peer: m.id, state: 'confirmed' },
      { peer: g.id, state: 'confirmed', via: m.id },
    ])
    expect((await traceOf(acme, secret)).erasure.confirmations.map(({ by }) => by)).toEqual([m.id, g.id])
    await acme.expectPeer(m.id, { erasures_pending: 0, erasures_unconfirmed: 0 })

    const notices = []
    const subscription = globex
      .client('globex.hub')
      .subscribe({ name: 'n', onErased: (notice) => void notices.push(notice) })
    const reading = subscription[Symbol.asyncIterator]().next()
    await expectHolders(globex, secret, [{ peer: 'globex.hub', state: 'told' }])
    await Promise.all([subscription.close(), reading])
    expect(notices).toEqual([{ digest, message_id: secret.meta.message_id, topic: secret.meta.topic }])
    expect((await globex.receive('globex.late', 2)).map(textOf)).toEqual([NEIGHBOUR, NEIGHBOUR])
    for (const gateway of all) await expectGone(gateway)
    await auditClean(...all)
  },
)

test('what is erased is not delivered, and comes back by no repeat, re-drive or other path', async () => {
  const [writer, other] = [party('acme.writer', 'DE'), gatewayParty('other', 'EU')]
  const gateway = await single(
    {
      peers: { ...partner(writer), ...partner(other), ...hub('acme.second', 'DE') },
      routes: [route(writer.id, 'acme.reader'), route(other.id, 'acme.second', ['>'], ['acme.*'])],
    },
    [writer, other],
  )
  const [plain, signed] = [unsigned(SECRET), stamped(unsigned(SECRET), writer, gateway.self)]
  await gateway.send('acme.hub', [plain, unsigned(NEIGHBOUR)])
  await gateway.send(writer, [signed])
  const remove = async (who, envelope) =>
    (await gateway.call(who, `/v1/envelopes/${(await traceOf(gateway, envelope)).digest}`, { method: 'DELETE' })).status
  expect([await remove('acme.reader', plain), await remove('acme.hub', signed), await remove(other, signed)]).toEqual([
    404, 404, 404,
  ])
  expect((await erase(gateway, plain)).erased).toMatchObject([
    { already: false, cancelled: ['acme.reader'], passed_to: [] },
  ])
  expect((await erase(gateway, plain)).erased).toMatchObject([{ already: true }])
  expect(await remove(writer, signed)).toBe(200)

  const roundabout = stamped(stamped({ ...signed, signed_by: undefined }, writer, other), other, gateway.self)
  for (const [who, envelope] of [
    ['acme.hub', plain],
    [writer, signed],
    [other, roundabout],
  ])
    expect((await gateway.post(who, envelope)).result.status).toBe('duplicate')
  expect((await gateway.post(writer, signed)).result.withheld).toEqual([{ peer: 'acme.reader', code: 'erased' }])
  expect(await gateway.admin('redrive?since=2020-01-01T00:00:00Z', { method: 'POST' })).toEqual({ redriven: 0 })
  await gateway.expectPeer('acme.second', { backlog: 0 })
  await gateway.expectPeer('acme.reader', { backlog: 1, expired_undelivered: 0 })
  await expectGone(gateway)
  await auditClean(gateway)
})

test('only an earlier holder may ask, and a request that overtakes its envelope keeps it out', async () => {
  const [globex, stranger] = [gatewayParty('globex', 'EU'), gatewayParty('stranger', 'EU')]
  const gateway = await single(
    { peers: { ...partner(globex), ...partner(stranger) }, routes: [route(globex.id, 'acme.reader')] },
    [globex, stranger],
  )
  const [first, second, third] = numbered(3).map((each) => stamped(each, globex, gateway.self))
  const ask = async (who, envelope, { signer = who, ...change } = {}) => {
    const { digest, messageId: message_id, topic } = openStamped(envelope)
    const request = {
      ...signStatement('erasure', { digest, message_id, topic, to: gateway.id }, signer, Date.now()),
      ...change,
    }
    const { body } = await gateway.call(who, '/v1/erasures', {
      method: 'POST',
      body: JSON.stringify({ requests: [request] }),
    })
    return body.code ?? body.answers[0].code ?? body.answers[0].confirmations[0].by
  }
  await gateway.send(globex, [first])
  expect(await ask(stranger, first)).toBe('not-a-holder')
  expect(await ask(stranger, first, { signer: globex })).toBe('erasure-invalid')
  expect(await ask(globex, first, { topic: 'other' })).toBe('erasure-invalid')
  expect(await ask('acme.reader', first, { signer: globex })).toBe('forbidden')
  expect([await ask(globex, second), await ask(stranger, third)]).toEqual([gateway.id, gateway.id])
  const entries = async () => (await gateway.admin('status')).ledger_entries
  const before = await entries()
  expect([await ask(globex, second), await entries()]).toEqual([gateway.id, before])

  expect((await gateway.post(globex, [second, third])).body.results.map(({ code }) => code)).toEqual([
    'erased',
    undefined,
  ])
  expect(numbersIn(await gateway.receive('acme.reader', 2))).toEqual([0, 2])
})

test('a webhook is told by a signed DELETE, and one that does not take that is shown as such', async () => {
  const calls = []
  const webhook = await mockServer(({ method, url, headers }, body, response) => {
    calls.push({ method, url, headers, body: String(body) })
    response.writeHead(method === 'DELETE' && url.startsWith('/old') ? 404 : 204).end()
  })
  const gateway = await single()
  const secret = `whsec_${Buffer.alloc(32, 1).toString('base64')}`
  writeFileSync(join(gateway.folder.secretsDir, 'hook'), secret)
  await gateway.change((config) => {
    Object.assign(
      config.peers,
      hub('acme.new', 'DE', { webhook: `${webhook}/new?k=1`, webhook_secret_file: 'secrets/hook' }),
    )
    Object.assign(config.peers, hub('acme.old', 'DE', { webhook: `${webhook}/old` }))
    config.routes.push(route('acme.hub', 'acme.new'), route('acme.hub', 'acme.old'))
  })
  const envelope = unsigned(SECRET)
  await gateway.send('acme.hub', [envelope])
  for (const peer of ['acme.new', 'acme.old']) await gateway.expectPeer(peer, { delivered: 1 })
  const [{ digest }] = (await erase(gateway, envelope)).erased
  await expectHolders(gateway, envelope, [
    { peer: 'acme.new', state: 'told' },
    { peer: 'acme.old', state: 'unable', code: 'erasure-unsupported' },
  ])
  const told = calls.find(({ method, url }) => method === 'DELETE' && url === `/new/erasures/${digest}?k=1`)
  expect(new Webhook(secret).verify(told.body, told.headers)).toMatchObject({ type: 'erased', digest })
  await sleep(700)
  expect(calls.filter(({ url }) => url.startsWith('/new')).map(({ method }) => method)).toEqual(['POST', 'DELETE'])
})

test('a subscriber that had it unacknowledged is told once', async () => {
  const gateway = await single()
  const envelope = unsigned(SECRET, { topic: 'envelope' })
  const socket = await gateway.socket('acme.reader', 'erasures=true')
  const texts = []
  socket.ws.on('message', (data) => texts.push(String(data)))
  await gateway.send('acme.hub', [envelope])
  await socket.next('envelope')
  await erase(gateway, envelope)
  expect(await socket.next('erased')).toMatchObject({ topic: 'envelope' })
  await sleep(1000)
  expect(texts.filter((text) => JSON.parse(text).type === 'erased')).toHaveLength(1)
  await expectHolders(gateway, envelope, [{ peer: 'acme.reader', state: 'pending', subscriptions: [''] }])
})

test('any number of erasures wait for a partner that is away, through a restart', async () => {
  const { acme, globex } = await pair()
  const sent = numbered(70)
  await acme.send('acme.hub', sent)
  await acme.expectPeer(globex.id, { delivered: 70 })
  await globex.stop()
  await Promise.all(sent.slice(1).map((envelope) => erase(acme, envelope)))
  await acme.expectPeer(globex.id, { erasures_pending: 69 })
  await acme.stop()
  await Promise.all([acme.resume(), globex.resume()])
  await acme.expectPeer(globex.id, { erasures_pending: 0 })
  await globex.expectPeer('globex.hub', { backlog: 1 })
})

test('a partner without that call is shown as unable, and is asked again after a reload', async () => {
  const { acme, globex } = await unstartedPair()
  let isOld = true
  const front = await mockServer((request, body, response) =>
    passOn(globex.url + (isOld && request.url === '/v1/erasures' ? '/v1/none' : request.url), request, body, response),
  )
  acme.config.peers[globex.id].push_to = front
  await globex.start()
  await acme.start()
  const [envelope] = numbered(1)
  await acme.send('acme.hub', [envelope])
  await acme.expectPeer(globex.id, { delivered: 1 })
  await erase(acme, envelope)
  await expectHolders(acme, envelope, [{ peer: globex.id, state: 'unable', code: 'erasure-unsupported' }])
  isOld = false
  await reload(acme)
  await expectHolders(acme, envelope, [{ peer: globex.id, state: 'confirmed' }])
})

test('a trace lists derivatives from any shard, and an id that two origins use erases neither', async () => {
  const gateway = await single({ shards: 4, routes: [route('acme.reader', 'acme.hub')] })
  const parent = unsigned(SECRET)
  await gateway.send('acme.hub', [parent])
  const [received] = await gateway.receive('acme.reader', 1)
  const children = range(4).map((index) => derive(received, { topic: `child.${index}` }))
  await gateway.send('acme.reader', children)
  expect((await traceOf(gateway, parent)).derivatives.map(({ topic }) => topic).sort()).toEqual(
    children.map(({ meta }) => meta.topic),
  )
  await gateway.send('acme.reader', [unsigned('', { meta: { message_id: parent.meta.message_id } })])
  await expect(erase(gateway, parent)).rejects.toThrow(/2 envelopes have this id/)
  await expect(erase(gateway, unsigned())).rejects.toThrow(/not-found/)
})

test('a request under the topic of another shard erases the envelope all the same', async () => {
  const globex = gatewayParty('globex', 'EU')
  const gateway = await single({ shards: 2, peers: partner(globex), routes: [route(globex.id, 'acme.reader')] }, [
    globex,
  ])
  const envelope = stamped(unsigned(SECRET), globex, gateway.self)
  await gateway.send(globex, [envelope])
  await request(gateway, globex, envelope, { topic: topicOfOtherShard(envelope) })
  await gateway.expectPeer('acme.reader', { backlog: 0, discarded: 1 })

  const late = stamped(unsigned(SECRET), globex, gateway.self)
  await request(gateway, globex, late, { topic: topicOfOtherShard(late) })
  expect((await gateway.post(globex, late)).result).toMatchObject({ code: 'erased' })
  await auditClean(gateway)
})

test('what is erased does not come back under another origin', async () => {
  const [writer, copier] = [party('acme.writer', 'DE'), party('acme.copier', 'DE')]
  const peers = { ...hub(writer.id, 'DE'), ...hub(copier.id, 'DE') }
  const routes = [writer, copier].map(({ id }) => route(id, 'acme.reader'))
  const gateway = await single({ peers, routes }, [writer, copier])
  const envelope = stamped(unsigned(SECRET), writer, gateway.self)
  await gateway.send(writer, [envelope])
  await erase(gateway, envelope)
  const copy = stamped({ ...envelope, signed_by: undefined }, copier, gateway.self)
  expect((await gateway.post(copier, copy)).result).toMatchObject({ code: 'erased' })
  await auditClean(gateway)
})

test('a webhook that failed on it is told, and so is a subscriber that leaves at the end of the backlog', async () => {
  const methods = []
  const webhook = await mockServer(({ method }, _, response) => {
    methods.push(method)
    response.writeHead(method === 'POST' ? 500 : 204).end()
  })
  const gateway = await single({
    peers: hub('acme.hook', 'DE', { webhook }),
    routes: [route('acme.hub', 'acme.hook'), route('acme.hub', 'acme.reader')],
  })
  const envelope = unsigned(SECRET)
  await gateway.send('acme.hub', [envelope])
  await gateway.receive('acme.reader', 1)
  await gateway.expectPeer('acme.reader', { delivered: 1 })
  await erase(gateway, envelope)
  await eventually(() => expect(methods).toContain('DELETE'))
  const socket = await gateway.socket('acme.reader', 'after=now')
  await socket.next('live')
  expect(socket.frames.map(({ type }) => type)).toEqual(['hello', 'erased', 'live'])
})

test('a request that overtakes its envelope under a false message id keeps it out all the same', async () => {
  const globex = gatewayParty('globex', 'EU')
  const gateway = await single({ peers: partner(globex), routes: [route(globex.id, 'acme.reader')] }, [globex])
  const envelope = stamped(unsigned(SECRET), globex, gateway.self)
  await request(gateway, globex, envelope, { message_id: 'another' })
  expect((await gateway.post(globex, envelope)).result.code).toBe('erased')
})

/** acme.gateway pushes to middle.gateway, and that to globex.gateway. */
async function chain() {
  const [acme, middle, globex] = await threeGateways()
  const to = ({ self, url }) => partner(self, { push_to: url })
  acme.config = { peers: { ...hub('acme.hub', 'DE'), ...to(middle) }, routes: [route('acme.hub', middle.id)] }
  middle.config = { peers: { ...partner(acme.self), ...to(globex) }, routes: [route(acme.id, globex.id)] }
  globex.config = {
    peers: { ...partner(middle.self), ...hub('globex.hub', 'FR') },
    routes: [route(middle.id, 'globex.hub', ['>'], ['acme.*'])],
  }
  return { acme, middle, globex }
}

test("a gateway beyond the partner has confirmed only once its signature verifies, not on the partner's word", async () => {
  const { acme, middle, globex } = await chain()
  acme.parties = [middle.self]
  await Promise.all([acme, middle, globex].map((gateway) => gateway.start()))
  const envelope = unsigned(SECRET)
  await acme.send('acme.hub', [envelope])
  await middle.expectPeer(globex.id, { delivered: 1 })
  await erase(acme, envelope)
  const withGlobex = (standing) => [
    { peer: middle.id, state: 'confirmed' },
    { peer: globex.id, via: middle.id, ...standing },
  ]
  await expectHolders(acme, envelope, withGlobex({ state: 'unable', code: 'confirmation-unverified' }))
  await acme.expectPeer(middle.id, { erasures_pending: 0, erasures_unconfirmed: 1 })
  acme.parties.push(globex.self)
  await reload(acme)
  await expectHolders(acme, envelope, withGlobex({ state: 'confirmed' }))
  await acme.expectPeer(middle.id, { erasures_unconfirmed: 0 })
})

test('a gateway that had it by two paths confirms to each, with those after it', async () => {
  const { middle, globex, acme } = await chain()
  const other = gatewayParty('other', 'EU')
  for (const gateway of [middle, globex]) gateway.parties.push(other)
  Object.assign(middle.config.peers, partner(other))
  middle.config.routes.push(route(other.id, globex.id, ['>'], ['acme.*']))
  await Promise.all([middle.start(), globex.start()])
  const direct = stamped(unsigned(SECRET), acme.self, middle.self)
  const roundabout = stamped(stamped({ ...direct, signed_by: undefined }, acme.self, other), other, middle.self)
  await middle.send(acme.self, [direct])
  expect((await middle.post(other, roundabout)).result.status).toBe('duplicate')
  await middle.expectPeer(globex.id, { delivered: 1 })

  await request(middle, acme.self, direct)
  await expectHolders(middle, direct, [{ peer: globex.id, state: 'confirmed' }])
  expect((await request(middle, other, direct)).confirmations).toMatchObject([
    { by: middle.id, onward: { confirmed: [globex.id], pending: [], unable: [] } },
    { by: globex.id },
  ])
  await auditClean(middle, globex)
})
