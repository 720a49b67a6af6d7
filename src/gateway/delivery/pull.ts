// `pull_from`: a named subscription to each shard of another gateway, acknowledged with our receipts.

import { Refusal, reasonOf } from '../../base/refusal.js'
import { signJwt } from '../../chain/jwt.js'
import { FeedSocket, lost } from '../../client/feed-socket.js'
import { standardNetwork } from '../../client/network.js'
import { type GatewayFrame, WINDOW } from '../../client/protocol.js'
import { breathe, type Core } from '../runtime.js'

/** A quarter of the window, so that the sender keeps sending while we commit. */
const BATCH = WINDOW.envelopes / 4

interface Lane {
  socket: FeedSocket
  /** Replaced when the connection is, since a receipt answers only what one connection sent. */
  inbox: { cursor: string; body: string }[]
  busy: boolean
}

export class Puller {
  readonly #lanes: Lane[] = []
  #bytes = 0
  #stopped = false

  constructor(
    private readonly core: Core,
    private readonly peer: string,
    private readonly url: string,
  ) {
    this.#openLane(0)
  }

  async stop(): Promise<void> {
    this.#stopped = true
    await Promise.all(this.#lanes.map(({ socket }) => socket.close()))
  }

  #openLane(shard: number): void {
    const { core, peer } = this
    const lane: Lane = {
      inbox: [],
      busy: false,
      socket: new FeedSocket(
        this.url,
        shard,
        { ...standardNetwork, dial: core.runtime.dial },
        {
          // The sender keeps our place, in the same commit as our receipts.
          query: () => ({ name: core.setup.id }),
          token: () => signJwt(core.setup.signer(Date.now()), peer),
          onFrame: (frame, body) => this.#receive(lane, frame, body),
          onDrop: ({ code, message }) => {
            for (const { body } of lane.inbox) this.#bytes -= body.length
            lane.inbox = []
            if (!this.#stopped) core.links.down(peer, 'pull', `${code}: ${message}`)
            return !this.#stopped
          },
        },
      ),
    }
    this.#lanes.push(lane)
  }

  #receive(lane: Lane, frame: GatewayFrame, body: string): void {
    const { links, runtime } = this.core
    if (frame.type === 'hello') {
      while (this.#lanes.length < frame.shards) this.#openLane(this.#lanes.length)
      links.sawClock(this.peer, Date.parse(frame.time ?? ''))
    } else if (frame.type === 'live') links.up(this.peer, 'pull')
    else if (frame.type === 'gap') runtime.log('warn', 'gap', { peer: this.peer, count: frame.count })
    else if (frame.type === 'envelope') {
      lane.inbox.push({ cursor: frame.cursor, body })
      this.#bytes += body.length
      if (lane.inbox.length > WINDOW.envelopes || this.#bytes > runtime.memoryBudget)
        lane.socket.drop(lost('More came than fits in memory.'))
      else if (!lane.busy) void this.#admit(lane)
    }
  }

  async #admit(lane: Lane): Promise<void> {
    lane.busy = true
    await breathe(this.core)
    while (lane.inbox.length > 0 && !this.#stopped) {
      const { inbox } = lane
      const batch = inbox.splice(0, BATCH)
      for (const { body } of batch) this.#bytes -= body.length
      try {
        const submissions = batch.map(({ body }, index) => ({ index, body, encoding: 'json' as const }))
        const { receipts } = await this.core.runtime.gateway().admit({ id: this.peer }, submissions)
        const cursor = batch.at(-1)?.cursor ?? ''
        if (lane.inbox === inbox)
          lane.socket.ack(receipts.length === 1 ? { cursor, receipt: receipts[0] } : { cursor, receipts })
        if (!this.#stopped) this.core.links.up(this.peer, 'pull')
      } catch (error) {
        // What was not acknowledged comes again on the next connection.
        if (lane.inbox === inbox && !this.#stopped)
          lane.socket.drop(error instanceof Refusal ? error : lost(reasonOf(error)))
      }
    }
    lane.busy = false
  }
}
