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
  'gateway',
  'connectors',
  'node',
  'worker',
  'cli',
]
const NODE_ONLY = /^(node:|ws$|libsql$|sodium-native$|commander$|@nats-io\/|@hono\/node-server)/

const imports = readdirSync(join(ROOT, 'src'), { recursive: true })
  .filter((file) => file.endsWith('.ts'))
  .flatMap((file) =>
    [...readFileSync(join(ROOT, 'src', file), 'utf8').matchAll(/(?:from|import)[ (]['"]([\w.#@][^'" ]*)['"]/g)].map(
      ([, target]) => ({ file, target }),
    ),
  )
const folderOf = (file) => file.split(sep)[0].replace(/\.js$/, '.ts')

test('each folder imports only from those above it, and neither runtime from the other', () => {
  const inner = imports.filter(({ target }) => target.startsWith('.'))
  const upward = inner.filter(({ file, target }) => {
    const [from, to] = [folderOf(file), folderOf(normalize(join(dirname(file), target)))]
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

test("only node/, cli/ and the primitives import Node's modules, and only worker/ Cloudflare's", () => {
  const users = (pattern) =>
    [
      ...new Set(
        imports
          .filter(({ target }) => pattern.test(target))
          .map(({ file }) => (file.includes('primitives') ? 'primitives' : folderOf(file))),
      ),
    ].sort()
  expect(users(NODE_ONLY)).toEqual(['cli', 'node', 'primitives'])
  expect(users(/^@?cloudflare/)).toEqual(['worker'])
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
