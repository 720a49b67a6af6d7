import { createHash } from 'node:crypto'
import { readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { userInfo } from 'node:os'
import { join } from 'node:path'
import { expect, onTestFinished, test, vi } from 'vitest'
import { ledgerOf } from '../support/audit.js'
import { about } from '../support/data-subjects.js'
import { jsonLines, scratch, stampgate } from '../support/environment.js'
import { ADMIN_TOKEN, single } from '../support/gateway.js'
import { loginProvider, operators, tokenFor } from '../support/login.js'
import { tokenOf, unsigned } from '../support/parties.js'

const withId = (message_id) => unsigned('hello', { meta: { message_id } })

function commandsIn(dir) {
  onTestFinished(() => vi.unstubAllEnvs())
  return (token, ...args) => {
    vi.stubEnv('STAMPGATE_ADMIN_TOKEN', token)
    vi.stubEnv('SUDO_USER', undefined)
    return stampgate(dir, ...args)
  }
}

test('operator add prints a token that works at once, and operator remove ends it', async () => {
  const gateway = await single()
  const { dir, secretsDir, configFile } = gateway.folder
  const [run, elsewhere] = [commandsIn(dir), commandsIn(scratch())]
  const before = readFileSync(configFile, 'utf8')
  const token = (await run('', 'operator', 'add', 'Alice.Meyer', '--role', 'operator')).stdout.trim()
  for (const file of [configFile, ...readdirSync(secretsDir).map((name) => join(secretsDir, name))])
    expect(readFileSync(file, 'utf8')).not.toContain(token)
  expect((await run('', 'operator', 'list')).stdout).toBe('alice.meyer: operator\n')

  await gateway.send('acme.hub', [withId('m-1')])
  const remote = (...args) => elsewhere(token, ...args, '--url', gateway.url)
  expect(await remote('discard', '--peer', 'acme.reader', '--yes')).toMatchObject({ code: 0 })
  expect(await remote('erase', 'm-1')).toMatchObject({ code: 0 })
  expect((await remote('trace', 'm-1')).stdout).toMatch(
    /discarded for acme.reader at \S+ by alice.meyer \(personal token\).*erasure asked by alice.meyer \(personal token\) at acme.gateway/s,
  )

  for (const [args, said] of [
    [['add', 'alice.meyer', '--role', 'viewer'], 'has a token already'],
    [['add', 'a"]\n[x', '--role', 'viewer'], 'must be at most 64 letters'],
    [['add', 'bob', '--role', 'boss'], 'viewer, auditor, operator'],
    [['remove', 'bob'], 'There is no operator bob'],
  ])
    expect(await run('', 'operator', ...args)).toMatchObject({ stdout: '', stderr: expect.stringContaining(said) })
  await run('', 'operator', 'remove', 'alice.meyer')
  expect((await remote('status')).stderr).toContain('[unauthenticated]')
  expect(readFileSync(configFile, 'utf8').trim()).toBe(before.trim())
})

test("an auditor's JWT exports from a machine that has no folder, and cannot erase", async () => {
  const login = await loginProvider()
  const gateway = await single({ operator_login: login.settings })
  const { token } = await login.signIn('audrey')
  const run = (...args) => commandsIn(scratch())(token, ...args, '--url', gateway.url)
  const { operator } = jsonLines((await run('ledger', 'export')).stdout).find(({ type }) => type === 'exported')
  expect(operator).toMatchObject({ name: 'audrey@acme.example', via: 'login' })
  expect((await run('erase', 'm-1')).stderr).toContain('can only watch, and export the ledger')
})

test("a stopped gateway records the system's user as unauthenticated, and a restore keeps the name of an erasure", async () => {
  const gateway = await single({ operators: operators({ alice: 'operator' }) })
  const run = commandsIn(gateway.folder.dir)
  const [backup, person] = [join(scratch(), 'backup'), about('acme:P1001')]
  await gateway.send('acme.hub', [withId('m-1'), withId('m-2'), person])
  await run('', 'backup', '--out', backup)
  await run(tokenFor('alice'), 'erase', 'm-1')
  expect(await run(tokenFor('alice'), 'erase', '--data-subject', 'P1001', '--yes')).toMatchObject({ code: 0 })
  await gateway.stop()
  expect(await run('', 'restore', backup, '--yes')).toMatchObject({ code: 0 })
  await run(tokenFor('alice'), 'erase', 'm-2')

  const user = { name: userInfo().username, via: 'unauthenticated' }
  expect((await run('', 'trace', 'm-2')).stdout).toContain(`asked by the system user ${user.name} (unauthenticated)`)
  expect((await run('', 'trace', 'm-1')).stdout).toMatch(/asked by alice .* repeated after a restore/)
  expect((await run('', 'trace', '--data-subject', 'P1001')).stdout).toContain('alice (personal token) at acme.gateway')
  const ledger = await ledgerOf(await gateway.resume())
  expect(ledger.find(({ type }) => type === 'restored').operator).toEqual(user)
})

test('settings that could not say who acted, or that name no role, are refused with the cause', async () => {
  const gateway = await single()
  await gateway.stop()
  const { dir, configFile } = gateway.folder
  const before = readFileSync(configFile, 'utf8')
  const table = (name, token) =>
    `[operators.${name}]\nrole = "viewer"\ntoken_sha256 = "${createHash('sha256').update(token).digest('hex')}"\n`
  const login = (jwks_url, roles) =>
    `[operator_login]\nissuer = "a"\naudience = "b"\njwks_url = "${jwks_url}"\nroles = ${roles}\n`
  for (const [added, said] of [
    [table('a', 'same') + table('b', 'same'), 'is also that of a.'],
    [table('a', ADMIN_TOKEN), 'is also that of admin.token'],
    [table('a', tokenOf('acme.hub')), 'is also that of acme.hub'],
    [table('alice.meyer', 'x'), 'A name with a dot needs quotes'],
    [login('http://login.acme.example/jwks', '{ viewer = ["staff"] }'), 'must use https'],
    [login('https://login.acme.example/jwks', '{}'), 'gives nobody a role'],
    [login('https://login.acme.example/jwks', '{ operators = ["staff"] }'), 'operator?'],
  ]) {
    writeFileSync(configFile, `${before}\n${added}`)
    expect((await stampgate(dir, 'operator', 'add', 'new', '--role', 'viewer')).stderr).toContain(said)
  }
})
