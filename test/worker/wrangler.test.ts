import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { Folder } from '../../src/node/folder.js'
import { eventually, execute, freePort, launch, ROOT, scratch, shippedBin, stampgate } from '../support/environment.js'

test("the checkout's wrangler.toml passes a dry run", async () => {
  const run = await execute(
    process.execPath,
    [join(ROOT, 'node_modules/wrangler/bin/wrangler.js'), 'deploy', '--dry-run'],
    { cwd: ROOT },
  )
  expect(run).toMatchObject({ code: 0, stdout: expect.stringContaining('env.SHARDS') })
})

test("a folder's bundle has its cards and none of its secrets", async () => {
  const [folder, out] = [new Folder(scratch()), scratch()]
  await stampgate(
    folder.dir,
    'init',
    '--id',
    'acme.gateway',
    '--location',
    'EU',
    '--edge-residency',
    'regional-services',
  )
  expect(await stampgate(folder.dir, 'worker', 'deploy', '--', '--dry-run', '--outdir', out)).toMatchObject({ code: 0 })
  const bundle = readdirSync(out)
    .map((file) => readFileSync(join(out, file), 'utf8'))
    .join('')
  const [key] = folder.privateKeys()
  const secrets = [
    key.pem().split('\n')[1],
    folder.adminToken(),
    readFileSync(folder.tokenFile('acme.hub'), 'utf8').trim(),
  ]
  expect([key.publicKey, ...secrets].map((text) => bundle.includes(text))).toEqual([true, false, false, false])
  expect(readFileSync(join(folder.dir, 'wrangler.toml'), 'utf8')).toMatch(/workers_dev = false/)
})

test('the sample runs under wrangler dev with no editing, and the commands work against it', async () => {
  const [dir, port] = [scratch(), await freePort()]
  const sample = join(dir, '.wrangler/sample')
  const dev = launch(
    process.execPath,
    [shippedBin('stampgate'), '--dir', dir, 'worker', 'dev', '--sample', '--port', String(port)],
    { endWith: 'SIGTERM' },
  )
  await eventually(async () => expect((await fetch(`http://127.0.0.1:${port}/healthz`)).status, dev.stderr).toBe(200))
  expect((await stampgate(sample, 'publish', '--as', 'acme.hub', 'a.b', 'hello')).stdout).toContain(
    'released to acme.reader',
  )
  expect((await stampgate(sample, 'subscribe', '--as', 'acme.reader', '--payload', '--count', '1')).stdout).toBe(
    'hello\n',
  )
  expect((await stampgate(sample, 'ledger', 'export')).stdout).toContain('"type":"head"')
  expect(await (await fetch(`http://127.0.0.1:${port}/console`)).text()).not.toContain('__name')
})
