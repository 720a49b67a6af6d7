// Writes a folder's wrangler.toml, and keeps it fit for the gateway.

import { existsSync } from 'node:fs'
import { fileURLToPath } from 'node:url'
import { stringify } from 'smol-toml'
import { isObject, type JsonObject } from '../base/json.js'
import { Refusal } from '../base/refusal.js'
import type { Setup } from '../config/setup.js'
import { parseToml } from '../config/toml.js'
import { TomlText } from '../config/toml-edit.js'
import { inFile, readText, writeWhole } from '../node/files.js'
import { PACKAGE_ROOT } from './options.js'
import { printError } from './terminal.js'

/** Each compatibility flag that a gateway needs, with the flag by which an operator has chosen the opposite. */
const NEEDED_FLAGS = [
  // Without this flag, a request to a partner's Worker in the same zone fails with error 1042.
  ['global_fetch_strictly_public', 'global_fetch_private_origin'],
  ['enable_request_signal', 'disable_request_signal'],
] as const

export function ensureWranglerSettings(file: string, setup: Setup, jurisdiction?: string): void {
  if (existsSync(file)) addMissingSettings(file, jurisdiction)
  else writeSettings(file, setup, jurisdiction)
  const settings = parseToml(readText(file))
  const buckets = [settings, ...Object.values(settings.env ?? {})].flatMap(bucketsIn)
  if (jurisdiction && buckets.some((each) => each.binding === 'FILES' && each.jurisdiction !== jurisdiction))
    throw new Refusal(
      'residency-violation',
      `${file} binds a bucket as FILES that may lie outside the gateway's location. Bind one that has jurisdiction = "${jurisdiction}".`,
    )
}

function bucketsIn(table: unknown): JsonObject[] {
  return isObject(table) ? [table.r2_buckets].flat().filter(isObject) : []
}

function writeSettings(settings: string, setup: Setup, jurisdiction?: string): void {
  const { build: _, ...template } = parseToml(readText(fileURLToPath(new URL('wrangler.toml', PACKAGE_ROOT))))
  const name = `stampgate-${setup.id.replace(/[^a-z0-9]+/g, '-')}`.slice(0, 54).replace(/-$/, '')
  // Regional Services apply only to your own domain, so Cloudflare's public addresses would bypass them.
  const closed = setup.config.edge_residency === 'regional-services' && { workers_dev: false, preview_urls: false }
  writeWhole(
    settings,
    `# Yours to edit. Deploy with \`stampgate worker deploy\`, which builds first.\n${stringify({ ...template, name, r2_buckets: [{ binding: 'FILES', jurisdiction }], ...closed })}\n`,
  )
}

/** Adds the settings that a gateway needs and wrangler.toml lacks. It changes no existing setting. */
function addMissingSettings(file: string, jurisdiction?: string): void {
  const text = readText(file)
  const settings = inFile(file, () => parseToml(text))
  const { compatibility_flags = [], observability } = settings
  const flags = [compatibility_flags].flat().map(String)
  const toml = new TomlText(text)
  const added: string[] = []
  const missing = NEEDED_FLAGS.filter((pair) => !pair.some((flag) => flags.includes(flag))).map(([flag]) => flag)
  if (missing.length > 0) toml.setAtTop({ compatibility_flags: [...flags, ...missing] })
  added.push(...missing.map((flag) => `the flag ${flag}`))
  if (observability === undefined) {
    toml.append('[observability]', { enabled: true }).append('[observability.logs]', { invocation_logs: false })
    added.push('[observability]')
  }
  // Wrangler creates a bucket that has no name, so this one can still be given a jurisdiction.
  const unmade = bucketsIn(settings).findIndex(
    (each) => each.binding === 'FILES' && !each.bucket_name && !each.jurisdiction,
  )
  if (jurisdiction && unmade >= 0) {
    toml.setInTable(['r2_buckets'], unmade, { jurisdiction })
    added.push("the bucket's jurisdiction")
  }
  if (added.length === 0) return
  writeWhole(file, String(toml))
  printError(`Added ${added.join(' and ')} to ${file}.`)
}
