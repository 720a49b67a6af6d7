// A store that release 0.1.0 wrote opens whole. What is expected of it is what 0.1.0 itself answered from it.

import { describe, expect, inject, test } from 'vitest'
import { readCheckpoint } from '../../src/evidence/checkpoint.js'
import { grow, rootOf } from '../../src/evidence/merkle.js'
import { createEnvelope, stamp } from '../../src/index.js'
import { formsOfHash, formsOfText, foundInStore } from '../support/data-folder.js'
import { eventually, jsonLines } from '../support/environment.js'
import { partner, route, TestGateway } from '../support/gateway.js'
import { NATS_SERVER } from '../support/nats.js'
import {
  expectAliasesKept,
  expectSameCounts,
  expectSameLedger,
  expectSameTraces,
  GLOBEX,
  oldStore,
  readFeed,
  readFeeds,
} from '../support/old-store.js'
import { hub } from '../support/parties.js'

const POST = { method: 'POST' }
const idOf = (envelope) => envelope.id ?? envelope.meta.message_id
const envelopesIn = (frames) => frames.filter(({ type }) => type === 'envelope')

async function started(options) {
  const store = await oldStore(options)
  await store.start()
  return store
}

test('status, traces, proofs and the ledger are as they were, also after a second start', async () => {
  const { gateway, expected, faultsIn, start } = await started()
  const expectSame = async () => {
    await expectSameCounts(gateway, expected.status)
    await expectSameTraces(gateway, expected.traces)
    return expectSameLedger(gateway, expected.ledger)
  }
  await expectSame()
  await gateway.stop()
  await start()
  const ledger = await expectSame()
  expect(await faultsIn(expected.archive, ledger, expected.partnerLedger)).toEqual([])
  const [{ destinations }] = (await gateway.admin('trace?message_id=receipted-0')).traces
  expect(destinations[0].proof.receipt.by).toBe(GLOBEX)
  expect(await faultsIn([destinations[0].proof])).toEqual([])
})

test('an export by 0.1.0 prunes the ledger, and the queues stay', async () => {
  const { gateway, expected, faultsIn } = await started()
  for (const head of jsonLines(expected.ledger).filter(({ type }) => type === 'head'))
    expect(await gateway.admin('prune', { ...POST, body: JSON.stringify(head) })).toEqual({
      pruned: head.last_seq - head.first_seq + 1,
    })
  expect(await readFeeds(gateway, 'acme.mover')).toEqual(expected.feeds['acme.mover'])
  expect(await faultsIn(expected.archive, expected.ledger, await gateway.admin('ledger'))).toEqual([])
})

test('feeds, names and cursors give what they gave, and new envelopes follow', async () => {
  const { gateway, expected, policy } = await started()
  for (const [peer, feeds] of Object.entries(expected.feeds))
    expect(await readFeeds(gateway, peer), peer).toEqual(feeds)
  for (const [name, feeds] of Object.entries(expected.names))
    expect(await readFeeds(gateway, 'acme.reader', `name=${name}`), name).toEqual(feeds)
  for (const [shard, frames] of expected.feeds['acme.reader'].entries())
    for (const frame of envelopesIn(frames))
      expect(await readFeed(gateway, 'acme.reader', shard, `after=${frame.cursor}`)).toEqual(
        frames.slice(frames.indexOf(frame) + 1),
      )

  const fresh = createEnvelope({ topic: 'late.t0', payload: 'new', sovereignty: policy })
  await gateway.send('acme.hub', [fresh])
  const feeds = await readFeeds(gateway, 'acme.late')
  expect(feeds.flatMap((frames, shard) => frames.slice(expected.feeds['acme.late'][shard].length))).toMatchObject([
    { envelope: { meta: fresh.meta } },
  ])
})

test('repeats are duplicates, other content is a conflict, and parents still bind their derivatives', async () => {
  const { gateway, expected, sent, mark, policy, who } = await started()
  // An expired envelope is known for only seven days.
  const admitted = sent.filter(({ id, status }) => status !== 'refused' && !id.startsWith('expired'))
  for (const from of new Set(admitted.map((each) => each.from))) {
    const own = admitted.filter((each) => each.from === from)
    const { body } = await gateway.post(
      who(from),
      own.map(({ envelope }) => envelope),
    )
    expect(body.results, from).toMatchObject(own.map(({ digest }) => ({ status: 'duplicate', digest })))
  }
  const publish = (body) =>
    gateway.call('acme.hub', `/v1/publish/reader.t3?${new URLSearchParams(policy)}`, {
      ...POST,
      headers: { 'idempotency-key': 'keyed', 'content-type': 'text/plain' },
      body,
    })
  expect((await publish(mark)).result).toMatchObject({ status: 'duplicate', digest: expected.traces.keyed[0].digest })
  expect((await publish('other')).result.code).toBe('id-conflict')

  const desk = who('acme.desk')
  const draft = (message_id, topic, sovereignty = policy) =>
    createEnvelope({ topic, payload: 'other', sovereignty, meta: { message_id } })
  const outcome = async (from, envelope) => {
    const { result } = await gateway.post(from, from === desk ? stamp(envelope, desk, gateway.self) : envelope)
    return result.code ?? result.status
  }
  expect(await outcome('acme.hub', draft('both-0', 'both.t0'))).toBe('id-conflict')
  expect(await outcome('acme.hub', draft('queued-pruned-0', 'late.t0'))).toBe('id-conflict')
  expect(await outcome(desk, draft('parent', 'reader.t0'))).toBe('id-conflict')

  const child = (parent, classification) => ({
    ...draft(undefined, 'reader.t1', { ...policy, classification, ttl_seconds: 60 }),
    derived_from: sent.find(({ id }) => id === parent).digest,
  })
  for (const [parent, looser, same] of [
    ['parent', 'internal', 'confidential'],
    ['refused', 'confidential', 'restricted'],
    ['erased-pruned-0', 'public', 'internal'],
  ])
    expect([await outcome(desk, child(parent, looser)), await outcome(desk, child(parent, same))], parent).toEqual([
      'policy-loosened',
      'accepted',
    ])
  for (const peer of ['acme.late', 'acme.mover']) expect(await readFeeds(gateway, peer)).toEqual(expected.feeds[peer])
})

describe.skipIf(inject('runtime') !== 'node' || !NATS_SERVER)('on a bus', () => {
  test('a reply finds the ids that left it before the upgrade', () => expectAliasesKept())
})

test('every queue is delivered in order, and the content is then erased without a trace', async () => {
  const { gateway, expected, faultsIn, parties, sent, mark, webhook, who, start } = await oldStore()
  const content = formsOfText(mark)
  expect(foundInStore(gateway, content)).toEqual(content)
  const globex = await TestGateway.start(
    who(GLOBEX),
    {
      peers: { ...partner(gateway.self, { gateway: true }), ...hub('globex.hub', 'FR') },
      routes: [route(gateway.id, 'globex.hub')],
    },
    parties,
    'node',
  )
  gateway.config.peers[GLOBEX].push_to = globex.url
  webhook.status = 200
  await start()

  await gateway.expectPeer('acme.erp', { backlog: 0, parked: 2 })
  const topicOf = (id) => sent.find((each) => each.id === id).envelope.meta.topic
  expect(webhook.received.map(idOf).toSorted()).toEqual(expected.webhookQueue.toSorted())
  expect(webhook.received.map(idOf).filter((id) => topicOf(id) === 'erp.t0')).toEqual(expected.webhookQueue)
  // This globex has a new store, so it is also sent again what it had signed for.
  const atGlobex = (await globex.receive('globex.hub', 6)).map(idOf)
  const those = (name) => atGlobex.filter((id) => id.startsWith(name))
  expect(those('mendable')).toEqual(['mendable-0', 'mendable-1'])
  expect(those('receipted')).toEqual(['receipted-0', 'receipted-1', 'receipted-2', 'receipted-3'])

  await gateway.change((config) => Object.assign(config.peers['acme.mover'], { clearance: 'restricted' }))
  expect(await gateway.admin('redrive', POST)).toEqual({ redriven: 3 })
  for (const [peer, feeds] of Object.entries(expected.feeds)) {
    const ids = envelopesIn((await readFeeds(gateway, peer, '', { acks: true })).flat()).map(({ envelope }) =>
      idOf(envelope),
    )
    expect(ids.filter((id) => id !== 'barred')).toEqual(envelopesIn(feeds.flat()).map(({ envelope }) => idOf(envelope)))
    expect(ids.includes('barred')).toBe(peer === 'acme.mover')
  }
  for (const { id } of expected.status.peers) await gateway.expectPeer(id, { backlog: 0, parked: 0 })
  for (const { meta, payload } of webhook.received)
    expect(payload).toBe(sent.find(({ id }) => id === meta.message_id).envelope.payload)

  await gateway.change((config) => Object.assign(config, { retention: '0s' }))
  await eventually(async () => {
    for (const id of ['large', 'barred', 'two-paths', 'waiting-1', 'mendable-1', 'queued-pruned-3'])
      expect((await gateway.admin(`trace?message_id=${id}`)).traces[0].erased_at, id).toBeDefined()
    expect((await gateway.admin('status')).peers.filter(({ stored_bytes }) => stored_bytes !== 0)).toEqual([])
  })
  expect(await faultsIn(expected.archive, await gateway.admin('ledger'))).toEqual([])
  if (gateway.runtime === 'workerd') await gateway.stop()
  await eventually(() => expect(foundInStore(gateway, content)).toEqual([]))
  await eventually(() => expect(foundInStore(gateway, expected.fingerprints.held.flatMap(formsOfHash))).toEqual([]))
})

test('the ledger gains a tree, from the first entry that it still holds', async () => {
  const { gateway } = await started()
  const lines = jsonLines(await gateway.admin('ledger'))
  const starts = lines.flatMap(({ type }, index) => (type === 'export' ? index : []))
  for (const start of starts) {
    const { first_seq, checkpoint } = lines[start]
    const entries = lines.slice(
      start + 1,
      lines.findIndex(({ type }, index) => type === 'head' && index > start),
    )
    const tree = { size: 0, frontier: [] }
    for (const { hash } of entries) grow(tree, hash)
    expect(readCheckpoint(checkpoint)).toMatchObject({
      first: first_seq,
      size: entries.length,
      root: rootOf(tree.frontier),
    })
  }
  expect(starts.some((start) => lines[start].first_seq > 1)).toBe(true)
})
