import { Client as PortableClient } from '../client/client.js'
import type { Network } from '../client/network.js'
import { networkFor } from './network.js'

export class Client extends PortableClient {
  protected override network: Network = networkFor()
}
