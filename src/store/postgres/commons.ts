import type { Revocations } from '../../chain/revocations.js'
import { type Commons, LEASE_MS, type Report, type Signal, type View } from '../commons.js'
import type { Database, Session } from './database.js'
import { instanceIn } from './schema.js'

const LEASE = `interval '${LEASE_MS} milliseconds'`

/** How long a replica that went silent stays listed. */
const LISTED = "interval '10 minutes'"

export class PostgresCommons implements Commons {
  onSignal?: (signal: Signal) => void
  /** Tells our own signals, which come back to us, from those of others. */
  readonly #sender = crypto.randomUUID()
  /** Meetings use the connection that listens, so one that has broken is found and replaced within a meeting. */
  #session?: Session & { close(): void }
  /** The folder's hash, by the setup's. */
  readonly #allowedClaims = new Map<string, string>()

  constructor(private readonly database: Database) {}

  async meet<Presence>(report?: Report<Presence>): Promise<View<Presence>> {
    this.#session ??= await this.database.listen((payload) => this.#heard(payload))
    try {
      const claim = report?.putInForce
      const putInForce = claim && this.#allowedClaims.has(claim.hash) ? claim : undefined
      const reporting = report && this.#report(this.#session, { ...report, putInForce })
      const [, view] = await Promise.all([reporting, this.#look(this.#session)])
      if (putInForce) this.#allowedClaims.delete(putInForce.hash)
      return view as View<Presence>
    } catch (error) {
      this.close()
      throw error
    }
  }

  allowClaim(hash: string, folderHash: string): void {
    this.#allowedClaims.set(hash, folderHash)
  }

  async replacedAt(folderHash: string): Promise<number | undefined> {
    const { database } = this
    const query = `SELECT replaced FROM ${database.schema}.folders WHERE hash = $1`
    const [row] = await database.query<{ replaced: Date | null }>(query, [folderHash])
    return row?.replaced?.getTime()
  }

  async revoke(revocations: Revocations): Promise<void> {
    const { database } = this
    await database.query(
      `UPDATE ${database.schema}.gateway SET in_force = jsonb_set(in_force, '{revocations}', (in_force -> 'revocations') || $1::jsonb)`,
      [JSON.stringify(revocations)],
    )
    await this.sendIn(database, { type: 'look' })
  }

  async leave(id: string): Promise<void> {
    const { schema } = this.database
    if (!this.#session) return
    await Promise.all([
      this.#session.query(`DELETE FROM ${schema}.replicas WHERE id = $1`, [id]),
      this.#giveUpLease(this.#session, id),
      this.sendIn(this.#session, { type: 'look' }),
    ])
  }

  send(signal: Signal): void {
    this.sendIn(this.database, signal).catch(() => undefined)
  }

  /** In a transaction, it is heard once that has committed. */
  sendIn(session: Session, signal: Signal): Promise<unknown> {
    return session.query('SELECT pg_notify($1, $2)', [this.database.name, JSON.stringify([this.#sender, signal])])
  }

  close(): void {
    this.#session?.close()
    this.#session = undefined
  }

  /** Each statement is a transaction of its own, so a replica that freezes here holds no lock. */
  #report(session: Session, { id, presence, wantsLease, putInForce }: Report<unknown>): Promise<unknown> {
    const { schema } = this.database
    return Promise.all([
      putInForce &&
        session.query(
          `WITH others AS (UPDATE ${schema}.folders SET replaced = now() WHERE replaced IS NULL AND hash <> $2),
            own AS (INSERT INTO ${schema}.folders VALUES ($2) ON CONFLICT (hash) DO UPDATE SET replaced = NULL)
          UPDATE ${schema}.gateway SET in_force = $1::jsonb || jsonb_build_object('revocations',
            coalesce(in_force -> 'revocations', '{}') || ($1::jsonb -> 'revocations'))`,
          [JSON.stringify(putInForce), this.#allowedClaims.get(putInForce.hash)],
        ),
      session.query(
        `WITH forgotten AS (DELETE FROM ${schema}.replicas WHERE heard < now() - ${LISTED} AND id <> $1)
          INSERT INTO ${schema}.replicas VALUES ($1, now(), $2) ON CONFLICT (id) DO UPDATE SET heard = now(), presence = $2`,
        [id, JSON.stringify(presence)],
      ),
      wantsLease
        ? // A lease that ends later than any could is from before the server's clock was set back.
          session.query(
            `UPDATE ${schema}.lease SET holder = $1, ends = now() + ${LEASE}
              WHERE holder = $1 OR ends NOT BETWEEN now() AND now() + 2 * ${LEASE}`,
            [id],
          )
        : this.#giveUpLease(session, id),
      putInForce && this.sendIn(session, { type: 'look' }),
    ])
  }

  #giveUpLease(session: Session, id: string): Promise<unknown> {
    return session.query(
      `UPDATE ${this.database.schema}.lease SET holder = NULL, ends = '-infinity' WHERE holder = $1`,
      [id],
    )
  }

  async #look(session: Session): Promise<View<unknown>> {
    const { schema } = this.database
    const [row] = await session.query<{ view: View<string> }>(`SELECT json_strip_nulls(json_build_object(
      'time', floor(extract(epoch FROM now()) * 1000),
      'instance', ${instanceIn(schema)},
      'inForce', (SELECT in_force FROM ${schema}.gateway),
      'leader', (SELECT holder FROM ${schema}.lease WHERE ends > now()),
      'versions', ARRAY(SELECT version FROM ${schema}.shards ORDER BY shard),
      'replicas', ARRAY(
        SELECT json_build_object('id', id, 'heardAt', heard, 'isAlive', heard BETWEEN now() - ${LEASE} AND now() + ${LEASE}, 'presence', presence)
        FROM ${schema}.replicas ORDER BY id))) AS view`)
    const view = row?.view as View<string>
    return { ...view, replicas: view.replicas.map((each) => ({ ...each, presence: JSON.parse(each.presence) })) }
  }

  #heard(payload: string): void {
    try {
      const [sender, signal] = JSON.parse(payload) as [string, Signal]
      if (sender !== this.#sender) this.onSignal?.(signal)
    } catch {
      // Anyone in the database can notify a channel.
    }
  }
}
