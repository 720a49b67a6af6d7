// Real harm to the running system, to show that a run can fail. The checks are not told of it.
import { gatewayOf } from '../model/flow.js'
import { environment } from '../runtime/environment.js'
import type { World } from '../world.js'

export interface Sabotage {
  /** The features without which it would do no harm. */
  needs: string[]
  apply(world: World): unknown
}

export const SABOTAGE: Record<string, Sabotage> = {
  /** The settings give every peer more than it may have. */
  leak: {
    needs: ['tight-policies'],
    apply: ({ gateways, plan }) =>
      Promise.all(
        gateways.map((gateway) => {
          const hubs = plan.flows.flatMap((flow) => flow.hubs).filter((hub) => gatewayOf(hub) === gateway.id)
          for (const peer of hubs)
            gateway.overrides.push({ peer, settings: { clearance: 'restricted', model: 'none' } })
          return gateway.reload()
        }),
      ),
  },

  /** The thief of a signing key has the root as well. */
  'stolen-root': {
    needs: ['roots', 'stolen-key'],
    apply({ keys }) {
      keys.isRootStolen = true
    },
  },

  /** The disk says that some commits are durable, and does not write them. */
  'lying-disk': {
    needs: [],
    apply({ gateways, random }) {
      for (const { disk } of gateways) disk.swallows = ({ contents }) => contents.size > 0 && random.chance(0.2)
    },
  },

  /** Erased content stays in SQLite's write-ahead log. */
  'no-scrub': {
    needs: ['short-ttl'],
    apply({ gateways }) {
      for (const { disk } of gateways) disk.skipsScrub = true
    },
  },

  /** The bucket keeps only the start of each part. */
  'lying-bucket': { needs: ['files'], apply: () => Object.assign(environment, { bucketFault: 'truncates' }) },

  /** The bucket deletes nothing. */
  'hoarding-bucket': {
    needs: ['files', 'short-ttl'],
    apply: () => Object.assign(environment, { bucketFault: 'hoards' }),
  },

  /** A proxy in front of each webhook passes on no notices of erasure, and answers them itself. */
  'swallowed-notices': {
    needs: ['publisher-erases'],
    apply({ network }) {
      network.tamperers.add(({ url, to }) => {
        if (to.party.endsWith('.hook')) url.pathname = url.pathname.replace(/[0-9a-f]{64}$/, '0'.repeat(64))
      })
    },
  },

  /** A proxy in front of each webhook turns the notice of one person's erasure into that of another. */
  'wrong-person': {
    needs: ['subjects'],
    apply({ network }) {
      network.tamperers.add((packet) => {
        if (packet.url.pathname.includes('/erased-subjects/'))
          packet.body = Buffer.from(packet.body.toString().replace(/(person-)\d/i, '$19'))
      })
    },
  },

  /** A proxy in front of each service sends every request twice. */
  'retrying-proxy': {
    needs: ['calls', 'call'],
    apply({ network, callers }) {
      network.mayRepeat = () => true
      for (const to of callers.flatMap(({ flow }) => flow.hubs)) network.impairments.add({ to, repeat: 1 })
    },
  },

  /** Proxies end a response that has broken off as if it were complete. */
  'ending-proxy': {
    needs: ['calls', 'call', 'streams'],
    apply({ network }) {
      network.hidesBreaks = true
    },
  },

  /** Proxies repeat the first part of a stream in place of the second. */
  'repeating-proxy': {
    needs: ['calls', 'call', 'streams'],
    apply({ network }) {
      network.tamperers.add((packet) => {
        if (packet.status)
          packet.body = Buffer.from(packet.body.toString('latin1').replace('part 1\n', 'part 0\n'), 'latin1')
      })
    },
  },

  /** The settings have each operator's token under the other's name. */
  'swapped-tokens': {
    needs: ['operator-erases', 'discard'],
    async apply({ gateways }) {
      for (const gateway of gateways) {
        Object.assign(gateway.operators.holders, { alice: 'bob', bob: 'alice' })
        await gateway.reload()
      }
    },
  },

  /** A proxy in front of the gateway turns each worker's retry into an ack. */
  'acking-proxy': {
    needs: ['queues'],
    apply({ network }) {
      network.tamperers.add(({ url }) => {
        url.pathname = url.pathname.replace(/\/retry$/, '/ack')
      })
    },
  },

  /** Leases are shorter than their workers have asked for, so a key moves on while a worker still has it. */
  'short-leases': { needs: ['queues', 'slow-hubs'], apply: (world) => changePulls(world, 'lease', '1') },

  /** Queues and webhooks get more attempts than their hubs have asked for. A queue must be created again for that. */
  'endless-attempts': {
    needs: ['queues', 'webhook-attempts'],
    async apply(world) {
      for (const { id: peer, gateway } of world.recipients.filter(({ id }) => id.endsWith('.hook'))) {
        world.gateway(gateway).overrides.push({ peer, settings: { webhook_max_attempts: 1000 } })
        await world.gateway(gateway).reload()
      }
      changePulls(world, 'max_attempts', '1000')
      for (const { gateway, consumer } of world.history.queues)
        await world.gateway(gateway).admin('DELETE', `/admin/queues/${consumer}`)
    },
  },
}

function changePulls({ network }: World, parameter: string, value: string): void {
  network.tamperers.add(({ url }) => {
    if (url.pathname.endsWith('/pull')) url.searchParams.set(parameter, value)
  })
}
