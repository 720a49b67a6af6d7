import { setTimeout as sleep } from 'node:timers/promises'
import type { Revocations } from '../../chain/revocations.js'
import { type ClusterStore, type InForce, LEASE_MS, type Report, type Signal, type View } from '../cluster.js'
import type { Database, Listener, Session } from './database.js'
import { Room } from './room.js'
import { instanceIn } from './schema.js'

const LEASE = `interval '${LEASE_MS} milliseconds'`

/** How long a replica that went silent stays listed. */
const LISTED = "interval '10 minutes'"

/** How often a replica that cannot receive signals polls for the commits of other replicas. */
const POLL_MS = 40

/** Makes the statement's transaction wait for the disk and for a synchronous standby, whatever the server's default. */
const DURABLY = "FROM set_config('synchronous_commit', 'on', true)"

/** The server's time in milliseconds. */
const NOW = 'floor(extract(epoch FROM now()) * 1000)'

/** `folder` is the hash of the folder that was put in force, and `changedAt` tells which of two values is the later. */
type StoredInForce = InForce & { folder?: string; changedAt?: number }

interface StoredView extends View<unknown> {
  inForce?: StoredInForce
  isFull: boolean
}

export class PostgresClusterStore implements ClusterStore {
  readonly room: Room
  onSignal?: (signal: Signal) => void
  /** Identifies our own signals, which PostgreSQL also sends back to us. */
  readonly #sender = crypto.randomUUID()
  /** Heartbeats use the listening connection, so a broken connection is noticed and replaced by the next heartbeats. */
  #session?: Listener
  #lastView?: StoredView
  /** Maps the hash of a setup to the hash of its folder. */
  readonly #allowedClaims = new Map<string, string>()

  /** `onNoSignals` is called for each connection that cannot receive signals. */
  constructor(
    private readonly database: Database,
    private readonly onNoSignals?: () => void,
  ) {
    this.room = new Room(database)
  }

  async meet<Presence>(report?: Report<Presence>): Promise<View<Presence>> {
    const session = this.#session?.isClosed() === false ? this.#session : await this.#connect()
    try {
      const claim = report?.putInForce
      const folder = claim && this.#allowedClaims.get(claim.hash)
      const claiming = claim && folder !== undefined && this.#putInForce(session, { ...claim, folder })
      let [, , view] = await Promise.all([claiming, report && this.#report(session, report), this.#readView(session)])
      if (claim && claiming) this.#allowedClaims.delete(claim.hash)
      const lost = this.#lostInForce(view)
      if (lost) [, view] = await Promise.all([this.#putInForce(session, lost), this.#readView(session)])
      this.#lastView = view
      this.room.review(view.isFull)
      return view as View<unknown> as View<Presence>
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
    await database.write(
      `UPDATE ${database.schema}.gateway SET in_force = in_force || jsonb_build_object('changedAt', ${NOW},
        'revocations', (in_force -> 'revocations') || $1::jsonb)`,
      [JSON.stringify(revocations)],
    )
    await this.#sendIn(database, { type: 'look' })
  }

  async leave(id: string): Promise<void> {
    const { schema } = this.database
    if (!this.#session) return
    await Promise.all([
      this.#session.query(`DELETE FROM ${schema}.replicas WHERE id = $1`, [id]),
      this.#giveUpLease(this.#session, id),
      this.#sendIn(this.#session, { type: 'look' }),
    ])
  }

  send(signal: Signal): void {
    this.#sendIn(this.database, signal).catch(() => undefined)
  }

  close(): void {
    this.#session?.close()
    this.#session = undefined
  }

  /**
   * Never use this in a transaction that writes. NOTIFY would hold a server-wide lock while the commit waits for the
   * disk.
   */
  #sendIn(session: Session, signal: Signal): Promise<unknown> {
    return session.query('SELECT pg_notify($1, $2)', [this.database.name, JSON.stringify([this.#sender, signal])])
  }

  async #connect(): Promise<Listener> {
    const session = await this.database.listen((payload) => this.#onNotification(payload))
    this.#session = session
    if (!session.hears) {
      this.onNoSignals?.()
      // After a failure, the next heartbeat connects again.
      this.#poll(session).catch(() => this.#session === session && this.close())
    }
    return session
  }

  /** Polls in place of the `committed` signals, which calls and subscribers wait for. */
  async #poll(session: Listener): Promise<void> {
    const query = `SELECT shard, commits::float8 AS version FROM ${this.database.schema}.shards`
    const known = new Map<number, number>()
    for (; this.#session === session; await sleep(POLL_MS)) {
      for (const { shard, version } of await session.select<{ shard: number; version: number }>(query)) {
        if (known.get(shard) !== version) this.onSignal?.({ type: 'committed', shard, version })
        known.set(shard, version)
      }
    }
  }

  /** The settings and revocations that were in force, if a failover has lost them. */
  #lostInForce({ instance, inForce }: StoredView): StoredInForce | undefined {
    const known = this.#lastView?.inForce
    const isEarlier = (inForce?.changedAt ?? 0) < (known?.changedAt ?? 0)
    return isEarlier && instance !== this.#lastView?.instance ? known : undefined
  }

  #putInForce(session: Session, inForce: StoredInForce): Promise<unknown> {
    const { schema } = this.database
    return Promise.all([
      session.query(
        `WITH others AS (UPDATE ${schema}.folders SET replaced = now() WHERE replaced IS NULL AND hash <> $2),
          own AS (INSERT INTO ${schema}.folders SELECT $2 WHERE $2 IS NOT NULL ON CONFLICT (hash) DO UPDATE SET replaced = NULL)
        UPDATE ${schema}.gateway SET in_force = $1::jsonb || jsonb_build_object('changedAt', ${NOW}, 'revocations',
          coalesce(in_force -> 'revocations', '{}') || ($1::jsonb -> 'revocations')) ${DURABLY}`,
        [JSON.stringify(inForce), inForce.folder],
      ),
      this.#sendIn(session, { type: 'look' }),
    ])
  }

  /** Each statement is a transaction of its own, so a replica that freezes here holds no lock. */
  #report(session: Session, { id, presence, wantsLease }: Report<unknown>): Promise<unknown> {
    const { schema } = this.database
    return Promise.all([
      session
        .query(
          `WITH forgotten AS (DELETE FROM ${schema}.replicas WHERE heard < now() - ${LISTED} AND id <> $1)
          INSERT INTO ${schema}.replicas VALUES ($1, now(), $2) ON CONFLICT (id) DO UPDATE SET heard = now(), presence = $2`,
          [id, JSON.stringify(presence)],
        )
        // A replica must keep the lease on a full disk too, because only the lease holder erases.
        .catch(async (error: unknown) => (await this.room.noteFailure(error)) || Promise.reject(error)),
      wantsLease
        ? // A lease that ends too far in the future was taken before the server's clock was set back.
          session.query(
            `UPDATE ${schema}.lease SET holder = $1, ends = now() + ${LEASE}
              WHERE holder = $1 OR ends NOT BETWEEN now() AND now() + 2 * ${LEASE}`,
            [id],
          )
        : this.#giveUpLease(session, id),
    ])
  }

  #giveUpLease(session: Session, id: string): Promise<unknown> {
    return session.query(
      `UPDATE ${this.database.schema}.lease SET holder = NULL, ends = '-infinity' WHERE holder = $1`,
      [id],
    )
  }

  async #readView(session: Listener): Promise<StoredView> {
    const { schema } = this.database
    const [row] = await session.select<{ view: StoredView }>(`SELECT json_strip_nulls(json_build_object(
      'time', ${NOW},
      'isFull', (SELECT is_full FROM ${schema}.gateway),
      'instance', ${instanceIn(schema)},
      'inForce', (SELECT in_force FROM ${schema}.gateway),
      'leader', (SELECT holder FROM ${schema}.lease WHERE ends > now()),
      'versions', ARRAY(SELECT commits FROM ${schema}.shards ORDER BY shard),
      'replicas', ARRAY(
        SELECT json_build_object('id', id, 'heardAt', heard, 'isAlive', heard BETWEEN now() - ${LEASE} AND now() + ${LEASE}, 'presence', presence)
        FROM ${schema}.replicas ORDER BY id))) AS view`)
    const view = row?.view as StoredView
    return {
      ...view,
      replicas: view.replicas.map((each) => ({ ...each, presence: JSON.parse(each.presence as string) })),
    }
  }

  #onNotification(payload: string): void {
    try {
      const [sender, signal] = JSON.parse(payload) as [string, Signal]
      if (sender !== this.#sender) this.onSignal?.(signal)
    } catch {
      // Any user of the database can notify a channel, so the payload may not be a signal.
    }
  }
}
