import { fileURLToPath } from 'node:url'
import { defineConfig } from 'vitest/config'
import { BaseSequencer } from 'vitest/node'

const primitives = fileURLToPath(new URL('src/chain/primitives/sodium.ts', import.meta.url))
const shared = {
  testTimeout: 150_000,
  hookTimeout: 60_000,
  isolate: false,
  setupFiles: 'test/support/setup.ts',
  alias: { '#primitives': primitives },
}

/** The files that `npm test` leaves to `npm run test:all`. They start many processes, or move much data. */
const SLOW = [
  'test/{browser,compatibility,hubs}/*.test.ts',
  'test/audit/{properties,report,restores}.test.ts',
  'test/behaviour/{console,console-troubles,directory,large-requests,mcp,operators,root-keys,streams}.test.ts',
  'test/commands/{federation,files,guides,monthly-audit,package,root-keys}.test.ts',
  'test/node/{call-crashes,damage,erasure,faults,files,full-disk,migration,running}.test.ts',
  'test/simulator/rare-cases.test.ts',
]

/** The files that `npm test` also runs on PostgreSQL and in workerd. */
const SMOKE = ['test/store/contract.test.ts', 'test/behaviour/{ledger,shards,unions}.test.ts']

/** CI runs these on Node and SQLite only, because the full matrix takes longer than it may. */
const ONCE_IN_CI = [
  'test/behaviour/{console,console-troubles,directory,greeting,guessing,openapi,operators,root-keys,silence}.test.ts',
  'test/behaviour/{call-headers,large-requests,mcp,ordinary-servers,publish-headers,route-rules}.test.ts',
  'test/behaviour/{webhook-formats,webhook-keys,witnessing}.test.ts',
]

/** One of these that began last would leave the cores idle while it waits. */
const LONG =
  /\/(silence|limits|platform|faults|meridian|package|migration|running|links|replicas|outages|simulator|rare-cases)\.test/
const LONGEST = '/guides.test.ts'

class LongestFirst extends BaseSequencer {
  async sort(files) {
    // A project's files stay together, because a worker is reused only within one project.
    const rank = ({ project, moduleId }) =>
      moduleId.endsWith(LONGEST)
        ? -1
        : 2 * ['workerd', 'postgres', 'node'].indexOf(project.name) + (LONG.test(moduleId) ? 0 : 1)
    return (await super.sort(files)).sort((a, b) => rank(a) - rank(b))
  }
}

/** `npm test` is the mode `core`. The mode `rest` is what CI runs after it. Any other mode runs everything. */
function projects(mode: string) {
  const project = (name: string, runtime: string, include: string[], exclude: string[]) => ({
    test: { ...shared, name, provide: { runtime, store: name }, include, exclude },
  })
  // test/behaviour and test/store are written once, and run against each runtime and each store.
  const matrix = (name: string, runtime: string, folder: string) =>
    project(
      name,
      runtime,
      mode === 'core' ? SMOKE : [`test/{behaviour,store,${folder}}/*.test.ts`],
      mode === 'rest' ? [...SMOKE, ...ONCE_IN_CI] : [],
    )
  const notOnNode = ['test/worker', 'test/postgres', ...(mode === 'core' ? SLOW : [])]
  return [
    project('node', 'node', mode === 'rest' ? SLOW : ['test/**/*.test.ts'], notOnNode),
    matrix('postgres', 'node', 'postgres'),
    matrix('workerd', 'workerd', 'worker'),
  ]
}

export default defineConfig(({ mode }) => ({
  test: {
    globalSetup: 'test/support/global-setup.ts',
    sequence: { sequencer: LongestFirst },
    // Tests on real time spend much of it waiting for elections, alarms and timeouts, so they get more workers than cores.
    maxWorkers: mode === 'core' ? 2 : 4,
    projects: projects(mode),
  },
}))
