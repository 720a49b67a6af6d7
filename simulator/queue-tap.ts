// Notes in the history what crosses the network for work queues: leases, the answers to them, and deletions.
import type { History } from './model/history.js'
import { numbersIn } from './model/payload.js'
import { type Answer, type Queue, SENDING_MS } from './model/queue.js'
import type { Packet } from './runtime/network.js'

interface Pulled {
  messages: { lease: string; digest: string; attempt: number; envelope: object }[]
}

/** For each request, when it first arrived and what it answered. A request and its response share one URL object. */
const requests = new WeakMap<URL, { arrivedAt: number; answers: Answer[] }>()

/** Returns what to do when the packet arrives. */
export function tapQueues(history: History, packet: Packet): (() => void)[] {
  const { url, status, from, to } = packet
  const [, hub = (status ? to : from).party, name, type] =
    /^\/(?:v1\/queues|admin\/queues\/([^/]+))\/([^/]+)\/?(\w+)?$/.exec(url.pathname) ?? []
  const queue = history.queues.find(({ terms }) => terms.hub === hub && terms.name === name)
  if (!queue) return []
  if (status === undefined) return [() => noteRequest(history, queue, packet, type)]
  if (status === 200 && type === 'pull') noteLeases(history, queue, packet)
  else if (status === 200) noteResults(history, packet)
  return []
}

function noteRequest(history: History, queue: Queue, { url, body }: Packet, type?: string): void {
  const arrivedAt = history.now()
  if (!type) return void queue.deletions.push(arrivedAt)
  const leases: string[] = type === 'pull' ? [] : JSON.parse(body.toString()).leases
  const answers = leases.map((lease) => ({ lease, type, arrivedAt }))
  queue.answers.push(...answers)
  if (!requests.has(url)) requests.set(url, { arrivedAt, answers })
  for (const id of leases) {
    const number = queue.leases.findLast((lease) => lease.id === id)?.message.number
    const subject = number === undefined ? 'a notice' : `envelope ${number}`
    history.detail(`${queue.gateway} gets ${type} for ${subject} from ${queue.consumer}, as ${id}`)
  }
}

function noteLeases(history: History, queue: Queue, { url, body }: Packet): void {
  const sentAt = history.now()
  const delays = history.episodesOf(['frozen', 'store'], [queue.gateway], sentAt - SENDING_MS)
  const earliest = Math.min(sentAt, ...delays.map(({ from }) => from)) - SENDING_MS
  const grantedFrom = Math.max(earliest, requests.get(url)?.arrivedAt ?? 0)
  for (const { lease: id, digest, attempt, envelope } of (JSON.parse(body.toString()) as Pulled).messages) {
    const [number = -1] = numbersIn(Buffer.from(JSON.stringify(envelope)))
    const message = history.envelopes[number]
    if (message) queue.leases.push({ id, message, digest, grantedFrom, sentAt })
    history.detail(`${queue.gateway} leases envelope ${number} to ${queue.consumer} for attempt ${attempt}, as ${id}`)
  }
}

function noteResults(history: History, { url, body }: Packet): void {
  const { ignored } = JSON.parse(body.toString()) as { ignored: { lease: string }[] }
  for (const answer of requests.get(url)?.answers ?? [])
    if (!ignored.some(({ lease }) => lease === answer.lease)) answer.doneAt = history.now()
}
