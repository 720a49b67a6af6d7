// Notes in the history what crosses the network: payloads, erasure requests and confirmations.
import { pathTo } from './model/flow.js'
import type { History } from './model/history.js'
import { numbersIn } from './model/payload.js'
import { roleOf } from './plan.js'
import { tapQueues } from './queue-tap.js'
import type { Packet } from './runtime/network.js'

interface ErasureTalk {
  requests?: { digest: string }[]
  answers?: { digest: string; code?: string; confirmations?: unknown[] }[]
}

/** Returns what to do when the packet arrives. */
export function tap(history: History, packet: Packet): () => void {
  const [from, to] = [packet.from.party, packet.to.party]
  const onArrival = tapQueues(history, packet)
  if (from !== 'director' && to !== 'director' && from !== 'rogue' && roleOf(to) !== 'sink')
    onArrival.push(...tapPayloads(history, from, to, packet.body), ...tapErasures(history, from, to, packet.body))
  return () => {
    for (const note of onArrival) note()
  }
}

function tapPayloads(history: History, from: string, to: string, body: Buffer): (() => void)[] {
  return [...numbersIn(body)].map((number) => {
    const crossing = { from, to, sentAt: history.now(), arrivals: [] as number[] }
    const message = history.envelopes[number]
    message?.crossings.push(crossing)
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
  for (const { digest, code, confirmations } of answers) {
    const message = history.withDigest(digest)
    if (!message || code || !confirmations?.length || pathTo(message.flow, from).at(-2) !== to) continue
    history.detail(`${from} confirms the erasure of envelope ${message.number} to ${to}`)
    if (!message.erasedAt.has(from)) message.erasedAt.set(from, history.now())
  }
  return requests.flatMap(({ digest }) => {
    const message = history.withDigest(digest)
    if (!message || pathTo(message.flow, to).at(-2) !== from) return []
    return () => {
      history.detail(`${to} is asked by ${from} to erase envelope ${message.number}`)
      message.requests.push({ from, to, at: history.now() })
    }
  })
}
