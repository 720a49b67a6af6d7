// The limits of the promises. Each one here is a limit that the docs state, and that a user would accept.
import { gatewayOf, pathTo } from './flow.js'
import { type Erasure, FOREVER, type History, type Loss, type Message } from './history.js'

/** A gateway acts on what has reached it within this time, unless it is frozen or its store is away. */
const ACTING_MS = 4000

/** A gateway sends a probe once a repeated request has hung for this long, and abandons it if the probe is accepted. */
const HEAD_START_MS = 1000

export type Reason =
  /** Its publisher, or the operator of the publisher's gateway, asked to erase it. */
  | 'withdrawn'
  /** The operator of a later gateway erased it. */
  | 'cancelled'
  | 'discarded'
  | 'expired'
  /** The settings barred it when a gateway admitted it. */
  | 'withheld'
  /** It carries a stamp of a key that has been revoked. */
  | 'revoked'
  /** It carries a date from a clock that was far off. */
  | 'misdated'
  /** It was lost with a store, and no gateway before that one had it any more. */
  | 'forgotten'
  /** Its own gateway tampered with it. */
  | 'forged'

/** Why an accepted envelope may never reach a party. */
export function reasonsToMiss(history: History, message: Message, party: string, retentionMs = FOREVER): Reason[] {
  const path = pathTo(message.flow, party)
  const [origin] = path
  const { madeAt, acceptedAt = madeAt, erasures } = message
  const outlivedRetention = (loss: Loss): boolean => history.now() - acceptedAt > retentionMs && loss.at > madeAt
  const reasons: Record<Reason, boolean> = {
    withdrawn: erasures.some(({ gateway }) => gateway === origin),
    cancelled: erasures.some(({ gateway }) => gateway !== origin && path.includes(gateway)),
    discarded: path.some((each) => message.discardedFor.has(each)),
    expired: mayHaveExpired(history, message),
    withheld: path.slice(1).some((peer, index) => mayBeWithheld(history, message, path[index] as string, peer)),
    revoked: history.episodesOf(['revocation'], path, madeAt).length > 0,
    misdated: path.some((each) => wasHandledDuring(history, message, each, 'clock')),
    forged: message.isForged === true,
    forgotten: history.losses.some(
      (loss) =>
        path.includes(loss.gateway) && (loss.gateway === origin ? wasIn(message, loss) : outlivedRetention(loss)),
    ),
  }
  return (Object.keys(reasons) as Reason[]).filter((reason) => reasons[reason])
}

/** Whether an operator's action, or a hub's own failure, may have parked it. It then needs a redrive. */
export function mayBeParked(history: History, message: Message, party: string): boolean {
  const path = pathTo(message.flow, party)
  const sentToHook = message.crossings.filter(({ to }) => to === party && party.endsWith('.hook'))
  return sentToHook.length > 0 || history.episodesOf(['restriction', 'clock'], path, message.madeAt).length > 0
}

/** Whether a later envelope may rightly reach a hub first. A redrive puts an envelope at the end of its queue. */
export function mayComeLate(history: History, message: Message, hub: string): boolean {
  const path = pathTo(message.flow, hub)
  const attempts = message.crossings.filter(({ to }) => to === hub)
  // A webhook may still finish a request that its gateway has given up, or that outlived the gateway's process.
  // A gateway whose database has gone back gives up its requests too.
  const wasCutOff = attempts.some(({ sentAt, arrivals: [arrivedAt = sentAt] }) => {
    const until = Math.max(arrivedAt + ACTING_MS, message.heldAt.get(hub) ?? 0)
    return (
      history.episodesOf(['down'], [gatewayOf(hub)], sentAt, until).length > 0 ||
      history.losses.some(({ gateway, at }) => gateway === gatewayOf(hub) && at >= sentAt && at <= until)
    )
  })
  const firstHeld = Math.min(...history.arrivalsAt(message, hub))
  // An erasure gives the request up too. Its notice follows, so the hub does not keep the late envelope.
  const wasCancelled = isErasedBy(message, gatewayOf(hub), message.heldAt.get(hub) ?? history.now())
  const wasAbandoned = hub.endsWith('.hook') && (wasCutOff || wasCancelled || mayHaveLostAnswer(history, message, hub))
  const isReordered = history.episodesOf(['restriction', 'revocation', 'clock', 'redrive'], path, message.madeAt)
  return (
    message.acceptedAt === undefined ||
    wasAbandoned ||
    // It was parked, and a webhook or the hub's subscriber did not have it before the redrive.
    message.redrives.some(({ peer, from }) => peer === hub && from <= (message.heldAt.get(hub) ?? 0)) ||
    mayBeResentLate(history, message, path) ||
    mayForgetDiscard(history, message, path) ||
    isReordered.some(({ from }) => from <= Math.max(firstHeld, ...attempts.map(({ sentAt }) => sentAt))) ||
    hasTwin(history, message)
  )
}

/**
 * Whether a webhook may have taken this envelope, or a probe behind it, without its gateway learning of that. A webhook
 * that only fails, and then recovers, is no excuse.
 */
function mayHaveLostAnswer(history: History, { crossings, heldAt }: Message, hook: string): boolean {
  const until = heldAt.get(hook) ?? history.now()
  const sent = crossings.flatMap(({ to, sentAt }) => (to === hook && sentAt <= until ? sentAt : []))
  const faults = history.episodesOf(['network', 'store', 'down', 'frozen'], [gatewayOf(hook)], sent[0], until)
  return sent.length > 1 && (faults.length > 0 || until - Math.max(...sent) >= HEAD_START_MS)
}

/** A gateway that loses the record of a discard delivers the envelope after all, and later ones may have gone ahead. */
function mayForgetDiscard({ losses }: History, { discardedFor, madeAt }: Message, path: string[]): boolean {
  return losses.some(
    ({ gateway, at, isHarmless }) =>
      !isHarmless && at >= madeAt && path.includes(gateway) && discardedFor.has(path[path.indexOf(gateway) + 1] ?? ''),
  )
}

/** If a sender cannot ask a restored partner what it lacks, newer envelopes go on, and the lost ones follow later. */
function mayBeResentLate(history: History, { madeAt, crossings }: Message, path: string[]): boolean {
  return history.losses.some(({ gateway, at }) => {
    const sender = path[path.indexOf(gateway) - 1]
    const resentAt = crossings.find(({ to, sentAt }) => to === gateway && sentAt > at)?.sentAt
    if (!sender || madeAt > at || resentAt === undefined) return false
    return history.episodesOf(['network', 'store'], [sender, gateway], at, resentAt).length > 0
  })
}

export function mayHaveExpired(history: History, { madeAt, ttlMs }: Message): boolean {
  return madeAt + ttlMs <= history.now() + history.skewMs
}

/** By when every gateway's clock says that it has expired. The ttl of a bare payload runs from its admission. */
export function expiredBy(history: History, message: Message): number {
  const { flow, kind, madeAt, acceptedAt = madeAt, ttlMs } = message
  const origin = (kind === 'reply' ? flow.way.at(-1) : flow.way[0]) as string
  const reached = message.crossings.flatMap(({ to, arrivals }) => (to === origin ? arrivals : []))
  const isMisdated = history.episodesOf(['clock'], flow.way, madeAt).length > 0
  return isMisdated ? FOREVER : Math.max(acceptedAt, ...reached) + ACTING_MS + ttlMs + history.skewMs
}

/** A payload that reached its gateway both before and after a loss may be two envelopes, with two digests. */
export function hasTwin(history: History, message: Message): boolean {
  const origin = message.flow.way[0] as string
  const arrivals = history.arrivalsAt(message, origin)
  return (
    !message.isSigned &&
    history.losses.some(
      ({ gateway, at }) =>
        gateway === origin && arrivals.some((each) => each <= at) && arrivals.some((each) => each >= at - ACTING_MS),
    ) &&
    arrivals.length > 1
  )
}

/**
 * Whether a gateway may have lost all knowledge of an erasure. That takes the loss of its journal, and also that no
 * partner could remind it in time: none had been asked, or those that had been asked lost their journals too, or the
 * gateway did not know of its loss, or its operator chose not to wait.
 */
export function mayForgetErasure(history: History, message: Message, gateway: string): boolean {
  return history.losses.some((loss) => {
    if (loss.gateway !== gateway || !loss.withJournal) return false
    if (!message.erasures.some(({ askedAt }) => askedAt <= loss.at)) return false
    const isKnownToPartner = message.requests.some(({ from, to, at }) => {
      if (at > loss.at) return false
      if (to === gateway) return !hasLostJournal(history, from, at)
      return from === gateway && isErasedBy(message, to, loss.at) && !hasLostJournal(history, to, at)
    })
    return loss.isHidden || !isKnownToPartner || history.episodesOf(['redrive'], [gateway], loss.at).length > 0
  })
}

/** Whether a gateway has lost both its journal and what it stored at this time. */
function hasLostJournal({ losses }: History, gateway: string, time: number): boolean {
  return losses.some((loss) => loss.gateway === gateway && loss.withJournal && loss.since <= time && time <= loss.at)
}

/**
 * If a whole folder goes back by no more than what no witness has cosigned yet, nothing shows the loss. The gateway then
 * does not know that it has had the envelope, or whom it gave it to.
 */
function mayForgetRecipients(history: History, message: Message, gateway: string): boolean {
  return history.losses.some(
    ({ isHidden, isNoticed, ...loss }) =>
      loss.gateway === gateway &&
      isHidden &&
      !isNoticed &&
      message.crossings.some(({ from, sentAt }) => from === gateway && sentAt >= loss.since && sentAt <= loss.at),
  )
}

/** A new store knows only the routes that the gateway had when the store was made, and those that it has now. */
function mayForgetRoute(history: History, message: Message, gateway: string): boolean {
  const askedAt = Math.min(...message.erasures.map((erasure) => erasure.askedAt))
  return history.losses.some(
    (loss) =>
      loss.gateway === gateway &&
      loss.since === 0 &&
      message.madeAt <= loss.at &&
      history
        .episodesOf(['restriction'], [gateway], Math.max(askedAt, loss.at))
        .some(({ from, bars }) => bars?.dropsRoute && bars.applies(message) && from <= startAfter(history, loss)),
  )
}

function startAfter(history: History, { gateway, at }: Loss): number {
  return Math.max(at, ...history.episodesOf(['down'], [gateway], at, at).map(({ until }) => until))
}

/** The gateways that an erasure must reach: the one that was asked, and those after it. */
export function boundBy(history: History, message: Message, { gateway, doneAt }: Erasure): string[] {
  if (doneAt === undefined || hasTwin(history, message)) return []
  const later = message.flow.way.slice(message.flow.way.indexOf(gateway))
  const forgetful = later.findIndex(
    (each) =>
      mayForgetErasure(history, message, each) ||
      mayForgetRecipients(history, message, each) ||
      mayForgetRoute(history, message, each),
  )
  return forgetful < 0 ? later : later.slice(0, forgetful)
}

/** Whether a consumer may rightly still have its copy of an envelope that its gateway has erased. */
export function mayKeepCopy(history: History, message: Message, consumer: string): boolean {
  return (
    mayOutliveNotice(history, message, consumer) ||
    history.queues.some((queue) => queue.consumer === consumer && queue.mayKeepCopy(message))
  )
}

/** A request that the gateway has lost track of can reach a webhook after the notice that was meant to follow it. */
function mayOutliveNotice(history: History, message: Message, hub: string): boolean {
  const sentAt = Math.max(...message.crossings.flatMap(({ to, sentAt }) => (to === hub ? [sentAt] : [])))
  const [toldAt, heldAt] = [message.toldAt.get(hub), message.heldAt.get(hub)]
  const upsets = history.episodesOf(['down', 'frozen', 'network'], [hub, gatewayOf(hub)], sentAt - ACTING_MS, heldAt)
  return hub.endsWith('.hook') && toldAt !== undefined && upsets.length > 0
}

/** Whether its admission at its first gateway may lie in the stretch that was lost. */
export function wasIn({ madeAt, acceptedAt = FOREVER }: Message, { since, at }: Loss): boolean {
  return madeAt <= at && acceptedAt >= since
}

function isErasedBy({ erasedAt }: Message, gateway: string, time: number): boolean {
  return (erasedAt.get(gateway) ?? FOREVER) <= time
}

function mayBeWithheld(history: History, message: Message, gateway: string, peer: string): boolean {
  return history
    .arrivalsAt(message, gateway)
    .flatMap((at) => history.episodesOf(['restriction'], [gateway], at, actedBy(history, gateway, at)))
    .some(({ bars }) => bars?.peer === peer && bars.applies(message))
}

function wasHandledDuring(history: History, message: Message, gateway: string, kind: 'clock'): boolean {
  const times = [
    ...history.arrivalsAt(message, gateway),
    ...message.crossings.flatMap(({ from, sentAt }) => (from === gateway ? [sentAt] : [])),
  ]
  return times.some((at) => history.episodesOf([kind], [gateway], at, actedBy(history, gateway, at)).length > 0)
}

/** By when a gateway has carried out a request that reached it at a given time. A request waits for the store. */
export function settledBy(history: History, gateway: string, at: number): number {
  const pauses = history.episodesOf(['frozen', 'store'], [gateway], at, at + ACTING_MS)
  return Math.max(at, ...pauses.map(({ until }) => until)) + ACTING_MS
}

/** By when a gateway has finished what it was doing at a given time. */
export function actedBy(history: History, gateway: string, at: number, withinMs = ACTING_MS): number {
  const pauses = history.episodesOf(['frozen'], [gateway], at, at + withinMs)
  return Math.max(at, ...pauses.map(({ until }) => until)) + withinMs
}
