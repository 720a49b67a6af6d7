// The library on Node, where version 20 has no WebSocket of its own.
import { Client as PortableClient } from '../client/client.js'
import type { Network } from '../client/network.js'
import { networkFor } from './network.js'

export * from '../index.js'
export { loadCards } from './cards.js'

export class Client extends PortableClient {
  protected override network: Network = networkFor()
}
