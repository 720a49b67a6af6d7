// Sends calls to a partner in batches of their own, so that they never wait for the backlog.
import { linkFailureOf } from '../../client/http.js'
import type { FailureNotice } from '../../evidence/call-failure.js'
import type { CallTransport } from '../../gateway/links/connector.js'
import { postBatch } from '../partner.js'
import { PushSink } from './sink.js'

export class PushTransport extends PushSink implements CallTransport {
  async tell(failures: FailureNotice[], signal: AbortSignal): Promise<void> {
    const posting = { path: '/v1/call-failures', headers: { 'content-type': 'application/json' }, signal }
    const { response, answer } = await postBatch(this.context, this.url, {
      ...posting,
      body: JSON.stringify({ failures }),
    })
    if (response.status !== 204) throw linkFailureOf(response, answer)
  }
}
