// The demo's three organisations, set up the way that the commands would.
import { once } from 'node:events'
import { createServer, type Server } from 'node:http'
import type { AddressInfo } from 'node:net'
import { join } from 'node:path'
import { ownBundle } from '../../config/partner-cards.js'
import { Folder } from '../../node/folder.js'
import { KeyChange } from '../../node/key-change.js'
import { addHub, addPartner, type PeerFlags } from '../../node/peer-settings.js'
import { Service } from '../../node/service.js'
import { Change } from '../change.js'
import { initHub, setGateway } from '../commands/hub.js'
import { init } from '../commands/init.js'

export interface Organisation {
  name: string
  location: string
  folder: Folder
  service: Service
  url: string
  token: string
}

export async function startOrganisation(root: string, name: string, location: string): Promise<Organisation> {
  const folder = new Folder(join(root, name))
  const hub = await init(folder, { id: `${name}.gateway`, location, listen: '127.0.0.1:0' })
  const service = await Service.open(folder, () => undefined)
  return { name, location, folder, service, url: await service.start(), token: hub?.token ?? '' }
}

/** Exchanges cards, and routes trades and news from the sender's hub to the receiver's. */
export async function federate(sender: Organisation, receiver: Organisation): Promise<void> {
  const link = async (
    own: Organisation,
    other: Organisation,
    flags: PeerFlags,
    from: string,
    to: string,
  ): Promise<void> => {
    const change = new Change(own.folder)
    addPartner(change, ownBundle(other.folder.setup()), { clearance: 'confidential', ...flags })
    change.toml.append('[[routes]]', { from, to, topics: ['trades.>', 'news.>'] })
    await change.apply()
  }
  await link(receiver, sender, {}, `${sender.name}.gateway`, `${receiver.name}.hub`)
  await link(sender, receiver, { pushTo: receiver.url }, `${sender.name}.hub`, `${receiver.name}.gateway`)
}

/** A hub with a folder of its own, beside its gateway's. Add it before cards are exchanged. */
export async function addSealingHub({ folder, name, location, url }: Organisation, hub: string): Promise<Folder> {
  const own = new Folder(`${folder.dir}-${hub}`)
  const card = await initHub(own, { id: `${name}.${hub}`, location })
  setGateway(own, `${name}.gateway`, url)
  const change = new Change(folder)
  addPartner(change, [card], { clearance: 'confidential' })
  await change.apply()
  return own
}

/** Gives a hub both organisations' cards, and a route for deals at its own gateway. */
export async function routeDeals(hub: Folder, own: Organisation, from: string, to: string): Promise<void> {
  const cards = new KeyChange(hub)
  for (const card of own.folder.trust().cards) cards.putCard(card)
  await cards.apply()
  const change = new Change(own.folder)
  change.toml.append('[[routes]]', { from, to, topics: ['deals.>'] })
  await change.apply()
}

/** An HTTP server that knows nothing of Stampgate. */
export async function startPricing(): Promise<Server> {
  const server = createServer(({ url = '' }, response) => {
    const isin = new URLSearchParams(url.split('?')[1]).get('isin')
    response.writeHead(200, { 'content-type': 'application/json' }).end(`${JSON.stringify({ isin, price: 98.42 })}\n`)
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  return server
}

/** Lets the caller's hub call the owner's server, and gives the replies a link back. */
export async function offerPricing(caller: Organisation, owner: Organisation, server: Server): Promise<void> {
  const [service, calls] = [`${owner.name}.pricing`, { topics: ['pricing'], calls: true }]
  const theirs = new Change(owner.folder)
  theirs.toml.setInPeer(`${caller.name}.gateway`, { push_to: caller.url })
  theirs.toml.append('[[routes]]', { from: `${caller.name}.gateway`, to: service, ...calls })
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`
  await addHub(theirs, service, { clearance: 'confidential', service: url })
  const ours = new Change(caller.folder)
  ours.toml.append('[[routes]]', { from: `${caller.name}.hub`, to: `${owner.name}.gateway`, ...calls })
  await ours.apply()
}

/** Trades and prices stay in the EU. News may go anywhere. */
export async function label({ folder, name }: Organisation): Promise<void> {
  const change = new Change(folder)
  const header = `[[peers."${name}.hub".labels]]`
  const rest = { model_class: 'frontier-ok', ttl_seconds: 3600 }
  change.toml.append(header, {
    topics: ['trades.>', 'pricing'],
    classification: 'confidential',
    residency: 'EU',
    ...rest,
  })
  change.toml.append(header, { topics: ['news.>'], classification: 'public', residency: 'any', ...rest })
  await change.apply()
}
