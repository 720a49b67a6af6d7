// Real gateways in processes of their own, on loopback, and the light clients that load them.

import { type ChildProcess, spawn } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { Agent, request } from 'node:http'
import { connect } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { stringify } from 'smol-toml'
import WebSocket from 'ws'
import { sha256 } from '#primitives'
import { signJwt } from '../dist/chain/jwt.js'
import { freePort } from './free-port.js'
import { peakMegabytesIn } from './measure.js'
import { ACME, CARDS, GLOBEX, HUB, type Party } from './work.js'

const agent = new Agent({ keepAlive: true, maxSockets: 256 })
const STORE_KEY = randomBytes(32).toString('base64')
const children = new Set<ChildProcess>()
const ROOT = mkdtempSync(join(tmpdir(), 'stampgate-bench-'))

interface PeerStatus {
  id: string
  delivered: number
  backlog: number
  expired_undelivered: number
  sockets: number
  stored_bytes: number
  files?: object
}

export const ADMIN = 'admin-token'
export const READER = 'globex.hub'
/** A hub without a key, which fills a store faster than signing can. */
export const FILLER = 'globex.filler'

export function bin(name: string): string {
  return fileURLToPath(new URL(`../dist/cli/${name}.js`, import.meta.url))
}

export function script(name: string): string {
  return fileURLToPath(new URL(`${name}.js`, import.meta.url))
}

export function scratch(): string {
  return mkdtempSync(join(ROOT, 'run-'))
}

export function launch(args: string[], program: string = process.execPath): ChildProcess {
  const child = spawn(program, args, { stdio: ['ignore', 'ignore', 'inherit'] })
  children.add(child.on('exit', () => children.delete(child)))
  return child
}

async function stop(child: ChildProcess): Promise<void> {
  if (children.has(child) && child.kill()) await once(child, 'exit')
}

/** A folder that outlasts `clear`, for what one part leaves to another. */
export const KEPT = join(ROOT, 'kept')
mkdirSync(KEPT)

/** Ends every process, and removes what they wrote. */
export async function clear(): Promise<void> {
  await Promise.all([...children].map(stop))
  agent.destroy()
  for (const name of readdirSync(ROOT)) if (name.startsWith('run-')) rmSync(join(ROOT, name), { recursive: true })
}

process.on('exit', () => {
  for (const child of children) child.kill()
  rmSync(ROOT, { recursive: true, force: true })
})

export async function until(holds: () => unknown, everyMs = 20): Promise<void> {
  const deadline = Date.now() + 300_000
  while (!(await Promise.resolve(holds()).catch(() => false))) {
    if (Date.now() > deadline) throw new Error('Gave up waiting.')
    await sleep(everyMs)
  }
}

/** Resolves with the body of a 200. */
export function call(url: string, token: string, type?: string, body?: Buffer | string): Promise<Buffer> {
  const headers = { authorization: `Bearer ${token}`, ...(type && { 'content-type': type }) }
  return new Promise((resolve, reject) => {
    request(url, { method: type ? 'POST' : 'GET', headers, agent }, (response) => {
      const chunks: Buffer[] = []
      response.on('data', (chunk: Buffer) => chunks.push(chunk))
      response.on('end', () =>
        response.statusCode === 200 ? resolve(Buffer.concat(chunks)) : reject(new Error(String(Buffer.concat(chunks)))),
      )
    })
      .on('error', reject)
      .end(body)
  })
}

/** The URL of two proxies in a row that only pass a POST on to `url`, and its answer back. */
export async function bareProxies(url: string): Promise<string> {
  let next = url
  for (const _ of [1, 2]) {
    const port = await freePort()
    launch([script('bare-proxy'), String(port), next])
    next = `http://127.0.0.1:${port}`
    await until(() => call(`${next}/healthz`, ''))
  }
  return next
}

/** A port that leads to `target`, with `ms` added each way. */
export async function delayed(target: number, ms: number): Promise<number> {
  const port = await freePort()
  launch([script('delay'), ...[port, target, ms].map(String)])
  await until(async () => {
    const socket = connect(port, '127.0.0.1')
    return once(socket, 'connect').finally(() => socket.destroy())
  })
  return port
}

export interface Route {
  from: string
  to: string
  topics: string[]
  calls?: boolean
}

export interface Settings {
  peers?: Record<string, object>
  routes?: Route[]
  retention?: string
  store?: string
  edge_residency?: string
  limits?: object
  federation?: object
}

/** What a folder needs before it runs on a Worker. */
export const ON_WORKER: Settings = { edge_residency: 'storage-only' }

function everything(from: string, to: string): Route {
  return { from, to, topics: ['>'] }
}

export class Rig {
  readonly dir = scratch()
  readonly url: string
  child?: ChildProcess
  program = bin('stampgate')

  private constructor(
    readonly self: Party,
    readonly port: number,
    { peers = {}, ...settings }: Settings,
  ) {
    this.url = `http://127.0.0.1:${port}`
    for (const folder of ['keys', 'secrets']) mkdirSync(join(this.dir, folder))
    writeFileSync(join(this.dir, 'keys/cards.json'), JSON.stringify(CARDS))
    writeFileSync(join(this.dir, 'secrets/key.pem'), self.pem())
    writeFileSync(join(this.dir, 'secrets/admin.token'), ADMIN)
    writeFileSync(join(this.dir, 'secrets/store.key'), STORE_KEY)
    const config = {
      id: self.id,
      listen: `127.0.0.1:${port}`,
      peers: Object.fromEntries(
        Object.entries(peers).map(([id, more]) => [id, { location: 'EU', clearance: 'internal', ...more }]),
      ),
      ...settings,
    }
    writeFileSync(join(this.dir, 'stampgate.toml'), stringify(config))
  }

  /** Takes envelopes from acme's gateway, for a subscriber. */
  static async receiver(more: Settings = {}): Promise<Rig> {
    const peers = {
      [ACME.id]: {},
      [READER]: { token_sha256: sha256(READER) },
      [FILLER]: { token_sha256: sha256(FILLER) },
      ...more.peers,
    }
    const routes = [...(more.routes ?? []), everything(ACME.id, READER), everything(FILLER, READER)]
    return new Rig(GLOBEX, await freePort(), { ...more, peers, routes })
  }

  /** Takes envelopes from acme's hub, and pushes them to `url`. */
  static async sender(url: string, more: Settings = {}, port?: number): Promise<Rig> {
    const peers = { [HUB.id]: {}, [GLOBEX.id]: { push_to: url }, ...more.peers }
    const routes = [...(more.routes ?? []), everything(HUB.id, GLOBEX.id)]
    return new Rig(ACME, port ?? (await freePort()), { limits: more.limits, peers, routes })
  }

  async start(command: string[] = ['serve'], nodeFlags: string[] = []): Promise<this> {
    this.child = launch([
      ...(process.env.BENCH_NODE_FLAGS?.split(' ') ?? []),
      ...nodeFlags,
      this.program,
      '--dir',
      this.dir,
      ...command,
    ])
    await until(() => call(`${this.url}/healthz`, ''))
    return this
  }

  async stop(): Promise<void> {
    if (this.child) await stop(this.child)
  }

  /** Keeps two batches in flight, one at each of `targets`, and throws if any envelope is not accepted. */
  async post(from: Party | string, bodies: Iterable<Buffer>, targets: Rig[] = [this, this]): Promise<void> {
    const queue = bodies[Symbol.iterator]()
    const lane = async ({ url }: Rig): Promise<void> => {
      for (let next = queue.next(); !next.done; next = queue.next()) {
        const answer = await call(
          `${url}/v1/envelopes`,
          typeof from === 'string' ? from : signJwt(from, this.self.id),
          'application/x-ndjson',
          next.value,
        )
        if (answer.includes('"refused"') || answer.includes('"duplicate"'))
          throw new Error(String(answer.subarray(0, 500)))
      }
    }
    await Promise.all(targets.map(lane))
  }

  async peer(id: string): Promise<PeerStatus> {
    const { peers } = JSON.parse(String(await call(`${this.url}/admin/status`, ADMIN))) as { peers: PeerStatus[] }
    return peers.find((peer) => peer.id === id) as PeerStatus
  }

  /** A subscriber that acknowledges what it has at most every 10 ms, as the client does. */
  async subscribe(onEnvelope: (frame: Buffer) => void): Promise<WebSocket> {
    const ws = new WebSocket(`${this.url.replace('http', 'ws')}/v1/subscribe?after=now`, {
      headers: { authorization: `Bearer ${READER}` },
    })
    let latest: Buffer | undefined
    const ack = (): void => {
      ws.send(JSON.stringify({ type: 'ack', cursor: /"cursor":"([^"]+)/.exec(String(latest?.subarray(0, 100)))?.[1] }))
      latest = undefined
    }
    ws.on('message', (frame: Buffer) => {
      if (frame.toString('latin1', 0, 18) !== '{"type":"envelope"') return
      if (!latest) setTimeout(ack, 10)
      latest = frame
      onEnvelope(frame)
    })
    await once(ws, 'message')
    return ws
  }

  /** Posts `count` envelopes, and waits until a subscriber's acknowledgement of the last has been committed. */
  async deliver(from: Party | string, bodies: Iterable<Buffer>, count: number): Promise<void> {
    const { delivered } = await this.peer(READER)
    const ws = await this.subscribe(() => undefined)
    await this.post(from, bodies)
    await until(async () => (await this.peer(READER)).delivered === delivered + count, 50)
    ws.close()
  }

  /** The processor time of all the process's threads, which Linux counts in hundredths of a second. */
  cpuSeconds(): number {
    const fields = readFileSync(`/proc/${this.child?.pid}/stat`, 'utf8').split(') ')[1]?.split(' ') ?? []
    return (Number(fields[11]) + Number(fields[12])) / 100
  }

  /** The size of every file in data/. */
  diskBytes(): number {
    const data = join(this.dir, 'data')
    return readdirSync(data).reduce((sum, file) => sum + statSync(join(data, file)).size, 0)
  }

  peakMegabytes(): number {
    return peakMegabytesIn(readFileSync(`/proc/${this.child?.pid}/status`, 'utf8'))
  }
}
