// Erasures on request, in ledgers that are honest and in ones that break each rule.
import { expect, test } from 'vitest'
import { isoTime } from '../../src/base/time.js'
import { signStatement } from '../../src/evidence/statement.js'
import { audit, auditWith, rewritten } from '../support/audit.js'
import { HOUR, MINUTE, SECOND, twoOrganisations } from './model.js'

const NOBODY = { confirmed: [], pending: [], unable: [] }

/** An envelope that has reached globex, and the steps of its erasure. */
function relayed() {
  const cast = twoOrganisations()
  const { world, acme, globex, parties } = cast
  const digest = acme.publish()
  acme.push(globex)
  world.pass(SECOND)
  const requestBy = ({ signer, now }, change) =>
    signStatement(
      'erasure',
      { digest, message_id: 'm-1', topic: 'trades.executed', to: globex.id, ...change },
      signer,
      now,
    )
  const ask = (gateway, fields) => gateway.write('erasure-asked', { digest, by: gateway.id, passed_to: [], ...fields })
  const erase = (gateway) => {
    const undelivered = gateway.waitingFor(digest).map(({ to }) => to)
    gateway.held.get(digest).erased = true
    gateway.write('erased', { envelopes: [{ digest, reason: 'request', undelivered }] })
  }
  const atAcme = (fields) => {
    ask(acme, { passed_to: [globex.id], ...fields })
    erase(acme)
  }
  const atGlobex = (fields) => {
    ask(globex, { by: acme.id, request: requestBy(acme), ...fields })
    erase(globex)
  }
  const confirm = (body, change, signer = globex.signer) => {
    const own = { digest, erased_at: isoTime(globex.now), onward: NOBODY, ...body }
    const confirmation = { ...signStatement('confirmation', own, signer, globex.now), ...change }
    acme.write('erasure-confirmed', { from: globex.id, confirmation })
  }
  const all = () => [atAcme(), atGlobex(), confirm()]
  const check = (options) => auditWith(options, parties, ...world.exports())
  return { ...cast, digest, requestBy, ask, erase, atAcme, atGlobex, confirm, all, check }
}

test('a confirmed erasure is three yeses, and what it cancelled is no loss', async () => {
  const { all, check } = relayed()
  all()
  const result = await check()
  expect(result).toMatchObject({
    answers: ['yes', 'yes', 'yes'],
    notices: [],
    outcomes: { confirmed: 1, cancelled: 1 },
  })
  expect(result.report()).toContain('Of 1 erasure on request: 1 carried out by every gateway.')
  expect(result.report()).toContain('Not counted: 1 message erased on request')
})

test.each([
  ['no answer yet', 'erasure-pending', (c) => c.atAcme()],
  ['a partner that was not asked', 'erasure-pending', (c) => c.atAcme({ passed_to: [] })],
  [
    'a gateway that is only told',
    'erasure-pending',
    (c) => [c.atAcme(), c.acme.write('erasure-told', { digest: c.digest, to: c.globex.id })],
  ],
  [
    'a partner that cannot confirm',
    'erasure-unable',
    (c) => [
      c.atAcme(),
      c.acme.write('erasure-unconfirmed', { digest: c.digest, to: c.globex.id, code: 'erasure-unsupported' }),
    ],
  ],
])('%s is no yes, in a later period too', async (_, notice, story) => {
  const cast = relayed()
  story(cast)
  cast.world.pass(2 * HOUR)
  for (const options of [{}, { since: cast.world.now - MINUTE }]) {
    const { status, answers, notices, report } = await cast.check(options)
    expect([status, answers[2]]).toEqual(['passed', 'not-shown'])
    expect(notices).toContain(notice)
    expect(report()).toContain('Erasures on request that are not complete')
  }
})

test.each([
  [MINUTE, 'yes'],
  [MINUTE + 1, 'no'],
])('content that goes %i ms after the request is a %s', async (delay, answer) => {
  const { world, acme, globex, ask, erase, atGlobex, confirm, check } = relayed()
  ask(acme, { passed_to: [globex.id] })
  atGlobex()
  confirm()
  expect((await check()).answers[2]).toBe('not-shown')
  world.pass(delay - SECOND)
  erase(acme)
  expect((await check()).answers[2]).toBe(answer)
})

test.each([
  [
    'an altered request',
    'erasure-invalid',
    'not-shown',
    (c) => [c.atAcme(), c.atGlobex({ request: { ...c.requestBy(c.acme), topic: 'x' } })],
  ],
  [
    'a request to another gateway',
    'erasure-invalid',
    'not-shown',
    (c) => [c.atAcme(), c.atGlobex({ request: c.requestBy(c.acme, { to: 'x.gateway' }) })],
  ],
  [
    'a request for another envelope',
    'erasure-invalid',
    'not-shown',
    (c) => [c.atAcme(), c.atGlobex({ request: c.requestBy(c.acme, { digest: 'a'.repeat(64) }) })],
  ],
  [
    "a partner's unsigned request",
    'erasure-unauthorised',
    'not-shown',
    (c) => [c.atAcme(), c.atGlobex({ request: undefined })],
  ],
  [
    'a request by a later holder',
    'erasure-unauthorised',
    'not-shown',
    (c) => [
      c.ask(c.globex),
      c.erase(c.globex),
      c.atAcme({ by: c.globex.id, request: c.requestBy(c.globex, { to: c.acme.id }) }),
    ],
  ],
  ['an erasure that nobody asked for', 'erasure-unrecorded', 'not-shown', (c) => c.erase(c.globex)],
  ['an asker that keeps its own copy', 'erasure-unrecorded', 'not-shown', (c) => c.atGlobex()],
  [
    'an altered confirmation',
    'confirmation-invalid',
    'not-shown',
    (c) => [c.atAcme(), c.atGlobex(), c.confirm({}, { erased_at: isoTime(0) })],
  ],
  ['a confirmation of what was kept', 'confirmation-contradicted', 'no', (c) => [c.atAcme(), c.confirm()]],
  [
    'a backdated confirmation',
    'confirmation-contradicted',
    'no',
    (c) => [c.atAcme(), c.atGlobex(), c.confirm({ erased_at: isoTime(c.world.now - 1) })],
  ],
  [
    'a re-drive afterwards',
    'released-after-erasure',
    'no',
    (c) => [c.all(), c.acme.write('redriven', { to: c.globex.id, digests: [c.digest] })],
  ],
  [
    'a confirmation by a revoked key',
    'key-revoked',
    'not-shown',
    (c) => {
      const stolen = c.globex.signer
      c.globex.revoke()
      c.atAcme()
      c.atGlobex()
      c.confirm({}, {}, stolen)
    },
  ],
])('%s fails as %s', async (_, fault, erased, story) => {
  const cast = relayed()
  story(cast)
  const { faults, answers } = await cast.check()
  expect([faults, answers[2]]).toEqual([[fault], erased])
})

test('a release after the erasure fails', async () => {
  const { world, globex, parties, all } = relayed()
  all()
  const [a, b] = world.exports()
  const again = rewritten(b, globex.signer, (entries) => [
    ...entries,
    { ...entries.find(({ type }) => type === 'admitted'), repeat: true, at: entries.at(-1).at },
  ])
  const { faults, answers } = await audit(parties, a, again)
  expect([faults.includes('released-after-erasure'), answers[2]]).toEqual([true, 'no'])
})

test('a confirmation that is dated beyond its own export is no yes', async () => {
  const { world, atAcme, confirm, check } = relayed()
  atAcme()
  confirm({ erased_at: isoTime(world.now + HOUR) })
  expect((await check()).answers[2]).toBe('not-shown')
})

test('a later revocation undoes nothing', async () => {
  const { acme, globex, all, check } = relayed()
  all()
  acme.revoke()
  globex.revoke()
  expect(await check()).toMatchObject({ faults: [], answers: ['yes', 'yes', 'yes'] })
})

test("a stranger's request that overtook the envelope binds nobody", async () => {
  const { world, acme, globex, parties, ask, requestBy } = relayed()
  const stranger = world.gateway('stranger', 'DE')
  const digest = acme.publish()
  ask(globex, { digest, by: stranger.id, request: requestBy(stranger, { digest }) })
  acme.push(globex)
  globex.deliver(globex.hub)
  world.pass(2 * MINUTE)
  const result = await audit(parties, ...world.exports().slice(0, 2))
  expect(result).toMatchObject({ faults: [], answers: ['yes', 'yes', 'yes'] })
})

test('exports that begin after the admission do not show who had it', async () => {
  const { world, parties, all } = relayed()
  const since = world.now
  all()
  world.pass(SECOND)
  const { faults, answers } = await audit(parties, ...parties.map((each) => each.export({ since })))
  expect([faults, answers.slice(1)]).toEqual([[], ['yes', 'not-shown']])
})

test('a request does not excuse what had already expired', async () => {
  const { world, globex, ask, erase, check } = relayed()
  globex.erases = false
  world.pass(HOUR)
  ask(globex)
  erase(globex)
  expect((await check()).answers[1]).toBe('no')
})

test.each([
  ['pending', 'erasure-pending'],
  ['confirmed', 'erasure-pending'],
  ['unable', 'erasure-unable'],
])('a gateway further on that a partner calls %s, without its signature, is %s', async (state, notice) => {
  const { world, parties, atAcme, confirm } = relayed()
  atAcme()
  confirm({ onward: { ...NOBODY, [state]: ['initech.gateway'] } })
  expect((await audit(parties, world.exports()[0])).notices).toEqual([notice])
})

test('a hub that has not been told is noted, and changes no answer', async () => {
  const { globex, digest, all, check } = relayed()
  globex.deliver(globex.hub)
  all()
  expect(await check()).toMatchObject({ answers: ['yes', 'yes', 'yes'], notices: ['erasure-untold'] })
  expect((await check()).open).toEqual([
    `Ask the operator of ${globex.hub} to connect it, so that it is told of 1 erasure.`,
  ])
  globex.write('erasure-told', { digest, to: globex.hub })
  expect((await check()).notices).toEqual([])
})
