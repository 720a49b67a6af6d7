// `nats`: a hub's own broker, in both directions.
import type { Connector } from '../../gateway/links/connector.js'
import { Bus } from './bus.js'
import { type BusPlan, planBus } from './plan.js'
import { probeBroker } from './probe.js'
import { type NatsSettings, natsSettings } from './settings.js'

export const nats: Connector<NatsSettings, BusPlan> = {
  via: 'nats',
  setting: 'nats',
  settings: natsSettings,
  delivers: true,
  carries: 'envelopes',
  reachesGateway: false,
  needsNode: true,
  refusesFiles: true,
  bus: (peer) => peer.nats.kind,
  describe: (peer) => `nats (${peer.nats.kind})`,
  problem({ nats: { kind } }, { self, hasCard, vouched }) {
    if (kind === 'meridian' && (hasCard || !vouched))
      return `needs a hub without a card, that the card of ${self} vouches for: a Meridian bus does not sign.`
    if (kind === 'myelin' && !self.startsWith('did:mf:'))
      return 'needs a gateway whose id is a Myelin DID. Run `stampgate init --id did:mf:hub.NAME` in a new folder.'
    return undefined
  },
  plan: (peer, setup, readFile) => planBus(setup, peer.id, peer.nats, readFile),
  open: (plan, context) => (context.ingress ? new Bus(plan, context, context.ingress) : {}),
  probe: (plan, { setup }) => probeBroker(plan, setup()),
}
