// Converts between cards and a Myelin hub's registry file, which has one key for each identity.
import * as z from 'zod'
import { attempt, clip, invalidField, Refusal } from '../base/refusal.js'
import { isoTime, SKEW_MS } from '../base/time.js'
import { type Card, type CardKey, type MyelinProfile, readCard } from '../chain/cards.js'
import { parseWith } from '../chain/schema.js'
import { signingKey } from '../chain/whereabouts.js'
import { ownBundle } from './partner-cards.js'
import type { Setup } from './setup.js'

const entries = z.array(
  z.object({ id: z.string(), public_key: z.string(), network: z.string().optional(), is_hub: z.boolean().optional() }),
)

const registrySchema = z
  .object({
    version: z.literal([1, 2]),
    identities: entries.optional(),
    /** The name of that list in version 1. */
    principals: entries.optional(),
    trusted_hubs: z.array(z.string()).default([]),
  })
  .refine(({ identities, principals }) => !identities !== !principals, {
    path: ['identities'],
    error: 'must be given, or else principals, and not both. Keep one list.',
  })

export interface ImportFlags {
  location: string
  principal: string
  profile?: MyelinProfile
  network?: string
}

/** Hubs come first, so that a running gateway never has a signer's card before its hub vouches for it. */
export function cardsFromRegistry(
  value: unknown,
  flags: ImportFlags,
  skip: (id: string) => boolean = () => false,
): Card[] {
  const { identities, principals, trusted_hubs } = parseWith(registrySchema, value)
  // Myelin takes the last entry for an id.
  const latest = new Map((identities ?? principals)?.map((entry) => [entry.id, entry]))
  const chosen = inNetworks(
    [...latest.values()].filter(({ id }) => !skip(id)),
    flags,
  )
  const cards = chosen.map(({ id, public_key, is_hub }) => {
    const key = {
      public_key,
      location: flags.location,
      not_before: isoTime(0),
      myelin_profile: flags.profile ?? 'v0.8',
      myelin_principal: flags.principal,
    }
    // The RFC's verifier uses only `trusted_hubs`, and ignores `is_hub`.
    const isTrusted = trusted_hubs.includes(id) || (is_hub && key.myelin_profile === 'v0.8')
    const vouching = isTrusted && { vouches_for: chosen.map((each) => each.id) }
    const card = attempt(() => readCard({ id, keys: [key], ...vouching }))
    if (card instanceof Refusal) throw new Refusal(card.code, `${id}: ${card.message}`, card)
    return card
  })
  return cards.sort((a, b) => Number(!a.vouches_for) - Number(!b.vouches_for))
}

function inNetworks(all: z.output<typeof entries>, { network, principal }: ImportFlags): z.output<typeof entries> {
  if (all.length === 0) throw new Refusal('invalid-field', 'It has no identity to import. Check the file.')
  const listed = [...new Set(all.map((entry) => entry.network ?? ''))]
  const names = clip(listed.map((name) => JSON.stringify(name)).join(', '), 400)
  if (network === undefined && listed.length > 1)
    throw new Refusal(
      'invalid-field',
      `It lists the networks ${names}, and all would speak for ${principal}. Name those that may, with --network.`,
    )
  const wanted = network?.split(',').map((name) => name.trim()) ?? listed
  const unknown = wanted.find((name) => !listed.includes(name))
  if (unknown !== undefined) throw invalidField('--network', `names "${unknown}", and the file has only ${names}.`)
  return all.filter((entry) => wanted.includes(entry.network ?? ''))
}

/** A new key retires the older keys. Nothing that earlier stamps depend on is dropped or changed. */
export function importedCard(known: Card | undefined, listed: Card, now: number): Card {
  if (!known) return listed
  const key = listed.keys[0] as CardKey
  const same = known.keys.find(({ public_key }) => public_key === key.public_key)
  const previous = { ...known, ...(same ?? (known.keys.at(-1) as CardKey)) }
  const refusal = (problem: string): Refusal => new Refusal('overlap', `${known.id} ${problem} Nothing was imported.`)
  if (previous.myelin_principal !== key.myelin_principal)
    throw refusal(`has a card that does not speak for ${key.myelin_principal}. Check --principal and --network.`)
  if (same && (same.location !== key.location || (previous.myelin_profile ?? 'v0.8') !== key.myelin_profile))
    throw refusal('has this key with another location or profile. Give those of its card, or give it a new key.')
  if (same?.not_after && same !== known.keys.at(-1))
    throw refusal("is listed with a key that a newer one has replaced. Use the hub's newest registry.")

  // A stamp that was admitted a moment ago may be dated ahead of our clock.
  const retired = known.keys.map((old) => ({ ...old, not_after: old.not_after ?? isoTime(now + SKEW_MS) }))
  const vouched = [...new Set([...(known.vouches_for ?? []), ...(listed.vouches_for ?? [])])]
  return { ...known, keys: same ? known.keys : [...retired, key], ...(vouched.length > 0 && { vouches_for: vouched }) }
}

/**
 * Whether an identity is a gateway or a partner's signer. A hub's registry lists those too after importing our export.
 */
export function isForeign({ id, peers, trust }: Setup, identity: string): boolean {
  return (
    identity === id ||
    [...peers.values()].some((peer) => peer.gateway && (peer.id === identity || trust.vouches(peer.id, identity)))
  )
}

/** A registry of every identity whose stamp the hub may find on what we deliver, apart from the hub's own signers. */
export function registryFor(setup: Setup, at: number): { version: 2; identities: object[]; trusted_hubs: string[] } {
  const { trust } = setup
  if (!setup.id.startsWith('did:mf:'))
    throw new Refusal('wrong-format', 'This gateway has no did:mf: identity, and needs one to carry Myelin envelopes.')
  const own = new Set(ownBundle(setup).map(({ id }) => id))
  const signers = trust.cards.flatMap(({ id, vouches_for }) => {
    const key = signingKey(trust.keys(id), at)
    if (!key || !id.startsWith('did:mf:') || (own.has(id) && !isForeign(setup, id))) return []
    // A gateway signs only for itself, so only a partner's hub need be trusted.
    return [{ id, key, isTrustedHub: Boolean(key.myelinPrincipal && vouches_for?.length) }]
  })
  return {
    version: 2,
    identities: signers.map(({ id, key, isTrustedHub }) => ({
      id,
      public_key: key.publicKey,
      type: isTrustedHub || !key.myelinPrincipal ? 'hub' : 'agent',
      network: key.myelinPrincipal ?? id.replace(/^did:mf:(\w+\.)?/, ''),
      created_at: isoTime(key.notBefore),
    })),
    trusted_hubs: signers.filter(({ isTrustedHub }) => isTrustedHub).map(({ id }) => id),
  }
}
