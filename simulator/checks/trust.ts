// Compares the signed documents that gateways hold with what the owners of the roots have really signed.
import type { Gateway } from '../parties/gateway.js'
import type { World } from '../world.js'

interface Held {
  document: { type: string; id: string; version: number; sha256: string }
  cards: { id: string; keys: { public_key: string; revoked_at?: string }[] }[]
}

export async function heldAt(gateway: Gateway): Promise<Held[] | undefined> {
  return (await gateway.json<{ held: Held[] }>('GET', '/admin/documents'))?.held
}

/** At any time, a gateway holds only what an owner has published. */
export async function checkHeld({ history, keys, directory }: World, gateway: Gateway): Promise<void> {
  for (const { document, cards } of (await heldAt(gateway)) ?? []) {
    if (document.type === 'directory' && directory?.versions[document.version - 1]?.sha256 !== document.sha256)
      history.violate(1, `${gateway.id} holds a version ${document.version} of the directory that was never published`)
    for (const { id, keys: listed } of cards) {
      const genuine = keys.cards.get(id)?.keys.map((key) => key.public_key)
      if (listed.some((key) => !genuine?.includes(key.public_key)))
        history.violate(1, `${gateway.id} trusts a key for ${id} that its owner never made`)
    }
  }
}

/** The documents that have not reached a gateway, though links lead there from a gateway that has them. */
export async function lagging(world: World): Promise<string[]> {
  const late: string[] = []
  for (const gateway of world.keys.documents.size > 0 ? world.gateways : []) {
    const held = await heldAt(gateway)
    const newest = linkedTo(world, gateway).flatMap(({ id, joined }) => [world.keys.documents.get(id), joined])
    for (const { type, id, version } of newest.filter((each) => each !== undefined))
      if (!held?.some(({ document }) => document.id === id && document.version >= version))
        late.push(`${gateway.id} never got version ${version} of the ${type} of ${id}`)
  }
  return late
}

function linkedTo(world: World, gateway: Gateway): Gateway[] {
  const found = new Set([gateway])
  for (const each of found) for (const partner of world.partnersOf(each)) found.add(partner)
  return [...found]
}
