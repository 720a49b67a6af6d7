// Two organisations, of which one has a service and the other calls it.
import { expect, inject } from 'vitest'
import { eventually, mockServer } from './environment.js'
import { partner, route, TestGateway } from './gateway.js'
import { gatewayParty, hub, tokenOf } from './parties.js'

export const callRoute = (from, to, topics = ['>'], origins = undefined) => ({
  ...route(from, to, topics, origins),
  calls: true,
})

export const label = (topics, settings) => ({
  topics,
  classification: 'internal',
  residency: 'EU',
  model_class: 'frontier-ok',
  ttl_seconds: 3600,
  ...settings,
})

export const serviceAt = (service, settings) => ({
  location: 'FR',
  clearance: 'restricted',
  model: 'none',
  service,
  ...settings,
})

/** A service that notes each request. Unless `handle` answers otherwise, it answers with the body that it was sent. */
export async function echoService(handle = (_, body, response) => response.end(body)) {
  const requests = []
  const url = await mockServer((request, body, response) => {
    requests.push({ method: request.method, url: request.url, headers: request.headers, body })
    return handle(request, body, response)
  })
  return { url, requests }
}

/**
 * acme.hub may call globex.pricing, whose settings are `pricing`, on any topic. `dials` says which gateway has the
 * links: with `both`, each pushes. Neither is started.
 */
export async function unstartedCallers(pricing, { dials = 'both', runtimes = [], parties = [], ...more } = {}) {
  const [a, b] = [gatewayParty('acme', 'EU'), gatewayParty('globex', 'EU')]
  const acme = await TestGateway.make(a, {}, [b, ...parties], runtimes[0] ?? inject('runtime'))
  const globex = await TestGateway.make(b, {}, [a, ...parties], runtimes[1] ?? inject('runtime'))
  const linksTo = ({ url }, name) => ({
    model: 'none',
    ...(dials === 'both' ? { push_to: url } : dials === name && { push_to: url, pull_from: url }),
  })
  acme.config = {
    peers: { ...hub('acme.hub', 'DE', { labels: [label(['>'])] }), ...partner(b, linksTo(globex, 'acme')) },
    routes: [callRoute('acme.hub', b.id)],
    ...more,
  }
  globex.config = {
    peers: { 'globex.pricing': pricing, ...partner(a, linksTo(acme, 'globex')) },
    routes: [callRoute(a.id, 'globex.pricing')],
    ...more,
  }
  const ask = (target, init) => acme.call('acme.hub', `/v1/call/${target}`, { redirect: 'manual', ...init })
  return { acme, globex, ask, start: () => Promise.all([acme.start(), globex.start()]) }
}

export async function callers(...args) {
  const pair = await unstartedCallers(...args)
  await pair.start()
  return pair
}

/** A gateway's own failure, as status and header. */
export const failureOf = ({ status, headers }) => `${status} ${headers.get('stampgate-error')}`

/** As `unstartedCallers`, for the topic `a`, with a gateway in between that the other two dial. */
export async function unstartedRow(pricing) {
  const all = ['acme', 'middle', 'globex'].map((name) => gatewayParty(name, 'EU'))
  const [acme, middle, globex] = await Promise.all(
    all.map((self) =>
      TestGateway.make(
        self,
        {},
        all.filter((other) => other !== self),
      ),
    ),
  )
  const toMiddle = partner(middle.self, { push_to: middle.url, pull_from: middle.url })
  acme.config = {
    peers: { ...hub('acme.hub', 'DE', { labels: [label(['>'])] }), ...toMiddle },
    routes: [callRoute('acme.hub', middle.id)],
  }
  middle.config = { peers: { ...partner(acme.self), ...partner(globex.self) }, routes: [callRoute(acme.id, globex.id)] }
  globex.config = {
    peers: { 'globex.pricing': pricing, ...toMiddle },
    routes: [callRoute(middle.id, 'globex.pricing', ['a'], ['acme.*'])],
  }
  const ask = (target, init) => acme.call('acme.hub', `/v1/call/${target}`, init)
  return { acme, middle, globex, ask, start: () => Promise.all([acme, middle, globex].map((each) => each.start())) }
}

/** A service that sends the head of an event stream, and leaves the rest of each response to the test. */
export async function streamingService() {
  const responses = []
  const service = await echoService(({ url }, _, response) => {
    responses.push(response)
    if (url !== '/silent') response.writeHead(200, { 'content-type': 'text/event-stream' }).flushHeaders()
  })
  const next = () => eventually(() => responses.shift() ?? Promise.reject(new Error('No request has come.')))
  return { ...service, next }
}

/** Makes a call as acme.hub with `fetch`, and resolves once the head has come. */
export function openCall({ url }, target, { headers, ...init } = {}) {
  const own = {
    authorization: `Bearer ${tokenOf('acme.hub')}`,
    accept: 'text/event-stream',
  }
  return fetch(`${url}/v1/call/${target}`, { ...init, headers: { ...own, ...headers } })
}

/** Reads a response's body as text. `until` reads up to some text, and `rest` to the end, or says that it broke off. */
export function reading(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader()
  const read = async (isEnough) => {
    let text = ''
    while (!isEnough(text)) {
      const { done, value } = await reader.read()
      if (done) break
      text += value
    }
    return text
  }
  return {
    until: (end) => read((text) => text.endsWith(end)),
    rest: () =>
      read(() => false).catch(({ code }) =>
        typeof code === 'string' && code.includes('-') ? `broken: ${code}` : 'broken',
      ),
    cancel: () => reader.cancel(),
  }
}

/** Waits until a gateway's trace says this of the call that a response belongs to, and returns all that it says. */
export function expectCall(gateway, { headers }, expected) {
  return eventually(
    async () => {
      const { traces } = await gateway.admin(`trace?message_id=${headers.get('stampgate-message-id')}`)
      expect(traces[0].call).toMatchObject(expected)
      return traces
    },
    30_000,
    250,
  )
}

/** Waits until the gateway has closed its request to the service. Local workerd notices a hang-up only when it writes. */
export const expectClosed = (response) =>
  eventually(() => {
    if (inject('runtime') === 'workerd' && response.headersSent && !response.closed) response.write(' ')
    expect(response.closed).toBe(true)
  })
