import { readdirSync, readFileSync } from 'node:fs'
import { dirname, join, normalize, sep } from 'node:path'
import { buildSync } from 'esbuild'
import { expect, test } from 'vitest'
import { ROOT } from '../support/environment.js'

const ORDER = [
  'base',
  'sovereignty',
  'chain',
  'envelope',
  'terms',
  'evidence',
  'audit',
  'client',
  'index.ts',
  'store',
  'config',
  'gateway',
  'api',
  'console',
  'connectors',
  'node',
  'worker',
  'cli',
]
const GATEWAY_ORDER = `log.ts runtime.ts auth.ts allowance.ts time.ts health.ts cluster.ts
  commit documents context.ts consumers erasure partner delivery files calls recovery queues admission witnessing sockets clock replica maintenance.ts operations
  shard.ts erase-requests.ts queue-requests.ts gateway.ts links host.ts`.split(/\s+/)
const NODE_ONLY = /^(node:|ws$|libsql$|sodium-native$|commander$|@nats-io\/|@hono\/node-server)/

const sources = readdirSync(join(ROOT, 'src'), { recursive: true }).filter((file) => file.endsWith('.ts'))
const imports = sources.flatMap((file) =>
  [...readFileSync(join(ROOT, 'src', file), 'utf8').matchAll(/(?:from|import)[ (]['"]([\w.#@][^'" ]*)['"]/g)].map(
    ([, target]) => ({ file, target }),
  ),
)
const inner = imports
  .filter(({ target }) => target.startsWith('.'))
  .map(({ file, target }) => ({ file, to: join(dirname(file), target).replace(/\.js$/, '.ts') }))
const folderOf = (file) => file.split(sep)[0]

test('each folder imports only from those above it, and neither runtime from the other', () => {
  const upward = inner.filter((each) => {
    const [from, to] = [folderOf(each.file), folderOf(each.to)]
    return (
      !ORDER.includes(to) ||
      ORDER.indexOf(to) > ORDER.indexOf(from) ||
      (from === 'worker' && to === 'node') ||
      (to === 'worker' && from !== to)
    )
  })
  expect(inner.length).toBeGreaterThan(300)
  expect(upward).toEqual([])
})

test('inside gateway/ too, each part imports only from those before it', () => {
  const placeOf = (file) => GATEWAY_ORDER.indexOf(file.split(sep)[1])
  const inside = inner.filter(({ file, to }) => folderOf(file) === 'gateway' && folderOf(to) === 'gateway')
  expect(inside.length).toBeGreaterThan(300)
  expect(inside.filter(({ file, to }) => placeOf(to) < 0 || placeOf(to) > placeOf(file))).toEqual([])
})

test('no file imports itself, through any number of others', () => {
  const circles = []
  const done = new Set()
  const visit = (file, path) => {
    if (path.includes(file)) return circles.push([...path.slice(path.indexOf(file)), file].join(' > '))
    if (done.has(file)) return
    for (const each of inner.filter((each) => each.file === file)) visit(each.to, [...path, file])
    done.add(file)
  }
  for (const { file } of inner) visit(file, [])
  expect([done.size > 200, circles]).toEqual([true, []])
})

test("Node's modules are imported only where Node is certain, and Cloudflare's only by the Worker", () => {
  const users = (pattern) =>
    [
      ...new Set(
        imports
          // Both runtimes have these, and no browser has a store or a connector.
          .filter(
            ({ file, target }) => !(/^(store|connectors|worker)/.test(file) && /^node:(zlib|crypto)$/.test(target)),
          )
          .filter(({ target }) => pattern.test(target))
          .map(({ file }) => /primitives|nats|postgres/.exec(file)?.[0] ?? folderOf(file)),
      ),
    ].sort()
  expect(users(NODE_ONLY)).toEqual(['cli', 'nats', 'node', 'postgres', 'primitives'])
  expect(users(/^@?cloudflare/)).toEqual(['worker'])
})

test('a connector is known only to its own folder and the lists', () => {
  const connectorOf = (file) => /^connectors.(\w+)[/\\]/.exec(file)?.[1]
  const outsiders = inner.filter(({ file, to }) => connectorOf(to) && connectorOf(to) !== connectorOf(file))
  expect([...new Set(outsiders.map(({ file }) => file))].sort()).toEqual(
    ['connectors/all.ts', 'connectors/portable.ts'].map(normalize),
  )
})

/** Each concern, the code that shows knowledge of it, and the only places that may have such code. */
const CONFINED = {
  'what a restore means to the audit': {
    within: 'audit/',
    pattern:
      /restores\/(?!restores|envelopes)|\b(RestoredEntry|backupAt|lostAt)\b|check\.restores|(type [!=]==|case) 'restored'/,
    places: 'audit/restores/ audit/read/entry-check.ts audit/read/export-check.ts',
  },
  'the name of an envelope format': {
    pattern: /'myelin'|[!=]== 'stamped'|\/myelin[/.-]|[a-z]Myelin|[mM]yelin[A-Z_]|MYELIN/,
    places: `envelope/ chain/ index.ts config/myelin-registry.ts config/overlaps.ts config/partner-cards.ts connectors/nats/
      cli/program.ts cli/commands/myelin.ts node/vouched-history.ts`,
  },
  'recovery from a wrong clock': {
    pattern: /[tT]imekeeper|(?<!-)\bunproven\b|clockResets|[aA]greedClock|PassedOver/,
    places: 'gateway/clock/ gateway/replica/ gateway/shard.ts gateway/host.ts store/state.ts store/entries.ts',
  },
  replicas: {
    within: 'gateway/',
    pattern: /[rR]eplica/,
    places: 'gateway/replica/ gateway/cluster.ts gateway/host.ts gateway/operations/status.ts',
  },
}

test.each(Object.entries(CONFINED))('only a few places know of %s', (_, { within = '', pattern, places }) => {
  const codeOf = (file) => readFileSync(join(ROOT, 'src', file), 'utf8').replace(/^\s*(\/\/|\/?\*).*/gm, '')
  const users = sources
    .map((file) => file.replaceAll(sep, '/'))
    .filter((file) => file.startsWith(within) && pattern.test(codeOf(file)))
  const allowed = places.split(/\s+/)
  const placesInUse = new Set(users.map((file) => allowed.find((place) => file.startsWith(place)) ?? file))
  expect([...placesInUse].sort()).toEqual(allowed.sort())
})

test('the package bundles for a browser with nothing of Node in it', () => {
  const stdin = { contents: "export * from 'stampgate'", resolveDir: ROOT }
  const { metafile } = buildSync({
    stdin,
    bundle: true,
    platform: 'browser',
    format: 'esm',
    write: false,
    metafile: true,
  })
  expect(Object.keys(metafile.inputs).filter((file) => /primitives|\/ws\/|sodium|dist\/node/.test(file))).toEqual([
    'dist/chain/primitives/portable.js',
  ])
})
