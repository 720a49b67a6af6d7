// A whole gateway on each store, while commits fail, or land and report failure.
import { expect, test, vi } from 'vitest'
import * as stores from '../../src/node/stores.js'
import { audit, ledgerOf } from '../support/audit.js'
import { dice, eventually, mockServer, range, sleep } from '../support/environment.js'
import { route, TestGateway } from '../support/gateway.js'
import { gatewayParty, hub, textOf, unsigned } from '../support/parties.js'
import { describeEachStore } from './stores.js'

/** `faultFor` is asked before each commit. */
async function gatewayOn(place, faultFor) {
  const posted = []
  const webhook = await mockServer((_, body, response) => response.end(void posted.push(textOf(JSON.parse(body)))))
  const config = {
    peers: { ...hub('acme.hub', 'DE'), ...hub('acme.reader', 'DE'), ...hub('acme.erp', 'DE', { webhook }) },
    routes: [route('acme.hub', 'acme.reader'), route('acme.hub', 'acme.erp')],
  }
  const gateway = await TestGateway.make(gatewayParty('acme', 'EU'), config, [], 'node')
  gateway.store = undefined
  const start = async () => {
    const store = await place.open()
    const failing = (target) => {
      const commit = target.commit.bind(target)
      return Object.assign(target, {
        async commit(changes) {
          const fault = await faultFor(changes)
          if (fault) await place.failNext(fault)
          return commit(changes)
        },
      })
    }
    const lock = store.lock?.bind(store)
    if (lock) store.lock = async (known) => failing(await lock(known))
    else failing(store)
    const { openStores } = stores
    const opening = vi
      .spyOn(stores, 'openStores')
      .mockImplementation(async (...args) => ({ ...(await openStores(...args)), byShard: new Map([[0, store]]) }))
    await gateway.start().finally(() => opening.mockRestore())
  }
  await start()
  return { gateway, posted, start }
}

const typesIn = ({ lines }) => lines.map((line) => JSON.parse(line).type)

/** Fails the first commit that records an entry of this type. */
function atFirst(type, fault) {
  const faults = [fault]
  return (changes) => typesIn(changes).includes(type) && faults.pop()
}

async function expectSettled(gateway, count) {
  for (const peer of ['acme.erp', 'acme.reader'])
    await gateway.expectPeer(peer, { backlog: 0, parked: 0, delivered: count, expired_undelivered: 0 })
  const ledger = await ledgerOf(gateway)
  const of = (wanted) => ledger.filter(({ type }) => type === wanted)
  expect({
    faults: (await audit([gateway.self], ledger)).faults,
    accepted: (await gateway.admin('status')).decisions.accepted,
    admitted: of('admitted').length,
    delivered: of('delivered').flatMap(({ digests }) => digests).length,
  }).toEqual({ faults: [], accepted: count, admitted: count, delivered: 2 * count })
}

describeEachStore((make) => {
  test.each([
    ['fails', { afterWrites: 5 }, 'accepted'],
    ['lands but reports failure', { landed: true }, 'duplicate'],
  ])('an admission that %s is answered with 503, and arrives once when it is sent again', async (_, fault, status) => {
    const { gateway, posted } = await gatewayOn(await make(), atFirst('admitted', fault))
    const batch = [unsigned('0'), unsigned('1')]
    const { headers, ...answer } = await gateway.post('acme.hub', batch)
    expect([answer.status, answer.body.code, headers.has('retry-after')]).toEqual([503, 'store-unavailable', true])
    // What has landed is delivered without waiting for the sender.
    await gateway.expectPeer('acme.erp', { backlog: 0, delivered: fault.landed ? 2 : 0 })
    const { body } = await gateway.post('acme.hub', [...batch, unsigned('2')])
    expect(body.results.map((result) => result.status)).toEqual([status, status, 'accepted'])
    expect((await gateway.receive('acme.reader', 3)).map(textOf)).toEqual(['0', '1', '2'])
    await expectSettled(gateway, 3)
    expect(posted).toEqual(['0', '1', '2'])
  })

  test.each([
    ['fails is made again', { afterWrites: 2 }, ['0', '0', '1']],
    ['lands but reports failure is not', { landed: true }, ['0', '1']],
  ])('a delivery whose record %s', async (_, fault, expected) => {
    const { gateway, posted } = await gatewayOn(await make(), atFirst('delivered', fault))
    await gateway.send('acme.hub', [unsigned('0'), unsigned('1')])
    await gateway.expectPeer('acme.erp', { links: [{ state: 'down' }] })
    gateway.clock.pass(5000)
    await gateway.expectPeer('acme.erp', { delivered: 2 })
    await gateway.receive('acme.reader', 2)
    await expectSettled(gateway, 2)
    expect(posted).toEqual(expected)
  })

  test('an ack that follows one whose commit fails does not move its name past what stays queued', async () => {
    const { gateway } = await gatewayOn(await make(), async ({ consumers }) => {
      if (consumers.get('acme.reader')?.get('n')?.offset !== 1 || socket.ws.readyState !== socket.ws.OPEN)
        return undefined
      socket.ack(await socket.next('envelope', 2))
      await sleep(100)
      return { afterWrites: 0 }
    })
    await gateway.send('acme.hub', [unsigned('0'), unsigned('1')])
    await gateway.expectPeer('acme.erp', { delivered: 2 })
    const socket = await gateway.socket('acme.reader', 'name=n')
    socket.ack(await socket.next('envelope'))
    await socket.closed
    await gateway.expectPeer('acme.reader', { backlog: 1, delivered: 1 })
    const again = await gateway.socket('acme.reader', 'name=n', { acks: true })
    await again.next('live')
    expect(again.of('envelope').map(({ envelope }) => textOf(envelope))).toEqual(['0', '1'])
    await expectSettled(gateway, 2)
  })

  test.each([1, 2])(
    'when a third of all commits go wrong, each envelope is taken, delivered and erased once (%i)',
    async (seed) => {
      const { below, pick } = dice(seed)
      let faults = 0
      let isCalm = false
      const { gateway, posted, start } = await gatewayOn(
        await make(),
        () => !isCalm && below(3) === 0 && ++faults && pick([{ landed: true }, { afterWrites: below(12) }]),
      )
      gateway.clock.speed(30)
      const texts = range(40).map(String)
      const socket = await eventually(async () => {
        const opened = await gateway.socket('acme.reader', 'name=n', { acks: true })
        await eventually(() => expect(opened.frames).not.toEqual([]))
        expect(opened.of('error')).toEqual([])
        return opened
      })
      for (const from of range(10).map((index) => index * 4)) {
        const batch = texts.slice(from, from + 4).map((text) => unsigned(text))
        let answer = await gateway.post('acme.hub', batch)
        while (answer.status === 503) answer = await gateway.post('acme.hub', batch)
        expect(answer.body.results.filter(({ status }) => status === 'refused')).toEqual([])
      }
      await gateway.expectPeer('acme.erp', { delivered: 40 })
      isCalm = true
      expect([faults > 5, [...new Set(posted)]]).toEqual([true, texts])

      await gateway.stop()
      await start()
      const again = await gateway.socket('acme.reader', 'name=n', { acks: true })
      await again.next('live')
      const frames = [socket, again].flatMap((each) => each.of('envelope'))
      expect([...new Set(frames.map(({ envelope }) => textOf(envelope)))]).toEqual(texts)
      await gateway.expectPeer('acme.reader', { backlog: 0 })

      isCalm = false
      await gateway.change((config) => Object.assign(config, { retention: '0s' }))
      await gateway.expectPeer('acme.hub', { stored_bytes: 0 })
      isCalm = true
      await expectSettled(gateway, 40)
      const erased = (await ledgerOf(gateway)).flatMap((entry) => (entry.type === 'erased' ? entry.envelopes : []))
      expect(erased).toHaveLength(40)
    },
  )
})
