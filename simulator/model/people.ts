// The people whom envelopes are about, and how far a request to erase one of them must reach.
import { boundBy, hasTwin, mayForgetErasure, reasonsToMiss } from './excuses.js'
import { FOREVER, type History, type Message } from './history.js'

/** Matches every id of a person. An id is content, so no log, export or journal may hold it. */
export const PERSON_ID = /SOAK-PERSON-/i

/** An operator's request to erase one of its own organisation's people. */
export interface PersonErasure {
  person: string
  gateway: string
  askedAt: number
  /** Each attempt may have made a request of its own. */
  attempts: number
  /** When the gateway answered, and with which request id. */
  doneAt?: number
  id?: string
  /** The envelopes that it covers by every clock. */
  covers: Message[]
}

/** Organisations use the same ids for different people. */
export function personOf(gateway: string, number: number): string {
  return gateway.replace('.gateway', `:SOAK-PERSON-${number}`)
}

export function ownerOf(person: string): string {
  return person.replace(/:.*/, '.gateway')
}

/** An operator may have typed the id in lower case. */
export function tidied(person: string): string {
  return person.replace(/:.*/, (id) => id.toUpperCase())
}

export function askToErase(history: History, person: string): PersonErasure {
  const [gateway, askedAt] = [ownerOf(person), history.now()]
  const about = history.envelopes.filter(({ people }) => people.includes(person))
  const covers = about.filter(
    (message) =>
      publishedBy(history, message) + history.skewMs < askedAt &&
      !hasTwin(history, message) &&
      history.episodesOf(['clock'], [gateway, ...message.flow.way]).length === 0,
  )
  const erasure = { person, gateway, askedAt, attempts: 0, covers }
  history.personErasures.push(erasure)
  for (const message of about) permit(message, erasure)
  return erasure
}

/** The requests that may cover what is published now, because they are under way or because clocks differ. */
export function erasuresThatMayCover(history: History, people: string[], clocksJump: boolean): PersonErasure[] {
  return history.personErasures.filter(
    ({ person, doneAt = FOREVER }) =>
      people.includes(person) && (clocksJump || history.now() <= doneAt + history.skewMs),
  )
}

/** The request has the right to erase the envelope at every gateway of its way, as its publisher has. */
export function permit(message: Message, { person, askedAt }: PersonErasure): void {
  message.erasures.push({ isByPublisher: false, gateway: message.flow.way[0] as string, askedAt, person })
}

/** The gateways that a request must reach, by the links that data about the person has crossed in either direction. */
export function reachOf(history: History, erasure: PersonErasure): Set<string> {
  const { person, gateway, askedAt, doneAt, covers } = erasure
  const mayForget = (id: string): boolean =>
    history.losses.some((loss) => loss.gateway === id && loss.isHidden) ||
    covers.some((message) => mayForgetErasure(history, message, id))
  // A gateway forgets who has had the data once they have confirmed an earlier request.
  const fresh = covers.filter(
    ({ erasures }) => !erasures.some((each) => each.person === person && each.askedAt < askedAt),
  )
  const reached = new Set(
    doneAt === undefined || mayForget(gateway) || wasLostUnsent(history, erasure) ? [] : [gateway],
  )
  for (const id of reached)
    for (const next of fresh.flatMap((message) => neighboursOf(history, message, id)))
      if (!mayForget(next)) reached.add(next)
  return reached
}

/** Whether the request was lost with its gateway's machine, before it had reached any partner. */
function wasLostUnsent({ losses }: History, { gateway, askedAt, covers }: PersonErasure): boolean {
  return losses.some(({ since, at: lostAt, ...loss }) => {
    const wasSent = covers.some(({ requests }) =>
      requests.some(({ from, at }) => from === gateway && at >= askedAt && at <= lostAt),
    )
    return loss.gateway === gateway && loss.withJournal && since <= askedAt && askedAt <= lostAt && !wasSent
  })
}

/** The gateways next to this one that it knows to have had the envelope, or will know once the envelope arrives. */
function neighboursOf(history: History, message: Message, gateway: string): string[] {
  const { flow, kind, crossings, erasures, due } = message
  const index = flow.way.indexOf(gateway)
  // The limits of erasing one envelope at a gateway that has lost history hold here too.
  const isBound = boundBy(history, message, { isByPublisher: false, gateway, askedAt: 0, doneAt: 0 })[0] === gateway
  if (kind === 'reply' || index < 0 || !isBound) return []
  const [before = '', after = ''] = [flow.way[index - 1], flow.way[index + 1]]
  const sent = crossings.filter(({ from }) => from === gateway)
  const undisturbed = { ...message, erasures: erasures.filter(({ person }) => !person) }
  const isOnItsWay =
    kind === 'event' &&
    due.includes(gateway) &&
    erasures.every(({ person }) => person && ownerOf(person) !== before && message.people.length === 1) &&
    index === 1 &&
    reasonsToMiss(history, undisturbed, gateway).length === 0
  return [
    ...(sent.some(({ to }) => to === after) ? [after] : []),
    ...(before && (sent.length > 0 || isOnItsWay) ? [before] : []),
  ]
}

/** By when the envelope had its date. Every piece of a reply counts as published with its request. */
function publishedBy({ envelopes }: History, message: Message): number {
  if (message.kind === 'event') return message.acceptedAt ?? FOREVER
  const { crossings, flow } = message.kind === 'reply' ? (envelopes[message.number - 1] as Message) : message
  return crossings.find(({ from }) => from === flow.way[0])?.sentAt ?? FOREVER
}
