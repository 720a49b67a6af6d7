import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { ledgerOf } from '../support/audit.js'
import {
  callRoute,
  echoService,
  expectCall,
  failureOf,
  openCall,
  serviceAt,
  unstartedCallers,
} from '../support/calls.js'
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

test('a large POST that could name a second method needs a rule for any method', async () => {
  const service = await echoService((_, __, response) => response.end())
  const { globex, ask, start } = await unstartedCallers(serviceAt(service.url))
  globex.config.routes[0].paths = ['POST /orders', '* /uploads']
  await start()
  const body = `_method=DELETE&a=${'a'.repeat(1_048_576)}`
  const post = async (path, type) =>
    failureOf(await ask(`a${path}`, { method: 'POST', body, headers: { 'content-type': type } }))
  const form = 'application/x-www-form-urlencoded'
  expect([await post('/orders', form), await post('/orders', 'text/csv'), await post('/uploads', form)]).toEqual([
    '400 ambiguous-request',
    '200 null',
    '200 null',
  ])
})

test.each(['acme', 'globex'])(
  'two routes at %s to two MCP servers each list and refuse by their own tools',
  async (name) => {
    const list = { jsonrpc: '2.0', id: 1, result: { tools: [{ name: 'read' }, { name: 'delete' }] } }
    const service = await echoService((_, __, response) =>
      response.setHeader('content-type', 'application/json').end(JSON.stringify(list)),
    )
    const pair = await unstartedCallers(serviceAt(service.url))
    const [route] = pair[name].config.routes
    pair[name].config.routes = [
      { ...route, paths: ['* /sandbox'], tools: ['*'] },
      { ...route, paths: ['* /orders'], tools: ['read'] },
    ]
    await pair.start()
    const rpc = async (path, method, params) => {
      const body = JSON.stringify({ jsonrpc: '2.0', id: 1, method, params })
      const headers = { 'content-type': 'application/json' }
      return (await openCall(pair.acme, `a/${path}`, { method: 'POST', body, headers })).json()
    }
    expect([await rpc('sandbox', 'tools/list'), await rpc('orders', 'tools/list')]).toEqual([
      list,
      { ...list, result: { tools: [{ name: 'read' }] } },
    ])
    expect(await rpc('orders', 'tools/call', { name: 'delete' })).toMatchObject({ error: { code: -32602 } })
  },
)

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
