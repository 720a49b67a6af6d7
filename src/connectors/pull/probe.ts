import { Refusal } from '../../base/refusal.js'
import { signJwt } from '../../chain/jwt.js'
import { FeedSocket } from '../../client/feed-socket.js'
import type { CallContext } from '../../gateway/connector.js'

const PATIENCE_MS = 8000

/** Subscribes as the link would, but without its name, from the end of the feed, and to a topic that nobody uses. */
export async function probeSocket({ peer, setup, clock, network }: CallContext, url: string): Promise<void> {
  let socket: FeedSocket | undefined
  let cancel = (): void => undefined
  const failure = await new Promise<Refusal | undefined>((resolve) => {
    cancel = clock.after(PATIENCE_MS, () => resolve(new Refusal('timeout', 'No frame came through it in time.')))
    socket = new FeedSocket(url, 0, network, {
      quotesGateway: true,
      query: () => ({ after: 'now', topics: `check.${crypto.randomUUID()}` }),
      token: () => signJwt(setup().signer(clock.now()), peer, 'subscribe', clock.now()),
      onFrame: ({ type }) => type === 'live' && resolve(undefined),
      onDrop: (reason) => Boolean(resolve(reason)),
    })
  })
  cancel()
  await socket?.close()
  if (failure) throw new Refusal(failure.code, `It answers calls, but its WebSocket fails. ${failure.message}`)
}
