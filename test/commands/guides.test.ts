import { readdirSync, readFileSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { bin, eventually, launch, scratch } from '../support/environment.js'
import { follow, onboarding, page } from '../support/manual.js'

test('the examples of the README, in the folder of the demo, print what it shows', async () => {
  const demo = launch(process.execPath, [bin('stampgate'), 'demo'], { env: { TMPDIR: scratch() } })
  await eventually(() => expect(demo.stdout).toContain('Ctrl-C'), 90_000)
  const [, folder] = /running, in (.*)/.exec(demo.stdout)
  expect(await follow(page('README.md', '## Examples'), folder)).toBeGreaterThan(5)
})

test('the commands of docs/onboarding.md print what it shows, and keep the secrets private', async () => {
  const cwd = scratch()
  expect(await follow(page('docs/onboarding.md'), cwd)).toBeGreaterThan(15)
  const secrets = join(cwd, 'acme/secrets')
  expect(statSync(secrets).mode & 0o777).toBe(0o700)
  expect(new Set(readdirSync(secrets).map((file) => statSync(join(secrets, file)).mode & 0o777))).toEqual(
    new Set([0o600]),
  )
})

test('the commands of docs/federation.md print what it shows', async () => {
  expect(await follow(page('docs/federation.md'))).toBeGreaterThan(5)
})

test('the tutorial leads from an empty folder to an erased patient and three yeses', async () => {
  const cwd = scratch()
  expect(await follow(page('docs/tutorial.md'), cwd)).toBeGreaterThan(10)
  expect(readFileSync(join(cwd, 'record.csv'), 'utf8')).toContain(
    'Imaging and research,hospital.hub,Germany,research.hub,Switzerland,confidential,1,1,',
  )
})

// Pages that do not disturb each other share one pair of gateways.
test.each([
  ['api, witnessing and erasure', [['api'], ['link-protocol'], ['witnessing'], ['erasure']]],
  ['calls and MCP', [['calls'], ['mcp']]],
  [
    'monitoring, operations and faults',
    [['monitoring', '', '## Alerts'], ['operations', '## Parked envelopes'], ['faults']],
  ],
  ['keys', [['keys', '', '## Rotate']]],
  ['queues', [['queues']]],
  ['files', [['files']]],
  ['sealing', [['sealing', '', '## What a gateway still sees']]],
  ['webhooks', [['webhooks', '', '## Publish from any language']]],
])('after onboarding, the commands for %s print what the manual shows', async (_, parts) => {
  const guides = parts.map(([name, ...part]) => page(`docs/${name}.md`, ...part))
  for (const guide of guides) expect(guide).toContain('```console')
  await follow(onboarding() + guides.join('\n'))
})
