// Sends a hub the notice of an erasure, on a dedicated subject. It is a NATS request, because only a response shows
// that the notice arrived.
import type { ErasureAnswer, ErasureNotice } from '../../evidence/erasure.js'
import { type BusHandle, marked } from './sink.js'

const SUBJECT = 'stampgate.erased'
const TIMEOUT_MS = 2000

export function notifyBus({ connection, gateway }: BusHandle, notices: ErasureNotice[]): Promise<ErasureAnswer[]> {
  const nats = connection.live
  const tell = async (notice: ErasureNotice): Promise<ErasureAnswer> => {
    const body = JSON.stringify({ type: 'erased', ...notice })
    const isHeard = await nats
      .request(SUBJECT, body, { timeout: TIMEOUT_MS, headers: marked(gateway) })
      .then(Boolean, () => false)
    // Throws if the broker is unreachable, because a missing response then says nothing about the hub.
    if (!isHeard) await connection.live.flush()
    return { digest: notice.digest, confirmations: [], code: isHeard ? undefined : 'erasure-unsupported' }
  }
  return Promise.all(notices.map(tell))
}
