// A PostgreSQL primary with a synchronous standby, behind an address that an operator moves from one to the other.
import { once } from 'node:events'
import { type AddressInfo, connect, createServer, type Socket } from 'node:net'
import { pipeline } from 'node:stream'
import { Postgres } from '../bench/postgres-server.js'

const SETTINGS = { logging_collector: 'on', synchronous_standby_names: '*', wal_retrieve_retry_interval: '200ms' }

type Pause = (ms: number) => Promise<unknown>

export class Cluster {
  readonly #address = createServer({ noDelay: true }, (socket) => this.#relay(socket)).unref()
  /** Where new connections go. Open ones stay where they are, as they do when a DNS name changes. */
  #addressed: Postgres

  static async start(): Promise<Cluster> {
    const primary = await Postgres.start(SETTINGS)
    const standby = await primary.startStandby().catch(async (error: unknown) => {
      await primary.remove()
      throw error
    })
    const cluster = new Cluster(primary, standby)
    await once(cluster.#address.listen(0, '127.0.0.1'), 'listening')
    return cluster
  }

  private constructor(
    public primary: Postgres,
    private standby: Postgres,
  ) {
    this.#addressed = primary
  }

  get url(): string {
    return `postgres://postgres@127.0.0.1:${(this.#address.address() as AddressInfo).port}/postgres`
  }

  get dir(): string {
    return this.primary.dir
  }

  /** The old primary comes back as the standby, and the address still leads to it for `lateMs`. */
  async switchOver(pause: Pause, lateMs: number): Promise<void> {
    await this.#promote('SIGINT', pause)
    await this.standby.follow(this.primary)
    await pause(lateMs)
    this.#addressed = this.primary
  }

  /** The primary crashes. It may have written what the standby never got, so it comes back as a fresh copy. */
  async failOver(pause: Pause): Promise<void> {
    await this.#promote('SIGQUIT', pause)
    this.#addressed = this.primary
    await this.standby.copyAndFollow(this.primary)
  }

  async stop(signal: NodeJS.Signals): Promise<void> {
    await Promise.all([this.primary.stop(signal), this.standby.stop(signal)])
  }

  async remove(): Promise<void> {
    await Promise.all([this.primary.remove(), this.standby.remove()])
  }

  /** A primary that has just restarted may show commits that its standby lacks, so this first waits for the standby. */
  async #promote(signal: NodeJS.Signals, pause: Pause): Promise<void> {
    const { primary, standby } = this
    const position = await primary.query('SELECT pg_current_wal_flush_lsn()')
    const inStep = `SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync' AND flush_lsn >= '${position}'`
    while ((await primary.query(inStep)) === '0') await pause(100)
    await primary.stop(signal)
    await standby.promote()
    this.primary = standby
    this.standby = primary
  }

  #relay(near: Socket): void {
    pipeline(near, connect({ port: this.#addressed.port, host: '127.0.0.1', noDelay: true }), near, () => undefined)
  }
}
