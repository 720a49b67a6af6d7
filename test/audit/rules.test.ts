import { describe, expect, test } from 'vitest'
import { isoTime } from '../../src/base/time.js'
import { Trust } from '../../src/chain/trust.js'
import { openMyelin } from '../../src/envelope/myelin/signing.js'
import { hashOfEntry, trailTexts } from '../../src/evidence/entry.js'
import { signStatement } from '../../src/evidence/statement.js'
import { audit, auditWith, rewritten } from '../support/audit.js'
import { myelin, party, stamped, unsigned } from '../support/parties.js'
import { DAY, HOUR, MINUTE, SECOND, START, sentThroughThree, twoOrganisations, World } from './model.js'

const YES = ['yes', 'yes', 'yes']
const NOT_SHOWN = ['not-shown', 'not-shown', 'not-shown']
const without = (test) => (entries) => entries.filter((entry) => !test(entry))
const mentioning = (digest) => (entry) => JSON.stringify(entry).includes(digest)
const firstFault = ({ findings }) => findings.find(({ fault }) => fault).fault.message

/** globex moves to the US, and acme sends it an EU envelope without having heard. */
function sentAbroad({ after = SECOND, answered = false } = {}) {
  const cast = twoOrganisations()
  const { world, acme, globex } = cast
  globex.rotate('US')
  if (answered) acme.known.set(globex.signer.keyId, false)
  world.pass(after)
  acme.publish()
  acme.push(globex)
  return cast
}

describe('places', () => {
  test('a gateway held what it refused, in the place of its key, and the sender is named', async () => {
    const { world, parties } = sentAbroad()
    const result = await audit(parties, world.exports()[1])
    expect([result.answers[0], firstFault(result)]).toEqual([
      'no',
      'acme.gateway sent it to globex.gateway, which had it in US, outside the residency EU.',
    ])
  })

  test("a refusal that names no envelope is matched with the sender's release", async () => {
    const { world, acme, globex, parties } = twoOrganisations()
    globex.rotate('US')
    acme.rotate()
    acme.publish()
    acme.push(globex)
    const ledgers = world.exports()
    expect(ledgers[1].at(-2)).toMatchObject({ type: 'refused', code: 'unknown-key' })
    expect((await audit(parties, ledgers[1])).answers[0]).toBe('not-shown')
    expect(await audit(parties, ...ledgers)).toMatchObject({
      faults: ['residency-violation'],
      rows: [{ to_location: 'US' }, {}],
    })
  })

  test('a refusing receipt that was signed abroad is a no, whatever its issuer drops', async () => {
    const { world, globex, parties } = sentAbroad({ answered: true })
    const [a, b] = world.exports()
    for (const files of [
      [a],
      [
        a,
        rewritten(
          b,
          globex.signer,
          without(({ type }) => type === 'refused'),
        ),
      ],
    ])
      expect((await audit(parties, ...files)).answers[0]).toBe('no')
  })

  test.each([
    [SECOND, { status: 'incomplete', shortfalls: ['place-unproven'] }],
    [HOUR, { status: 'failed', faults: ['residency-violation'] }],
  ])("a refusal that is dated back %i ms, into the old key's place, gets no yes", async (after, expected) => {
    const { world, globex, parties } = sentAbroad({ after })
    const at = isoTime(Date.parse(globex.signer.key.not_before) - 1)
    const backdated = rewritten(
      world.exports()[1],
      globex.signer,
      (entries) => void Object.assign(entries.at(-1), { at }),
    )
    expect(await audit(parties, backdated)).toMatchObject(expected)
  })

  test.each([
    ['while its old key lasts', SECOND, 'passed'],
    ['later', 10 * MINUTE, 'incomplete'],
  ])('a partner that has moved abroad gets no yes by dropping its refusal, %s', async (_, after, status) => {
    const { world, globex, parties } = sentAbroad({ after })
    const [a, b] = world.exports()
    const silent = rewritten(
      b,
      globex.signer,
      without(({ type }) => type === 'refused'),
    )
    expect(await audit(parties, a, silent)).toMatchObject({ status, answers: ['not-shown', 'not-shown', 'yes'] })
    // Nor by an export that ends before the release.
    const short = globex.export({ until: Date.parse(a.at(-2).at) })
    for (const files of [[a], [a, short]])
      expect((await audit(parties, ...files)).shortfalls).toEqual(['place-unproven'])
  })

  test('a release to a partner that has moved abroad stayed inside if both ledgers say that it never went', async () => {
    const { world, acme, globex, parties } = twoOrganisations()
    globex.rotate('US')
    acme.publish()
    acme.learn(globex)
    acme.push(globex)
    expect((await audit(parties, ...world.exports())).answers[0]).toBe('yes')
  })

  test('the answer itself names who sent it abroad, and to which place', async () => {
    const { world, acme, parties } = sentAbroad()
    const initech = party('initech.gateway', 'US')
    acme.place(initech.id, 'FR', true)
    acme.route(acme.hub, initech.id)
    acme.publish()
    expect((await audit([...parties, initech], ...world.exports())).report()).toContain(
      '2 messages left the allowed countries: from acme.gateway to globex.gateway in United States; from acme.gateway to initech.gateway in United States.',
    )
  })

  test('a saved envelope fails if its recipient had left the residency by then', async () => {
    const { world, acme, globex, parties } = twoOrganisations()
    const saved = () => [acme.queue.at(-1).envelope]
    acme.publish()
    const before = saved()
    world.pass(SECOND)
    globex.rotate('US')
    world.pass(HOUR)
    acme.publish()
    expect([(await audit(parties, before)).faults, (await audit(parties, saved())).faults]).toEqual([
      [],
      ['residency-violation'],
    ])
  })

  test('a late partner is noted, and a place that a card has never had fails', async () => {
    const { world, acme, globex, relay, parties } = twoOrganisations()
    globex.rotate('NL')
    acme.known.set(globex.signer.keyId, false)
    relay()
    expect(await audit(parties, ...world.exports())).toMatchObject({
      answers: YES,
      notices: ['location-stale'],
      rows: [{ to_location: 'NL' }, {}],
    })
    acme.place(globex.id, 'ES')
    expect((await audit(parties, acme.export())).faults).toEqual(['location-mismatch'])
  })

  test('a saved envelope that places its recipient falsely fails', async () => {
    const [hub, far] = [party('acme.hub', 'DE'), party('initech.gateway', 'US')]
    const envelope = stamped(unsigned(), hub, { id: far.id, location: 'FR' })
    expect([(await audit([hub], [envelope])).faults, (await audit([hub, far], [envelope])).faults]).toEqual([
      [],
      ['residency-violation'],
    ])
  })

  test('a hub that received in the US, moved and read again has a row in each place', async () => {
    const { world, acme, globex, relay, parties } = twoOrganisations()
    globex.place(globex.hub, 'US')
    relay({ residency: 'any' })
    globex.place(globex.hub, 'DE')
    globex.feed(globex.hub, ['delivered'])
    const { rows, answers } = await audit(parties, ...world.exports())
    expect([
      answers,
      rows.filter(({ gateway }) => gateway !== acme.id).map((row) => `${row.to_location} ${row.outcome}`),
    ]).toEqual([YES, ['US delivered', 'DE restamped']])
  })

  test('a delivery after the terms have moved a hub abroad is not shown to be inside', async () => {
    const { world, acme, globex, parties } = twoOrganisations()
    acme.publish()
    acme.push(globex)
    globex.place(globex.hub, 'US')
    globex.settle(globex.queue[0], 'delivered', { via: 'socket' })
    expect((await audit(parties, ...world.exports())).shortfalls).toEqual(['place-unproven'])
  })

  test('a gateway that moves abroad with content in its store gets no yes, and does not fail', async () => {
    for (const [wait, stayed] of [
      [SECOND, 'not-shown'],
      [2 * HOUR, 'yes'],
    ]) {
      const { world, globex, relay, parties } = twoOrganisations()
      relay()
      world.pass(wait)
      globex.rotate('US')
      expect(await audit(parties, ...world.exports())).toMatchObject({
        status: 'passed',
        answers: [stayed, 'yes', 'yes'],
      })
    }
  })

  test.each([
    ['storage-only', 'EU', 'incomplete', 'not-shown'],
    ['storage-only', 'any', 'passed', 'yes'],
    ['regional-services', 'EU', 'passed', 'yes'],
  ])('through a Worker with %s, residency %s is %s', async (edge, residency, status, stayed) => {
    const { world, relay, parties } = twoOrganisations({ globex: { edge } })
    relay({ residency })
    expect(await audit(parties, ...world.exports())).toMatchObject({ status, answers: [stayed, 'yes', 'yes'] })
  })

  test('content that such a Worker refused without a name has passed its front too', async () => {
    const { world, acme, globex, parties } = twoOrganisations({ globex: { edge: 'storage-only' } })
    acme.rotate()
    acme.publish()
    acme.push(globex)
    expect((await audit(parties, ...world.exports())).shortfalls).toEqual(['edge-unconfined'])
  })

  test('no selection hides a no', async () => {
    const { world, parties } = sentAbroad()
    const ledgers = world.exports()
    for (const selection of [{ topic: ['other'] }, { residency: 'US' }, { until: world.now - HOUR / 2 }])
      expect((await auditWith(selection, parties, ...ledgers)).answers[0]).toBe('no')
  })
})

describe('joining exports', () => {
  function threePeriods() {
    const cast = twoOrganisations()
    const cuts = [0, 1, 2].map(() => {
      cast.relay()
      return cast.world.now
    })
    const periods = [{ until: cuts[0] }, { since: cuts[0], until: cuts[1] }, { since: cuts[1] }]
    return { ...cast, cuts, whole: cast.world.exports(), parts: periods.map((period) => cast.globex.export(period)) }
  }

  test('parts join in any order, and what is given twice counts once', async () => {
    const { parties, whole, parts } = threePeriods()
    for (const files of [parts.toReversed(), [whole[1], ...parts, whole[1], whole[0]]])
      expect(await audit(parties, whole[0], ...files)).toMatchObject({
        answers: YES,
        outcomes: { confirmed: 3, delivered: 3 },
      })
  })

  test('a gap falls short, and fails if the periods hide it', async () => {
    const { globex, parties, cuts, parts } = threePeriods()
    expect(await audit(parties, parts[0], parts[2])).toMatchObject({ status: 'incomplete', answers: NOT_SHOWN })
    const early = rewritten(
      parts[2],
      globex.signer,
      (_, opening) => void Object.assign(opening, { since: isoTime(cuts[0]) }),
    )
    const late = rewritten(
      parts[0],
      globex.signer,
      (_, opening) => void Object.assign(opening, { until: isoTime(cuts[1]) }),
    )
    for (const files of [
      [parts[0], early],
      [late, parts[2]],
    ])
      expect((await audit(parties, ...files)).faults).toEqual(['entries-missing'])
  })

  test('an asked period must be covered to the millisecond, and ledgers must share some time', async () => {
    const { acme, parties, cuts, parts } = threePeriods()
    const statusFor = async (since, until) => (await auditWith({ since, until }, parties, parts[1])).status
    expect([
      await statusFor(cuts[0], cuts[1]),
      await statusFor(cuts[0] - 1, cuts[1]),
      await statusFor(cuts[0], cuts[1] + 1),
    ]).toEqual(['passed', 'incomplete', 'incomplete'])
    expect((await audit(parties, acme.export({ until: cuts[0] }), parts[2])).status).toBe('incomplete')
  })

  test("a forged prev does not stand in for a receipt's ledger head", async () => {
    const { globex, parties, whole, parts } = threePeriods()
    const prev = whole[0].findLast(({ receipt }) => receipt).receipt.ledger_head
    const forged = rewritten(parts[2], globex.signer, (_, opening) => void Object.assign(opening, { prev }))
    expect((await audit(parties, whole[0], forged)).faults).toEqual(['ledger-rewritten'])
  })

  test("an opening's terms must be those on the chain", async () => {
    const { globex, parties, parts } = threePeriods()
    const forged = rewritten(parts[1], globex.signer, (_, { terms }) => {
      terms.terms.retention_seconds *= 2
      terms.hash = hashOfEntry(terms)
    })
    expect((await audit(parties, parts[0], forged)).faults).toEqual(['ledger-rewritten'])
  })

  test('entries outside the declared period, or under another date than their receipt, fail', async () => {
    const { globex, parties, cuts, whole, parts } = threePeriods()
    const short = rewritten(
      whole[1],
      globex.signer,
      (_, opening) => void Object.assign(opening, { until: isoTime(cuts[0]) }),
    )
    expect((await audit(parties, short)).faults).toEqual(['entry-misdated'])
    const backdated = rewritten(parts[2], globex.signer, (entries, opening) => {
      for (const entry of entries) entry.at = isoTime(cuts[1] - 2)
      Object.assign(opening, { since: isoTime(cuts[1] - 2), until: isoTime(cuts[1] - 1) })
    })
    expect((await audit(parties, whole[0], backdated)).faults).toEqual(['entry-misdated'])
  })

  test('a gateway that hides a shard is caught by the receipts that it gave', async () => {
    const { globex, parties, whole } = threePeriods()
    const otherShard = rewritten(
      whole[1],
      globex.signer,
      without(({ type }) => type !== 'terms'),
    )
    expect((await audit(parties, whole[0], otherShard)).faults).toEqual(['ledger-rewritten', 'receipt-unadmitted'])
  })

  test('a receipt with a false date or status does not excuse a missing admission', async () => {
    const { world, acme, globex, parties } = twoOrganisations()
    const since = world.now - HOUR / 2
    const digest = acme.publish()
    world.pass(HOUR / 2)
    const { signature } = acme.queue[0].envelope.signed_by[1]
    const outcomeOf = (status, at) => {
      const body = {
        from: acme.id,
        ledger_head: globex.last.hash,
        entries: [{ index: 0, status, digest, last_signature: signature }],
      }
      const receipt = {
        type: 'receipt',
        at: isoTime(since + HOUR / 2),
        receipt: signStatement('receipt', body, globex.signer, at),
      }
      return audit(
        parties,
        rewritten(acme.export(), acme.signer, (entries) => [...entries, receipt]),
        globex.export({ since }),
      )
    }
    expect((await outcomeOf('accepted', world.now + DAY)).shortfalls).toEqual(['receipt-misdated'])
    expect((await outcomeOf('duplicate', since + HOUR / 2)).faults).toEqual(['receipt-unadmitted'])
  })

  test('a head under a revoked key stands with a later export, or with a receipt that names it', async () => {
    const { world, acme, globex, parties } = twoOrganisations()
    const empty = globex.export()
    world.pass(SECOND)
    acme.publish()
    acme.push(globex)
    const [a, b] = world.exports()
    globex.revoke()
    world.pass(SECOND)
    expect((await audit(parties, empty)).shortfalls).toEqual(['head-unvouched'])
    expect((await audit(parties, b, globex.export({ since: world.now - 1 }))).status).toBe('passed')
    expect((await audit(parties, a, b)).shortfalls).toEqual([])
  })

  test('a broken file gives no answers, and makes nobody else look guilty', async () => {
    const { parties, whole } = threePeriods()
    const index = whole[1].findIndex(({ type }) => type === 'admitted')
    for (const [line, change] of [
      [index, { from: 'x' }],
      [0, { until: whole[1][1].at }],
    ]) {
      const { findings, answers, report } = await audit(
        parties,
        whole[0],
        whole[1].with(line, { ...whole[1][line], ...change }),
      )
      expect([answers, findings.filter(({ fault }) => fault)]).toMatchObject([
        NOT_SHOWN,
        [{ file: 'file-1', line: line + 1 }],
      ])
      expect(report()).toContain(`Line ${line + 1} of file-1`)
    }
  })
})

describe('arrival', () => {
  test("a sender's own word does not count for a gateway, even one that its terms call a hub", async () => {
    const { world, acme, globex, parties } = twoOrganisations()
    acme.publish()
    acme.deliver(globex.id)
    const [a, b] = world.exports()
    expect((await audit(parties, a, b)).faults).toEqual(['receipt-missing'])
    const asHub = rewritten(a, acme.signer, (entries) => {
      for (const peer of entries.flatMap(({ terms }) => terms?.peers ?? [])) peer.gateway = false
    })
    expect(await audit(parties, asHub, b)).toMatchObject({ answers: NOT_SHOWN, outcomes: { unconfirmed: 1 } })
    expect((await audit(parties, asHub)).answers).toEqual(NOT_SHOWN)
  })

  test('a hop through a gateway whose ledger was not given is not shown, and no failure', async () => {
    const { world, relay, parties } = twoOrganisations()
    relay()
    for (const ledger of world.exports())
      expect(await audit(parties, ledger)).toMatchObject({ status: 'passed', answers: NOT_SHOWN })
  })

  test('says why it counts fewer envelopes than the first answer', async () => {
    const { world, acme, relay, parties } = twoOrganisations()
    relay()
    acme.publish({ residency: 'DE' })
    expect((await audit(parties, ...world.exports())).report()).toMatch(
      /Of 2 messages, none.*Of 1 message: 1 arrived. Not counted: 1 message that a gateway refused/s,
    )
  })

  test('an admission for nobody is no arrival', async () => {
    const { world, acme, globex, parties } = twoOrganisations()
    acme.publish()
    acme.push(globex, { answered: false })
    const [a, b] = world.exports()
    for (const repeat of [undefined, true]) {
      const swallowed = rewritten(
        b,
        globex.signer,
        (entries) => void Object.assign(entries.at(-1), { releases: [], repeat }),
      )
      expect((await audit(parties, a, swallowed)).answers[1]).toBe('not-shown')
    }
  })

  test('what was released before an export begins is neither called arrived nor lost without evidence', async () => {
    const { world, acme, globex, relay, parties } = twoOrganisations()
    relay({ residency: 'any' })
    globex.change(({ routes }) => routes.pop())
    acme.publish()
    acme.push(globex)
    world.pass(SECOND)
    const since = world.now
    acme.redrive(globex.id)
    globex.place(globex.hub, 'NL')
    globex.route(acme.id, globex.hub)
    globex.feed(globex.hub, ['delivered'])
    const noticesOf = async (gateway) => (await audit(parties, gateway.export({ since }))).notices
    expect(await noticesOf(acme)).toEqual(['pending'])
    world.pass(2 * HOUR)
    expect([await noticesOf(acme), await noticesOf(globex)]).toEqual([['expired-earlier'], ['pending']])
  })

  test("one party's entries do not change the other's rows", async () => {
    const { world, acme, globex, relay, parties } = twoOrganisations()
    relay()
    const digest = acme.publish({ ttl_seconds: 60 })
    world.pass(2 * MINUTE)
    const [a, b] = world.exports()
    const meddling = rewritten(b, globex.signer, (entries) => {
      const { repeat, withheld, ...admitted } = entries.find(({ type }) => type === 'admitted')
      const { at } = entries.at(-1)
      return [
        ...entries,
        { ...admitted, type: 'restamped', at, replaces: acme.queue[1].envelope.signed_by[1].signature },
        { type: 'erased', at, envelopes: [{ digest, reason: 'retention', undelivered: [] }] },
      ]
    })
    const { rows, answers } = await audit(parties, a, meddling)
    expect([answers[1], rows.filter(({ gateway }) => gateway === acme.id).map(({ outcome }) => outcome)]).toEqual([
      'no',
      ['confirmed', 'expired'],
    ])
  })

  test('a discard is a loss on the record, and an ack that comes after the erasure is none', async () => {
    const { world, acme, globex, parties } = twoOrganisations()
    acme.publish({ ttl_seconds: 60 })
    acme.push(globex)
    world.pass(MINUTE)
    expect((await audit(parties, ...world.exports())).answers[1]).toBe('no')
    globex.settle(globex.queue[0], 'delivered', { via: 'socket' })
    expect((await audit(parties, ...world.exports())).answers).toEqual(YES)
    acme.publish()
    acme.discard(globex.id)
    expect(await audit(parties, ...world.exports())).toMatchObject({
      status: 'passed',
      answers: ['yes', 'no', 'yes'],
      notices: ['discarded'],
    })
  })

  test("what is published with a gateway's key, and not through it, is not shown", async () => {
    const { world, acme, globex, parties } = twoOrganisations()
    const envelope = unsigned('', { meta: { published_at_ns: `${world.now}000000` } })
    globex.admit(stamped(envelope, acme.signer, globex.signer, { at: world.now }), acme.id)
    globex.deliver(globex.hub)
    expect(await audit(parties, ...world.exports())).toMatchObject({ status: 'passed', answers: NOT_SHOWN })
  })

  test('a hub may fetch only what was released to it', async () => {
    const { world, globex, relay, parties } = twoOrganisations()
    const digest = relay()
    const since = world.now
    world.pass(SECOND)
    globex.write('fetched', { to: globex.hub, digest, whole: true })
    expect(await audit(parties, ...world.exports())).toMatchObject({ status: 'passed', answers: YES })

    globex.write('fetched', { to: 'globex.other', digest, whole: false })
    const result = await audit(parties, ...world.exports())
    expect([result.faults, firstFault(result)]).toEqual([
      ['release-unrecorded'],
      'globex.gateway let globex.other fetch it, and records no release to that hub. Ask the gateway why.',
    ])
    // The release could be in the time that this export leaves out.
    expect(await audit(parties, globex.export({ since }))).toMatchObject({ faults: [], notices: [] })
  })

  test.each([
    ['before the end of its period', ({ until }) => Date.parse(until) - 1, 'ledger-broken'],
    ["after its key's end", () => START + 2 * DAY, 'key-not-valid'],
  ])('an export that is signed %s fails', async (_, signedAt, code) => {
    const { world, acme, relay, parties } = twoOrganisations()
    relay()
    const [ours] = world.exports()
    acme.signer.key.not_after = isoTime(START + DAY)
    const head = signStatement('head', ours.at(-1), acme.signer, signedAt(ours.at(-1)))
    expect((await audit(parties, ours.with(-1, head))).faults).toEqual([code])
  })

  test('a stamp that a gateway made off its ledger is caught at any hop', async () => {
    const { world, acme, parties, digest } = sentThroughThree()
    const [a, , c] = world.exports()
    expect((await audit(parties, rewritten(a, acme.signer, without(mentioning(digest))), c)).faults).toEqual([
      'release-unrecorded',
    ])
  })
})

describe('erasure', () => {
  test.each([
    ['expiry', 3600, 7 * DAY],
    ['retention', 864_000, HOUR],
  ])('is on time within 60 s of %s, and late or missing after that', async (_, ttl_seconds, retention) => {
    for (const [delay, resumes, answer] of [
      [MINUTE, true, 'yes'],
      [MINUTE + 1, true, 'no'],
      [DAY, false, 'no'],
    ]) {
      const { world, globex, relay, parties } = twoOrganisations({ globex: { retention } })
      globex.erases = false
      relay({ ttl_seconds })
      world.pass(HOUR - SECOND + delay)
      globex.erases = resumes
      globex.eraseDue()
      expect(await audit(parties, ...world.exports())).toMatchObject({
        status: 'passed',
        answers: ['yes', 'yes', answer],
      })
    }
  })

  test('that is dated before a partner got the content is not shown', async () => {
    const { world, acme, globex, parties } = twoOrganisations()
    const digest = acme.publish()
    acme.write('erased', { envelopes: [{ digest, reason: 'retention', undelivered: [] }] })
    world.pass(HOUR / 2)
    acme.push(globex)
    expect((await audit(parties, ...world.exports())).answers[2]).toBe('not-shown')
  })
})

describe('a clock reset', () => {
  test('that is honest is reported and fails nothing, in any export', async () => {
    const { world, acme, globex, relay, parties } = twoOrganisations()
    relay({ ttl_seconds: 864_000 })
    globex.skew = DAY
    relay({ ttl_seconds: 864_000 })
    globex.resetClock(0)
    world.pass(SECOND)
    const cut = world.now
    relay()
    world.pass(2 * DAY)
    expect(await audit(parties, ...world.exports())).toMatchObject({ answers: YES, notices: ['clock-reset'] })
    for (const period of [{ until: cut }, { since: cut }, { until: cut - 2 * SECOND }])
      expect((await audit(parties, acme.export(), globex.export(period))).faults).toEqual([])
  })

  test('does not make a late erasure punctual', async () => {
    const { world, globex, relay, parties } = twoOrganisations()
    const digest = relay({ ttl_seconds: 60 })
    globex.erases = false
    world.pass(DAY)
    relay()
    globex.resetClock(-DAY)
    globex.write('erased', { envelopes: [{ digest, reason: 'expiry', undelivered: [] }] })
    globex.skew = 0
    expect((await audit(parties, ...world.exports())).answers[2]).toBe('not-shown')
  })

  test('does not take a gateway back to the place that it has left', async () => {
    const { world, globex, parties } = twoOrganisations()
    globex.rotate('US', HOUR)
    world.pass(DAY)
    globex.route(globex.hub, 'acme.gateway')
    globex.resetClock(-DAY)
    globex.publish()
    globex.skew = 0
    expect((await audit(parties, world.exports()[1])).shortfalls).toEqual(['place-unproven'])
  })
})

test("a Myelin header is one gateway's word until the saved envelope bears it out", async () => {
  const world = new World()
  const acme = world.gateway('acme', 'DE')
  const agent = party('did:mf:acme-agent', 'DE')
  acme.id = acme.card.id = acme.secrets[0].id = 'did:mf:hub.acme-gateway'
  acme.place(agent.id, 'DE')
  acme.route(agent.id, acme.hub)
  const envelope = myelin(agent, { at: world.now, sovereignty: { data_residency: 'DE' } })
  const message = openMyelin(envelope, new Trust([agent.card]))
  const releases = [{ to: acme.hub, stamp: message.nextStamp(acme.signer, { at: world.now }).text }]
  acme.write('admitted', { terms: acme.termsHash, from: agent.id, withheld: [] }, trailTexts(message, releases))
  const [ledger] = world.exports()
  const loosened = rewritten(
    ledger,
    acme.signer,
    (entries) => void Object.assign(entries.at(-1).header.sovereignty, { data_residency: 'EU' }),
  )

  const parties = [acme, agent]
  expect([(await audit(parties, ledger)).answers[0], (await audit(parties, ledger, [envelope])).answers[0]]).toEqual([
    'not-shown',
    'yes',
  ])
  expect((await audit(parties, loosened, [envelope])).faults).toEqual(['header-conflict'])
})

describe('the edge of a period', () => {
  test("may fall between a hub's stamp and the entry that records it", async () => {
    const { world, acme, globex, parties } = twoOrganisations()
    const envelope = acme.vouch(unsigned('', { meta: { published_at_ns: `${world.now}000000` } }))
    world.pass(5)
    const until = world.now
    acme.admit(envelope, acme.hub)
    acme.push(globex)
    expect((await audit(parties, world.exports()[1], acme.export({ until }))).faults).toEqual([])
  })

  test('may cut a restamped chain off from the witness of its revoked key, which falls short', async () => {
    const { world, acme, globex, parties } = twoOrganisations()
    acme.publish()
    acme.push(globex)
    world.pass(10 * MINUTE)
    const since = world.now
    for (const gateway of parties) gateway.revoke()
    globex.deliver(globex.hub)
    expect((await audit(parties, ...world.exports())).status).toBe('passed')
    expect(await audit(parties, acme.export({ since }), globex.export({ since }))).toMatchObject({
      status: 'incomplete',
      shortfalls: ['witness-missing'],
    })
  })

  test('may cut off the witness of a stamp that arrived after its revocation, which no selection lets pass', async () => {
    const { world, acme, globex, parties } = twoOrganisations()
    acme.publish()
    const [{ envelope }] = acme.queue
    world.pass(10 * MINUTE)
    const since = world.now
    acme.revoke()
    globex.admit(envelope, acme.id)
    const whole = world.exports()
    expect((await audit(parties, ...whole)).faults).toEqual([])
    const parts = parties.map((gateway) => gateway.export({ since }))
    for (const selection of [{}, { topic: ['other'] }])
      expect(await auditWith(selection, parties, ...parts)).toMatchObject({
        status: 'incomplete',
        shortfalls: ['witness-missing'],
      })
    acme.card.keys[0].revoked_at = envelope.signed_by[0].at
    expect((await audit(parties, ...parts)).faults).toEqual(['key-revoked'])
  })

  test('does not make a loss of a discarded replay', async () => {
    const { world, globex, relay, parties } = twoOrganisations()
    relay()
    const beforeReplay = world.now
    globex.redrive(globex.hub, ['delivered'])
    world.pass(SECOND)
    const beforeDiscard = world.now
    globex.discard(globex.hub)
    expect((await audit(parties, ...world.exports())).answers).toEqual(YES)
    for (const since of [beforeReplay, beforeDiscard]) {
      const { answers, outcomes, report } = await audit(parties, ...parties.map((each) => each.export({ since })))
      expect([answers[1], outcomes]).toEqual(['not-shown', { discarded: 1 }])
      expect(report()).toContain('1 unaccounted for')
    }
  })

  test('hides no late erasure whose header another ledger has, and says what it cannot judge', async () => {
    const { world, acme, globex, relay, parties } = twoOrganisations()
    relay()
    const since = world.now
    globex.erases = false
    world.pass(DAY)
    globex.erases = true
    const [whole] = world.exports()
    expect((await audit(parties, whole, globex.export({ since }))).answers[2]).toBe('no')
    expect((await audit(parties, acme.export({ since }), globex.export({ since }))).report()).toContain(
      'Not counted: 2 erasures',
    )
  })

  test('hides no shard that one of two exports lacks', async () => {
    const { world, acme, parties } = twoOrganisations()
    const cut = world.now
    world.pass(HOUR)
    const inShards = (period) =>
      [0, 1].map((shard) =>
        rewritten(acme.export(period), acme.signer, (_, opening) => void Object.assign(opening, { shard, shards: 2 })),
      )
    const files = [...inShards({ until: cut }), ...inShards({ since: cut })]
    expect((await audit(parties, ...files)).status).toBe('passed')
    for (const index of files.keys())
      expect((await audit(parties, ...files.toSpliced(index, 1))).faults).toEqual(['shard-missing'])
  })

  test('hides no delivery through a Worker whose front may run anywhere', async () => {
    const { world, acme, globex, parties } = twoOrganisations({ globex: { edge: 'storage-only' } })
    acme.publish()
    acme.push(globex)
    world.pass(SECOND)
    const since = world.now
    globex.deliver(globex.hub)
    world.pass(SECOND)
    const files = parties.map((gateway) => gateway.export({ since }))
    expect((await audit(parties, ...files)).shortfalls).toEqual(['edge-unconfined'])
  })

  test("hides no gap between one gateway's exports", async () => {
    const { world, acme, relay, parties } = twoOrganisations()
    const until = world.now
    relay()
    const since = world.now
    relay()
    const files = [acme.export({ until }), acme.export({ since })]
    expect((await auditWith({ since }, parties, ...files)).shortfalls).toEqual(['ledger-gap'])
  })
})

test('honest exports fall short, and do not fail, when their keys are revoked afterwards', async () => {
  const { world, relay, parties } = twoOrganisations()
  relay()
  const ledgers = world.exports()
  for (const gateway of parties.toReversed()) {
    gateway.revoke()
    for (const files of [ledgers, [ledgers[1]]])
      expect(await audit(parties, ...files)).toMatchObject({
        status: 'incomplete',
        shortfalls: ['head-unvouched'],
        answers: NOT_SHOWN,
      })
  }
})

test('a card that is given as evidence is no failed audit', async () => {
  const { world, acme, parties } = twoOrganisations()
  await expect(audit(parties, ...world.exports(), [acme.card])).rejects.toMatchObject({ code: 'file-unreadable' })
})
