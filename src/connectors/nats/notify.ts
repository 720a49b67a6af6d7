// Tells a hub of an erasure on a subject of its own. It is a request, since only an answer shows that anyone has heard.
import type { ErasureAnswer, ErasureNotice } from '../../evidence/erasure.js'
import { type Mailbox, marked } from './sink.js'

const SUBJECT = 'stampgate.erased'
const TIMEOUT_MS = 2000

export function notifyBus({ connection, gateway }: Mailbox, notices: ErasureNotice[]): Promise<ErasureAnswer[]> {
  const nats = connection.live
  const tell = async (notice: ErasureNotice): Promise<ErasureAnswer> => {
    const body = JSON.stringify({ type: 'erased', ...notice })
    const isHeard = await nats
      .request(SUBJECT, body, { timeout: TIMEOUT_MS, headers: marked(gateway) })
      .then(Boolean, () => false)
    // Silence from a broker that has gone says nothing of the hub.
    if (!isHeard) await connection.live.flush()
    return { digest: notice.digest, confirmations: [], code: isHeard ? undefined : 'erasure-unsupported' }
  }
  return Promise.all(notices.map(tell))
}
