import { expect, test } from 'vitest'
import { ledgerOf } from '../support/audit.js'
import { eventually } from '../support/environment.js'
import { single } from '../support/gateway.js'
import { loginProvider, operators, tokenFor } from '../support/login.js'
import { replicaOf } from '../support/replicas.js'

test('every replica knows the operators, and one with an old folder does not let a removed operator back in', async () => {
  const login = await loginProvider()
  const first = await single({ operators: operators({ bob: 'operator' }), operator_login: login.settings })
  const second = await (await replicaOf(first)).start()
  const people = [{ token: tokenFor('bob') }, await login.signIn('alice')]
  for (const who of people) await second.call(who, '/admin/clock/confirm', { method: 'POST' })
  expect((await ledgerOf(first)).flatMap(({ operator }) => operator?.name ?? [])).toEqual([
    'bob',
    'alice@acme.example',
    'admin.token',
  ])

  await first.change((config) => delete config.operators)
  await eventually(async () =>
    expect((await second.call(people[0], '/admin/status')).body.code).toBe('settings-differ'),
  )
  expect((await second.call(people[0], '/admin/reload', { method: 'POST' })).body.code).toBe('settings-differ')
  expect((await first.call(people[0], '/admin/status')).status).toBe(401)
  expect((await second.admin('status')).replicas).toHaveLength(2)
})
