// The stores that releases 0.1.0 and 0.2.0 wrote, from test/fixtures.
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { brotliDecompressSync } from 'node:zlib'
import { bech32 } from '@scure/base'
import { expect, inject } from 'vitest'
import { signJwt } from '../../src/chain/jwt.js'
import { createEnvelope, decodeProtobuf, generateKey } from '../../src/index.js'
import { seedOf } from '../fixtures/release-0.1.0/seeds.js'
import { audit } from './audit.js'
import { eventually, jsonLines, mockServer, ROOT, range } from './environment.js'
import { ADMIN_TOKEN, TestGateway } from './gateway.js'
import { broker, clientOf } from './nats.js'
import { postgresTool } from './postgres.js'

export const GLOBEX = 'globex.gateway'

export const SEEDED_STORE_KEY = seedOf('the store key').toString('base64')

export const ageKeyOf = (id) => bech32.encodeFromBytes('AGE-SECRET-KEY-', seedOf(`${id} age`)).toUpperCase()

export function partyOf({ label, ...party }) {
  const signer = { ...generateKey(seedOf(label)), ...party }
  return { ...signer, jwt: (audience) => signJwt(signer, audience) }
}

/** Puts a fixture's store and journal in a gateway's folder, or in its database. */
export function unpack({ files, journal, dump }, { folder, store }) {
  for (const [path, bytes] of Object.entries(files)) {
    const file = join(folder.dataDir, path)
    mkdirSync(dirname(file), { recursive: true, mode: 0o700 })
    writeFileSync(file, bytes, 'latin1')
  }
  if (journal) writeFileSync(folder.journalFile, journal)
  const statements = dump?.replaceAll('THE_SCHEMA', new URL(store).searchParams.get('schema'))
  if (statements) postgresTool('psql', store, ['-1q', '-v', 'ON_ERROR_STOP=1'], statements)
}

/**
 * A gateway with the old store in its folder, not yet started. Its webhook answers `webhook.status` and keeps what it
 * accepts, its partner is away, and its bus is the broker at `bus` if there is one.
 */
export async function oldStore({ runtime = inject('runtime'), release = '0.1.0', bus } = {}) {
  // 0.1.0 did not run on PostgreSQL, so there the gateway moves its SQLite store.
  const name = runtime === 'workerd' ? 'workerd' : release === '0.1.0' ? 'node' : inject('store')
  const fixture = JSON.parse(
    brotliDecompressSync(readFileSync(join(ROOT, `test/fixtures/release-${release}/${name}.json.br`))),
  )
  const parties = fixture.parties.map(partyOf)
  const { config } = fixture
  const webhook = { status: 503, received: [] }
  config.peers['acme.erp'].webhook = await mockServer((_, body, response) => {
    if (webhook.status === 200) webhook.received.push(JSON.parse(body))
    response.writeHead(webhook.status).end()
  })
  config.peers[GLOBEX].push_to = await mockServer((_request, _body, response) => response.writeHead(503).end())
  if (bus) config.peers['acme.bus'].nats.servers = [bus]
  else delete config.peers['acme.bus']?.nats

  const gateway = await TestGateway.make(parties[0], config, parties.slice(1), runtime)
  if (release !== '0.1.0') gateway.storeKey = SEEDED_STORE_KEY
  unpack(fixture, gateway)
  return {
    ...fixture,
    parties,
    gateway: gateway.write(),
    webhook,
    /** The faults that an audit finds in these texts. The cards omit the revocation, or every stamp by that key would fail. */
    async faultsIn(...texts) {
      const cards = parties.map(({ card }) => ({ ...card, keys: card.keys.map(({ revoked_at, ...key }) => key) }))
      return (
        await audit(
          cards.map((card) => ({ card })),
          ...texts,
        )
      ).faults
    },
    /** A party, or the name of a hub that has only a token. */
    who: (id) => parties.find((party) => party.id === id) ?? id,
    /** A gateway that finds its store long unwritten waits to be told that the clock is right. */
    async start(which = gateway) {
      await which.start()
      await which.call({ token: ADMIN_TOKEN }, '/admin/clock/confirm', { method: 'POST' })
    },
  }
}

/** The envelopes and gaps of each shard's feed, up to its end. With `acks` they are acknowledged. */
export function readFeeds(gateway, who, query = '', options = {}) {
  return Promise.all(range(gateway.config.shards).map((shard) => readFeed(gateway, who, shard, query, options)))
}

export async function readFeed(gateway, who, shard, query, options) {
  const socket = await gateway.socket(who, `shard=${shard}&${query}`, options)
  await socket.next('live')
  return socket.frames.filter(({ type }) => type === 'envelope' || type === 'gap')
}

/** The entries of an export as their lines, in a list for each shard. */
export function entryLines(text) {
  const shards = []
  for (const line of text.split('\n').filter(Boolean)) {
    const { type } = JSON.parse(line)
    if (type === 'export') shards.push([])
    else if (type !== 'head') shards.at(-1).push(line)
  }
  return shards
}

/** What the old release exported is still the start of each shard's ledger, byte for byte. Returns the export of today. */
export async function expectSameLedger(gateway, before) {
  const now = await gateway.admin('ledger')
  const old = entryLines(before)
  expect(entryLines(now).map((lines, shard) => lines.slice(0, old[shard].length))).toEqual(old)
  const openings = (text) =>
    jsonLines(text).flatMap(({ type, first_seq, prev, terms }) =>
      type === 'export' ? [{ first_seq, prev, terms }] : [],
    )
  expect(openings(now)).toEqual(openings(before))
  return now
}

/** A link retries the `mendable` envelopes, so they alternate between parked and queued. Their states are not compared. */
export async function expectSameTraces(gateway, traces) {
  for (const [id, before] of Object.entries(traces)) {
    const steady = (trace) =>
      id.startsWith('mendable')
        ? { ...trace, destinations: trace.destinations.map(({ peer, proof }) => ({ peer, proof })) }
        : trace
    // A proof is written in today's version, with the same members.
    const expected = JSON.parse(JSON.stringify(before.map(steady)).replaceAll('"version":1', '"version":2'))
    expect((await gateway.admin(`trace?message_id=${id}`)).traces, id).toMatchObject(expected)
  }
}

export function expectSameCounts(gateway, status) {
  const counts = ({ decisions, peers }) => ({
    decisions,
    peers: peers.map(({ id, backlog, parked, delivered, expired_undelivered, dropped }) => ({
      id,
      ...(id === GLOBEX ? { waiting: backlog + parked } : { backlog, parked }),
      delivered,
      expired_undelivered,
      dropped,
    })),
  })
  return eventually(async () => expect(counts(await gateway.admin('status'))).toEqual(counts(status)), 5000)
}

/** A reply that names an old event by its aliases reaches the bus with the event's own ids. */
export async function expectAliasesKept(options) {
  const server = await broker()
  const heard = await (await clientOf(server)).hear('federated.>')
  const { gateway, expected, policy, start } = await oldStore({ ...options, bus: server.url })
  await start()
  await gateway.expectPeer('acme.bus', { links: [{ state: 'up' }] })
  const meta = { correlation_id: expected.aliases['conversation-17'], causation_id: expected.aliases['from-bus'] }
  await gateway.send('acme.hub', [
    createEnvelope({ topic: 'platform.book.event.order-updated', meta, sovereignty: policy }),
  ])
  await eventually(() => expect(heard).toHaveLength(1))
  expect(decodeProtobuf(heard[0].data).meta).toMatchObject({
    correlation_id: 'conversation-17',
    causation_id: 'from-bus',
  })
}
