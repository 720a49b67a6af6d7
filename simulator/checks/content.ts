// Content is erased on time, refused content is never stored, and what has been erased stays erased.
import { copied } from '../model/checks.js'
import { actedBy, boundBy, expiredBy, hasTwin, mayForgetErasure, mayKeepCopy, wasIn } from '../model/excuses.js'
import { gatewayOf } from '../model/flow.js'
import { type Erasure, FOREVER, type Message } from '../model/history.js'
import { numbersIn } from '../model/payload.js'
import type { Gateway } from '../parties/gateway.js'
import { readFiles } from '../runtime/disk.js'
import type { World } from '../world.js'
import { isRefusedAt } from './delivery.js'

export const ERASE_WITHIN_MS = 60_000

/** The envelopes whose content is in any file of a gateway's store. */
export function storedAt({ history }: World, { dataDir }: Gateway): Message[] {
  const numbers = new Set([...readFiles(dataDir).values()].flatMap((bytes) => [...numbersIn(bytes)]))
  return [...numbers].flatMap((number) => history.envelopes[number] ?? [])
}

/** By when a gateway must have erased an envelope. One that could not work has a minute from when it could again. */
export function eraseBy({ history }: World, message: Message, gateway: string): number {
  if (message.copiedAt.has(gateway) || hasTwin(history, message)) return FOREVER
  const askedAt = mayForgetErasure(history, message, gateway) ? undefined : message.erasedAt.get(gateway)
  const dueAt = Math.min(expiredBy(history, message), askedAt ?? FOREVER)
  const hindrances = history.episodesOf(['down', 'frozen', 'store', 'clock'], [gateway], dueAt)
  // A gateway that has lost its journal learns of the erasure again only when it reaches a partner.
  if (dueAt === askedAt && history.losses.some((loss) => loss.gateway === gateway && loss.withJournal))
    hindrances.push(...history.episodesOf(['down', 'frozen', 'store', 'network'], message.flow.way, dueAt))
  return Math.max(dueAt, ...hindrances.map(({ until }) => until)) + ERASE_WITHIN_MS
}

export function checkFiles(world: World, gateway: Gateway): void {
  const { history } = world
  for (const message of storedAt(world, gateway)) {
    const holds = `the store of ${gateway.id} holds envelope ${message.number}`
    if (!message.due.includes(gateway.id) || (isRefusedAt(message, gateway.id) && !message.copiedAt.has(gateway.id)))
      history.violate(4, `${holds}, which it had to refuse or could not read`)
    else if (history.now() > eraseBy(world, message, gateway.id))
      history.violate(
        4,
        `${holds} over a minute after ${message.erasedAt.has(gateway.id) ? 'its erasure' : 'it expired'}`,
      )
  }
}

/**
 * Whether the first gateway of an envelope may answer that it does not know it. It must have lost the envelope. And
 * either it cannot know of that loss, or a publisher asks, no partner has the envelope and no hub there has had it.
 */
export function mayNotKnow(world: World, message: Message, { gateway, isByPublisher }: Erasure): boolean {
  const { history } = world
  const losses = history.losses.filter((loss) => loss.gateway === gateway && wasIn(message, loss))
  const partner = world.gateways.find(({ id }) => id === message.flow.way[1])
  const isAtPartner = partner && !message.erasedAt.has(partner.id) && storedAt(world, partner).includes(message)
  const isAtHub = [...message.heldAt.keys()].some((hub) => gatewayOf(hub) === gateway)
  return losses.some(({ isHidden }) => isHidden || (isByPublisher && !isAtPartner && !isAtHub))
}

/** What the erasures on request have yet to achieve. */
export function openErasures(world: World): string[] {
  const { history } = world
  return history.events.flatMap((message) => {
    const { number, erasures, erasedAt, heldAt } = message
    const bound = new Set(erasures.flatMap((erasure) => boundBy(history, message, erasure)))
    const keeping = [...bound].filter(
      (id) => !erasedAt.has(id) && !message.copiedAt.has(id) && storedAt(world, world.gateway(id)).includes(message),
    )
    const untold = [...heldAt.keys()].filter((hub) => bound.has(gatewayOf(hub)) && !mayKeepCopy(history, message, hub))
    return [...keeping, ...untold].map((party) => `${party} still has envelope ${number}, which was erased on request`)
  })
}

export function checkContent(world: World): void {
  const { history } = world
  for (const gateway of world.gateways) checkFiles(world, gateway)
  for (const text of copied(history, 0).failures) history.violate(4, text)
  for (const text of openErasures(world)) history.violate(5, text)
  for (const message of history.events) {
    for (const [gateway, at] of message.erasedAt) {
      const later = [...message.crossings, ...message.downloads].find(
        ({ from, sentAt }) => from === gateway && sentAt > actedBy(history, gateway, at, 1000),
      )
      if (later && !mayForgetErasure(history, message, gateway) && !hasTwin(history, message))
        history.violate(5, `${gateway} sent envelope ${message.number} to ${later.to} after it had erased it`)
    }
  }
}
