// One `stampgate serve` process with its folder, which the run may end and start again.
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { bin } from '../bench/rig.js'
import type { Launched, Workspace } from './workspace.js'

const START_MS = 90_000
const STOP_MS = 45_000

interface Status {
  peers: { id: string; backlog: number; parked: number }[]
  replicas?: { answering?: boolean; leads: boolean }[]
}

export class Server {
  readonly folder: string
  readonly url: string
  /** Set while it serves, and is not meant to end. */
  #serving?: Launched

  constructor(
    private readonly workspace: Workspace,
    readonly name: string,
    readonly port: number,
  ) {
    this.folder = join(workspace.dir, name)
    this.url = `http://127.0.0.1:${port}`
  }

  /** Starts the process again if the database was down, as a supervisor would. Any other unexpected exit fails the run. */
  async start(): Promise<void> {
    const { workspace, name, folder, port } = this
    const args = [bin('stampgate'), '--dir', folder, 'serve', '--listen', `127.0.0.1:${port}`]
    // /healthz would answer too soon: a replica opens its port first, and still exits if it then loses the database.
    let hasStarted = false
    const launch = (): Launched => {
      const launched = workspace.launch(name, process.execPath, args)
      launched.child.stdout?.on('data', (lines: Buffer) => (hasStarted ||= lines.includes('"event":"listening"')))
      return launched
    }
    let launched = launch()
    for (const end = performance.now() + START_MS; !hasStarted; await workspace.sleep(50)) {
      if (performance.now() > end) throw new Error(`${name} did not start in ${START_MS / 1000} s.`)
      if (launched.child.exitCode === null) continue
      const { output } = await launched.ended
      if (!output.includes('store-unavailable')) throw new Error(`${name} did not start:\n${output}`)
      launched = launch()
    }
    this.#serving = launched
    void launched.ended.then(({ code, output }) => {
      if (this.#serving === launched) workspace.abort(new Error(`${name} ended unasked, with ${code}:\n${output}`))
    })
  }

  signal(signal: 'SIGSTOP' | 'SIGCONT' | 'SIGHUP'): void {
    this.#serving?.child.kill(signal)
  }

  async end(signal: 'SIGKILL' | 'SIGTERM'): Promise<void> {
    const { child, ended } = this.#serving as Launched
    this.#serving = undefined
    child.kill(signal)
    const limit = setTimeout(() => child.kill('SIGKILL'), STOP_MS)
    const { code, output } = await ended
    clearTimeout(limit)
    if (signal === 'SIGTERM' && code !== 0)
      throw new Error(
        `${this.name} did not exit with 0 within ${STOP_MS / 1000} s of SIGTERM, but by ${code}:\n${output}`,
      )
  }

  /** Undefined if it cannot say just now. */
  status(): Promise<Status | undefined> {
    const authorization = `Bearer ${readFileSync(join(this.folder, 'secrets/admin.token'), 'utf8').trim()}`
    return fetch(`${this.url}/admin/status`, { headers: { authorization }, signal: AbortSignal.timeout(1000) })
      .then(async (response) => {
        const body = (await response.json()) as Status
        return response.ok ? body : undefined
      })
      .catch(() => undefined)
  }
}
