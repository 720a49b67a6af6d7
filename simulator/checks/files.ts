// A hub that is handed a file's envelope can download the very bytes, and no part outlasts its file.

import { existsSync, readdirSync } from 'node:fs'
import type { Status } from '../../src/gateway/operations/status.js'
import { hasTwin, reasonsToMiss } from '../model/excuses.js'
import { gatewayOf } from '../model/flow.js'
import type { Message } from '../model/history.js'
import { fileFor } from '../model/payload.js'
import type { Gateway } from '../parties/gateway.js'
import { retentionMsOf } from '../parties/settings.js'
import type { World } from '../world.js'
import { eraseBy, storedAt } from './content.js'

/** `outcome` is the bytes, or the code of a failure. Returns whether the hub can stop trying. */
export function judgeDownload(
  { history, plan }: World,
  hub: string,
  message: Message,
  outcome: Uint8Array | string,
): boolean {
  const { number, madeAt, flow } = message
  history.detail(`${hub} downloads envelope ${number}: ${typeof outcome === 'string' ? outcome : 'done'}`)
  if (typeof outcome !== 'string' || outcome === 'part-wrong') {
    if (typeof outcome === 'string' || !fileFor(number).equals(outcome))
      history.violate(2, `${hub} was sent other bytes for envelope ${number}`)
    return true
  }
  if (outcome === 'unauthenticated') history.violate(2, `${hub} was not let in to download envelope ${number}`)
  if (!['gone', 'not-found', 'content-damaged'].includes(outcome)) return false
  const isPastRetention = history.now() + history.skewMs - madeAt > retentionMsOf(plan)
  const mayBeGone = isPastRetention || reasonsToMiss(history, message, hub).length > 0
  // A gateway that has lost history may no longer know the envelope, or may know one whose parts it had deleted.
  const hasLostHistory = history.losses.some(({ gateway, at }) => gateway === gatewayOf(hub) && at >= madeAt)
  const mayBeMisdated = history.episodesOf(['clock'], flow.way, madeAt).length > 0
  const isExcused = {
    gone: mayBeGone || mayBeMisdated,
    'not-found': hasLostHistory || hasTwin(history, message) || mayBeGone,
    'content-damaged': hasLostHistory && (mayBeGone || mayBeMisdated),
  }[outcome]
  if (!isExcused) history.violate(2, `${hub} was handed envelope ${number}, and its file is ${outcome}`)
  return true
}

/** How many folders a gateway's bucket has beyond those of its stored files and its unfinished uploads. */
export async function strayFolders(world: World, gateway: Gateway): Promise<number> {
  // After a failover, parts whose record was lost are found only by the hourly search. Their key is lost too.
  if (gateway.disk.database && world.history.losses.some((loss) => loss.gateway === gateway.id)) return 0
  const dir = gateway.disk.database?.filesDir ?? `${gateway.dataDir}/files`
  const status = await gateway.json<Status>('GET', '/admin/status')
  const uploads = status?.peers.reduce((sum, { files }) => sum + (files?.receiving ?? 0), 0) ?? 0
  const folders = existsSync(dir) ? readdirSync(dir).filter((name) => existsSync(`${dir}/${name}/manifest`)) : []
  // A request's manifest does not hold its number, so it counts for as long as the gateway may keep it.
  const requests = world.history.envelopes.filter(
    (each) => each.kind === 'request' && eraseBy(world, each, gateway.id) > world.history.now(),
  )
  const stored = [...storedAt(world, gateway), ...requests].filter(({ isFile }) => isFile)
  return folders.length - uploads - stored.length - stored.filter((each) => hasTwin(world.history, each)).length
}
