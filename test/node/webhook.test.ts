import { randomBytes } from 'node:crypto'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { Command } from 'commander'
import { Webhook } from 'standardwebhooks'
import { describe, expect, test } from 'vitest'
import { Change } from '../../src/cli/change.js'
import { withWebhookFlags } from '../../src/cli/options.js'
import { settingsFrom } from '../../src/node/peer-settings.js'
import { eventually, mockServer, scratch, sleep } from '../support/environment.js'
import { single } from '../support/gateway.js'
import { hub, textOf, unsigned } from '../support/parties.js'
import { auditClean, numbered } from '../support/scenario.js'

/** A gateway whose reader is a webhook. `answer` gives a status for a payload, `hang up`, `hang` or `wait`. */
async function withWebhook(answer, settings) {
  const taken = []
  const calls = []
  const webhook = await mockServer(async (request, body, response) => {
    const text = textOf(JSON.parse(body))
    calls.push({ text, at: gateway.clock.elapsed() })
    const status = await answer(text)
    if (status === 'hang') return
    if (status === 'wait') return response.writeHead(503, { 'retry-after': '15' }).end()
    if (status === 'hang up') return request.socket.destroy()
    if (status === 204) taken.push(text)
    response.writeHead(status).end()
  })
  const gateway = await single({ peers: hub('acme.reader', 'DE', { webhook, ...settings }) })
  return { gateway, taken, calls }
}

const inTopics = (...texts) => texts.map((text) => unsigned(text, { topic: text[0] }))

/** Lets the gateway's time run fast until `check` holds. */
const hurried = (gateway, check) =>
  eventually(() => {
    gateway.clock.pass(2500)
    return check()
  })

describe('a webhook', () => {
  test.each([500, 'hang up'])('that answers %s to one envelope gets those behind it', async (failure) => {
    const { gateway, taken } = await withWebhook((text) => (text === '1' ? failure : 204))
    await gateway.send('acme.hub', numbered(3))
    await gateway.expectPeer('acme.reader', { delivered: 2, parked_by_code: { 'webhook-failed': 1 } }, 10_000)
    expect(await gateway.peer('acme.reader')).toMatchObject({ state: 'up' })
    expect(taken).toEqual(['0', '2'])
    await auditClean(gateway)
  })

  test.each([503, 'wait', 'hang', 504, 404])('that answers %s to two envelopes gets the rest', async (failure) => {
    const { gateway, taken, calls } = await withWebhook((text) => (text === '1' || text === '2' ? failure : 204))
    await gateway.send('acme.hub', numbered(5))
    await hurried(gateway, () => expect(taken).toEqual(['0', '3', '4']))
    await gateway.expectPeer('acme.reader', { delivered: 3, parked_by_code: { 'webhook-failed': 2 }, state: 'up' })
    const timesOf = (wanted) => calls.filter(({ text }) => text === wanted).map(({ at }) => at)
    const tries = timesOf('1')
    expect(timesOf('2')[0] - tries[0]).toBeGreaterThan(20_000)
    if (failure === 'wait') expect(Math.min(...tries.slice(1).map((at, i) => at - tries[i]))).toBeGreaterThan(14_990)
  })

  test.each([502, 503, 'wait', 'hang'])('that answers %s to all keeps its order when it is back', async (failure) => {
    // It comes back just after it has failed a later envelope, when the next in turn would be a later one still.
    let offers = 0
    const { gateway, taken, calls } = await withWebhook((text) => {
      if (offers === 2) return 204
      if (text !== '0') offers++
      return failure
    })
    await gateway.send('acme.hub', numbered(5))
    await eventually(async () => {
      // Time that passed during its first answer would make the hub seem to hang, and so let a later one overtake.
      if (offers === 2) await sleep(1000)
      if (taken.length === 0) gateway.clock.pass(offers === 2 ? 31_000 : 2500)
      expect(taken).not.toEqual([])
    })
    await gateway.expectPeer('acme.reader', { delivered: 5, parked: 0 })
    expect(taken).toEqual(['0', '1', '2', '3', '4'])
    expect(calls.map(({ text }) => text).join('')).toMatch(/^0+10+201234$/)
  })

  /** A webhook that fails everything, and comes back just in time for the nth probe. */
  async function backForProbe(nth, envelopes, settings) {
    let probes = 0
    const answer = (text) => (probes >= nth || (text !== 'a0' && ++probes >= nth) ? 204 : 500)
    const webhook = await withWebhook(answer, settings)
    await webhook.gateway.send('acme.hub', envelopes)
    return webhook
  }

  test('that comes back just before a probe keeps its order, if another topic can be the probe', async () => {
    const { gateway, taken } = await backForProbe(1, inTopics('a0', 'a1', 'a2', 'b0', 'b1'))
    await gateway.expectPeer('acme.reader', { delivered: 5, parked: 0, state: 'up' })
    expect(taken).toEqual(['b0', 'a0', 'a1', 'a2', 'b1'])
  })

  test('is not probed with another topic that has the same partition key', async () => {
    const keyed = (text) => ({ ...unsigned(text, { topic: text[0] }), attributes: { partitionkey: 'k' } })
    const { gateway, taken } = await backForProbe(1, [keyed('a0'), keyed('b0'), ...inTopics('b1', 'c0')])
    await gateway.expectPeer('acme.reader', { delivered: 4, parked: 0 })
    expect(taken).toEqual(['c0', 'a0', 'b0', 'b1'])
  })

  test.each([
    [1, 1, ['a1', 'a2', 'a3']],
    [2, 1, ['a2', 'a3']],
    [2, 4, ['a2', 'a3']],
  ])(
    'that takes probe %i of one topic, %i at a time, is not sent what that overtook',
    async (nth, webhook_concurrency, rest) => {
      const { gateway, taken } = await backForProbe(nth, inTopics('a0', 'a1', 'a2', 'a3'), { webhook_concurrency })
      await gateway.expectPeer('acme.reader', { backlog: 0, state: 'up' })
      expect([taken, (await gateway.peer('acme.reader')).parked_by_code]).toEqual([rest, { 'webhook-failed': nth }])
      await auditClean(gateway)
    },
  )

  test('that fails the first envelope of every topic gets the rest', async () => {
    const { gateway, taken } = await withWebhook((text) => (text[1] === '0' ? 500 : 204))
    await gateway.send('acme.hub', inTopics('a0', 'b0', 'a1', 'b1', 'a2'))
    await gateway.expectPeer('acme.reader', { delivered: 3, parked_by_code: { 'webhook-failed': 2 }, state: 'up' })
    expect(taken).toEqual(['a1', 'b1', 'a2'])
  })

  test('that comes back while a try is hanging keeps its order', async () => {
    const { gateway, taken, calls } = await withWebhook(() => (calls.length <= 2 ? 'hang' : 204))
    await gateway.send('acme.hub', numbered(3))
    await hurried(gateway, () => expect(calls.length).toBeGreaterThan(1))
    gateway.clock.pass(30_000)
    await gateway.expectPeer('acme.reader', { delivered: 3, parked: 0 })
    expect(taken).toEqual(['0', '1', '2'])
  })

  test('that is down has nothing parked because its proxy refuses a later envelope', async () => {
    const { gateway, calls } = await withWebhook((text) => (text === '1' ? 413 : 500))
    await gateway.send('acme.hub', numbered(2))
    await hurried(gateway, () => expect(calls.map(({ text }) => text).join('')).toMatch(/100/))
    await gateway.expectPeer('acme.reader', { backlog: 1, parked: 1 })
  })

  test('that is slow to fail several in a row gets those behind them', async () => {
    const { gateway, taken } = await withWebhook((text) => (Number(text) < 2 ? (gateway.clock.pass(300) ?? 500) : 204))
    await gateway.send('acme.hub', numbered(4))
    await hurried(gateway, () => expect(taken).toContain('2'))
    await gateway.expectPeer('acme.reader', { delivered: 2, parked: 2 }, 15_000)
    expect(taken).toEqual(['2', '3'])
  })

  test('that is down still gets what a subscriber of its hub has acknowledged meanwhile', async () => {
    let status = 503
    const { gateway, taken } = await withWebhook(() => status)
    await gateway.send('acme.hub', numbered(2))
    await gateway.receive('acme.reader', 2, { name: 'archive' })
    await sleep(100)
    status = 204
    await hurried(gateway, () => expect(taken).toEqual(['0', '1']))
    await gateway.expectPeer('acme.reader', { backlog: 0, delivered: 2 })
    await auditClean(gateway)
  })

  test('that is simply down keeps its order, and has nothing parked', async () => {
    const failed = []
    let isDown = true
    const { gateway, taken } = await withWebhook((text) => (isDown && failed.push(text) ? 500 : 204))
    await gateway.send('acme.hub', numbered(4))
    await eventually(() => expect(failed).toContain('1'))
    await sleep(50)
    isDown = false
    await gateway.expectPeer('acme.reader', { delivered: 4, parked: 0 })
    expect(taken).toEqual(['0', '1', '2', '3'])
  })
})

describe('topics side by side', () => {
  test.each([500, 'wait'])('park an envelope that gets %s only for a later one of its own topic', async (failure) => {
    const fails = (text) => text === 'a0' || text[0] === 'b'
    const { gateway, taken } = await withWebhook((text) => (fails(text) ? failure : 204), { webhook_concurrency: 2 })
    await gateway.send('acme.hub', inTopics('a0', 'b0', 'a1', 'b1', 'c0', 'a2', 'c1'))
    await hurried(gateway, () => expect(taken).toHaveLength(4))
    await gateway.expectPeer('acme.reader', { delivered: 4, backlog: 2, parked_by_code: { 'webhook-failed': 1 } })
    expect(taken.toSorted((a, b) => a[0].localeCompare(b[0]))).toEqual(['a1', 'a2', 'c0', 'c1'])
  })

  test('all wait for a Retry-After', async () => {
    const answer = () => (calls.length <= 2 ? 'wait' : 204)
    const { gateway, taken, calls } = await withWebhook(answer, { webhook_concurrency: 2 })
    await gateway.send('acme.hub', inTopics('a0', 'b0', 'c0'))
    await hurried(gateway, () => expect(taken).toHaveLength(3))
    expect(calls[2].at - calls[0].at).toBeGreaterThan(14_990)
  })
})

describe('a secret', () => {
  const newSecret = () => `whsec_${randomBytes(32).toString('base64')}`
  const fileWith = (text) => {
    const file = join(scratch(), 'secret')
    writeFileSync(file, text)
    return file
  }

  test.each(['envelope', 'cloudevents'])(
    'signs each %s call for Standard Webhooks, and so does a second',
    async (webhook_format) => {
      const calls = []
      const webhook = await mockServer(({ headers }, body, response) => response.end(void calls.push([body, headers])))
      const secrets = [newSecret(), newSecret()]
      const webhook_secret_file = fileWith(`\ufeff${secrets.join('\r\n')}\r\n`)
      const gateway = await single({
        peers: hub('acme.reader', 'DE', { webhook, webhook_format, webhook_secret_file }),
      })
      const { result } = await gateway.post('acme.hub', unsigned({ city: 'Köln' }))
      await gateway.expectPeer('acme.reader', { delivered: 1 })
      const [[body, headers]] = calls
      for (const secret of secrets) expect(new Webhook(secret).verify(body, headers)).toEqual(JSON.parse(body))
      expect(() => new Webhook(newSecret()).verify(body, headers)).toThrow(/No matching signature/)
      expect(headers['webhook-id']).toBe(result.digest)
    },
  )

  test('is checked, with the other flags, before any setting is changed', async () => {
    const { gateway } = await withWebhook(() => 204)
    const settings = (id, ...args) =>
      settingsFrom(new Change(gateway.folder), id, withWebhookFlags(new Command()).parse(args, { from: 'user' }).opts())
    const file = fileWith(newSecret())
    expect(
      settings(
        'acme.reader',
        '--webhook-secret-file',
        file,
        '--webhook-format',
        'cloudevents',
        '--webhook-concurrency',
        '8',
      ),
    ).toEqual({ webhook_secret_file: file, webhook_format: 'cloudevents', webhook_concurrency: 8 })
    expect(() => settings('acme.hub', '--webhook-concurrency', '8')).toThrow(/has no webhook/)
    for (const text of ['', 'whsec_c2hvcnQ=', `SECRET=${newSecret()}`])
      expect(() => settings('acme.reader', '--webhook-secret-file', fileWith(text))).toThrow(
        /secret: A webhook secret is whsec_/,
      )
  })
})
