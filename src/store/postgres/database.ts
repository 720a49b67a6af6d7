// Connections to PostgreSQL. Every failure is a `DatabaseFault`, and the next query tries again. Answers from a standby
// are refused, because a standby may lack the latest commits.
import { once } from 'node:events'
import { checkServerIdentity } from 'node:tls'
import pg from 'pg'
import { Refusal, reasonOf } from '../../base/refusal.js'
import type { Address } from './address.js'

/** A transaction that is idle for this long belongs to a frozen replica. It is ended, to free its lock. */
export const SILENT_MS = 5000

const CONNECT_MS = 4000
/** This must be longer than the wait for a frozen replica's lock. */
const QUERY_MS = 15_000
const POOL_SIZE = 4
/** How long a test notification may take to arrive, once the server has confirmed it. */
const NOTIFY_MS = 500

/** Every read and every transaction selects this, because a pooler can route one connection to different servers. */
const SERVER = `current_setting('transaction_read_only') = 'on' AS is_read_only,
  extract(epoch FROM pg_postmaster_start_time())::text AS started_at`

interface Server {
  is_read_only: boolean
  started_at: string
}

/** Each setting is local to the transaction, so that neither the server's defaults nor a pooler can change it. */
const BEGIN = `BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL synchronous_commit = on;
  SET LOCAL idle_in_transaction_session_timeout = ${SILENT_MS}; SELECT ${SERVER}`

export interface Login {
  address: Address
  /** Called for each new connection, so that the password can change while the gateway runs. */
  password(): string | undefined
  readFile(path: string): string
}

export interface Session {
  /** Queries that are sent without waiting for each other share a round trip, and run in order. */
  query<Row>(text: string, values?: unknown[]): Promise<Row[]>
}

export interface SqlTransaction extends Session {
  commit(): Promise<void>
  /** Rolls back unless the transaction was committed, and releases the connection. */
  end(): void
}

export interface Listener extends Session {
  /** As `Database.query`. */
  select: Session['query']
  /** False behind a pooler that pools by transaction, where `LISTEN` has no effect. */
  hears: boolean
  isClosed(): boolean
  close(): void
}

/**
 * The message is safe to show to any client. The cause may name the server and the user, and is for the operator only.
 */
export class DatabaseFault extends Refusal {
  constructor(override readonly cause: unknown) {
    super('store-unavailable', "The gateway's database cannot be used just now. Try again.", { retryAfter: 1 })
  }

  /** The server's SQLSTATE, or a system error such as ECONNREFUSED. */
  get causeCode(): string {
    return (this.cause as { code?: string }).code ?? ''
  }
}

/** The driver leaves the socket open when it abandons a login, and that socket would keep the process alive. */
class Client extends pg.Client {
  constructor(config?: pg.ClientConfig) {
    super(config)
    // A connection that breaks fails its queries, and a pool drops it.
    this.on('error', () => undefined)
  }

  override connect(): Promise<pg.Client>
  override connect(done: (error: Error) => void): void
  override connect(done?: (error: Error) => void): Promise<pg.Client> | undefined {
    const connecting = super.connect()
    connecting.catch(() => this.connection.stream.destroy())
    if (!done) return connecting
    connecting.then(() => (done as () => void)(), done)
    return undefined
  }
}

export class Database implements Session {
  /** The schema's name, quoted for use before a table's name. */
  readonly schema: string
  /** The name of the channel for this gateway's signals, and of its connections. */
  readonly name: string
  readonly #config: pg.ClientConfig
  readonly #readers: pg.Pool
  readonly #connecting = new Set<Promise<unknown>>()
  /** A separate pool from the readers, because the holder of a lock must still be able to read. */
  readonly #writers: pg.Pool
  /** For each open connection, the start time of the server that last answered on it. */
  readonly #servers = new Map<pg.Client, string>()

  constructor(
    { address, password, readFile }: Login,
    private readonly failed: (reason: string) => void,
  ) {
    const { host, port, user, database, schema, tls } = address
    const read = (file?: string): string | undefined => file && readFile(file)
    this.schema = `"${schema}"`
    this.name = `stampgate ${schema}`
    this.#config = {
      ...{ host, port, user, database },
      password: () => password() ?? '',
      ssl: tls !== undefined && {
        ...{ ca: read(tls.ca), cert: read(tls.cert), key: read(tls.key) },
        rejectUnauthorized: true,
        checkServerIdentity: (_, certificate) => (tls.checksName ? checkServerIdentity(host, certificate) : undefined),
      },
      application_name: this.name,
      pipeline: true,
      keepAlive: true,
      connectionTimeoutMillis: CONNECT_MS,
      query_timeout: QUERY_MS,
    }
    this.#readers = this.#pool()
    this.#writers = this.#pool()
  }

  /** For a SELECT. Anything else goes through `write`, `transaction` or `begin`. */
  async query<Row>(text: string, values?: unknown[]): Promise<Row[]> {
    const connecting = this.#readers.connect()
    this.#connecting.add(connecting)
    const client = await this.#guarded(connecting).finally(() => this.#connecting.delete(connecting))
    let isReusable = false
    try {
      const rows = await this.#select<Row>(client, text, values)
      isReusable = true
      return rows
    } finally {
      client.release(!isReusable)
    }
  }

  /** One statement, durable on resolve. */
  async write(text: string, values?: unknown[]): Promise<void> {
    const transaction = await this.begin()
    await Promise.all([transaction.query(text, values), transaction.commit()]).finally(transaction.end)
  }

  /** Runs `work` in a transaction, and commits unless `work` throws. */
  async transaction<T>(work: (session: Session) => Promise<T>): Promise<T> {
    const transaction = await this.begin()
    try {
      const result = await work(transaction)
      await transaction.commit()
      return result
    } finally {
      transaction.end()
    }
  }

  async begin(): Promise<SqlTransaction> {
    const client = await this.#guarded(this.#writers.connect())
    // Several statements in one text have one result each.
    const results = client.query(BEGIN) as Promise<unknown> as Promise<pg.QueryResult<Server>[]>
    const begun = this.#guarded(results.then((all) => this.#checkServer(client, all.at(-1)?.rows[0])))
    // After one statement has failed, all that follow fail too. They report the first fault, which names the cause.
    let last: Promise<unknown> = begun
    const inTurn = <T>(answer: Promise<T>): Promise<T> => {
      answer.catch(() => undefined)
      const next = last.then(() => answer)
      last = next
      return next
    }
    let isCommitted = false
    begun.catch(() => undefined)
    return {
      query: (text, values) => inTurn(this.#rows(client.query(text, values))),
      commit: async () => {
        await inTurn(this.#guarded(client.query('COMMIT')))
        isCommitted = true
      },
      end() {
        if (isCommitted) client.release()
        else Promise.all([begun, client.query('ROLLBACK')]).then(() => client.release(), client.release)
      },
    }
  }

  /** Opens a dedicated connection that receives this gateway's signals. Its queries time out sooner than others. */
  async listen(heard: (payload: string) => void): Promise<Listener> {
    const client = new Client({ ...this.#config, query_timeout: CONNECT_MS })
    client.on('notification', ({ channel, payload = '' }) => channel === this.name && heard(payload))
    const close = (): void => void client.connection.stream.destroy()
    const query: Session['query'] = (text, values) => this.#rows(client.query(text, values))
    const select: Session['query'] = (text, values) => this.#select(client, text, values)
    try {
      await this.#guarded(client.connect())
      await select('SELECT')
      const hears = await this.#canListen(client)
      if (hears) await query(`LISTEN "${this.name}"`)
      return { query, select, hears, close, isClosed: () => client.connection.stream.destroyed }
    } catch (error) {
      close()
      throw error
    }
  }

  /**
   * Ends the transactions of frozen replicas. The server's own timeout does not run while it waits for the rest of a
   * statement.
   */
  async endSilentTransactions(): Promise<void> {
    await this.query(
      `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE application_name = $1 AND datname = current_database() AND wait_event = 'ClientRead'
          AND xact_start IS NOT NULL AND state_change < now() - interval '${SILENT_MS} milliseconds'`,
      [this.name],
    )
  }

  async close(): Promise<void> {
    // A pool that is ending gives out no connections. Wait first, so that the last commit's signal still gets one.
    await Promise.allSettled(this.#connecting)
    await Promise.all([this.#readers.end(), this.#writers.end()])
  }

  #pool(): pg.Pool {
    const pool = new pg.Pool({
      ...this.#config,
      Client,
      max: POOL_SIZE,
      idleTimeoutMillis: 60_000,
      allowExitOnIdle: true,
    })
    return pool.on('error', () => undefined)
  }

  /** Tests LISTEN on a separate channel, so that a pooler's connection is not left listening to the real channel. */
  async #canListen(client: Client): Promise<boolean> {
    const channel = crypto.randomUUID()
    await this.#rows(client.query(`LISTEN "${channel}"`))
    const timeout = new AbortController()
    const heard = once(client, 'notification', { signal: timeout.signal }).then(Boolean, () => false)
    await this.query("SELECT pg_notify($1, '')", [channel])
    const timer = setTimeout(() => timeout.abort(), NOTIFY_MS)
    return heard.finally(() => clearTimeout(timer))
  }

  /** The join returns one row even if the query finds none, so that an empty answer from a standby is refused too. */
  #select<Row>(client: pg.Client, text: string, values?: unknown[]): Promise<Row[]> {
    const joined = `SELECT * FROM (SELECT ${SERVER}) AS server
      LEFT JOIN (SELECT true AS is_found, * FROM (${text}) AS asked) AS found ON true`
    const checked = client.query<Server & { is_found: true | null }>(joined, values).then(({ rows }) => {
      this.#checkServer(client, rows[0])
      return rows.filter(({ is_found }) => is_found) as Row[]
    })
    return this.#guarded(checked)
  }

  /**
   * Throws for a standby. Once a new primary answers, closes the connections to the old primary, which may still run.
   */
  #checkServer(client: pg.Client, server?: Server): void {
    if (!server || server.is_read_only) throw new Error('the server is a standby, or read-only')
    if (!this.#servers.has(client)) client.once('end', () => this.#servers.delete(client))
    this.#servers.set(client, server.started_at)
    for (const [other, startedAt] of this.#servers)
      if (startedAt !== server.started_at) other.connection.stream.destroy()
  }

  async #rows<Row>(result: Promise<pg.QueryResult>): Promise<Row[]> {
    return (await this.#guarded(result)).rows
  }

  #guarded<T>(call: Promise<T>): Promise<T> {
    return call.catch((error: unknown) => {
      this.failed(reasonOf(error))
      throw new DatabaseFault(error)
    })
  }
}
