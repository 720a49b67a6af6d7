// Three ways to run a gateway's folder. Each pushes its log lines to `logs`.
import { join } from 'node:path'
import { parseEnv } from 'node:util'
import { buildSync } from 'esbuild'
import { Miniflare } from 'miniflare'
import { expect } from 'vitest'
import { build } from '../../src/cli/commands/worker.js'
import { readText } from '../../src/node/files.js'
import { Service } from '../../src/node/service.js'
import { bin, eventually, launch, ROOT } from './environment.js'

export function bundleForWorkerd(contents, resolveDir = ROOT) {
  const options = {
    bundle: true,
    format: 'esm',
    conditions: ['workerd'],
    external: ['node:*', 'cloudflare:*'],
    write: false,
  }
  return buildSync({ ...options, stdin: { contents, resolveDir } }).outputFiles[0].text
}

export function miniflare(script, options = {}) {
  const modules = [{ type: 'ESModule', path: 'index.js', contents: script }]
  return new Miniflare({
    cf: false,
    host: '127.0.0.1',
    modules,
    compatibilityDate: '2026-04-26',
    compatibilityFlags: ['nodejs_compat'],
    ...options,
  })
}

/** The built Worker, with a line in the log each time the platform makes an object anew. */
const OBSERVED = `
  import { Shard as Built } from './index.js'
  export { default } from './index.js'
  export class Shard extends Built { constructor(...args) { super(...args); console.log('{"event":"constructed"}') } }`

export const RUNTIMES = {
  async node({ folder, logs }) {
    const service = await Service.open(folder, (level, event, fields) => logs.push({ level, event, ...fields }))
    await service.start()
    return { stop: () => service.stop(), reload: () => service.reload() }
  },

  async process({ folder, logs, env, nodeArgs = [] }) {
    const run = launch(process.execPath, [...nodeArgs, bin('stampgate'), 'serve', '--dir', folder.dir], { env })
    await eventually(() => expect(run.stdout + run.stderr).toContain('"listening"'))
    const stop = async (signal = 'SIGTERM') => {
      run.child.kill(signal)
      const code = await run.exited
      logs.push(
        ...run.stdout
          .split('\n')
          .filter((line) => line.endsWith('}'))
          .map((line) => JSON.parse(line)),
      )
      return code
    }
    return { stop, run }
  },

  async workerd({ folder, logs, port, env }) {
    build(folder)
    const worker = miniflare(bundleForWorkerd(OBSERVED, join(folder.dir, 'worker')), {
      port,
      bindings: { ...parseEnv(readText(join(folder.secretsDir, 'worker.env'))), STAMPGATE_LOCAL: 'true', ...env },
      durableObjects: { SHARDS: { className: 'Shard', useSQLite: true } },
      durableObjectsPersist: join(folder.dataDir, 'workerd'),
      handleStructuredLogs: ({ message }) =>
        void logs.push(message.startsWith('{"') ? JSON.parse(message) : { event: 'workerd', message }),
    })
    await (await fetch(new URL('/healthz', await worker.ready), { headers: { connection: 'close' } })).text()
    return { stop: () => worker.dispose() }
  },
}
