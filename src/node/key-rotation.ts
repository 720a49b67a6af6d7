// Rotates and revokes the keys on a card. The caller applies the change.

import { existsSync } from 'node:fs'
import { Refusal } from '../base/refusal.js'
import { isoTime, SKEW_MS } from '../base/time.js'
import { hasAgeKey } from '../chain/card-update.js'
import { type Card, type CardKey, cardKeyId } from '../chain/cards.js'
import { isRoot } from '../chain/roots.js'
import { isCurrent } from '../chain/trust.js'
import type { Config } from '../config/schema.js'
import { peerNamed, type Setup } from '../config/setup.js'
import { isPostQuantum } from '../envelope/age.js'
import { readFact } from '../store/sqlite/facts.js'
import { latestShard } from '../store/sqlite/recent.js'
import { readSchema } from '../store/sqlite/schema.js'
import { NEW_SHARD, postdatedToOf, type ShardState } from '../store/state.js'
import type { Folder } from './folder.js'
import type { KeyChange, NewKey } from './key-change.js'

export interface RotateOptions {
  id?: string
  location?: string
  postQuantum?: boolean
  /** From the gateway's status. A signature that is dated after its key's end would never verify. */
  postdatedTo?: string
}

/** Adds a key that takes over at `at`, and gives the older keys an end. */
export async function rotateKey(change: KeyChange, card: Card, at: number, flags: RotateOptions): Promise<NewKey> {
  const location = flags.location ?? (card.keys.findLast((key) => !isRoot(key)) as CardKey).location
  const fresh = await successor(change, card, location, at, flags)
  const end = endOfOldKeys(at, flags.postdatedTo)
  const retired = card.keys.map((old) =>
    old.not_after && Date.parse(old.not_after) <= end ? old : { ...old, not_after: isoTime(end) },
  )
  change.putCard({ ...card, keys: [...retired, fresh.entry] })
  return fresh
}

/** They last a little longer: a gateway learns of the switch after a moment, and a partner's clock may be ahead. */
export function endOfOldKeys(switchAt: number, postdatedTo?: string): number {
  return Math.max(switchAt, postdatedTo ? Date.parse(postdatedTo) : 0) + SKEW_MS
}

/**
 * The status's `postdated_to`, read from the store. Opening the gateway would do more than a rotation should: it makes
 * a missing store, converts an old one, erases by a clock that may be wrong, and waits for a database that is away.
 */
export async function storedPostdatedTo(folder: Folder, now: number): Promise<string | undefined> {
  const config = folder.config()
  const shards = await (config.store ? shardsInDatabase : shardsInFiles)(folder, config)
  const latest = Math.max(0, ...shards.map((shard) => postdatedToOf(shard, now) ?? 0))
  return latest > 0 ? isoTime(latest) : undefined
}

async function shardsInFiles(folder: Folder, config: Config): Promise<ShardState[]> {
  const files = new (await import('./sqlite-stores.js')).StoreFiles(folder, config, () => undefined)
  try {
    return [...Array(config.shards).keys()]
      .filter((shard) => existsSync(folder.storeFile(shard)))
      .map((shard) => {
        const file = files.at(shard)
        const isCurrentLayout = readSchema(file).some(({ name }) => name === 'recent_commits')
        return isCurrentLayout ? latestShard(file) : (readFact(file, 'shard') ?? NEW_SHARD)
      })
  } finally {
    files.close()
  }
}

async function shardsInDatabase(folder: Folder, config: Config): Promise<ShardState[]> {
  const { connect, explained, ownerIn } = await import('./postgres-stores.js')
  const { inspect } = await import('../store/postgres/schema.js')
  const database = connect(folder, config, () => undefined)
  try {
    if ((await inspect(database, database, ownerIn(folder, config))) === 0) return []
    const rows = await database.query<{ state: string }>(`SELECT state FROM ${database.schema}.shards`)
    return rows.map(({ state }) => JSON.parse(state))
  } catch (error) {
    throw explained(error, config, folder)
  } finally {
    await database.close()
  }
}

/** Revokes a key as of `at`. If that leaves the folder's own card without a lasting key, adds one and returns it. */
export async function revokeKey(
  change: KeyChange,
  { id, trust }: Pick<Setup, 'id' | 'trust'>,
  card: Card,
  keyId: string,
  { at, now }: { at: number; now: number },
): Promise<NewKey | undefined> {
  const key = card.keys.find((each) => cardKeyId(each) === keyId) as CardKey
  const revoked_at = isoTime(Math.min(at, key.revoked_at ? Date.parse(key.revoked_at) : at))
  const keys = card.keys.map((each) => (cardKeyId(each) === keyId ? { ...each, revoked_at } : each))
  // A key with an end date cannot be the successor. The new key starts no earlier than the revoked key would have.
  const others = trust.liveKeys(id, now).filter((other) => other.id !== keyId)
  const isCovered =
    others.some((other) => isCurrent(other, now)) && others.some((other) => other.notAfter === Number.POSITIVE_INFINITY)
  const fresh =
    card.id === id && !isCovered
      ? await successor(change, card, key.location, Math.max(now, Date.parse(key.not_before)))
      : undefined
  change.putCard({ ...card, keys: fresh ? [...keys, fresh.entry] : keys })
  return fresh
}

export function cardToRotate(folder: Folder, flags: RotateOptions): Card {
  const setup = folder.isHub() ? undefined : folder.setup()
  const { id } = setup ?? folder.hub()
  const isOurs = !flags.id || flags.id === id || (setup && peerNamed(setup, flags.id).vouched)
  const card = isOurs ? folder.trust().card(flags.id ?? id) : undefined
  if (!card)
    throw new Refusal('invalid-field', `${flags.id} is not a signing hub of ours. Only its owner can rotate its key.`)
  if (setup && (hasAgeKey(card) || flags.postQuantum))
    throw new Refusal(
      'invalid-field',
      "No gateway may hold the keys of a hub that reads sealed envelopes. Run this in the hub's own folder.",
    )
  return card
}

/** Makes the card's next key. In a hub's folder, it also makes an age key. */
async function successor(
  change: KeyChange,
  { id, keys }: Card,
  location: string,
  from: number,
  { postQuantum = isPostQuantum(keys.at(-1)?.age_recipient ?? '') } = {},
): Promise<NewKey> {
  const key = change.newKey(id, location, from)
  return change.folder.isHub() ? change.withAgeKey(key, postQuantum) : key
}
