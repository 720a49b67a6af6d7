// After a deployment, a busy object keeps its old terms until a request reaches the new Worker. This sends that
// request.

import { existsSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import * as z from 'zod'
import { endpoint, readAnswer } from '../client/http.js'
import { readText } from '../node/files.js'
import { networkFor } from '../node/network.js'

const TRIES = 30

const deployment = z.object({ type: z.literal('deploy'), targets: z.array(z.string()) })

/** `report` is the file that Wrangler wrote its results to. Returns what to tell the operator. */
export async function putInForce(report: string, builtAt: number): Promise<string> {
  const url = existsSync(report) ? addressIn(readText(report)) : undefined
  const network = networkFor()
  for (let tries = 0; url && tries < TRIES; tries++) {
    const response = await network
      .fetch(endpoint(url, '/healthz'), { signal: AbortSignal.timeout(5000) })
      .catch(() => undefined)
    if (response && Number((await readAnswer(response)).built_at) >= builtAt)
      return `The new settings are in force at ${url}.`
    await sleep(1000)
  }
  return 'The new Worker could not be reached from here. Call its /healthz: its first call puts the new settings in force.'
}

/** A target is a URL, a route, a domain with a remark behind it, or a schedule. */
function addressIn(report: string): string | undefined {
  const lines = report.split('\n').filter(Boolean)
  const targets = lines.flatMap((line) => deployment.safeParse(JSON.parse(line)).data?.targets ?? [])
  const [, scheme = 'https://', host] =
    targets.map((target) => /^(https?:\/\/)?([\w-]+(?:\.[\w-]+)+(?::\d+)?)/.exec(target)).find(Boolean) ?? []
  return host && scheme + host
}
