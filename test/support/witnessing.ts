// What tests of witnessing do to a gateway, and ask of it.
import { cpSync, rmSync } from 'node:fs'
import { expect } from 'vitest'
import { eventually, scratch, sleep } from './environment.js'
import { dumpOf, postgresTool, sql } from './postgres.js'

/** Waits until `witness` has cosigned all that `log` has done. A gateway with a link has a round when it is asked. */
export function witnessed(log, witness, dialler = log) {
  return eventually(
    async () => {
      await dialler.admin('checkpoints')
      expect((await log.admin('status')).witnesses).toContainEqual(
        expect.objectContaining({ id: witness.id, state: 'current' }),
      )
    },
    30_000,
    250,
  )
}

/** Copies a gateway's store while it is stopped. Returns how to put that copy in the place of the stopped gateway's. */
export async function copyStore(gateway) {
  await gateway.stop()
  const { store, folder } = gateway
  const copy = store ? dumpOf(store) : scratch()
  if (!store) cpSync(folder.dataDir, copy, { recursive: true })
  return async () => {
    await loseStore(gateway)
    if (store) postgresTool('psql', store, ['-Xq', '-v', 'ON_ERROR_STOP=1'], copy)
    else cpSync(copy, folder.dataDir, { recursive: true })
  }
}

/** Deletes the store. It first waits out the 500 ms for which a partner trusts a greeting, as any real loss would. */
export async function loseStore({ store, folder }) {
  await sleep(600)
  rmSync(folder.dataDir, { recursive: true, force: true })
  if (store) sql(store, `DROP SCHEMA ${new URL(store).searchParams.get('schema')} CASCADE`)
}

export const loseJournal = ({ folder }) => rmSync(folder.journalFile, { force: true })

/** The journal and the files beside it, which go with the machine. */
export function loseFilesBeside({ folder }) {
  for (const ending of ['', '.head', '.signed']) rmSync(folder.journalFile + ending, { force: true, recursive: true })
}
