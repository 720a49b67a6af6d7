// What release 0.2.0 stored opens whole. What is expected of it is what 0.2.0 itself answered from it.
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, inject, test } from 'vitest'
import { Client } from '../../src/node/index.js'
import { eventually, jsonLines, scratch, stampgate } from '../support/environment.js'
import { erase, expectHolders, traceOf } from '../support/erasure.js'
import { TestGateway } from '../support/gateway.js'
import { NATS_SERVER } from '../support/nats.js'
import {
  ageKeyOf,
  expectAliasesKept,
  expectSameCounts,
  expectSameLedger,
  expectSameTraces,
  GLOBEX,
  oldStore,
  readFeeds,
  unpack,
} from '../support/old-store.js'
import { textOf } from '../support/parties.js'
import { decoded, firstOf } from '../support/sealing.js'
import { loseFilesBeside, loseStore, witnessed } from '../support/witnessing.js'

const RELEASE = { release: '0.2.0' }
const ERASED = ['receipted-0', 'from-globex-0', 'both-0']

async function started() {
  const store = await oldStore(RELEASE)
  await store.start()
  return store
}

/** globex, upgraded too, on the SQLite store that 0.2.0 wrote for it. Not yet started. */
async function partnerOf({ gateway, partner, parties, who }) {
  const globex = await TestGateway.make(who(GLOBEX), partner.config, parties, 'node')
  globex.store = undefined
  unpack(partner, globex)
  globex.config.peers[gateway.id].push_to = gateway.url
  gateway.config.peers[GLOBEX].push_to = globex.url
  return globex
}

/** Reads and acknowledges a subscription's backlog. Returns the payloads, and the ids of the erasures that it was told of. */
async function catchUp(gateway, who, name) {
  const [texts, erased, stop] = [[], [], new AbortController()]
  const handlers = { onErased: ({ message_id }) => void erased.push(message_id), onLive: () => stop.abort() }
  for await (const { envelope } of gateway.client(who).subscribe({ name, ...handlers, signal: stop.signal }))
    texts.push(textOf(envelope))
  return { texts, erased }
}

test('status, traces, subscriptions and the ledger are as they were, and its exports and proofs verify', async () => {
  const { gateway, expected, faultsIn } = await started()
  await expectSameCounts(gateway, expected.status)
  await expectSameTraces(gateway, expected.traces)
  for (const [name, feeds] of Object.entries(expected.names))
    expect(await readFeeds(gateway, 'acme.reader', `name=${name}&erasures=true`), name).toEqual(feeds)
  const ledger = await expectSameLedger(gateway, expected.ledger)
  const restores = (text) => jsonLines(text).filter(({ type }) => type === 'restored')
  expect(restores(ledger)).toEqual(restores(expected.ledger))

  const proofs = Object.values(expected.traces).flatMap(([trace]) => trace.destinations.flatMap((to) => to.proof ?? []))
  expect(proofs.filter(({ receipt }) => receipt?.by === GLOBEX)).toHaveLength(8)
  for (const own of [expected.ledger, ledger])
    expect(await faultsIn(expected.archive, own, expected.partnerLedger, proofs)).toEqual([])
})

test('its subscriptions are waited for after an erasure, and count against the limit of names', async () => {
  const { gateway, expected, sent } = await started()
  const names = Object.keys(expected.names)
  await erase(gateway, sent['both-1'])
  const { holders } = (await traceOf(gateway, sent['both-1'])).erasure
  expect(holders.find(({ peer }) => peer === 'acme.reader').subscriptions).toEqual(expect.arrayContaining(names))
  await gateway.change((config) =>
    Object.assign(config, { limits: { ...config.limits, subscription_names: names.length } }),
  )
  await expect(gateway.socket('acme.reader', 'shard=0&name=another')).rejects.toThrow(/429/)
})

test('queues drain, pending erasures are confirmed, and the partners cosign the trees that they knew', async () => {
  const store = await oldStore(RELEASE)
  const { gateway, expected, faultsIn, sent, lost, webhook, who, parties } = store
  const globex = await partnerOf(store)
  webhook.status = 200
  await Promise.all([store.start(), store.start(globex)])

  await gateway.expectPeer(GLOBEX, { backlog: 0, erasures_pending: 0 })
  expect((await catchUp(globex, 'globex.hub')).texts.sort()).toEqual(
    Object.keys(sent)
      .filter((id) => /^(both|receipted|waiting)/.test(id) && !ERASED.includes(id))
      .sort(),
  )
  for (const [name, feeds] of Object.entries(expected.names)) {
    const { texts, erased } = await catchUp(gateway, 'acme.reader', name)
    const envelopes = feeds.flat().flatMap(({ envelope }) => envelope ?? [])
    expect([texts.sort(), erased.sort()], name).toEqual([envelopes.map(textOf).sort(), ['both-0', 'from-globex-0']])
  }
  await expectHolders(gateway, sent['both-0'], [
    { peer: 'acme.reader', state: 'told' },
    { peer: GLOBEX, state: 'confirmed' },
  ])
  expect(await gateway.admin('redrive', { method: 'POST' })).toEqual({ redriven: 2 })
  await eventually(() => expect(webhook.received.map(textOf).sort()).toEqual(['parked-0', 'parked-1']))

  const { id, pem } = who('acme.risk')
  const cards = parties.map(({ card }) => card)
  const risk = new Client({ url: gateway.url, gateway: gateway.id, cards, id, key: pem(), ageKey: ageKeyOf(id) })
  expect(decoded((await firstOf(risk)).payload)).toBe('sealed')
  expect((await gateway.post('acme.hub', sent['pruned-0'])).result.status).toBe('duplicate')
  // The Worker's store was never restored.
  if (lost) expect((await gateway.post(who(GLOBEX), lost)).result.code).toBe('erased')

  await witnessed(gateway, globex)
  await witnessed(globex, gateway)
  const ledgers = [await gateway.admin('ledger'), await globex.admin('ledger')]
  const breaks = (texts) => jsonLines(texts.join('')).filter(({ type }) => type === 'restored' || type === 'diverged')
  expect(breaks(ledgers)).toEqual(breaks([expected.ledger, expected.partnerLedger]))
  expect(await faultsIn(expected.archive, ...ledgers)).toEqual([])
})

test.skipIf(inject('runtime') !== 'node' || !NATS_SERVER)(
  'a reply finds the ids that left a bus before the upgrade',
  () => expectAliasesKept(RELEASE),
)

describe.runIf(inject('store') === 'node')('its backup, which is older than three erasures,', () => {
  async function restored(keepsJournal) {
    const store = await oldStore(RELEASE)
    const { gateway, backup } = store
    const file = join(scratch(), 'acme.backup')
    writeFileSync(file, backup, 'latin1')
    if (!keepsJournal) {
      await loseStore(gateway)
      loseFilesBeside(gateway)
    }
    expect(await stampgate(gateway.folder.dir, 'restore', file, '--yes')).toMatchObject({ code: 0 })
    return store
  }

  test('is restored, and the journal erases them again', async () => {
    const { gateway, expected, faultsIn, sent, start } = await restored(true)
    await start()
    for (const id of ERASED) expect((await traceOf(gateway, sent[id])).erased_at, id).toBeDefined()
    await gateway.admin('redrive', { method: 'POST' })
    const kept = expected.names.behind.flat().flatMap(({ envelope }) => envelope ?? [])
    expect((await catchUp(gateway, 'acme.reader', 'behind')).texts.sort()).toEqual(kept.map(textOf).sort())
    expect(await faultsIn(expected.archive, await gateway.admin('ledger'), expected.partnerLedger)).toEqual([])
  })

  test('is restored without the journal, and the partner tells what it knew under 0.2.0', async () => {
    const store = await restored(false)
    const { gateway, sent } = store
    const globex = await partnerOf(store)
    await Promise.all([store.start(), store.start(globex)])
    await gateway.expectPeer('acme.reader', { parked: 0 })
    for (const id of ['receipted-0', 'from-globex-0'])
      await eventually(async () => expect((await traceOf(gateway, sent[id])).erased_at, id).toBeDefined())
    expect((await catchUp(gateway, 'acme.reader', 'behind')).texts).not.toContain('from-globex-0')
  })
})
