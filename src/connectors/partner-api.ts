// The HTTP transport of `PartnerApi`. It reaches a partner by the URL of a push or a pull link.
import { decodeText } from '../base/json.js'
import { parseWith } from '../chain/schema.js'
import { linkFailureOf } from '../client/http.js'
import type { CallContext } from '../gateway/links/connector.js'
import { OPERATION_NAMES, OPERATIONS, type OperationName, type PartnerApi, pathOf } from '../gateway/partner/api.js'
import { type Exchange, postBatch } from './partner.js'

const TIMEOUT_MS = 10_000

export function partnerOverHttp(context: CallContext & { signal: AbortSignal }, url: string): PartnerApi {
  const post = (path: string, type: string, body: string): Promise<Exchange> =>
    postBatch(context, url, {
      path,
      headers: { 'content-type': type },
      body,
      signal: context.signal,
      timeoutMs: TIMEOUT_MS,
    })
  const operation = (name: OperationName) => async (message: object) => {
    const { response, answer } = await post(pathOf(name), 'application/json', JSON.stringify(message))
    if (response.status !== 200 && response.status !== 204) throw linkFailureOf(response, answer)
    return parseWith(OPERATIONS[name].gives, response.status === 204 ? undefined : answer)
  }
  return {
    ...(Object.fromEntries(OPERATION_NAMES.map((name) => [name, operation(name)])) as Omit<
      PartnerApi,
      'addCheckpoint'
    >),
    async addCheckpoint(request) {
      const { response } = await post('/v1/witness/add-checkpoint', 'text/plain', request)
      return { status: response.status, body: decodeText(response.body ?? new Uint8Array()) }
    },
  }
}
