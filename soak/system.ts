// Starts everything that a run is made of.

import { freePort } from '../bench/free-port.js'
import type { Book } from '../simulator/model/book.js'
import { startBalancer } from './balancer.js'
import type { Cluster } from './cluster.js'
import { ACME, GLOBEX, gatewayOf, INITECH, LINKS, RECIPIENTS, WEBHOOK } from './federation.js'
import { Organisation } from './organisation.js'
import { startWebhook, subscribe } from './recipients.js'
import { Server } from './server.js'
import { settingsOf } from './settings.js'
import { Wire } from './wire.js'
import type { Workspace } from './workspace.js'

export class System {
  readonly organisations: Organisation[] = []
  readonly wires: Wire[] = []

  constructor(
    readonly workspace: Workspace,
    readonly postgres: Cluster,
    readonly book: Book,
  ) {}

  get replicas(): Server[] {
    return this.organisationOf(ACME).servers
  }

  /** The gateways on SQLite. */
  get singles(): Server[] {
    return [GLOBEX, INITECH].flatMap((id) => this.organisationOf(id).servers)
  }

  organisationOf(party: string): Organisation {
    return this.organisations.find(({ id }) => id === gatewayOf(party)) as Organisation
  }

  partnersOf(organisation: Organisation): Organisation[] {
    return this.organisations.filter((other) => other !== organisation)
  }

  async start(): Promise<void> {
    const { workspace, book, organisations } = this
    await this.#makeOrganisations()
    const urls = await this.#layWires()
    for (const each of organisations) each.configure(settingsOf(each.id, urls[each.id] ?? {}), this.partnersOf(each))
    startBalancer(workspace, this.organisationOf(ACME))
    await Promise.all([...this.replicas, ...this.singles].map((server) => server.start()))
    for (const hub of Object.keys(RECIPIENTS).filter((hub) => hub !== WEBHOOK))
      subscribe(book, hub, this.organisationOf(hub), workspace.signal).catch(workspace.abort)
  }

  async #makeOrganisations(): Promise<void> {
    const { workspace, postgres, organisations } = this
    const server = async (name: string): Promise<Server> => new Server(workspace, name, await freePort())
    const replicas: [Server, Server] = [await server('acme-1'), await server('acme-2')]
    organisations.push(new Organisation(workspace, ACME, replicas, await freePort(), postgres.url))
    for (const id of [GLOBEX, INITECH]) {
      const only = await server(id.replace('.gateway', ''))
      organisations.push(new Organisation(workspace, id, [only], only.port))
    }
    await Promise.all(organisations.map((organisation) => organisation.init()))
  }

  /** Starts a wire for each link. Returns the URL settings that use the wires, by gateway and then by peer. */
  async #layWires(): Promise<Record<string, Record<string, object>>> {
    const urls: Record<string, Record<string, object>> = {}
    const lay = async (caller: string, setting: string, callee: string, port: number): Promise<void> => {
      const wire = await new Wire(this.book, caller, callee, port).open()
      this.wires.push(wire)
      urls[caller] = { ...urls[caller], [callee]: { ...urls[caller]?.[callee], [setting]: wire.url } }
    }
    for (const { from, to, by } of LINKS) {
      if (by === 'push') await lay(from, 'push_to', to, this.organisationOf(to).port)
      else await lay(to, 'pull_from', from, this.organisationOf(from).port)
    }
    await lay(ACME, 'webhook', WEBHOOK, await startWebhook(this.book, this.workspace.signal))
    return urls
  }
}
