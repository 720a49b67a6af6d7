// Work queues where they meet the audit, replays, restores and a clock that jumps.
import { describe, expect, test } from 'vitest'
import { audit, ledgerOf } from '../support/audit.js'
import { eventually, sleep } from '../support/environment.js'
import { erase, expectHolders, traceOf } from '../support/erasure.js'
import { partner, route, single, TestGateway } from '../support/gateway.js'
import { gatewayParty, hub, textOf, unsigned } from '../support/parties.js'
import { keyed, queueAt, textsIn } from '../support/queue.js'
import { answered, backUp } from '../support/recovery.js'
import { eventsOf, HOUR, MINUTE, numbered } from '../support/scenario.js'

const READER = 'acme.reader'
const post = (gateway, path) => gateway.admin(path, { method: 'POST' })
const now = (gateway) => new Date(gateway.clock.now()).toISOString()

async function twoQueues(sent, config) {
  const gateway = await single(config)
  const [orders, archive] = [queueAt(gateway), queueAt(gateway, 'archive')]
  await Promise.all([orders.pull(), archive.pull()])
  await gateway.send('acme.hub', sent)
  return { gateway, orders, archive }
}

async function pass(gateway, ms) {
  gateway.clock.pass(ms)
  await sleep(3000)
}

async function expectYes(gateway, query) {
  const { answers, faults, shortfalls } = await audit([gateway.self], await ledgerOf(gateway, query))
  expect({ answers, faults, shortfalls }).toEqual({ answers: ['yes', 'yes', 'yes'], faults: [], shortfalls: [] })
}

describe('the audit', () => {
  test.each(['an old', 'a new'])('content that %s queue keeps beyond retention is not late', async (age) => {
    const gateway = await single({ retention: '1m' })
    const queue = queueAt(gateway)
    if (age === 'an old') await queue.pull({ topics: '>' })
    await gateway.send('acme.hub', numbered(1))
    await gateway.receive(READER, 1)
    const messages = await queue.take({ lease: 3600 })
    await pass(gateway, 20 * MINUTE)
    await expectYes(gateway)
    const since = now(gateway)
    await queue.ack(messages)
    await expectYes(gateway, `?since=${since}`)
    await pass(gateway, 70_000)
    await expectYes(gateway)
    expect((await ledgerOf(gateway))[0].version).toBe(3)
  })

  test('content is late if it outlasts retention after the last queue has finished with it', async () => {
    const { gateway, orders, archive } = await twoQueues(numbered(1), { retention: '1m' })
    await archive.ack(await archive.take())
    await orders.park(await orders.take())
    await post(gateway, 'redrive')
    await orders.ack(await orders.take())
    await pass(gateway, 20 * MINUTE)
    expect((await audit([gateway.self], await ledgerOf(gateway))).answers[2]).toBe('no')
  })

  test.each(['redrive', `discard?peer=${READER}`])(
    'what a queue parks in the period after another has taken it still counts as arrived (%s)',
    async (action) => {
      const { gateway, orders, archive } = await twoQueues(numbered(1))
      await archive.ack(await archive.take())
      await sleep(5000)
      const since = now(gateway)
      await sleep(5000)
      await orders.park(await orders.take())
      await post(gateway, action)
      await orders.ack(await orders.take())
      await expectYes(gateway, `?since=${since}`)
    },
  )

  test('an envelope that one queue still awaits is not lost when the other queue’s copy is discarded', async () => {
    const { gateway, orders } = await twoQueues(numbered(1))
    await orders.park(await orders.take())
    expect(await post(gateway, `discard?peer=${READER}&state=parked`)).toEqual({ discarded: 1 })
    expect((await audit([gateway.self], await ledgerOf(gateway))).outcomes).toEqual({ pending: 1 })
  })
})

test('a discard spares a queue in which the envelope has the other state', async () => {
  const { gateway, orders, archive } = await twoQueues(numbered(2))
  await orders.park(await orders.take())
  expect(await post(gateway, `discard?peer=${READER}&state=queued`)).toEqual({ discarded: 2 })
  expect(await post(gateway, 'redrive')).toEqual({ redriven: 2 })
  const messages = await orders.take()
  expect([textsIn(messages), await archive.take()]).toEqual([['0', '1'], []])
  await orders.ack(messages[0])
  expect(await post(gateway, `discard?peer=${READER}`)).toEqual({ discarded: 1 })
  expect((await audit([gateway.self], await ledgerOf(gateway))).outcomes).toEqual({ delivered: 1, discarded: 1 })
})

describe('replays', () => {
  test('a new queue gets a replayed envelope once, and its ack empties the backlog', async () => {
    const gateway = await single()
    const since = now(gateway)
    await gateway.send('acme.hub', numbered(1))
    await gateway.receive(READER, 1)
    await post(gateway, `redrive?peer=${READER}&since=${since}`)
    const queue = queueAt(gateway)
    const messages = await queue.take()
    expect(textsIn(messages)).toEqual(['0'])
    await queue.ack(messages)
    expect(await gateway.peer(READER)).toMatchObject({ backlog: 0, queues: [{ depth: 0 }] })
  })

  test('two replays in a row leave no backlog behind', async () => {
    const gateway = await single()
    const [queue, since] = [queueAt(gateway), now(gateway)]
    await gateway.send('acme.hub', numbered(1))
    await queue.ack(await queue.take())
    for (const _ of [1, 2]) await post(gateway, `redrive?peer=${READER}&since=${since}`)
    await queue.ack(await queue.take())
    expect(await gateway.peer(READER)).toMatchObject({ backlog: 0, queues: [{ depth: 0 }] })
  })
})

describe('restores', () => {
  test('a queue that first leased an envelope after the backup is told of its erasure', async () => {
    const sent = numbered(1)
    const { gateway, orders, archive } = await twoQueues(sent)
    await archive.ack(await archive.take())
    const restore = await backUp(gateway)
    await orders.ack(await orders.take())
    await restore()
    await erase(gateway, sent[0])
    await expectHolders(gateway, sent[0], [{ peer: READER, state: 'pending', queues: ['archive', 'orders'] }])
  })

  test('an ack for a notice from before the restore does not count for another notice', async () => {
    const sent = numbered(2)
    const { gateway, orders, archive } = await twoQueues(sent)
    await archive.request('', undefined, 'DELETE')
    await orders.ack(await orders.take())
    const restore = await backUp(gateway)
    await erase(gateway, sent[0])
    const { erasures } = await orders.pull()
    await restore()
    await erase(gateway, sent[1])
    await orders.pull()
    expect(await orders.ack(erasures)).toMatchObject({ done: 0, ignored: [{ code: 'unknown-lease' }] })
    expect((await traceOf(gateway, sent[1])).erasure.holders).toMatchObject([{ state: 'pending' }])
  })
})

describe('order after a restore', () => {
  /** acme.hub sends everything to acme.reader, and each partner gets the topics given. */
  async function withPartners(topicsByName) {
    const acme = await TestGateway.make(gatewayParty('acme', 'EU'))
    acme.config = { peers: { ...hub('acme.hub', 'DE'), ...hub(READER, 'DE') }, routes: [route('acme.hub', READER)] }
    const partners = []
    for (const [name, topics] of Object.entries(topicsByName)) {
      const peers = { ...partner(acme.self), ...hub(`${name}.hub`, 'FR') }
      const config = { peers, routes: [route(acme.id, `${name}.hub`)] }
      const other = await TestGateway.start(gatewayParty(name, 'EU'), config, [acme.self])
      acme.parties.push(other.self)
      Object.assign(acme.config.peers, partner(other.self, { push_to: other.url }))
      acme.config.routes.push(route('acme.hub', other.id, topics))
      partners.push(other)
    }
    return [await acme.start(), ...partners]
  }

  test('a key keeps its order across topics while its first envelope waits for a partner', async () => {
    const [acme, globex, initech] = await withPartners({ globex: ['shared'], initech: ['>'] })
    const queue = queueAt(initech, 'orders', 'initech.hub')
    await initech.stop()
    await acme.send('acme.hub', [keyed('0', 'a', { topic: 'shared' }), keyed('1', 'a', { topic: 'local' })])
    await acme.expectPeer(globex.id, { delivered: 1 })
    const restore = await backUp(acme)
    await globex.stop()
    await restore()
    await initech.resume()
    await acme.send('acme.hub', [keyed('2', 'a', { topic: 'later' }), unsigned('free', { topic: 'other' })])
    await acme.expectPeer(initech.id, { backlog: 0, parked: 3 })
    const free = await queue.take()
    expect(textsIn(free)).toEqual(['free'])
    await queue.ack(free)
    await globex.resume()
    for (const text of ['0', '1', '2']) {
      const messages = await queue.take({ wait: 60 })
      expect(textsIn(messages)).toEqual([text])
      await queue.ack(messages)
    }
  })

  test('a subscriber gets a topic in order if an acknowledged envelope waits for another partner', async () => {
    const [acme, globex, initech] = await withPartners({ globex: ['>'], initech: ['unused'] })
    const queue = queueAt(acme)
    await acme.send('acme.hub', numbered(1))
    await acme.change(({ routes }) => routes.push(route('acme.hub', initech.id)))
    await acme.send('acme.hub', numbered(1, 1))
    await acme.expectPeer(initech.id, { delivered: 1 })
    await queue.ack((await queue.take())[1])
    const restore = await backUp(acme)
    await initech.stop()
    await restore()
    await eventually(() => expect(eventsOf(acme, 'recovered')).toMatchObject([{ peer: globex.id }]))
    await sleep(1000)
    await initech.resume()
    expect((await acme.receive(READER, 2)).map(textOf)).toEqual(['0', '1'])
  })

  /** Restores acme while globex is away. Before the backup, `work` has answered some of a queue's leases. */
  async function restoredAfter(sent, work) {
    const [acme, globex] = await withPartners({ globex: ['>'] })
    const [queue, since] = [queueAt(acme), now(acme)]
    await acme.send('acme.hub', sent)
    await acme.expectPeer(globex.id, { delivered: sent.length })
    await work?.(queue, await queue.take({ lease: 5 }), acme)
    const restore = await backUp(acme)
    await globex.stop()
    await restore()
    const digests = (await ledgerOf(acme)).flatMap(({ type, digest }) => (type === 'admitted' ? digest : []))
    const redrive = (query = '') => post(acme, `redrive?peer=${READER}${query}`)
    const recover = () => globex.resume().then(() => answered(acme, globex))
    return { acme, queue, since, digests, redrive, recover }
  }

  const acksSecond = (queue, leased) => queue.ack(leased[1])
  const parksSecond = (queue, leased) => queue.park(leased[1])
  const read = async (gateway, count) => (await gateway.receive(READER, count)).map(textOf).join(' ')

  async function workThrough(queue, count) {
    const texts = []
    while (texts.length < count) {
      const messages = await queue.take({ wait: 60 })
      texts.push(textsIn(messages).join('+'))
      if (messages.length > 0) await queue.ack(messages)
    }
    return texts.join(' ')
  }

  test('a redrive keeps an acknowledged envelope behind an earlier one that waited', async () => {
    const { acme, redrive } = await restoredAfter(numbered(3), acksSecond)
    expect(await redrive()).toEqual({ redriven: 2 })
    expect(await read(acme, 3)).toBe('0 1 2')
    await acme.expectPeer(READER, { backlog: 0, parked: 0 })
  })

  test('a redrive with `since` replays nothing ahead of an earlier envelope that waited', async () => {
    const { acme, redrive, since } = await restoredAfter(numbered(3), acksSecond)
    expect(await redrive(`&since=${since}`)).toEqual({ redriven: 3 })
    expect(await read(acme, 4)).toBe('0 1 1 2')
  })

  test('the replay of one envelope waits behind an earlier one', async () => {
    const { acme, redrive, since, digests, recover } = await restoredAfter(numbered(2), acksSecond)
    await redrive(`&since=${since}&digest=${digests[1]}`)
    await recover()
    expect(await read(acme, 3)).toBe('0 1 1')
  })

  test('a redrive of one envelope keeps the acknowledged one behind it in order, and waiting', async () => {
    const { acme, redrive, digests, recover } = await restoredAfter(numbered(3), acksSecond)
    await redrive(`&digest=${digests[0]}`)
    const socket = await acme.socket(READER)
    const texts = () => socket.of('envelope').map(({ envelope }) => textOf(envelope))
    await sleep(1000)
    expect(texts()).toEqual(['0'])
    await recover()
    await eventually(() => expect(texts()).toEqual(['0', '1', '2']))
  })

  test('an envelope that was released alone and then acknowledged stays ahead of the rest', async () => {
    const { acme, queue, redrive, digests, recover } = await restoredAfter(numbered(2), () => undefined)
    await redrive(`&digest=${digests[0]}`)
    expect(await workThrough(queue, 1)).toBe('0')
    await recover()
    expect(await read(acme, 2)).toBe('0 1')
  })

  test('a replay from before the backup stays behind an earlier envelope, and is not leased again', async () => {
    const { acme, queue, recover } = await restoredAfter(numbered(2), async (queue, leased, acme) => {
      await queue.ack(leased[1])
      await post(acme, `redrive?peer=${READER}&since=2020-01-01T00:00:00Z`)
      await queue.ack(await queue.take())
    })
    await recover()
    expect(await read(acme, 3)).toBe('0 1 1')
    await queue.expectStatus({ depth: 1 })
  })

  test('a subscriber gets an envelope that a worker has parked after an earlier one that waited', async () => {
    const { acme, recover } = await restoredAfter(numbered(3), parksSecond)
    await recover()
    await acme.expectPeer(READER, { parked: 1, parked_by_code: { 'worker-parked': 1 } })
    expect(await read(acme, 3)).toBe('0 1 2')
  })

  test('what the console redrives for another cause waits behind an earlier envelope', async () => {
    const { acme, recover } = await restoredAfter(numbered(2), parksSecond)
    const path = `/console/redrive?peer=${READER}&code=worker-parked`
    expect((await acme.call({ token: acme.adminToken }, path, { method: 'POST' })).status).toBe(200)
    await acme.expectPeer(READER, { parked_by_code: { recovering: 2 } })
    await recover()
    expect(await read(acme, 2)).toBe('0 1')
  })

  describe.each(['an old', 'a new'])('%s queue leases a key in order', (age) => {
    test.each(['the answer', 'a redrive', 'a replay', 'a redrive of the first'])('after %s', async (end) => {
      const sent = ['x', 'y', 'x'].map((topic, index) => keyed(String(index), 'a', { topic }))
      const work = age === 'an old' ? () => undefined : undefined
      const { acme, queue, redrive, since, digests, recover } = await restoredAfter(sent, work)
      await acme.send('acme.hub', [keyed('3', 'a', { topic: 'z' })])
      if (end === 'a redrive of the first') await redrive(`&digest=${digests[0]}`)
      else if (end !== 'the answer') await redrive(end === 'a replay' ? `&since=${since}` : '')
      await queue.pull({ max: 1, lease: 1 })
      await recover()
      expect(await workThrough(queue, 4)).toBe('0 1 2 3')
      await acme.expectPeer(READER, { backlog: 0, parked: 0, queues: [{ depth: 0 }] })
    })
  })

  test('a new queue leases a key in order if another queue had acknowledged its later topic', async () => {
    const [acme, globex] = await withPartners({ globex: ['>'] })
    const [narrow, queue] = [queueAt(acme, 'narrow'), queueAt(acme)]
    await acme.send('acme.hub', [keyed('0', 'a', { topic: 'x' }), keyed('1', 'a', { topic: 'y' })])
    await narrow.ack(await narrow.take({ topics: 'y' }))
    const restore = await backUp(acme)
    await globex.stop()
    await restore()
    await globex.resume().then(() => answered(acme, globex))
    await acme.expectPeer(READER, { parked: 0 })
    expect(await workThrough(queue, 2)).toBe('0 1')
  })
})

describe('the clock', () => {
  test('a clock that is set back does not lengthen a lease or the wait for a retry', async () => {
    const gateway = await single()
    const queue = queueAt(gateway)
    await gateway.send('acme.hub', numbered(2, 0, { ttl_seconds: 86_400 }))
    gateway.clock.step(2 * HOUR)
    await sleep(4000)
    const [failed] = await queue.take({ lease: 5 })
    await queue.retry(failed)
    gateway.clock.step(-2 * HOUR)
    const messages = [...(await queue.take({ wait: 30, lease: 600 })), ...(await queue.take({ wait: 30 }))]
    expect(textsIn(messages).sort()).toEqual(['0', '1'])
  })
})

test('a hub cannot park under the code that a restore uses', async () => {
  const gateway = await single()
  const queue = queueAt(gateway)
  await gateway.send('acme.hub', [keyed('first', 'a')])
  const [{ lease }] = await queue.take()
  const { status, body } = await queue.request('/park', { leases: [lease], code: 'recovering' })
  await gateway.send('acme.hub', [unsigned('second')])
  expect(textsIn(await queue.take())).toEqual(['second'])
  expect([status, body.path]).toEqual([400, 'code'])
  const socket = await gateway.socket(READER)
  const frame = await socket.next('envelope')
  socket.ack(frame, { refused: [{ cursor: frame.cursor, code: 'recovering' }] })
  await gateway.expectPeer(READER, { parked_by_code: { refused: 1 } })
})
