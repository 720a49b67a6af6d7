// Hubs that have age keys, and a gateway between two of them.
import { generateAgeKey } from '../../src/envelope/age.js'
import { Client } from '../../src/node/index.js'
import { callRoute } from './calls.js'
import { partner, route, single } from './gateway.js'
import { POLICY, party } from './parties.js'

const { ttl_seconds, ...handling } = POLICY

/** A policy as a call takes it. */
export const HANDLING = handling

export async function sealingParty(id, location = 'DE', { postQuantum, ...keyMembers } = {}) {
  const { secret, recipient } = await generateAgeKey({ postQuantum })
  return { ...party(id, location, { age_recipient: recipient, ...keyMembers }), secret, recipient }
}

export const draft = (payload, more) => ({ topic: 'deals.bid', payload, sovereignty: POLICY, ...more })
export const decoded = (bytes) => new TextDecoder().decode(bytes)

/** acme.desk and acme.risk may send each other deals. The desk may call risk, and acme.hub may send it deals too. */
export async function sealingHubs(runtime, release) {
  const [desk, risk] = [await sealingParty('acme.desk'), await sealingParty('acme.risk', 'FR')]
  const routes = [
    ...[desk.id, 'acme.hub'].map((from) => route(from, risk.id, ['deals.>'])),
    route(risk.id, desk.id, ['deals.>']),
    callRoute(desk.id, risk.id, ['pricing']),
  ]
  const gateway = await single(
    { peers: { ...partner(desk), ...partner(risk) }, routes },
    [desk, risk],
    runtime,
    release,
  )
  const cards = [gateway.self, desk, risk].map(({ card }) => card)
  const settingsOf = (who) => ({
    url: gateway.url,
    gateway: gateway.id,
    cards,
    id: who.id,
    key: who.pem(),
    ageKey: who.secret,
  })
  return { gateway, desk, risk, settingsOf, clientOf: (who, more) => new Client({ ...settingsOf(who), ...more }) }
}

export async function firstOf(client, options) {
  for await (const delivery of client.subscribe({ signal: AbortSignal.timeout(30_000), ...options })) return delivery
}

/** Resolves once `client` takes calls, with the promise of its first request, which it answers with `answer`. */
export function answering(client, answer) {
  return new Promise((resolve) => {
    const asked = firstOf(client, { topics: ['pricing'], onLive: () => resolve({ asked }) }).then(async (delivery) => {
      await answer(delivery)
      return delivery
    })
  })
}
