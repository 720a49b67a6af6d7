import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { ledgerOf } from '../support/audit.js'
import {
  callers,
  callRoute,
  echoService,
  expectCall,
  expectClosed,
  failureOf,
  label,
  openCall,
  reading,
  serviceAt,
  streamingService,
  unstartedCallers,
} from '../support/calls.js'
import { eventually, freePort, jsonLines, scratch, sleep, stampgate, verifyChain } from '../support/environment.js'
import { ADMIN_TOKEN } from '../support/gateway.js'
import { hub } from '../support/parties.js'
import { proxyTo } from '../support/proxy.js'
import { auditClean } from '../support/scenario.js'
import { copyStore } from '../support/witnessing.js'

const requestOn = async (gateway, topic) =>
  (await ledgerOf(gateway)).find(({ type, header }) => type === 'admitted' && header.topic === topic)
const consoleOf = async (gateway, path) => (await gateway.call({ token: ADMIN_TOKEN }, `/console/${path}`)).body

test('an honest pair goes through every failure of a call, and its evidence says what is true', async () => {
  const service = await echoService(({ url }, _, response) => {
    if (url === '/crash') response.destroy()
    else if (url !== '/slow') response.setHeader('x-note', 'x'.repeat(url === '/large' ? 17_000 : 1)).end('fine')
  })
  const labels = [label(['local'], { model_class: 'local-only' }), label(['secret'], { classification: 'restricted' })]
  const { acme, globex, ask } = await unstartedCallers(serviceAt(service.url, { labels, clearance: 'internal' }))
  globex.clock = acme.clock
  Object.assign(acme.config.peers['acme.hub'], { model: 'frontier', limits: { calls: 1 } })
  Object.assign(acme.config.peers, hub('acme.other', 'DE'))
  acme.config.routes.push(callRoute('acme.hub', 'acme.other', ['twice']))
  globex.config.peers[acme.id].clearance = 'confidential'
  globex.config.peers['globex.away'] = serviceAt(`http://127.0.0.1:${await freePort()}`)
  globex.config.routes = [
    callRoute(acme.id, 'globex.pricing', ['fine', 'crash', 'slow', 'large', 'local', 'secret', 'uncleared']),
    callRoute(acme.id, 'globex.away', ['away']),
  ]
  const fails = async (topic, failure, headers) =>
    expect(failureOf(await ask(`${topic}/${topic}`, { headers }))).toBe(failure)
  const SOON = { 'stampgate-timeout': '1' }

  await acme.start()
  await fails('early', '504 call-timeout', SOON)
  await globex.start()
  const { envelope } = await acme.client('acme.hub').call('fine')
  await fails('twice', '409 ambiguous-route')
  await fails('unrouted', '403 no-route')
  await fails('uncleared', '403 clearance-exceeded', { 'stampgate-classification': 'confidential' })
  await fails('large', '502 reply-too-large')
  await fails('crash', '502 outcome-unknown')
  await fails('away', '502 service-unreachable')
  await fails('local', '403 model-class-violation')
  await fails('secret', '403 clearance-exceeded')
  const slow = fails('slow', '504 call-timeout', SOON)
  await eventually(() => expect(service.requests.at(-1).url).toBe('/slow'))
  await fails('busy', '429 too-many-calls')
  await slow
  await globex.expectPeer('globex.pricing', { backlog: 0 })
  await globex.change((config) => Object.assign(config, { peers: {}, routes: [] }))
  await fails('unknown', '502 link-refused')

  const [fine, crash, early] = await Promise.all(['fine', 'crash', 'early'].map((topic) => requestOn(acme, topic)))
  const overview = await consoleOf(acme, 'overview')
  expect(overview).toMatch(/call failed.*not known whether the service acted/)
  expect(overview).not.toContain('<h2>Parked')
  acme.clock.pass(31_000)
  for (const gateway of [acme, globex])
    await eventually(async () => {
      const ledger = await ledgerOf(gateway)
      const erased = ledger.flatMap(({ envelopes = [] }) => envelopes)
      expect(erased).toHaveLength(ledger.filter(({ type }) => type === 'admitted').length)
    })

  const traced = async (id) => (await acme.admin(`trace?message_id=${id}`)).traces
  const both = await traced(fine.header.message_id)
  expect(both).toMatchObject([{ call: { state: 'answered', reply_digest: both[1].digest } }, { reply_to: fine.digest }])
  expect(await traced(envelope.meta.message_id)).toEqual(both)
  expect(await traced(`stampgate.reply.${crash.digest}`)).toMatchObject([
    { call: { state: 'failed', failure: { code: 'outcome-unknown', by: globex.id, leg: 'request' } } },
  ])
  expect(await traced(early.header.message_id)).toMatchObject([{ call: { state: 'timed-out' } }])
  expect(await consoleOf(acme, `traces?message_id=${envelope.meta.message_id}`)).toMatch(
    new RegExp(`The call was answered.*Reply</b> to (<[^>]+>)*${fine.header.message_id}`, 's'),
  )

  const dir = scratch()
  const [proof, saved, report, csv] = ['proof.json', 'reply.json', 'report.html', 'rows.csv'].map((name) =>
    join(dir, name),
  )
  const keys = ['--keys', acme.folder.keysDir]
  const ledgers = await Promise.all([acme.exportTo(), globex.exportTo()])
  const [strict, json, trace] = await Promise.all([
    verifyChain(...keys, '--strict', '--report', report, '--csv', csv, ...ledgers),
    verifyChain(...keys, '--json', ...ledgers),
    stampgate(acme.folder.dir, 'trace', fine.header.message_id, '--proof', proof),
  ])
  expect(strict.code).toBe(0)
  expect(strict.stdout).toContain('Of 13 requests to services: 1 answered, 10 failed, 2 timed out.')
  expect(strict.stdout).toMatch(/arrive\? Yes.*8 messages of failed calls, of which 2 may have arrived/)
  expect(jsonLines(json.stdout).at(-1).calls).toMatchObject({ answered: 1, failed: 10, 'timed-out': 2 })
  expect(readFileSync(report, 'utf8')).toMatch(new RegExp(`${fine.header.message_id}.*${envelope.meta.message_id}`))
  expect(readFileSync(report, 'utf8')).not.toContain('What was lost')

  const [head, ...lines] = readFileSync(csv, 'utf8')
    .trim()
    .split('\r\n')
    .map((line) => line.split(','))
  const rows = lines.map((cells) => Object.fromEntries(head.map((name, column) => [name, cells[column]])))
  const lastHop = (topic) => {
    const { outcome, call_failure } = rows.findLast((row) => row.topic === topic && row.call === 'request')
    return `${outcome} ${call_failure}`
  }
  expect(['early', 'crash', 'slow', 'away', 'large', 'unknown'].map(lastHop)).toEqual([
    'failed call-timeout',
    'unknown outcome-unknown',
    'unknown call-timeout',
    'failed service-unreachable',
    'delivered reply-too-large',
    'failed unauthenticated',
  ])

  expect(trace.stdout).toMatch(/The call was answered.*the reply to/s)
  writeFileSync(saved, JSON.stringify(envelope))
  expect(jsonLines((await verifyChain(...keys, '--json', proof, saved)).stdout)).toMatchObject([
    { ok: true, kind: 'envelope' },
    { ok: true, digest: fine.digest, receipt_by: globex.id, content: false },
    { ok: true, digest: both[1].digest, content: true },
  ])
})

test('a hung service, a silent partner and a broken way back each read differently, on both sides', async () => {
  const service = await echoService(({ url }, _, response) => url === '/hang' || response.end('paid'))
  const { acme, globex, ask, start } = await unstartedCallers(serviceAt(service.url))
  const [there, back] = [await proxyTo(globex.port), await proxyTo(acme.port)]
  acme.config.peers[globex.id].push_to = there.url
  globex.config.peers[acme.id].push_to = back.url
  await start()
  const timedOut = async (path) => {
    const answer = await ask(`a/${path}`, { headers: { 'stampgate-timeout': '2' } })
    expect(failureOf(answer)).toBe('504 call-timeout')
    return answer
  }
  const words = async ({ folder }, { headers }) =>
    (await stampgate(folder.dir, 'trace', headers.get('stampgate-message-id'))).stdout

  const hung = await timedOut('hang')
  const handed =
    'globex.gateway handed the request to the service, which had not answered. The service may or may not have acted'
  await sleep(2000)
  for (const text of [hung.body.detail, await words(acme, hung), await words(globex, hung)])
    expect(text).toContain(handed)
  expect(await words(globex, hung)).toContain('globex.pricing: failed (call-timeout)')
  expect(await consoleOf(globex, 'overview')).not.toContain('before globex.pricing')

  back.passes = (_, __, cut) => void cut()
  const stuck = await timedOut('pay')
  for (const text of [stuck.body.detail, await words(acme, stuck)])
    expect(text).toContain('globex.gateway signed for the request, and nothing came back from it')
  const answered = { state: 'uncollected', failure: { by: globex.id, leg: 'reply', to: acme.id } }
  await expectCall(globex, stuck, answered)
  back.passes = () => true
  await expectCall(acme, stuck, answered)
  expect(await words(acme, stuck)).toContain('The service answered, and globex.gateway had its reply.')

  there.passes = (_, chunk) => !chunk.includes('stampgate.request.')
  const frozen = await timedOut('frozen')
  for (const text of [frozen.body.detail, await words(acme, frozen)])
    expect(text).toContain(
      'acme.gateway tried to send the request to globex.gateway, and got no receipt. The service may or may not',
    )

  const failures = (await ledgerOf(acme)).filter(({ type }) => type === 'call-failed')
  expect(failures.map(({ by, leg, stage }) => `${by} ${leg} ${stage}`)).toEqual([
    'globex.gateway request sent',
    'acme.gateway request taken',
    'globex.gateway reply sent',
    'acme.gateway request sent',
  ])
  expect((await auditClean(acme, globex)).calls).toMatchObject({ 'timed-out': 2, uncollected: 1 })
})

test('a request for a partner that has stopped since the last call is known not to have left', async () => {
  const { acme, globex, ask } = await callers(serviceAt((await echoService()).url))
  expect((await ask('a')).status).toBe(200)
  await globex.stop()
  await sleep(1000)
  const { body } = await ask('a', { headers: { 'stampgate-timeout': '1' } })
  expect(body.detail).toContain(`The request never left ${acme.id}. The service did not get the request.`)
})

test('a stream that stalls is not described as a call without a reply', async () => {
  const { acme } = await callers(serviceAt((await streamingService()).url))
  const response = await acme.client('acme.hub').call('a', { timeout: 1 })
  await expect(response.text()).rejects.toThrow(/^The service began to answer, but the next piece/)
})

test("a caller's slip is named as the caller wrote it, and a Blob keeps its type", async () => {
  const service = await echoService()
  const { acme, ask } = await callers(serviceAt(service.url))
  const client = acme.client('acme.hub')
  for (const target of ['', '/a/b', `${acme.url}/v1/call/a`])
    await expect(client.call(target)).rejects.toMatchObject({ path: 'target' })
  for (const timeout of [0, 0.5, 5000])
    await expect(client.call('a', { timeout })).rejects.toMatchObject({ path: 'timeout' })
  expect((await ask('')).body.detail).toContain('The URL has no topic')
  const misspelt = await ask('a', { headers: { 'stampgate-subject': 'P1' } })
  expect(misspelt.body.detail).toContain('stampgate-data-subject')
  await client.call('a', { body: new Blob(['a,b'], { type: 'text/csv' }) })
  expect(service.requests.map(({ headers }) => headers['content-type'])).toEqual(['text/csv'])
})

test('a call through the library outlasts a connection that is lost while it waits', async () => {
  const service = await streamingService()
  const { acme } = await callers(serviceAt(service.url))
  const proxy = await proxyTo(acme.port)
  const answer = Object.assign(Object.create(acme), { url: proxy.url }).client('acme.hub').call('a/silent')
  const response = await service.next()
  proxy.cut()
  await sleep(2000)
  response.end('once')
  expect([await (await answer).text(), service.requests.length]).toEqual(['once', 1])
})

test.each(['acme', 'globex'])(
  'a stream does not go on after %s has been put back to an earlier store',
  async (name) => {
    const service = await streamingService()
    const pair = await callers(serviceAt(service.url))
    const putBack = await copyStore(pair[name])
    await pair[name].resume()
    const body = reading(await openCall(pair.acme, 'a', { headers: { 'stampgate-timeout': '5' } }))
    const [response, rest] = [await service.next(), body.rest()]
    const ticker = setInterval(() => response.write('.'), 500)
    await pair[name].stop()
    await putBack()
    await pair[name].resume()
    expect(await rest).toBe('broken')
    await expectClosed(response)
    clearInterval(ticker)
    expect(service.requests).toHaveLength(1)
  },
)
