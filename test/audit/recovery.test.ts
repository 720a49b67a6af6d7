// Where erasures, restores and shared digests meet. The ledgers are honest, so the audit must blame nobody.
import { describe, expect, test } from 'vitest'
import { isoTime } from '../../src/base/time.js'
import { writeNote } from '../../src/evidence/note.js'
import { signStatement } from '../../src/evidence/statement.js'
import { audit, auditWith, rewritten } from '../support/audit.js'
import { dice, range } from '../support/environment.js'
import { DAY, HOUR, MINUTE, SECOND, sentThroughThree, twoOrganisations } from './model.js'

const YES = ['yes', 'yes', 'yes']
const NOT_SHOWN = Array(3).fill('not-shown')

function erase(gateway, digest, fields) {
  gateway.write('erasure-asked', { digest, by: gateway.id, passed_to: [], ...fields })
  if (!gateway.held.has(digest)) return
  gateway.held.get(digest).erased = true
  const undelivered = gateway.waitingFor(digest).map(({ to }) => to)
  gateway.write('erased', { envelopes: [{ digest, origin: fields?.origin, reason: 'request', undelivered }] })
}

/** `to` erases at the request of `from`, and confirms. Returns the members of its `erasure-asked`. */
function passOn(from, to, digest) {
  const body = { digest, message_id: 'm-1', topic: 'trades.executed', to: to.id }
  const asked = { by: from.id, request: signStatement('erasure', body, from.signer, from.now) }
  erase(to, digest, asked)
  const confirmed = { digest, erased_at: isoTime(to.now), onward: { confirmed: [], pending: [], unable: [] } }
  const confirmation = signStatement('confirmation', confirmed, to.signer, to.now)
  from.write('erasure-confirmed', { from: to.id, confirmation })
  return asked
}

/** An envelope that globex has taken, and not yet delivered. */
function atGlobex(policy = { ttl_seconds: 86_400 }) {
  const cast = twoOrganisations()
  const digest = cast.acme.publish(policy)
  cast.acme.push(cast.globex)
  cast.world.pass(SECOND)
  return { ...cast, digest }
}

describe("an erasure that the origin's side did not ask for", () => {
  test('is a loss, and names who cancelled it and who still holds it', async () => {
    const { world, globex, digest, parties } = atGlobex()
    erase(globex, digest)
    const [ours, theirs] = world.exports()
    for (const files of [[ours, theirs], [theirs]]) {
      const { status, answers, texts } = await audit(parties, ...files)
      expect([status, answers[1]]).toEqual(['passed', 'no'])
      expect(texts[1]).toMatch(/: 1 cancelled by an erasure that globex\.gateway asked for/)
      expect(texts[2]).toMatch(/^But acme\.gateway was not asked to erase, and may still hold/)
      expect(texts[2]).not.toContain('every gateway')
    }
  })

  test('is a loss further down the chain too, which only the ledger in between can show', async () => {
    const { world, globex, initech, parties, digest } = sentThroughThree()
    globex.deliver(globex.hub)
    erase(globex, digest, { passed_to: [initech.id] })
    passOn(globex, initech, digest)
    const ledgers = world.exports()
    expect((await audit(parties, ...ledgers)).texts[1]).toMatch(
      /: 1 cancelled by an erasure that globex\.gateway asked for/,
    )
    expect((await audit(parties, ledgers[2])).answers[1]).toBe('not-shown')
  })

  test.each([
    ['acme.hub', 'no'],
    [undefined, 'not-shown'],
  ])('is no yes in exports that begin after the admission, with the origin %s', async (origin, arrived) => {
    const { world, globex, digest, parties } = atGlobex()
    const since = world.now
    erase(globex, digest, { origin })
    world.pass(SECOND)
    expect((await audit(parties, ...parties.map((each) => each.export({ since })))).answers[1]).toBe(arrived)
  })
})

describe('a restore', () => {
  function confirmedAfterBackup() {
    const { world, acme, globex, digest, parties } = atGlobex()
    const backup = globex.backup()
    world.pass(SECOND)
    erase(acme, digest, { passed_to: [globex.id] })
    const asked = passOn(acme, globex, digest)
    world.pass(SECOND)
    return { world, acme, globex, digest, parties, backup, asked }
  }

  function erasedSinceBackup(delay, again) {
    const { world, globex, digest, parties, backup, asked } = confirmedAfterBackup()
    const earlier = globex.export()
    world.pass(HOUR)
    globex.restore(backup)
    world.pass(delay)
    if (again) erase(globex, digest, { ...asked, again })
    return { parties, earlier, both: world.exports() }
  }

  test('that erases again at once has honoured the erasure', async () => {
    const { parties, earlier, both } = erasedSinceBackup(0, true)
    expect(await audit(parties, ...both, earlier)).toMatchObject({ status: 'passed', answers: YES })
    expect(await audit(parties, ...both)).toMatchObject({ faults: [], answers: NOT_SHOWN })
  })

  test.each([
    ['relearns an erasure later is in doubt', true, 'not-shown'],
    ['keeps what was erased is a no', false, 'no'],
  ])('that %s, and no forgery', async (_, again, erased) => {
    const { parties, earlier, both } = erasedSinceBackup(HOUR, again)
    const { faults, answers } = await audit(parties, ...both, earlier)
    expect([faults, answers[2]]).toEqual([[], erased])
  })

  test('that lies before an export begins does not make an earlier confirmation false', async () => {
    const { world, acme, globex, digest, parties, backup, asked } = confirmedAfterBackup()
    globex.restore(backup)
    world.pass(SECOND)
    const since = world.now
    world.pass(SECOND)
    erase(globex, digest, { ...asked, again: true })
    const { faults, answers } = await audit(parties, acme.export(), globex.export({ since }))
    expect([faults, answers[2]]).toEqual([[], 'not-shown'])
  })

  test('that brings back expired content is not late, if it erases that at once', async () => {
    const { world, globex, parties } = atGlobex({ ttl_seconds: 600 })
    globex.deliver(globex.hub)
    const backup = globex.backup()
    world.pass(HOUR)
    const earlier = globex.export()
    world.pass(HOUR)
    globex.restore(backup)
    const both = world.exports()
    expect((await audit(parties, ...both)).answers[2]).toBe('not-shown')
    expect((await audit(parties, ...both, earlier)).answers).toEqual(YES)
  })

  test('that loses nothing is clean, unless an export shows that there was more', async () => {
    const { world, globex, relay, parties } = twoOrganisations()
    relay()
    const backup = globex.backup()
    globex.place('globex.desk', 'FR')
    const longer = globex.export()
    globex.putBack(backup)
    world.pass(MINUTE)
    globex.restore(backup)
    relay()
    const both = world.exports()
    expect(await audit(parties, ...both)).toMatchObject({ status: 'passed', answers: YES })
    expect(await audit(parties, ...both, longer)).toMatchObject({ faults: [], answers: NOT_SHOWN })
  })

  test('lets a gateway erase at its partner what it has forgotten', async () => {
    const { world, acme, globex, relay, parties } = twoOrganisations()
    const backup = acme.backup()
    const digest = relay()
    const earlier = acme.export()
    world.pass(HOUR / 2)
    acme.restore(backup)
    erase(acme, digest, { by: acme.hub, forgotten: true, passed_to: [globex.id] })
    expect((await audit(parties, ...world.exports(), earlier)).notices).toContain('erasure-pending')
    passOn(acme, globex, digest)
    expect(await audit(parties, ...world.exports(), earlier)).toMatchObject({ status: 'passed', answers: YES })
  })

  test('does not count the erasure of an envelope that no export shows', async () => {
    const { world, acme, globex, relay, parties } = twoOrganisations()
    const digest = relay({ ttl_seconds: 86_400 })
    acme.restore(acme.backup())
    acme.write('erasure-asked', { digest, by: 'acme.desk', origin: 'acme.desk', forgotten: true, passed_to: [] })
    expect(globex.held.get(digest).erased).toBeFalsy()
    const { answers, texts } = await audit(parties, ...world.exports())
    expect([answers, texts[2]]).toEqual([YES, expect.not.stringContaining('on request')])
  })

  test('onto an empty store is a gap, and no rewrite of the earlier exports', async () => {
    const { world, acme, globex, relay, parties } = twoOrganisations()
    relay()
    acme.witness(globex)
    const [earlier, until] = [globex.export(), world.now]
    world.pass(HOUR)
    Object.assign(globex, { entries: [], ends: [], held: new Map(), queue: [] })
    globex.write('restored', { backup_at: isoTime(0), kept_through: 0 })
    globex.change(() => undefined)
    world.pass(HOUR)
    const since = world.now
    relay()
    acme.witness(globex)
    const [ours, theirs] = world.exports()
    for (const files of [
      [theirs],
      [theirs, earlier],
      [earlier],
      [globex.export({ since })],
      [globex.export({ since }), earlier],
    ]) {
      const { findings, answers } = await audit(parties, ours, ...files)
      expect([findings.flatMap(({ fault }) => fault ?? []), answers]).toEqual([[], NOT_SHOWN])
    }
    expect((await audit(parties, ours, globex.export({ until }))).shortfalls).toContain('ledger-gap')
  })

  test('that is recorded late is never a rewrite, and never a yes', async () => {
    for (const seed of range(20, 1)) {
      const { below, pick } = dice(seed)
      const { world, acme, globex, relay, parties } = twoOrganisations()
      const [victim, partner] = pick([
        [acme, globex],
        [globex, acme],
      ])
      const play = () => {
        for (const _ of range(1 + below(4))) relay({ ttl_seconds: 86_400 })
        world.pass(pick([SECOND, HOUR]))
      }
      play()
      const backup = victim.backup()
      play()
      const [checkpoint, earlier] = [writeNote(partner.witness(victim)), victim.export()]
      world.pass(SECOND)
      victim.putBack(backup)
      play()
      const [between, note] = [victim.export(), writeNote(victim.checkpoint())]
      world.pass(SECOND)
      victim.write('restored', { backup_at: isoTime(pick([0, backup.at])), kept_through: victim.last.seq, checkpoint })
      play()
      partner.witness(victim)
      const both = world.exports()
      for (const more of [[], [earlier], [between, note], [earlier, between, note, checkpoint]]) {
        const { faults, shortfalls, answers } = await audit(parties, ...both, ...more)
        expect([seed, more.length, faults, shortfalls]).toEqual([seed, more.length, [], ['restored']])
        expect(answers).not.toContain('yes')
      }
      const carrying = rewritten(between, victim.signer, (_, opening) => {
        Object.assign(opening, { version: 3, restored_later: victim.entries.filter(({ type }) => type === 'restored') })
      })
      expect(await audit(parties, carrying, checkpoint)).toMatchObject({ faults: [], shortfalls: ['restored'] })
    }
  })
})

test('a request that names a gateway outside the chain binds nobody', async () => {
  const { world, acme, globex, parties } = twoOrganisations()
  const digest = acme.publish()
  const body = { digest, message_id: 'm-1', topic: 'trades.executed', to: globex.id, through: ['other.gateway'] }
  erase(globex, digest, { by: acme.id, request: signStatement('erasure', body, acme.signer, acme.now) })
  acme.push(globex)
  globex.deliver(globex.hub)
  world.pass(2 * MINUTE)
  expect((await audit(parties, world.exports()[1])).notices).toEqual([])
})

test('a new ledger whose clock is ahead is no gap', async () => {
  const { world, parties } = twoOrganisations()
  world.gateway('initech', 'NL', { skew: MINUTE })
  expect((await audit(parties, ...world.exports())).shortfalls).toEqual([])
})

test.each([
  [true, 'yes'],
  [undefined, 'no'],
])('what was carried in with call %s and then expires is a %s', async (call, arrived) => {
  const { world, acme, globex, parties } = twoOrganisations()
  const digest = acme.publish({ ttl_seconds: 60 })
  const since = world.now + SECOND
  world.pass(HOUR)
  const ours = rewritten(acme.export({ since }), acme.signer, (_, opening) => {
    const [deliveries, unlisted] = [[{ digest, to: [globex.id], call }], { deliveries: 0, erasures: 0 }]
    Object.assign(opening, { version: 3, open: { deliveries, erasures: [], unlisted, overdue: 0 } })
  })
  expect((await audit(parties, ours, globex.export({ since }))).answers[1]).toBe(arrived)
})

describe('two envelopes with one digest', () => {
  /** globex.hub posts back what it received, as its own, for globex.desk. */
  function reposted() {
    const cast = atGlobex()
    const { globex, digest } = cast
    globex.place('globex.desk', 'FR')
    globex.route(globex.hub, 'globex.desk')
    const [original] = globex.queue
    Object.assign(globex, { held: new Map(), queue: [] })
    globex.admit(globex.vouch(original.envelope), globex.hub)
    const deliverOriginal = () => globex.write('delivered', { to: globex.hub, via: 'socket', digests: [digest] })
    return { ...cast, deliverOriginal }
  }

  test.each([
    ['globex.hub', YES],
    [undefined, ['yes', 'not-shown', 'not-shown']],
  ])("are told apart by an erasure's origin, %s", async (origin, answers) => {
    const { world, globex, digest, parties, deliverOriginal } = reposted()
    erase(globex, digest, { by: globex.hub, origin })
    world.pass(HOUR)
    globex.write('redriven', { to: globex.hub, digests: [digest] })
    deliverOriginal()
    expect(await audit(parties, ...world.exports())).toMatchObject({ faults: [], answers })
  })

  test('are each due for erasure', async () => {
    const { world, globex, digest, parties, deliverOriginal } = reposted()
    deliverOriginal()
    erase(globex, digest, { by: globex.hub, origin: globex.hub })
    world.pass(2 * DAY)
    expect((await audit(parties, ...world.exports())).answers[2]).toBe('no')
  })
})

test('a ledger that its witness refuses gets no yes, from either export', async () => {
  const { world, acme, globex, relay, parties } = twoOrganisations()
  const shown = writeNote(acme.checkpoint())
  relay()
  const held = writeNote(globex.witness(acme))
  world.pass(SECOND)
  const [ours, theirs] = world.exports()
  const refused = rewritten(ours, acme.signer, (_, opening) => {
    Object.assign(opening, { version: 3, refused_by: [globex.id] })
  })
  expect(await audit(parties, refused, theirs)).toMatchObject({ status: 'passed', answers: NOT_SHOWN })
  globex.write('diverged', { peer: acme.id, finding: 'went-back', held, shown })
  expect(await audit(parties, ...world.exports())).toMatchObject({ status: 'passed', answers: NOT_SHOWN })
  globex.witness(acme)
  expect((await audit(parties, ...world.exports())).answers).toEqual(YES)
})

test.each([{ topic: ['trade.>'] }, { residency: 'US' }])('%j matches nothing, and gets no yes', async (selection) => {
  const { world, relay, parties } = twoOrganisations()
  relay()
  expect(await auditWith(selection, parties, ...world.exports())).toMatchObject({
    status: 'passed',
    answers: NOT_SHOWN,
  })
})
