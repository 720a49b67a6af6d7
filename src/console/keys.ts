// The state of the keys, and of the federation's directory.
import { html } from 'hono/html'
import { number } from '../base/text.js'
import { rootOf } from '../chain/roots.js'
import { signingKey } from '../chain/whereabouts.js'
import type { HeldVersion } from '../gateway/documents/documents.js'
import { ago, type Context, type Found, facts, type Html, mark, name, section, span, table, time } from './html.js'

/** As long as `stampgate check` gives for a certificate. */
const NOTICE_MS = 14 * 86_400_000

/** Warns before the last key of this gateway ends, or the last key of a peer that cannot work without one. */
export function ofKeys({ setup: { id: self, peers, trust }, now }: Context): Found {
  const signers = [...peers.values()].filter(
    ({ id, removed, gateway, token_sha256, links }) =>
      !removed && trust.keys(id).length > 0 && (gateway || (!token_sha256 && links.length === 0)),
  )
  return [self, ...signers.map(({ id }) => id)].map((id): Found[number] => {
    const end = Math.max(...trust.liveKeys(id, now).map(({ notAfter }) => notAfter))
    const [subject, remedy] =
      id === self
        ? ['The gateway', html`Run <code>stampgate key rotate</code>.`]
        : [id, 'Ask its operator for a new card.']
    // A gateway without a key of its own reports that as a fault.
    if (end <= now)
      return (
        id !== self && {
          tone: 'bad',
          subject,
          state: 'has no current key',
          ofMany: 'peers have no current key',
          detail: html`Every key on its card has ended or been revoked, so what it signs now is refused. ${remedy}`,
        }
      )
    return (
      end < now + NOTICE_MS && {
        tone: 'warn',
        subject,
        state: 'is about to lose its last key',
        ofMany: 'last keys are about to end',
        detail: html`It has no key after ${time(end)}, which is in ${span(end - now)}. From then on it cannot sign envelopes. ${remedy}`,
      }
    )
  })
}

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
