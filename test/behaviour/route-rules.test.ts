import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { ledgerOf } from '../support/audit.js'
import { callRoute, echoService, expectCall, failureOf, serviceAt, unstartedCallers } from '../support/calls.js'
import { auditClean } from '../support/scenario.js'
import { HANDLING, sealingHubs } from '../support/sealing.js'

test('a request needs one route whose paths allow it, and the ledger has the rule and not the path', async () => {
  const service = await echoService()
  const { acme, globex, ask, start } = await unstartedCallers(serviceAt(service.url))
  globex.config.routes = ['GET /results/*', 'POST /orders'].map((rule) => ({
    ...callRoute(acme.id, 'globex.pricing'),
    paths: [rule],
  }))
  await start()
  const allowed = [await ask('a/admin/../results/SECRET'), await ask('a/orders', { method: 'POST' })]
  const refused = [await ask('a/results/SECRET', { method: 'DELETE' }), await ask('a/results/../SECRET')]
  expect([...allowed, ...refused].map(failureOf)).toEqual([
    '200 null',
    '200 null',
    '403 path-not-allowed',
    '403 path-not-allowed',
  ])
  expect(service.requests.map(({ url }) => url)).toEqual(['/results/SECRET', '/orders'])
  await expectCall(globex, allowed[1], { allowed_by: { route: 1, paths: 'POST /orders' } })
  const { traces } = await globex.admin(`trace?message_id=${refused[0].headers.get('stampgate-message-id')}`)
  expect(traces).toMatchObject([{ code: 'path-not-allowed', refused_by: { route: 0, setting: 'paths' } }])
  const ledger = await ledgerOf(globex)
  expect([ledger[0].version, JSON.stringify(ledger).includes('SECRET')]).toEqual([3, false])
  await auditClean(acme, globex)
})

test.each([{ tools: ['*'] }, { paths: ['* /**'] }])('a sealed request is refused on a route with %o', async (rules) => {
  const { gateway, desk, risk, clientOf } = await sealingHubs()
  await gateway.change(({ routes }) => Object.assign(routes.at(-1), rules))
  const call = clientOf(desk).call('pricing', { sealFor: [risk.id], sovereignty: HANDLING })
  await expect(call).rejects.toMatchObject({ code: 'sealed-request' })
})

test('a service gets the token in its file in place of the JWT, and never that of the caller', async () => {
  const service = await echoService()
  const { globex, ask, start } = await unstartedCallers(
    serviceAt(service.url, { service_token_file: 'secrets/pricing.token' }),
  )
  const save = (text) => writeFileSync(join(globex.write().folder.dir, 'secrets/pricing.token'), text)
  save('sk-first\n')
  await start()
  await ask('a')
  save('Basic dXNlcjpwdw==')
  await globex.change(() => undefined)
  await ask('a')
  expect(service.requests.map(({ headers }) => headers.authorization)).toEqual([
    'Bearer sk-first',
    'Basic dXNlcjpwdw==',
  ])
  expect(JSON.stringify([await ledgerOf(globex), await globex.admin('status'), globex.logs])).not.toContain('sk-first')
})
