import { expect, test } from 'vitest'
import { WINDOW } from '../../src/client/protocol.js'
import { range } from '../support/environment.js'
import { partner, single } from '../support/gateway.js'
import { gatewayParty, unsigned } from '../support/parties.js'
import { numbered, numbersIn } from '../support/scenario.js'

test('a peek reads past the window, and delivers nothing', async () => {
  const gateway = await single()
  const count = WINDOW.envelopes + 1
  await gateway.send('acme.hub', numbered(count))
  const socket = await gateway.socket('acme.reader', 'peek=true', { acks: true })
  await socket.next('live')
  const frames = socket.of('envelope')
  socket.ack(frames.at(-1), {
    since: socket.of('hello')[0].cursor,
    refused: [{ cursor: frames[0].cursor, code: 'bad' }],
  })
  expect(numbersIn(frames.map(({ envelope }) => envelope))).toEqual(range(count))
  // This delivery is committed after anything that the peek's acks could have changed.
  await gateway.receive('acme.reader', 1, { after: frames[0].cursor })
  await gateway.expectPeer('acme.reader', { delivered: 1, backlog: count - 1, parked: 0 })
})

test("a peek starts at a name's offset, and neither moves the name, nor takes it over, nor creates one", async () => {
  const gateway = await single({ limits: { subscription_names: 1 } })
  await gateway.send('acme.hub', numbered(3))
  const peek = async (name, count) => numbersIn(await gateway.receive('acme.reader', count, { name, peek: true }))
  expect(await peek('unused', 1)).toEqual([0])
  const live = await gateway.socket('acme.reader', 'name=billing')
  live.ack(await live.next('envelope'))
  await gateway.expectPeer('acme.reader', { delivered: 1 })
  expect([await peek('billing', 2), await peek('over-the-limit', 1)]).toEqual([[1, 2], [0]])

  await gateway.send('acme.hub', numbered(1, 3))
  await live.next('envelope', 4)
  expect(await gateway.peer('acme.reader')).toMatchObject({ delivered: 1, backlog: 3 })
  expect(numbersIn(await gateway.receive('acme.reader', 1, { name: 'billing' }))).toEqual([1])
})

test('the hub is told of the erasure of what a peek has seen, but the peek cannot answer for it', async () => {
  const gateway = await single()
  await gateway.socket('acme.reader', 'erasures=true&topics=other').then((socket) => socket.next('live'))
  const { digest } = (await gateway.post('acme.hub', unsigned())).result
  const peek = await gateway.socket('acme.reader', 'peek=true')
  await peek.next('envelope')
  await gateway.client('acme.hub').erase(digest)
  peek.send({ type: 'told', cursor: digest })
  peek.send({ type: 'ping' })
  await peek.next('pong')
  const subscriber = await gateway.socket('acme.reader', 'erasures=true')
  expect(await subscriber.next('erased')).toMatchObject({ digest })
  expect(await gateway.peer('acme.reader')).toMatchObject({ erasures_pending: 1 })
  expect(peek.of('erased')).toEqual([])
})

test('only a hub may peek, and only with peek=true', async () => {
  const globex = gatewayParty('globex', 'EU')
  const gateway = await single({ peers: partner(globex) }, [globex])
  for (const [who, query] of [
    [globex, 'peek=true'],
    ['acme.reader', 'peek=1'],
  ]) {
    const socket = await gateway.socket(undefined, query)
    socket.send({ type: 'auth', token: gateway.credential(who) })
    expect(await socket.next('error')).toMatchObject({ code: 'invalid-field', path: 'peek' })
  }
})
