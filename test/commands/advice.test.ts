// What `status` and `check` tell an operator to do must be what helps.
import { expect, test } from 'vitest'
import { verifierKeyOf } from '../../src/evidence/note.js'
import { eventually, mockServer, stampgate } from '../support/environment.js'
import { ADMIN_TOKEN, route, single, unstartedPair } from '../support/gateway.js'
import { party, unsigned } from '../support/parties.js'
import { auditClean, eventsOf, reload, rotated } from '../support/scenario.js'

const statusOf = async ({ folder }) => (await stampgate(folder.dir, 'status')).stdout

test('only what the link will try again is said to be tried again', async () => {
  const { acme, globex } = await unstartedPair()
  globex.config.routes = []
  await (await acme.start()).send('acme.hub', [unsigned('ours', { topic: 'a' }), unsigned('theirs', { topic: 'b' })])
  await acme.expectPeer(globex.id, { links: [{ error: expect.stringMatching(/^unreachable: .* Check the URL/) }] })
  acme.config.routes = [route('acme.hub', globex.id, ['b'])]
  await globex.start()
  await reload(acme)
  await acme.expectPeer(globex.id, { parked_by_code: { 'no-route': 2 }, retrying_by_code: { 'no-route': 1 } })
  expect(await statusOf(acme)).toMatch(
    /1 parked as no-route.*redrive.*\n.* 1 parked .* Ask the partner.* automatically\./,
  )
  await acme.admin(`discard?peer=${globex.id}`, { method: 'POST' })
  expect((await acme.peer(globex.id)).retrying_by_code).toEqual({})
})

test("a pull link is down while the sender's card is stale, and up once it is here", async () => {
  const { acme, globex } = await unstartedPair({ link: 'pull' })
  await Promise.all([acme.start(), globex.start()])
  await globex.expectPeer(acme.id, { state: 'up' })
  acme.self = rotated(acme.self, 'EU')
  await reload(acme)
  await acme.send('acme.hub', [unsigned()])
  await globex.expectPeer(acme.id, { links: [{ state: 'down', error: expect.stringContaining('peer update') }] }, 5000)
  expect(eventsOf(globex, 'link-down').at(-1).error).toContain('unknown-key')
  globex.parties = [acme.self]
  await reload(globex)
  await globex.expectPeer(acme.id, { state: 'up', received: 1 }, 10_000)
})

test('check fails a webhook that answers its probe and takes no envelope', async () => {
  const webhook = await mockServer((_, __, response) => response.writeHead(404).end())
  const peers = { 'acme.erp': { location: 'DE', clearance: 'restricted', webhook } }
  const gateway = await single({ peers, routes: [route('acme.hub', 'acme.erp')] })
  await gateway.send('acme.hub', [unsigned()])
  await gateway.expectPeer('acme.erp', { state: 'down' })
  expect(await stampgate(gateway.folder.dir, 'check')).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/FAIL {2}acme.erp .*http-404/),
  })
})

test('a partner that has no link either way is named by status and by check', async () => {
  const { acme } = await unstartedPair({ link: 'none' })
  await (await acme.start()).send('acme.hub', [unsigned()])
  for (const text of [await statusOf(acme), (await stampgate(acme.folder.dir, 'check')).stdout])
    expect(text).toMatch(/globex.gateway: it has never connected.*--push-to/)
})

test('after a revocation the gateway does not sign again for a hub that now has its own key', async () => {
  const gateway = await single()
  await gateway.send('acme.hub', [unsigned()])
  gateway.self = rotated(gateway.self, 'EU')
  gateway.self.card.keys[0].revoked_at = new Date().toISOString()
  gateway.parties = [party('acme.hub', 'DE')]
  gateway.parties[0].card.keys[0].not_before = new Date().toISOString()
  await reload(gateway)
  const socket = await gateway.socket('acme.reader')
  await eventually(() => expect(socket.of('live')).toHaveLength(1))
  await gateway.expectPeer('acme.reader', { parked_by_code: { 'key-revoked': 1 } }, 5000)
  expect(socket.of('envelope')).toEqual([])
  await auditClean(gateway)
})

test('a public witness that refuses in its own way raises the alert, and one that is away does not', async () => {
  const answers = { rotated: [500], forked: [409], conflicting: [409, '0\n'], away: [503], busy: [429] }
  const witnesses = await Promise.all(
    Object.entries(answers).map(async ([name, [status, body]]) => ({
      url: await mockServer((_, __, response) => response.writeHead(status).end(body)),
      key: verifierKeyOf(name, 'cosignature', party('any', 'EU')),
    })),
  )
  const gateway = await single({ witnesses })
  await eventually(async () =>
    expect((await gateway.admin('status')).witnesses).toMatchObject([
      { state: 'refused', error: expect.stringContaining('ledger checkpoint --keys') },
      { state: 'refused', error: expect.stringContaining('restore --record') },
      { state: 'waiting', error: 'It answers HTTP 409.' },
      { state: 'waiting', error: 'It answers HTTP 503.' },
      { state: 'waiting', error: 'It answers HTTP 429.' },
    ]),
  )
  const { body } = await gateway.call({ token: ADMIN_TOKEN }, '/metrics')
  expect(body.match(/(?<=^stampgate_witness_refused\{witness=")\w+(?="\} 1)/gm)).toEqual(
    Object.keys(answers).slice(0, 2),
  )
})

test.each(['', '?digest=', '?message_id='])('/admin/erase%s is told to name an envelope', async (query) => {
  const { status, body } = await (await single()).call({ token: ADMIN_TOKEN }, `/admin/erase${query}`, {
    method: 'POST',
  })
  expect([status, JSON.stringify(body)]).toEqual([400, expect.stringMatching(/invalid-field.*is missing/)])
})
