// The Worker's memory under its worst load: sockets that have stopped reading, and the largest batches all at once.
import { execFileSync } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { parseEnv } from 'node:util'
import { buildSync } from 'esbuild'
import { Miniflare } from 'miniflare'
import WebSocket from 'ws'
import { type Figure, whole } from './measure.js'
import { bin, FILLER, freePort, Rig, until } from './rig.js'
import { batches, plain } from './work.js'

const [STALLED, CALLERS] = [200, 4]

export async function workerMemory(): Promise<Figure[]> {
  const rig = await Rig.receiver()
  execFileSync(process.execPath, [bin('stampgate'), '--dir', rig.dir, 'worker', 'build'])
  const built = buildSync({
    entryPoints: [join(rig.dir, 'worker/index.js')],
    bundle: true,
    format: 'esm',
    conditions: ['workerd'],
    external: ['node:*', 'cloudflare:*'],
    write: false,
  })
  const inspectorPort = await freePort()
  const worker = new Miniflare({
    cf: false,
    host: '127.0.0.1',
    port: rig.port,
    inspectorPort,
    handleStructuredLogs: () => undefined,
    modules: [{ type: 'ESModule', path: 'index.js', contents: built.outputFiles[0]?.text }],
    compatibilityDate: '2026-04-26',
    compatibilityFlags: ['nodejs_compat'],
    bindings: {
      ...(parseEnv(readFileSync(join(rig.dir, 'secrets/worker.env'), 'utf8')) as Record<string, string>),
      STAMPGATE_LOCAL: 'true',
    },
    durableObjects: { SHARDS: { className: 'Shard', useSQLite: true } },
    durableObjectsPersist: join(rig.dir, 'data'),
  })
  await worker.ready
  const [target] = (await (await fetch(`http://127.0.0.1:${inspectorPort}/json`)).json()) as {
    webSocketDebuggerUrl: string
  }[]
  const inspector = new WebSocket(target?.webSocketDebuggerUrl ?? '')
  await once(inspector, 'open')

  // Local workerd has no limit to make it collect, so each sample asks it to first.
  let id = 0
  const ask = (method: string): Promise<Record<string, number>> =>
    new Promise((resolve) => {
      const mine = ++id
      const hear = (data: Buffer): void => {
        const answer = JSON.parse(String(data)) as { id?: number; result: Record<string, number> }
        if (answer.id === mine) resolve(answer.result)
        if (answer.id === mine) inspector.off('message', hear)
      }
      inspector.on('message', hear).send(JSON.stringify({ id: mine, method }))
    })
  let peak = 0
  const sample = async (): Promise<void> => {
    await ask('HeapProfiler.takeHeapSnapshot')
    const { usedSize = 0, backingStorageSize = 0 } = await ask('Runtime.getHeapUsage')
    peak = Math.max(peak, usedSize + backingStorageSize)
  }

  const stalled: WebSocket[] = []
  while (stalled.length < STALLED) stalled.push(await rig.subscribe(() => undefined))
  for (const ws of stalled) ws.pause()
  let done = false
  const calls = Array.from({ length: CALLERS }, () =>
    rig.post(
      FILLER,
      batches(36, () => plain(1_000_000), 6),
    ),
  )
  const load = Promise.all(calls).finally(() => (done = true))
  await Promise.all([load, until(() => sample().then(() => done), 100)])
  for (const ws of [...stalled, inspector]) ws.terminate()
  await worker.dispose()
  return [
    [
      `A Worker's live heap and buffers, with ${STALLED} stalled sockets and ${2 * CALLERS} batches of 8 MB at once`,
      `${whole(peak / 1e6)} MB`,
      'under 128 MB',
      peak < 128e6,
    ],
  ]
}
