import { fileURLToPath } from 'node:url'
import { defineConfig } from 'vitest/config'

const primitives = fileURLToPath(new URL('src/chain/primitives/sodium.ts', import.meta.url))
const shared = { testTimeout: 90_000, hookTimeout: 60_000, isolate: false, alias: { '#primitives': primitives } }

/** Gateways in the test's own process, with no long waits and no other program. */
const QUICK = [
  'test/library/*.test.ts',
  'test/behaviour/{admission,ledger,limits,myelin,shards,upgrade}.test.ts',
  'test/node/audit.test.ts',
]

function project(name: string, runtime: string, include: string[], exclude: string[] = []) {
  return { test: { ...shared, name, provide: { runtime }, include, exclude } }
}

// test/behaviour is written once, and runs against each runtime.
export default defineConfig(({ mode }) => ({
  test:
    mode === 'quick'
      ? { maxWorkers: 2, projects: [project('node', 'node', QUICK)] }
      : {
          maxWorkers: 2,
          globalSetup: 'test/support/global-setup.ts',
          projects: [
            project('node', 'node', ['test/**/*.test.ts'], ['test/worker']),
            project('workerd', 'workerd', ['test/{behaviour,store,worker}/*.test.ts']),
          ],
        },
}))
