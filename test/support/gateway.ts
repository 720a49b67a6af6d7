import { once } from 'node:events'
import { existsSync, mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { stringify } from 'smol-toml'
import { expect, inject, onTestFinished } from 'vitest'
import WebSocket from 'ws'
import { Folder } from '../../src/node/folder.js'
import { move } from '../../src/node/move.js'
import { TestClock } from './clock.js'
import { eventually, freePort, scratch } from './environment.js'
import { gatewayParty, hub, tokenOf } from './parties.js'
import { newDatabase, STORE_KEY } from './postgres.js'
import { RUNTIMES, THIS_RELEASE } from './runtimes.js'
import { advance } from './time.js'

export const ADMIN_TOKEN = 'the-admin-token'

/** A real gateway, with the calls that tests make of it. */
export class TestGateway {
  logs = []
  /** What the `node` runtime tells the time by. It lasts through restarts, and can be replaced before a start. */
  clock = new TestClock()
  /** The code that it runs from its next start, and that its clients run. */
  release = THIS_RELEASE
  storeKey = STORE_KEY
  adminToken = ADMIN_TOKEN

  /** `parties` are those whose cards it has, beside its own. */
  static async make(self, config = {}, parties = [], runtime = inject('runtime')) {
    const gateway = Object.assign(new TestGateway(), { self, config, parties, runtime, id: self.id })
    gateway.folder = new Folder(scratch())
    gateway.store = inject('store') === 'postgres' && runtime !== 'workerd' ? newDatabase() : undefined
    gateway.port = await freePort()
    gateway.url = `http://127.0.0.1:${gateway.port}`
    onTestFinished(async () => {
      await gateway.stop()
      expect(gateway.logs.filter(({ event }) => /fault|alarm-failed/.test(event))).toEqual([])
    })
    return gateway
  }

  static async start(...args) {
    return (await TestGateway.make(...args)).start()
  }

  write() {
    const { folder, self } = this
    for (const dir of [folder.keysDir, folder.secretsDir]) mkdirSync(dir, { recursive: true, mode: 0o700 })
    for (const { card } of [self, ...this.parties])
      writeFileSync(join(folder.keysDir, `${card.id}.json`), JSON.stringify(card))
    writeFileSync(join(folder.secretsDir, `${self.keyId}.pem`), self.pem())
    writeFileSync(folder.adminTokenFile, ADMIN_TOKEN)
    writeFileSync(folder.storeKeyFile, this.storeKey)
    writeFileSync(
      folder.configFile,
      stringify({
        id: self.id,
        listen: `127.0.0.1:${this.port}`,
        store: this.store,
        edge_residency: this.runtime === 'workerd' ? 'storage-only' : undefined,
        ...this.config,
      }),
    )
    return this
  }

  start() {
    return this.write().resume()
  }

  /** Starts from what is in the folder. On PostgreSQL, a store that a test has put into data/ is moved there. */
  async resume() {
    const { folder, store } = this
    if (store && existsSync(folder.storeFile(0)) && !existsSync(folder.movedFile))
      await move(
        folder,
        folder.config(),
        () => undefined,
        async () => undefined,
      )
    this.running = await RUNTIMES[this.runtime](this)
    return this
  }

  async stop(signal) {
    const { running } = this
    this.running = undefined
    return running?.stop(signal)
  }

  /** On Node this is a reload, and on Workers a deployment. */
  async change(edit) {
    edit(this.config)
    this.write()
    if (this.runtime !== 'workerd') return this.admin('reload', { method: 'POST' })
    await this.stop()
    await this.resume()
  }

  /** A party signs a JWT, and a name stands for that hub's token. */
  credential(who) {
    return typeof who === 'string' ? tokenOf(who) : (who.token ?? who.jwt(this.id))
  }

  async call(who, path, { headers, ...init } = {}) {
    advance(1)
    const authorization = who && { authorization: `Bearer ${this.credential(who)}` }
    // A kept connection would be stale after a restart.
    const response = await fetch(this.url + path, {
      ...init,
      headers: { connection: 'close', ...authorization, ...headers },
    })
    const text = await response.text()
    advance(1)
    const body = /[/+]json/.test(response.headers.get('content-type')) ? JSON.parse(text) : text
    return { status: response.status, headers: response.headers, body, result: body.results?.[0] }
  }

  /** An array goes as a batch, bytes as protobuf, and anything else as JSON. */
  post(who, what) {
    const json = (value) => (typeof value === 'string' ? value : JSON.stringify(value))
    const [type, body] = Array.isArray(what)
      ? ['x-ndjson', what.map(json).join('\n')]
      : what instanceof Uint8Array
        ? ['x-protobuf', what]
        : ['json', json(what)]
    return this.call(who, '/v1/envelopes', { method: 'POST', headers: { 'content-type': `application/${type}` }, body })
  }

  /** Posts in batches, and expects every envelope to be accepted. */
  async send(who, envelopes, batch = 1000) {
    for (let from = 0; from < envelopes.length; from += batch) {
      const { body } = await this.post(who, envelopes.slice(from, from + batch))
      expect(body.results?.find(({ status }) => status !== 'accepted') ?? body.code).toBeUndefined()
    }
  }

  async admin(path, init) {
    const { status, body } = await this.call({ token: this.adminToken }, `/admin/${path}`, init)
    if (status !== 200) throw new Error(JSON.stringify(body))
    return body
  }

  async peer(id) {
    return (await this.admin('status')).peers.find((peer) => peer.id === id)
  }

  expectPeer(id, status, timeout) {
    return eventually(async () => expect(await this.peer(id)).toMatchObject(status), timeout, 250)
  }

  async exportTo(query = '') {
    const file = join(scratch(), `${this.id}.jsonl`)
    writeFileSync(file, await this.admin(`ledger${query}`))
    return file
  }

  client(who, cards = [this.self, ...this.parties]) {
    const credential = typeof who === 'string' ? { token: tokenOf(who) } : { id: who.id, key: who.pem() }
    const { Client } = this.release.library
    return new Client({ url: this.url, gateway: this.id, cards: cards.map(({ card }) => card), ...credential })
  }

  /** The first `count` envelopes of a peer's feed, verified and acknowledged by the client. */
  async receive(who, count, options = {}) {
    const envelopes = []
    for await (const delivery of this.client(who).subscribe({ signal: AbortSignal.timeout(60_000), ...options })) {
      delivery.ack()
      if (envelopes.push(delivery.envelope) === count) break
    }
    expect(envelopes).toHaveLength(count)
    return envelopes
  }

  /** A raw socket, which keeps every frame. Without `who` it is not authenticated. */
  async socket(who, query = '', { acks = false } = {}) {
    const headers = who ? { authorization: `Bearer ${this.credential(who)}` } : {}
    const ws = new WebSocket(`${this.url.replace('http', 'ws')}/v1/subscribe?${query}`, { headers, closeTimeout: 100 })
    const socket = {
      ws,
      frames: [],
      closed: new Promise((resolve) => ws.once('close', resolve)),
      of: (type) => socket.frames.filter((frame) => frame.type === type),
      send: (frame) => ws.send(JSON.stringify(frame)),
      ack: ({ cursor }, more) => socket.send({ type: 'ack', cursor, ...more }),
      async next(type, count = 1) {
        await eventually(() => expect(socket.of(type).length).toBeGreaterThanOrEqual(count))
        return socket.of(type)[count - 1]
      },
    }
    ws.on('message', (data) => {
      const frame = JSON.parse(data)
      // A Worker sends these whenever its alarm falls.
      if (frame.type !== 'heartbeat') socket.frames.push(frame)
      if (acks && frame.type === 'envelope') socket.ack(frame)
    })
    onTestFinished(() => ws.terminate())
    await once(ws, 'open')
    ws.on('error', () => undefined)
    return socket
  }
}

export const route = (from, to, topics = ['>'], origins = undefined) => ({ from, to, topics, origins })
export const partner = ({ id, location }, settings) => ({ [id]: { location, clearance: 'restricted', ...settings } })

/** One gateway, with everything routed from acme.hub to acme.reader. */
export async function single(
  { peers, routes = [], ...config } = {},
  parties = [],
  runtime = undefined,
  release = THIS_RELEASE,
) {
  const hubs = { ...hub('acme.hub', 'DE'), ...hub('acme.reader', 'DE') }
  const settings = { peers: { ...hubs, ...peers }, routes: [route('acme.hub', 'acme.reader'), ...routes], ...config }
  const gateway = await TestGateway.make(gatewayParty('acme', 'EU'), settings, parties, runtime)
  return Object.assign(gateway, { release }).start()
}

/** Two gateways, with everything routed from acme.hub to globex.hub. Neither is started. */
export async function unstartedPair({ link = 'push', runtimes = [], acme: acmeConfig, globex: globexConfig } = {}) {
  const [a, b] = [gatewayParty('acme', 'EU'), gatewayParty('globex', 'EU')]
  const acme = await TestGateway.make(a, {}, [b], runtimes[0])
  const globex = await TestGateway.make(b, {}, [a], runtimes[1])
  acme.config = {
    peers: { ...hub('acme.hub', 'DE'), ...partner(b, link === 'push' && { push_to: globex.url }) },
    routes: [route('acme.hub', b.id)],
    ...acmeConfig,
  }
  globex.config = {
    peers: { ...hub('globex.hub', 'FR'), ...partner(a, link === 'pull' && { pull_from: acme.url }) },
    routes: [route(a.id, 'globex.hub')],
    ...globexConfig,
  }
  return { acme, globex }
}

export async function pair(options) {
  const gateways = await unstartedPair(options)
  await Promise.all(Object.values(gateways).map((gateway) => gateway.start()))
  return gateways
}
