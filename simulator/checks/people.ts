// The erasure of a person reaches everyone who has had data about that person, and what gateways say of it is true.
import { hasTwin, mayForgetErasure } from '../model/excuses.js'
import { gatewayOf } from '../model/flow.js'
import { FOREVER, type History, type Message } from '../model/history.js'
import { ownerOf, PERSON_ID, type PersonErasure, reachOf } from '../model/people.js'
import { readFiles } from '../runtime/disk.js'
import type { World } from '../world.js'
import { storedAt } from './content.js'

/** What the requests to erase a person have yet to achieve. */
export function openPersonErasures(world: World): string[] {
  const { history } = world
  return history.personErasures.flatMap((erasure) =>
    [...reachOf(history, erasure)].flatMap((id) => {
      const stored = storedAt(world, world.gateway(id))
      return erasure.covers.flatMap((message) => {
        if (hasTwin(history, message)) return []
        const what = `envelope ${message.number}, which is about ${erasure.person}`
        const isKept = stored.includes(message) && !message.erasedAt.has(id) && !message.copiedAt.has(id)
        const untold = hubsThatHad(history, message, id).filter((hub) => !wasTold(history, hub, erasure.person))
        return [
          ...(isKept ? [`${id} still has ${what}`] : []),
          ...untold.map((hub) => `${hub} has had ${what}, and was never told to erase that person`),
        ]
      })
    }),
  )
}

/** The requester's trace says "told" and "confirmed" only of those who have had the request. */
export async function checkRequest(world: World, { gateway, person, id }: PersonErasure): Promise<void> {
  const { history } = world
  const answer = await world
    .gateway(gateway)
    .json<{ request?: { holders: { peer: string; state: string }[] } }>('GET', `/admin/trace?message_id=${id}`)
  for (const { peer, state } of answer?.request?.holders ?? [])
    if ((state === 'told' || state === 'confirmed') && !wasTold(history, peer, person))
      history.violate(7, `${gateway} says "${state}" of ${peer}, which never got a request to erase ${person}`)
}

export async function checkPeople(world: World): Promise<void> {
  const { history } = world
  for (const text of openPersonErasures(world)) history.violate(5, text)
  for (const erasure of history.personErasures) await checkRequest(world, erasure)
  for (const { from, to, person, at } of history.idsSent) {
    // A restored partner asks for the requests that it had made or passed on.
    const isReturned = history.idsSent.some(
      (each) =>
        each.from === to && (each.to === from || to === ownerOf(person)) && each.person === person && each.at < at,
    )
    if (!isReturned && !haveExchangedSubjects(history, at, from, to) && !mayHaveForgotten(history, from, to, person))
      history.violate(1, `${from} sent the id ${person} to ${to}, though no data about anyone had passed between them`)
  }
  for (const { id, dataDir, replicas } of world.gateways) {
    const files = [dataDir, ...replicas.map(({ folder }) => folder.dir)].flatMap((dir) => [...readFiles(dir)])
    for (const [name] of files.filter(([, bytes]) => PERSON_ID.test(bytes.toString('latin1'))))
      history.violate(4, `the file ${name} of ${id} holds the id of a person`)
    if (history.losses.some(({ gateway, isHarmless }) => gateway === id && !isHarmless)) continue
    for (const person of new Set(history.events.flatMap(({ people }) => people))) await checkListed(world, id, person)
  }
}

/** A gateway lists every hub that has had data about a person who has not been erased since. */
async function checkListed(world: World, id: string, person: string): Promise<void> {
  const { history } = world
  const body = JSON.stringify({ data_subject: person })
  const answer = await world.gateway(id).admin('POST', '/admin/data-subjects/trace', { body })
  if (answer.status !== 200) return history.violate(2, `${id} cannot trace ${person}, though the faults have stopped`)
  const { exchanges } = JSON.parse(answer.body.toString()) as { exchanges: { peer: string; topic: string }[] }
  for (const message of history.events) {
    if (!message.people.includes(person) || message.erasures.some((each) => each.person === person)) continue
    for (const hub of hubsThatHad(history, message, id))
      if (!exchanges.some(({ peer, topic }) => peer === hub && topic === message.topic))
        history.violate(3, `${id} does not list ${hub} for ${person}, though it has had envelope ${message.number}`)
  }
}

/**
 * It is enough that such an envelope had reached one of the two, on its way to the other. A gateway notes a send before
 * it begins, and the offer of a file shows the ids before any payload has crossed.
 */
function haveExchangedSubjects({ envelopes }: History, until: number, one: string, other: string): boolean {
  return envelopes.some(({ people, crossings, flow: { way } }) => {
    const isOnWay = way.includes(one) && way.includes(other) && Math.abs(way.indexOf(one) - way.indexOf(other)) === 1
    const hasReached = crossings.some(({ to, sentAt }) => sentAt <= until && (to === one || to === other))
    return people.length > 0 && isOnWay && hasReached
  })
}

/** A restored gateway tells a partner that has not yet ruled out such data, or that cannot, having lost history too. */
function mayHaveForgotten(history: History, gateway: string, partner: string, person: string): boolean {
  const lastLossOf = (id: string) => history.losses.findLast((loss) => loss.gateway === id && !loss.isHarmless)
  const [loss, answeredAt = FOREVER] = [lastLossOf(gateway), history.recoveredAt.get(`${gateway} ${partner}`)]
  if (!loss) return false
  const isAskedFirst = history.personErasures.some((each) => each.person === person && each.askedAt <= answeredAt)
  return isAskedFirst || answeredAt < loss.at || lastLossOf(partner) !== undefined
}

function hubsThatHad(history: History, message: Message, gateway: string): string[] {
  if (message.kind !== 'event' || mayForgetErasure(history, message, gateway)) return []
  return message.flow.hubs.filter((hub) => gatewayOf(hub) === gateway && history.arrivals.get(hub)?.has(message.number))
}

function wasTold({ toldOfPeople }: History, party: string, person: string): boolean {
  return toldOfPeople.has(`${party} ${person}`)
}
