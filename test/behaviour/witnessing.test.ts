import { describe, expect, test } from 'vitest'
import { Trust } from '../../src/chain/trust.js'
import { cosignerOf, readCheckpoint, signCheckpoint, signerOfCheckpoint } from '../../src/evidence/checkpoint.js'
import { isIncluded } from '../../src/evidence/merkle.js'
import { writeRequest } from '../../src/evidence/witness-protocol.js'
import { ledgerOf } from '../support/audit.js'
import { eventually, range, sleep } from '../support/environment.js'
import { erase, expectHolders, traceOf } from '../support/erasure.js'
import { ADMIN_TOKEN, pair, partner, single, unstartedPair } from '../support/gateway.js'
import { gatewayParty, unsigned } from '../support/parties.js'
import { auditClean, eventsOf, numbered, numbersIn } from '../support/scenario.js'
import { copyStore, loseJournal, loseStore, witnessed } from '../support/witnessing.js'

const entriesOf = async (gateway, type) => (await ledgerOf(gateway)).filter((entry) => entry.type === type)
const checkpointsOf = async (gateway) =>
  (await gateway.admin('checkpoints')).checkpoints.map(({ note }) => readCheckpoint(note))

describe.each(['push', 'pull'])('over %s', (link) => {
  /** Only the one that dials has a link, and so rounds. */
  async function linked(options) {
    const { acme, globex } = await pair({ link, ...options })
    const dialler = link === 'push' ? acme : globex
    const bothWitnessed = async () => {
      await witnessed(acme, globex, dialler)
      await witnessed(globex, acme, dialler)
    }
    const deliver = async (envelopes) => {
      await acme.send('acme.hub', envelopes)
      await acme.expectPeer(globex.id, { backlog: 0 })
    }
    return { acme, globex, dialler, bothWitnessed, deliver }
  }

  test('each shard of both sides is cosigned, both record it, and then neither writes', async () => {
    const { acme, globex, dialler, bothWitnessed, deliver } = await linked({
      acme: { shards: 2 },
      globex: { shards: 3 },
    })
    await deliver(range(12).map((index) => unsigned('x', { topic: `topic.${index}` })))
    await bothWitnessed()
    const trust = new Trust([acme.self.card, globex.self.card])
    for (const [log, witness, shards] of [
      [acme, globex, 2],
      [globex, acme, 3],
    ]) {
      const checkpoints = await checkpointsOf(log)
      expect(checkpoints.map(({ shard }) => shard)).toEqual(range(shards))
      const recorded = [await entriesOf(log, 'witnessed'), await entriesOf(witness, 'cosigned')]
      for (const checkpoint of checkpoints) {
        expect(signerOfCheckpoint(checkpoint, trust) && cosignerOf(checkpoint, witness.id, trust)).toBeDefined()
        for (const entries of recorded)
          expect(entries.map((entry) => readCheckpoint(entry.checkpoint).text)).toContain(checkpoint.text)
      }
    }
    const sizes = () => Promise.all([acme, globex].map(async (each) => (await each.admin('status')).ledger_entries))
    const before = await sizes()
    for (const _ of range(3)) await dialler.admin('checkpoints')
    await globex.stop()
    await globex.resume()
    await bothWitnessed()
    expect(await sizes()).toEqual(before)
    expect((await acme.peer(globex.id)).ledger).toBeUndefined()
    await auditClean(acme, globex)
  })

  test('a partner whose store is put back gets what it lost before anything new, and records a restore', async () => {
    const { acme, globex, bothWitnessed, deliver } = await linked()
    await deliver(numbered(3))
    const putBack = await copyStore(globex)
    await globex.resume()
    // More than one page of the search.
    await deliver(numbered(1100, 3))
    await bothWitnessed()
    await globex.stop()
    await acme.send('acme.hub', numbered(2, 1103))
    await putBack()
    await globex.resume()

    expect(numbersIn(await globex.receive('globex.hub', 1105))).toEqual(range(1105))
    const finding = 'restored'
    await acme.expectPeer(globex.id, { backlog: 0, ledger: { finding, resent: 1100, lost: 0 } })
    await bothWitnessed()
    const [evidence, ...more] = await entriesOf(acme, 'diverged')
    const [held, shown] = [evidence.held, evidence.shown].map(readCheckpoint)
    expect([shown.origin === held.origin, more]).toEqual([false, []])
    expect(signerOfCheckpoint(shown, new Trust([globex.self.card]))).toBeDefined()
    expect(eventsOf(acme, 'ledger-diverged')).toMatchObject([{ peer: globex.id, finding }])
    const { body } = await acme.call({ token: ADMIN_TOKEN }, '/metrics')
    expect(body).toContain(`stampgate_peer_ledger_diverged{peer="${globex.id}"} 1\n`)
  })

  test('a partner that has lost its store gets all that is held, and the rest is counted and no longer delivered', async () => {
    const { acme, globex, bothWitnessed, deliver } = await linked({ acme: { shards: 2 }, globex: { shards: 2 } })
    const brief = unsigned('brief', { ttl_seconds: 4 })
    await deliver([brief, ...numbered(4)])
    await bothWitnessed()
    await globex.stop()
    await loseStore(globex)
    const traced = async () => (await acme.admin(`trace?message_id=${brief.meta.message_id}`)).traces[0]
    await eventually(async () => expect((await traced()).erased_at).toBeDefined())
    await globex.start()
    // Nothing new is queued, so this only spares the wait for an idle link's next greeting.
    if (acme.runtime === 'node') acme.clock.pass(21_000)
    else await acme.admin('checkpoints')

    expect(numbersIn(await globex.receive('globex.hub', 4))).toEqual(range(4))
    // A Worker has no head file. It has begun a ledger before acme shows it the loss, and then restores that ledger.
    const finding = globex.runtime === 'node' ? 'replaced' : 'restored'
    await acme.expectPeer(globex.id, { backlog: 0, ledger: { finding, resent: 4, lost: 1 } })
    expect((await traced()).destinations).toMatchObject([{ state: 'lost' }])
    await bothWitnessed()
    expect((await globex.peer(acme.id)).ledger).toBeUndefined()
  })

  test('a partner that has lost an erasure on request is asked again, and the rest is sent again', async () => {
    const { acme, globex, bothWitnessed, deliver } = await linked()
    const [secret, neighbour] = numbered(2)
    await deliver([secret])
    const putBack = await copyStore(globex)
    await globex.resume()
    await deliver([neighbour])
    await erase(acme, secret)
    await expectHolders(acme, secret, [{ peer: globex.id, state: 'confirmed' }])
    await bothWitnessed()
    await globex.stop()
    await putBack()
    loseJournal(globex)
    await globex.resume()
    await deliver(numbered(1, 2))

    await eventually(async () => expect((await traceOf(globex, secret)).erasure).toMatchObject({ by: acme.id }), 30_000)
    expect(numbersIn(await globex.receive('globex.hub', 2))).toEqual([1, 2])
    await acme.expectPeer(globex.id, { erasures_pending: 0 })
  })

  test('a loss that falls between two checkpoints is found too', async () => {
    const { acme, globex, bothWitnessed, deliver } = await linked()
    await deliver(numbered(1))
    const putBack = await copyStore(globex)
    await globex.resume()
    await bothWitnessed()
    await deliver(numbered(2, 1))
    await globex.stop()
    await putBack()
    await acme.send('acme.hub', numbered(1, 3))
    await globex.resume()
    expect(numbersIn(await globex.receive('globex.hub', 4))).toEqual(range(4))
    await acme.expectPeer(globex.id, { ledger: { resent: 2, lost: 0 } })
  })
})

test('a change is cosigned within a minute, with nobody asking', async () => {
  const { acme, globex } = await unstartedPair({ runtimes: ['node', undefined] })
  await Promise.all([acme.start(), globex.start()])
  await witnessed(acme, globex)
  await acme.send('acme.hub', numbered(1))
  await acme.expectPeer(globex.id, { delivered: 1 })
  expect((await acme.admin('status')).witnesses).toMatchObject([{ state: 'behind' }])
  await sleep(600)
  acme.clock.pass(21_000)
  for (const gateway of [acme, globex])
    await eventually(
      async () => expect((await gateway.admin('status')).witnesses).toMatchObject([{ state: 'current' }]),
      10_000,
    )
})

test('add-checkpoint answers as C2SP says, and a split history is caught once', async () => {
  const [globex, initech] = [gatewayParty('globex', 'EU'), gatewayParty('initech', 'EU')]
  const acme = await single({ peers: { ...partner(globex), ...partner(initech) } }, [globex, initech])
  const name = { gateway: globex.id, shard: 0, first: 1, seed: '0'.repeat(16) }
  const add = (old, size, digit, { key = globex, who = globex } = {}) => {
    const checkpoint = signCheckpoint(name, { size, root: digit.repeat(64) }, key)
    return acme.call(who, '/v1/witness/add-checkpoint', {
      method: 'POST',
      body: writeRequest({ old, proof: [], checkpoint }),
    })
  }
  expect((await add(0, 8, 'a', { who: 'acme.hub' })).body.code).toBe('forbidden')
  expect((await add(0, 8, 'a', { who: initech })).status).toBe(404)
  expect((await add(0, 8, 'a', { key: initech })).status).toBe(403)
  expect((await add(0, 0, 'a')).status).toBe(422)
  expect((await acme.call(globex, '/v1/witness/add-checkpoint', { method: 'POST', body: 'old 0\n\n' })).status).toBe(
    400,
  )
  expect((await add(0, 8, 'a')).body).toMatch(/^— acme\.gateway \S+\n$/)

  // One that was overtaken on its way shows nothing.
  const stale = await add(0, 5, 'c')
  expect([stale.status, stale.headers.get('content-type'), stale.body]).toEqual([409, 'text/x.tlog.size', '8\n'])
  expect((await add(8, 8, 'a')).status).toBe(200)
  expect((await acme.peer(globex.id)).ledger).toBeUndefined()

  for (const _ of range(3)) expect((await add(8, 8, 'b')).status).toBe(422)
  expect((await acme.peer(globex.id)).ledger).toMatchObject({ finding: 'forked', resent: 0, lost: 0 })
  const roots = (await entriesOf(acme, 'diverged')).map(({ held, shown }) =>
    [held, shown].map((note) => readCheckpoint(note).root[0]),
  )
  expect([roots, (await entriesOf(acme, 'cosigned')).length]).toEqual([[['a', 'b']], 1])
})

test('an inclusion proof holds after the entries before it are pruned', async () => {
  const { acme, globex } = await pair({ runtimes: [undefined, 'node'] })
  await acme.send('acme.hub', numbered(40), 7)
  await acme.expectPeer(globex.id, { delivered: 40 })
  await acme.admin('prune', { method: 'POST', body: JSON.stringify((await ledgerOf(acme)).at(-1)) })
  const envelope = unsigned()
  await acme.send('acme.hub', [envelope])
  await witnessed(acme, globex)
  const { traces } = await acme.admin(`trace?message_id=${envelope.meta.message_id}&inclusion=true`)
  const { entry, index, hashes, checkpoint: note } = traces[0].destinations[0].proof.inclusion
  const checkpoint = readCheckpoint(note)
  expect([entry.digest, checkpoint.first, index]).toEqual([traces[0].digest, 1, entry.seq - 1])
  expect(isIncluded(entry.hash, index, checkpoint, hashes)).toBe(true)
  expect(cosignerOf(checkpoint, globex.id, new Trust([globex.self.card]))).toBeDefined()
})
