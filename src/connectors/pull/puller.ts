import { attempt, Refusal, reasonOf } from '../../base/refusal.js'
import { signJwt } from '../../chain/jwt.js'
import { FeedSocket, lost } from '../../client/feed-socket.js'
import { type GatewayFrame, WINDOW } from '../../client/protocol.js'
import { erasureRequests } from '../../evidence/erasure.js'
import { FEATURES, GREETING_MS } from '../../evidence/greeting.js'
import type { Ingress, Link, LinkContext } from '../../gateway/links/connector.js'
import { compareNotes } from '../../gateway/witnessing/exchange.js'
import type { PartnerLedgerApi } from '../../gateway/witnessing/ledger-api.js'
import { greet } from '../partner.js'
import { partnerLedgerApi } from '../partner-ledger-api.js'

/** A quarter of the window, so that the sender keeps sending while we commit. */
const BATCH = WINDOW.envelopes / 4

/** One shard of the sender's. */
interface Lane {
  socket: FeedSocket
  /** The key that it connected with. */
  keyId?: string
  /** Replaced when the connection is, since a receipt answers only what one connection sent. */
  inbox: { cursor: string; body: string }[]
  admitting?: Promise<void>
  /** Whether the sender has learnt what we lack. Until that is known, nothing new is admitted. */
  compared?: Promise<boolean>
  /** From when we are found to lack something until all of that is back in line. */
  isLacking?: boolean
  /** New envelopes were admitted without comparing notes, and the sender has yet to hear of it. */
  owesSearch?: boolean
  failure?: Refusal
}

export class Puller implements Link {
  readonly ledgerApi: PartnerLedgerApi
  readonly #lanes: Lane[] = []
  readonly #stopping = new AbortController()
  #cancelRound: () => void
  #bytes = 0
  /** A socket learns only that it was turned away. The greeting learns that the clocks are why, and what they read. */
  #skew?: Refusal
  /** A socket stays open to a sender whose new key we lack, and all that it brings is refused. */
  #staleCard?: Refusal

  constructor(
    private readonly context: LinkContext,
    private readonly ingress: Ingress,
    private readonly url: string,
  ) {
    this.ledgerApi = partnerLedgerApi({ ...context, signal: this.#stopping.signal }, url)
    this.#openLane(0)
    this.#cancelRound = context.clock.after(0, () => this.#round())
  }

  /** The socket says how the link is. A sender that cannot be greeted can still be pulled from. */
  async greet(signal: AbortSignal): Promise<void> {
    const outcome = await greet(this.context, this.url, signal).catch((error: unknown) => error)
    this.#skew = outcome instanceof Refusal && outcome.code === 'clock-skew' ? outcome : undefined
    const failing = this.#lanes.find(({ failure }) => failure)
    const isNews = failing || this.#staleCard || (outcome instanceof Refusal && outcome.code === 'unknown-key')
    if (isNews) this.#report(failing ?? (this.#lanes[0] as Lane), failing?.failure)
  }

  async stop(): Promise<void> {
    this.#stopping.abort()
    this.#cancelRound()
    await Promise.all(this.#lanes.flatMap(({ socket, admitting }) => [socket.close(), admitting]))
  }

  get #stopped(): boolean {
    return this.#stopping.signal.aborted
  }

  /** Greets, for the partner's signed time, and leaves a socket behind as soon as our next key takes over. */
  #round(): void {
    const { setup, clock } = this.context
    const now = clock.now()
    const signer = attempt(() => setup().signer(now))
    for (const lane of this.#lanes) {
      if (!lane.keyId || signer instanceof Refusal || lane.keyId === signer.keyId) continue
      lane.socket.drop(lost('Our key has changed, so the socket is made again.'))
    }
    void this.greet(this.#stopping.signal)
    this.#askForSearches().catch(() => undefined)
    const switches = setup()
      .trust.liveKeys(setup().id, now)
      .map(({ notBefore }) => notBefore - now)
    this.#cancelRound = clock.after(Math.min(GREETING_MS, ...switches.filter((ms) => ms > 0)), () => this.#round())
  }

  #openLane(shard: number): void {
    const { peer, setup, clock, network } = this.context
    const handlers: ConstructorParameters<typeof FeedSocket>[3] = {
      // The sender keeps our place, in the same commit as our receipts.
      query: () => ({ name: setup().id }),
      token: () => {
        const signer = setup().signer(clock.now())
        lane.keyId = signer.keyId
        return signJwt(signer, peer, undefined, clock.now())
      },
      onFrame: (frame, body) => this.#receive(lane, frame, body),
      onDrop: (reason) => {
        for (const { body } of lane.inbox) this.#bytes -= body.length
        Object.assign(lane, { inbox: [], keyId: undefined })
        this.#report(lane, reason)
        return !this.#stopped
      },
    }
    const lane: Lane = { inbox: [], socket: new FeedSocket(this.url, shard, network, handlers, clock) }
    this.#lanes.push(lane)
  }

  /** The link is as bad as its worst lane. */
  #report(lane: Lane, failure?: Refusal): void {
    if (this.#stopped) return
    lane.failure = failure
    this.#staleCard = attempt(() => this.context.health.checkCard()) ?? undefined
    const worst = this.#lanes.find((each) => each.failure)?.failure ?? this.#staleCard
    if (worst) this.context.health.down('pull', this.#skew ?? worst)
    else this.context.health.up('pull')
  }

  #receive(lane: Lane, frame: GatewayFrame, body: string): void {
    const { peer, log, memoryBudget } = this.context
    if (frame.type === 'hello') {
      while (this.#lanes.length < frame.shards) this.#openLane(this.#lanes.length)
      // It may have started anew, and then knows nothing of us until it is greeted.
      if (lane.failure && lane === this.#lanes[0]) void this.greet(this.#stopping.signal)
      lane.socket.send({ type: 'calls', features: FEATURES, store: this.context.storeToken() })
      lane.compared = this.#compare(lane, lane.compared)
    } else if (frame.type === 'call') void this.#admitCall(lane, frame, body)
    // Its asker learns of it by the timeout if this fails.
    else if (frame.type === 'call-failed') this.ingress.fail([frame.failure]).catch(() => undefined)
    else if (frame.type === 'erase') void this.#erase(lane, frame)
    else if (frame.type === 'live') this.#report(lane)
    else if (frame.type === 'gap') log('warn', 'gap', { peer, count: frame.count })
    else if (frame.type === 'envelope') {
      lane.inbox.push({ cursor: frame.cursor, body })
      this.#bytes += body.length
      if (lane.inbox.length > WINDOW.envelopes || this.#bytes > Math.max(memoryBudget(), 2 * WINDOW.bytes))
        lane.socket.drop(lost('More came than fits in memory.'))
      else lane.admitting ??= this.#admit(lane)
    }
  }

  /** If we lack anything, the sender puts it back in line and closes the socket, whose inbox goes with it. */
  async #compare(lane: Lane, earlier?: Promise<boolean>): Promise<boolean> {
    if (await earlier) return true
    const { ownLedgerApi, clock } = this.context
    const own = ownLedgerApi()
    const lacking: PartnerLedgerApi['lacking'] = async (asked) => {
      const answer = await own.lacking(asked)
      lane.isLacking ||= answer.positions.length > 0
      return answer
    }
    const isDone = await compareNotes(this.ledgerApi, { ...own, lacking }, this.#lanes.indexOf(lane), clock).then(
      () => true,
      () => false,
    )
    if (lane.isLacking) this.#dropFor(lane, lane.inbox, lost('What we had lost is sent again first.'))
    else lane.owesSearch ||= !isDone
    lane.isLacking &&= !isDone
    return isDone
  }

  async #askForSearches(): Promise<void> {
    for (const [shard, lane] of this.#lanes.entries()) {
      if (!lane.owesSearch) continue
      await this.ledgerApi.search({ shard })
      lane.owesSearch = false
    }
  }

  /** Apart from the inbox, so that it waits for no backlog. */
  async #admitCall(lane: Lane, { cursor, store }: { cursor: string; store?: string }, body: string): Promise<void> {
    const { inbox } = lane
    try {
      const { receipts } = await this.ingress.admit([{ index: 0, body, encoding: 'json' }], store)
      lane.socket.send({ type: 'taken', cursor, receipts })
    } catch (error) {
      this.#dropFor(lane, inbox, error)
    }
  }

  /** The sender asks again if this fails. */
  async #erase({ socket }: Lane, frame: unknown): Promise<void> {
    const requests = erasureRequests.safeParse(frame).data?.requests
    const answers = requests && (await this.ingress.erase(requests).catch(() => undefined))
    if (answers) socket.send({ type: 'erasure-answers', answers })
  }

  /** What was not acknowledged comes again on the next connection. */
  #dropFor(lane: Lane, inbox: Lane['inbox'], error: unknown): void {
    if (lane.inbox === inbox && !this.#stopped)
      lane.socket.drop(error instanceof Refusal ? error : lost(reasonOf(error)))
  }

  async #admit(lane: Lane): Promise<void> {
    await this.context.nextTurn()
    for (await lane.compared; lane.inbox.length > 0 && !this.#stopped; await lane.compared) {
      const { inbox } = lane
      const batch = inbox.splice(0, BATCH)
      for (const { body } of batch) this.#bytes -= body.length
      try {
        const { results, receipts } = await this.ingress.admit(
          batch.map(({ body }, index) => ({ index, body, encoding: 'json' })),
        )
        if (lane.inbox !== inbox) continue
        const cursor = batch.at(-1)?.cursor ?? ''
        lane.socket.send({ type: 'ack', cursor, receipts })
        this.#report(lane)
        // Who has signed with a key that we lack is for the greeting to say.
        if (!this.#staleCard && results.some(({ code }) => code === 'unknown-key'))
          void this.greet(this.#stopping.signal)
      } catch (error) {
        this.#dropFor(lane, inbox, error)
      }
    }
    lane.admitting = undefined
  }
}
