import { randomUUID } from 'node:crypto'
import { describe, expect, inject, test } from 'vitest'
import { ledgerOf } from '../support/audit.js'
import { callers, label, serviceAt, unstartedCallers } from '../support/calls.js'
import { eventually, sleep } from '../support/environment.js'
import { PROTOCOLS } from '../support/mcp.js'
import { auditClean } from '../support/scenario.js'

const OLDER = PROTOCOLS['2025-11-25']
const urlOf = ({ url }, topic = 'tools') => `${url}/v1/call/${topic}`
const textOf = ({ content }) => content[0].text
const namesIn = ({ tools }) => tools.map(({ name }) => name)

describe.each(Object.entries(PROTOCOLS))('in the protocol of %s,', (_, { serve, connect }) => {
  test.each([
    ['an open route', undefined],
    ['a route with tools', ['*']],
  ])('progress, the standing stream, elicitation, sampling and cancellation work on %s', async (_, tools) => {
    const server = await serve()
    const { acme, globex, start } = await unstartedCallers(serviceAt(server.url), { dials: 'acme' })
    globex.config.routes[0].tools = tools
    await start()
    const { callTool, listen, errors } = await connect(urlOf(acme))

    let changes = 0
    await listen(() => changes++)
    await eventually(async () => {
      server.toolsChanged()
      await sleep(100)
      expect(changes).toBeGreaterThan(0)
    })

    // On virtual time the tool takes 35 s, which is over the timeout.
    const stepMs = inject('runtime') === 'node' && inject('store') === 'node' ? 5000 : 200
    const early = []
    const onprogress = ({ progress }) => server.events.includes('slow') || early.push(progress)
    expect(textOf(await callTool({ name: 'slow', arguments: { stepMs } }, { onprogress }))).toBe('done')
    expect(early.slice(0, 3)).toEqual([1, 2, 3])

    expect(textOf(await callTool({ name: 'ask' }))).toBe('Köln Hi')

    const agent = new AbortController()
    const hanging = callTool({ name: 'hang' }, { signal: agent.signal })
    await eventually(() => expect(server.events).toContain('hanging'))
    agent.abort()
    await expect(hanging).rejects.toThrow()
    await eventually(() => expect(server.events).toContain('aborted'))
    expect(errors).toEqual([])
    await auditClean(acme, globex)
  })

  test.each(['globex', 'acme'])(
    'a route at %s lists and runs only its tools, and its ledger names them',
    async (name) => {
      const server = await serve()
      const pair = await unstartedCallers(serviceAt(server.url))
      Object.assign(pair[name].config.routes[0], { tools: ['get_result', 'list_*'], prompts: true })
      await pair.start()
      const { client, callTool } = await connect(urlOf(pair.acme))

      expect(namesIn(await client.listTools())).toEqual(['get_result', 'list_orders'])
      expect(Object.keys(client.getServerCapabilities()).sort()).toEqual(['prompts', 'tools'])
      expect(textOf(await callTool({ name: 'list_orders', arguments: { who: 'SECRET' } }))).toBe('list_orders')
      await expect(callTool({ name: 'delete_order' })).rejects.toMatchObject({
        code: -32602,
        message: expect.stringMatching(/not allow this (tool|request)/),
      })
      await expect(client.readResource({ uri: 'memo://one' })).rejects.toMatchObject({ code: -32601 })
      expect((await client.getPrompt({ name: 'greet' })).messages).toHaveLength(1)
      expect(server.events).toEqual(['list_orders'])

      const ledger = await ledgerOf(pair[name])
      expect(ledger.find(({ allowed_by }) => allowed_by?.tool).allowed_by).toEqual({
        route: 0,
        tools: 'list_*',
        tool: 'list_orders',
      })
      expect(ledger.flatMap(({ refused_by }) => refused_by?.setting ?? [])).toEqual(['tools', 'resources'])
      expect(JSON.stringify(ledger)).not.toMatch(/SECRET|delete_order|memo/)
      const { rows } = await auditClean(pair.acme, pair.globex)
      expect(new Set(rows.flatMap(({ call_tool }) => call_tool ?? []))).toEqual(new Set(['list_orders']))
    },
  )
})

test('a stream that the server closes is resumed by Last-Event-ID', async () => {
  const server = await OLDER.serve()
  const { acme } = await callers(serviceAt(server.url))
  const { callTool } = await OLDER.connect(urlOf(acme))
  expect(textOf(await callTool({ name: 'resumed' }))).toBe('after the break')
  expect(server.requests.filter(({ headers }) => headers['last-event-id'])).toHaveLength(1)
})

test.each([
  ['no sessions', { enableJsonResponse: true }, 0],
  ['sessions', { sessionIdGenerator: randomUUID }, 1],
])('an MCP client lists and calls a tool across two gateways, with %s', async (_, options, open) => {
  const { url, sessions } = await OLDER.serve(options)
  const { acme, globex } = await callers(serviceAt(url))
  const { client, callTool, transport, errors } = await OLDER.connect(urlOf(acme))
  expect((await client.listTools()).tools).toContainEqual(
    expect.objectContaining({ name: 'slow', inputSchema: expect.objectContaining({ required: ['stepMs'] }) }),
  )
  for (const name of ['get_result', 'delete_order']) expect(textOf(await callTool({ name }))).toBe(name)
  expect(sessions.size).toBe(open)
  await transport.terminateSession()
  expect([sessions.size, errors]).toEqual([0, []])
  await auditClean(acme, globex)
})

test('an agent on frontier models is refused local-only answers, and is told why', async () => {
  const { url } = await OLDER.serve({})
  const localOnly = (topics) => [label(topics, { model_class: 'local-only' })]
  const { acme, globex, start } = await unstartedCallers(serviceAt(url, { labels: localOnly(['hr']) }))
  acme.config.peers['acme.hub'].model = 'frontier'
  await start()
  const why = { code: 403, message: expect.stringMatching(/class of AI model.*model-class-violation/) }
  await expect(OLDER.connect(urlOf(acme, 'hr'))).rejects.toMatchObject(why)
  const { callTool } = await OLDER.connect(urlOf(acme))
  await globex.change(({ peers }) => Object.assign(peers['globex.pricing'], { labels: localOnly(['>']) }))
  await expect(callTool({ name: 'get_result' })).rejects.toMatchObject(why)
  await auditClean(acme, globex)
})
