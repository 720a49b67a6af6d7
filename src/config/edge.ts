import { invalidField } from '../base/refusal.js'
import type { Setup } from './setup.js'

/**
 * The Cloudflare jurisdiction that matches the location in the gateway's stamps, or undefined for location `any`.
 * Throws if there is none, or if the setup needs something that a Worker cannot do. Both the build and the Worker run
 * this check.
 */
export function jurisdictionOf({ id, trust, config, peers }: Setup, now: number): 'eu' | 'us' | undefined {
  const live = trust.liveKeys(id, now)
  // A key that has been superseded no longer signs, so its location does not count.
  const since = Math.max(0, ...live.map(({ notBefore }) => notBefore).filter((time) => time <= now))
  const locations = [...new Set(live.filter(({ notBefore }) => notBefore >= since).map(({ location }) => location))]
  const [location = 'any'] = locations
  if (locations.length !== 1 || !['EU', 'US', 'any'].includes(location))
    throw invalidField(
      'id',
      `has keys in ${locations.join(' and ') || 'no place'}, but Cloudflare can keep an object only in the EU as a whole or in the US. ` +
        'Its stamps would be untrue. Give it one key with location EU, US or any: `stampgate key rotate --now --location EU`.',
    )
  if (location !== 'any' && !config.edge_residency)
    throw invalidField(
      'edge_residency',
      `is missing. A jurisdiction keeps storage in the ${location}, but the Worker in front runs wherever a call arrives. ` +
        'Set "regional-services" if your domain has Regional Services, or "storage-only" to state that it has not.',
    )
  if (config.store) throw invalidField('store', 'cannot be used on a Worker, which has storage of its own. Remove it.')
  if (config.files) throw invalidField('files', 'cannot be used on a Worker, which keeps files in R2. Remove it.')
  if (config.rotate_every)
    throw invalidField(
      'rotate_every',
      'cannot be used on a Worker, which cannot make itself a new secret. Schedule `stampgate key rotate` and a deployment instead.',
    )
  for (const peer of peers.values()) {
    const setting = peer.tls ? 'tls' : peer.links.find(({ needsNode }) => needsNode)?.setting
    if (setting)
      throw invalidField(
        `peers."${peer.id}".${setting}`,
        'cannot run on a Worker. Run a Node gateway for that peer, and link it to this one.',
      )
  }
  return location === 'EU' ? 'eu' : location === 'US' ? 'us' : undefined
}
