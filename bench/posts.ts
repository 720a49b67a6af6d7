// A hub without a key publishes 1 KiB payloads, one in each request, over many connections.
import { randomBytes } from 'node:crypto'
import { sha256 } from '#primitives'
import { freePort } from './free-port.js'
import { compare, type Figure, rates } from './measure.js'
import { call, launch, READER, Rig, script, until } from './rig.js'
import { POLICY } from './work.js'

const PUBLISHER = 'globex.publisher'
const CONNECTIONS = 64
const BODY = randomBytes(1024)

/** Answers a second. Each connection sends its next request when the last has been answered. */
async function postRate(url: string, count: number): Promise<number> {
  let left = count
  const connection = async (): Promise<void> => {
    while (left-- > 0) await call(`${url}/v1/publish/trades.executed`, PUBLISHER, 'application/octet-stream', BODY)
  }
  const start = performance.now()
  await Promise.all(Array.from({ length: CONNECTIONS }, connection))
  return (count * 1000) / (performance.now() - start)
}

export async function posts(): Promise<Figure[]> {
  const rig = await Rig.receiver({
    peers: { [PUBLISHER]: { token_sha256: sha256(PUBLISHER), labels: [{ topics: ['>'], ...POLICY }] } },
    routes: [{ from: PUBLISHER, to: READER, topics: ['>'] }],
  })
  await rig.start()
  const port = await freePort()
  const bare = `http://127.0.0.1:${port}`
  launch([script('bare-server'), String(port)])
  await until(() => call(bare, ''))

  let posted = 0
  const gateway = (): Promise<number> => {
    posted += 6000
    return postRate(rig.url, 6000)
  }
  const result = await compare(gateway, () => postRate(bare, 20_000))
  const { backlog } = await rig.peer(READER)
  if (backlog !== posted) throw new Error(`${backlog} of ${posted} posts were queued.`)
  return [
    [
      'Single 1 KiB posts over 64 connections, against a bare node:http server',
      rates(result),
      'at least 0.2',
      result.ratio >= 0.2,
    ],
  ]
}
