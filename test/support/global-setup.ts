// Bundles the Worker's library once for the whole run. Each test then adds only its own settings.
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { buildSync } from 'esbuild'

export const FOR_WORKERD = {
  bundle: true,
  format: 'esm',
  conditions: ['workerd'],
  external: ['node:*', 'cloudflare:*'],
}

export default function setup(project) {
  const dir = mkdtempSync(join(tmpdir(), 'stampgate-worker-'))
  const outfile = join(dir, 'library.js')
  const entryPoints = [fileURLToPath(new URL('../../dist/worker/index.js', import.meta.url))]
  buildSync({ ...FOR_WORKERD, entryPoints, outfile })
  project.provide('workerLibrary', outfile)
  return () => rmSync(dir, { recursive: true, force: true })
}
