// Steps that tests of a restored gateway share. In a pair, acme sends to globex.
import { join } from 'node:path'
import { expect } from 'vitest'
import { eventually, scratch } from './environment.js'
import { erase, expectHolders } from './erasure.js'
import { route } from './gateway.js'
import { hub } from './parties.js'
import { numbered } from './scenario.js'
import { loseFilesBeside, loseStore } from './witnessing.js'

/** Backs the gateway up with its own release. Returns how to restore that backup without the journal, and start. */
export async function backUp(gateway) {
  const file = join(scratch(), 'gateway.backup')
  const run = async (...args) =>
    expect(await gateway.release.stampgate(gateway.folder.dir, ...args)).toMatchObject({ code: 0 })
  await run('backup', '--out', file)
  return async () => {
    await gateway.stop()
    await loseStore(gateway)
    loseFilesBeside(gateway)
    await run('restore', file)
    await gateway.resume()
  }
}

/** Waits until the partner has given the restored gateway their shared history. */
export const answered = (restored, { id }) =>
  eventually(async () => expect((await restored.peer(id)).awaited_after_restore).toBeUndefined(), 180_000, 1000)

/** Sends three envelopes, backs `restored` up, and then has the second envelope erased. */
export async function eraseAfterBackup({ acme, globex }, restored) {
  const sent = numbered(3)
  await acme.send('acme.hub', sent)
  await acme.expectPeer(globex.id, { delivered: 3 })
  const restore = await backUp(restored)
  await erase(acme, sent[1])
  await expectHolders(acme, sent[1], [{ peer: globex.id, state: 'confirmed' }])
  return { sent, restore }
}

/** Gives acme a reader of its own, sends two envelopes, and backs acme up. */
export async function backUpSender({ acme, globex }) {
  await acme.change(({ peers, routes }) => {
    Object.assign(peers, hub('acme.reader', 'DE'))
    routes.push(route('acme.hub', 'acme.reader'))
  })
  const sent = numbered(2)
  await acme.send('acme.hub', sent)
  await acme.expectPeer(globex.id, { delivered: 2 })
  return { sent, restore: await backUp(acme) }
}
