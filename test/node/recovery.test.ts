// A gateway loses history, in each of the ways that it can, and erasures still hold.

import { cpSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, inject, test } from 'vitest'
import { readCheckpoint, signCheckpoint } from '../../src/evidence/checkpoint.js'
import { writeRequest } from '../../src/evidence/witness-protocol.js'
import { ledgerOf } from '../support/audit.js'
import { eventually, range, scratch, sleep, stampgate } from '../support/environment.js'
import { erase, expectHolders, request, traceOf } from '../support/erasure.js'
import { pair, partner, route, single, TestGateway } from '../support/gateway.js'
import { gatewayParty, hub, stamped, textOf, unsigned } from '../support/parties.js'
import { keyed, queueAt, textsIn } from '../support/queue.js'
import { backUp, backUpSender, eraseAfterBackup } from '../support/recovery.js'
import { auditClean, numbered, numbersIn } from '../support/scenario.js'
import { copyStore, loseFilesBeside, loseStore, witnessed } from '../support/witnessing.js'

const restoresOf = async (gateway) => (await ledgerOf(gateway)).filter(({ type }) => type === 'restored')
const redrive = (gateway) => gateway.admin('redrive', { method: 'POST' })

/** acme.hub to acme, globex, initech and initech.hub. globex.hub gets everything too. */
async function chain() {
  const parties = ['acme', 'globex', 'initech'].map((name) => gatewayParty(name, 'EU'))
  const others = (self) => parties.filter((each) => each !== self)
  const [acme, globex, initech] = await Promise.all(parties.map((self) => TestGateway.make(self, {}, others(self))))
  const pushTo = ({ self, url }) => partner(self, { push_to: url })
  acme.config = { peers: { ...hub('acme.hub', 'DE'), ...pushTo(globex) }, routes: [route('acme.hub', globex.id)] }
  globex.config = {
    peers: { ...hub('globex.hub', 'FR'), ...partner(acme.self), ...pushTo(initech) },
    routes: [route(acme.id, 'globex.hub'), route(acme.id, initech.id)],
  }
  initech.config = {
    peers: { ...hub('initech.hub', 'FR'), ...partner(globex.self) },
    routes: [route(globex.id, 'initech.hub', ['>'], ['acme.*'])],
  }
  for (const gateway of [initech, globex, acme]) await gateway.start()
  return { acme, globex, initech }
}

/** Reads a subscription's backlog, and returns the payloads and the ids of the erasures that it was told of. */
async function catchUp(gateway, who, options) {
  const [texts, erased, stop] = [[], [], new AbortController()]
  const handlers = { onErased: ({ message_id }) => void erased.push(message_id), onLive: () => stop.abort() }
  for await (const { envelope } of gateway.client(who).subscribe({ ...options, ...handlers, signal: stop.signal }))
    texts.push(textOf(envelope))
  return { texts, erased }
}

describe('the restore is recorded', () => {
  test('at the start, with its last entry, when an old data/ is put back or data/ is removed', async () => {
    const gateway = await single()
    const putBack = await copyStore(gateway)
    await (await gateway.resume()).send('acme.hub', numbered(2))
    const { seq, hash } = (await ledgerOf(gateway)).at(-2)
    await gateway.stop()
    await putBack()
    const lost = { through_seq: seq, through_hash: hash }
    expect(await restoresOf(await gateway.resume())).toMatchObject([{ seq: 2, kept_through: 1, lost }])

    await gateway.stop()
    await loseStore(gateway)
    const anew = [{ seq: 1, kept_through: 0, backup_at: '1970-01-01T00:00:00.000Z' }]
    expect(await restoresOf(await gateway.resume())).toMatchObject(anew)
    await gateway.stop()
    expect(await restoresOf(await gateway.resume())).toHaveLength(1)
  })

  describe.each(['push', 'pull'])('once, when a partner shows a lost checkpoint over %s,', (link) => {
    test.each([
      ['to an old store', (_, putBack) => putBack()],
      ['to a new store', (globex) => loseStore(globex)],
    ])('%s', async (_, lose) => {
      const { acme, globex } = await pair({ link })
      const round = () => witnessed(globex, acme, link === 'push' ? acme : globex)
      const restart = async (change) => {
        await globex.stop()
        await change?.()
        await globex.resume()
        if (link === 'push') acme.clock.pass(21_000)
      }
      const putBack = await copyStore(globex)
      await restart()
      await acme.send('acme.hub', numbered(2))
      await acme.expectPeer(globex.id, { delivered: 2 })
      await round()
      await restart(() => lose(globex, putBack).then(() => loseFilesBeside(globex)))
      await eventually(async () => expect(await restoresOf(globex)).toHaveLength(1))
      expect(numbersIn(await globex.receive('globex.hub', 2))).toEqual([0, 1])
      await restart()
      await round()
      expect(await restoresOf(globex)).toMatchObject([{ checkpoint: expect.stringContaining(`${globex.id}/0/1-`) }])
    })
  })

  test('as having lost nothing only where that is known', async () => {
    const gateway = await single()
    await gateway.send('acme.hub', numbered(1))
    await gateway.stop()
    const [file, copy] = [join(scratch(), 'acme.backup'), scratch()]
    await stampgate(gateway.folder.dir, 'backup', '--out', file)
    cpSync(gateway.folder.dir, copy, { recursive: true })
    for (const dir of [gateway.folder.dir, copy]) await stampgate(dir, 'restore', file)
    const entryIn = async (dir) =>
      JSON.parse((await stampgate(dir, 'ledger', 'export')).stdout.match(/^.*"type":"restored".*$/m)[0])

    const { kept_through, prev, lost } = await entryIn(gateway.folder.dir)
    expect(lost).toEqual({ through_seq: kept_through, through_hash: prev })
    // The original of a copied folder may have gone on for months.
    expect((await entryIn(copy)).lost).toBeUndefined()
  })
})

describe.each(['push', 'pull'])('a restored gateway whose partner is away, over %s,', (link) => {
  async function restoredAlone() {
    const { acme, globex } = await pair({ link })
    await globex.change(({ peers, routes }) => {
      Object.assign(peers, hub('globex.desk', 'FR'))
      routes.push(route('globex.desk', 'globex.hub'))
    })
    const { restore } = await eraseAfterBackup({ acme, globex }, globex)
    await acme.stop()
    await restore()
    return { acme, globex }
  }

  test('holds back what that partner sent until it has answered, and then delivers the rest in order', async () => {
    const { acme, globex } = await restoredAlone()
    await globex.send('globex.desk', [unsigned('local')])
    expect((await catchUp(globex, 'globex.hub', { name: 'books' })).texts).toEqual(['local'])
    await globex.expectPeer('globex.hub', { parked_by_code: { recovering: 3 } })
    await globex.expectPeer(acme.id, { awaited_after_restore: true })

    await (await acme.resume()).send('acme.hub', numbered(2, 3))
    expect(numbersIn(await globex.receive('globex.hub', 4, { name: 'books' }))).toEqual([0, 2, 3, 4])
    await globex.expectPeer('globex.hub', { parked: 0, backlog: 0 })
    await auditClean(acme, globex)
  })

  test('releases one of them by its digest only if no earlier one waits', async () => {
    const { globex } = await restoredAlone()
    const digests = (await ledgerOf(globex)).flatMap(({ type, digest }) => (type === 'admitted' ? digest : []))
    const release = (digest) => stampgate(globex.folder.dir, 'redrive', '--digest', digest)
    expect(await release(digests[1])).toMatchObject({ code: 1, stderr: expect.stringContaining('would overtake') })
    await globex.expectPeer('globex.hub', { parked_by_code: { recovering: 3 } })
    for (const digest of digests.slice(0, 2)) expect((await release(digest)).stdout).toContain('1 envelope')
    expect(numbersIn(await globex.receive('globex.hub', 2))).toEqual([0, 1])
  })

  test('lets its operator release them, on the record', async () => {
    const { globex } = await restoredAlone()
    expect(await redrive(globex)).toEqual({ redriven: 3 })
    expect(numbersIn(await globex.receive('globex.hub', 3))).toEqual([0, 1, 2])
    expect((await ledgerOf(globex)).find(({ type }) => type === 'redriven').digests).toHaveLength(3)
  })
})

test('what was delivered before the backup cannot be read again until the partner has answered', async () => {
  const { acme, globex } = await pair()
  const sent = numbered(2)
  await acme.send('acme.hub', sent)
  await globex.receive('globex.hub', 2)
  await globex.expectPeer('globex.hub', { delivered: 2 })
  const restore = await backUp(globex)
  await erase(acme, sent[0])
  await acme.stop()
  await restore()
  const socket = await globex.socket('globex.hub')
  await socket.next('hello')
  await sleep(300)
  expect(socket.of('envelope')).toEqual([])
  await acme.resume()
  await socket.next('live')
  expect(socket.of('envelope').map(({ envelope }) => textOf(envelope))).toEqual(['1'])
})

test('a gateway learns its own erasure again from the partner that it had asked', async () => {
  const { acme, globex } = await pair()
  const { sent, restore } = await backUpSender({ acme, globex })
  await erase(acme, sent[0])
  await expectHolders(acme, sent[0], [{ peer: globex.id, state: 'confirmed' }])
  await globex.stop()
  await restore()
  await acme.send('acme.hub', numbered(1, 2))
  await acme.expectPeer('acme.reader', { parked_by_code: { recovering: 3 } })
  await globex.resume()
  expect(numbersIn(await acme.receive('acme.reader', 2))).toEqual([1, 2])
})

test('a partner cannot have an envelope erased by saying that we had asked for it', async () => {
  const globex = gatewayParty('globex', 'EU')
  const acme = await single({ peers: partner(globex), routes: [route('acme.hub', globex.id)] }, [globex])
  const { result } = await acme.post('acme.hub', unsigned('kept'))
  await (await backUp(acme))()
  const claim = { digest: result.digest, message_id: 'm', topic: 'trades.executed', to: globex.id, by: acme.id }
  const signed = {
    key_id: acme.self.keyId,
    location: 'EU',
    at: new Date().toISOString(),
    signature: `${'A'.repeat(86)}==`,
  }
  const history = { made: [], envelopes: [], received: [{ request: { ...claim, ...signed }, expires_at: 9e12 }] }
  const body = JSON.stringify({ history, answered: [] })
  expect((await acme.call(globex, '/v1/witness/recall', { method: 'POST', body })).status).toBe(200)
  await redrive(acme)
  expect(textOf((await acme.receive('acme.reader', 1))[0])).toBe('kept')
})

describe('an envelope that a gateway in between has forgotten', () => {
  async function forgotten() {
    const gateways = await chain()
    const { acme, globex, initech } = gateways
    await catchUp(globex, 'globex.hub', { name: 'books' })
    const restore = await backUp(globex)
    const envelope = unsigned('withdrawn')
    await acme.send('acme.hub', [envelope])
    await globex.receive('globex.hub', 1, { name: 'books' })
    const [relayed] = await initech.receive('initech.hub', 1)
    await acme.stop()
    await restore()
    return { ...gateways, envelope, relayed }
  }

  test('is confirmed as erased only once the next gateway and the hubs have been told', async () => {
    const { acme, globex, initech, envelope } = await forgotten()
    await initech.stop()
    await stampgate(acme.folder.dir, 'erase', envelope.meta.message_id)
    await acme.resume()
    await globex.expectPeer(initech.id, { erasures_pending: 1 })
    expect((await catchUp(globex, 'globex.hub', { name: 'books' })).erased).toEqual([envelope.meta.message_id])
    await sleep(1000)
    await expectHolders(acme, envelope, [{ peer: globex.id, state: 'pending' }])

    await initech.resume()
    const confirmed = [
      { peer: globex.id, state: 'confirmed' },
      { peer: initech.id, state: 'confirmed', via: globex.id },
    ]
    await expectHolders(acme, envelope, confirmed)
    expect((await catchUp(initech, 'initech.hub')).texts).toEqual([])
    await auditClean(acme, globex, initech)
  })

  test('stays pending nowhere if the request comes back in a circle', async () => {
    const { acme, globex, initech } = await chain()
    await acme.change(({ peers }) => Object.assign(peers, partner(initech.self)))
    await initech.change(({ peers, routes }) => {
      Object.assign(peers, partner(acme.self, { push_to: acme.url }))
      routes.push(route(globex.id, acme.id, ['>'], ['acme.*']))
    })
    const restore = await backUp(initech)
    const envelope = unsigned()
    await acme.send('acme.hub', [envelope])
    await globex.expectPeer(initech.id, { delivered: 1 })
    await initech.stop()
    await erase(acme, envelope)
    const confirmed = { peer: globex.id, state: 'confirmed' }
    await expectHolders(acme, envelope, [confirmed, { peer: initech.id, state: 'pending', via: globex.id }])
    await restore()
    await globex.expectPeer(initech.id, { erasures_pending: 0, erasures_unconfirmed: 0 }, 180_000)
    await acme.expectPeer(globex.id, { erasures_pending: 0, erasures_unconfirmed: 0 }, 180_000)
    await expectHolders(acme, envelope, [confirmed, { peer: initech.id, state: 'confirmed', via: globex.id }])
  })

  test('is not erased further on for a partner that it did not come from', async () => {
    const { globex, initech, envelope, relayed } = await forgotten()
    const umbrella = gatewayParty('umbrella', 'EU')
    globex.parties.push(umbrella)
    await globex.change(({ peers, routes }) => {
      Object.assign(peers, partner(umbrella))
      routes.push(route(umbrella.id, initech.id))
    })
    await request(globex, umbrella, relayed)
    await globex.expectPeer(initech.id, { erasures_pending: 0, erasures_unconfirmed: 1 })
    expect((await traceOf(initech, envelope)).erasure).toBeUndefined()
  })
})

describe.each(['push', 'pull'])("a publisher's restored gateway withdraws what it has forgotten, over %s,", (link) => {
  async function forgotten() {
    const { acme, globex } = await pair({ link })
    await acme.change(({ peers, routes }) => {
      Object.assign(peers, hub('acme.other', 'DE'))
      routes.push(route('acme.other', globex.id))
    })
    const restore = await backUp(acme)
    const envelope = unsigned()
    const { digest } = (await acme.post('acme.hub', envelope)).result
    await acme.expectPeer(globex.id, { delivered: 1 })
    const remove = (who) => acme.call(who, `/v1/envelopes/${digest}`, { method: 'DELETE' })
    const isErased = () => eventually(async () => expect((await traceOf(globex, envelope)).erasure?.by).toBe(acme.id))
    return { acme, globex, envelope, restore, remove, isErased }
  }

  test('by its message id', async () => {
    const { acme, globex, envelope, restore, remove, isErased } = await forgotten()
    await restore()
    await eventually(async () => expect((await acme.peer(globex.id)).awaited_after_restore).toBeUndefined())
    expect((await remove('acme.other')).status).toBe(404)
    expect((await erase(acme, envelope)).erased).toMatchObject([{ forgotten: true, passed_to: [globex.id] }])
    await isErased()
    await expectHolders(acme, envelope, [{ peer: globex.id, state: 'confirmed' }])
    expect((await stampgate(acme.folder.dir, 'trace', envelope.meta.message_id)).stdout).toContain(
      'forgotten from acme.hub',
    )
    await auditClean(acme, globex)
  })

  test('and gives its own hubs the message id once the partner has reported it', async () => {
    const { acme, globex, envelope, restore, remove } = await forgotten()
    await acme.change(({ routes }) => routes.push(route('acme.hub', 'acme.other')))
    await globex.stop()
    await restore()
    const { digest } = (await remove('acme.hub')).body
    expect((await catchUp(acme, 'acme.other', { name: 'books' })).erased).toEqual([digest])
    await globex.resume()
    await acme.expectPeer('acme.other', { erasures_pending: 1 })
    expect((await catchUp(acme, 'acme.other', { name: 'books' })).erased).toEqual([envelope.meta.message_id])
  })

  test('by its digest while the partner is away, and only for its publisher', async () => {
    const { acme, globex, envelope, restore, remove, isErased } = await forgotten()
    await globex.stop()
    await restore()
    await remove('acme.other')
    await globex.resume()
    await acme.expectPeer(globex.id, { erasures_pending: 0 })
    expect((await traceOf(globex, envelope)).erasure).toBeUndefined()
    expect((await remove('acme.hub')).status).toBe(200)
    await isErased()
  })
})

test('a publisher can erase a forgotten envelope that only a hub has had, and the notice names its origin', async () => {
  const acme = await single()
  await catchUp(acme, 'acme.reader', { name: 'books' })
  const restore = await backUp(acme)
  const { digest } = (await acme.post('acme.hub', unsigned())).result
  await acme.receive('acme.reader', 1, { name: 'books' })
  await restore()
  const remove = (who) => acme.call(who, `/v1/envelopes/${digest}`, { method: 'DELETE' })
  expect([(await remove('acme.reader')).status, (await remove('acme.hub')).status]).toEqual([404, 200])
  const [notices, stop] = [[], new AbortController()]
  const options = { name: 'books', signal: stop.signal, onLive: () => stop.abort() }
  for await (const _ of acme
    .client('acme.reader')
    .subscribe({ ...options, onErased: (each) => void notices.push(each) }));
  expect(notices).toMatchObject([{ digest, origin: 'acme.hub' }])
})

test("a publisher's erasure of a forgotten envelope reaches a work queue, from any shard", async () => {
  const acme = await single({ shards: 2 })
  const queue = queueAt(acme)
  await queue.pull()
  const restore = await backUp(acme)
  const { digest } = (await acme.post('acme.hub', unsigned())).result
  await queue.ack(await queue.take())
  await restore()
  expect((await acme.call('acme.hub', `/v1/envelopes/${digest}`, { method: 'DELETE' })).status).toBe(200)
  expect((await queue.pull({ max: 10 })).erasures).toContainEqual(
    expect.objectContaining({ digest, origin: 'acme.hub' }),
  )
})

test.each([
  ['that the backup knew', true],
  ['that began after the backup', false],
])(
  'a subscription %s is told of an erasure, though the backup shows the envelope as never sent',
  async (_, isKnown) => {
    const gateway = await single()
    if (isKnown) await catchUp(gateway, 'acme.reader', { name: 'books' })
    const envelope = unsigned()
    await gateway.send('acme.hub', [envelope])
    const file = join(scratch(), 'acme.backup')
    await stampgate(gateway.folder.dir, 'backup', '--out', file)
    await gateway.receive('acme.reader', 1, { name: 'books' })
    await erase(gateway, envelope)
    await gateway.stop()
    await stampgate(gateway.folder.dir, 'restore', file, '--yes')
    await gateway.resume()
    // Another subscriber's acknowledgement must not settle it for this one.
    await catchUp(gateway, 'acme.reader', { name: 'other' })
    expect((await catchUp(gateway, 'acme.reader', { name: 'books' })).erased).toEqual([envelope.meta.message_id])
  },
)

test('a backup carries the journal to a machine that has lost it', async () => {
  const gateway = await single()
  const envelope = unsigned()
  await gateway.send('acme.hub', [envelope])
  const putBack = await copyStore(gateway)
  await erase(await gateway.resume(), envelope)
  await (await backUp(gateway))()
  await gateway.stop()
  await putBack()
  expect((await catchUp(await gateway.resume(), 'acme.reader')).texts).toEqual([])
})

test('a witness that is offered many made-up trees limits them, and does not forget the real one', async () => {
  const globex = gatewayParty('globex', 'EU')
  const acme = await single({ peers: partner(globex) }, [globex])
  async function offer(seed, root) {
    const name = { gateway: globex.id, shard: 0, first: 1, seed: String(seed).padStart(16, '0') }
    const checkpoint = signCheckpoint(name, { size: 1, root: String(root).padStart(64, '0') }, globex)
    const post = (old) =>
      acme.call(globex, '/v1/witness/add-checkpoint', {
        method: 'POST',
        body: writeRequest({ old, proof: [], checkpoint }),
      })
    const { status, body } = await post(0)
    return status === 409 ? (await post(Number(body))).status : status
  }
  expect(await offer(0, 1)).toBe(200)
  for (const hour of range(2)) {
    const statuses = []
    for (const seed of range(16, 1 + 16 * hour)) statuses.push(await offer(seed, 1))
    expect(new Set(statuses)).toEqual(new Set([200, 429]))
    await acme.stop()
    acme.clock.pass(3_700_000)
    globex.jwt = (
      (sign) => (audience) =>
        sign(audience, undefined, acme.clock.now())
    )(globex.jwt.bind(globex))
    await acme.resume()
  }
  expect(await offer(0, 2)).toBe(422)
  const findings = (await ledgerOf(acme)).flatMap(({ type, finding }) => (type === 'diverged' ? finding : []))
  expect(findings.at(-1)).toBe('went-back')
})

test.each(['push', 'pull'])(
  'an erasure over %s is cosigned at once, so its loss is found with nothing else to show it',
  async (link) => {
    const { acme, globex } = await pair({ link })
    const envelope = unsigned()
    await acme.send('acme.hub', [envelope])
    await acme.expectPeer(globex.id, { delivered: 1 })
    const putBack = await copyStore(acme)
    await acme.resume()
    await witnessed(acme, globex, link === 'push' ? acme : globex)
    await erase(acme, envelope)
    await expectHolders(acme, envelope, [{ peer: globex.id, state: 'confirmed' }])
    await eventually(async () => {
      const ledger = await ledgerOf(acme)
      const { size } = readCheckpoint(ledger.findLast(({ type }) => type === 'witnessed').checkpoint)
      expect(size).toBeGreaterThanOrEqual(ledger.find(({ type }) => type === 'erasure-asked').seq)
    }, 10_000)
    await acme.stop()
    await putBack()
    loseFilesBeside(acme)
    await acme.resume()
    await eventually(async () => expect((await traceOf(acme, envelope)).erased_at).toBeDefined())
  },
)

test('an envelope that is sent again to a restored gateway waits for the partner that it was passed to', async () => {
  const { acme, globex, initech } = await chain()
  const restore = await backUp(globex)
  const sent = numbered(2)
  await acme.send('acme.hub', sent)
  await initech.expectPeer('initech.hub', { backlog: 2 })
  await acme.expectPeer(globex.id, { delivered: 2 })
  await erase(globex, sent[0])
  await eventually(async () => expect((await traceOf(initech, sent[0])).erasure).toBeDefined())
  await initech.stop()
  await restore()
  await acme.send('acme.hub', [unsigned('new', { topic: 'other.topic' })])
  await globex.expectPeer(acme.id, { received: 3 })
  expect((await catchUp(globex, 'globex.hub')).texts).toEqual(['new'])
  await initech.resume()
  await eventually(async () => expect((await catchUp(globex, 'globex.hub')).texts).toEqual(['new', '1']))
})

test('an envelope that a work queue has parked stays parked when the partner answers', async () => {
  const { acme, globex } = await pair()
  const queue = queueAt(globex, 'orders', 'globex.hub')
  await acme.send('acme.hub', numbered(1))
  const leased = await queue.take({ wait: 20, lease: 600 })
  const restore = await backUp(globex)
  await acme.stop()
  await restore()
  await queue.park(leased)
  await acme.resume()
  await globex.expectPeer('globex.hub', { backlog: 0, parked_by_code: { 'worker-parked': 1 } })
  expect(await queue.take()).toEqual([])
  await redrive(globex)
  expect(textsIn(await queue.take())).toEqual(['0'])
})

test('a work queue passes over what waits for a partner, and gets it in order as soon as the partner has answered', async () => {
  const { acme, globex } = await pair()
  const sent = range(30).map((n) => keyed(String(n), `k${n % 20}`))
  await acme.send('acme.hub', sent)
  await acme.expectPeer(globex.id, { delivered: 30 })
  globex.config.routes.push(route('globex.app', 'globex.hub'))
  await globex.change(({ peers }) => Object.assign(peers, hub('globex.app', 'FR')))
  const restore = await backUp(globex)
  await erase(acme, sent[0])
  await expectHolders(acme, sent[0], [{ peer: globex.id, state: 'confirmed' }])
  await acme.stop()
  await restore()
  await globex.send('globex.app', [unsigned('local')])
  const queue = queueAt(globex, 'orders', 'globex.hub')
  expect(textsIn(await queue.take({ max: 1, lease: 600 }))).toEqual(['local'])
  await acme.resume()
  await globex.expectPeer('globex.hub', { parked: 0 })
  const messages = await queue.take()
  expect(
    textsIn(messages)
      .map(Number)
      .sort((a, b) => a - b),
  ).toEqual(range(20).map((n) => n + 1))
  expect(messages.filter(({ attempt }) => attempt > 1)).toEqual([])
})

test('a restored gateway waits for a restored partner that is itself still waiting', async () => {
  const { acme, globex, initech } = await chain()
  const sent = numbered(2)
  await acme.send('acme.hub', sent)
  await initech.expectPeer('initech.hub', { backlog: 2 })
  const restores = [await backUp(globex), await backUp(initech)]
  await erase(acme, sent[0])
  await eventually(async () => expect((await traceOf(initech, sent[0])).erasure).toBeDefined())
  await Promise.all([acme.stop(), globex.stop()])
  for (const restore of restores.reverse()) await restore()
  await witnessed(initech, globex, globex)
  await globex.admin('checkpoints')
  expect((await catchUp(initech, 'initech.hub')).texts).toEqual([])
  await acme.resume()
  expect(numbersIn(await initech.receive('initech.hub', 1))).toEqual([1])
})

test("a publisher's retry that came while the partner was away is erased when the partner has answered", async () => {
  const { acme, globex } = await pair()
  const restore = await backUp(acme)
  const envelope = unsigned()
  await acme.send('acme.hub', [envelope])
  await erase(acme, envelope)
  await expectHolders(acme, envelope, [{ peer: globex.id, state: 'confirmed' }])
  await globex.stop()
  await restore()
  await acme.send('acme.hub', [envelope])
  await globex.resume()
  await eventually(async () =>
    expect(await traceOf(acme, envelope)).toMatchObject({ status: 'accepted', erasure: { by: acme.id } }),
  )
})

test('a hub that has other senders is not told to erase on a word that it cannot check', async () => {
  const umbrella = gatewayParty('umbrella', 'EU')
  const routes = [route(umbrella.id, 'acme.reader'), route(umbrella.id, 'acme.hub')]
  const acme = await single({ peers: partner(umbrella), routes }, [umbrella])
  const restore = await backUp(acme)
  await acme.send('acme.hub', [unsigned()])
  const [received] = await acme.receive('acme.reader', 1)
  await restore()
  await request(acme, umbrella, received)
  expect((await ledgerOf(acme)).find(({ forgotten }) => forgotten).passed_to).toEqual(['acme.hub'])
})

test('a batch that was meant for the store before a restore is refused, so that nothing overtakes what was lost', async () => {
  const globex = gatewayParty('globex', 'EU')
  const acme = await single({ peers: partner(globex), routes: [route(globex.id, 'acme.reader')] }, [globex])
  const restore = await backUp(acme)
  const { store } = (await acme.post(globex, [])).body.statement
  const headers = { 'content-type': 'application/x-ndjson', 'stampgate-store': store }
  const post = () =>
    acme.call(globex, '/v1/envelopes', {
      method: 'POST',
      headers,
      body: JSON.stringify(stamped(unsigned(), globex, acme.self)),
    })
  await acme.stop()
  await acme.resume()
  expect((await post()).result.status).toBe('accepted')
  await restore()
  expect(await post()).toMatchObject({ status: 409, body: { code: 'out-of-order' } })
})

test('what the operator erases by its digest alone stays out of every shard when the partner sends it again', async () => {
  const { acme, globex } = await pair({ globex: { shards: 4 } })
  const restore = await backUp(globex)
  const envelopes = range(6).map((n) => unsigned(String(n), { topic: `topic.${n}` }))
  const digests = []
  for (const envelope of envelopes) digests.push((await acme.post('acme.hub', envelope)).result.digest)
  await acme.expectPeer(globex.id, { delivered: 6 })
  await acme.stop()
  await restore()
  for (const digest of digests)
    expect(await stampgate(globex.folder.dir, 'erase', '--digest', digest)).toMatchObject({ code: 0 })

  await acme.resume()
  // Whatever is sent again goes ahead of this one.
  await acme.send('acme.hub', [unsigned('later')])
  await acme.expectPeer(globex.id, { ledger: { finding: 'restored', resent: 0 }, backlog: 0 })
  expect((await ledgerOf(globex)).filter(({ type }) => type === 'admitted')).toHaveLength(1)
})

test.skipIf(inject('store') === 'postgres')(
  'the operator can erase a forgotten envelope by its digest, although the other shard has lost nothing',
  async () => {
    const gateway = await single({ shards: 2 })
    const copy = scratch()
    await sleep(5000)
    cpSync(gateway.folder.dataDir, copy, { recursive: true })
    const { digest } = (await gateway.post('acme.hub', unsigned('forgotten', { topic: 'orders.c' }))).result
    await gateway.stop()
    await loseStore(gateway)
    cpSync(copy, gateway.folder.dataDir, { recursive: true })
    expect(await restoresOf(await gateway.resume())).toHaveLength(1)
    const { erased } = await gateway.admin(`erase?digest=${digest}`, { method: 'POST' })
    expect(erased).toMatchObject([{ digest, forgotten: true, passed_to: ['acme.reader'] }])
  },
)

test('a subscriber that is behind a work queue keeps its order when restored envelopes move', async () => {
  const { acme, globex } = await pair()
  const queue = queueAt(globex, 'orders', 'globex.hub')
  await acme.send('acme.hub', numbered(4))
  await acme.expectPeer(globex.id, { delivered: 4 })
  const messages = await queue.take({ lease: 1 })
  await queue.ack([messages[1], messages[3]])
  await (await backUp(globex))()
  await acme.send('acme.hub', numbered(1, 4))
  expect(numbersIn(await globex.receive('globex.hub', 5))).toEqual([0, 1, 2, 3, 4])
  await sleep(3000)
  expect(textsIn(await queue.take({ wait: 30 }))).toEqual(['0', '2', '4'])
  await auditClean(acme, globex)
})

test('a work queue that a restore has forgotten gets a notice that another queue has already acknowledged', async () => {
  const { acme, globex } = await pair()
  const [jobs, index] = ['jobs', 'index'].map((name) => queueAt(globex, name, 'globex.hub'))
  const restore = await backUp(globex)
  const sent = numbered(2)
  await acme.send('acme.hub', sent)
  await acme.expectPeer(globex.id, { delivered: 2 })
  await jobs.ack(await jobs.take({ wait: 20 }))
  await restore()
  await globex.expectPeer('globex.hub', { backlog: 2, parked: 0 })
  await erase(acme, sent[0])
  await index.ack((await index.pull({ topics: 'other', wait: 20 })).erasures)
  await erase(acme, sent[1])
  await expectHolders(acme, sent[1], [{ peer: globex.id, state: 'confirmed' }])
  const { erasures } = await jobs.pull({ max: 10, wait: 20 })
  expect(erasures.map(({ message_id }) => message_id)).toEqual(sent.map(({ meta }) => meta.message_id))
})
