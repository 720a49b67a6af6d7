// A partner's `PartnerLedgerApi`, reached by the URL of a push or a pull link.
import { decodeText } from '../base/json.js'
import { parseWith } from '../chain/schema.js'
import { linkFailureOf } from '../client/http.js'
import type { CallContext } from '../gateway/links/connector.js'
import { type Gives, OPERATIONS, type OperationName, type PartnerLedgerApi } from '../gateway/witnessing/ledger-api.js'
import { type Exchange, postBatch } from './partner.js'

const TIMEOUT_MS = 10_000

export function partnerLedgerApi(context: CallContext & { signal: AbortSignal }, url: string): PartnerLedgerApi {
  const post = (name: string, type: string, body: string): Promise<Exchange> =>
    postBatch(context, url, {
      path: `/v1/witness/${name}`,
      headers: { 'content-type': type },
      body,
      signal: context.signal,
      timeoutMs: TIMEOUT_MS,
    })
  const operation =
    <Name extends OperationName>(name: Name) =>
    async (message: object): Promise<Gives<Name>> => {
      const { response, answer } = await post(name, 'application/json', JSON.stringify(message))
      if (response.status !== 200) throw linkFailureOf(response, answer)
      return parseWith(OPERATIONS[name].gives, answer) as Gives<Name>
    }
  return {
    offer: operation('offer'),
    cosignature: operation('cosignature'),
    question: operation('question'),
    answer: operation('answer'),
    search: operation('search'),
    lacking: operation('lacking'),
    held: operation('held'),
    history: operation('history'),
    recall: operation('recall'),
    async addCheckpoint(request) {
      const { response } = await post('add-checkpoint', 'text/plain', request)
      return { status: response.status, body: decodeText(response.body ?? new Uint8Array()) }
    },
  }
}
