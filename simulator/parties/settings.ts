// A gateway's stampgate.toml.
import { gatewayOf, nextFrom } from '../model/flow.js'
import { type Flow, type Plan, roleOf, type Site } from '../plan.js'
import { sha256, tokenOf } from './keys.js'

export const LONG_TTL_MS = 30 * 86_400_000
export const LOOSEST = { classification: 'public', residency: 'any', model_class: 'frontier-ok' } as const

/** A change that an operator has made for a while: a flow's route to a peer is gone, or the peer's settings differ. */
export interface Override {
  peer: string
  withoutRouteOf?: Flow
  settings?: object
}

export function retentionMsOf({ traits }: Plan): number {
  return traits.has('short-retention') ? 20_000 : LONG_TTL_MS
}

/** A reader may publish to this webhook, which lets a dishonest one post back what it has received. */
export function sinkOf(party: string): string {
  return party.replace(/\..*/, '.sink')
}

export function settingsOf(plan: Plan, { gateway, shards }: Site, overrides: Override[], hasSink: boolean): object {
  const flows = plan.flows.filter(({ way }) => way.includes(gateway))
  const hubs = flows.flatMap(({ publisher, hubs }) => [publisher, ...hubs]).filter((hub) => gatewayOf(hub) === gateway)
  const peers: Record<string, object> = {}
  for (const hub of hubs) peers[hub] = { ...plan.readers.get(hub), ...hubSettings(plan, hub) }
  for (const { from, to, by } of plan.links.filter((link) => link.from === gateway || link.to === gateway)) {
    const partner = from === gateway ? to : from
    const dials = by === (from === gateway ? 'push' : 'pull')
    const link = dials && { [by === 'push' ? 'push_to' : 'pull_from']: `https://${partner}` }
    peers[partner] = {
      ...plan.readers.get(partner),
      gateway: true,
      member: plan.traits.has('directory') || undefined,
      ...peers[partner],
      ...link,
    }
  }
  for (const { peer, settings } of overrides) peers[peer] = { ...peers[peer], ...settings }

  const routes: object[] = flows.flatMap((flow) => {
    const { kind, publisher, topics, way } = flow
    const from = way[way.indexOf(gateway) - 1] ?? publisher
    return nextFrom(flow, gateway)
      .filter((to) => !overrides.some(({ peer, withoutRouteOf }) => peer === to && withoutRouteOf === flow))
      .map((to) => ({ from, to, topics, origins: [publisher], calls: kind === 'calls' }))
  })
  const reader = hubs.find((hub) => roleOf(hub) === 'reader')
  if (reader && hasSink) {
    const sink = sinkOf(reader)
    peers[sink] = { ...plan.readers.get(reader), webhook: `https://${sink}` }
    routes.push({ from: reader, to: sink, topics: ['news.>'] })
  }
  return { id: gateway, shards, retention: `${retentionMsOf(plan) / 1000}s`, peers, routes }
}

function hubSettings({ flows, webhooks }: Plan, hub: string): object {
  const labels = [{ topics: ['>'], ...LOOSEST, ttl_seconds: LONG_TTL_MS / 1000 }]
  if (roleOf(hub) === 'service') return { service: `https://${hub}/api` }
  if (roleOf(hub) === 'hook')
    return {
      // It downloads files with its token.
      token_sha256: sha256(tokenOf(hub)).toString('hex'),
      webhook: `https://${hub}`,
      webhook_concurrency: webhooks.concurrency,
      webhook_max_attempts: webhooks.maxAttempts,
    }
  if (flows.some(({ publisher, signs }) => publisher === hub && signs)) return { labels }
  return { labels, token_sha256: sha256(tokenOf(hub)).toString('hex') }
}
