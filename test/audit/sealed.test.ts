import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { sha256 } from '#primitives'
import { generateAgeKey } from '../../src/envelope/age.js'
import { audit, auditWith, ledgerOf, rewritten } from '../support/audit.js'
import { scratch, verifyChain } from '../support/environment.js'
import { stamped } from '../support/parties.js'
import { draft, firstOf, sealingHubs } from '../support/sealing.js'
import { twoOrganisations } from './model.js'

const SECRET = 'We bid 41 million.'

const marked = (ledger, { signer }) =>
  rewritten(ledger, signer, (entries) =>
    entries.map((each) => (each.type === 'admitted' ? { ...each, sealed: true } : each)),
  )

test('a storage-only Worker is a yes only if every ledger says sealed, and no saved envelope says otherwise', async () => {
  const { world, acme, globex, relay, parties } = twoOrganisations({ globex: { edge: 'storage-only' } })
  relay()
  const [a, b] = world.exports()
  const both = [marked(a, acme), marked(b, globex)]
  // Marking an entry changes the head that a receipt names, so the receipts go.
  both[0] = rewritten(both[0], acme.signer, (entries) => entries.filter(({ type }) => type !== 'receipt'))
  const alone = rewritten(a, acme.signer, (entries) => entries.filter(({ type }) => type !== 'receipt'))
  expect(await audit(parties, ...both)).toMatchObject({ status: 'passed', answers: ['yes', 'yes', 'yes'] })
  expect(await audit(parties, alone, both[1])).toMatchObject({
    shortfalls: ['edge-unconfined'],
    notices: ['seal-disputed'],
  })
  expect(await audit(parties, ...both, [acme.queue[0].envelope])).toMatchObject({
    faults: ['seal-misrecorded'],
    shortfalls: ['edge-unconfined'],
  })
})

test("a real gateway's sealed envelopes are counted, refused ones too, and plaintext beside them is no yes", async () => {
  const { gateway, desk, risk, clientOf } = await sealingHubs()
  const sender = clientOf(desk, { sealFor: [risk.id] })
  await sender.publish(draft(SECRET))
  await expect(sender.publish(draft(SECRET, { topic: 'unrouted' }))).rejects.toMatchObject({ code: 'no-route' })
  const atTheEdge = async () =>
    audit(
      [gateway.self, desk, risk],
      rewritten(await ledgerOf(gateway), gateway.self, (entries) => {
        for (const { type, terms } of entries) if (type === 'terms') terms.edge_residency = 'storage-only'
      }),
    )
  const { answers, rows, report } = await atTheEdge()
  expect([answers[0], rows.map(({ sealed }) => sealed)]).toEqual(['yes', [true, true]])
  expect(report()).toContain('2 messages were encrypted end to end, including 1 refused.')
  await expect(clientOf(desk).publish(draft(SECRET, { topic: 'unrouted' }))).rejects.toMatchObject({ code: 'no-route' })
  expect((await atTheEdge()).shortfalls).toEqual(['edge-unconfined'])
})

test('an age key confirms the content, which is never printed, and each way to fail has its code', async () => {
  const { gateway, desk, risk, clientOf } = await sealingHubs()
  const parties = [gateway.self, desk, risk]
  await clientOf(desk).publish(draft(SECRET, { sealFor: [risk.id] }))
  const { envelope } = await firstOf(clientOf(risk))
  const signedAnew = (change) => stamped({ ...envelope, signed_by: undefined, ...change }, desk, gateway.self)
  const faultsOf = async (ageKey, ...envelopes) =>
    (await auditWith({ ageKey }, parties, envelopes)).findings.map(({ fault }) => fault?.code)
  const damaged = signedAnew({ payload: Buffer.from(envelope.payload, 'base64').subarray(0, -1).toString('base64') })
  const moved = signedAnew({ meta: { ...envelope.meta, message_id: 'another' } })
  expect(await faultsOf(risk.secret, damaged, envelope, moved)).toEqual(['seal-unreadable', undefined, 'seal-mismatch'])
  expect(await faultsOf((await generateAgeKey()).secret, envelope)).toEqual(['seal-unreadable'])
  await expect(faultsOf('', envelope)).rejects.toMatchObject({ code: 'invalid-key' })

  const [keys, folder] = [scratch(), scratch()]
  const [file, key] = [join(folder, 'envelope.json'), join(folder, 'risk.agekey')]
  writeFileSync(join(keys, 'cards.json'), JSON.stringify(parties.map(({ card }) => card)))
  writeFileSync(file, JSON.stringify(envelope))
  writeFileSync(key, `\ufeff# a comment\r\n${risk.secret}\r\n`)
  const [closed, opened] = await Promise.all(
    [[], ['--age-key', key]].map((flags) => verifyChain('--keys', keys, file, ...flags)),
  )
  expect(closed).toMatchObject({ code: 0, stdout: expect.stringContaining('sealed, and was not opened') })
  expect(opened).toMatchObject({
    code: 0,
    stderr: '',
    stdout: expect.stringContaining(`18 bytes of text/plain, SHA-256 ${sha256(SECRET)}`),
  })
  expect(opened.stdout).not.toContain(SECRET)
  const ofLedger = await verifyChain('--keys', keys, await gateway.exportTo(), '--age-key', key)
  expect(ofLedger.stderr).toContain('--age-key opened nothing')
})
