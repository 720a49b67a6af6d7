// Work queues as time passes, with seeded random workers.
import { expect, test } from 'vitest'
import { ledgerOf } from '../support/audit.js'
import { dice, range, sleep } from '../support/environment.js'
import { single } from '../support/gateway.js'
import { unsigned } from '../support/parties.js'
import { keyed, queueAt, textsIn } from '../support/queue.js'
import { auditClean, DAY, numbered } from '../support/scenario.js'

test('a hub that once subscribed, and now pulls a queue, is not down between its pulls', async () => {
  const gateway = await single()
  const socket = await gateway.socket('acme.reader')
  socket.ws.close()
  await gateway.expectPeer('acme.reader', { state: 'down' })
  await queueAt(gateway).pull()
  await sleep(300_000)
  expect(await gateway.peer('acme.reader')).toMatchObject({ state: 'unknown', links: [{ state: 'idle' }] })
})

test('the delay between attempts doubles from one second', async () => {
  const gateway = await single()
  const queue = queueAt(gateway)
  await gateway.send('acme.hub', numbered(1))
  const times = []
  for (const _ of range(5)) {
    const messages = await queue.take({ wait: 60 })
    times.push(gateway.clock.now())
    await queue.retry(messages)
  }
  expect(times.slice(1).map((time, index) => Math.round((time - times[index]) / 1000))).toEqual([1, 2, 4, 8])
  expect(await queue.status()).toMatchObject({ depth: 0, parked: 1 })
})

test('an abandoned queue is reported, and a key goes on past envelopes that have been pruned meanwhile', async () => {
  const gateway = await single()
  const queue = queueAt(gateway)
  const ttls = [30 * 86_400, 60, 30 * 86_400, 60, 30 * 86_400]
  await gateway.send(
    'acme.hub',
    ttls.map((ttl_seconds, n) => keyed(String(n), 'k', { ttl_seconds })),
  )
  expect(textsIn(await queue.take())).toEqual(['0'])
  expect((await queue.status()).abandoned).toBeUndefined()
  gateway.clock.pass(9 * DAY)
  await queue.expectStatus({ depth: 3, abandoned: true })
  await gateway.admin('prune', { method: 'POST', body: JSON.stringify((await ledgerOf(gateway)).at(-1)) })
  for (const expected of ['0', '2', '4']) {
    const messages = await queue.take()
    expect(textsIn(messages)).toEqual([expected])
    await queue.ack(messages)
  }
  expect(await queue.status()).toMatchObject({ depth: 0 })
})

test.each(range(4))(
  'random workers lose nothing, and no key has two leases or changes its order (seed %i)',
  async (seed) => {
    const { below, pick } = dice(seed)
    const gateway = await single()
    const queue = queueAt(gateway)
    const [keys, acked] = [[], new Set()]
    let held = []
    const take = async () => {
      const until = gateway.clock.now() + 5000
      held = held.filter((lease) => lease.until > gateway.clock.now())
      for (const message of await queue.take({ max: 1 + below(4), lease: 5, max_attempts: 1000 })) {
        const number = Number(textsIn([message])[0])
        const isSameKey = (other) => other === number || (keys[number] !== undefined && keys[other] === keys[number])
        expect(held.filter((lease) => isSameKey(lease.number) && lease.until > gateway.clock.now())).toEqual([])
        expect(range(number + 1).filter((other) => isSameKey(other) && !acked.has(other))).toEqual([number])
        held.push({ ...message, number, until })
      }
    }
    const answer = async (type) => {
      const [lease] = held.splice(below(held.length), 1)
      if (lease) await queue[type](lease)
      if (lease && type === 'ack') acked.add(lease.number)
    }
    const publish = () => {
      const key = pick(['a', 'b', 'c', undefined])
      const text = String(keys.push(key) - 1)
      return gateway.send('acme.hub', [key ? keyed(text, key) : unsigned(text)])
    }
    const steps = [publish, publish, take, take, () => answer('ack'), () => answer('retry'), () => sleep(below(4000))]
    for (const step of range(150))
      await (step % 50 === 49 ? gateway.stop().then(() => gateway.resume()) : pick(steps)())
    while (acked.size < keys.length) {
      await take()
      while (held.length > 0) await answer('ack')
      await sleep(1000)
    }
    expect(await gateway.peer('acme.reader')).toMatchObject({
      delivered: keys.length,
      queues: [{ depth: 0, leases: 0 }],
    })
  },
)

test('an envelope that expires in one queue counts as expired, even if another queue has acknowledged it', async () => {
  const gateway = await single()
  const [billing, archive] = [queueAt(gateway, 'billing'), queueAt(gateway, 'archive')]
  await Promise.all([billing.take(), archive.take()])
  await gateway.send('acme.hub', numbered(3, 0, { ttl_seconds: 20 }))
  await billing.ack(await billing.take({ max: 2 }))
  await archive.ack(await archive.take({ max: 1 }))
  gateway.clock.pass(21_000)
  await gateway.expectPeer('acme.reader', { delivered: 2, expired_undelivered: 2 })
  const erased = (await ledgerOf(gateway)).flatMap(({ type, envelopes }) => (type === 'erased' ? envelopes : []))
  expect(erased.map(({ undelivered, in_queues }) => [undelivered, in_queues])).toEqual([
    [[], undefined],
    [[], ['acme.reader']],
    [['acme.reader'], undefined],
  ])
  await auditClean(gateway)
})
