// An honest history gets no failure from the audit, and a no only for something that did go wrong.
import { mayHaveExpired } from '../model/excuses.js'
import { type Episode, FOREVER, type Message } from '../model/history.js'
import { partsOf } from '../model/stream.js'
import { retentionMsOf } from '../parties/settings.js'
import type { World } from '../world.js'
import type { Scope, Verdict } from './audit.js'
import { missingDeliveries } from './delivery.js'

/** A running gateway notices within this time that its store has gone back. */
const NOTICING_MS = 60_000

export function* unfairBlame(world: World, scope: Scope, { status, answers, findings }: Verdict): Generator<string> {
  const first = (kind: string): string | undefined => findings.find((line) => line.startsWith(kind))
  const isWhole = scope.gateways.length === world.gateways.length && scope.since === 0 && scope.until === FOREVER
  if (status === 'failed' && !mayFail(world, scope)) yield `fails: ${first('failure')}`
  if (status === 'incomplete' && isWhole && !mayFallShort(world)) yield `falls short: ${first('shortfall')}`
  if (answers.stayed.answer === 'no') yield `says that data left its residency: ${answers.stayed.text}`
  if (answers.arrived.answer === 'no' && !mayCountLoss(world))
    yield `says that something was lost: ${answers.arrived.text}`
  if (answers.erased.answer === 'no' && !mayHaveErasedLate(world))
    yield `says that content was kept too long: ${answers.erased.text}`

  const everywhere = Number(/(\d+) carried out by every gateway[.,]/.exec(answers.erased.text)?.[1] ?? 0)
  if (isWhole && !hasAnyFallenDue(world) && !hasLostHistory(world) && everywhere > erasuresFromOrigins(world))
    yield 'says that every gateway has carried out an erasure of which the origin knows nothing'
}

/** A gateway cannot have recorded a loss that it does not know of. A revoked key's signature may lack a witness. */
function mayFail(world: World, { startedAt }: Scope): boolean {
  const isUnnoticed = world.history.losses.some(
    ({ isHidden, at }) => isHidden || (!world.isCalm && at > startedAt - NOTICING_MS),
  )
  return isUnnoticed || hadAny(world, 'revocation')
}

function mayFallShort(world: World): boolean {
  return !world.isCalm || hasLostHistory(world) || hadAny(world, 'revocation')
}

/** A gateway that never heard the answer to a delivery rightly counts it as lost when it gives the envelope up. */
function mayCountLoss(world: World): boolean {
  const { history, plan } = world
  const mayBeGivenUp = (message: Message): boolean =>
    mayHaveExpired(history, message) ||
    message.discardedFor.size > 0 ||
    message.erasures.some(({ gateway }) => gateway !== message.flow.way[0])
  const mayBeUnsendable = retentionMsOf(plan) < history.now() || missingDeliveries(world).length > 0
  return (
    history.envelopes.some((message) => message.kind === 'event' && mayBeGivenUp(message)) ||
    (hasLostHistory(world) && mayBeUnsendable) ||
    hadAny(world, 'clock')
  )
}

/** A gateway cannot erase while it does not run, nor what it has lost the journal of. */
function mayHaveErasedLate(world: World): boolean {
  const wasHindered = hasLostHistory(world) || hadAny(world, 'down', 'frozen', 'store')
  return (
    (hasAnyFallenDue(world) && wasHindered) ||
    hadAny(world, 'clock') ||
    world.history.losses.some(({ withJournal }) => withJournal)
  )
}

/** A dishonest hub is the origin of its own copy. A request to erase a person counts beside the envelopes it covers. */
function erasuresFromOrigins({ history }: World): number {
  const asked = history.envelopes.filter(({ erasures, flow }) =>
    erasures.some(({ gateway }) => gateway === flow.way[0]),
  )
  // The audit counts each piece of a stream. There is at most one for each part, one for the headers and one for the end.
  const pieces = asked.reduce((count, { stream, number }) => count + (stream ? partsOf(number).length + 2 : 0), 0)
  const requests = history.personErasures.reduce((count, { attempts }) => count + attempts, asked.length + pieces)
  return history.envelopes.reduce((count, { copiedAt }) => count + copiedAt.size, requests)
}

function hasAnyFallenDue({ history, plan }: World): boolean {
  const latestClock = history.now() + 2 * history.skewMs
  return (
    retentionMsOf(plan) < latestClock || history.envelopes.some(({ madeAt, ttlMs }) => madeAt + ttlMs < latestClock)
  )
}

function hasLostHistory({ history }: World): boolean {
  return history.losses.some(({ isHarmless }) => !isHarmless)
}

function hadAny({ history, gateways }: World, ...kinds: Episode['kind'][]): boolean {
  const everyone = gateways.map(({ id }) => id)
  return history.episodesOf(kinds, everyone).length > 0
}
