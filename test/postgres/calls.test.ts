import { expect, test } from 'vitest'
import {
  callRoute,
  echoService,
  expectCall,
  expectClosed,
  failureOf,
  openCall,
  reading,
  serviceAt,
  streamingService,
  unstartedCallers,
} from '../support/calls.js'
import { eventually, range, sleep } from '../support/environment.js'
import { leaderFirst, replicaOf } from '../support/replicas.js'
import { auditClean } from '../support/scenario.js'

test('a call is answered at whichever replica it was made, though others carry it and its reply', async () => {
  const service = await echoService()
  const { acme, globex, start } = await unstartedCallers(serviceAt(service.url))
  const others = [await replicaOf(acme), await replicaOf(globex)]
  for (const gateway of [acme, others[0]]) gateway.config.peers[globex.id].push_to = others[1].url
  await start()
  await Promise.all(others.map((replica) => replica.start()))
  const ask = (index) =>
    [acme, others[0]][index % 2].call('acme.hub', '/v1/call/a', { method: 'POST', body: String(index) })
  expect((await Promise.all(range(20).map(ask))).map(({ body }) => Number(body))).toEqual(range(20))
  expect(service.requests).toHaveLength(20)
  await auditClean(acme, globex)
})

test('a request that a dead replica had out is not made again by the next', async () => {
  const service = await echoService(() => undefined)
  const { acme, globex, ask } = await unstartedCallers(serviceAt(service.url), { runtimes: ['node', 'process'] })
  const other = await replicaOf(globex, 'node')
  acme.config.peers[globex.id].push_to = other.url
  await Promise.all([acme.start(), globex.start()])
  expect((await leaderFirst(globex, await other.start()))[0]).toBe(globex)
  const answer = ask('a', { headers: { 'stampgate-timeout': '600' } })
  await eventually(() => expect(service.requests).toHaveLength(1))
  await globex.stop('SIGKILL')
  expect([failureOf(await answer), service.requests.length]).toEqual(['502 outcome-unknown', 1])
})

test("a call waits out another replica's change of settings, and is not told to try again", async () => {
  const service = await echoService(async (_, body, response) => {
    await other.change(addRoute)
    response.end(body)
  })
  const addRoute = (config) => {
    config.routes = [callRoute('acme.hub', globex.id, ['a', 'b'])]
  }
  const { acme, globex, ask, start } = await unstartedCallers(serviceAt(service.url))
  const other = await replicaOf(acme)
  globex.config.peers[acme.id].push_to = other.url
  await start()
  await other.start()
  const answer = ask('a', { method: 'POST', body: 'once' })
  await eventually(async () => expect(await other.peer('acme.hub')).toMatchObject({ received: 1, calls_in_flight: 0 }))
  expect(await Promise.race([answer, sleep(500)])).toBeUndefined()
  await acme.change(addRoute)
  expect([(await answer).body, service.requests.length]).toEqual(['once', 1])
})

test('a stream is read and cancelled at one replica while others carry its pieces and its notices', async () => {
  const service = await streamingService()
  const { acme, globex, start } = await unstartedCallers(serviceAt(service.url))
  const [acme2, globex2] = [await replicaOf(acme), await replicaOf(globex)]
  for (const gateway of [acme, acme2]) gateway.config.peers[globex.id].push_to = globex2.url
  await start()
  await Promise.all([leaderFirst(acme), leaderFirst(globex)])
  await Promise.all([acme2.start(), globex2.start()])

  const answer = await openCall(acme2, 'a')
  const [response, body] = [await service.next(), reading(answer)]
  // More than the window, so the count of what has been read must get back.
  const text = `${'x'.repeat(8 * 1_048_576)}.`
  response.write(text)
  expect(await body.until('.')).toHaveLength(text.length)
  await body.cancel()
  await expectClosed(response)
  for (const gateway of [acme, globex2])
    await expectCall(gateway, answer, { state: 'cancelled', streamed: { bytes: text.length } })
  await auditClean(acme, globex)
})

test('a stream that a dead replica was reading is broken off by the next', async () => {
  const service = await streamingService()
  const { acme, globex } = await unstartedCallers(serviceAt(service.url), { runtimes: ['node', 'process'] })
  const other = await replicaOf(globex, 'node')
  acme.config.peers[globex.id].push_to = other.url
  await Promise.all([acme.start(), globex.start()])
  expect((await leaderFirst(globex, await other.start()))[0]).toBe(globex)

  const answer = await openCall(acme, 'a', { headers: { 'stampgate-timeout': '600' } })
  await globex.stop('SIGKILL')
  expect([await reading(answer).rest(), service.requests.length]).toEqual(['broken', 1])
  await expectCall(acme, answer, { state: 'broken', failure: { code: 'reply-broken' } })
})
