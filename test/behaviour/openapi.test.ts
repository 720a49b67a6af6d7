import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { inspectRoutes } from 'hono/dev'
import { expect, inject, test } from 'vitest'
import { createApp } from '../../src/api/app.js'
import { textToSign } from '../../src/chain/document.js'
import { createRequest } from '../../src/envelope/call.js'
import { signStatement } from '../../src/evidence/statement.js'
import { draftCards } from '../../src/node/root.js'
import { callRoute, echoService, serviceAt, unstartedCallers } from '../support/calls.js'
import { expectStates, requestBy } from '../support/data-subjects.js'
import { eventually, jsonLines, ROOT } from '../support/environment.js'
import { PART, smallFile } from '../support/files.js'
import { ADMIN_TOKEN, route, single } from '../support/gateway.js'
import {
  expectDescribedAnswer,
  expectDescribedRequest,
  expectValid,
  METHODS,
  operationFor,
  operations,
  spec,
} from '../support/openapi.js'
import { hub, stamped, unsigned } from '../support/parties.js'

const ADMIN = { token: ADMIN_TOKEN }
const json = (value) => ({ headers: { 'content-type': 'application/json' }, body: JSON.stringify(value) })
const batch = (lines) => ({ headers: { 'content-type': 'application/x-ndjson' }, body: lines.join('\n') })
const example = ({ name }) => name.replace(/\{\w+\}/g, 'x').split(' ')

test('docs/openapi.yaml has every route of this release, and no other', () => {
  const routes = inspectRoutes(createApp({}, {}))
    .filter(({ isMiddleware, path }) => !isMiddleware && !path.startsWith('/console'))
    // This route only says that there is no such operation.
    .filter(({ path }) => path !== '/v1/queues/*')
    .flatMap(({ method, path }) => {
      const template = path.replace(/:(\w+)(\{.*?\})?/g, '{$1}').replace('/call/*', '/call/{topic}/{path}')
      return (method === 'ALL' ? METHODS : [method]).map((each) => `${each.toUpperCase()} ${template}`)
    })
  expect(operations.map(({ name }) => name).sort()).toEqual(routes.sort())
  expect(spec.info.version).toBe(JSON.parse(readFileSync(join(ROOT, 'package.json'), 'utf8')).version)
})

test('an operation needs a credential exactly if docs/openapi.yaml says so, and takes the parameters that it lists', async () => {
  const gateway = await single()
  for (const operation of operations) {
    const [method, path] = example(operation)
    if (method === 'HEAD') continue
    const answer = await gateway.call(undefined, path, { method })
    expect(answer.status === 401, operation.name).toBe(operation.security?.length !== 0)
    expectDescribedAnswer(operation, answer)

    const listed = operation.parameters.filter((each) => each.in === 'query').map(({ name }) => name)
    if (listed.length === 0 || ['/v1/subscribe', '/readyz'].includes(path)) continue
    const refusal = await gateway.call(path.startsWith('/v1') ? 'acme.hub' : ADMIN, `${path}?nonsense=1`, { method })
    expectDescribedAnswer(operation, refusal)
    expect(refusal.body.detail ?? refusal.result.message).toContain(`It takes ${listed.join(', ')}.`)
  }
})

test('the answers of running gateways are as docs/openapi.yaml describes them', async () => {
  const pair = await unstartedCallers(serviceAt((await echoService()).url))
  const { acme, globex } = pair
  Object.assign(acme.config.peers, hub('acme.abroad', 'US'))
  acme.config.routes.push(route('acme.hub', globex.id), route('acme.hub', 'acme.abroad'))
  Object.assign(globex.config.peers, hub('globex.hub', 'FR'))
  globex.config.routes.push(route(acme.id, 'globex.hub', ['trades.>']))
  Object.assign(pair.acme.config.peers, hub('acme.stock', 'DE'))
  pair.acme.config.routes = [
    callRoute('acme.hub', 'acme.stock', ['stock']),
    ...pair.acme.config.routes.map((each) => (each.calls ? { ...each, topics: ['pricing'] } : each)),
  ]
  await pair.start()

  const succeeded = new Set()
  async function ask(status, who, request, init = {}, gateway = acme) {
    const [method, target] = request.split(' ')
    const operation = operationFor(method, target)
    const answer = await gateway.call(who, target, { method, ...init })
    expect(answer.status, `${request}: ${JSON.stringify(answer.body)}`).toBe(status)
    expectDescribedAnswer(operation, answer)
    if (status >= 400) return answer
    expectDescribedRequest(operation, target, init)
    succeeded.add(operation.name)
    return answer
  }

  // Envelopes: delivered, withheld, parked, repeated and refused.
  const order = { headers: { 'idempotency-key': 'order-17', 'stampgate-attribute': 'desk=rates' }, body: 'hello' }
  const { digest } = (await ask(200, 'acme.hub', 'POST /v1/publish/trades.executed?ttl_seconds=600', order)).result
  await ask(200, 'acme.hub', 'POST /v1/publish/trades.executed?ttl_seconds=600', order)
  await ask(409, 'acme.hub', 'POST /v1/publish/trades.executed', { ...order, body: 'other' })
  await ask(200, 'acme.hub', `POST /v1/publish/trades.scored?derived_from=${digest}&ttl_seconds=60`)
  await ask(403, 'acme.hub', 'POST /v1/publish/trades.executed?residency=any')
  await ask(200, 'acme.hub', 'POST /v1/envelopes', json(unsigned('unrouted', { topic: 'news' })))
  await ask(200, 'acme.hub', 'POST /v1/envelopes', batch([JSON.stringify(unsigned()), '{"meta":1}']))
  await ask(415, 'acme.hub', 'POST /v1/envelopes', { body: 'text' })
  const forged = { ...stamped(unsigned(), globex.self, acme.self), payload: 'AAAA' }
  await ask(403, globex.self, 'POST /v1/envelopes', json(forged))
  await ask(200, globex.self, 'POST /v1/envelopes', batch([]))
  await acme.expectPeer(globex.id, { backlog: 0, parked: 1 })
  await ask(200, 'acme.hub', `GET /v1/envelopes/${digest}`)
  await ask(404, globex.self, `GET /v1/envelopes/${digest}`)

  const socket = await globex.socket('globex.hub', 'name=risk&after=start&topics=trades.>&shard=0')
  expectValid({ $ref: '#/components/schemas/Envelope' }, (await socket.next('envelope')).envelope, 'An envelope')
  succeeded.add('GET /v1/subscribe')
  await ask(426, 'acme.hub', 'GET /v1/subscribe')
  await ask(204, 'globex.hub', 'DELETE /v1/subscriptions/risk', {}, globex)

  // Signed documents.
  const cards = draftCards([globex.self.card], undefined, globex.self.publicKey)
  await ask(204, undefined, 'PUT /v1/documents', json({ ...cards, signature: globex.self.sign(textToSign(cards)) }))
  await ask(200, globex.self, 'POST /v1/documents', json({ have: { [globex.self.keyId]: { version: 0 } } }))
  await ask(200, ADMIN, 'GET /admin/documents')

  // Files.
  const file = smallFile(PART, { topic: 'scans.ct' })
  const { upload } = (await ask(409, 'acme.hub', 'POST /v1/envelopes', json(file.envelope))).result
  await ask(204, 'acme.hub', 'PUT /v1/parts/0', { headers: { 'stampgate-upload': upload }, body: file.bytes })
  await ask(200, ADMIN, 'GET /admin/status')
  const scan = (await ask(200, 'acme.hub', 'PUT /v1/publish/trades.scan?ttl_seconds=600', { body: 'scan' })).result
    .digest
  await ask(200, globex.self, `GET /v1/envelopes/${scan}/envelope`)
  await ask(200, globex.self, `GET /v1/envelopes/${scan}/payload`)

  // Work queues. The first one stays, for the notice of the erasure below and for the operator's calls.
  const queue = (status, request, body) =>
    ask(status, 'globex.hub', request.replace(' ', ' /v1/queues/'), body && json(body), globex)
  const { messages } = (await queue(200, 'POST billing/pull?topics=trades.>&max=3&lease=60&max_attempts=3')).body
  const [first, second, third] = messages.map(({ lease }) => lease)
  await queue(200, 'POST billing/extend', { leases: [first, 'nonsense'], lease: 90 })
  await queue(200, 'POST billing/ack', { leases: [first] })
  await queue(200, 'POST billing/park', { leases: [second], code: 'bad-order' })
  await queue(200, 'POST billing/retry', { leases: [second, third] })
  await queue(409, 'POST billing/pull?max_attempts=4')
  await queue(200, 'POST spare/pull?topics=none&wait=0')
  await queue(204, 'DELETE spare')
  await queue(404, 'POST spare/ack', { leases: [] })
  for (const path of ['status', `trace?message_id=${messages[1].envelope.meta.message_id}`])
    await ask(200, ADMIN, `GET /admin/${path}`, {}, globex)

  // Calls.
  for (const method of METHODS) await ask(200, 'acme.hub', `${method.toUpperCase()} /v1/call/pricing/quote`)
  const failed = await ask(403, 'acme.hub', 'GET /v1/call/pricing/quote', { headers: { 'stampgate-residency': 'DE' } })
  expectValid({ $ref: '#/components/schemas/Problem' }, failed.body, 'A failed call')
  const request = createRequest(
    { method: 'GET', path: '/quote', query: '', headers: new Headers() },
    { topic: 'pricing' },
  )
  const called = (await ask(200, 'acme.hub', 'POST /v1/calls', json(request))).headers.get('stampgate-digest')
  await ask(204, 'acme.hub', `DELETE /v1/calls/${called}?topic=pricing`)
  await ask(404, 'acme.hub', `GET /v1/calls/${called}?topic=pricing`)
  const unanswered = await acme.post(
    'acme.hub',
    createRequest({ method: 'GET', path: '', query: '', headers: new Headers() }, { topic: 'stock' }),
  )
  await ask(204, 'acme.hub', `DELETE /v1/calls/${unanswered.result.digest}?topic=stock`)
  await ask(200, 'acme.stock', `GET /v1/calls/${unanswered.result.digest}?topic=stock&read=0`)
  await ask(204, globex.self, 'POST /v1/call-reads', json({ reads: [{ digest: called, topic: 'pricing', read: 1 }] }))
  const failures = [{ digest, topic: 'pricing', code: 'no-route', by: globex.id, leg: 'request' }]
  await ask(204, globex.self, 'POST /v1/call-failures', json({ failures }))
  await ask(403, 'acme.hub', 'POST /v1/call-failures', json({ failures }))

  // Erasure.
  await ask(200, 'acme.hub', `DELETE /v1/envelopes/${digest}`)
  await ask(200, ADMIN, 'POST /admin/erase?message_id=order-17')
  const subject = { digest, message_id: 'order-17', topic: 'trades.executed', to: globex.id }
  const signed = signStatement('erasure', subject, acme.self, Date.now())
  const requests = [signed, { ...signed, topic: 'altered' }]
  const { answers } = (await ask(200, acme.self, 'POST /v1/erasures', json({ requests }), globex)).body
  expect(answers).toMatchObject([{ confirmations: [{ by: globex.id }] }, { code: 'erasure-invalid' }])
  await eventually(async () => {
    const { erasure } = (await ask(200, 'acme.hub', `GET /v1/envelopes/${digest}`)).body
    expect(erasure.holders).toMatchObject([{ state: 'confirmed' }])
  })

  await ask(200, ADMIN, 'GET /admin/trace?message_id=order-17', {}, globex)
  expect((await queue(200, 'POST billing/pull?max=9')).body.erasures).toMatchObject([{ digest }])

  // Data subjects.
  const person = { data_subject: 'P1' }
  await ask(404, ADMIN, 'POST /admin/data-subjects/erase', json(person))
  await ask(200, 'acme.hub', 'POST /v1/publish/trades.executed', { headers: { 'stampgate-data-subject': 'P1' } })
  await eventually(async () => expect(JSON.stringify(await queue(200, 'POST billing/pull?max=9'))).toContain('acme:P1'))
  const { request_id } = (await ask(200, ADMIN, 'POST /admin/data-subjects/erase', json(person))).body.request
  await expectStates(acme, request_id, { [globex.id]: 'confirmed' })
  await ask(200, ADMIN, 'POST /admin/data-subjects/trace', json(person))
  await ask(200, ADMIN, `GET /admin/trace?message_id=${request_id}`)
  expect((await queue(200, 'POST billing/pull?max=9')).body.erasures).toContainEqual(
    expect.objectContaining({ request_id }),
  )
  await ask(200, acme.self, 'POST /v1/erasures', json({ requests: [requestBy(acme.self, 'acme:P2')] }), globex)
  await ask(200, globex.self, 'POST /v1/erasures/fetch', json({ shard: 0, state: 'queued', after: 0, answers: [] }))
  await ask(204, ADMIN, 'DELETE /admin/queues/globex.hub/billing', {}, globex)

  // Witnessing, with the test in the place of acme's link.
  const witness = async (name, who, message, gateway) =>
    (await ask(200, who, `POST /v1/witness/${name}`, json(message), gateway)).body
  const cosigned = await eventually(async () => {
    const { request } = await witness('offer', globex.self, { shard: 0, again: true })
    const { body } = await ask(200, acme.self, 'POST /v1/witness/add-checkpoint', { body: request }, globex)
    return { shard: 0, request, status: 200, body }
  })
  await witness('cosignature', globex.self, cosigned)
  const stale = cosigned.request.replace(/^old \d+/, 'old 0')
  await ask(409, acme.self, 'POST /v1/witness/add-checkpoint', { body: stale }, globex)
  await ask(400, acme.self, 'POST /v1/witness/add-checkpoint', { body: 'no checkpoint' }, globex)
  await witness('held', globex.self, { shard: 0 })
  const { history } = await witness('history', acme.self, { shard: 0, after: 0, since: 0 }, globex)
  await witness('recall', globex.self, { history, answered: [] })
  const { envelopes } = await witness('question', globex.self, { shard: 0, probe: true })
  const unknown = { position: 9, digest: '0'.repeat(64), topic: 'news' }
  expect(await witness('lacking', acme.self, { envelopes: [...envelopes, unknown] }, globex)).toEqual({
    positions: [9],
  })
  await witness('answer', globex.self, { shard: 0, positions: [] })
  await witness('search', globex.self, { shard: 0 })

  // Operators.
  for (const id of ['order-17', request.meta.message_id, forged.meta.message_id])
    await ask(200, ADMIN, `GET /admin/trace?message_id=${id}&inclusion=true`)
  for (const path of ['/admin/status', '/admin/checkpoints', '/metrics', '/healthz', '/readyz'])
    await ask(200, ADMIN, `GET ${path}`)
  await ask(200, ADMIN, `POST /admin/redrive?peer=${globex.id}`)
  await ask(200, ADMIN, `POST /admin/discard?peer=${globex.id}`)
  await ask(200, ADMIN, 'POST /admin/clock/confirm')
  const head = jsonLines((await ask(200, ADMIN, 'GET /admin/ledger')).body).find(({ type }) => type === 'head')
  await ask(400, ADMIN, 'POST /admin/prune', json({}))
  await ask(200, ADMIN, 'POST /admin/prune', json(head))
  const absent = { node: [], postgres: ['GET /admin/backup'], workerd: ['GET /admin/backup', 'POST /admin/reload'] }
  for (const name of absent.workerd) await ask(absent[inject('store')].includes(name) ? 404 : 200, ADMIN, name)
  expect(operations.map(({ name }) => name).filter((name) => !succeeded.has(name))).toEqual(absent[inject('store')])

  await acme.change((config) => Object.assign(config, { limits: { store_bytes: 1 } }))
  await ask(503, 'acme.hub', 'POST /v1/publish/trades.executed')
  await ask(503, undefined, 'GET /readyz')
})
