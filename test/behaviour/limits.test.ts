import { expect, test } from 'vitest'
import { audit, ledgerOf } from '../support/audit.js'
import { eventually, range } from '../support/environment.js'
import { ADMIN_TOKEN, route, single } from '../support/gateway.js'
import { hub, unsigned } from '../support/parties.js'

const large = () => unsigned(Buffer.alloc(300_000))
const second = { peers: hub('acme.other', 'DE'), routes: [route('acme.other', 'acme.reader')] }

async function fillUntilRefused(gateway) {
  for (let sent = 0; sent < 20; sent++) {
    const answer = await gateway.post('acme.hub', large())
    if (answer.status !== 200) return { ...answer, sent }
  }
}

test('a full store answers 503, goes on delivering, and recovers', async () => {
  const gateway = await single({ retention: '0s', limits: { store_bytes: '2MB', peer_bytes: '1GB' } })
  const { status, body, headers, sent } = await fillUntilRefused(gateway)
  expect([status, body.code, headers.get('retry-after')]).toEqual([503, 'store-full', '5'])
  await gateway.receive('acme.reader', sent)
  await eventually(async () => expect((await gateway.post('acme.hub', large())).status).toBe(200))
})

test('one peer cannot fill the store', async () => {
  const gateway = await single({ ...second, limits: { peer_bytes: '1MB' } })
  expect(await fillUntilRefused(gateway)).toMatchObject({ status: 429, body: { code: 'peer-store-full' } })
  expect((await gateway.post('acme.other', large())).status).toBe(200)
})

test('one peer cannot flood the ledger with refusals, and its good envelopes still pass', async () => {
  const gateway = await single({ ...second, limits: { refusals_per_second: 0.5 } })
  expect((await gateway.post('acme.hub', Array(1000).fill('x'))).status).toBe(200)
  expect(await gateway.post('acme.hub', 'x')).toMatchObject({ status: 429, body: { code: 'too-many-refusals' } })
  expect((await gateway.post('acme.hub', ['x', unsigned()])).body.results.map(({ status }) => status)).toEqual([
    'refused',
    'accepted',
  ])
  expect((await gateway.post('acme.other', 'x')).status).toBe(400)
  const ledger = await ledgerOf(gateway)
  expect(ledger.length).toBeLessThan(16)
  expect(ledger).toContainEqual(expect.objectContaining({ type: 'refused-many', codes: { malformed: 995 } }))
  expect((await audit([gateway.self], ledger)).faults).toEqual([])
})

test('one peer cannot hold every socket or name', async () => {
  const gateway = await single({ limits: { sockets: 3, subscription_names: 2 } })
  for (const name of ['a', 'b', 'b']) await (await gateway.socket('acme.reader', `name=${name}`)).next('live')
  await expect(gateway.socket('acme.reader', 'name=c')).rejects.toThrow('429')
  await gateway.socket('acme.reader')
  await expect(gateway.socket('acme.reader')).rejects.toThrow('429')
  await (await gateway.socket('acme.hub')).next('live')
  expect((await gateway.call('acme.reader', '/v1/subscriptions/a', { method: 'DELETE' })).status).toBe(204)
  await (await gateway.socket('acme.reader', 'name=c')).next('live')
})

test('many sockets that stop reading do not keep a reader from its envelopes', async () => {
  const gateway = await single()
  for (const _ of range(40)) (await gateway.socket('acme.reader')).ws.pause()
  const reading = gateway.receive('acme.reader', 12)
  await gateway.send(
    'acme.hub',
    range(12).map(() => unsigned(Buffer.alloc(1_000_000))),
    5,
  )
  expect(await reading).toHaveLength(12)
})

test('metrics give decisions by code and the state of each peer', async () => {
  const gateway = await single()
  await gateway.post('acme.hub', [unsigned(), 'x'])
  const { body } = await gateway.call({ token: ADMIN_TOKEN }, '/metrics')
  for (const line of [
    'stampgate_decisions_total{outcome="refused",code="malformed"} 1',
    'stampgate_peer_backlog{peer="acme.reader"} 1',
    'stampgate_peer_parked{peer="acme.reader"} 0',
  ])
    expect(body.split('\n')).toContain(line)
})
