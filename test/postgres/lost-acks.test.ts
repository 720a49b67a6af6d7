// A subscriber's last acks are lost with its socket, and it answers for them on the next.
import { expect, test } from 'vitest'
import { eventually } from '../support/environment.js'
import { route, TestGateway } from '../support/gateway.js'
import { gatewayParty, hub } from '../support/parties.js'
import { newDatabase, ownPostgres, sql } from '../support/postgres.js'
import { freeze, readiness, replicaOf } from '../support/replicas.js'
import { numbered } from '../support/scenario.js'

function unstarted(runtime) {
  const peers = { ...hub('acme.hub', 'DE'), ...hub('acme.reader', 'DE') }
  return TestGateway.make(
    gatewayParty('acme', 'EU'),
    { peers, routes: [route('acme.hub', 'acme.reader')] },
    [],
    runtime,
  )
}

async function expectSettledOn(gateway, earlier, last) {
  const later = await gateway.socket('acme.reader', `after=${last.cursor}`)
  await later.next('live')
  later.ack(last, { since: (await earlier.next('hello')).cursor })
  await gateway.expectPeer('acme.reader', { delivered: 3, backlog: 0 })
}

test('an ack counts for what a replica sent after it had been taken for dead', async () => {
  const one = await unstarted('process')
  const [, other] = await Promise.all([one.start(), (await replicaOf(one)).start()])
  const earlier = await one.socket('acme.reader')
  await earlier.next('live')
  const thaw = freeze(one)
  await eventually(() => expect(sql(one.store, "SELECT state::json->'openRanges' FROM peers")).toEqual([['{}']]))
  thaw()
  await other.send('acme.hub', numbered(3))
  const last = await earlier.next('envelope', 3)
  await one.stop('SIGKILL')
  await expectSettledOn(other, earlier, last)
})

test('an ack counts for what a socket was sent that closed while the database was away', async () => {
  const [postgres, gateway] = await Promise.all([ownPostgres(), unstarted('node')])
  gateway.store = newDatabase(postgres.url)
  await gateway.start()
  await gateway.send('acme.hub', numbered(3))
  const earlier = await gateway.socket('acme.reader')
  const last = await earlier.next('envelope', 3)
  await postgres.stop()
  earlier.ack(last)
  await earlier.closed
  await eventually(async () => expect(await readiness(gateway)).toBe('503 store-unavailable'))
  await postgres.resume()
  await eventually(async () => expect(await readiness(gateway)).toBe('ready'))
  await expectSettledOn(gateway, earlier, last)
})
