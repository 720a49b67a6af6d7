// The Worker's memory under its worst load: sockets that have stopped reading, and the largest batches all at once.
import { once } from 'node:events'
import WebSocket from 'ws'
import { freePort } from './free-port.js'
import { type Figure, whole } from './measure.js'
import { FILLER, ON_WORKER, Rig, until } from './rig.js'
import { batches, plain } from './work.js'
import { inWorkerd } from './workerd.js'

const [STALLED, CALLERS] = [200, 4]

export async function workerMemory(): Promise<Figure[]> {
  const rig = await Rig.receiver(ON_WORKER)
  const stalled: WebSocket[] = []
  const peak = await peakMemoryOf(rig, async () => {
    while (stalled.length < STALLED) stalled.push(await rig.subscribe(() => undefined))
    for (const ws of stalled) ws.pause()
    await Promise.all(
      Array.from({ length: CALLERS }, () =>
        rig.post(
          FILLER,
          batches(36, () => plain(1_000_000), 6),
        ),
      ),
    )
    for (const ws of stalled) ws.terminate()
  })
  return [
    [
      `A Worker's live heap and buffers, with ${STALLED} stalled sockets and ${2 * CALLERS} batches of 8 MB at once`,
      `${whole(peak / 1e6)} MB`,
      'under 128 MB',
      peak < 128e6,
    ],
  ]
}

/** Runs a rig as a Worker, and returns the most bytes that it held during `load`. */
export async function peakMemoryOf(rig: Rig, load: () => Promise<unknown>): Promise<number> {
  const inspectorPort = await freePort()
  const worker = await inWorkerd(rig, { inspectorPort })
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
        if (answer.id !== mine) return
        resolve(answer.result)
        inspector.off('message', hear)
      }
      inspector.on('message', hear).send(JSON.stringify({ id: mine, method }))
    })
  let peak = 0
  const sample = async (): Promise<void> => {
    await ask('HeapProfiler.takeHeapSnapshot')
    const { usedSize = 0, backingStorageSize = 0 } = await ask('Runtime.getHeapUsage')
    peak = Math.max(peak, usedSize + backingStorageSize)
  }

  let done = false
  await Promise.all([load().finally(() => (done = true)), until(() => sample().then(() => done), 100)])
  inspector.terminate()
  await worker.dispose()
  return peak
}
