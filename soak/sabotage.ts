// Real harm to the running system, to show that a run can fail. The checks are not told of it.
import pg from 'pg'
import type { Strike } from './faults.js'
import { ACME, GLOBEX } from './federation.js'
import type { System } from './system.js'
import type { Wire } from './wire.js'

const QUEUE = `stampgate.items WHERE peer = '${GLOBEX}' AND state = 'queued'`
/** The last 20 queued items, once the queue is so long that none of them can have been sent. */
const NEWEST = `SELECT position FROM ${QUEUE} AND (SELECT count(*) FROM ${QUEUE}) > 100 ORDER BY position DESC LIMIT 20`

export const SABOTAGE: Record<string, (system: System) => Strike> = {
  /** Deletes envelopes from a queue in the database. */
  loss: (system) => tamper(system, `DELETE FROM ${QUEUE} AND position IN (TABLE newest)`),

  /** Turns the end of that queue back to front. */
  swap: (system) =>
    tamper(
      system,
      `UPDATE stampgate.items
        SET envelope = other.envelope, item = jsonb_set(other.item::jsonb, '{position}', to_jsonb(items.position))
        FROM (SELECT * FROM ${QUEUE}) other
        WHERE items.peer = other.peer AND items.position IN (TABLE newest)
          AND other.position = (SELECT min(position) + max(position) FROM newest) - items.position`,
    ),

  /** Tells a gateway that its hub in the US is in France. Its ledger then shows nothing wrong. */
  leak: (system) => ({
    target: 'settings',
    run: () => system.organisationOf(GLOBEX).change('peer', 'update', 'globex.branch', '--location', 'FR'),
  }),
}

/** Cuts the link until its queue is long enough for the statement to change a row. */
function tamper({ postgres, workspace, wires, book }: System, statement: string): Strike {
  const wire = wires.find(({ caller, callee }) => caller === ACME && callee === GLOBEX) as Wire
  const changesRows = async (): Promise<boolean> => {
    const client = new pg.Client(postgres.url).on('error', () => undefined)
    // The database may be away.
    const result = await client
      .connect()
      .then(() => client.query(`WITH newest AS (${NEWEST}) ${statement}`))
      .catch(() => undefined)
    await client.end()
    return Boolean(result?.rowCount)
  }
  return {
    target: wire.name,
    async run() {
      wire.cut()
      while (!(await changesRows())) {
        if (book.accepted.size === book.envelopes.length)
          throw new Error('Too few envelopes were queued to do any harm. Give more with --envelopes.')
        await workspace.sleep(100)
      }
      await wire.open()
    },
  }
}
