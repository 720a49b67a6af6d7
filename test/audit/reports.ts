// Evidence that puts the report to the test. Each function returns the parties and the files.
import { range } from '../support/environment.js'
import { party, stamped, unsigned } from '../support/parties.js'
import { DAY, MINUTE, twoOrganisations } from './model.js'

function evidence(play) {
  return () => {
    const cast = twoOrganisations()
    play(cast)
    return [cast.parties, ...cast.world.exports()]
  }
}

const twoHops = evidence(({ acme, globex, relay }) => {
  globex.change(({ routes }) => routes.pop())
  relay()
  globex.route(acme.id, globex.hub)
  acme.redrive(globex.id)
  for (const _ of range(64)) relay()
})

const ENTITIES = { '&#39;': "'", '&quot;': '"', '&lt;': '<', '&gt;': '>', '&amp;': '&' }

const wordsIn = (markup) =>
  markup
    .replace(/(\s*<[^>]*>\s*)+/g, ' ')
    .replace(/&#?\w+;/g, (entity) => ENTITIES[entity])
    .trim()

export const firstScreenOf = (report) => wordsIn(/<header>.*<\/header>/s.exec(report)[0])
export const sectionOf = (report, id) => wordsIn(new RegExp(`<section id="${id}">.*?</section>`, 's').exec(report)[0])

export const EVIDENCE = {
  twoHops,
  altered() {
    const [parties, ours, theirs] = twoHops()
    return [parties, ours, theirs.with(11, { ...theirs[11], at: theirs[1].at })]
  },
  cardMissing() {
    const [parties, ...files] = twoHops()
    return [parties.slice(0, 1), ...files]
  },
  waitingAndLost: evidence(({ world, acme }) => {
    for (const index of range(212)) acme.publish({ ttl_seconds: index < 210 ? 3600 : 60 })
    world.pass(2 * MINUTE)
  }),
  expiredAndDiscarded: evidence(({ world, acme, globex }) => {
    for (const _ of range(5)) acme.publish()
    acme.push(globex)
    globex.discard(globex.hub)
    for (const _ of range(171)) acme.publish({ ttl_seconds: 60 })
    world.pass(2 * MINUTE)
  }),
  refusedAndDiscarded: evidence(({ world, acme, globex }) => {
    globex.change(({ routes }) => routes.pop())
    acme.publish({ ttl_seconds: 60 })
    acme.push(globex)
    world.pass(2 * MINUTE)
    acme.publish()
    acme.discard(globex.id)
  }),
  unconfirmedErasure: evidence(({ acme, globex, relay }) => {
    const digest = relay()
    acme.held.get(digest).erased = true
    acme.write('erasure-asked', { digest, by: acme.id, passed_to: [globex.id] })
    acme.write('erased', { envelopes: [{ digest, reason: 'request', undelivered: [] }] })
  }),
  lookAlikeIds: evidence(({ world, acme }) => {
    for (const id of ['P1', 'P1 ', 'P1\u200b']) acme.publish({ ttl_seconds: 60 }, id)
    world.pass(2 * MINUTE)
  }),
  withheld: evidence(({ acme, relay }) => {
    acme.place('acme.us', 'US')
    acme.route(acme.hub, 'acme.us')
    for (const _ of range(4)) relay()
  }),
  parkedByTerms: evidence(({ acme, globex }) => {
    for (const _ of range(3)) acme.publish()
    acme.change(({ routes }) => routes.pop())
    acme.push(globex)
  }),
  manyPeers: evidence(({ world, acme, relay }) => {
    const peers = range(30).map((index) => `acme.subsidiary-with-a-rather-long-name-${index}.settlement-hub`)
    for (const [index, peer] of peers.entries()) {
      acme.place(peer, ['DE', 'US', 'GB', 'NL', 'KP'][index % 5])
      acme.route(acme.hub, peer)
    }
    for (const residency of ['EU', 'any', 'any']) relay({ residency })
    for (const peer of peers.slice(3)) acme.deliver(peer)
    acme.erases = false
    world.pass(DAY)
  }),
  witnessed: evidence(({ world, acme, globex, relay }) => {
    const [initech, umbrella] = [world.gateway('initech-international', 'DE'), world.gateway('umbrella', 'DE')]
    relay()
    for (const partner of [globex, initech, umbrella]) partner.witness(acme)
    acme.witness(globex)
    umbrella.revoke()
  }),
  /** Four ledgers are not given, and what went to those gateways still waits. */
  manyDoubts: evidence(({ acme }) => {
    for (const index of range(4)) {
      acme.place(`partner-${index}.gateway`, 'DE', true)
      acme.route(acme.hub, `partner-${index}.gateway`)
    }
    acme.publish({ residency: 'any' })
  }),
  sentAbroad() {
    const [parties, ...files] = twoHops()
    const desk = party('acme.desk', 'DE')
    const envelope = unsigned('', { meta: { message_id: '<img src=x>' } })
    return [[...parties, desk], ...files, [stamped(envelope, desk, { id: 'initech.gateway', location: 'US' })]]
  },
}
