// Work queues over plain HTTP: leases, attempts, order, erasure and limits.
import { describe, expect, test } from 'vitest'
import { eventually, mockServer, range, sleep } from '../support/environment.js'
import { erase, expectHolders, traceOf } from '../support/erasure.js'
import { route, single } from '../support/gateway.js'
import { hub, unsigned } from '../support/parties.js'
import { keyed, queueAt, textsIn } from '../support/queue.js'
import { auditClean, numbered } from '../support/scenario.js'

const READER = 'acme.reader'
const DONE = { done: 1, ignored: [] }
const ended = ({ lease }, code = 'lease-ended') => ({ done: 0, ignored: [{ lease, code }] })
const post = (gateway, path) => gateway.admin(path, { method: 'POST' })

async function started(envelopes = [], config) {
  const gateway = await single(config)
  if (envelopes.length > 0) await gateway.send('acme.hub', envelopes)
  return { gateway, queue: queueAt(gateway) }
}

describe('leases', () => {
  test('a new queue starts at the oldest stored envelope, and each envelope goes to one worker', async () => {
    const { gateway, queue } = await started(numbered(1200))
    await gateway.receive(READER, 10)
    const taken = []
    const work = async () => {
      for (let messages = await queue.take(); messages.length > 0; messages = await queue.take()) {
        taken.push(...textsIn(messages))
        expect(await queue.ack(messages)).toEqual({ done: messages.length, ignored: [] })
      }
    }
    await Promise.all(range(4).map(work))
    expect(taken.map(Number).sort((a, b) => a - b)).toEqual(range(1200))
    expect(await gateway.peer(READER)).toMatchObject({ backlog: 0, delivered: 1200, queues: [{ depth: 0, leases: 0 }] })
    await auditClean(gateway)
  })

  test('a message has its origin, its attributes and an envelope, and a waiting pull gets it at once', async () => {
    const { gateway, queue } = await started()
    await queue.pull({ topics: 'trades.>' })
    const waiting = queue.pull({ wait: 60 })
    await gateway.send('acme.hub', [unsigned('other', { topic: 'deals.bid' })])
    const { result } = await gateway.post('acme.hub', keyed('hello', 'P1'))
    const { messages, erasures } = await waiting
    expect([textsIn(messages), erasures]).toEqual([['hello'], []])
    expect(messages[0]).toMatchObject({
      attempt: 1,
      digest: result.digest,
      origin: 'acme.hub',
      attributes: { partitionkey: 'P1' },
    })
    expect(await queue.pull({ wait: 0.2 })).toEqual({ messages: [], erasures: [] })
  })

  test('a lease runs out, through a restart; a late ack counts, and any other late answer is ignored', async () => {
    const { gateway, queue } = await started(numbered(1))
    const [first] = await queue.take({ lease: 1 })
    await gateway.stop()
    await gateway.resume()
    const [second] = await queue.take({ wait: 30 })
    expect(second).toMatchObject({ attempt: 2, digest: first.digest })
    for (const type of ['retry', 'park', 'extend']) expect(await queue[type](first)).toEqual(ended(first))
    expect(await queue.ack(first)).toEqual(DONE)
    await gateway.expectPeer(READER, { delivered: 1, queues: [{ depth: 0 }] })
    expect(await queue.retry(second)).toEqual(ended(second))
    expect(await queue.take({ wait: 2.5 })).toEqual([])
  })

  test('extend keeps a lease', async () => {
    const { queue } = await started(numbered(1))
    const [message] = await queue.take({ lease: 3 })
    expect(await queue.extend(message, { lease: 600 })).toEqual(DONE)
    expect(await queue.take({ wait: 4.5 })).toEqual([])
    expect(await queue.status()).toMatchObject({ depth: 1, leases: 1 })
  })

  test('attempts end in a parked envelope, the rest flow on, and a redrive returns it to that queue alone', async () => {
    const sent = [keyed('bad', 'k'), keyed('next', 'k')]
    const { gateway, queue } = await started(sent)
    const other = queueAt(gateway, 'archive')
    for (const _ of sent) await other.ack(await other.take())
    for (const attempt of [1, 2]) {
      const messages = await queue.take({ wait: 30, max_attempts: 2 })
      expect([textsIn(messages), messages[0].attempt]).toEqual([['bad'], attempt])
      await queue.retry(messages)
    }
    const behind = await queue.take()
    expect(textsIn(behind)).toEqual(['next'])
    await queue.ack(behind)
    expect(await queue.status()).toMatchObject({ depth: 0, parked_by_code: { 'attempts-exhausted': 1 } })
    expect((await traceOf(gateway, sent[0])).destinations).toMatchObject([
      { peer: READER, state: 'delivered' },
      { queue: 'archive', state: 'delivered' },
      { queue: 'orders', state: 'parked', code: 'attempts-exhausted', attempts: 2 },
    ])
    expect(await post(gateway, 'redrive')).toEqual({ redriven: 1 })
    expect(await other.take()).toEqual([])
    const again = await queue.take()
    expect([textsIn(again), again[0].attempt]).toEqual([['bad'], 1])
    await queue.ack(again)
    await auditClean(gateway)
  })

  test('an envelope that no consumer has taken is parked for the hub too, without any further pull', async () => {
    const { gateway, queue } = await started(numbered(2))
    const [, refused] = await queue.take({ lease: 2, max_attempts: 1 })
    expect(await queue.park(refused, { code: 'bad-order' })).toEqual(DONE)
    const parked_by_code = { 'attempts-exhausted': 1, 'bad-order': 1 }
    await gateway.expectPeer(READER, { backlog: 0, parked_by_code, queues: [{ parked_by_code, leases: 0 }] })
    expect(await post(gateway, `discard?peer=${READER}&digest=${refused.digest}`)).toEqual({ discarded: 1 })
    expect(await post(gateway, 'redrive')).toEqual({ redriven: 1 })
    const again = await queue.take()
    expect(textsIn(again)).toEqual(['0'])
    await queue.ack(again)
    await gateway.expectPeer(READER, { backlog: 0, parked: 0, delivered: 1, queues: [{ depth: 0, parked: 0 }] })
  })

  test('retention does not erase what a queue still awaits, and deleting the queue frees it', async () => {
    const sent = numbered(1)
    const { gateway, queue } = await started([], { retention: '1s' })
    await queue.pull()
    await gateway.send('acme.hub', sent)
    await gateway.receive(READER, 1)
    await sleep(2500)
    expect(await traceOf(gateway, sent[0])).toMatchObject({ destinations: [{}, { queue: 'orders', state: 'queued' }] })
    expect((await traceOf(gateway, sent[0])).erased_at).toBeUndefined()
    expect((await queue.request('', undefined, 'DELETE')).status).toBe(204)
    await eventually(async () => expect((await traceOf(gateway, sent[0])).erased_at).toBeDefined())
    expect([await queue.status(), (await queue.request('', undefined, 'DELETE')).status]).toEqual([undefined, 404])
  })

  test("a hub's webhook still gets what a queue has acknowledged or parked", async () => {
    let status = 503
    const webhook = await mockServer((_request, _body, response) => response.writeHead(status).end())
    const { gateway, queue } = await started(numbered(2), { peers: hub(READER, 'DE', { webhook }) })
    const [taken, refused] = await queue.take()
    await queue.ack(taken)
    await queue.park(refused)
    expect(await gateway.peer(READER)).toMatchObject({ backlog: 2, queues: [{ depth: 0, parked: 1 }] })
    status = 204
    await gateway.expectPeer(READER, { backlog: 0, delivered: 2 }, 60_000)
    await auditClean(gateway)
  })

  test('one pull covers all shards', async () => {
    const { gateway, queue } = await started([], { shards: 3 })
    const waiting = queue.take({ wait: 60, topics: 't.>' })
    await gateway.send(
      'acme.hub',
      range(12).map((n) => unsigned(String(n), { topic: `t.n${n}` })),
    )
    const messages = [...(await waiting), ...(await queue.take())]
    expect(new Set(textsIn(messages)).size).toBe(12)
    expect(await queue.ack(messages)).toEqual({ done: 12, ignored: [] })
    expect(await queue.status()).toMatchObject({ topics: ['t.>'], depth: 0 })
  })
})

describe('partition keys', () => {
  test('a key has one lease at a time and keeps its order, through a restart, and a stuck key starves no other', async () => {
    const stuck = range(2500).map((n) => keyed(`s${n}`, 'stuck'))
    const { gateway, queue } = await started([...stuck, keyed('a0', 'a'), unsigned('free'), keyed('a1', 'a')])
    const [first] = await queue.take({ max: 1, lease: 600 })
    const others = [...(await queue.take({ lease: 600 })), ...(await queue.take())]
    expect(textsIn([first, ...others])).toEqual(['s0', 'a0', 'free'])
    await gateway.stop()
    await gateway.resume()
    await gateway.send('acme.hub', [keyed('a2', 'a'), keyed('b0', 'b')])
    expect(textsIn(await queue.take({ lease: 600 }))).toEqual(['b0'])
    for (let [held, n] = [[first, others[0]], 1]; n <= 2; n++) {
      await queue.ack(held)
      held = await queue.take()
      expect(textsIn(held)).toEqual([`s${n}`, `a${n}`])
    }
  })

  test('a key moves on past envelopes that have been erased or have expired', async () => {
    const brief = range(40).map(() => keyed('brief', 'k', { ttl_seconds: 4 }))
    const sent = [keyed('first', 'k'), ...brief, keyed('last', 'k')]
    const { gateway, queue } = await started(sent)
    const [first] = await queue.take({ lease: 600 })
    await queue.expectStatus({ depth: 2 })
    await erase(gateway, sent[0])
    expect(textsIn(await queue.take())).toEqual(['last'])
    expect(await queue.extend(first)).toEqual(ended(first))
  })
})

describe('policy and erasure', () => {
  test('a pull asks the policy again, even if a subscriber has taken the envelope', async () => {
    const { gateway, queue } = await started([unsigned('secret', { classification: 'restricted' })])
    await gateway.receive(READER, 1)
    const clear = (clearance) => gateway.change(({ peers }) => Object.assign(peers[READER], { clearance }))
    await clear('public')
    expect(await queue.take()).toEqual([])
    await queue.expectStatus({ depth: 0, parked_by_code: { 'clearance-exceeded': 1 } })
    await clear('restricted')
    await post(gateway, 'redrive')
    expect(await queue.take()).toMatchObject([{ attempt: 1 }])
  })

  test('a notice is leased and acknowledged, by the queues that had the envelope', async () => {
    const sent = numbered(1)
    const { gateway, queue } = await started(sent)
    const unused = queueAt(gateway, 'unused')
    await unused.pull({ topics: 'deals.>' })
    const [message] = await queue.take()
    await queue.ack(message)
    const waiting = queue.pull({ wait: 60, lease: 1 })
    await erase(gateway, sent[0])
    const notice = { digest: message.digest, message_id: sent[0].meta.message_id, topic: 'trades.executed' }
    expect(await waiting).toEqual({ messages: [], erasures: [{ lease: expect.any(String), ...notice }] })
    await expectHolders(gateway, sent[0], [{ peer: READER, state: 'pending', queues: ['orders'] }])
    expect((await unused.pull()).erasures).toEqual([])
    expect(await queue.ack((await queue.pull({ wait: 30 })).erasures)).toEqual(DONE)
    await expectHolders(gateway, sent[0], [{ peer: READER, state: 'told' }])
    expect((await queue.pull()).erasures).toEqual([])
    await auditClean(gateway)
  })

  test('a notice counts towards max, and a late answer to it does not end the next lease', async () => {
    const sent = numbered(2)
    const { gateway, queue } = await started(sent)
    await queue.ack(await queue.take({ max: 1 }))
    await erase(gateway, sent[0])
    const { messages, erasures } = await queue.pull({ lease: 1 })
    expect([messages.length, erasures.length]).toEqual([0, 1])
    await queue.ack(await queue.take({ lease: 600 }))
    const [[first], [second]] = [erasures, (await queue.pull({ wait: 30, lease: 600 })).erasures]
    for (const type of ['retry', 'park']) expect(await queue[type](first)).toEqual(ended(first))
    expect(await queue.ack(second)).toEqual(DONE)
    await expectHolders(gateway, sent[0], [{ peer: READER, state: 'told' }])
  })

  test('a notice that overtakes the worker with its envelope is offered again when that worker answers', async () => {
    const sent = numbered(1)
    const { gateway, queue } = await started(sent)
    const [message] = await queue.take({ lease: 600 })
    await erase(gateway, sent[0])
    await queue.expectStatus({ depth: 0, leases: 0 })
    await queue.ack((await queue.pull()).erasures)
    await queue.ack(message)
    const { erasures } = await queue.pull()
    expect(erasures).toMatchObject([{ digest: message.digest }])
    await queue.park(erasures)
    await expectHolders(gateway, sent[0], [
      { peer: READER, state: 'unable', code: 'erasure-unsupported', queues: ['orders'] },
    ])
  })
})

describe('refusals', () => {
  test('a bad parameter is named', async () => {
    const { queue } = await started()
    await queue.pull({ topics: 'a.>,b', max_attempts: 3 })
    await queue.pull({ topics: 'b, a.>' })
    for (const [query, status, path] of [
      ...[
        'max=0',
        'max=1.5',
        'wait=61',
        'wait=-1',
        'lease=',
        'lease=1e3',
        'max_attempts=0',
        'topics=a..b',
        'limit=1',
      ].map((each) => [each, 400, each.split('=')[0]]),
      ['topics=c', 409, 'topics'],
      ['max_attempts=4', 409, 'max_attempts'],
    ])
      expect(await queue.request(`/pull?${query}`), query).toMatchObject({ status, body: { path } })
    expect(await queue.request('/ack', { lease: 'x' })).toMatchObject({
      status: 400,
      body: { detail: expect.stringContaining('leases') },
    })
    expect(await queue.request('/pull', { max: 10 })).toMatchObject({ status: 400, body: { path: 'body' } })
    expect((await queue.request('/pull?wait=0', {})).status).toBe(200)
    expect(await queue.request('%20x/pull')).toMatchObject({ status: 400, body: { path: 'queue' } })
    expect(await queue.request('-new/ack', { leases: [] })).toMatchObject({ status: 404 })
  })

  test("one hub's lease is useless to another, even for the same envelope in a queue of the same name", async () => {
    const config = { peers: hub('acme.other', 'DE'), routes: [route('acme.hub', 'acme.other')] }
    const { gateway, queue } = await started(numbered(1), config)
    const other = queueAt(gateway, 'orders', 'acme.other')
    const [[ours], [_]] = [await queue.take(), await other.take()]
    for (const type of ['ack', 'retry', 'park', 'extend'])
      expect(await other[type](ours)).toEqual(ended(ours, 'unknown-lease'))
    expect(await queue.ack({ lease: 'made up' })).toEqual(ended({ lease: 'made up' }, 'unknown-lease'))
    expect([await queue.status(), await other.status()]).toMatchObject([{ leases: 1 }, { leases: 1 }])
  })

  test('queues, leases and waiting pulls are limited', async () => {
    const { gateway, queue } = await started(numbered(3), { limits: { queues: 1, leases: 2, waiting_pulls: 1 } })
    const codeOf = async (answer) => (await answer).body.code
    const messages = await queue.take({ lease: 600 })
    expect(messages).toHaveLength(2)
    expect(await codeOf(queue.request('/pull'))).toBe('too-many-leases')
    expect(await codeOf(queueAt(gateway, 'second').request('/pull'))).toBe('too-many-queues')
    await queue.ack(messages)
    await queue.ack(await queue.take())
    const pulls = range(2).map(() => codeOf(queue.request('/pull?wait=60')))
    expect(await Promise.race(pulls)).toBe('too-many-pulls')
    await queue.request('', undefined, 'DELETE')
    expect((await Promise.all(pulls)).sort()).toEqual(['not-found', 'too-many-pulls'])
  })
})
