import { execFileSync } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { parseEnv } from 'node:util'
import { buildSync } from 'esbuild'
import { Miniflare } from 'miniflare'
import { bin, type Rig } from './rig.js'

interface Options {
  /** A module that imports the built Worker from ./index.js, and runs in its place. */
  wrapper?: string
  inspectorPort?: number
}

/** Builds a rig's folder as a Worker, and runs it on the rig's port. */
export async function inWorkerd(rig: Rig, { wrapper, inspectorPort }: Options): Promise<Miniflare> {
  execFileSync(process.execPath, [bin('stampgate'), '--dir', rig.dir, 'worker', 'build'])
  const built = buildSync({
    stdin: { contents: wrapper ?? "export { default, Shard } from './index.js'", resolveDir: join(rig.dir, 'worker') },
    bundle: true,
    format: 'esm',
    conditions: ['workerd'],
    external: ['node:*', 'cloudflare:*'],
    write: false,
  })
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
    r2Buckets: ['FILES'],
    r2Persist: join(rig.dir, 'data', 'r2'),
    durableObjectsPersist: join(rig.dir, 'data'),
  })
  await worker.ready
  return worker
}
