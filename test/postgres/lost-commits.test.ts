// A standby that lacks the last commits is promoted. Each test follows docs/postgres-reference.md from there.
import { rmSync } from 'node:fs'
import { expect, test } from 'vitest'
import { audit, ledgerOf } from '../support/audit.js'
import { eventually, stampgate } from '../support/environment.js'
import { erase } from '../support/erasure.js'
import { unstartedPair } from '../support/gateway.js'
import { readiness, replicaOf } from '../support/replicas.js'
import { numbered, numbersIn } from '../support/scenario.js'
import { caughtUp, withStandby } from '../support/standby.js'

const restartAll = (prepare) => async (replicas, failOver) => {
  await Promise.all(replicas.map((replica) => replica.stop()))
  await failOver()
  await prepare?.(replicas)
  await Promise.all(replicas.map((replica) => replica.resume()))
}

function loseFiles(replicas) {
  for (const { folder } of replicas) for (const ending of ['', '.head']) rmSync(folder.journalFile + ending)
}

test.each([
  ['keep running', (_, failOver) => failOver()],
  ['are started afterwards', restartAll()],
  ['have lost their own files, and only the partner knows', restartAll(loseFiles)],
  [
    'have lost their own files, and `restore --record` is run',
    restartAll(async (replicas) => {
      loseFiles(replicas)
      expect(await stampgate(replicas[0].folder.dir, 'restore', '--record')).toMatchObject({ code: 0 })
    }),
  ],
])('a failover that loses commits audits as one restore, where the replicas %s', async (_, goThrough) => {
  const { primary, standby, address, store } = await withStandby()
  const { acme, globex } = await unstartedPair()
  acme.store = store
  const replicas = [acme, await replicaOf(acme)]
  await Promise.all([globex, ...replicas].map((gateway) => gateway.start()))
  const [withdrawn, kept, lost, later] = numbered(4)
  await acme.send('acme.hub', [withdrawn, kept])
  await acme.expectPeer(globex.id, { delivered: 2 })
  await caughtUp(standby, primary)
  await standby.stop()

  await replicas[1].send('acme.hub', [lost])
  await acme.expectPeer(globex.id, { delivered: 3 })
  await erase(acme, withdrawn)
  await acme.expectPeer(globex.id, { erasures_pending: 0 })
  // The partner cosigns a checkpoint that covers what will be lost.
  await acme.admin('checkpoints')
  const exportedBefore = await ledgerOf(acme)
  await goThrough(replicas, async () => {
    await primary.stop('SIGQUIT')
    await (await standby.resume()).promote()
    address.port = standby.port
  })

  for (const replica of replicas) await eventually(async () => expect(await readiness(replica)).toBe('ready'))
  await eventually(() => replicas[1].send('acme.hub', [later]))
  await globex.expectPeer(acme.id, { received: 4 })
  expect(numbersIn(await globex.receive('globex.hub', 3))).toEqual([1, 2, 3])
  await eventually(async () => expect((await ledgerOf(acme)).map(({ type }) => type)).toContain('erased'))
  await acme.expectPeer(globex.id, { backlog: 0, parked: 0, erasures_pending: 0 })
  const ledgers = [await ledgerOf(acme), await ledgerOf(globex)]
  expect(ledgers[0].filter(({ type }) => type === 'restored')).toHaveLength(1)
  for (const files of [ledgers, [...ledgers, exportedBefore]]) {
    const { findings, answers } = await audit([acme.self, globex.self], ...files)
    expect(findings.flatMap(({ fault }) => fault ?? [])).toEqual([])
    expect(answers).not.toContain('no')
    expect(findings.flatMap(({ shortfall, notice }) => (shortfall ?? notice)?.code ?? [])).toContain('restored')
  }
})
