import { fileURLToPath } from 'node:url'
import { defineConfig } from 'vitest/config'

const primitives = fileURLToPath(new URL('src/chain/primitives/sodium.ts', import.meta.url))
const shared = { testTimeout: 90_000, hookTimeout: 60_000, alias: { '#primitives': primitives } }

// test/behaviour is written once, and runs against each runtime.
export default defineConfig({
  test: {
    maxWorkers: 2,
    globalSetup: 'test/support/global-setup.ts',
    projects: [
      {
        test: {
          ...shared,
          name: 'node',
          provide: { runtime: 'node' },
          include: ['test/**/*.test.ts'],
          exclude: ['test/worker'],
        },
      },
      {
        test: {
          ...shared,
          name: 'workerd',
          provide: { runtime: 'workerd' },
          include: ['test/{behaviour,worker}/*.test.ts'],
        },
      },
    ],
  },
})
