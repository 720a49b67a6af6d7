// A data subject is erased at a partner and a subscriber that run the real code of 0.2.0.
import { describe, expect, test } from 'vitest'
import {
  about,
  catchUp,
  eraseSubject,
  expectStates,
  traceSubject,
  unstartedFederation,
} from '../support/data-subjects.js'
import { eventually } from '../support/environment.js'
import { expectHolders, traceOf } from '../support/erasure.js'
import { single } from '../support/gateway.js'
import { hasHistory, oldRelease } from '../support/old-release.js'
import { answered, backUp } from '../support/recovery.js'
import { THIS_RELEASE } from '../support/runtimes.js'
import { auditClean } from '../support/scenario.js'

async function withOldLab(link) {
  const { acme, lab } = await unstartedFederation([link])
  lab.release = await oldRelease()
  await Promise.all([acme.start(), lab.start()])
  return { acme, lab }
}

describe.skipIf(!hasHistory())('release 0.2.0', () => {
  test.each(['push', 'pull'])(
    'is asked for each envelope over %s, and cannot confirm the rest, even once upgraded',
    async (by) => {
      const { acme, lab } = await withOldLab(['acme', 'lab', by])
      const envelope = about('P1')
      await acme.send('acme.hub', [envelope])
      await acme.expectPeer(lab.id, { delivered: 1 })
      const request = await eraseSubject(acme, 'P1')
      await expectHolders(acme, envelope, [{ peer: lab.id, state: 'confirmed' }])
      await expectStates(acme, request, { [lab.id]: 'unable erasure-unsupported' })
      expect((await traceOf(lab, envelope)).erased_at).toBeDefined()
      await auditClean(acme, lab)

      await lab.stop()
      lab.release = THIS_RELEASE
      await lab.resume()
      await eventually(async () => {
        await acme.admin('reload', { method: 'POST' })
        expect((await acme.admin(`trace?message_id=${request}`)).request.holders).toContainEqual({
          peer: lab.id,
          state: 'unable',
          code: 'erasure-incomplete',
        })
      })
      await acme.send('acme.hub', [about('P2')])
      await acme.expectPeer(lab.id, { delivered: 2 })
      await expectStates(acme, await eraseSubject(acme, 'P2'), { [lab.id]: 'confirmed' })
    },
  )

  test('is asked by a restored gateway once upgraded, because it cannot tell what it had before', async () => {
    const { acme, lab } = await withOldLab(['acme', 'lab'])
    const restore = await backUp(acme)
    await acme.send('acme.hub', [about('P1')])
    await acme.expectPeer(lab.id, { delivered: 1 })
    await lab.stop()
    lab.release = THIS_RELEASE
    await lab.resume()
    await restore()
    await answered(acme, lab)
    expect((await traceSubject(acme, 'P1')).forgotten).toContain(lab.id)
  })

  test('is shown as unable to confirm where it only pushes to us', async () => {
    const { acme, lab } = await withOldLab(['lab', 'acme'])
    await lab.send('lab.hub', [about('acme:P1')])
    await lab.expectPeer(acme.id, { delivered: 1 })
    const request = await eraseSubject(acme, 'P1')
    await lab.admin('checkpoints')
    await expectStates(acme, request, { [lab.id]: 'unable erasure-unsupported' })
  })

  test('as a subscriber is told of each envelope, and does not count as told of the person', async () => {
    const gateway = await single()
    gateway.release = await oldRelease()
    const envelope = about('P1')
    const comeBack = () => catchUp(gateway, 'acme.reader', { hears: false })
    await gateway.send('acme.hub', [envelope])
    await comeBack()
    const request = await eraseSubject(gateway, 'P1')
    await comeBack()
    await expectHolders(gateway, envelope, [{ peer: 'acme.reader', state: 'told' }])
    await expectStates(gateway, request, { 'acme.reader': 'unable erasure-unsupported' })
  })
})
