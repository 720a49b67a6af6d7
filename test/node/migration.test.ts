import { expect, test } from 'vitest'
import { formsOfHash, formsOfText, foundInStore } from '../support/data-folder.js'
import { eventually, jsonLines, printed, seeded, sleep } from '../support/environment.js'
import { GROWN_MARK, growOldStore } from '../support/grow-old-store.js'
import { entryLines, expectSameCounts, expectSameLedger, expectSameTraces, oldStore } from '../support/old-store.js'
import { serve } from '../support/runtimes.js'

const COUNT = 3000

const stepsIn = (stdout) =>
  jsonLines(stdout.slice(0, stdout.lastIndexOf('\n') + 1)).filter(({ event }) => event === 'migrating')

/** Kills the gateway `afterMs` after it has reported `share` of the migration done. Returns what it reported. */
async function killAt(gateway, share, afterMs) {
  const run = serve(gateway)
  await printed(
    run,
    (text) => text.includes('"listening"') || stepsIn(text).some(({ done, total }) => done >= share * total),
  )
  await sleep(afterMs)
  run.child.kill('SIGKILL')
  expect([await run.exited, run.stderr]).toEqual([null, ''])
  return stepsIn(run.stdout)
}

test.each([1, 2])('a migration that is killed again and again leaves the store whole (seed %i)', async (seed) => {
  const store = await oldStore({ runtime: 'process' })
  const { gateway, expected, faultsIn } = store
  const { envelopes, lines } = growOldStore(store, COUNT)
  const those = (...states) => envelopes.filter(({ state }) => states.includes(state))

  const random = seeded(seed * 7_654_321)
  const steps = []
  for (const share of [0, 0.2 + random() * 0.2, 0.5 + random() * 0.3, 1, 1])
    steps.push(...(await killAt(gateway, share, random() ** 2 * 60)))
  expect(steps.filter(({ done, total }) => done > 0 && done < total).length).toBeGreaterThan(1)
  await store.start()

  const { decisions, peers } = structuredClone(expected.status)
  const late = peers.find(({ id }) => id === 'acme.late')
  decisions.accepted += COUNT
  late.backlog += those('queued').length
  late.delivered += those('delivered', 'erased').length
  await expectSameCounts(gateway, { decisions, peers })
  await expectSameTraces(gateway, expected.traces)
  const ledger = await expectSameLedger(gateway, expected.ledger)
  const exported = new Set(entryLines(ledger)[0])
  expect(lines.filter((line) => !exported.has(line))).toEqual([])
  expect(await faultsIn(expected.archive, ledger)).toEqual([])
  const sample = envelopes.filter((_, index) => index % 37 === 0)
  expect(
    (
      await gateway.post(
        'acme.hub',
        sample.map(({ sent }) => sent),
      )
    ).body.results,
  ).toMatchObject(sample.map(({ digest }) => ({ status: 'duplicate', digest })))

  const socket = await gateway.socket('acme.late', '', { acks: true })
  await socket.next('live')
  const older = expected.feeds['acme.late'][0].filter(({ type }) => type === 'envelope')
  expect(socket.of('envelope').map(({ envelope }) => envelope)).toEqual([
    ...older.map(({ envelope }) => envelope),
    ...those('queued', 'delivered').map(({ released }) => released),
  ])

  const content = formsOfText(GROWN_MARK)
  expect(foundInStore(gateway, content)).not.toEqual([])
  await gateway.expectPeer('acme.late', { backlog: 0 })
  await gateway.change((config) => Object.assign(config, { retention: '0s' }))
  await eventually(() => expect(foundInStore(gateway, content)).toEqual([]))
  const hashes = [...expected.fingerprints.erased, ...sample.map(({ fingerprint }) => fingerprint)]
  await eventually(() => expect(foundInStore(gateway, hashes.flatMap(formsOfHash))).toEqual([]), 10_000)
})
