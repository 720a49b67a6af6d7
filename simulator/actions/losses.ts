// The four ways in which a gateway loses history. Each saves a state, lets the run go on, and then goes back to it.
import { readdirSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { recordEarlierRestore, restore } from '../../src/node/restore.js'
import type { Loss } from '../model/history.js'
import type { Replica } from '../parties/gateway.js'
import { readFiles, writeFiles } from '../runtime/disk.js'
import { environment } from '../runtime/environment.js'
import { type Action, type Scene, someTime } from './action.js'
import { WORKLOAD } from './workload.js'

export const LOSSES: Record<string, Action> = {
  restore: { weight: 3, run: (scene) => onSqlite(scene, restoreBackup) },
  'harmless-restore': { weight: 1, run: (scene) => onSqlite(scene, restoreAtOnce) },
  'old-data': { weight: 2, run: (scene) => onSqlite(scene, putBackData) },
  'new-store': { weight: 1, run: (scene) => onSqlite(scene, startAnew) },
  failover: { weight: 4, run: failOver },
}

export async function onSqlite(scene: Scene, story: (scene: Scene, replica: Replica) => Promise<void>): Promise<void> {
  const { disk, replicas } = scene.gateway
  if (!disk.database) await scene.gateway.exclusively(() => story(scene, replicas[0] as Replica))
}

async function restoreBackup(scene: Scene, replica: Replica): Promise<void> {
  const { world, gateway } = scene
  await scene.interlude(2)
  const since = world.history.now()
  const backup = await gateway.admin('GET', '/admin/backup')
  if (backup.status !== 200) return
  world.history.tell(`${gateway.id} is backed up`)
  await scene.interlude(4)
  const withJournal = mayLoseMachine(scene)
  await goDown(scene, replica, { since, withJournal })
  world.inject('restore', `${gateway.id} is restored from its backup${withJournal ? ', on a new machine' : ''}`)
  if (withJournal) removeState(replica)
  await runRestore(scene, replica, backup.body)
  await comeBack(scene, replica)
}

/** The backup is the store's last state, so nothing is lost. */
async function restoreAtOnce(scene: Scene, replica: Replica): Promise<void> {
  const { world, gateway } = scene
  await replica.stop()
  const backup = await replica.backUpWhileStopped()
  const now = world.history.now()
  world.history.losses.push({ ...ORDINARY, gateway: gateway.id, since: now, at: now, isHarmless: true })
  world.inject('harmless-restore', `${gateway.id} is stopped, backed up and restored`)
  await runRestore(scene, replica, backup)
  await replica.start()
}

/** The copy is an atomic snapshot of the volume. The operator may or may not run `restore --record`. */
async function putBackData(scene: Scene, replica: Replica): Promise<void> {
  const { world, gateway } = scene
  const { folder, log } = replica
  await scene.interlude(2)
  const [since, files] = [world.history.now(), readFiles(folder.dataDir)]
  world.history.tell(`data/ of ${gateway.id} is copied`)
  await scene.interlude(4)
  await blockJournal(scene, replica)
  await goDown(scene, replica, { since })
  const isRecorded = world.random.chance(0.4)
  world.inject('old-data', `the old data/ of ${gateway.id} is put back, ${isRecorded ? 'with' : 'without'} a record`)
  writeFiles(folder.dataDir, files)
  if (isRecorded) await insist(scene, () => replica.command(() => recordEarlierRestore(folder, log)))
  await comeBack(scene, replica)
}

async function startAnew(scene: Scene, replica: Replica): Promise<void> {
  const { world, gateway } = scene
  await scene.interlude(3)
  await blockJournal(scene, replica)
  const withJournal = mayLoseMachine(scene)
  await goDown(scene, replica, { since: 0, withJournal, isHidden: withJournal })
  world.inject('new-store', `${gateway.id} starts with an empty store${withJournal ? ', on a new machine' : ''}`)
  if (withJournal) removeState(replica)
  else rmSync(replica.folder.dataDir, { recursive: true })
  await comeBack(scene, replica)
}

/** The replicas keep running while their database goes back. */
async function failOver(scene: Scene): Promise<void> {
  const { world, gateway } = scene
  const { database } = gateway.disk
  if (!database) return
  await gateway.exclusively(async () => {
    const [since, files] = [world.history.now(), database.copy()]
    world.history.tell(`the standby of ${gateway.id} stops following`)
    await scene.interlude(3)
    await scene.stir()
    world.inject('failover', `the database of ${gateway.id} fails over to that standby`)
    world.history.losses.push({ ...ORDINARY, gateway: gateway.id, since, at: world.history.now() })
    await world.history.during('store', gateway.id, () => database.failOver(files))
    await scene.interlude(3)
  })
}

/**
 * The gateway erases while its journal cannot be written, and crashes. The store is lost as soon as the status no longer
 * reports the journal, so the checks fail if the journal still lacks an erasure by then.
 */
async function blockJournal(scene: Scene, replica: Replica): Promise<void> {
  const { world, gateway } = scene
  if (!world.plan.traits.has('unwritable-journal') || environment.unwritable) return
  world.inject('unwritable-journal', `the journal of ${gateway.id} cannot be written`)
  environment.unwritable = replica.folder.journalFile
  await WORKLOAD['operator-erases']?.run(scene)
  replica.process.kill()
  await replica.start()
  await world.sleep(someTime(world) / 8)
  environment.unwritable = undefined
  for (; ; await world.sleep(1000)) {
    const { status, body } = await gateway.admin('GET', '/admin/status')
    if (status === 200 && !body.includes('erasure-not-journaled')) return
  }
}

const ORDINARY = { withJournal: false, isHidden: false, isHarmless: false }

export async function goDown(
  { world, gateway, stir }: Scene,
  replica: Replica,
  loss: Partial<Loss> & { since: number },
) {
  await stir()
  if (world.random.chance(0.3)) await replica.stop()
  else replica.process.kill()
  world.history.losses.push({ ...ORDINARY, gateway: gateway.id, at: world.history.now(), ...loss })
}

export async function comeBack({ world, interlude }: Scene, replica: Replica): Promise<void> {
  await interlude(1)
  await world.sleep(someTime(world) / 8)
  await replica.start()
  await interlude(3)
}

/** Recovery rests on partners that remember, so only one journal is lost in a run. */
function mayLoseMachine({ world }: Scene): boolean {
  return !world.history.losses.some(({ withJournal }) => withJournal) && world.random.chance(0.4)
}

/** Leaves only what an operator keeps elsewhere: the settings, the cards and the secrets. */
function removeState({ folder }: Replica): void {
  const kept = [folder.configFile, folder.keysDir, folder.secretsDir]
  for (const name of readdirSync(folder.dir))
    if (!kept.includes(join(folder.dir, name))) rmSync(join(folder.dir, name), { recursive: true })
}

function runRestore(scene: Scene, replica: Replica, backup: Buffer): Promise<void> {
  const file = join(scene.world.dir, `${replica.host}.backup`)
  writeFileSync(file, backup)
  return insist(scene, () => replica.command(() => restore(replica.folder, file, async () => undefined, replica.log)))
}

/** A command can fail while the disk does. */
async function insist({ world }: Scene, command: () => Promise<unknown>): Promise<void> {
  for (; ; await world.sleep(2000)) {
    const failure = await command().then(() => undefined, String)
    if (failure === undefined) return
    world.history.tell(`the command fails: ${failure}`)
  }
}
