// Who at a hub is told of an erasure, and what is said of those that do not answer.
import { expect, test } from 'vitest'
import { eventually, mockServer, range } from '../support/environment.js'
import { erase, expectHolders } from '../support/erasure.js'
import { single } from '../support/gateway.js'
import { oldStore } from '../support/old-store.js'
import { hub, unsigned } from '../support/parties.js'
import { auditClean } from '../support/scenario.js'

const READER = 'acme.reader'
const HEARS = { onErased: () => undefined }
const UNABLE = { peer: READER, state: 'unable', code: 'erasure-unsupported' }
const pending = (...subscriptions) => [{ peer: READER, state: 'pending', subscriptions }]

/** Connects, reads to the end of the backlog, and returns the message ids that it was told of. */
async function comeBack(gateway, options = {}) {
  const told = []
  const onErased = ({ message_id }) => void told.push(message_id)
  const subscription = gateway.client(READER).subscribe({ onErased, onLive: () => subscription.close(), ...options })
  for await (const _ of subscription);
  await gateway.expectPeer(READER, { sockets: 0 })
  return told
}

async function published(gateway) {
  const envelope = unsigned('text', { topic: 'deals.bid' })
  await gateway.send('acme.hub', [envelope])
  return [envelope, envelope.meta.message_id]
}

test('each subscription that may have taken it is told when it comes back, through a restart, and no other', async () => {
  const gateway = await single()
  await comeBack(gateway, { name: 'left-before' })
  const [envelope, id] = await published(gateway)
  for (const name of ['billing', 'archive', undefined]) await comeBack(gateway, { name })
  await comeBack(gateway, { name: 'other-topics', topics: ['trades.>'] })
  await comeBack(gateway, { name: 'came-after', after: 'now' })
  await erase(gateway, envelope)
  await expectHolders(gateway, envelope, pending('', 'archive', 'billing'))

  expect(await comeBack(gateway, { name: 'billing' })).toEqual([id])
  await expectHolders(gateway, envelope, pending('', 'archive'))
  await gateway.stop()
  await gateway.resume()
  for (const name of ['billing', 'left-before', 'came-after']) expect(await comeBack(gateway, { name })).toEqual([])
  expect(await comeBack(gateway, { name: 'archive', topics: ['trades.>'] })).toEqual([id])
  expect(await comeBack(gateway)).toEqual([id])
  await expectHolders(gateway, envelope, [{ peer: READER, state: 'told' }])
  await gateway.expectPeer(READER, { erasures_pending: 0, erasures_unconfirmed: 0 })
  await auditClean(gateway)
})

test('a subscriber that does not answer notices is shown as unable, until it comes back as one that does', async () => {
  const gateway = await single()
  const [envelope, id] = await published(gateway)
  await comeBack(gateway, { name: 'old', onErased: undefined })
  await comeBack(gateway, { name: 'downgraded' })
  await erase(gateway, envelope)
  await expectHolders(gateway, envelope, pending('downgraded', 'old'))
  await comeBack(gateway, { name: 'downgraded', onErased: undefined })
  await expectHolders(gateway, envelope, [{ ...UNABLE, subscriptions: ['downgraded', 'old'] }])
  await gateway.expectPeer(READER, { erasures_pending: 0, erasures_unconfirmed: 1 })

  for (const name of ['old', 'downgraded']) expect(await comeBack(gateway, { name })).toEqual([id])
  await expectHolders(gateway, envelope, [{ peer: READER, state: 'told' }])
  await auditClean(gateway)
})

test('a socket that never promised an answer is sent the notice all the same', async () => {
  const gateway = await single()
  const socket = await gateway.socket(READER)
  for (const count of [1, 2]) {
    const [envelope] = await published(gateway)
    await socket.next('envelope', count)
    await erase(gateway, envelope)
    await socket.next('erased', count)
    await expectHolders(gateway, envelope, [{ ...UNABLE, subscriptions: [''] }])
  }
})

test('a name that is deleted is waited for no longer, and does not count as told', async () => {
  const gateway = await single()
  const [envelope] = await published(gateway)
  await gateway.receive(READER, 1, { name: 'gone', ...HEARS })
  await erase(gateway, envelope)
  await gateway.call(READER, '/v1/subscriptions/gone', { method: 'DELETE' })
  await expectHolders(gateway, envelope, [{ ...UNABLE, code: 'subscription-deleted', subscriptions: ['gone'] }])
})

test('a hub is told of a queued envelope that only a deleted name was sent', async () => {
  const gateway = await single()
  const [envelope, id] = await published(gateway)
  await (await gateway.socket(READER, 'name=gone')).next('envelope')
  await gateway.call(READER, '/v1/subscriptions/gone', { method: 'DELETE' })
  await erase(gateway, envelope)
  await expectHolders(gateway, envelope, [{ peer: READER, state: 'pending' }])
  expect(await comeBack(gateway, { name: 'new' })).toEqual([id])
})

test('each of many names is waited for', async () => {
  const gateway = await single()
  const names = range(70).map((index) => `name-${index}`)
  const sockets = await Promise.all(names.map((name) => gateway.socket(READER, `name=${name}&erasures=true`)))
  const [envelope] = await published(gateway)
  for (const socket of sockets) await socket.next('envelope')
  await erase(gateway, envelope)
  for (const socket of sockets.slice(1)) socket.send({ type: 'told', cursor: (await socket.next('erased')).cursor })
  await expectHolders(gateway, envelope, pending('name-0'))
})

test('a hub with a webhook and a subscription is told by both', async () => {
  const methods = []
  const webhook = await mockServer(({ method }, _, response) => {
    methods.push(method)
    response.writeHead(204).end()
  })
  const gateway = await single({ peers: hub(READER, 'DE', { webhook }) })
  const [envelope, id] = await published(gateway)
  await gateway.expectPeer(READER, { delivered: 1 })
  await gateway.receive(READER, 1, { name: 'archive', ...HEARS })
  await erase(gateway, envelope)
  await eventually(() => expect(methods).toEqual(['POST', 'DELETE']))
  await expectHolders(gateway, envelope, pending('archive'))
  expect(await comeBack(gateway, { name: 'archive' })).toEqual([id])
  await expectHolders(gateway, envelope, [{ peer: READER, state: 'told' }])
})

test('a name from release 0.1.0 is told of what was erased before it first came back', async () => {
  const { gateway, expected, start } = await oldStore()
  await start()
  const [name] = Object.keys(expected.names)
  const { envelope } = expected.feeds[READER].flat().find((frame) => frame.envelope?.meta)
  const [{ digest }] = (await erase(gateway, envelope)).erased
  const { shards } = await (await gateway.socket(READER, 'shard=0&after=now')).next('hello')
  const digestsTo = async (query) => {
    const sockets = await Promise.all(range(shards).map((shard) => gateway.socket(READER, `shard=${shard}&${query}`)))
    for (const socket of sockets) await socket.next('live')
    for (const socket of sockets) for (const { cursor } of socket.of('erased')) socket.send({ type: 'told', cursor })
    return sockets.flatMap((socket) => socket.of('erased').map((notice) => notice.digest))
  }
  expect(await digestsTo('name=new&after=now')).toEqual([digest])
  await gateway.expectPeer(READER, { erasures_pending: 0, erasures_unconfirmed: 0 })
  expect(await digestsTo(`name=${name}&after=now`)).toEqual([digest])
})
