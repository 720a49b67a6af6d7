// A real PostgreSQL on loopback, with its files in a folder of its own. The tests and the soak run use it too.
import { execFile, execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { chownSync, existsSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { delimiter, join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'
import { freePort } from './free-port.js'

const DEBIAN = '/usr/lib/postgresql'
const FOLDERS = [
  ...(process.env.PATH ?? '').split(delimiter),
  ...(existsSync(DEBIAN) ? readdirSync(DEBIAN).map((version) => join(DEBIAN, version, 'bin')) : []),
]

/** The folder of the server's programs, if there is one. */
export const POSTGRES = FOLDERS.find((folder) =>
  ['initdb', 'pg_isready'].every((name) => existsSync(join(folder, name))),
)

/** It refuses to run as root. */
export const NOBODY = process.getuid?.() === 0 ? { uid: 65_534, gid: 65_534 } : undefined

export class Postgres {
  readonly dir = mkdtempSync(join(tmpdir(), 'stampgate-postgres-'))
  port = 0
  /** A command that the server is started as an argument of. It must not leave the server running as root. */
  under: string[] = []
  #settings: Record<string, string> = {}
  #server?: ReturnType<typeof spawn>

  /** Unless told otherwise it does not sync, which only a crash of the machine would show. */
  static async start(settings: Record<string, string> = {}, files: Record<string, string> = {}): Promise<Postgres> {
    const postgres = new Postgres()
    const { dir } = postgres
    if (NOBODY) chownSync(dir, NOBODY.uid, NOBODY.gid)
    execFileSync(join(POSTGRES ?? '', 'initdb'), ['-D', dir, '-U', 'postgres', '-A', 'trust', '-E', 'UTF8', '-N'], {
      ...NOBODY,
      cwd: dir,
      env: { ...process.env, LC_ALL: 'C' },
      stdio: 'pipe',
    })
    postgres.port = await freePort()
    postgres.#settings = { max_connections: '300', fsync: 'off', wal_keep_size: '64MB', ...settings }
    for (const [name, text] of Object.entries(files)) postgres.#write(name, text)
    return postgres.resume()
  }

  /** A copy of this server that follows it by streaming replication. */
  async startStandby(): Promise<Postgres> {
    const standby = new Postgres()
    if (NOBODY) chownSync(standby.dir, NOBODY.uid, NOBODY.gid)
    standby.port = await freePort()
    standby.#settings = this.#settings
    return standby.copyAndFollow(this)
  }

  /** Starts a stopped server as a standby. It must have nothing that `primary` lacks. */
  follow(primary: Postgres): Promise<this> {
    this.#settings = { ...this.#settings, primary_conninfo: `host=127.0.0.1 port=${primary.port} user=postgres` }
    this.#write('standby.signal', '')
    return this.resume()
  }

  /** The same for a server that may have: its files are replaced by a copy of the primary's. */
  async copyAndFollow(primary: Postgres): Promise<this> {
    for (const name of readdirSync(this.dir)) rmSync(join(this.dir, name), { recursive: true })
    const args = ['-d', primary.url, '-D', this.dir, '--checkpoint=fast', '--no-sync', '--no-manifest']
    await promisify(execFile)(join(POSTGRES ?? '', 'pg_basebackup'), args, { ...NOBODY, cwd: this.dir })
    return this.follow(primary)
  }

  async promote(): Promise<void> {
    await this.query('SELECT pg_promote()')
  }

  /** The first value of the answer, as text. */
  async query(statement: string): Promise<string> {
    const args = ['-d', this.url, '-AtXq', '-c', statement]
    return (await promisify(execFile)(join(POSTGRES ?? '', 'psql'), args)).stdout.trim()
  }

  get url(): string {
    return `postgres://postgres@127.0.0.1:${this.port}/postgres`
  }

  async resume(): Promise<this> {
    const all = { listen_addresses: '127.0.0.1', port: this.port, unix_socket_directories: this.dir, ...this.#settings }
    const lines = Object.entries(all).map(([name, value]) => `${name} = '${value}'\n`)
    this.#write('postgresql.auto.conf', lines.join(''))
    const [file = '', ...args] = [...this.under, join(POSTGRES ?? '', 'postgres'), '-D', this.dir]
    const server = spawn(file, args, { ...(this.under.length === 0 && NOBODY), cwd: this.dir, stdio: 'ignore' })
    this.#server = server
    const isReady = async (): Promise<boolean> =>
      (await once(spawn(join(POSTGRES ?? '', 'pg_isready'), ['-qh', this.dir, '-p', String(this.port)]), 'exit'))[0] ===
      0
    while (!(await isReady())) {
      if (server.exitCode !== null) throw new Error('PostgreSQL did not start.')
      await sleep(25)
    }
    return this
  }

  /** SIGQUIT ends it as a crash would, so that it recovers from its log at the next start. */
  async stop(signal: NodeJS.Signals = 'SIGINT'): Promise<void> {
    const server = this.#server
    this.#server = undefined
    if (server?.kill(signal)) await once(server, 'exit')
  }

  async remove(): Promise<void> {
    await this.stop('SIGQUIT')
    rmSync(this.dir, { recursive: true, force: true })
  }

  #write(name: string, text: string): void {
    writeFileSync(join(this.dir, name), text, { mode: 0o600 })
    if (NOBODY) chownSync(join(this.dir, name), NOBODY.uid, NOBODY.gid)
  }
}
