import { Client as PortableClient } from '../client/client.js'
import type { Network } from '../client/network.js'
import type { Sources } from '../client/source.js'
import { networkFor } from './network.js'
import { nodeSources } from './sources.js'

export class Client extends PortableClient {
  protected override network: Network = networkFor()
  protected override sources: Sources = nodeSources
}
