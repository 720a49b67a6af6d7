// After a deployment, a busy object keeps its old terms until a request reaches the new Worker. This sends that
// request.

import { existsSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import * as z from 'zod'
import type { SignedDocument } from '../chain/document.js'
import { DOCUMENTS_PATH } from '../client/documents.js'
import { endpoint, readAnswer } from '../client/http.js'
import { readText } from '../node/files.js'
import { commandNetwork } from '../node/network.js'

const TRIES = 30

const deployment = z.object({ type: z.literal('deploy'), targets: z.array(z.string()) })

/** `report` is the file that Wrangler wrote its results to. Returns what to tell the operator. */
export async function putInForce(report: string, builtAt: number): Promise<string> {
  const url = addressIn(report)
  const network = commandNetwork()
  for (let tries = 0; url && tries < TRIES; tries++) {
    const response = await network
      .fetch(endpoint(url, '/healthz'), { signal: AbortSignal.timeout(5000) })
      .catch(() => undefined)
    if (response && Number((await readAnswer(response)).built_at) >= builtAt)
      return `The new settings are in force at ${url}.`
    await sleep(1000)
  }
  return 'The new Worker could not be reached from here. Request its /healthz, because the first request puts the new settings in force.'
}

/** Gives the Worker a version of its cards that was signed after the deployment. Returns what to tell the operator. */
export async function handToWorker(report: string, document: SignedDocument): Promise<string> {
  const url = addressIn(report)
  const init = { method: 'PUT', body: JSON.stringify(document), signal: AbortSignal.timeout(10_000) }
  const response =
    url &&
    (await commandNetwork()
      .fetch(endpoint(url, DOCUMENTS_PATH), init)
      .catch(() => undefined))
  return response && response.status === 204
    ? 'Partners that have confirmed our root get the change automatically. Send our card to any other partner.'
    : 'The root has now signed it. Deploy once more, so that partners can follow.'
}

/** A target is a URL, a route, a domain with a remark behind it, or a schedule. */
function addressIn(report: string): string | undefined {
  if (!existsSync(report)) return undefined
  const lines = readText(report).split('\n').filter(Boolean)
  const targets = lines.flatMap((line) => deployment.safeParse(JSON.parse(line)).data?.targets ?? [])
  const [, scheme = 'https://', host] =
    targets.map((target) => /^(https?:\/\/)?([\w-]+(?:\.[\w-]+)+(?::\d+)?)/.exec(target)).find(Boolean) ?? []
  return host && scheme + host
}
