import type { Network } from '../../src/client/network.js'
import { environment } from '../runtime/environment.js'
import { SocketEnd } from '../runtime/socket.js'

export function networkFor(): Network {
  const { network } = environment
  return { fetch: (input, init) => network.fetch(input, init), dial: (url) => SocketEnd.dial(network, url) }
}
