// Notes in the history what crosses the network: payloads, erasure requests and confirmations.

import { pathTo } from './model/flow.js'
import type { History, Message } from './model/history.js'
import { numbersIn } from './model/payload.js'
import { tidied } from './model/people.js'
import { roleOf } from './plan.js'
import { tapQueues } from './queue-tap.js'
import type { Packet } from './runtime/network.js'
import { EPOCH } from './runtime/scheduler.js'

interface PersonRequest {
  data_subject: string
  subject_request: { digest: string; until: string }
}

interface ErasureTalk {
  requests?: ({ digest: string } | PersonRequest)[]
  answers?: { digest: string; code?: string; confirmations?: unknown[] }[]
}

/** Returns what to do when the packet arrives. */
export function tap(history: History, packet: Packet): () => void {
  const [from, to] = [packet.from.party, packet.to.party]
  const onArrival = tapQueues(history, packet)
  if (from !== 'director' && to !== 'director' && from !== 'rogue' && roleOf(to) !== 'sink')
    onArrival.push(...tapPayloads(history, from, to, packet), ...tapErasures(history, from, to, packet.body))
  if ([from, to].every((party) => party.endsWith('.gateway')))
    for (const [id] of packet.body.toString('latin1').matchAll(/\w+:SOAK-PERSON-\d+/gi))
      history.idsSent.push({ from, to, person: tidied(id), at: history.now() })
  return () => {
    for (const note of onArrival) note()
  }
}

function tapPayloads(history: History, from: string, to: string, { url, body }: Packet): (() => void)[] {
  const isDownload = roleOf(to) !== 'gateway' && /\/(payload|envelope)$/.test(url.pathname)
  return [...numbersIn(body)].map((number) => {
    const crossing = { from, to, sentAt: history.now(), arrivals: [] as number[] }
    const message = history.envelopes[number]
    message?.[isDownload ? 'downloads' : 'crossings'].push(crossing)
    history.detail(`${from} sends envelope ${number} to ${to}`)
    // Sending is enough for a leak. A hub that may have it notes the arrival itself, once it has stored it.
    if (!message?.due.includes(to)) history.arrive(to, number)
    return () => {
      crossing.arrivals.push(history.now())
      if (roleOf(to) === 'gateway') history.arrive(to, number)
    }
  })
}

function tapErasures(history: History, from: string, to: string, body: Buffer): (() => void)[] {
  if (!body.includes('"requests":[{') && !body.includes('"answers":[{')) return []
  const { requests = [], answers = [] } = JSON.parse(body.toString()) as ErasureTalk
  const forEachMeant = (digest: string, asker: string, holder: string, note: (message: Message) => void): void => {
    const covered = history.coveredBy.get(digest)
    if (covered) covered.forEach(note)
    else history.whenNamed(digest, (message) => pathTo(message.flow, holder).at(-2) === asker && note(message))
  }
  const sentAt = history.now()
  for (const { digest } of answers.filter(({ code, confirmations }) => !code && confirmations?.length))
    forEachMeant(digest, to, from, ({ number, erasedAt }) => {
      history.detail(`${from} confirms the erasure of envelope ${number} to ${to}`)
      if (!erasedAt.has(from)) erasedAt.set(from, sentAt)
    })
  return requests.map((request) => () => {
    const at = history.now()
    if ('digest' in request) history.askedToErase.add(`${to} ${request.digest}`)
    forEachMeant('digest' in request ? request.digest : notePerson(history, to, request), from, to, (message) => {
      history.detail(`${to} is asked by ${from} to erase envelope ${message.number}`)
      message.requests.push({ from, to, at })
    })
  })
}

/** Returns the request id. The operator may never learn it, so the request's time says which asks it came after. */
function notePerson(history: History, to: string, { data_subject, subject_request }: PersonRequest): string {
  const [person, { digest, until }] = [tidied(data_subject), subject_request]
  const { personErasures, skewMs } = history
  const asks = personErasures.filter(
    (each) => each.person === person && (each.id === digest || EPOCH + each.askedAt + skewMs <= Date.parse(until)),
  )
  history.toldOfPeople.add(`${to} ${person}`)
  history.coveredBy.set(digest, [...new Set(asks.flatMap(({ covers }) => covers))])
  return digest
}
