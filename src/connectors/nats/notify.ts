// Sends a hub the notice of an erasure, on a dedicated subject for each type. It is a NATS request, because only a response shows
// that the notice arrived.

import type { ErasureAnswer, HubNotice } from '../../evidence/erasure.js'
import { referenceOf } from '../../evidence/erasure.js'
import { type BusHandle, importedByHeader } from './sink.js'

const TIMEOUT_MS = 2000

export function notifyBus({ connection, gateway }: BusHandle, notices: HubNotice[]): Promise<ErasureAnswer[]> {
  const nats = connection.live
  const tell = async (notice: HubNotice): Promise<ErasureAnswer> => {
    const told = { type: 'erased', ...notice }
    const isHeard = await nats
      .request(`stampgate.${told.type}`, JSON.stringify(told), {
        timeout: TIMEOUT_MS,
        headers: importedByHeader(gateway),
      })
      .then(Boolean, () => false)
    // Throws if the broker is unreachable, because a missing response then says nothing about the hub.
    if (!isHeard) await connection.live.flush()
    return { ...referenceOf(notice), confirmations: [], code: isHeard ? undefined : 'erasure-unsupported' }
  }
  return Promise.all(notices.map(tell))
}
