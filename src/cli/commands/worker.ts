import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { existsSync, mkdirSync, realpathSync, rmSync } from 'node:fs'
import { createRequire } from 'node:module'
import { dirname, join, relative, resolve, sep } from 'node:path'
import { fileURLToPath } from 'node:url'
import { parseEnv } from 'node:util'
import type { Command } from 'commander'
import { Refusal } from '../../base/refusal.js'
import { isoTime } from '../../base/time.js'
import { jurisdictionOf } from '../../config/edge.js'
import type { Setup } from '../../config/setup.js'
import { parseToml } from '../../config/toml.js'
import { planLinks } from '../../gateway/links/links.js'
import { inFile, readText, writeWhole } from '../../node/files.js'
import { Folder } from '../../node/folder.js'
import { addHub } from '../../node/peer-settings.js'
import { dateDeployed, undeployed } from '../../node/revocation.js'
import { announce } from '../../node/running.js'
import { listeningAt } from '../admin.js'
import { Change, ensureStoreKey, keyChangeIn, signRevocation } from '../change.js'
import { handToWorker, putInForce } from '../deployed.js'
import { folderOf } from '../folder.js'
import { asCount, PACKAGE_ROOT } from '../options.js'
import { interrupted, print, printError, shellWord, withExample } from '../terminal.js'
import { ensureWranglerSettings } from '../wrangler-settings.js'
import { init } from './init.js'

const SECRETS_FILE = join('secrets', 'worker.env')
const OFFLINE = {
  WRANGLER_SEND_METRICS: 'false',
  WRANGLER_SEND_ERROR_REPORTS: 'false',
  WRANGLER_HIDE_BANNER: 'true',
  CLOUDFLARE_CF_FETCH_ENABLED: 'false',
}

export function addWorker(program: Command): void {
  const worker = withExample(
    program
      .command('worker', { hidden: true })
      .description(
        'run this folder on Cloudflare Workers. Make it with `init --edge-residency regional-services` or `storage-only`, and add `--shards COUNT` to spread it over several objects',
      ),
    'stampgate worker deploy',
  )

  const building = worker
    .command('build')
    .description(`write what Wrangler deploys: worker/index.js, wrangler.toml if there is none, and ${SECRETS_FILE}`)
    .option('--allow-empty', 'with no gateway in the folder, build a Worker that says so')
    .action(({ allowEmpty }: { allowEmpty?: boolean }) => {
      const folder = folderOf(building)
      if (allowEmpty && !existsSync(folder.configFile)) return writeEntry(folder, {})
      build(folder)
      print(
        `Built ${join(folder.dir, 'worker', 'index.js')}. Deploy it with \`stampgate worker deploy\`.`,
        `Or, in that folder, run \`npx wrangler deploy --secrets-file ${SECRETS_FILE}\` and then call its /healthz.`,
      )
    })
  withExample(building, 'stampgate worker build')

  const deploy = worker
    .command('deploy')
    .description('build, then run `wrangler deploy` with the keys as secrets')
    .argument('[flags...]', 'for Wrangler, after --')
    .action(async (flags: string[]) => {
      const folder = folderOf(deploy)
      const builtAt = Date.now()
      build(folder)
      const revoked = undeployed(folder)
      const report = join(resolve(folder.dir), 'worker', 'deployed.ndjson')
      rmSync(report, { force: true })
      const args = ['deploy', '--secrets-file', SECRETS_FILE, ...flags]
      const succeeded = await wrangler(folder, args, { WRANGLER_OUTPUT_FILE_PATH: report })
      // A Wrangler that a signal has ended gives no exit code, and may have deployed nothing.
      if (!succeeded) process.exitCode ||= 1
      if (!succeeded || flags.some((flag) => /^--(dry-?run|help)|^-h$/i.test(flag))) return
      printError(await putInForce(report, builtAt))
      if (revoked.length === 0) return
      const at = await dateDeployed(keyChangeIn(folder, false), revoked)
      print(`The revocation of key ${revoked.join(', ')} is in force, and dated ${isoTime(at)}.`)
      const document = await signRevocation(folder)
      print(
        document
          ? await handToWorker(report, document)
          : 'If the key was yours, run `stampgate card` now and send partners the file.',
      )
    })
  withExample(deploy, 'stampgate worker deploy -- --domain gateway.acme.example')

  const dev = worker
    .command('dev')
    .description('build, then run in local workerd, which has no jurisdictions')
    .option('--port <port>', "default: that of the folder's `listen`", asCount)
    .option('--sample', 'with no gateway in the folder, run a sample one')
    .action(async (flags: { port?: number; sample?: boolean }) => {
      const given = folderOf(dev)
      const isSample = flags.sample && !existsSync(given.configFile)
      const folder = isSample ? await sampleIn(new Folder(join(given.dir, '.wrangler', 'sample'))) : given
      const port = String(flags.port ?? folder.config().listen.port)
      build(folder)
      if (await listeningAt(folder))
        throw new Refusal('store-locked', `A gateway is running in ${folder.dir} already. Stop it first.`)
      announce(folder, `http://127.0.0.1:${port}`)
      if (isSample) print(...sampleHints(folder, port))
      const local = [
        '--env-file',
        SECRETS_FILE,
        '--var',
        'STAMPGATE_LOCAL:true',
        '--persist-to',
        join('data', 'workerd'),
      ]
      await wrangler(folder, ['dev', '--ip', '127.0.0.1', '--port', port, ...local], OFFLINE).finally(() =>
        rmSync(folder.addressFile),
      )
    })
  withExample(dev, 'stampgate worker dev --port 8787')
}

export function build(folder: Folder): void {
  const setup = folder.setup()
  const builtAt = Date.now()
  const jurisdiction = inFile(folder.configFile, () => jurisdictionOf(setup, builtAt))
  inFile(folder.secretsDir, () => setup.signer(Date.now()))
  const files = secretFiles(folder, setup)
  writeEntry(folder, {
    config: parseToml(folder.configText()),
    cards: setup.trust.cards,
    documents: setup.documents,
    builtAt,
  })

  // Only public witnesses need retired keys. Leaving the others out keeps the secret under the platform's 5 KB.
  const witnessed = setup.witnesses.size > 0 ? setup.witnessedKeys.map(({ keyId }) => keyId) : []
  const live = [...setup.trust.liveKeys(setup.id, Date.now()).map(({ id }) => id), ...witnessed]
  const keys = folder.privateKeys().flatMap((key) => (live.includes(key.keyId) ? [key.pem().replaceAll('\n', '')] : []))
  const secretsFile = join(folder.dir, SECRETS_FILE)
  // The last build may hold the only copy of the key that has been deployed.
  const earlier: NodeJS.Dict<string> = existsSync(secretsFile) ? parseEnv(readText(secretsFile)) : {}
  ensureStoreKey(folder, earlier.STAMPGATE_STORE_KEY)
  const secrets = {
    STAMPGATE_KEYS: keys.join(''),
    STAMPGATE_ADMIN_TOKEN: folder.adminToken(),
    STAMPGATE_READONLY_TOKEN: folder.readOnlyToken(),
    STAMPGATE_STORE_KEY: folder.storeKey().text,
    STAMPGATE_FILES: Buffer.from(JSON.stringify(files)).toString('base64'),
  }
  const lines = Object.entries(secrets).map(([name, value = '']) => `${name}="${value}"\n`)
  writeWhole(secretsFile, lines.join(''), 0o600)

  ensureWranglerSettings(join(folder.dir, 'wrangler.toml'), setup, jurisdiction)
}

/** The texts of the files that links read, by path. It throws if a link could not be made from them. */
function secretFiles({ reach }: Folder, setup: Setup): Record<string, string> {
  const files: Record<string, string> = {}
  planLinks(setup, { ...reach, readFile: (path) => (files[path] = reach.readFile(path)) })
  return files
}

function writeEntry(folder: Folder, bundle: object): void {
  const dir = join(folder.dir, 'worker')
  mkdirSync(dir, { recursive: true })
  const library = relative(realpathSync(dir), fileURLToPath(new URL('dist/worker/index.js', PACKAGE_ROOT))).replaceAll(
    sep,
    '/',
  )
  const lines = [
    '// Written by `stampgate worker build` from stampgate.toml and keys/. It holds no private key.',
    `import { createWorker } from ${JSON.stringify(library)}`,
    `const worker = createWorker(JSON.parse(${JSON.stringify(JSON.stringify(bundle))}))`,
    'export const Shard = worker.Shard',
    'export default worker.handler',
  ]
  writeWhole(join(dir, 'index.js'), `${lines.join('\n')}\n`)
}

/** Runs Wrangler, and returns whether it succeeded. */
async function wrangler(folder: Folder, args: string[], env: object = {}): Promise<boolean> {
  const child = spawn(process.execPath, [findWrangler(folder), ...args], {
    cwd: folder.dir,
    stdio: 'inherit',
    env: { ...process.env, ...env },
  })
  void interrupted().then(() => child.kill())
  const [code] = (await once(child, 'exit')) as [number | null]
  process.exitCode = code ?? 0
  return code === 0
}

function findWrangler(folder: Folder): string {
  try {
    const paths = [resolve(folder.dir), process.cwd(), fileURLToPath(PACKAGE_ROOT)]
    return join(
      dirname(createRequire(import.meta.url).resolve('wrangler/package.json', { paths })),
      'bin',
      'wrangler.js',
    )
  } catch {
    throw new Refusal(
      'no-wrangler',
      "Wrangler is not installed. Run `npm install wrangler@4.86` in the gateway's folder.",
    )
  }
}

/** A sample folder with two hubs and a route between them. It is created on first use. */
async function sampleIn(folder: Folder): Promise<Folder> {
  if (existsSync(folder.configFile)) return folder
  await init(folder, { id: 'acme.gateway', location: 'EU', edgeResidency: 'storage-only' })
  await addHub(new Change(folder), 'acme.reader', { clearance: 'internal' })
  const change = new Change(folder)
  change.toml.append('[[peers."acme.hub".labels]]', {
    topics: ['>'],
    classification: 'internal',
    residency: 'EU',
    model_class: 'frontier-ok',
    ttl_seconds: 3600,
  })
  change.toml.append('[[routes]]', { from: 'acme.hub', to: 'acme.reader', topics: ['>'] })
  await change.apply()
  return folder
}

function sampleHints(folder: Folder, port: string): string[] {
  return [
    `A sample gateway, in ${folder.dir}. Once it is ready, try:`,
    `  curl http://127.0.0.1:${port}/v1/publish/trades.executed -H "Authorization: Bearer $(cat ${shellWord(folder.tokenFile('acme.hub'))})" -d hello`,
    `  node dist/cli/stampgate.js --dir ${shellWord(folder.dir)} subscribe --as acme.reader --payload`,
    '',
  ]
}
