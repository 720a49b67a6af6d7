// Named tokens and the organisation's login: who may do what, and whose name the ledger records.

import { describe, expect, inject, test, vi } from 'vitest'
import { ledgerOf } from '../support/audit.js'
import { about } from '../support/data-subjects.js'
import { eventually, mockServer, sleep } from '../support/environment.js'
import { traceOf } from '../support/erasure.js'
import { ADMIN_TOKEN, pair, route, single } from '../support/gateway.js'
import { loginProvider, operators, tokenFor } from '../support/login.js'
import { operations } from '../support/openapi.js'
import { hub, unsigned } from '../support/parties.js'
import { queueAt } from '../support/queue.js'
import { auditClean, eventsOf, HOUR, MINUTE, numbered } from '../support/scenario.js'

const STAFF = operators({ alice: 'operator', bob: 'operator', audrey: 'auditor', victor: 'viewer' })
const POST = { method: 'POST' }
const as = (name) => ({ token: tokenFor(name) })
const named = (name) => ({ name, via: 'token' })

async function act(gateway, who, path, init = POST) {
  const { status, body } = await gateway.call(who, `/admin/${path}`, init)
  expect(status, JSON.stringify(body)).toBeLessThan(300)
  return body
}

/** It leaves out the entry of its own export, which comes last. */
async function operatorsIn(gateway) {
  const entries = (await ledgerOf(gateway)).filter(({ operator }) => operator)
  const own = entries.findLast(({ type }) => type === 'exported')
  return entries.flatMap((entry) => (entry === own ? [] : [[entry.type, entry.operator]]))
}

describe('named tokens', () => {
  test('the ledger, the trace and the report name who erased, discarded, redrove, confirmed the clock and exported', async () => {
    const webhook = await mockServer((_request, _body, response) => response.writeHead(422).end())
    const gateway = await single({
      operators: STAFF,
      shards: 2,
      peers: hub('acme.hook', 'DE', { webhook }),
      routes: [route('acme.hub', 'acme.hook')],
    })
    const sent = unsigned()
    await gateway.send('acme.hub', [sent])
    await gateway.expectPeer('acme.hook', { parked: 1 })
    await act(gateway, as('alice'), 'redrive?peer=acme.hook')
    await gateway.expectPeer('acme.hook', { parked: 1 })
    await act(gateway, as('bob'), 'discard?peer=acme.hook')
    await act(gateway, as('alice'), `erase?message_id=${sent.meta.message_id}`)
    await act(gateway, as('bob'), 'clock/confirm')
    await act(gateway, as('audrey'), 'ledger', {})
    await gateway.admin('ledger')

    const admin = { name: 'admin.token', via: 'admin-token' }
    const recorded = await operatorsIn(gateway)
    expect(recorded.sort(([a], [b]) => a.localeCompare(b))).toEqual([
      ['clock-confirmed', named('bob')],
      ['discarded', named('bob')],
      ['erasure-asked', named('alice')],
      ['exported', named('audrey')],
      ['exported', admin],
      ['redriven', named('alice')],
    ])
    const trace = await traceOf(gateway, sent)
    expect(trace).toMatchObject({
      erasure: { by: gateway.id, operator: named('alice') },
      actions: [
        { type: 'redriven', peer: 'acme.hook', operator: named('alice') },
        { type: 'discarded', peer: 'acme.hook', operator: named('bob') },
      ],
    })
    const toHub = await gateway.call('acme.hub', `/v1/envelopes/${trace.digest}`)
    expect([toHub.body.erasure.by, JSON.stringify(toHub.body).match(/alice|bob/)]).toEqual([gateway.id, null])

    const report = (await auditClean(gateway))
      .report()
      .replace(/<[^>]+>/g, ' ')
      .replace(/&#39;/g, "'")
      .replace(/\s+/g, ' ')
    for (const said of [
      'alice (personal token) Had 1 message sent to acme.hook again',
      'bob (personal token) Discarded 1 message for acme.hook',
      `alice (personal token) Erased the message ${sent.meta.message_id}`,
      "bob (personal token) Confirmed that the gateway's clock is right",
      'audrey (personal token) Exported',
      'someone with the shared admin token Exported',
    ])
      expect(report).toContain(said)
  })

  test("a queue's redrive, discard and deletion are named, and so is a prune", async () => {
    const gateway = await single({ operators: STAFF })
    const queue = queueAt(gateway)
    await gateway.send('acme.hub', numbered(1))
    await gateway.socket('acme.reader', '', { acks: true })
    await gateway.expectPeer('acme.reader', { delivered: 1 })
    for (const action of ['redrive', 'discard']) {
      await queue.park(await queue.take({ wait: 5 }))
      await act(gateway, as('alice'), `${action}?peer=acme.reader`)
    }
    await act(gateway, as('bob'), 'queues/acme.reader/orders', { method: 'DELETE' })
    const ledger = await ledgerOf(gateway)
    expect(ledger.filter(({ operator }) => operator)).toMatchObject([
      { type: 'redriven', in_queue: true, operator: named('alice') },
      { type: 'discarded', in_queue: true, operator: named('alice') },
      { type: 'queue-deleted', hub: 'acme.reader', queue: 'orders', operator: named('bob') },
      { type: 'exported' },
    ])
    await act(gateway, as('bob'), 'prune', { ...POST, body: JSON.stringify(ledger.at(-1)) })
    expect(await operatorsIn(gateway)).toContainEqual(['pruned', named('bob')])
  })

  test('a redrive is named even if the link already retries its envelopes', async () => {
    const { acme, globex } = await pair({ acme: { operators: STAFF }, globex: { routes: [] } })
    const sent = unsigned()
    await acme.send('acme.hub', [sent])
    await acme.expectPeer(globex.id, { retrying_by_code: { 'no-route': 1 } })
    await act(acme, as('alice'), 'redrive')
    expect(await operatorsIn(acme)).toEqual([['redriven', named('alice')]])
    expect((await traceOf(acme, sent)).actions).toMatchObject([{ operator: named('alice') }])
    await auditClean(acme, globex)
  })

  test("the erasure of a data subject names its operator, and the partner's ledger does not", async () => {
    const { acme, globex } = await pair({ acme: { operators: STAFF } })
    const sent = about('acme:P1001')
    await acme.send('acme.hub', [sent])
    await acme.expectPeer(globex.id, { delivered: 1 })
    const body = JSON.stringify({ data_subject: 'P1001' })
    const { request } = await act(acme, as('alice'), 'data-subjects/erase', { ...POST, body })
    expect(request.operator).toEqual(named('alice'))
    expect((await traceOf(acme, sent)).erasure.operator).toEqual(named('alice'))
    const asks = (await ledgerOf(acme)).filter(({ type }) => type === 'erasure-asked')
    expect(asks.map(({ operator }) => operator?.name)).toEqual(['alice', 'alice', 'alice'])
    await eventually(async () => expect((await traceOf(globex, sent)).erasure).toBeDefined())
    expect(JSON.stringify(await ledgerOf(globex))).not.toContain('alice')
    expect((await auditClean(acme, globex)).report()).toContain(`data, in request ${request.request_id}`)
  })

  test('a viewer can only look, and an auditor can also export', async () => {
    const gateway = await single({ operators: STAFF })
    const all = operations.map(({ name }) => name).filter((name) => / \/(admin|metrics)/.test(name))
    async function allowedTo(name) {
      const allowed = []
      for (const operation of [...all, 'GET /console/overview', 'POST /console/redrive', 'POST /console/discard']) {
        const [method, path] = operation.replace(/\{\w+\}/g, 'x').split(' ')
        if ((await gateway.call(as(name), path, { method })).status !== 403) allowed.push(path)
      }
      return allowed.sort()
    }
    const looking = [
      '/admin/checkpoints',
      '/admin/documents',
      '/admin/status',
      '/admin/trace',
      '/console/overview',
      '/metrics',
    ]
    expect(await allowedTo('victor')).toEqual(looking)
    expect(await allowedTo('audrey')).toEqual([...looking, '/admin/ledger'].sort())
    expect(await allowedTo('alice')).toHaveLength(all.length + 3)
    expect((await gateway.call(as('audrey'), '/admin/erase', POST)).body.detail).toBe(
      'audrey can only watch, and export the ledger. This needs the role operator.',
    )
    expect((await gateway.post(as('alice'), unsigned())).status).toBe(401)

    await gateway.change((config) => Object.assign(config, { operators: operators({ bob: 'viewer' }) }))
    expect((await gateway.call(as('alice'), '/admin/status')).status).toBe(401)
    expect((await gateway.call(as('bob'), '/admin/redrive', POST)).status).toBe(403)
  })
})

describe("the organisation's login", () => {
  async function withLogin(settings = {}) {
    const login = await loginProvider()
    const gateway = await single({ operator_login: { ...login.settings, ...settings } })
    const answerTo = async (who, path = 'status', init = {}) => {
      const { status, body } = await gateway.call(who, `/admin/${path}`, init)
      return `${status} ${body.detail ?? ''}`.trim()
    }
    return { login, gateway, answerTo }
  }

  test('its JWT gives the highest role of its groups, and its name goes on record', async () => {
    const { login, gateway, answerTo } = await withLogin()
    const answers = {}
    for (const person of ['alice', 'audrey', 'victor', 'gustav', 'mallory']) {
      const who = await login.signIn(person)
      const all = [await answerTo(who), await answerTo(who, 'ledger'), await answerTo(who, 'redrive', POST)]
      answers[person] = all.map((answer) => answer.slice(0, 3)).join(' ')
    }
    expect(answers).toEqual({
      alice: '200 200 200',
      audrey: '200 200 403',
      victor: '200 403 403',
      gustav: '403 403 403',
      mallory: '200 200 200',
    })
    expect((await operatorsIn(gateway)).map(([, operator]) => operator)).toEqual([
      { name: 'alice@acme.example', sub: 'alice', via: 'login' },
      { name: 'audrey@acme.example', sub: 'audrey', via: 'login' },
      // Its address is alice's, and the provider has not verified it.
      { name: 'mallory', via: 'login' },
    ])
    expect(login.keyRequests).toBe(1)
    expect(JSON.stringify(gateway.logs)).not.toContain('eyJ')
  })

  test('a wrong audience, issuer or signature, an expired JWT and an opaque token are refused by their cause', async () => {
    const { login, gateway, answerTo } = await withLogin()
    const { token, accessToken } = await login.signIn('victor')
    expect(await answerTo(await login.signIn('alice', 'wiki'))).toMatch(/^401 The JWT is for another audience/)
    // This provider has the same key.
    expect(await answerTo(await (await loginProvider()).signIn('alice'))).toMatch(/^401 The JWT is from another issuer/)
    expect(await answerTo({ token: accessToken })).toMatch(/^401 .*An opaque access token does not work/)

    const [header, claims, signature] = token.split('.')
    const encoded = (value) => Buffer.from(JSON.stringify(value)).toString('base64url')
    const promoted = encoded({ ...JSON.parse(Buffer.from(claims, 'base64url')), groups: ['gateway-admins'] })
    for (const forged of [
      [header, promoted, signature],
      [encoded({ alg: 'none' }), promoted, ''],
      [encoded({ alg: 'HS256', kid: login.keys[0].kid }), promoted, signature],
    ])
      expect(await answerTo({ token: forged.join('.') })).toMatch(/^401 The JWT is not signed by/)
    const headers = { 'x-forwarded-user': 'alice', 'x-forwarded-email': 'alice@acme.example' }
    expect(await answerTo(undefined, 'status', { headers })).toMatch(/^401 There is no bearer credential/)

    const earlier = vi.spyOn(Date, 'now').mockReturnValue(Date.now() - 2 * HOUR)
    const expired = await login.signIn('alice').finally(() => earlier.mockRestore())
    expect(await answerTo(expired)).toMatch(/^401 The JWT has expired. Sign in again/)
    expect((await gateway.post({ token }, unsigned())).status).toBe(401)
  })

  test('a new key works without a restart, and costs the provider one request', async () => {
    const { login, answerTo } = await withLogin()
    const before = await login.signIn('alice')
    expect(await answerTo(before)).toBe('200')
    login.changeKeys([])
    const after = await login.signIn('alice')
    await eventually(async () => expect(await answerTo(after)).toBe('200'))
    expect(login.keyRequests).toBe(2)
    expect(await answerTo(before)).toMatch(/^401 The JWT is signed by no current key/)
  })

  test.runIf(inject('store') === 'node')(
    'a key that the provider withdraws stops working within five minutes',
    async () => {
      const { login, answerTo } = await withLogin()
      const alice = await login.signIn('alice')
      expect(await answerTo(alice)).toBe('200')
      login.changeKeys([])
      await sleep(5 * MINUTE)
      expect(await answerTo(alice)).toMatch(/^401 The JWT is signed by no current key/)
    },
  )

  test('while the provider is down, the answer says so and the admin token works', async () => {
    const { login, gateway, answerTo } = await withLogin()
    const alice = await login.signIn('alice')
    login.isDown = true
    expect(await answerTo(alice)).toMatch(/^503 The login's keys cannot be read from .* status 502. Try again, or use/)
    expect(await answerTo({ token: ADMIN_TOKEN }, 'clock/confirm', POST)).toBe('200')
    await eventually(() =>
      expect(eventsOf(gateway, 'operator-request')).toMatchObject([
        { via: 'admin-token', path: '/admin/clock/confirm' },
      ]),
    )
    login.isDown = false
    expect(await answerTo(alice)).toBe('200')
  })

  test("a proxy's own header and a nested claim work, and a token comes before that header", async () => {
    const settings = { header: 'Cf-Access-Jwt-Assertion', roles_claim: 'realm_access.roles', name_claim: 'sub' }
    const { login, gateway, answerTo } = await withLogin(settings)
    const audrey = await login.signIn('audrey')
    const init = { ...POST, headers: { 'cf-access-jwt-assertion': audrey.token } }
    expect(await answerTo(undefined, 'clock/confirm', init)).toBe('200')
    expect(await answerTo({ token: ADMIN_TOKEN }, 'clock/confirm', init)).toBe('200')
    expect(await answerTo(audrey, 'clock/confirm', POST)).toBe('200')
    const names = (await operatorsIn(gateway)).map(([, { name }]) => name)
    expect(names).toEqual(['audrey', 'admin.token', 'audrey'])
  })

  test('a request that another site may have made a browser send is refused', async () => {
    const { login, answerTo } = await withLogin()
    const alice = await login.signIn('alice')
    const browser = { 'user-agent': 'Mozilla/5.0' }
    for (const [headers, status] of [
      [{ 'sec-fetch-site': 'cross-site' }, 403],
      [{ 'sec-fetch-site': 'same-site', 'x-requested-with': 'stampgate' }, 403],
      [{ 'sec-fetch-site': 'same-origin' }, 200],
      // Over plain HTTP a browser sends no Sec-Fetch-Site, and for an image no Origin.
      [browser, 403],
      [{ ...browser, 'x-requested-with': 'stampgate' }, 200],
    ])
      for (const [path, method] of [
        ['redrive', 'POST'],
        ['ledger', 'GET'],
      ])
        expect(await answerTo(alice, path, { method, headers }), JSON.stringify(headers)).toMatch(String(status))
  })
})
