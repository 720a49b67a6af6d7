import { fileURLToPath } from 'node:url'
import { defineConfig } from 'vitest/config'

const primitives = fileURLToPath(new URL('src/chain/primitives/sodium.ts', import.meta.url))
const shared = { testTimeout: 90_000, hookTimeout: 60_000, isolate: false, alias: { '#primitives': primitives } }

/** Gateways in the test's own process, with no long waits and no other program. */
const QUICK = [
  'test/library/*.test.ts',
  'test/behaviour/{admission,ledger,limits,myelin,shards,upgrade}.test.ts',
  'test/node/audit.test.ts',
  'test/store/{contract,histories}.test.ts',
]

function project(name: string, runtime: string, include: string[], exclude: string[] = []) {
  return { test: { ...shared, name, provide: { runtime }, include, exclude } }
}

// test/behaviour and test/store are written once, and run against each runtime.
export default defineConfig(({ mode }) => ({
  test: {
    globalSetup: 'test/support/global-setup.ts',
    // More workers than cores, since much of the whole suite's time is waiting: for elections, alarms and timeouts.
    maxWorkers: mode === 'quick' ? 2 : 4,
    projects:
      mode === 'quick'
        ? [project('node', 'node', QUICK)]
        : [
            project('node', 'node', ['test/**/*.test.ts'], ['test/worker']),
            project('workerd', 'workerd', ['test/{behaviour,store,worker}/*.test.ts']),
          ],
  },
}))
