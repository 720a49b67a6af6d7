// The real code of release 0.2.0, built from the git history when a test first asks for it.

import { execFileSync, spawnSync } from 'node:child_process'
import { existsSync, mkdirSync, mkdtempSync, renameSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { pathToFileURL } from 'node:url'
import { buildSync } from 'esbuild'
import { inject } from 'vitest'
import { execute, ROOT, sleep } from './environment.js'
import { FOR_WORKERD } from './global-setup.js'
import { useRealTime } from './time.js'

const COMMIT = '7bc8580'

/** False in a shallow clone and in an unpacked archive. */
export const hasHistory = () => spawnSync('git', ['cat-file', '-e', `${COMMIT}^{commit}`], { cwd: ROOT }).status === 0

/** The folder of the built package. Vitest leaves the code under a node_modules for Node to load. */
function built() {
  const dir = join(inject('bundles'), 'node_modules/stampgate-0.2.0')
  if (existsSync(dir)) return dir
  mkdirSync(dirname(dir), { recursive: true })
  const draft = mkdtempSync(`${dir}-`)
  const archive = ['archive', COMMIT, 'src', 'package.json', 'tsconfig.json', 'wrangler.toml']
  execFileSync('tar', ['-x', '-C', draft], { input: execFileSync('git', archive, { cwd: ROOT, maxBuffer: 2 ** 28 }) })
  buildSync({ absWorkingDir: draft, entryPoints: ['src/**/*.ts'], outdir: 'dist', target: 'es2023' })
  try {
    renameSync(draft, dir)
  } catch (error) {
    // Another test file may have built it at the same time.
    if (!existsSync(dir)) throw error
  }
  return dir
}

/** Set a `TestGateway`'s `release` to this, and it runs 0.2.0 from its next start. */
export async function oldRelease() {
  // Time cannot be held for that release's own threads.
  useRealTime()
  const file = (path) => join(built(), 'dist', path)
  const load = (path) => import(pathToFileURL(file(path)).href)
  const run = (name, ...args) => execute(process.execPath, [file(`cli/${name}.js`), ...args])
  const [library, { Service }, { Folder }] = await Promise.all(
    ['node/index.js', 'node/service.js', 'node/folder.js'].map(load),
  )
  return {
    library,
    load,
    stampgate: (dir, ...args) => run('stampgate', '--dir', dir, ...args),
    verifyChain: (...args) => run('verify-chain', ...args),
    openService: ({ dir }, ...args) => Service.open(new Folder(dir), ...args),
    async buildWorker({ dir }) {
      const { build } = await load('cli/commands/worker.js')
      build(new Folder(dir))
      return buildSync({ ...FOR_WORKERD, write: false, entryPoints: [file('worker/index.js')] }).outputFiles[0].text
    },
  }
}

/**
 * Returns a function that verifies the ledger up to this moment. Each export writes an entry that release 0.2.0 does not
 * know. So mark all periods first, and only then verify any of them.
 */
export async function markPeriod(verifyChain, gateway) {
  await sleep(2)
  const until = new Date().toISOString()
  await sleep(2)
  return async () => verifyChain('--keys', gateway.folder.keysDir, await gateway.exportTo(`?until=${until}`))
}
