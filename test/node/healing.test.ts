// A partner loses history, and something else goes wrong too.
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { cosignatureOn, verifierKeyOf } from '../../src/evidence/note.js'
import { readRequest } from '../../src/evidence/witness-protocol.js'
import { ledgerOf } from '../support/audit.js'
import { eventually, mockServer, range, scratch, stampgate } from '../support/environment.js'
import { erase, expectHolders, traceOf } from '../support/erasure.js'
import { partner, route, single, TestGateway, unstartedPair } from '../support/gateway.js'
import { gatewayParty, hub, myelin, party, stamped, unsigned } from '../support/parties.js'
import { proxyTo } from '../support/proxy.js'
import { DAY, eventsOf, numbered, numbersIn } from '../support/scenario.js'
import { copyStore, loseJournal, loseStore, witnessed } from '../support/witnessing.js'

/** A pair whose link passes a proxy. `cutAt(call, skipped)` cuts each such call off, after letting some pass. */
async function linked(link = 'push', options = {}) {
  const { acme, globex } = await unstartedPair({ link, ...options })
  const [dialler, dialled] = link === 'push' ? [acme, globex] : [globex, acme]
  const proxy = await proxyTo(dialled.port)
  dialler.config.peers[dialled.id][link === 'push' ? 'push_to' : 'pull_from'] = proxy.url
  globex.clock = acme.clock
  await dialled.start()
  await dialler.start()
  const cutAt = (call, skipped = 0) => {
    const seen = { calls: 0 }
    proxy.passes = (_, chunk, cut) => !chunk.includes(`/v1/witness/${call}`) || ++seen.calls <= skipped || void cut()
    return seen
  }
  return {
    acme,
    globex,
    cutAt,
    mend: () => cutAt('nothing'),
    round: () => witnessed(globex, acme, dialler),
    async deliver(envelopes) {
      await acme.send('acme.hub', envelopes)
      await acme.expectPeer(globex.id, { backlog: 0 })
    },
    /** Stops globex, does something to its store, and starts it again. */
    async restart(change = () => loseStore(globex)) {
      await globex.stop()
      await change()
      await globex.resume()
      if (link === 'push') acme.clock.pass(21_000)
    },
  }
}

const findingsOf = (gateway) => eventsOf(gateway, 'ledger-diverged').map(({ finding }) => finding)

describe.each(['push', 'pull'])('over %s', (link) => {
  test('a loss between two checkpoints is found though the first questions fail', async () => {
    const { acme, globex, cutAt, mend, round, deliver, restart } = await linked(link)
    await deliver(numbered(1))
    await round()
    // No checkpoint is cosigned from here on.
    cutAt('')
    const putBack = await copyStore(globex)
    await globex.resume()
    await deliver(numbered(2, 1))
    await restart(putBack)
    // More than a probe asks about.
    await deliver(numbered(40, 3))
    mend()
    acme.clock.pass(21_000)
    await round()
    await acme.expectPeer(globex.id, { backlog: 0, ledger: { resent: 2, lost: 0 } })
    expect((await acme.peer(globex.id)).ledger.finding).toBe('restored')
  })

  test('order holds though the line fails in the middle of a search', async () => {
    const { acme, globex, cutAt, mend, deliver, restart } = await linked(link)
    await deliver(numbered(1010))
    let seen = { calls: 0 }
    await restart(async () => {
      await loseStore(globex)
      await acme.send('acme.hub', numbered(1, 1010))
      seen = cutAt(link === 'push' ? 'lacking' : 'question', 2)
    })
    await eventually(
      async () => expect(seen.calls > 10 || (await globex.peer(acme.id)).received > 0).toBe(true),
      30_000,
    )
    mend()
    expect(numbersIn(await globex.receive('globex.hub', 1011))).toEqual(range(1011))
  })
})

test('a partner that pulls from a new store is not taken for one too old to witness', async () => {
  const { acme, globex, round } = await linked('pull')
  await round()
  await acme.stop()
  await loseStore(acme)
  await acme.resume()
  await acme.expectPeer(globex.id, { sockets: 1 })
  // Well before its next regular greeting.
  await eventually(
    async () => expect((await acme.admin('status')).witnesses).toMatchObject([{ state: 'current' }]),
    8000,
  )
})

test('a shard with nothing new to send learns of a loss between two checkpoints', async () => {
  const { acme, globex, cutAt, mend, round, deliver, restart } = await linked('push', { acme: { shards: 3 } })
  await round()
  cutAt('offer')
  const putBack = await copyStore(globex)
  await globex.resume()
  await deliver(range(12).map((index) => unsigned('x', { topic: `topic.${index}` })))
  await restart(() => putBack().then(mend))
  await acme.expectPeer(globex.id, { backlog: 0, ledger: { resent: 12, lost: 0 } })
})

test('every restore is called one, and so is a return to an abandoned tree', async () => {
  const { acme, globex, round, deliver, restart } = await linked()
  const backup = join(scratch(), 'globex.backup')
  await deliver(numbered(1))
  await stampgate(globex.folder.dir, 'backup', '--out', backup)
  await deliver(numbered(1, 1))
  await round()
  const putBack = await copyStore(globex)
  for (const _ of range(2)) {
    await restart(() => stampgate(globex.folder.dir, 'restore', backup, '--yes'))
    await round()
  }
  await restart(putBack)
  await eventually(() => expect(findingsOf(acme)).toEqual(['restored', 'restored', 'restored']))
  await round()
})

test('what the terms now bar is not sent, nor counted as sent, and an old loss is not counted again', async () => {
  const { acme, globex, round, deliver, restart } = await linked()
  const lasting = { ttl_seconds: 500_000 }
  await deliver([...numbered(2, 0, lasting), unsigned('9', { ...lasting, classification: 'restricted' })])
  await round()
  await acme.change(({ peers }) => Object.assign(peers[globex.id], { clearance: 'internal' }))
  await restart()
  await acme.expectPeer(globex.id, { backlog: 0, ledger: { finding: 'replaced', resent: 2, lost: 1 } })
  expect(await globex.peer(acme.id)).toMatchObject({ received: 2 })

  await round()
  acme.clock.pass(4 * DAY)
  await restart()
  await eventually(async () => expect(await globex.peer(acme.id)).toMatchObject({ received: 2 }))
  await acme.expectPeer(globex.id, { ledger: { resent: 2, lost: 0 } })
})

test('what cannot be sent again is counted though a page of newer envelopes has nothing missing', async () => {
  const { acme, globex, cutAt, mend, round, deliver, restart } = await linked()
  const brief = unsigned('brief', { ttl_seconds: 10 })
  await deliver([brief])
  await round()
  cutAt('')
  await restart()
  await eventually(async () => expect((await traceOf(acme, brief)).erased_at).toBeDefined())
  await deliver(numbered(1001))
  mend()
  await round()
  await acme.expectPeer(globex.id, { ledger: { resent: 0, lost: 1 } })
})

test('a partner that is put back twice in a day is asked to erase again each time', async () => {
  const { acme, globex, round, deliver, restart } = await linked()
  const secret = unsigned()
  await deliver([secret])
  const putBack = await copyStore(globex)
  await globex.resume()
  await deliver(numbered(1))
  await erase(acme, secret)
  await expectHolders(acme, secret, [{ peer: globex.id, state: 'confirmed' }])
  await round()
  for (const _ of range(2)) {
    await restart(() => putBack().then(() => loseJournal(globex)))
    await eventually(async () => expect((await traceOf(globex, secret)).erasure).toMatchObject({ by: acme.id }))
    await acme.expectPeer(globex.id, { backlog: 0, erasures_pending: 0 })
  }
})

describe('a partner that calls', () => {
  const [globex, initech] = [gatewayParty('globex', 'EU'), gatewayParty('initech', 'EU')]
  const start = (routes = []) =>
    single({ peers: { ...partner(globex), ...partner(initech) }, routes }, [globex, initech])
  const caller = (gateway, who) => async (name, message) =>
    (await gateway.call(who, `/v1/witness/${name}`, { method: 'POST', body: JSON.stringify(message) })).body

  test('cannot have its own cosignatures recorded without end', async () => {
    const acme = await start()
    const call = caller(acme, globex)
    for (const _ of range(5)) {
      const { request } = await call('offer', { shard: 0, old: (await acme.admin('status')).ledger_entries })
      const body = `${cosignatureOn(readRequest(request).checkpoint.text, globex.id, globex, Date.now())}\n`
      await call('cosignature', { shard: 0, request, status: 200, body })
    }
    expect((await ledgerOf(acme)).filter(({ type }) => type === 'witnessed')).toHaveLength(1)
  })

  test('is told to send again what came only by another, if its own route leads further', async () => {
    const acme = await start([route(globex.id, 'acme.reader'), route(initech.id, 'acme.hub', ['>'], [globex.id])])
    const { result } = await acme.post(globex, stamped(unsigned(), globex, acme.self))
    const envelopes = [{ position: 1, digest: result.digest, topic: 'trades.executed' }]
    expect(await caller(acme, globex)('lacking', { envelopes })).toEqual({ positions: [] })
    expect(await caller(acme, initech)('lacking', { envelopes })).toEqual({ positions: [1] })
  })

  test('is not told to send a task again for a route that leads away from its addressee', async () => {
    const stack = party('did:mf:stack.acme.trading', 'DE', { myelin_principal: 'acme' })
    const peers = { ...partner(stack), ...partner(initech), ...hub('globex.hub', 'FR'), ...hub('umbrella.hub', 'FR') }
    const routes = [route(stack.id, 'globex.hub'), route(initech.id, 'umbrella.hub', ['>'], [stack.id])]
    const gateway = await TestGateway.start(party('did:mf:hub.relay', 'EU'), { peers, routes }, [stack, initech])
    const task = { type: 'tasks.review', distribution_mode: 'direct', target_assistant: 'did:mf:agent.globex.desk.ann' }
    const { result } = await gateway.post(stack, myelin(stack, task))
    expect(result.status).toBe('accepted')
    const envelopes = [{ position: 1, digest: result.digest, topic: 'federated.acme.tasks.review' }]
    expect(await caller(gateway, initech)('lacking', { envelopes })).toEqual({ positions: [] })
  })
})

test('a public witness that answers nonsense is shown with its status, and our store is not blamed', async () => {
  const answers = { conflict: [409, '0\n'], garbled: [409, '<html>'], proxy: [400, 'Bad Request'] }
  const witnesses = []
  for (const [name, [status, body]] of Object.entries(answers))
    witnesses.push({
      url: await mockServer((_, __, response) => response.writeHead(status).end(body)),
      key: verifierKeyOf(name, 'cosignature', party('any', 'EU')),
    })
  const acme = await single({ witnesses })
  await acme.admin('checkpoints')
  expect((await acme.admin('status')).witnesses).toMatchObject(
    Object.values(answers).map(([status]) => ({ state: 'waiting', error: `It answers HTTP ${status}.` })),
  )
})
