// Once content is erased, nothing in the store confirms a guess at it.
import { expect, test } from 'vitest'
import { formsOfHash, foundInStore, unsaltedHashes } from '../support/data-folder.js'
import { eventually } from '../support/environment.js'
import { single } from '../support/gateway.js'
import { oldStore } from '../support/old-store.js'
import { unsigned } from '../support/parties.js'

const salary = (amount, message_id, policy) => unsigned(`salary: ${amount}`, { meta: { message_id }, ...policy })

async function expectGone(gateway, hashes) {
  if (gateway.runtime === 'workerd') await gateway.stop()
  await eventually(() => expect(foundInStore(gateway, hashes.flatMap(formsOfHash))).toEqual([]), 10_000)
}

test('the unsalted hash of an unsigned envelope goes with its content, and then its header alone marks a repeat', async () => {
  const gateway = await single({ retention: '0s' })
  const delivered = salary(71_000, 'delivered')
  const { result } = await gateway.post('acme.hub', delivered)
  expect((await gateway.post('acme.hub', salary(1, 'delivered'))).result.code).toBe('id-conflict')
  await gateway.receive('acme.reader', 1)
  // One that stays shares the commit, and so perhaps the row.
  const expiring = salary(72_000, 'expiring', { ttl_seconds: 2 })
  await gateway.send('acme.hub', [expiring, salary(73_000, 'kept')])
  await gateway.expectPeer('acme.reader', { delivered: 1, expired_undelivered: 1 })
  await eventually(async () =>
    expect((await gateway.admin('trace?message_id=delivered')).traces[0].erased_at).toBeDefined(),
  )

  // A right guess and a wrong one get the same answer.
  const withWrongGuess = (envelope) => ({ ...envelope, payload: salary(1, 'guess').payload })
  for (const guess of [delivered, withWrongGuess(delivered)])
    expect((await gateway.post('acme.hub', guess)).result).toMatchObject({ status: 'duplicate', digest: result.digest })
  expect((await gateway.post('acme.hub', withWrongGuess(expiring))).result.status).toBe('duplicate')
  expect((await gateway.post('acme.hub', salary(1, 'kept'))).result.code).toBe('id-conflict')
  expect(await gateway.peer('acme.reader')).toMatchObject({ backlog: 1 })
  await expectGone(gateway, [delivered, expiring].flatMap(unsaltedHashes))
})

test('the hashes that 0.1.0 left of erased envelopes go at the upgrade', async () => {
  const { gateway, expected, sent, start } = await oldStore()
  const { erased } = expected.fingerprints
  const { envelope } = sent.find(({ id }) => id === 'erased-0')
  expect(erased).toContain(unsaltedHashes(envelope)[0])
  expect(foundInStore(gateway, erased)).toEqual(erased)
  await start()
  expect((await gateway.post('acme.hub', { ...envelope, payload: 'b3RoZXI=' })).result.status).toBe('duplicate')
  await expectGone(gateway, erased)
})
