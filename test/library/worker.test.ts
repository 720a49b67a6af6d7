// The worker against a scripted gateway. test/behaviour/workers.test.ts has it against the real one.
import { expect, onTestFinished, test, vi } from 'vitest'
import { systemClock } from '../../src/base/clock.js'
import { Client } from '../../src/node/index.js'
import { eventually, mockServer, range, sleep } from '../support/environment.js'
import { gatewayParty, stamped, unsigned } from '../support/parties.js'
import { decoded } from '../support/sealing.js'

const gateway = gatewayParty('acme', 'EU')
const READER = { id: 'acme.reader', location: 'DE' }

const message = (lease, by = gateway) => ({
  lease: String(lease),
  attempt: 1,
  digest: `digest-${lease}`,
  envelope: stamped(unsigned(String(lease)), by, READER),
})

/** Hands out `messages` and `erasures`. `script` may return a status and a body to answer a request with. */
async function queueOf(messages, script = () => undefined) {
  const queue = { messages, erasures: [], requests: [] }
  const url = await mockServer(async (request, body, response) => {
    const { pathname, searchParams } = new URL(request.url, 'http://gateway')
    const asked = {
      action: pathname.split('/').at(-1),
      ...Object.fromEntries(searchParams),
      ...JSON.parse(`${body}` || '{}'),
    }
    const send = (status, value) => response.writeHead(status).end(JSON.stringify(value))
    const scripted = script(asked)
    if (scripted) return send(...scripted)
    queue.requests.push(asked)
    if (asked.action !== 'pull') return send(200, { ignored: [] })
    if (messages.length + queue.erasures.length === 0 && asked.wait > 0) await sleep(1000)
    send(200, { messages: messages.splice(0, Number(asked.max)), erasures: queue.erasures.splice(0) })
  })
  return Object.assign(queue, {
    of: (action) => queue.requests.filter((each) => each.action === action),
    leases: (action) => queue.of(action).flatMap(({ leases }) => leases),
    work(handler, options, settings) {
      const client = new Client({ url, gateway: gateway.id, cards: [gateway.card], token: 't', ...settings })
      const worker = client.work('q', handler, options)
      onTestFinished(() => worker.close().catch(() => undefined))
      return worker
    },
  })
}

/** Puts the monotonic clock on virtual time. The function returned moves it without firing any timer. */
function virtualElapsed() {
  let skipped = 0
  const [start, from] = [performance.now(), Date.now()]
  const spy = vi.spyOn(systemClock, 'elapsed').mockImplementation(() => start + Date.now() - from + skipped)
  onTestFinished(() => spy.mockRestore())
  return (ms) => (skipped += ms)
}

const aborted = (signal) => new Promise((resolve) => signal.addEventListener('abort', () => resolve(signal.reason)))

test('quick handlers get batches and share acks, and slow ones get nothing ahead', async () => {
  virtualElapsed()
  const quick = await queueOf(range(200).map((index) => message(index)))
  await quick.work(() => undefined, { untilEmpty: true, prefetch: 50 }).closed
  expect(quick.leases('ack')).toEqual(range(200).map(String))
  expect(quick.of('ack').length).toBeLessThan(20)
  expect(Math.max(...quick.of('pull').map(({ max }) => max))).toBe(51)

  const slow = await queueOf(range(6).map((index) => message(index)))
  await slow.work(() => sleep(500), { untilEmpty: true, concurrency: 2 }).closed
  expect(Math.max(...slow.of('pull').map(({ max }) => max))).toBe(2)
})

test('what was fetched ahead is extended even if handlers never yield, and is skipped once its lease has ended', async () => {
  const block = virtualElapsed()
  const extended = []
  const queue = await queueOf(
    range(15).map((index) => message(index)),
    ({ action, leases }) => action === 'extend' && extended.push(...leases) && [200, { ignored: [{ lease: '12' }] }],
  )
  const handled = []
  const handler = ({ payload }) => handled.push(Number(decoded(payload))) > 7 && block(11_000)
  await queue.work(handler, { untilEmpty: true }).closed
  expect(extended).toContain('14')
  expect(handled).toEqual(range(15).filter((index) => index !== 12))
})

test('a job has only what was verified, and an envelope that fails is parked with its code', async () => {
  const forged = message('forged')
  forged.envelope.payload = 'AAAA'
  const queue = await queueOf([forged, { ...message('good'), origin: 'acme.boss', attributes: { role: 'admin' } }])
  const [jobs, onRefused] = [[], vi.fn()]
  await queue.work((job) => jobs.push(job), { untilEmpty: true, onRefused }).closed
  expect(jobs.map(({ origin, attributes }) => [origin, attributes])).toEqual([[gateway.id, {}]])
  expect(queue.of('park')).toEqual([{ action: 'park', leases: ['forged'], code: 'stamp-signature-invalid' }])
  expect(onRefused.mock.calls).toMatchObject([[{ code: 'stamp-signature-invalid' }, 'digest-forged']])
})

test('a worker with the wrong identity stops, and parks nothing', async () => {
  const queue = await queueOf([message(1), message(2)])
  await expect(queue.work(vi.fn(), {}, { id: 'acme.other' }).closed).rejects.toMatchObject({ code: 'wrong-recipient' })
  expect([queue.leases('park'), queue.leases('retry')]).toEqual([[], ['1']])
})

test('an envelope with an unknown key keeps its lease until the card comes', async () => {
  const successor = gatewayParty('acme', 'EU')
  const queue = await queueOf([message(1, successor)])
  const [cards, onUnknownKey] = [[gateway.card], vi.fn()]
  const worker = queue.work(vi.fn(), { count: 1, lease: 3, onUnknownKey }, { reloadCards: () => [...cards] })
  await eventually(() => expect(queue.leases('extend').length).toBeGreaterThan(2))
  cards[0] = { ...gateway.card, keys: [...gateway.card.keys, ...successor.card.keys] }
  await worker.closed
  expect([queue.leases('ack'), onUnknownKey.mock.calls.length]).toEqual([['1'], 1])
})

test('an outage that outlasts the lease aborts the job, whose late ack is still sent', async () => {
  virtualElapsed()
  let isDown = false
  const queue = await queueOf([message(1)], () => isDown && [502, {}])
  const [reasons, onDrop] = [[], vi.fn()]
  async function handler({ signal }) {
    isDown = true
    reasons.push(await aborted(signal))
    setTimeout(() => (isDown = false), 1000)
  }
  await queue.work(handler, { count: 1, lease: 3, onDrop }).closed
  expect([reasons, queue.leases('ack')]).toMatchObject([[{ code: 'lease-ended' }], ['1']])
  expect(onDrop.mock.calls[0]).toMatchObject([{ code: 'http-502' }])
})

test('a drain gives up on answers that the gateway never takes, and says so', async () => {
  const queue = await queueOf([message(1)], ({ action }) => action === 'ack' && [503, {}])
  await expect(queue.work(vi.fn(), { count: 1 }).closed).rejects.toThrow('will deliver those envelopes again')
})

test('close aborts a running job, and leaves its lease unanswered', async () => {
  const queue = await queueOf([message(1)])
  const job = await new Promise((resolve) => {
    queue.worker = queue.work((each) => new Promise(() => resolve(each)))
  })
  await queue.worker.close()
  expect([job.signal.reason.code, queue.requests.map(({ action }) => action)]).toEqual(['stopping', ['pull']])
})

test('a notice is retried if onErased throws, and parked without onErased', async () => {
  const queue = await queueOf([])
  const notice = { digest: 'd', message_id: 'm', topic: 't' }
  const [onErased, onError] = [vi.fn().mockRejectedValueOnce(new Error('busy')), vi.fn()]
  for (const [lease, options] of Object.entries({ a: { onErased, onError }, b: { onErased }, c: {} })) {
    queue.erasures.push({ lease, ...notice })
    await queue.work(vi.fn(), { untilEmpty: true, ...options }).closed
  }
  expect(['retry', 'ack', 'park'].map(queue.leases)).toEqual([['a'], ['b'], ['c']])
  expect([onErased.mock.lastCall, onError.mock.calls]).toEqual([[notice], [[new Error('busy')]]])
})

test.each([
  [401, { code: 'unauthenticated' }, 'unauthenticated'],
  [429, { code: 'too-many-queues' }, 'too-many-queues'],
  [200, 'not a gateway', 'http-200'],
])('a pull that is answered with %i and %j ends the worker', async (status, body, code) => {
  const queue = await queueOf([], () => [status, body])
  await expect(queue.work(vi.fn()).closed).rejects.toMatchObject({ code })
})

test('a mistake in the arguments is thrown at once, by name', () => {
  const client = new Client({ url: 'http://127.0.0.1:1', gateway: gateway.id, cards: [gateway.card], token: 't' })
  expect(() => client.work('..', vi.fn())).toThrow(/^queue must/)
  expect(() => client.work('q', {})).toThrow(/^handler must/)
  for (const options of [{ concurrency: 0 }, { lease: '30' }, { max_attempts: 3 }, { onError: 1 }, { topics: 'a' }])
    expect(() => client.work('q', vi.fn(), options)).toThrow(new RegExp(`^${Object.keys(options)} `))
})
