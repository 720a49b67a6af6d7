// What Cloudflare bills as rows written, from an envelope's admission through its delivery to its erasure.
import { setTimeout as sleep } from 'node:timers/promises'
import type { Figure } from './measure.js'
import { ADMIN, call, ON_WORKER, Rig, until } from './rig.js'
import { ACME, twoStamps } from './work.js'
import { inWorkerd } from './workerd.js'

/** Adds up the platform's `rowsWritten`. It gives no count for an alarm or a key, each of which is billed as a row. */
const COUNTING = `
  import built, { Shard as Built } from './index.js'
  const written = { rows: 0, alarms: 0 }
  const watched = new Set()
  function after(object, method, note) {
    const prototype = Object.getPrototypeOf(object)
    const real = prototype[method]
    if (watched.has(real)) return
    prototype[method] = function (...args) {
      const result = real.apply(this, args)
      note(result, ...args)
      return result
    }
    watched.add(prototype[method])
  }
  const keysIn = (keys) => (typeof keys === 'string' ? 1 : Object.keys(keys).length)
  export class Shard extends Built {
    constructor(ctx, env) {
      const { storage } = ctx
      // A cursor's count is whole once it has been read to its end.
      after(storage.sql, 'exec', (cursor) => queueMicrotask(() => (written.rows += cursor.rowsWritten)))
      for (const method of ['setAlarm', 'deleteAlarm']) after(storage, method, () => written.alarms++)
      for (const store of [storage, storage.kv])
        for (const method of ['put', 'delete']) after(store, method, (_, keys) => (written.rows += keysIn(keys)))
      super(ctx, env)
    }
  }
  export default {
    fetch: (request, ...rest) => (request.url.endsWith('/written') ? Response.json(written) : built.fetch(request, ...rest)),
  }`

interface Written {
  rows: number
  alarms: number
}

export async function workerRows(): Promise<Figure[]> {
  const rig = await Rig.receiver({ ...ON_WORKER, retention: '0s' })
  const worker = await inWorkerd(rig, { wrapper: COUNTING })
  let received = 0
  const ws = await rig.subscribe(() => received++)
  const read = async <T>(path: string): Promise<T> => JSON.parse(String(await call(rig.url + path, ADMIN))) as T

  /** Each call waits until the last has reached the subscriber. With `apart` it waits for its erasure too. */
  const perEnvelope = async (calls: number, size: number, apart: boolean): Promise<Written> => {
    const before = await read<Written>('/written')
    for (let left = calls; left > 0; left--) {
      const envelopes = Array.from({ length: size }, twoStamps)
      const due = received + size
      await rig.post(ACME, [Buffer.from(envelopes.map((each) => JSON.stringify(each)).join('\n'))])
      await until(() => received === due, 1)
      if (!apart && left > 1) continue
      const trace = `/admin/trace?message_id=${envelopes.at(-1)?.meta.message_id}`
      await until(async () => (await read<{ traces: { erased_at?: string }[] }>(trace)).traces[0]?.erased_at)
    }
    // For whatever follows an erasure.
    await sleep(1500)
    const { rows, alarms } = await read<Written>('/written')
    if (rows === before.rows) throw new Error('No rows were counted, so the wrapper has missed the writes.')
    return { rows: (rows - before.rows) / (calls * size), alarms: (alarms - before.alarms) / (calls * size) }
  }

  await perEnvelope(1, 100, true)
  const [batched, single, lone] = [
    await perEnvelope(10, 100, true),
    await perEnvelope(200, 1, false),
    // The store defers some rows for up to 64 commits. These posts make 66, so those rows are counted too.
    await perEnvelope(22, 1, true),
  ]
  ws.terminate()
  await worker.dispose()
  const figure = (measure: string, { rows, alarms }: Written, most: number): Figure => [
    measure,
    `${(rows + alarms).toFixed(2)}, of which alarms ${alarms.toFixed(2)}`,
    `at most ${most}`,
    rows + alarms <= most,
  ]
  return [
    figure('Rows written on a Worker to admit, deliver and erase an envelope, in batches of 100', batched, 4),
    figure('The same in single posts, one after another', single, 12),
    figure('The same in single posts so far apart that they share no commit', lone, 12),
  ]
}
