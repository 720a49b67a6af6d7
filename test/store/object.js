// Runs in workerd: a store in a Durable Object of its own, whose methods are called over a socket.
import { DurableObject } from 'cloudflare:workers'
import { claim } from '../../src/store/sqlite/owner.js'
import { SqliteStore } from '../../src/store/sqlite/store.js'
import { objectDriver } from '../../src/worker/sql.js'
import { withFaults } from './faults.js'
import { decode, encode } from './wire.js'

export class StoreObject extends DurableObject {
  fetch() {
    const driver = objectDriver(this.ctx.storage, () => 1_048_576)
    claim(driver, { gateway: 'acme.gateway', shard: 0, shards: 1 })
    let store
    const controls = {
      failNext: withFaults(driver),
      sql: (query) => driver.all(query),
      open() {
        store = new SqliteStore(driver, () => undefined)
        return store.id
      },
    }
    const [theirs, ours] = Object.values(new WebSocketPair())
    ours.accept()
    ours.addEventListener('message', async ({ data }) => {
      const { number, method, args } = decode(data)
      try {
        ours.send(encode({ number, value: await (method in controls ? controls : store)[method](...args) }))
      } catch (error) {
        ours.send(encode({ number, error }))
      }
    })
    return new Response(null, { status: 101, webSocket: theirs })
  }
}

export default { fetch: (request, { STORES }) => STORES.get(STORES.newUniqueId()).fetch(request) }
