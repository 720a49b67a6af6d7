import { mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { eventually, execute, launch, ROOT, scratch, shippedBin } from '../support/environment.js'

test('the demo stays up, and the lines that it prints work when pasted', async () => {
  const demo = launch(process.execPath, [shippedBin('stampgate'), 'demo'], { env: { TMPDIR: scratch() } })
  await eventually(() => expect(demo.stdout).toContain('Ctrl-C'))
  const [publish, ...rest] = demo.stdout.match(/^ {2}(curl|node) .*/gm)
  expect((await execute('bash', ['-c', publish])).stdout).toContain('"released":["globex.gateway"]')
  await eventually(async () =>
    expect((await execute('bash', ['-c', rest.join('\n')])).stdout).toContain('OK: 3 records checked'),
  )
  expect((await execute('bash', ['-c', rest.at(-1)])).stdout).toContain('"isin":"FR0013508470"')
  demo.child.kill('SIGINT')
  expect(await demo.exited).toBe(0)
})

// These install from the registry, which a plain `npm test` should not need.
test.runIf(process.env.CI).each(['npm pack', 'a git URL'])(
  'installed from %s, it runs the demo, type-checks and builds a Worker',
  { timeout: 240_000 },
  async (source) => {
    const cwd = scratch()
    const run = async (file, ...args) => {
      const result = await execute(file, args, { cwd, env: { TMPDIR: join(cwd, 'tmp') } })
      expect(result, args.join(' ')).toMatchObject({ code: 0 })
      return result.stdout.trim()
    }
    mkdirSync(join(cwd, 'tmp'))
    writeFileSync(join(cwd, 'package.json'), '{"type":"module"}')
    const packed = async () =>
      join(cwd, (await run('npm', 'pack', '--ignore-scripts', '--silent', ROOT)).split('\n').at(-1))
    await run('npm', 'install', '--prefer-offline', source === 'npm pack' ? await packed() : `git+file://${ROOT}`)

    const installed = (name) => join(cwd, 'node_modules/.bin', name)
    expect(await run(installed('stampgate'), 'demo', '--once')).toContain('Audit of acme.gateway')
    await run(installed('verify-chain'), '--help')
    writeFileSync(
      join(cwd, 'use.ts'),
      "import { Client, type Envelope, loadCards } from 'stampgate'\nexport const sent: Promise<{ envelope: Envelope }> = new Client({ url: '', gateway: '', cards: loadCards('') }).publish({ topic: 'a' })\n",
    )
    await run(
      join(ROOT, 'node_modules/.bin/tsc'),
      '--noEmit',
      '--strict',
      '--skipLibCheck',
      '--module',
      'nodenext',
      'use.ts',
    )
    await run(installed('stampgate'), 'init', '--id', 'acme.gateway', '--location', 'any')
    await run(installed('stampgate'), 'worker', 'build')
    await run(join(ROOT, 'node_modules/.bin/wrangler'), 'deploy', '--dry-run')
  },
)
