// Three ways to run a gateway's folder. Each pushes its log lines to `logs`.
import { createRequire } from 'node:module'
import { join } from 'node:path'
import { parseEnv } from 'node:util'
import { buildSync } from 'esbuild'
import { expect, inject } from 'vitest'
import { build } from '../../src/cli/commands/worker.js'
import { readText } from '../../src/node/files.js'
import * as library from '../../src/node/index.js'
import { Service } from '../../src/node/service.js'
import { SignatureThread } from '../../src/node/signature-thread.js'
import { bin, launch, printed, ROOT, sleep, stampgate } from './environment.js'
import { FOR_WORKERD } from './global-setup.js'
import { holdTimeDuring, useRealTime } from './time.js'

holdTimeDuring(SignatureThread.prototype, 'check')

export function bundleForWorkerd(contents) {
  return buildSync({ ...FOR_WORKERD, write: false, stdin: { contents, resolveDir: ROOT } }).outputFiles[0].text
}

/** `imports` are further modules, by name. */
export function miniflare(script, options = {}, imports = {}) {
  useRealTime()
  // It is slow to load, and most tests on Node do without it.
  const { Miniflare } = createRequire(import.meta.url)('miniflare')
  const modules = Object.entries({ 'index.js': script, ...imports }).map(([path, contents]) => ({
    type: 'ESModule',
    path,
    contents,
  }))
  return new Miniflare({
    cf: false,
    host: '127.0.0.1',
    modules,
    compatibilityDate: '2026-04-26',
    compatibilityFlags: ['nodejs_compat', 'enable_request_signal'],
    ...options,
  })
}

/** The built Worker, with a line in the log each time the platform makes an object anew. */
const OBSERVED = `
  import { Shard as Built } from './built.js'
  export { default } from './built.js'
  export class Shard extends Built { constructor(...args) { super(...args); console.log('{"event":"constructed"}') } }`

/** Starts `stampgate serve`, as an argument of the command `under` if there is one. */
export function serve({ folder, env, nodeArgs = [], under = [] }) {
  const [file, ...args] = [...under, process.execPath, ...nodeArgs, bin('stampgate'), 'serve', '--dir', folder.dir]
  return launch(file, args, { env })
}

/** The code in this checkout. `oldRelease` gives the same members for 0.2.0. */
export const THIS_RELEASE = {
  library,
  stampgate,
  openService: (...args) => Service.open(...args),
  /** Returns the library that the folder's worker/index.js imports. */
  buildWorker(folder) {
    build(folder)
    return readText(join(inject('bundles'), 'library.js'))
  },
}

export const RUNTIMES = {
  async node({ folder, logs, clock, release }) {
    const log = (level, event, fields) => logs.push({ level, event, ...fields })
    const service = await release.openService(folder, log, clock)
    await service.start()
    const stop = async () => {
      await service.stop()
      // Clients in this process must see their kept connections close before they send another request.
      await sleep(1)
    }
    return { stop, reload: () => service.reload() }
  },

  async process(gateway) {
    const { logs } = gateway
    const run = serve(gateway)
    await printed(run, (text) => text.includes('"listening"'))
    expect(run.stdout + run.stderr).toContain('"listening"')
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

  async workerd({ folder, logs, port, env, release, hasBucket = true }) {
    const imports = {
      'library.js': await release.buildWorker(folder),
      'built.js': readText(join(folder.dir, 'worker/index.js')).replace(
        /"[^"]*dist\/worker\/index.js"/,
        '"./library.js"',
      ),
    }
    const options = {
      port,
      bindings: { ...parseEnv(readText(join(folder.secretsDir, 'worker.env'))), STAMPGATE_LOCAL: 'true', ...env },
      durableObjects: { SHARDS: { className: 'Shard', useSQLite: true } },
      durableObjectsPersist: join(folder.dataDir, 'workerd'),
      r2Buckets: hasBucket ? ['FILES'] : [],
      r2Persist: join(folder.dataDir, 'r2'),
      handleStructuredLogs: ({ message }) =>
        void logs.push(message.startsWith('{"') ? JSON.parse(message) : { event: 'workerd', message }),
    }
    const worker = miniflare(OBSERVED, options, imports)
    await (await fetch(new URL('/healthz', await worker.ready), { headers: { connection: 'close' } })).text()
    return { stop: () => worker.dispose() }
  },
}
