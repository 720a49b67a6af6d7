import { attempt, Refusal, reasonOf } from '../../base/refusal.js'
import { signJwt } from '../../chain/jwt.js'
import { FeedSocket, lost } from '../../client/feed-socket.js'
import type { BatchAnswer } from '../../client/protocol.js'
import { type GatewayFrame, WINDOW } from '../../client/protocol.js'
import type { Setup } from '../../config/setup.js'
import { GREETING_MS } from '../../evidence/greeting.js'
import { isMendable } from '../../evidence/receipt.js'
import type { Link, LinkContext } from '../../gateway/links/connector.js'
import type { PartnerApi } from '../../gateway/partner/api.js'
import { answerFrame, isOperation, type OperationFrame } from '../../gateway/partner/socket-transport.js'
import { requeueLost } from '../../gateway/witnessing/exchange.js'
import { greet } from '../partner.js'
import { partnerOverHttp } from '../partner-api.js'
import { admitFile } from './files.js'

/** A quarter of the window, so that the sender keeps sending while we commit. */
const BATCH = WINDOW.envelopes / 4

/** Our connection to one of the sender's shards. */
interface Feed {
  socket: FeedSocket
  /** The key that it connected with. */
  keyId?: string
  /** Replaced at each reconnect, because a receipt covers only what one connection sent. */
  inbox: { cursor: string; body: string }[]
  admitting?: Promise<void>
  /** Resolves with whether the sender has learnt what we lack. Nothing new is admitted until it resolves. */
  compared?: Promise<boolean>
  /** Set from when we are found to lack envelopes until the sender has queued them all again. */
  isLacking?: boolean
  /** New envelopes were admitted without a check for lost ones, and the sender has yet to be asked for a search. */
  owesSearch?: boolean
  /** The settings under which this connection first refused an envelope that the sender will retry. */
  refusedUnder?: Setup
  failure?: Refusal
}

export class Puller implements Link {
  readonly partner: PartnerApi
  readonly #feeds: Feed[] = []
  readonly #stopping = new AbortController()
  #cancelRound: () => void
  #bytes = 0
  /** The files that are being fetched, by cursor, each with the inbox of the connection that last offered it. */
  readonly #fetching = new Map<string, Feed['inbox']>()
  /** Set if the greeting found the clocks too far apart. The socket's own error would not say that. */
  #skew?: Refusal
  /** Set if the sender signs with a key that we lack. Its socket stays open then, but all its envelopes are refused. */
  #staleCard?: Refusal

  constructor(
    private readonly context: LinkContext,
    private readonly url: string,
  ) {
    this.partner = partnerOverHttp({ ...context, signal: this.#stopping.signal }, url)
    this.#openFeed(0)
    this.#cancelRound = context.clock.after(0, () => this.#round())
  }

  /** The sockets decide the link's status. A failed greeting does not stop us from pulling. */
  async greet(signal: AbortSignal): Promise<void> {
    const outcome = await greet(this.context, this.url, signal).catch((error: unknown) => error)
    this.#skew = outcome instanceof Refusal && outcome.code === 'clock-skew' ? outcome : undefined
    const failing = this.#feeds.find(({ failure }) => failure)
    const mayHaveChanged = failing || this.#staleCard || (outcome instanceof Refusal && outcome.code === 'unknown-key')
    if (mayHaveChanged) this.#report(failing ?? (this.#feeds[0] as Feed), failing?.failure)
  }

  async stop(): Promise<void> {
    this.#stopping.abort()
    this.#cancelRound()
    await Promise.all(this.#feeds.flatMap(({ socket, admitting }) => [socket.close(), admitting]))
  }

  get #stopped(): boolean {
    return this.#stopping.signal.aborted
  }

  /** Greets the partner to get its signed time, and reconnects each socket as soon as our next key takes over. */
  #round(): void {
    const { setup, clock } = this.context
    const now = clock.now()
    const signer = attempt(() => setup().signer(now))
    for (const feed of this.#feeds) {
      if (!feed.keyId || signer instanceof Refusal || feed.keyId === signer.keyId) continue
      feed.socket.drop(lost('Our key has changed, so the link reconnects.'))
    }
    void this.greet(this.#stopping.signal)
    this.#askForSearches().catch(() => undefined)
    const switches = setup()
      .trust.liveKeys(setup().id, now)
      .map(({ notBefore }) => notBefore - now)
    this.#cancelRound = clock.after(Math.min(GREETING_MS, ...switches.filter((ms) => ms > 0)), () => this.#round())
  }

  #openFeed(shard: number): void {
    const { peer, setup, clock, network } = this.context
    const handlers: ConstructorParameters<typeof FeedSocket>[3] = {
      // The sender stores our offset, in the same commit as our receipts.
      query: () => ({ name: setup().id }),
      token: () => {
        const signer = setup().signer(clock.now())
        feed.keyId = signer.keyId
        return signJwt(signer, peer, undefined, clock.now())
      },
      onFrame: (frame, body) => this.#receive(feed, frame, body),
      onDrop: (reason) => {
        for (const { body } of feed.inbox) this.#bytes -= body.length
        Object.assign(feed, { inbox: [], keyId: undefined, refusedUnder: undefined })
        this.#report(feed, reason)
        return !this.#stopped
      },
    }
    const feed: Feed = { inbox: [], socket: new FeedSocket(this.url, shard, network, handlers, clock) }
    this.#feeds.push(feed)
  }

  /** The link is down if the connection to any shard is down. */
  #report(feed: Feed, failure?: Refusal): void {
    if (this.#stopped) return
    feed.failure = failure
    this.#staleCard = attempt(() => this.context.health.checkCard()) ?? undefined
    const worst = this.#feeds.find((each) => each.failure)?.failure ?? this.#staleCard
    if (worst) this.context.health.down('pull', this.#skew ?? worst)
    else this.context.health.up('pull')
  }

  #receive(feed: Feed, frame: GatewayFrame, body: string): void {
    const { peer, log, memoryBudget } = this.context
    if (frame.type === 'hello') {
      while (this.#feeds.length < frame.shards) this.#openFeed(this.#feeds.length)
      // The sender may have restarted, and then knows nothing of us until we greet it.
      if (feed.failure && feed === this.#feeds[0]) void this.greet(this.#stopping.signal)
      feed.socket.send({ type: 'calls', features: this.context.features, store: this.context.storeToken() })
      feed.compared = this.#requeueLost(feed, feed.compared)
    } else if (isOperation(frame)) void this.#answer(feed, frame, body)
    else if (frame.type === 'file') void this.#takeFile(feed, frame, body)
    else if (frame.type === 'live') this.#report(feed)
    else if (frame.type === 'gap') log('warn', 'gap', { peer, count: frame.count })
    else if (frame.type === 'envelope') {
      feed.inbox.push({ cursor: frame.cursor, body })
      this.#bytes += body.length
      if (feed.inbox.length > WINDOW.envelopes || this.#bytes > Math.max(memoryBudget(), 2 * WINDOW.bytes))
        feed.socket.drop(lost('More came than fits in memory.'))
      else feed.admitting ??= this.#admit(feed)
    }
  }

  /**
   * Checks for lost envelopes. If we lack any, the sender queues them again and closes the socket, which clears its
   * inbox.
   */
  async #requeueLost(feed: Feed, earlier?: Promise<boolean>): Promise<boolean> {
    if (await earlier) return true
    const { ownApi, clock } = this.context
    const own = ownApi()
    const lacking: PartnerApi['lacking'] = async (asked) => {
      const answer = await own.lacking(asked)
      feed.isLacking ||= answer.positions.length > 0
      return answer
    }
    const isDone = await requeueLost(this.partner, { ...own, lacking }, this.#feeds.indexOf(feed), clock).then(
      () => true,
      () => false,
    )
    if (feed.isLacking) this.#dropFor(feed, feed.inbox, lost('What we had lost is sent again first.'))
    else feed.owesSearch ||= !isDone
    feed.isLacking &&= !isDone
    return isDone
  }

  async #askForSearches(): Promise<void> {
    for (const [shard, feed] of this.#feeds.entries()) {
      if (!feed.owesSearch) continue
      await this.partner.search({ shard })
      feed.owesSearch = false
    }
  }

  /** These frames bypass the inbox, so that they never wait for the backlog. */
  async #answer(feed: Feed, frame: OperationFrame, body: string): Promise<void> {
    const { inbox } = feed
    try {
      const answer = await answerFrame(this.context.ownApi(), frame, body)
      if (answer) feed.socket.send(answer)
    } catch (error) {
      this.#dropFor(feed, inbox, error)
    }
  }

  /**
   * A transfer outlasts its socket, but the offer does not: the sender may since have queued lost envelopes ahead of the
   * file. So the file is admitted only if the present connection has offered it.
   */
  async #takeFile(
    feed: Feed,
    { cursor, store, streams }: Extract<GatewayFrame, { type: 'file' }>,
    body: string,
  ): Promise<void> {
    const { context, url } = this
    const isFetching = this.#fetching.has(cursor)
    this.#fetching.set(cursor, feed.inbox)
    if (isFetching) return
    const admit = async (): Promise<BatchAnswer> => {
      await feed.compared
      if (feed.isLacking || this.#stopped) throw new Refusal('out-of-order', 'What we had lost is sent again first.')
      if (this.#fetching.get(cursor) !== feed.inbox) throw lost('The socket that offered the file has closed.')
      return context.ownApi().admit([{ index: 0, body, encoding: 'json', streams }], store)
    }
    try {
      feed.socket.send({ type: 'taken', cursor, receipts: await admitFile(context, url, admit, this.#stopping.signal) })
    } catch (error) {
      if (!this.#stopped) context.log('warn', 'file-not-fetched', { peer: context.peer, error: reasonOf(error) })
      feed.socket.send({ type: 'taken', cursor, code: error instanceof Refusal ? error.code : 'unreachable' })
    } finally {
      this.#fetching.delete(cursor)
    }
  }

  /** What was not acknowledged comes again on the next connection. */
  #dropFor(feed: Feed, inbox: Feed['inbox'], error: unknown): void {
    if (feed.inbox === inbox && !this.#stopped)
      feed.socket.drop(error instanceof Refusal ? error : lost(reasonOf(error)))
  }

  async #admit(feed: Feed): Promise<void> {
    await this.context.nextTurn()
    for (await feed.compared; feed.inbox.length > 0 && !this.#stopped; await feed.compared) {
      const { inbox } = feed
      const batch = inbox.splice(0, BATCH)
      for (const { body } of batch) this.#bytes -= body.length
      try {
        const setup = this.context.setup()
        // The sender may not have seen that refusal yet. A later envelope could then overtake the refused one.
        if ((feed.refusedUnder ?? setup) !== setup) throw lost('Our settings have changed, so the link reconnects.')
        const { results, receipts } = await this.context
          .ownApi()
          .admit(batch.map(({ body }, index) => ({ index, body, encoding: 'json' })))
        if (feed.inbox !== inbox) continue
        if (results.some(({ code }) => code && isMendable(code))) feed.refusedUnder ??= setup
        const cursor = batch.at(-1)?.cursor ?? ''
        feed.socket.send({ type: 'ack', cursor, receipts })
        this.#report(feed)
        // A greeting fetches any signed cards that we lack, and shows whether an unknown key is the sender's own.
        if (results.some(({ code }) => code === 'unknown-key' || code === 'unknown-principal'))
          void this.greet(this.#stopping.signal)
      } catch (error) {
        this.#dropFor(feed, inbox, error)
      }
    }
    feed.admitting = undefined
  }
}
