// Work that many destinations would multiply is done a part at a time.
import { expect, test } from 'vitest'
import { eventually, jsonLines, mockServer, range, sleep } from '../support/environment.js'
import { route, single } from '../support/gateway.js'
import { hub, unsigned } from '../support/parties.js'

function withDestinations(count, settings, more = {}) {
  const ids = range(count).map((index) => `acme.wide${index}`)
  const peers = Object.assign({}, more.peers, ...ids.map((id) => hub(id, 'DE', settings)))
  return single({ peers, routes: [...ids.map((id) => route('acme.hub', id, ['wide'])), ...(more.routes ?? [])] })
}

test('a large envelope goes to a few destinations at a time, and those that hang stop neither it nor a small one', async () => {
  let [large, small] = [0, 0]
  const hanging = []
  const webhook = await mockServer((_request, body, response) => {
    if (body.length > 1000_000) large = hanging.push(response)
    else small += Number(Boolean(response.end()))
  })
  const other = { peers: hub('acme.other', 'DE', { webhook }), routes: [route('acme.hub', 'acme.other', ['small'])] }
  const gateway = await withDestinations(20, { webhook }, other)
  // With time standing still, no call stops counting.
  const { after } = gateway.clock
  const held = []
  gateway.clock.after = (ms, run) => {
    if (ms !== 2000) return after.call(gateway.clock, ms, run)
    held.push(run)
    return () => undefined
  }
  await gateway.send('acme.hub', [unsigned('x'.repeat(1_048_576), { topic: 'wide' })])
  await eventually(() => expect(large).toBeGreaterThanOrEqual(12))
  await gateway.send('acme.hub', [unsigned('x', { topic: 'small' })])
  await eventually(() => expect(small).toBe(1))
  await sleep(100)
  expect(large).toBe(12)

  gateway.clock.after = after
  for (const run of held) run()
  await eventually(() => expect(large).toBe(20))
  for (const response of hanging) response.end()
  await gateway.expectPeer('acme.wide19', { delivered: 1 })
})

test('erasure and pruning go in steps by feed items, also those that no longer wait, and miss none', async () => {
  const gateway = await withDestinations(40)
  const sent = range(96).map(() => unsigned('x', { topic: 'wide' }))
  await gateway.send('acme.hub', sent)
  for (const id of Object.keys(gateway.config.peers)) await gateway.admin(`discard?peer=${id}`, { method: 'POST' })
  await gateway.expectPeer('acme.hub', { stored_bytes: 0 })
  const erasures = jsonLines(await gateway.admin('ledger')).filter(({ type }) => type === 'erased')
  expect(erasures.map(({ envelopes }) => envelopes.length)).toEqual([64, 32])

  gateway.clock.pass(8 * 86_400_000)
  const head = jsonLines(await gateway.admin('ledger')).at(-1)
  await gateway.admin('prune', { method: 'POST', body: JSON.stringify(head) })
  for (const { meta } of [sent[0], sent[63], sent[64], sent[95]])
    expect((await gateway.admin(`trace?message_id=${meta.message_id}`)).traces).toEqual([])
})
