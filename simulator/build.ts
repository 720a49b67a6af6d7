// Bundles the simulator with the product's source. Each module that touches the real machine gets a stand-in.
import { dirname, relative, resolve, sep } from 'node:path'
import { build, type Plugin } from 'esbuild'

/** For each import of the product's, the file in stand-ins/ that takes its place. */
const STAND_INS: Record<string, string> = {
  'node:timers/promises': 'timers',
  ws: 'ws',
  'src/chain/ed25519.js': 'ed25519',
  'src/node/clock.js': 'machine',
  'src/node/copy-id.js': 'machine',
  'src/node/folder-bucket.js': 'bucket',
  'src/node/listener.js': 'listener',
  'src/node/network.js': 'network',
  'src/node/reserve.js': 'machine',
  'src/node/signature-thread.js': 'machine',
  'src/node/stores.js': 'stores',
  'src/node/system-user.js': 'machine',
  'src/node/watch.js': 'machine',
}

const standIns: Plugin = {
  name: 'stand-ins',
  setup(bundler) {
    bundler.onResolve({ filter: /./ }, ({ path, importer }) => {
      if (!importer.startsWith(resolve('src') + sep)) return undefined
      const name = path.startsWith('.') ? relative('.', resolve(dirname(importer), path)).replaceAll(sep, '/') : path
      return STAND_INS[name] ? { path: resolve(`simulator/stand-ins/${STAND_INS[name]}.ts`) } : undefined
    })
  },
}

await build({
  entryPoints: ['simulator/main.ts'],
  outfile: process.env.SIMULATOR_FILE ?? 'build/simulator.js',
  bundle: true,
  platform: 'node',
  format: 'esm',
  alias: { '#primitives': './src/chain/primitives/sodium.ts' },
  // All other packages are bundled, because loading one from disk during a run would take real time.
  external: ['libsql', 'sodium-native', 'commander', 'pg', '@nats-io/*'],
  banner: {
    js: "import { createRequire as requireFrom } from 'node:module'; const require = requireFrom(import.meta.url)",
  },
  plugins: [standIns],
  logLevel: 'warning',
})
