// The state of the gateways' keys, and of the federation's directory.
import { html } from 'hono/html'
import { number } from '../base/text.js'
import { rootOf } from '../chain/roots.js'
import { signingKey } from '../chain/whereabouts.js'
import type { HeldVersion } from '../gateway/documents/documents.js'
import { ago, type Context, facts, type Html, mark, name, section, span, table, time } from './html.js'

/** It is shown once this gateway or a partner has a root key. */
export function keys({ setup, now }: Context, held: HeldVersion[]): Html | false {
  const { trust, peers, config } = setup
  const gateways = [setup.id, ...[...peers.values()].flatMap(({ id, gateway }) => (gateway ? id : []))]
  const rows = gateways.map((id) => {
    const key = signingKey(trust.keys(id), now)
    const signed = held.find((each) => each.type === 'cards' && each.id === id)
    const byRoot = signed ? html`version ${signed.version}, signed by its root` : 'none from its root yet'
    return {
      key: id,
      cells: [
        name(id),
        key ? name(key.id) : mark('bad', 'no current key'),
        key && key.notBefore > 0 && time(key.notBefore),
        trust.keys(id).filter(({ revokedAt }) => revokedAt !== undefined).length,
        rootOf(trust.card(id)) ? byRoot : 'no root, so updated by hand',
      ],
    }
  })
  const rotation =
    config.rotate_every &&
    html`<p class="dim">This gateway rotates its key every ${span(config.rotate_every * 1000)}.</p>`
  return (
    gateways.some((id) => rootOf(trust.card(id))) &&
    section('Keys', html`${rotation}${table(['Gateway', 'Signing key', 'Valid from', '#Revoked keys', 'Card'], rows)}`)
  )
}

export function directory({ setup, now }: Context, held: HeldVersion[]): Html | undefined {
  const { federation } = setup.config
  const { version, at, members = 0, expiresAt } = held.find(({ type }) => type === 'directory') ?? {}
  const hasExpired = expiresAt !== undefined && Date.parse(expiresAt) <= now
  return (
    federation &&
    section(
      'Directory',
      facts({
        Federation: name(federation.name),
        Version: version ? html`${version}, received ${ago(at, now)}` : mark('warn', 'none yet'),
        Members: version && number(members),
        Expires: expiresAt && html`${time(expiresAt)} ${hasExpired && mark('warn', 'expired')}`,
      }),
    )
  )
}
