import { expect, test } from 'vitest'
import { writeNote } from '../../src/evidence/note.js'
import { audit, rewritten } from '../support/audit.js'
import { dice, range } from '../support/environment.js'
import { HOUR, MINUTE, SECOND, twoOrganisations } from './model.js'

const RUNS = Number(process.env.AUDIT_RUNS ?? 30)

/** globex loses three envelopes that it had signed for, and acme sends them again. */
function restoredPair({ isReadable = true, ttl_seconds = 86_400 } = {}) {
  const cast = twoOrganisations()
  const { world, acme, globex, relay } = cast
  relay({ ttl_seconds: 86_400 })
  const backup = globex.backup()
  world.pass(HOUR)
  relay({ ttl_seconds })
  const partial = globex.export()
  for (const _ of range(2)) relay({ ttl_seconds })
  acme.witness(globex)
  const [earlier, lost] = [globex.export(), [backup.store.entries.length + 1, globex.last.seq]]
  globex.erases = false
  world.pass(HOUR)
  globex.erases = true
  globex.restore(backup, { isReadable })
  acme.witness(globex)
  acme.resendTo(globex)
  acme.push(globex)
  globex.deliver(globex.hub)
  return { ...cast, partial, earlier, lost, both: world.exports() }
}

const messagesIn = ({ findings }) =>
  findings.flatMap((each) => (each.fault ?? each.shortfall ?? each.notice)?.message ?? [])

test('a restore is one finding that names what no export has', async () => {
  const { parties, both, partial, earlier, lost } = restoredPair()
  for (const [files, status, words] of [
    [[both[1]], 'incomplete', `lost entries ${lost.join(' to ')}, written from`],
    [both, 'incomplete', `lost entries ${lost.join(' to ')}, written from`],
    [[...both, partial], 'incomplete', `lost entries ${partial.at(-1).last_seq + 1} to ${lost[1]}, written from`],
    [[earlier, ...both], 'passed', `lost entries ${lost.join(' to ')}, which an earlier export has`],
  ]) {
    const result = await audit(parties, ...files)
    expect([result.status, messagesIn(result)]).toEqual([status, [expect.stringContaining(words)]])
    expect(result.answers).toEqual(Array(3).fill(status === 'passed' ? 'yes' : 'not-shown'))
  }
})

test("where the entry cannot say how much was lost, a partner's checkpoint does", async () => {
  const { parties, both, partial, earlier, lost } = restoredPair({ isReadable: false })
  expect(messagesIn(await audit(parties, both[1]))).toEqual([
    expect.stringContaining(`any entries after ${lost[0] - 1}`),
  ])
  expect(messagesIn(await audit(parties, ...both))).toEqual([
    expect.stringMatching(`entries ${lost[0]} to \\d+ or more`),
  ])
  expect((await audit(parties, ...both, partial)).shortfalls).toEqual(['restored'])
  expect(await audit(parties, ...both, earlier)).toMatchObject({
    status: 'passed',
    answers: Array(3).fill('not-shown'),
  })
})

test('what could not be sent again may have been passed on in the lost time, which an earlier export settles', async () => {
  const { parties, both, earlier } = restoredPair({ ttl_seconds: 600 })
  const without = await audit(parties, ...both)
  expect([without.faults, without.outcomes.lost, without.answers[1]]).toEqual([[], 3, 'not-shown'])
  expect((await audit(parties, ...both, earlier)).answers[1]).toBe('yes')
})

test('a restore excuses nothing from before its backup', async () => {
  const { globex, parties, both } = restoredPair()
  const forged = rewritten(both[1], globex.signer, (entries) =>
    entries.toSpliced(
      entries.findIndex(({ type }) => type === 'admitted'),
      2,
    ),
  )
  expect((await audit(parties, both[0], forged)).faults).toContain('ledger-rewritten')
})

test('a store that is put back without a record is one failure', async () => {
  const { world, acme, globex, relay, parties } = twoOrganisations()
  const backup = globex.backup()
  for (const _ of range(20)) relay()
  acme.witness(globex)
  globex.putBack(backup)
  world.pass(10 * MINUTE)
  const { findings } = await audit(parties, ...world.exports())
  expect(findings.flatMap(({ fault }) => fault ?? [])).toEqual([
    { code: 'ledger-rewritten', message: expect.stringContaining('also disagrees with 20 records') },
  ])
})

/** Traffic both ways, with backups and restores. Returns the exports that were made just before each restore, and some checkpoints. */
function playWithRestores({ world, acme, globex }, { below, pick }) {
  globex.link(acme)
  const backups = new Map(world.gateways.map((gateway) => [gateway, [gateway.backup()]]))
  const [earlier, notes] = [[], []]
  const traffic = [
    (one) => one.publish({ ttl_seconds: pick([400, 864_000]) }),
    (one, other) => one.push(other, { answered: below(4) > 0 }),
    (one) => one.deliver(one.hub),
    (one, other) => one.witness(other),
    () => world.pass(pick([1, SECOND, MINUTE, HOUR])),
  ]
  const events = [
    (one) => backups.get(one).push(one.backup()),
    (one, other) => notes.push(writeNote(pick([() => one.checkpoint(), () => other.witness(one)])())),
    (one, other) => {
      world.pass(SECOND)
      earlier.push(one.export())
      world.pass(SECOND)
      one.restore(pick(backups.get(one)), { isReadable: below(3) > 0 })
      other.resendTo(one)
    },
  ]
  for (const _ of range(70))
    pick(below(8) > 0 ? traffic : events)(
      ...pick([
        [acme, globex],
        [globex, acme],
      ]),
    )
  return { earlier, notes }
}

test('honest restores never fail, and fall short only without the earlier exports', async () => {
  let restores = 0
  // Seed 183 goes back and forth between the backups of two branches.
  for (const seed of [...range(RUNS, 1), 183]) {
    const random = dice(seed)
    const cast = twoOrganisations({ globex: { skew: random.pick([0, random.below(300_000)]) } })
    const { earlier, notes } = playWithRestores(cast, random)
    const both = cast.world.exports()
    const dates = cast.parties.flatMap(({ entries }) => entries.map(({ at }) => Date.parse(at)))
    const [since, until] = [random.pick(dates), random.pick(dates)].sort()
    const periods = cast.parties.map((gateway) => gateway.export({ since, until }))
    const auditOf = async (name, ...files) => {
      const { findings } = await audit(cast.parties, ...files)
      expect([seed, name, findings.flatMap(({ fault }) => fault?.message ?? [])]).toEqual([seed, name, []])
      return findings.flatMap(({ shortfall }) => shortfall?.code ?? [])
    }
    const shortfalls = await auditOf('both', ...both)
    expect([seed, shortfalls.filter((code) => code !== 'restored')]).toEqual([seed, []])
    expect(shortfalls.length).toBeLessThanOrEqual(earlier.length)
    expect([seed, await auditOf('all', ...both, ...earlier, ...notes)]).toEqual([seed, []])
    await auditOf('periods', ...periods, ...notes)
    await auditOf('some', ...both, ...random.some(earlier, 0.5), ...notes)
    restores += earlier.length
  }
  expect(restores).toBeGreaterThan(RUNS)
})
