import { expect, test } from 'vitest'
import { range } from '../support/environment.js'
import { single } from '../support/gateway.js'
import { keyed, queueAt, textsIn } from '../support/queue.js'
import { replicaOf } from '../support/replicas.js'
import { auditClean } from '../support/scenario.js'

test('replicas share a queue: a pull waits at one, a lease is answered at another, and keys keep their order', async () => {
  const gateway = await single()
  const queues = [gateway, await (await replicaOf(gateway)).start()].map((replica) => queueAt(replica))
  await queues[0].pull()
  const [handled, held] = [[], new Set()]
  const work = async (index) => {
    while (handled.length < 60) {
      const messages = await queues[index % 2].take({ max: 2, wait: 1, lease: 600 })
      const keys = messages.map(({ attributes }) => attributes.partitionkey)
      for (const key of keys) expect(held.size + 1, key).toBe(held.add(key).size)
      handled.push(...textsIn(messages).map(Number))
      await queues[index % 2].extend(messages)
      for (const key of keys) held.delete(key)
      await queues[(index + 1) % 2].ack(messages)
    }
  }
  const workers = Promise.all(range(4).map(work))
  await gateway.send(
    'acme.hub',
    range(60).map((n) => keyed(String(n), `k${n % 5}`)),
    7,
  )
  await workers
  for (const key of range(5)) expect(handled.filter((n) => n % 5 === key)).toEqual(range(12).map((n) => 5 * n + key))
  await auditClean(gateway)
})
