import { Refusal } from '../../base/refusal.js'
import { FeedSocket } from '../../client/feed-socket.js'
import type { CallContext } from '../../gateway/links/connector.js'
import { jwtFor } from '../credential.js'

const TIMEOUT_MS = 8000

/** Subscribes as the link would, but without its name, from the end of the feed, and to a topic that nobody uses. */
export async function probeSocket(context: CallContext, url: string): Promise<void> {
  const { clock, network } = context
  let socket: FeedSocket | undefined
  let cancel = (): void => undefined
  const failure = await new Promise<Refusal | undefined>((resolve) => {
    cancel = clock.after(TIMEOUT_MS, () => resolve(new Refusal('timeout', 'No frame came through it in time.')))
    socket = new FeedSocket(url, 0, network, {
      quotesGateway: true,
      query: () => ({ after: 'now', topics: `check.${crypto.randomUUID()}` }),
      token: () => jwtFor(context, 'subscribe'),
      onFrame: ({ type }) => type === 'live' && resolve(undefined),
      onDrop: (reason) => Boolean(resolve(reason)),
    })
  })
  cancel()
  await socket?.close()
  if (failure) throw new Refusal(failure.code, `It answers calls, but its WebSocket fails. ${failure.message}`)
}
