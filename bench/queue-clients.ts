// The consumers that the benchmark of work queues compares. Each parses every envelope, acknowledges it, and does no more.
import WebSocket from 'ws'
import type { LeasedMessage, LeaseResults, Pulled } from '../dist/client/queue-protocol.js'
import { call, READER, type Rig, until } from './rig.js'

export const [WORKERS, BATCH] = [4, 100]

/** Consumes `count` envelopes. Returns the time at which the last acknowledgement was confirmed. */
export type Consume = (count: number) => Promise<number>

function request(rig: Rig, path: string, body?: object): Promise<Buffer> {
  return call(`${rig.url}/v1/queues/bench/${path}`, READER, 'application/json', body && JSON.stringify(body))
}

export async function pull(rig: Rig, query: string): Promise<LeasedMessage[]> {
  return (JSON.parse(String(await request(rig, `pull?${query}`))) as Pulled).messages
}

export async function ack(rig: Rig, messages: LeasedMessage[]): Promise<void> {
  const answer = String(await request(rig, 'ack', { leases: messages.map(({ lease }) => lease) }))
  if ((JSON.parse(answer) as LeaseResults).done !== messages.length) throw new Error(answer.slice(0, 500))
}

/** Each worker pulls a batch over plain HTTP, and waits for the answer to its ack before it pulls again. */
export function workers(rig: Rig): Consume {
  return async (count) => {
    let [done, end] = [0, 0]
    const work = async (): Promise<void> => {
      while (done < count) {
        const messages = await pull(rig, `max=${BATCH}&wait=0.25`)
        if (messages.length === 0) continue
        await ack(rig, messages)
        done += messages.length
        end = performance.now()
      }
    }
    await Promise.all(Array.from({ length: WORKERS }, work))
    if (done !== count) throw new Error(`The workers got ${done} envelopes, and not ${count}.`)
    return end
  }
}

export function subscriber(rig: Rig): Consume {
  return async (count) => {
    let received = 0
    const ws = await new Promise<WebSocket>((resolve) => {
      const opened = subscribe(rig, () => ++received === count && resolve(opened))
    })
    await until(async () => (await rig.peer(READER)).backlog === 0, 2)
    ws.close()
    return performance.now()
  }
}

/** Resumes where it last stopped, and acknowledges what it has at most every 10 ms, as the client does. */
export function subscribe(rig: Rig, onEnvelope: () => void): WebSocket {
  const ws = new WebSocket(`${rig.url.replace('http', 'ws')}/v1/subscribe?name=bench`, {
    headers: { authorization: `Bearer ${READER}` },
  })
  let latest: string | undefined
  const acknowledge = (): void => {
    ws.send(JSON.stringify({ type: 'ack', cursor: latest }))
    latest = undefined
  }
  return ws.on('message', (frame: Buffer) => {
    const { type, cursor } = JSON.parse(String(frame)) as { type: string; cursor: string }
    if (type !== 'envelope') return
    if (!latest) setTimeout(acknowledge, 10)
    latest = cursor
    onEnvelope()
  })
}
