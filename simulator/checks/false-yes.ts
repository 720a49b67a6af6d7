// The facts that would make a yes from the audit false.
import { boundBy, mayHaveExpired, wasIn } from '../model/excuses.js'
import { pathTo } from '../model/flow.js'
import { FOREVER, type Message } from '../model/history.js'
import type { World } from '../world.js'
import type { Scope, Verdict } from './audit.js'
import { missingDeliveries } from './delivery.js'

interface Ground {
  /** Absent if the fact only rules out a yes to all three. */
  question?: keyof Verdict['answers']
  fact: string
}

/** What an audit can be expected to know. Near the edges of its period, clocks that differ leave that open. */
class Sight {
  constructor(
    private readonly world: World,
    private readonly scope: Scope,
  ) {}

  hasExportOf(id?: string): boolean {
    return this.scope.gateways.some((gateway) => gateway.id === id)
  }

  isBeforeEnd(time = FOREVER): boolean {
    return time < Math.min(this.scope.until - this.world.history.skewMs, this.scope.startedAt)
  }

  wasExportedAfter(time: number): boolean {
    return time < this.scope.startedAt
  }

  isAfterStart(time: number): boolean {
    return this.scope.since === 0 || time > this.scope.since + this.world.history.skewMs
  }

  /** A clock that jumped has dated entries outside their period. */
  covers({ flow, acceptedAt }: Message): boolean {
    const everyone = this.world.gateways.map(({ id }) => id)
    const isDated = this.world.history.episodesOf(['clock'], everyone).length === 0
    return isDated && this.hasExportOf(flow.way[0]) && this.isBeforeEnd(acceptedAt)
  }

  /** No audit can know of history that a gateway has lost without a trace. */
  mayBeDeceivedAbout({ flow }: Message): boolean {
    return this.world.history.losses.some(({ isHidden, gateway }) => isHidden && flow.way.includes(gateway))
  }

  /** The gateways that have certainly admitted it, since they have sent it on. */
  holdersOf({ flow, crossings }: Message): string[] {
    return flow.way.filter((id) => crossings.some(({ from, sentAt }) => from === id && this.isBeforeEnd(sentAt)))
  }
}

export function* groundsAgainstYes(world: World, scope: Scope): Generator<Ground> {
  const sight = new Sight(world, scope)
  yield* undelivered(world, sight)
  for (const message of world.history.events.filter((each) => sight.covers(each))) {
    yield* unrecorded(world, sight, message)
    if (sight.mayBeDeceivedAbout(message)) continue
    yield* unerased(world, sight, message)
    yield* unaudited(sight, message)
  }
}

function* undelivered(world: World, sight: Sight): Generator<Ground> {
  for (const { message, party, reasons } of missingDeliveries(world)) {
    if (reasons.includes('withdrawn') || reasons.includes('withheld') || sight.mayBeDeceivedAbout(message)) continue
    if (!sight.covers(message)) continue
    // What was sent before the period counts if it was still open when the period began. Only the export of the gateway
    // where it waits can show that.
    const waitsAt = pathTo(message.flow, party).findLast((id) => world.history.arrivals.get(id)?.has(message.number))
    if (!sight.isAfterStart(message.madeAt) && (reasons.length > 0 || !sight.hasExportOf(waitsAt))) continue
    const why = reasons.length > 0 ? ` (${reasons.join(', ')})` : ''
    yield { question: 'arrived', fact: `${party} has not got envelope ${message.number}${why}` }
  }
}

function* unerased({ history }: World, sight: Sight, message: Message): Generator<Ground> {
  const { number, erasures, requests, erasedAt } = message
  if (mayHaveExpired(history, message)) return
  const bound = erasures.flatMap((each) => (sight.isBeforeEnd(each.doneAt) ? boundBy(history, message, each) : []))
  for (const id of sight.holdersOf(message))
    if (bound.includes(id) && !erasedAt.has(id) && !requests.some(({ to }) => to === id))
      yield { question: 'erased', fact: `${id} has not been asked to erase envelope ${number}` }
}

/** An envelope that may go anywhere cannot have left its residency, whatever an unseen gateway did with it. */
function* unaudited(sight: Sight, message: Message): Generator<Ground> {
  const { number, policy, madeAt } = message
  const omitted = sight.holdersOf(message).find((id) => !sight.hasExportOf(id))
  if (!omitted || !sight.isAfterStart(madeAt)) return
  const fact = `envelope ${number} passed ${omitted}, whose export was not given`
  yield { question: policy.residency === 'any' ? 'arrived' : 'stayed', fact }
}

/** The lost entries may be in an archive, and a signed envelope may have been admitted again. */
function* unrecorded(world: World, sight: Sight, message: Message): Generator<Ground> {
  const { number, flow, madeAt, acceptedAt = FOREVER, isSigned } = message
  const origin = world.gateway(flow.way[0])
  if (isSigned || origin.archives.length > 0 || !sight.isAfterStart(madeAt)) return
  const isSeenByOthers = sight.holdersOf(message).some((id) => id !== origin.id && sight.hasExportOf(id))
  for (const loss of world.history.losses) {
    const isCertainlyLost =
      loss.gateway === origin.id && wasIn(message, loss) && loss.since < madeAt && acceptedAt < loss.at
    if (isCertainlyLost && sight.wasExportedAfter(loss.at) && (!loss.isHidden || isSeenByOthers))
      yield { fact: `${origin.id} has lost its record of envelope ${number}` }
  }
}
