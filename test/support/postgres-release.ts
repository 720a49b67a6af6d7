// The gateway whose stores are in test/fixtures/postgres-0.2.0. This file must also run in a checkout of 0.2.0.
import { writeFileSync } from 'node:fs'
import { generateKey } from '../../src/chain/signer.js'
import { seedOf } from '../fixtures/release-0.1.0/seeds.js'
import { route, TestGateway } from './gateway.js'
import { gatewayParty, hub } from './parties.js'

/** Its folder is written, with keys that are the same each time. Start it with `resume`. */
export async function releasedGateway(store) {
  const self = { ...gatewayParty('acme', 'EU'), ...generateKey(seedOf('acme on PostgreSQL')) }
  self.card.keys[0].public_key = self.publicKey
  const peers = { ...hub('acme.hub', 'DE'), ...hub('acme.reader', 'DE') }
  const gateway = await TestGateway.make(self, { peers, routes: [route('acme.hub', 'acme.reader')] }, [], 'node')
  gateway.store = store
  const write = gateway.write.bind(gateway)
  gateway.write = () => {
    writeFileSync(write().folder.storeKeyFile, seedOf('the store key').toString('base64'))
    return gateway
  }
  return gateway.write()
}
