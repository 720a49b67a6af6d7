// Publishing about a person, erasing that person, and watching how far the request gets.
import { expect } from 'vitest'
import { withAttributes } from '../../src/envelope/attributes.js'
import { requestIdOf, signSubjectRequest } from '../../src/evidence/subject-request.js'
import { eventually } from './environment.js'
import { partner, route, TestGateway } from './gateway.js'
import { gatewayParty, hub, unsigned } from './parties.js'

export const about = (data_subject, payload = 'hello', options = undefined) =>
  withAttributes(unsigned(payload, options), { data_subject })

const post = (gateway, path, body) => gateway.admin(path, { method: 'POST', body: JSON.stringify(body) })

export const traceSubject = (gateway, data_subject) => post(gateway, 'data-subjects/trace', { data_subject })

/** Resolves with the request id. */
export const eraseSubject = async (gateway, data_subject, more = {}) =>
  (await post(gateway, 'data-subjects/erase', { data_subject, ...more })).request?.request_id

export const traceRequest = async (gateway, id) => (await gateway.admin(`trace?message_id=${id}`)).request

/** `states` has each peer's state, followed by its code if it has one. On virtual time this waits through several rounds. */
export const expectStates = (gateway, id, states) =>
  eventually(
    async () => {
      const { holders } = await traceRequest(gateway, id)
      const found = holders.map(({ peer, state, code }) => [peer, code ? `${state} ${code}` : state])
      expect(Object.fromEntries(found)).toMatchObject(states)
    },
    180_000,
    1000,
  )

/** A request as `signer` would pass it on. */
export function requestBy(signer, data_subject, until = new Date().toISOString()) {
  const disclosure = { data_subject, salt: '0'.repeat(32) }
  const digest = requestIdOf({ by: signer.id, until }, disclosure)
  return { subject_request: signSubjectRequest({ digest, until }, signer, Date.now()), ...disclosure }
}

export async function passOn(gateway, sender, request) {
  const body = JSON.stringify({ requests: [request] })
  return (await gateway.call(sender, '/v1/erasures', { method: 'POST', body })).body.answers[0]
}

/** Reads a hub's backlog. Returns the payloads, and the data subjects that it was told to erase. */
export async function catchUp(gateway, who, { hears = true } = {}) {
  const got = { payloads: [], erased: [] }
  const subscription = gateway.client(who).subscribe({
    name: 'main',
    onErased: () => undefined,
    ...(hears && { onErasedSubject: ({ data_subject }) => void got.erased.push(data_subject) }),
    onLive: () => subscription.close(),
  })
  for await (const { payload } of subscription) got.payloads.push(Buffer.from(payload).toString())
  await gateway.expectPeer(who, { sockets: 0 })
  return got
}

/**
 * Stopped gateways with one hub each. A link `[from, to, by]` takes all that the hub publishes, and what
 * other gateways send on `far.>`. Every gateway has every card.
 */
export async function unstartedFederation(links, config = {}) {
  const names = [...new Set(links.flatMap((link) => link.slice(0, 2)))]
  const parties = names.map((name) => gatewayParty(name, 'EU'))
  const all = {}
  for (const [index, name] of names.entries()) {
    const settings = { peers: hub(`${name}.hub`, 'DE'), routes: [], ...config }
    all[name] = await TestGateway.make(parties[index], settings, parties.toSpliced(index, 1))
  }
  const link = ({ config: { peers } }, other, settings) =>
    Object.assign(peers, partner(other.self, { ...peers[other.id], ...settings }))
  for (const [from, to, by = 'push'] of links) {
    const [sender, receiver] = [all[from], all[to]]
    link(sender, receiver, by === 'push' && { push_to: receiver.url })
    link(receiver, sender, by === 'pull' && { pull_from: sender.url })
    sender.config.routes.push(route(`${from}.hub`, receiver.id))
    receiver.config.routes.push(route(sender.id, `${to}.hub`, ['>'], ['*']))
    for (const [, next] of links.filter(([start, end]) => start === to && end !== from))
      receiver.config.routes.push(route(sender.id, all[next].id, ['far.>'], ['*']))
  }
  return all
}

export async function federation(links, config) {
  const all = await unstartedFederation(links, config)
  await Promise.all(Object.values(all).map((gateway) => gateway.start()))
  return all
}
