// What a gateway can do with its own keys and names, and what a witness can do with its dates.
import { describe, expect, test } from 'vitest'
import { witnessingInBrief } from '../../src/audit/witnessed.js'
import { isoTime } from '../../src/base/time.js'
import { signCheckpoint } from '../../src/evidence/checkpoint.js'
import { cosignatureOn, writeNote } from '../../src/evidence/note.js'
import { audit, rewritten } from '../support/audit.js'
import { DAY, HOUR, MINUTE, SECOND, START, twoOrganisations } from './model.js'

const faultsIn = ({ findings }) => findings.flatMap(({ fault }) => fault ?? [])
const inWords = ({ witnessed, period }) => witnessingInBrief(witnessed.slice(0, 1), period).join('\n')

function cosigned(checkpoint, witness, at) {
  const line = cosignatureOn(checkpoint.text, witness.id, witness.signer, at)
  return writeNote({ ...checkpoint, signatures: [checkpoint.signatures[0], line] })
}

/** The gateway throws its store away, and writes another past. */
function beginAgain(gateway, at) {
  gateway.entries = []
  gateway.ends = []
  gateway.write('terms', { terms: gateway.terms }, undefined, at)
}

test.each([
  ['its own hub', 'acme.treasury', [], []],
  ['a name that it may sign for', 'notary.example', ['notary.*'], []],
  ['a card that may sign for it', 'notary.example', [], ['acme.*']],
])('a gateway is not witnessed by %s', async (_, id, ours, theirs) => {
  const { world, acme, relay, parties } = twoOrganisations()
  relay()
  const own = world.gateway('other', 'DE')
  Object.assign(own.card, { id, vouches_for: theirs })
  own.id = id
  acme.card.vouches_for = ['acme.hub', ...ours]
  acme.write('witnessed', { by: id, checkpoint: cosigned(acme.checkpoint(), own, world.now) })
  const [{ witnesses, unwitnessed }] = (await audit(parties, acme.export())).witnessed
  expect([witnesses, unwitnessed]).toMatchObject([[{ by: id, vouched: false }], [{ first: 1 }]])
})

test('a shard cannot be left out by saying that there are fewer', async () => {
  const { world, acme, globex, relay, parties } = twoOrganisations()
  relay()
  const own = acme.checkpoint()
  const hidden = signCheckpoint({ ...own, shard: 1 }, own, acme.signer)
  globex.write('cosigned', { log: acme.id, checkpoint: cosigned(hidden, globex, world.now) })
  world.pass(DAY)
  expect(faultsIn(await audit(parties, ...world.exports()))).toEqual([
    { code: 'ledger-rewritten', message: expect.stringContaining('shard 1') },
  ])
  // A store that was replaced since may have another number.
  expect((await audit(parties, acme.export({ since: world.now - HOUR }), globex.export())).faults).toEqual([])
})

describe('a witness also cosigns a ledger under a new name, so', () => {
  const ASK = 'would show whether it had signed another version before'

  test('a past that was written again is shown as cosigned only afterwards', async () => {
    const { world, acme, globex, relay, parties } = twoOrganisations()
    beginAgain(acme, world.now)
    globex.witness(acme)
    relay()
    world.pass(DAY)
    globex.witness(acme)
    const honest = await audit(parties, acme.export())
    expect(inWords(honest)).not.toContain(ASK)

    beginAgain(acme, START)
    globex.witness(acme)
    const forged = await audit(parties, acme.export())
    expect(forged.witnessed[0].witnesses).toMatchObject([{ since: Math.floor(world.now / SECOND) * SECOND }])
    expect(inWords(forged)).toContain(ASK)
    expect((await audit(parties, ...world.exports())).faults).toEqual(['ledger-rewritten'])
  })

  test('a restore that claims to have lost nothing is left for the witness to bear out', async () => {
    const { world, acme, globex, parties } = twoOrganisations()
    beginAgain(acme, world.now)
    globex.witness(acme)
    const backup = acme.backup()
    world.pass(HOUR)
    acme.place('acme.abroad', 'US')
    globex.witness(acme)
    world.pass(HOUR)
    acme.putBack(backup)
    const { seq, hash } = acme.last
    const lost = { through_seq: seq, through_hash: hash }
    acme.write('restored', { backup_at: isoTime(backup.at), kept_through: seq, lost })
    globex.witness(acme)
    expect(inWords(await audit(parties, acme.export()))).toContain(ASK)
    const both = await audit(parties, ...world.exports())
    expect([both.shortfalls, inWords(both).includes(ASK)]).toEqual([['restored'], false])
  })

  test('an export may not begin a new tree in the middle of an old one', async () => {
    const { world, acme, relay, parties } = twoOrganisations()
    relay()
    const [first, since] = [acme.export(), world.now]
    relay()
    const second = rewritten(acme.export({ since }), acme.signer, (_, opening) => void delete opening.tree)
    expect((await audit(parties, first, second)).faults).toEqual(['ledger-rewritten'])
  })
})

describe('a revocation that is dated back', () => {
  test.each(['another root', 'another first entry'])('does not bury a checkpoint of %s', async (change) => {
    const { world, acme, globex, parties } = twoOrganisations()
    const [backup, key] = [acme.backup(), acme.signer.key]
    acme.place('acme.abroad', 'US')
    world.pass(HOUR)
    const checkpoint = globex.witness(acme)
    acme.revoke()
    key.revoked_at = isoTime(backup.at)
    expect((await audit(parties, ...world.exports())).status).toBe('passed')

    if (change === 'another root') acme.putBack(backup)
    else beginAgain(acme, START + 1)
    acme.place('acme.desk', 'DE')
    const bare = writeNote({ ...checkpoint, signatures: checkpoint.signatures.slice(0, 1) })
    for (const evidence of [globex.export(), bare])
      expect(await audit(parties, acme.export(), evidence)).toMatchObject({
        status: 'incomplete',
        shortfalls: ['checkpoint-disowned'],
      })
  })
})

describe("a witness's false date", () => {
  const expectDispute = (result) =>
    expect(faultsIn(result)).toEqual([
      { code: 'checkpoint-disputed', message: expect.stringContaining('the date that globex.gateway gives') },
    ])

  test.each([1, 2])('does not convict an honest export of version %i', async (version) => {
    const { world, acme, globex, relay, parties } = twoOrganisations()
    const since = world.now
    relay()
    world.pass(HOUR)
    acme.version = version
    const period = acme.export({ since })
    acme.version = 2
    relay()
    const early = cosigned(acme.checkpoint(), globex, since + MINUTE)
    expectDispute(await audit(parties, period, early))
    expect((await audit(parties, acme.export(), early)).faults).toEqual([])
  })

  test.each([-DAY, DAY])('does not convict an honest restore, %i ms off', async (error) => {
    const { world, acme, globex, relay, parties } = twoOrganisations()
    const backup = acme.backup()
    acme.place('acme.desk', 'DE')
    const [misdated, earlier] = [cosigned(acme.checkpoint(), globex, world.now + error), acme.export()]
    world.pass(HOUR)
    acme.restore(backup, { isReadable: false })
    relay()
    expectDispute(await audit(parties, acme.export(), misdated))
    expect((await audit(parties, acme.export(), earlier, misdated)).faults).toEqual([])
  })
})

test("a partner's lost store does not fail the export of its witness", async () => {
  const { world, acme, globex, parties } = twoOrganisations()
  acme.witness(globex)
  const backup = globex.backup()
  world.pass(HOUR)
  beginAgain(globex, world.now)
  acme.witness(globex)
  world.pass(HOUR)
  expect((await audit(parties, ...world.exports())).faults).toEqual(['ledger-rewritten'])
  globex.restore(backup)
  acme.witness(globex)
  expect(await audit(parties, acme.export())).toMatchObject({ faults: [], shortfalls: ['checkpoint-unchecked'] })
  expect(await audit(parties, ...world.exports())).toMatchObject({ faults: [], shortfalls: ['restored'], notices: [] })
})

describe('"witnessed up to"', () => {
  test('passes a gap only where a proof ties the two sides', async () => {
    const { world, acme, globex, relay, parties } = twoOrganisations()
    relay()
    const first = acme.export()
    relay()
    const since = world.now
    relay()
    globex.witness(acme)
    const at = world.now
    relay()
    const untilIn = async () => (await audit(parties, first, acme.export({ since }))).witnessed[0]
    expect(await untilIn()).toMatchObject({ witnesses: [{ until: at }], unwitnessed: [{ since: at }] })
    acme.ends = []
    expect((await untilIn()).witnesses).toMatchObject([{ until: Date.parse(first[1].at) }])
  })

  test('is no later than the last cosignature of any shard', async () => {
    const { world, acme, globex, relay, parties } = twoOrganisations()
    const asShard = (shard) => {
      const { size, root, ...name } = acme.checkpoint()
      const checkpoint = cosigned(signCheckpoint({ ...name, shard }, { size, root }, acme.signer), globex, world.now)
      return [
        rewritten(acme.export(), acme.signer, (_, opening) => void Object.assign(opening, { shard, shards: 2 })),
        checkpoint,
      ]
    }
    const [[cutOff, early], at] = [asShard(1), world.now]
    world.pass(DAY)
    relay()
    const lengthened = rewritten(
      cutOff,
      acme.signer,
      (_, opening) => void Object.assign(opening, { until: isoTime(world.now) }),
    )
    const { witnessed } = await audit(parties, lengthened, early, ...asShard(0))
    expect(witnessed[0].witnesses).toMatchObject([{ until: at, through: [{}, {}] }])
  })

  test('is said once of a witness that has replaced a revoked key', async () => {
    const { world, acme, globex, relay, parties } = twoOrganisations()
    globex.witness(acme)
    globex.revoke()
    acme.learn(globex)
    world.pass(SECOND)
    relay()
    globex.witness(acme)
    expect((await audit(parties, acme.export())).witnessed[0].witnesses).toMatchObject([{ vouched: true }])
  })
})
