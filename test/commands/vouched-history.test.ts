import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { audit, ledgerOf } from '../support/audit.js'
import { scratch, stampgate } from '../support/environment.js'
import { partner, route, single } from '../support/gateway.js'
import { gatewayParty, party, stamped, unsigned } from '../support/parties.js'

test.each([
  ['update', false],
  ['add', true],
])("peer %s voids no stamp that was made for a hub, nor any of a new hub's own", async (verb, wasRemoved) => {
  const globex = gatewayParty('globex', 'FR')
  const [hub, desk] = [party('globex.hub', 'FR'), party('globex.desk', 'FR')]
  const gateway = await single({ peers: partner(globex), routes: [route(globex.id, 'acme.reader')] }, [globex], 'node')
  // From Node 24 on, readline would split this id's line of the ledger in two.
  const envelope = unsigned('hello', { meta: { message_id: 'a\u2028b' } })
  await gateway.send(globex, [stamped(stamped(envelope, globex, globex, { vouched: hub }), globex, gateway.self)])
  const ledger = await ledgerOf(gateway)
  const { folder } = gateway
  if (wasRemoved) await stampgate(folder.dir, 'peer', 'remove', globex.id)

  const file = join(scratch(), 'card.json')
  writeFileSync(file, JSON.stringify([globex.card, hub.card, desk.card]))
  const take = (how) => stampgate(folder.dir, 'peer', how, file, '--clearance', 'internal', '--yes')
  const taken = await take(verb)
  expect((await audit(folder.trust(), ledger)).faults).toEqual([])
  expect(taken).toMatchObject({ code: 0, stdout: expect.stringContaining('of globex.hub counts from') })
  expect(folder.trust().card(desk.id).keys).toEqual(desk.card.keys)

  await take('update')
  expect((await audit(folder.trust(), ledger)).faults).toEqual([])
})

test("a new hub's key that counts from 1970, as Myelin's do, keeps that date where it voids nothing", async () => {
  const globex = gatewayParty('globex', 'FR')
  const gateway = await single({ peers: partner(globex) }, [globex], 'node')
  const { card } = party('globex.desk', 'FR')
  const keys = [{ ...card.keys[0], not_before: new Date(0).toISOString() }]
  const file = join(scratch(), 'card.json')
  writeFileSync(file, JSON.stringify([globex.card, { ...card, keys }]))
  await stampgate(gateway.folder.dir, 'peer', 'update', file, '--yes')
  expect(gateway.folder.trust().card(card.id).keys).toEqual(keys)
})
