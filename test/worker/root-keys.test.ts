import { mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { mockServer } from '../support/environment.js'
import { chain, organisation, startAll } from '../support/federation.js'

test("a partner gets a Worker's revocation only once the deployment has dated it", async () => {
  const [globex, acme] = await chain([await organisation('globex', 'node'), await organisation('acme')])
  await startAll([acme, globex])
  const { keyId } = acme.folder.setup().signer(Date.now())
  await acme.does('key', 'revoke', keyId)
  expect(await acme.versionOf(acme.id)).toBe(1)

  // The Worker runs the new build already. This stand-in for Wrangler only reports where.
  const wrangler = join(acme.folder.dir, 'node_modules/wrangler')
  const report = JSON.stringify({ type: 'deploy', targets: [await inFrontOf(acme)] })
  mkdirSync(join(wrangler, 'bin'), { recursive: true })
  writeFileSync(join(wrangler, 'package.json'), '{}')
  writeFileSync(
    join(wrangler, 'bin/wrangler.js'),
    `require('node:fs').writeFileSync(process.env.WRANGLER_OUTPUT_FILE_PATH, '${report}')`,
  )
  const [, dated] = /dated (\S+)\.\n.*get the change automatically/.exec(await acme.run('worker', 'deploy'))
  await globex.admin('reload', { method: 'POST' })
  await globex.holds(acme.id, 2)
  expect(await globex.run('key', 'list')).toContain(`key ${keyId} in EU, revoked ${dated}`)
})

/** Passes requests on to the Worker, but says that its build is the newest. */
function inFrontOf({ url }) {
  return mockServer(async ({ method, url: path }, body, response) => {
    if (path === '/healthz') return response.end(JSON.stringify({ built_at: Date.now() }))
    response.writeHead((await fetch(url + path, { method, body })).status).end()
  })
}
