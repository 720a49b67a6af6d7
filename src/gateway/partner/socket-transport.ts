// The operations of `PartnerApi` as WebSocket frames. A gateway uses them to reach a partner that pulls. The answer is a
// frame of its own, which the gateway handles whenever it comes, so no state has to outlast hibernation.
import type { GatewayFrame, SubscriberFrame } from '../../client/protocol.js'
import type { Socket } from '../consumers/session.js'
import { OPERATIONS, type OwnApi, type PartnerApi } from './api.js'

export type OperationFrame = Extract<GatewayFrame, { type: 'call' | 'call-failed' | 'call-read' | 'erase' }>

export function isOperation(frame: GatewayFrame): frame is OperationFrame {
  return frame.type === 'call' || frame.type === 'call-failed' || frame.type === 'call-read' || frame.type === 'erase'
}

export function partnerOverSocket(socket: Socket): Pick<PartnerApi, 'erase' | 'fail' | 'read'> {
  return {
    async erase({ requests }) {
      socket.send([JSON.stringify({ type: 'erase', requests })])
      return { answers: [] }
    },
    async fail({ failures }) {
      socket.send(failures.map((failure) => JSON.stringify({ type: 'call-failed', failure })))
      return undefined
    },
    async read({ reads }) {
      socket.send([JSON.stringify({ type: 'call-read', reads })])
      return undefined
    },
  }
}

/** A call's request or reply, or a file. With `forStore`, the partner admits a request only if its store is still that one. */
export function offerFrame(
  type: 'call' | 'file',
  cursor: string,
  envelope: string,
  forStore?: string,
  streams?: boolean,
): string {
  const options = `${forStore ? `"store":"${forStore}",` : ''}${streams ? '"streams":true,' : ''}`
  return `{"type":"${type}","cursor":"${cursor}",${options}"envelope":${envelope}}`
}

/**
 * The puller's side: carries out the operation in a frame, and returns the frame that answers it. `body` is the text of
 * the frame's envelope. It rejects only for `call` and `call-read`, which the sender repeats on the next socket. Other
 * failures are ignored: the sender repeats an erasure request, and a call times out without its failure notice.
 */
export async function answerFrame(
  own: OwnApi,
  frame: OperationFrame,
  body: string,
): Promise<SubscriberFrame | undefined> {
  if (frame.type === 'call') {
    const { receipts } = await own.admit([{ index: 0, body, encoding: 'json', streams: frame.streams }], frame.store)
    return { type: 'taken', cursor: frame.cursor, receipts }
  }
  if (frame.type === 'call-read') return own.read(frame)
  try {
    if (frame.type === 'erase')
      return { type: 'erasure-answers', ...(await own.erase(OPERATIONS.erase.takes.parse(frame))) }
    await own.fail({ failures: [frame.failure] })
  } catch {}
  return undefined
}
