// An erasure reaches the envelope that it is about, and no other with the same digest.
import { expect, test } from 'vitest'
import { signStatement } from '../../src/evidence/statement.js'
import { ledgerOf } from '../support/audit.js'
import { eventually, mockServer, range } from '../support/environment.js'
import { erase, expectHolders } from '../support/erasure.js'
import { pair, partner, route, single } from '../support/gateway.js'
import { gatewayParty, hub, textOf, unsigned } from '../support/parties.js'

test.each(['push', 'pull'])(
  'erasing a copy leaves the original, at the partner over %s and after a restart',
  async (link) => {
    const { acme, globex } = await pair({ link })
    await acme.change(({ peers, routes }) => {
      Object.assign(peers, hub('acme.copier', 'DE'), hub('acme.reader', 'DE'))
      routes.push(route('acme.hub', 'acme.copier'), route('acme.hub', 'acme.reader'), route('acme.copier', globex.id))
    })
    const original = unsigned('kept')
    await acme.send('acme.hub', [original])
    const [received] = await acme.receive('acme.copier', 1)
    const { digest } = (await acme.post('acme.copier', { ...received, signed_by: undefined })).result
    await globex.expectPeer(acme.id, { received: 2 })
    await expect(erase(acme, original)).rejects.toThrow('--origin: acme.hub, acme.copier')

    expect((await acme.call('acme.copier', `/v1/envelopes/${digest}`, { method: 'DELETE' })).status).toBe(200)
    await eventually(async () => expect((await ledgerOf(acme)).map(({ type }) => type)).toContain('erasure-confirmed'))
    for (const [gateway, reader] of [
      [acme, 'acme.reader'],
      [globex, 'globex.hub'],
    ]) {
      await gateway.stop()
      const [envelope] = await (await gateway.resume()).receive(reader, 1)
      expect([textOf(envelope), envelope.signed_by[0].identity]).toEqual(['kept', 'acme.hub'])
      const asked = (await ledgerOf(gateway)).filter(({ type }) => type === 'erasure-asked')
      expect(asked).toMatchObject([{ digest, origin: 'acme.copier' }])
    }
  },
)

test("a recipient's gateway says who still holds what it erases", async () => {
  const { acme, globex } = await pair()
  const envelope = unsigned()
  await acme.send('acme.hub', [envelope])
  await acme.expectPeer(globex.id, { delivered: 1 })
  expect((await erase(globex, envelope)).erased).toMatchObject([{ still_held_by: ['acme.hub', acme.id] }])
  expect((await erase(acme, envelope)).erased[0].still_held_by).toBeUndefined()
  await expectHolders(acme, envelope, [{ peer: globex.id, state: 'confirmed' }])
  expect((await erase(globex, envelope)).erased[0].still_held_by).toBeUndefined()
})

test.each([1, 4])(
  'a webhook with concurrency %i is told only after the delivery that it is working on',
  async (lanes) => {
    const events = []
    let finish = () => undefined
    const webhook = await mockServer(async ({ method }, _, response) => {
      events.push(method)
      if (method === 'POST') await new Promise((resolve) => (finish = resolve)).then(() => events.push('stored'))
      response.writeHead(204).end()
    })
    const gateway = await single({ peers: hub('acme.reader', 'DE', { webhook, webhook_concurrency: lanes }) })
    const envelope = unsigned()
    await gateway.send('acme.hub', [envelope])
    await eventually(() => expect(events).toEqual(['POST']))
    await erase(gateway, envelope)
    await new Promise((resolve) => setTimeout(resolve, 700))
    await expectHolders(gateway, envelope, [{ peer: 'acme.reader', state: 'pending' }])
    finish()
    await expectHolders(gateway, envelope, [{ peer: 'acme.reader', state: 'told' }])
    expect(events).toEqual(['POST', 'stored', 'DELETE'])
  },
)

test('requests to erase unknown envelopes are limited, and no id in them stops the next start', async () => {
  const globex = gatewayParty('globex', 'EU')
  const acme = await single({ peers: partner(globex), limits: { refusals_per_second: 0.3 } }, [globex])
  async function ask(from, count) {
    const requests = range(count, from).map((index) => {
      const fields = {
        digest: String(index).padStart(64, '0'),
        message_id: 'a\u2028b\u2029\u0085}',
        topic: 't',
        to: acme.id,
      }
      return signStatement('erasure', fields, globex, Date.now())
    })
    return acme.call(globex, '/v1/erasures', { method: 'POST', body: JSON.stringify({ requests }) })
  }
  expect((await ask(0, 20)).body.answers).toHaveLength(3)
  expect(await ask(20, 20)).toMatchObject({ status: 429, body: { code: 'too-many-refusals' } })
  expect((await ask(0, 3)).body.answers).toHaveLength(3)
  await acme.stop()
  await (await acme.resume()).send('acme.hub', [unsigned()])
})
