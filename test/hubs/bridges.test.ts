import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { attributesOf, createEnvelope } from '../../src/index.js'
import { mosquitto, PYTHON, rabbitmq } from '../support/brokers.js'
import { eventually, jsonLines, launch, mockServer, printed, ROOT, range, scratch } from '../support/environment.js'
import { expectHolders } from '../support/erasure.js'
import { single } from '../support/gateway.js'
import { hub, POLICY, textOf, tokenOf } from '../support/parties.js'
import { auditClean } from '../support/scenario.js'

const base64 = (data) => Buffer.from(data).toString('base64')
const BYTES = Buffer.from([0, 0xff, 0x80, 10])
const labelledGateway = () => single({ peers: hub('acme.hub', 'DE', { labels: [{ topics: ['>'], ...POLICY }] }) })

/** Runs an example behind a proxy that can upset it at a chosen request to the gateway. */
async function bridgeFor(gateway, broker, who, script, ...args) {
  const cwd = scratch()
  let run: ReturnType<typeof launch>
  let upset: { path: RegExp; left: number; how: string } | undefined
  const proxy = await mockServer(async ({ url, headers: { host, connection, ...headers } }, body, response) => {
    const how = upset?.path.test(url) && --upset.left === 0 && upset.how
    if (how === 'unavailable') return response.writeHead(503).end()
    if (how === 'kill before') return run.child.kill('SIGKILL')
    const gone = new AbortController()
    response.on('close', () => gone.abort())
    const init = { method: 'POST', headers, body, signal: gone.signal }
    const answer = await gateway.call(undefined, url, init).catch(() => undefined)
    if (how === 'kill after') return run.child.kill('SIGKILL')
    response.writeHead(answer?.status ?? 502, { 'content-type': 'application/json' }).end(JSON.stringify(answer?.body))
  })
  const env = { ...broker.env, STAMPGATE_URL: proxy, STAMPGATE_TOKEN: tokenOf(who), no_proxy: '127.0.0.1' }
  const start = () => {
    run = launch(broker.python, ['-B', join(ROOT, 'examples/bridges', script), ...args], { env, cwd })
    return run
  }
  return {
    cwd,
    start,
    /** Runs the bridge until it dies at its third request to this path. */
    async crash(how, path) {
      upset = { path, left: 3, how }
      await start().exited
      expect(upset.left, run.stderr).toBe(0)
      upset = undefined
    },
  }
}

/** The messages have ids, except the last. The gateway must refuse the two in the middle. */
function inbound(separator) {
  const topic = `orders${separator}größe`
  const order = (index) => ({ topic, payload: base64(`${index}`), id: `€ ${index}`, key: 'a, ü', type: 'text/plain' })
  return [
    ...range(10).map(order),
    { topic: 'not a topic', payload: base64('refused') },
    { topic, payload: base64(Buffer.alloc(1_100_000)) },
    ...range(10, 10).map(order),
    { topic, payload: base64(BYTES) },
  ]
}

async function expectInbound(gateway, bridge) {
  for (const how of ['kill before', 'kill after', 'unavailable']) await bridge.crash(how, /publish/)
  const run = bridge.start()
  const envelopes = await gateway.receive('acme.reader', 21)
  expect(envelopes.slice(0, 20).map(textOf)).toEqual(range(20).map(String))
  expect(envelopes[0]).toMatchObject({ meta: { topic: 'orders.größe' }, payload_type: 'text/plain' })
  expect(attributesOf(envelopes[0])).toEqual({ partitionkey: 'a, ü' })
  expect(envelopes[20]).toMatchObject({ payload: base64(BYTES), payload_type: 'application/octet-stream' })
  await auditClean(gateway)
  return run
}

/** `read` returns what has reached the broker since it was last called. The broker takes only `orders.>`. */
async function expectOutbound(gateway, bridge, read, topic) {
  const attributes = { partitionkey: 'ü\n', origin: 'forged' }
  const order = (payload) =>
    createEnvelope({ topic: 'orders.a+b', payload, payload_type: 'text/plain', attributes, sovereignty: POLICY })
  const payloads = [...range(11).map(String), BYTES]
  const orders = payloads.map(order)
  const { body } = await gateway.post('acme.hub', orders)
  const digests = body.results.map(({ digest }) => digest)
  for (const [how, path] of [
    ['kill before', /ack$/],
    ['kill after', /pull/],
    ['unavailable', /ack$/],
  ]) {
    await bridge.crash(how, path)
    // The lease of the dead bridge runs out, and then the pause before the next attempt.
    gateway.clock.pass(31_000)
  }
  const run = bridge.start()
  await gateway.expectPeer('acme.reader', { delivered: 12, backlog: 0 })
  const messages = await read()
  // The broker had two of them when their acknowledgement failed.
  expect(messages).toHaveLength(14)
  expect([...new Map(messages.map(({ headers, payload }) => [headers.digest, payload]))]).toEqual(
    payloads.map((payload, index) => [digests[index], base64(payload)]),
  )
  const [{ headers, expiration }] = messages
  expect(messages[0]).toMatchObject({
    topic,
    content_type: 'text/plain',
    headers: { origin: 'acme.hub', residency: 'EU' },
  })
  expect(JSON.parse(headers.attributes)).toEqual(attributes)
  expect(Math.round(expiration / 600_000)).toBe(6)

  await gateway.client('acme.hub').erase(digests[0])
  const [notice] = await eventually(
    async () => {
      const found = await read()
      expect(found).toHaveLength(1)
      return found
    },
    30_000,
    250,
  )
  expect(JSON.parse(textOf(notice))).toEqual({
    digest: digests[0],
    message_id: expect.any(String),
    topic: 'orders.a+b',
  })

  await expectHolders(gateway, orders[0], [{ peer: 'acme.reader', state: 'told' }])

  await gateway.send('acme.hub', [createEnvelope({ topic: 'unwanted', payload: 'x', sovereignty: POLICY })])
  await eventually(() => expect(run.stderr).toContain('was not passed on'))
  expect(await gateway.peer('acme.reader')).toMatchObject({ delivered: 12, queues: [{ depth: 1 }] })
  return messages
}

test.skipIf(!PYTHON.mosquitto)('the bridge from MQTT loses and repeats nothing through three crashes', async () => {
  const [broker, gateway] = [await mosquitto(), await labelledGateway()]
  const bridge = await bridgeFor(gateway, broker, 'acme.hub', 'from_mqtt.py', 'bridge', '#')
  await broker.run({ topic: 'orders/old', payload: base64('retained'), retain: true })
  const first = bridge.start()
  await printed(first, (text) => text.includes('Subscribed'))
  first.child.kill('SIGKILL')
  await first.exited
  await broker.run(...inbound('/'))
  await expectInbound(gateway, bridge)
  expect(jsonLines(readFileSync(join(bridge.cwd, 'bridge.refused.jsonl'), 'utf8'))).toMatchObject([
    { code: 'invalid-field', topic: 'not a topic', payload: base64('refused') },
    { code: 'envelope-too-large' },
  ])
})

test.skipIf(!PYTHON.mosquitto)('the bridge to MQTT loses nothing through three crashes, or to a refusal', async () => {
  const [broker, gateway] = [await mosquitto(), await single()]
  await broker.run()
  const bridge = await bridgeFor(gateway, broker, 'acme.reader', 'to_mqtt.py', 'mqtt', 'out')
  await expectOutbound(gateway, bridge, () => broker.run(), 'out/topics/orders/a%2Bb')
})

test.skipIf(!PYTHON.rabbitmq)('the bridge from RabbitMQ loses and repeats nothing through three crashes', async () => {
  const [broker, gateway] = [await rabbitmq(), await labelledGateway()]
  await broker.run({ bind: 'orders', to: 'in' }, ...inbound('.').map((message) => ({ ...message, to: 'in' })))
  await expectInbound(gateway, await bridgeFor(gateway, broker, 'acme.hub', 'from_rabbitmq.py', 'orders'))
  expect(await broker.run({ read: 'orders.refused' })).toMatchObject([
    {
      headers: { 'stampgate-code': 'invalid-field', 'stampgate-topic': 'not a topic' },
      payload: base64('refused'),
      delivery_mode: 2,
    },
    { headers: { 'stampgate-code': 'envelope-too-large' } },
  ])
})

test.skipIf(!PYTHON.rabbitmq)(
  'the bridge to RabbitMQ loses nothing through three crashes, or to a missing queue',
  async () => {
    const [broker, gateway] = [await rabbitmq(), await single()]
    await broker.run({ bind: 'orders', to: 'out', topics: 'orders.#' }, { bind: 'orders', to: 'out.erased' })
    const bridge = await bridgeFor(gateway, broker, 'acme.reader', 'to_rabbitmq.py', 'rabbitmq', 'out')
    const [first] = await expectOutbound(gateway, bridge, () => broker.run({ read: 'orders' }), 'orders.a+b')
    expect(first).toMatchObject({ message_id: first.headers.digest, delivery_mode: 2 })
  },
)
