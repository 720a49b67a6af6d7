// A thread that calls /healthz every few milliseconds until it is told to stop, and then reports its longest wait.
import { once } from 'node:events'
import { Agent, get, type IncomingMessage } from 'node:http'
import { setTimeout as sleep } from 'node:timers/promises'
import { parentPort, workerData } from 'node:worker_threads'

const agent = new Agent({ keepAlive: true })

async function wait(): Promise<number> {
  const start = performance.now()
  const [response] = (await once(get(`${workerData}/healthz`, { agent }), 'response')) as [IncomingMessage]
  await response.toArray()
  return performance.now() - start
}

let [longest, stopped] = [0, false]
parentPort?.once('message', () => (stopped = true))
await wait()
parentPort?.postMessage('ready')
for (; !stopped; await sleep(5)) longest = Math.max(longest, await wait())
parentPort?.postMessage(longest)
agent.destroy()
