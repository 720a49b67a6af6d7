import fc from 'fast-check'
import { expect, test } from 'vitest'
import { createRequest } from '../../src/envelope/call.js'
import { withAllowedTools } from '../../src/terms/mcp-reply.js'
import { isPathRule, judge } from '../../src/terms/route-rules.js'

/** The code of the refusal, or else what allowed the request. */
function verdict(rules, line, { body, headers } = {}) {
  const [, method, path, query = ''] = /^(\S+) ([^?]*)\??(.*)$/.exec(line)
  const request = { method, path, query, headers: new Headers({ 'content-type': 'application/json', ...headers }) }
  const { refusal, allowedBy } = judge(rules, 0, createRequest(request, { topic: 'a', payload: body }))
  return refusal?.code ?? allowedBy.tool ?? allowedBy.mcp ?? allowedBy.paths
}

const PATHS = { paths: ['GET /results/*', '* /files/**', 'POST /', 'GET /report-*.csv'] }

test.each([
  ['GET /results/42?full=1', 'GET /results/*'],
  ['GET /%72esults/K%C3%B6ln', 'GET /results/*'],
  ['DELETE /files/a/b/', '* /files/**'],
  ['POST ', 'POST /'],
  ['GET /report-2026.csv', 'GET /report-*.csv'],
  ...[
    'POST /results/42',
    'HEAD /results/42',
    'GET /Results/42',
    'GET /results',
    'GET /results/',
    'GET /results/42/',
    'GET /results/42/delete',
    'GET /results/42%2Fdelete',
    'GET /results/42%252Fdelete',
    'GET /results/42%5Cdelete',
    'GET /results/42%EF%BC%8Fdelete',
    'GET /results/;x',
    'GET /results/%00',
    'GET /results/%20',
    'GET /results/%FF',
    'GET //results/42',
    'GET /files',
    'GET /files//etc',
    'GET /report-x%3F.csv',
    'GET /report-.cs',
  ].map((line) => [line, 'path-not-allowed']),
  ['GET /results/42?_method=DELETE', 'ambiguous-request'],
  ['POST ?.method=DELETE', 'ambiguous-request'],
  ['POST ?a=1;_method=DELETE', 'ambiguous-request'],
  ['POST ?payment_method=card', 'POST /'],
])('%s is judged as %s', (line, expected) => {
  expect(verdict(PATHS, line)).toBe(expected)
})

test.each(['X-HTTP-Method-Override', 'X_HTTP_Method', 'X-Method-Override'])('%s is refused', (name) => {
  expect(verdict(PATHS, 'POST ', { headers: { [name]: 'DELETE' } })).toBe('ambiguous-request')
})

const FORM = 'application/x-www-form-urlencoded'
const MULTIPART = 'multipart/form-data; boundary=b'
const part = (name) => `--b\r\nContent-Disposition: form-data; name=${name}\r\n\r\nDELETE\r\n--b--\r\n`

test.each([
  [FORM, 'a=1&%5Fmethod=DELETE', true],
  ['', '_method=DELETE', true],
  [MULTIPART, part('"_method"'), true],
  [MULTIPART, part('"_me\\thod"'), true],
  [MULTIPART, part('_me\r\nthod'), true],
  ['application/json', '{"\\u005fmethod":"DELETE"}', true],
  [FORM, 'payment_method=card&note=_method', false],
  [MULTIPART, part('"payment_method"'), false],
  ['application/json', '{"method":"a","b":{"_method":1}}', false],
  ['text/plain', '_method=DELETE', false],
])('a POST of %j with the body %j names a second method: %s', (type, body, isRefused) => {
  const request = { body: Buffer.from(body), headers: { 'content-type': type } }
  expect(verdict(PATHS, 'POST ', request)).toBe(isRefused ? 'ambiguous-request' : 'POST /')
  expect(verdict(PATHS, 'POST /files/a', request)).toBe('* /files/**')
})

test('a compressed form could hide a second method', () => {
  const headers = { 'content-type': FORM, 'content-encoding': 'gzip' }
  expect(verdict(PATHS, 'POST ', { body: 'a', headers })).toBe('ambiguous-request')
})

test.each(['/results', 'get /a', 'GET a', 'GET /a/**/b', 'GET /a**', 'GET /a?b', 'GET /a/../b'])(
  '"%s" is no path rule',
  (rule) => {
    expect(isPathRule(rule)).toBe(false)
  },
)

const TOOLS = { tools: ['get_result', 'list_*'] }
const rpc = (method, params) => JSON.stringify({ jsonrpc: '2.0', id: 1, method, params })
const call = (name, more) => rpc('tools/call', { name, ...more })

test.each([
  [call('list_orders', { arguments: { a: 1, A: 2 }, _meta: {} }), 'list_orders'],
  [call('list_orders').replace('list_', 'list\\u005f'), 'list_orders'],
  [rpc('tools/list'), 'protocol'],
  ['{"jsonrpc":"2.0","id":0,"result":{}}', 'protocol'],
  [rpc('subscriptions/listen', { notifications: { toolsListChanged: true } }), 'protocol'],
  ...['delete_order', 'Get_Result', 'get_result ', 'list_\u0000', 'list_ x', ['get_result'], undefined].map((name) => [
    call(name),
    'tool-not-allowed',
  ]),
  ...[
    rpc('Tools/Call', { name: 'delete_order' }),
    rpc('tools/call\u0000', { name: 'delete_order' }),
    rpc('resources/read', { uri: 'a' }),
    rpc('prompts/list'),
    rpc('tasks/list'),
    rpc('completion/complete', { ref: { type: 'ref/prompt' } }),
    rpc('subscriptions/listen', { notifications: { resourceSubscriptions: ['a'] } }),
  ].map((body) => [body, 'method-not-allowed']),
  ...[
    `[${rpc('ping')},${call('delete_order')}]`,
    `${rpc('ping')}\n${call('delete_order')}`,
    call('delete_order').replace('}}', ',"name":"get_result"}}'),
    call('delete_order').replace('}}', ',"n\\u0061me":"get_result"}}'),
    call('get_result', { Name: 'delete_order' }),
    call('get_result', { na_me: 'delete_order' }),
    call('get_result', { 'name\u0000': 'delete_order' }),
    call('get_result').replace('}}', '},"paramſ":{"name":"delete_order"}}'),
    rpc('ping').replace('}', ',"Method":"tools/call"}'),
    call('delete_order').replace('}}', '},"result":{}}'),
    rpc('tools/call', ['delete_order']),
    rpc('subscriptions/listen', { notifications: { ResourceSubscriptions: ['a'] } }),
    '',
  ].map((body) => [body, 'ambiguous-request']),
])('the MCP message %s is judged as %s', (body, expected) => {
  expect(verdict(TOOLS, 'POST ', { body })).toBe(expected)
})

test.each([
  ['POST ', { 'mcp-method': 'tools/call', 'mcp-name': 'get_result' }, 'get_result'],
  ['POST ', { 'mcp-name': 'delete_order' }, 'ambiguous-request'],
  ['POST ', { mcp_method: 'tools/list' }, 'ambiguous-request'],
  ['POST ', { 'content-type': 'application/json; charset=utf-7' }, 'ambiguous-request'],
  ['POST ', { 'content-encoding': 'br' }, 'ambiguous-request'],
  ['DELETE ', {}, 'ambiguous-request'],
  ['POST /orders/1/delete', {}, 'path-not-allowed'],
  ['POST ?tool=delete_order', {}, 'path-not-allowed'],
])('an allowed call as %s with %o is judged as %s', (line, headers, expected) => {
  expect(verdict(TOOLS, line, { body: call('get_result'), headers })).toBe(expected)
})

test('paths beside tools say where the MCP server is, and a route can open resources', () => {
  const rules = { ...TOOLS, paths: ['* /mcp'], resources: true }
  const bodies = [call('get_result'), rpc('resources/list'), rpc('prompts/list')]
  expect(bodies.map((body) => verdict(rules, 'POST /mcp', { body }))).toEqual([
    'get_result',
    'resources',
    'method-not-allowed',
  ])
  expect([verdict(rules, 'GET /mcp'), verdict(rules, 'GET /other')]).toEqual(['protocol', 'path-not-allowed'])
})

test('a list of tools is filtered wherever its event stream is cut, and with any line ending', async () => {
  const list = (...names) =>
    JSON.stringify({ id: 1, result: { tools: names.map((name) => ({ name })), nextCursor: 'é' } })
  const [head, tail] = list('get_result', 'delete_order').split('"result":')
  const holds = async (end, size) => {
    const lines = [': hello', '', 'id: 7', `data: ${head}`, `data:"result":${tail}`, '', 'data: {"tools":1}', '', '']
    const bytes = Buffer.from(lines.join(end))
    async function* chunks() {
      for (let at = 0; at < bytes.length; at += size) yield bytes.subarray(at, at + size)
    }
    const headers = new Headers({ 'content-type': 'text/event-stream' })
    let text = ''
    for await (const chunk of withAllowedTools({ headers, chunks: chunks() }, [TOOLS], { path: '', query: '' }).chunks)
      text += Buffer.from(chunk)
    const events = text.replace(/\r\n?/g, '\n').split(/\n\n+/)
    expect(events).toEqual([': hello', `id: 7\ndata: ${list('get_result')}`, 'data: {"tools":1}', ''])
  }
  await fc.assert(fc.asyncProperty(fc.constantFrom('\n', '\r\n', '\r'), fc.integer({ min: 1, max: 200 }), holds), {
    seed: 1,
    numRuns: 300,
  })
})
