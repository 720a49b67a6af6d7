// A worker that speaks plain HTTP to a work queue.
import { expect } from 'vitest'
import { withAttributes } from '../../src/envelope/attributes.js'
import { eventually } from './environment.js'
import { textOf, unsigned } from './parties.js'

export const keyed = (payload, partitionkey, options) => withAttributes(unsigned(payload, options), { partitionkey })
export const textsIn = (messages) => messages.map(({ envelope }) => textOf(envelope))

export function queueAt(gateway, name = 'orders', hub = 'acme.reader') {
  const request = (path, body, method = 'POST') =>
    gateway.call(hub, `/v1/queues/${name}${path}`, { method, body: body && JSON.stringify(body) })
  const answer =
    (type) =>
    async (leased, more = {}) => {
      const { status, body } = await request(`/${type}`, { leases: [leased].flat().map(({ lease }) => lease), ...more })
      expect(status, JSON.stringify(body)).toBe(200)
      return body
    }
  const queue = {
    request,
    /** Does not wait, unless `wait` is given. */
    async pull(parameters = {}) {
      const { status, body } = await request(`/pull?${new URLSearchParams({ wait: 0, ...parameters })}`)
      expect(status, JSON.stringify(body)).toBe(200)
      return body
    },
    take: async (parameters) => (await queue.pull({ max: 100, ...parameters })).messages,
    ack: answer('ack'),
    retry: answer('retry'),
    park: answer('park'),
    extend: answer('extend'),
    status: async () => (await gateway.peer(hub)).queues?.find((each) => each.name === name),
    expectStatus: (status) => eventually(async () => expect(await queue.status()).toMatchObject(status), 30_000, 100),
  }
  return queue
}
